"""Which images are in which split, and where the class names are. Labels are read elsewhere."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from darknetpy.data.coco import CocoEntry, json_candidates, read_coco_set
from darknetpy.data.images import is_image_name
from darknetpy.data.label_files import IMAGE_FOLDERS, any_labelled
from darknetpy.data.lists import listed_images, not_found, resolve, resolve_from, search_folders
from darknetpy.data.scan import absolute, images_among, is_file, walk
from darknetpy.data.splits import SPLITS, split_name
from darknetpy.data.yaml_layout import SUFFIXES, find_data_yaml, yaml_images
from darknetpy.errors import DarknetError, place
from darknetpy.formats.coco import read_coco
from darknetpy.formats.data_yaml import DataYaml, read_data_yaml
from darknetpy.formats.datafile import read_data_file, read_list
from darknetpy.formats.faults import Faults, quote
from darknetpy.formats.names import read_names

Splits = dict[str, list[Path]]


@dataclass(frozen=True)
class Layout:
    source: Path
    splits: Splits
    names_file: Path | None = None
    labels_file: Path | None = None  # a classifier's words to look for in paths, where they differ from its names
    classes: int | None = None
    missing: dict[str, str] = field(default_factory=dict)
    listed_names: tuple[str, ...] = ()  # where `names_file` is YAML or JSON
    coco: dict[Path, CocoEntry] = field(default_factory=dict)  # by image
    keypoints: bool = False  # they follow the box in each label line

    @property
    def images(self) -> list[Path]:
        return list(dict.fromkeys(image for images in self.splits.values() for image in images))


def find_layout(path: Path, classification: bool) -> Layout:
    if is_file(path):
        return _file_layout(path, classification)
    if not path.is_dir():
        raise DarknetError(f"{path}: there is no such folder or .data file; check the path")
    root = absolute(path)
    files = list(walk(root))
    if data_file := find_data_file(root, files):
        return _data_file_layout(data_file)
    if found := find_data_yaml(root, files):
        return _yaml_layout(*found, classification)
    return _folder_layout(path, files, classification)


def _file_layout(path: Path, classification: bool) -> Layout:
    if is_image_name(path.name):
        raise DarknetError(f"{path}: a {path.suffix} file is not read as a data set; give a folder or a .data file")
    if path.suffix.lower() in SUFFIXES:
        if not (data := read_data_yaml(path)):
            raise DarknetError(f"{path}: this YAML lists no classes; give it `names:`, `train:` and `val:`")
        return _yaml_layout(path, data, classification)
    if path.suffix.lower() != ".json":
        return _data_file_layout(path)
    if classification:
        raise DarknetError(f"{path}: COCO JSON holds boxes; use a detector's cfg, or give one folder for each class")
    file = absolute(path)
    root = file.parent.parent if file.parent.name.lower() == "annotations" else file.parent
    if not (layout := _coco_layout(path, root, [file], images_among(list(walk(root)), root))):
        raise DarknetError(f"{path}: this is not COCO JSON, which has images and categories; export it as that")
    return layout


def _folder_layout(path: Path, files: list[Path], classification: bool, names_file: Path | None = None) -> Layout:
    root, images, faults = absolute(path), images_among(files, path), Faults()
    candidates = [] if classification else json_candidates(files, images)
    layout = _coco_layout(path, root, candidates, images) if candidates and not any_labelled(images) else None
    if not layout:
        splits = (
            _image_sets(files, images, faults)
            or _listed_splits(root, files)
            or _folder_splits(root, images, classification)
        )
        layout = Layout(path, splits, names_file) if names_file else _with_names(Layout(path, splits), root, files)
    used = {absolute(image) for image in layout.images}
    for image in images:
        if image not in used:
            faults.warn("this image is in no split and is left out", image)
    faults.report()
    return layout


def _coco_layout(source: Path, root: Path, files: list[Path], images: list[Path]) -> Layout | None:
    faults = Faults()
    if not (found := read_coco_set(root, files, images, faults)):
        return None
    faults.report()
    if not (found.entries and found.names):
        raise DarknetError(f"{source}: the COCO JSON lists no categories, or no image that is here; export it again")
    first = next(iter(found.entries.values())).labels.file
    return Layout(source, found.splits, first, listed_names=found.names, coco=found.entries)


def _yaml_layout(path: Path, data: DataYaml, classification: bool) -> Layout:
    """A YAML that names no split only names the classes of the folder that it lies in."""
    if data.splits:
        splits, missing = _readable(data.splits, lambda split: yaml_images(path, data, split))
        layout = Layout(path, splits, missing=missing)
    else:
        layout = _folder_layout(path.parent, list(walk(absolute(path.parent))), classification, path)
    if layout.coco:
        return layout
    names_file = path if data.names else None
    return replace(
        layout, names_file=names_file, listed_names=data.names, classes=data.classes, keypoints=data.keypoints
    )


def _readable(named: Collection[str], images_of: Callable[[str], list[Path]]) -> tuple[Splits, dict[str, str]]:
    """An unreadable split is an error only when it is used: a model is often tested without its training set."""
    splits, missing = {}, {}
    for split in (split for split in SPLITS if split in named):
        try:
            splits[split] = images_of(split)
        except DarknetError as error:
            missing[split] = str(error)
    if missing and not splits:
        raise DarknetError("\n".join(dict.fromkeys(missing.values())))
    return splits, missing


def find_data_file(root: Path, files: list[Path]) -> Path | None:
    found = [file for file in files if file.suffix.lower() == ".data" and file.parent == root]
    if len(found) > 1:
        raise DarknetError(f"{root}: holds both {found[0].name} and {found[1].name}; give the one to use")
    return found[0] if found else None


def _data_file_layout(path: Path) -> Layout:
    data = read_data_file(path)

    def locate(key: str) -> Path:
        entry = data.paths[key]
        if found := resolve_from(path, entry.text, search_folders(path)):
            return found
        fault = not_found(path)
        if key in SPLITS and resolve(entry.text, search_folders(path), os.path.isdir):
            fault = "this is a folder; name a file that lists the images, one path a line"
        raise DarknetError(f"{place(path, entry.line)}: {key} = {entry.text!r}: {fault}")

    @cache  # one list often serves two splits
    def images_of(image_list: Path) -> list[Path]:
        return listed_images(image_list, search_folders(image_list, path))

    splits, missing = _readable(data.paths, lambda split: images_of(locate(split)))
    if not splits:
        raise DarknetError(f"{path}: names no image list; add a line `train = LIST`")
    names, labels = (locate(key) if key in data.paths else None for key in ("names", "labels"))
    return Layout(path, splits, names or labels, labels, data.classes, missing)


def _image_sets(files: list[Path], images: list[Path], faults: Faults) -> Splits:
    """Pascal VOC's lists of image ids. A folder may hold several years, each with its own."""
    lists = [file for file in files if [part.lower() for part in file.parts[-3:-1]] == ["imagesets", "main"]]
    lists = lists or [file for file in files if file.parent.name.lower() == "imagesets"]
    splits: Splits = defaultdict(list)
    for file in lists:
        if split := "trainval" if file.stem.lower() == "trainval" else split_name(file.stem):
            splits[split] += _images_by_id(file, images, faults)
    if (both := splits.pop("trainval", None)) and not splits["train"]:
        validation = set(splits["valid"])
        splits["train"] = [image for image in both if image not in validation]
    return {split: splits[split] for split in SPLITS if splits[split]}


def _images_by_id(file: Path, images: list[Path], faults: Faults) -> list[Path]:
    year = next(folder for folder in file.parents if folder.name.lower() == "imagesets").parent
    # Segmentation masks and drawn copies have the same ids as the photographs.
    ours = [i for i in images if i.is_relative_to(year) and not i.parent.name.startswith("Segmentation")]
    ours.sort(key=lambda image: image.parent.name in IMAGE_FOLDERS)
    by_id = {image.stem: image for image in ours} | {image.name: image for image in ours}
    entries = read_list(file)
    for entry in entries:
        if entry.text not in by_id:
            fault = f"there is no image with this id under {year}; add it or remove the line"
            faults.reject(fault, place(file, entry.line), quote(entry.text))
    return [by_id[entry.text] for entry in entries if entry.text in by_id]


def _listed_splits(root: Path, files: list[Path]) -> Splits:
    """Darknet's train.txt and its kin, without the .data file."""
    top = [file for file in files if file.parent == root]
    labelled = {file.stem for file in top if is_image_name(file.name)}
    splits: Splits = defaultdict(list)
    for file in top:
        if file.suffix.lower() in (".txt", ".list") and file.stem not in labelled and (split := split_name(file.stem)):
            splits[split] += listed_images(file, search_folders(file))
    return dict(splits)


def _folder_splits(root: Path, images: list[Path], classification: bool) -> Splits:
    """By folders such as train/ and images/val/."""
    splits = defaultdict(list)
    for image in images:
        splits[next(filter(None, map(split_name, image.parts[len(root.parts) : -1])), "")].append(image)
    outside = splits.pop("", [])
    flat = all(split_name(image.parent.name) for split in splits.values() for image in split)
    if not splits or (classification and outside and flat):  # then "train" is a class, beside "car" and "bus"
        return {"train": images}
    return {split: splits[split] for split in SPLITS if split in splits}


def _with_names(layout: Layout, root: Path, files: list[Path]) -> Layout:
    """From the file nearest the top, or, for a part of a set such as images/val, the one above it."""
    found = [file for file in files if _holds_names(file)]
    while not found and (root.name == "images" or split_name(root.name)):
        root = root.parent
        if (above := find_data_yaml(root, sorted(root.glob("[!.]*")))) and above[1].names:
            return replace(layout, names_file=above[0], listed_names=above[1].names, keypoints=above[1].keypoints)
        found = sorted(file for file in root.glob("[!.]*") if _holds_names(file))
    depth = min((len(file.parts) for file in found), default=0)
    nearest = [file for file in found if len(file.parts) == depth]
    for other in nearest[1:]:
        if read_names(other) != read_names(nearest[0]):
            raise DarknetError(
                f"{nearest[0]} and {other} list different classes; remove one, or name the right one in a .data file"
            )
    return replace(layout, names_file=nearest[0] if nearest else None)


def _holds_names(file: Path) -> bool:
    return file.suffix.lower() in (".names", ".labels") or file.name.lower() in ("classes.txt", "labels.txt")


def has_labels(path: Path) -> bool:
    """Whether this is a detector's data set, rather than an image or a folder of plain images."""
    if not path.is_dir():
        return not is_image_name(path.name)
    root = absolute(path)
    files = list(walk(root))
    images = [file for file in files if is_image_name(file.name)]
    if find_data_file(root, files) or any_labelled(images) or find_data_yaml(root, files):
        return True
    return any(read_coco(file, Faults()) for file in json_candidates(files, images))
