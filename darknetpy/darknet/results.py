"""`detector valid`: the results files that the evaluation servers of COCO and Pascal VOC take. It needs no labels."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from darknetpy.darknet.models import Settings
from darknetpy.darknet.output import make_way
from darknetpy.data.datasets.paths import written_path
from darknetpy.diagnostics import quote
from darknetpy.errors import DarknetError, log
from darknetpy.evaluation.coco_results import COCO_IDS
from darknetpy.formats.atomic import atomic_write
from darknetpy.inference.load import Net
from darknetpy.inference.predict import find_candidates, per_class_nms
from darknetpy.inference.writers import class_file_names

MIN_SCORE, NMS = 0.001, 0.6
_COCO_START = r'\[\s*(\{"image_id":|\]\s*\Z)'
_VOC_START = r"[^\n]+( -?\d+\.\d{6}){5}\r?\n"

Row = tuple[int, float, list[float]]  # class, score, and the left, top, right and bottom in pixels


def write_results(net: Net, images: Sequence[Path], settings: Settings, name: str) -> None:
    folder, kind = Path(written_path(settings.text("results", "results"))), settings.text("eval", "voc").lower()
    if kind == "coco":
        _write_coco(net, images, folder / f"{name or 'coco_results'}.json")
    elif kind == "voc":
        _write_voc(net, images, folder, name or "comp4_det_test_")
    else:
        raise DarknetError(
            f"results cannot be written for {quote(kind)}; set eval to coco or voc", settings.where("eval")
        )
    log.info(f"Wrote the results of {len(images)} images in {folder}")


def _rows(net: Net, images: Sequence[Path], first_pixel: int) -> Iterator[Iterable[Row]]:
    for found, size in find_candidates(net, images, MIN_SCORE):
        found = per_class_nms(net.model, found, NMS, None)
        centres, halves = found.box[:, :2] * size + first_pixel, found.box[:, 2:] * size / 2
        corners = np.hstack([np.maximum(centres - halves, first_pixel), np.minimum(centres + halves, size)])
        yield zip(found.class_id.tolist(), found.score.tolist(), corners.tolist(), strict=True)


def _coco_image_id(image: Path) -> int:
    if not (number := re.fullmatch(r"(?:.*_)?0*(\d{1,18})", image.stem)):
        raise DarknetError("COCO's results need a number for each image, and this name is none; use eval=voc", image)
    return int(number[1])


def _write_coco(net: Net, images: Sequence[Path], path: Path) -> None:
    image_ids, classes, separator = list(map(_coco_image_id, images)), net.model.classes, "\n"
    owners: dict[int, Path] = {}
    for image_id, image in zip(image_ids, images, strict=True):
        if (owner := owners.setdefault(image_id, image)) != image:
            raise DarknetError(
                f"its number for COCO's results is also that of {owner}; rename it, or use eval=voc", image
            )
    categories = COCO_IDS if classes <= len(COCO_IDS) else range(1, classes + 1)
    with atomic_write(make_way(path, _COCO_START)) as file:
        file.write(b"[")
        for image_id, rows in zip(image_ids, _rows(net, images, 0), strict=True):
            for class_id, score, (left, top, right, bottom) in rows:
                box = f"[{left:f}, {top:f}, {right - left:f}, {bottom - top:f}]"
                entry = f'"image_id":{image_id}, "category_id":{categories[class_id]}, "bbox":{box}, "score":{score:f}'
                file.write(f"{separator}{{{entry}}}".encode())
                separator = ",\n"
        file.write(b"\n]\n")


def _write_voc(net: Net, images: Sequence[Path], folder: Path, prefix: str) -> None:
    names, stems = class_file_names(net.names), Counter(image.stem for image in set(images))
    texts = {name: bytearray() for name in names}
    for image, rows in zip(images, _rows(net, images, 1), strict=True):
        image_id = image.stem if stems[image.stem] == 1 else image.as_posix()
        for class_id, score, corners in rows:
            numbers = " ".join(f"{value:f}" for value in (score, *corners))
            texts[names[class_id]] += f"{image_id} {numbers}\n".encode(errors="surrogateescape")
    for name, text in texts.items():
        with atomic_write(make_way(folder / f"{prefix}{name}.txt", _VOC_START)) as file:
            file.write(text)
