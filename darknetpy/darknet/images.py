"""`detector test`, `detect` and `classifier predict`: running a net on one image, or on the paths of standard input."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import click

from darknetpy.darknet.models import shown_objects
from darknetpy.darknet.output import make_way, show, writing_json
from darknetpy.data.animations import warn_of_frames
from darknetpy.data.drawing import save_image
from darknetpy.data.images import ImageSize
from darknetpy.diagnostics import printable
from darknetpy.errors import DarknetError, UnreadableError, warn
from darknetpy.formats.atomic import atomic_write
from darknetpy.inference.draw import draw
from darknetpy.inference.load import Net
from darknetpy.inference.predict import as_detections, class_name
from darknetpy.layers.heads.base import Candidates

PREDICTIONS = Path("predictions.jpg")
HEAD_TYPES = {"region": 27, "yolo": 28, "Gaussian_yolo": 29}  # Darknet's own numbers for them
LABEL_FOLDERS = {  # Darknet looks for labels beside their images, except in the folders of Pascal VOC and COCO.
    "/JPEGImages/": "/labels/",
    **{f"/images/{part}/": f"/labels/{part}/" for part in ("train2014", "val2014", "train2017", "val2017")},
}

Objects = dict[tuple[float, ...], list[tuple[int, float]]]  # the classes and scores of each box, best first


def detect_in_images(
    net: Net, image: str | None, thresh: float, with_boxes: bool, json_path: Path | None, save_labels: bool
) -> None:
    kept: list[Path] = []

    def run(name: str) -> None:
        warn_of_frames(name)
        began = time.perf_counter()
        found, size = shown_objects(net, name, thresh)
        lines = [*head_lines(net), _timing(name, began), *_object_lines(net, found, size, with_boxes)]
        # The files come first, since a script may open them as soon as it has read the lines.
        save_image(draw(name, as_detections(net, found, size)), make_way(PREDICTIONS))
        add_to_json(found, name)
        if save_labels and not _save_labels(path := label_path(Path(name)), found):
            kept.append(path)
        show("\n".join(lines))

    with writing_json(json_path, net) as add_to_json:
        failures = _each_image(image, run)
    if kept:
        warn(f"{len(kept)} label file(s) already exist, and are left as they are; delete them to label anew", kept[0])
    _check_all_read(failures)


def copy_to_predictions(drawn: Path) -> None:
    """Copy the picture that our own `detect` has just drawn."""
    with atomic_write(make_way(PREDICTIONS)) as file:
        file.write(drawn.read_bytes())


def classify_images(net: Net, image: str | None, top: int) -> None:
    def run(name: str) -> None:
        began = time.perf_counter()
        lines = [f"{printable(each.name)}: {each.score:f}" for each in net.classify(name, top)]
        _, height, width = net.model.input_shape
        show("\n".join([f"{width} {height}", _timing(name, began), *lines]))

    _check_all_read(_each_image(image, run))


def head_lines(net: Net) -> list[str]:
    kinds = {index: head.kind for index, head in net.model.detector_heads.items() if head.kind in HEAD_TYPES}
    return [f" Detection layer: {index} - type = {HEAD_TYPES[kind]} " for index, kind in kinds.items()]


def objects_of(found: Candidates) -> Objects:
    objects: Objects = {}
    for class_id, score, box in zip(*(field.tolist() for field in found[1:]), strict=True):
        objects.setdefault(tuple(box), []).append((class_id, score))
    return objects


def box_text(left: float, top: float, width: float, height: float) -> str:
    return f"\t(left_x: {left:4.0f}   top_y: {top:4.0f}   width: {width:4.0f}   height: {height:4.0f})"


def label_path(image: Path) -> Path:
    name = image.with_suffix(".txt").as_posix()
    for images, labels in LABEL_FOLDERS.items():
        name = name.replace(images, labels, 1)
    return Path(name)


def _each_image(image: str | None, run: Callable[[str], None]) -> int:
    """Run on the image, or on each path of standard input. Return how many of those could not be read."""
    failures = 0
    for name in _prompted_paths() if image is None else [image]:
        try:
            run(name)
        except UnreadableError as error:
            if image is not None:
                raise
            warn(error.message, error.where)
            failures += 1
    return failures


def _prompted_paths() -> Iterator[str]:
    if sys.stdin is None:
        raise DarknetError("there is no IMAGE, and standard input is closed; give one of them")
    with click.open_file("-", encoding="utf-8-sig", errors="surrogateescape") as lines:
        paths = filter(None, map(str.strip, lines))
        while True:
            show("Enter Image Path: ", end="")
            if not (path := next(paths, None)):
                return
            yield path


def _check_all_read(failures: int) -> None:
    if failures:
        raise DarknetError(f"{failures} image(s) could not be read; the warnings above name them")


def _timing(name: str, began: float) -> str:
    return f"{printable(name)}: Predicted in {1000 * (time.perf_counter() - began):f} milli-seconds."


def _object_lines(net: Net, found: Candidates, size: ImageSize, with_boxes: bool) -> Iterator[str]:
    """Darknet lists the boxes from left to right, and a box's other classes after its best."""
    (width, height), objects = size, objects_of(found)
    for x, y, w, h in sorted(objects, key=lambda box: box[0] - box[2] / 2):
        place = box_text((x - w / 2) * width, (y - h / 2) * height, w * width, h * height) if with_boxes else ""
        best, *others = objects[x, y, w, h]
        for class_id, score in (best, *sorted(others)):
            yield f"{printable(class_name(net, class_id))}: {score:.0%}{place}"


def _save_labels(path: Path, found: Candidates) -> bool:
    """Return False if other labels are there. They are kept, because someone may have corrected them."""
    rows = [(classes[0][0], *box) for box, classes in objects_of(found).items()]
    text = "".join("{} {:.4f} {:.4f} {:.4f} {:.4f}\n".format(*row) for row in rows).encode()
    if os.path.lexists(path):
        return path.is_file() and path.stat().st_size == len(text) and path.read_bytes() == text
    with atomic_write(path) as file:
        file.write(text)
    return True
