"""A set whose labels are COCO JSON files: which file is which split, and where its images lie."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from darknetpy.data.images import read_image
from darknetpy.data.splits import SPLITS, split_name
from darknetpy.errors import DarknetError, place
from darknetpy.formats.coco import CocoFile, Id, Image, read_coco
from darknetpy.formats.faults import Faults, quote
from darknetpy.formats.labels import LARGEST_FRACTION, Box, Labels


class CocoEntry(NamedTuple):
    labels: Labels
    image_id: Id
    categories: dict[Id, str]
    size: tuple[float, float] | None


class CocoSet(NamedTuple):
    names: tuple[str, ...]
    splits: dict[str, list[Path]]
    entries: dict[Path, CocoEntry]


def json_candidates(files: list[Path], images: list[Path]) -> list[Path]:
    """COCO itself has captions and keypoints beside its instances, and LabelMe a file for each image."""
    stems = {image.stem for image in images}
    found = [file for file in files if file.suffix.lower() == ".json" and file.stem not in stems]
    return [file for file in found if "instances" in file.stem.lower()] or found


def read_coco_set(root: Path, candidates: list[Path], images: list[Path], faults: Faults) -> CocoSet | None:
    """None if no file is COCO's. A lone file is the training split, whatever its name."""
    files = [file for path in candidates if (file := read_coco(path, faults))]
    if not files:
        return None
    by_name = defaultdict(list)
    for image in images:
        by_name[image.name].append(image)
    splits: dict[str, list[Path]] = defaultdict(list)
    entries: dict[Path, CocoEntry] = {}
    chosen = _assign_splits(root, files, faults)
    for split, file in chosen:
        for listed, image in _located(file, split, by_name, faults):
            splits[split].append(image)
            labels = Labels(file.path, _boxes(file, listed, image, faults), listed.size)
            entry = CocoEntry(labels, listed.id, file.categories, listed.size)
            first = entries.setdefault(image, entry)
            if [box[:5] for box in first.labels.boxes] != [box[:5] for box in entry.labels.boxes]:
                fault = "this image is listed twice, with different boxes; merge the entries or remove one"
                faults.reject(fault, place(file.path, listed.entry), quote(listed.file_name))
    if both := splits.pop("trainval", None):
        validation = set(splits["valid"])
        splits["train"] = [image for image in both if image not in validation]
    names = tuple(dict.fromkeys(name for _, file in chosen for name in file.categories.values()))
    return CocoSet(names, {split: splits[split] for split in SPLITS if splits[split]}, entries)


def named_split(parts: Iterable[str]) -> str | None:
    """The last that these names of folders and files mention: "valid" for instances_val2017.json."""
    words = [word for part in parts for word in re.split(r"[^a-z0-9]+", part.lower())]
    found = ("trainval" if word.startswith("trainval") else split_name(word) for word in reversed(words))
    return next(filter(None, found), None)


def _assign_splits(root: Path, files: list[CocoFile], faults: Faults) -> list[tuple[str, CocoFile]]:
    named = [(named_split(file.path.relative_to(root).parts), file) for file in files]
    if len(files) == 1 or not any(split for split, _ in named):
        return [("train", file) for file in files]
    unused = (None, "trainval") if any(split == "train" for split, _ in named) else (None,)
    for split, file in named:
        if split is None:
            faults.warn("this file is left out, as its name has no split; put train, val or test in it", file.path)
    return [(split, file) for split, file in named if split and split not in unused]


def _located(file: CocoFile, split: str, by_name: dict[str, list[Path]], faults: Faults) -> list[tuple[Image, Path]]:
    found, missing = [], []
    paths = [PurePosixPath(listed.file_name.replace("\\", "/")).parts or ("",) for listed in file.images]
    matches = [_likeliest(by_name.get(parts[-1], []), parts, file.path.parent, split) for parts in paths]
    # Where day1/ holds other images of this file, day2/7.jpg is no stand-in for a lost day1/7.jpg.
    real = {parts[-2] for parts, best in zip(paths, matches, strict=True) if best and best[0].parts[-2:] == parts[-2:]}
    for listed, parts, best in zip(file.images, paths, matches, strict=True):
        if len(parts) > 1 and parts[-2] in real:
            best = [image for image in best if parts[-2] in image.parts]
        if len(best) > 1:
            fault = "several images have this name; put the folder in file_name"
            faults.reject(fault, place(file.path, listed.entry), f"{best[0]} and {best[1]}")
        elif best:
            found.append((listed, best[0]))
        else:
            missing.append(listed)
    note = faults.warn if found else faults.reject
    boxes = sum(len(listed.annotations) for listed in missing)
    fault = f"there is no image of this name in the set's folder, so {boxes} box(es) are left out; add the image"
    for listed in missing:
        note(fault, place(file.path, listed.entry), quote(listed.file_name))
    return found


def _likeliest(images: list[Path], parts: tuple[str, ...], beside: Path, split: str) -> list[Path]:
    """Tools write file_name from the set's folder, from the images' folder, or as a path on another machine."""
    if len(images) < 2:
        return images

    def merit(image: Path) -> tuple[int, bool, bool]:
        shared = max(n for n in range(1, len(parts) + 1) if image.parts[-n:] == parts[-n:])
        return shared, image.is_relative_to(beside), named_split(image.parts[:-1]) == split

    merits = [merit(image) for image in images]
    best = max(merits)
    return [image for image, its in zip(images, merits, strict=True) if its == best]


def _boxes(file: CocoFile, listed: Image, image: Path, faults: Faults) -> list[Box]:
    if not listed.annotations:
        return []
    try:
        height, width = listed.size[::-1] if listed.size else read_image(image).shape[:2]
    except DarknetError as error:
        faults.reject("this entry gives no width and height", place(file.path, listed.entry), str(error))
        return []
    if min(width, height) > LARGEST_FRACTION and max(max(each.bbox) for each in listed.annotations) <= 1:
        fault = "this image's boxes look like fractions; a COCO bbox is in pixels, so multiply by the image's size"
        faults.warn(fault, place(file.path, listed.annotations[0].entry))
    boxes = []
    for category, (left, top, w, h), is_crowd, entry in listed.annotations:
        x, y = (left + w / 2) / width, (top + h / 2) / height
        boxes.append(Box(file.categories[category], x, y, w / width, h / height, entry, crowd=is_crowd))
    return boxes
