"""The layout that a Darknet .data file or an Ultralytics data.yaml describes."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from darknetpy.data.datasets.descriptions import Description, read_description
from darknetpy.data.datasets.files import absolute, folders_of
from darknetpy.data.datasets.label_files import LABEL_FOLDER, usual_label_files
from darknetpy.data.datasets.layouts.base import MASK, Layout, Search
from darknetpy.data.datasets.layouts.labels import find_labels, find_names
from darknetpy.data.datasets.leftovers import check_no_boxes_are_missed
from darknetpy.data.datasets.names_files import YAML_SUFFIXES, is_names_file
from darknetpy.data.datasets.photos import images_and_others
from darknetpy.data.datasets.splits import SPLITS
from darknetpy.data.datasets.tables import TABLE_SUFFIXES
from darknetpy.errors import DarknetError, log, warn
from darknetpy.formats.data_yaml import read_data_yaml

SUFFIXES = (".data", *YAML_SUFFIXES)


def described(search: Search) -> Layout | None:
    if not (descriptions := [each for each in search.descriptions if each.splits]):
        return None
    splits = {split: [image for each in descriptions for image in each.splits.get(split, ())] for split in SPLITS}
    images = list(dict.fromkeys(image for own in splits.values() for image in own))
    present, rest = images_and_others(search.files if search.path.is_dir() else _files_around(search, images))
    # Detectors' .data files have `names`. A classifier's has `labels`, the words to look for in the images' paths.
    has_classes = any(each.words for each in descriptions) if search.classification is None else search.classification
    masks = search.masks_among(images, may_be_classes=has_classes)
    labels, listed = None, set(images)
    if not has_classes:
        labels, rest = find_labels(search, images, masks, rest, [image for image in present if image not in listed])
        if not labels.are_found:
            check_no_boxes_are_missed(descriptions[0].path, images, rest, are_needed=True)
        masks = {mask for mask in masks if mask not in labels}
    splits = {split: search.leave_out(own, masks, MASK) for split, own in splits.items() if own}
    names, title = find_names(search, rest, labels), " and ".join(str(each.path) for each in descriptions)
    leftovers = [file for file in rest if not any(file in each.lists for each in descriptions)]
    source = descriptions[0].path if len(descriptions) == 1 else search.path
    title = "the splits that it names" if len(descriptions) == 1 else f"{title}, with their classes joined by name"
    return Layout(source, title, splits, names, labels, leftovers, descriptions)


def find_descriptions(search: Search) -> list[Description]:
    """Read the file that the user gave, or the one at the top of the folder, or else those of its subfolders."""
    if not search.path.is_dir():
        return [] if search.path.suffix.lower() in TABLE_SUFFIXES else [read_description(search.listing, search.path)]
    files = [file for file in search.others if file.name.lower().endswith(SUFFIXES)]
    top = [file for file in files if file.parent == search.root]
    if len(found := _preferred(top)) > 1:
        message = f"this folder holds both {found[0].name} and {found[1].name}; give the one to use"
        raise DarknetError(message, search.root)
    if found and len(top) > 1:
        log.info(
            f"{search.root}: of {', '.join(file.name for file in top)}, the dataset is read through {found[0].name}"
        )
    return [read_description(search.listing, found[0])] if found else _nested_descriptions(search, files)


def _preferred(files: Sequence[Path]) -> list[Path]:
    """Of one folder's files, prefer a .data file to a data.yaml, and that to other YAML files."""
    found = [file for file in files if file.suffix.lower() == ".data"]
    return found or list(filter(read_data_yaml, [file for file in files if file.stem.lower() == "data"] or files))


def _nested_descriptions(search: Search, files: list[Path]) -> list[Description]:
    """Unpacked archives have their files in subfolders. Those count if they share no image and miss no labelled one."""
    found: list[Description] = []
    for folder in dict.fromkeys(file.parent for file in files):
        with suppress(DarknetError):
            for file in _preferred([file for file in files if file.parent == folder]):
                with suppress(DarknetError):  # Darknet's own folder has many, for datasets that are not there.
                    found.append(read_description(search.listing, file))
    parts = [set[Path]().union(*each.splits.values()) for each in found]
    homes = [each.path.parent for each in found if each.splits]
    folders = zip(search.images, folders_of(search.images), strict=True) if homes else ()
    is_outside = cache(lambda folder: not any(map(folder.is_relative_to, homes)))
    named = set[Path]().union(*parts)
    outside = [image for image, folder in folders if is_outside(folder) and image not in named]
    if len(named) == sum(map(len, parts)) and not usual_label_files(search.listing, outside):
        return [each for each in found if each.splits]
    for each in (each for each in found if each.splits):
        warn(f"the splits in this file are not used; to use them, give the file in place of {search.root}", each.path)
    return []


def _files_around(search: Search, images: list[Path]) -> list[Path]:
    """List the files around a .data or YAML file. Other datasets may lie there, so skip folders that are not its."""
    home, description = search.root, search.descriptions[0]
    folders = set(map(absolute, set(folders_of(images))))
    tops = {folder.parts[len(home.parts)] for folder in folders if home in folder.parents}
    if not (tops or home in folders):
        return []
    files = [
        file
        for file in search.listing[home].shown_files
        if not (file.name.lower().endswith(YAML_SUFFIXES) or is_names_file(file))
        or (not description.names and file.stem == description.path.stem)
    ]
    for name, folder in search.listing[home].folders.items():
        if name in tops or LABEL_FOLDER.search(name.replace("_", " ")):
            with suppress(DarknetError):
                files += search.listing.walk(folder)
    return files
