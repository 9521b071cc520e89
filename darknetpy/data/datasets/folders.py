"""Completing a layout from the files that lie in a dataset's folder."""

import re
from dataclasses import replace
from pathlib import Path

from darknetpy.data.datasets import unread
from darknetpy.data.datasets.files import absolute, copy_folders, first_text, images_among, leave_out
from darknetpy.data.datasets.inventory import Inventory, Splits
from darknetpy.data.datasets.label_files import looks_like_labels, pair_labels, usual_label_files
from darknetpy.data.datasets.names_files import is_names_file, with_names
from darknetpy.data.datasets.split_files import folder_splits, in_order, listed_splits
from darknetpy.data.datasets.tables import Tables, read_tables, without_other_tasks
from darknetpy.diagnostics import Diagnostics
from darknetpy.errors import DarknetError, log

_TABLE_START = re.compile(r'"(images|categories|annotations?|info)"\s*:\s*[\[{]|xmin', re.I)


def complete(inventory: Inventory, root: Path, files: list[Path], classification: bool) -> Inventory:
    """Adds the labels, and the splits and the names if the layout lacks them."""
    faults, tables, spare = Diagnostics(), Tables([], {}, {}), files
    images = inventory.images or images_among(files, inventory.source)
    if not classification:
        images = images if inventory.splits else _without_masks(root, images)
        label_files, spare = pair_labels(images, files, faults)
        spare = without_other_tasks(spare)
        if inventory.is_described and len(label_files) == len(images):
            spare = _without_converted_tables(inventory, spare)
        tables = read_tables(root, spare, images, faults, are_needed=not (label_files or inventory.is_described))
        inventory = replace(inventory, label_files=label_files, coco=tables.entries)
    if not inventory.splits:
        inventory = replace(inventory, splits=_splits(inventory, root, files, images, tables, classification, faults))
    faults.report()
    if tables.files and not (inventory.label_files or inventory.coco):
        raise DarknetError("this file lists no image that is here; export it again", tables.files[0].path)
    read = {table.path for table in tables.files}
    spare = [file for file in spare if file.suffix.lower() in unread.SUFFIXES and file not in read]
    inventory = replace(inventory, unread=tuple(file for file in spare if not is_names_file(file)))
    if not inventory.is_described:
        inventory = replace(inventory, unread_splits=unread.unread_split_files(inventory, root, images))
    if not (inventory.label_files or inventory.names_file):  # Then no number refers to a names file.
        inventory = _with_table_names(inventory, tables)
    inventory = with_names(inventory, root, files)
    return inventory if inventory.names_file else _with_table_names(inventory, tables)


def _without_converted_tables(inventory: Inventory, files: list[Path]) -> list[Path]:
    """A .data or YAML file asks for each image's own labels, and COCO's JSON takes long to read."""
    tables = {file for file in files if file.suffix.lower() in (".json", ".csv") and not looks_like_labels(file)}
    for file in sorted(tables):
        if _TABLE_START.search(first_text(file, 4096)):
            log.info(f"{file}: not read, since each image of {inventory.source} has a label file of its own")
    return [file for file in files if file not in tables]


def table_inventory(path: Path, root: Path, images: list[Path]) -> Inventory:
    """A label table that the user names is read alone."""
    faults = Diagnostics()
    tables = read_tables(root, [absolute(path)], images, faults, are_needed=True)
    faults.report()
    if not tables.entries:
        raise DarknetError(
            "this is not COCO JSON, Create ML JSON, CVAT XML or a CSV of boxes that lists any image; "
            "export it as one of those, or give the dataset's folder",
            path,
        )
    return _with_table_names(Inventory(path, tables.splits, coco=tables.entries), tables)


def note_left_out(inventory: Inventory, images: list[Path], faults: Diagnostics) -> None:
    used = {absolute(image) for image in inventory.images}
    for image in images:
        if image not in used:
            faults.warn(
                "this image is in no split and is left out; add it to a split's list, folder or label file", image
            )


def _without_masks(root: Path, images: list[Path]) -> list[Path]:
    """A detector's images are not sorted by class, so a PNG in masks/ that is named after another image is its mask."""
    folders = {folder for folder in {image.parent for image in images} if copy_folders(folder.relative_to(root))}
    stems = {image.stem for image in images if image.parent not in folders}
    masks = [i for i in images if i.parent in folders and i.stem in stems and i.suffix.lower() == ".png"]
    labelled = usual_label_files(masks)
    return leave_out(images, [mask for mask in masks if mask not in labelled])


def _splits(
    inventory: Inventory,
    root: Path,
    files: list[Path],
    images: list[Path],
    tables: Tables,
    classification: bool,
    faults: Diagnostics,
) -> Splits:
    """Lists come first, then the names of label tables, then those of folders."""
    usable = images
    if tables.entries:  # An image that a table leaves out is unlabelled, which is not the same as background.
        folders = {image.parent for image in inventory.label_files} - {image.parent for image in tables.entries}
        usable = [i for i in images if i in tables.entries or i in inventory.label_files or i.parent in folders]
    by_folder = folder_splits(root, usable, classification)
    if splits := listed_splits(root, files, images, faults):
        listed = {image for each in splits.values() for image in each}
        splits = {split: [image for image in each if image not in listed] for split, each in by_folder.items()} | splits
    elif tables.entries and (len(tables.splits) > 1 or len(by_folder) < 2):
        splits = {split: list(each) for split, each in tables.splits.items()}
        homes = {image: split for split, each in by_folder.items() if len(splits) > 1 for image in each}
        for image in (image for image in usable if image not in tables.entries):
            splits.setdefault(homes.get(image, "train"), []).append(image)
    else:
        splits = by_folder or {"train": usable}
        if by_folder and not splits.keys() >= {"train", "valid"}:
            _refuse_unnamed_split(inventory, root, usable, splits, faults)
    splits = in_order(splits)
    note_left_out(replace(inventory, splits=splits), images, faults)
    return splits


def _refuse_unnamed_split(
    inventory: Inventory, root: Path, images: list[Path], splits: Splits, faults: Diagnostics
) -> None:
    """A folder of other labelled images is likely the split that the dataset lacks."""
    names = {image.name for each in splits.values() for image in each}
    inside = {image for each in splits.values() for image in each}
    outside = [image for image in images if image not in inside]
    if all(image.name in names for image in outside):  # These are the images from which the splits were copied.
        return
    labelled = [i for i in outside if i in inventory.label_files or i in inventory.coco]
    if not (inventory.label_files or inventory.coco):
        labelled = [image for image in outside if len(image.parts) > len(root.parts) + 2]
    for folder in dict.fromkeys(image.parent for image in labelled):
        faults.reject("these labelled images are in no split; put them in a folder named train, val or test", folder)


def _with_table_names(inventory: Inventory, tables: Tables) -> Inventory:
    used = {entry.labels.file for entry in tables.entries.values()}
    named = [table for table in tables.files if table.names and table.path in used]
    if not named:
        return inventory
    names = tuple(dict.fromkeys(name for table in named for name in table.names))
    return replace(inventory, names_file=named[0].path, listed_names=names, classes=None)
