"""The layouts that no .data or YAML file describes. Their splits come from lists, tables or the names of folders."""

from pathlib import Path

from darknetpy.data.datasets.files import absolute, folders_of
from darknetpy.data.datasets.layouts.base import DRAWN, MASK, LabelSources, Layout, Search
from darknetpy.data.datasets.layouts.labels import find_labels, find_names, image_index, table_names
from darknetpy.data.datasets.leftovers import check_no_boxes_are_missed
from darknetpy.data.datasets.paths import ImageIndex
from darknetpy.data.datasets.splits import Splits, folder_splits, in_order, listed_splits
from darknetpy.data.datasets.tables import TABLE_SUFFIXES, read_tables
from darknetpy.errors import DarknetError, UnlabelledError


def named_table(search: Search) -> Layout | None:
    """A label table that the user named. No other labels are read."""
    path, file = search.path, absolute(search.path)
    if path.is_dir() or path.suffix.lower() not in TABLE_SUFFIXES:
        return None
    if search.classification:
        raise DarknetError("a classifier's classes are not read from this; give one folder for each class", path)
    search.root = search.root.parent if search.root.name.lower() == "annotations" else search.root
    index = image_index(search, search.images, search.images, search.masks_among(search.images, may_be_classes=False))
    tables = read_tables(search.root, [file], index, search.diagnostics, are_needed=True)
    if not tables.entries:
        search.diagnostics.report()
        cause = "this is not COCO JSON, Create ML JSON, CVAT XML or a CSV of boxes that lists any image"
        raise DarknetError(f"{cause}; export it as one of those, or give the dataset's folder", path)
    return Layout(path, "the boxes of this table", tables.splits, table_names(tables), LabelSources({}, tables), ())


def labelled_images(search: Search) -> Layout | None:
    """Images with label files or in label tables: Darknet's, Ultralytics', Pascal VOC's, COCO's and the like."""
    if search.classification:
        return None
    masks = search.masks_among(search.images, may_be_classes=False)
    labels, rest = find_labels(search, search.images, masks, search.others)
    if not labels.are_found:
        check_no_boxes_are_missed(search.path, search.images, rest, are_needed=search.classification is not None)
        return None
    unlabelled = [image for image in search.images if image not in labels]
    images = search.leave_out(search.images, masks.intersection(unlabelled), MASK)
    images = search.leave_out(images, set(search.our_output(search.outside_splits(unlabelled))), DRAWN)
    kinds = {file.name.rpartition(".")[2] for own in labels.files.values() for file in own}
    sources = [*(f".{kind.lower()} files" for kind in sorted(kinds)), *(file.name for file in labels.tables.headers)]
    return _with_splits(search, f"boxes from {_some(sources)}", images, rest, labels)


def class_folders(search: Search) -> Layout:
    """A classifier's images, in a folder for each class or with a class's name in each path."""
    images = search.leave_out(search.images, search.masks_among(search.images, may_be_classes=True), MASK)
    if set(folders_of(images)) == {search.root} and not find_names(search, search.others, None):
        remedy = "label the objects to train a detector, or sort the images into one folder for each class"
        raise UnlabelledError(f"these images have neither boxes nor classes; {remedy}", search.path)
    if len(drawn := set(search.our_output(search.outside_splits(images)))) < len(images):
        images = search.leave_out(images, drawn, DRAWN)
    return _with_splits(search, "a class for each image", images, search.others, None)


def _with_splits(
    search: Search, title: str, images: list[Path], rest: list[Path], labels: LabelSources | None
) -> Layout:
    splits, origin, lists = _splits(search, images, rest, labels)
    source = search.path if search.path.is_dir() else search.path.parent
    title += f", and splits from {origin}" if len(splits) > 1 else ""
    leftovers = [file for file in rest if file not in lists]
    return Layout(source, title, splits, find_names(search, rest, labels), labels, leftovers, search.descriptions)


def _splits(
    search: Search, images: list[Path], rest: list[Path], labels: LabelSources | None
) -> tuple[Splits, str, list[Path]]:
    """Return the splits, where they come from, and the lists that were seen."""
    usable, entries = images, labels.tables.entries if labels else {}
    if labels and entries:  # An image that a table leaves out is unlabelled, which is not the same as background.
        folders = set(folders_of(list(labels.files))) - set(folders_of(list(entries)))
        usable = [image for image in images if image in labels or image.parent in folders]
    by_folder = folder_splits(search.root, usable, classification=labels is None)
    splits, lists = listed_splits(search.listing, search.root, rest, ImageIndex(images), search.diagnostics)
    if splits:
        listed = {image for each in splits.values() for image in each}
        others = by_folder or {"train": usable}  # Where no list is for training, the unlisted images are.
        unlisted = {split: [image for image in each if image not in listed] for split, each in others.items()}
        return in_order(unlisted | splits), _some([file.name for file in lists]), lists
    if labels and entries and (len(labels.tables.splits) > 1 or len(by_folder) < 2):
        splits = {split: list(each) for split, each in labels.tables.splits.items()}
        bases = {image: split for split, each in by_folder.items() if len(splits) > 1 for image in each}
        for image in (image for image in usable if image not in entries):
            splits.setdefault(bases.get(image, "train"), []).append(image)
        return in_order(splits), "the names of the tables", lists
    return by_folder or {"train": usable}, "the names of the folders", lists


def _some(names: list[str]) -> str:
    shown = list(dict.fromkeys(names))
    return ", ".join(shown[:4]) + (" and others" if len(shown) > 4 else "")
