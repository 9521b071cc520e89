"""Finding a dataset's splits, label files and class names, starting from the path that the user gave.

A .data or YAML file is followed if there is one. Whatever it leaves open is worked out from the files in the folder.
"""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from darknetpy.data.datasets.class_names import is_names_file, with_names
from darknetpy.data.datasets.descriptions import YAML_SUFFIXES, data_file_inventory, yaml_inventory
from darknetpy.data.datasets.files import absolute, copy_folders, images_among, is_file, leave_out, read_start, walk
from darknetpy.data.datasets.inventory import Inventory, Splits
from darknetpy.data.datasets.label_files import LABEL_FOLDER, looks_like_labels, pair_labels, usual_label_files
from darknetpy.data.datasets.memo import remembered
from darknetpy.data.datasets.paths import Finder
from darknetpy.data.datasets.split_files import folder_splits, in_order, listed_splits
from darknetpy.data.datasets.tables import TABLE_SUFFIXES, Tables, read_table, read_tables, without_other_tasks
from darknetpy.data.datasets.unread import UNREAD_SUFFIXES, unread_split_files
from darknetpy.data.images import is_image_name
from darknetpy.diagnostics import Diagnostics, collecting
from darknetpy.errors import DarknetError, log, warn
from darknetpy.formats.data_yaml import read_data_yaml
from darknetpy.formats.datafile import read_data_file

_TABLE_START = re.compile(r'"(images|categories|annotations?|info)"\s*:\s*[\[{]|xmin', re.I)


def discover(path: Path, classification: bool) -> Inventory:
    if is_file(path):
        return _file_inventory(path, classification)
    if not path.is_dir():
        raise DarknetError("there is no such folder or .data file; check the path", path)
    root = absolute(path)
    files = list(walk(root))
    inventory = _read_description(file) if (file := _find_description(root, files)) else _nested_inventory(root, files)
    if not (inventory and inventory.splits):
        inventory = replace(inventory, source=path) if inventory else Inventory(path, {})
        return _complete(inventory, root, files, classification)
    diagnostics, used = Diagnostics(), set(inventory.images)
    if not inventory.missing and any(is_image_name(file.name) and file not in used for file in files):
        _report_left_out(inventory, images_among(files, path), diagnostics)
    diagnostics.report()
    return _complete(inventory, root, files, classification)


def has_labels(path: Path) -> bool:
    """Tell whether a path is a detection dataset, rather than an image or a folder of unlabelled images."""
    if not path.is_dir():
        return not is_image_name(path.name)
    root = absolute(path)
    files = list(walk(root))
    if _find_description(root, files):
        return True
    with collecting():  # Problems are reported when the dataset is read.
        paired, unpaired = pair_labels([file for file in files if is_image_name(file.name)], files, Diagnostics())
        return bool(paired) or any(read_table(file, Diagnostics()) for file in without_other_tasks(unpaired))


def is_classification(path: Path) -> bool:
    """Tell whether a dataset gives each image a class, rather than boxes."""
    return remembered(path, "kind", lambda: _is_classification(path), lambda answer: b"1" * answer, bool)


def _is_classification(path: Path) -> bool:
    with collecting():  # Problems are reported when the dataset is read.
        if path.is_dir() and not has_labels(path):
            return True
        found = _find_description(absolute(path), list(absolute(path).iterdir())) if path.is_dir() else path
        # Detectors' .data files have `names`. A classifier's has `labels`, the words to look for in the images' paths.
        return bool(found and found.suffix.lower() == ".data" and "labels" in read_data_file(found).paths)
    return False


def _file_inventory(path: Path, classification: bool) -> Inventory:
    if is_image_name(path.name):
        raise DarknetError(f"a {path.suffix} file is not read as a dataset; give a folder or a .data file", path)
    file = absolute(path)
    if path.suffix.lower() in TABLE_SUFFIXES:
        if classification:
            raise DarknetError("a classifier's classes are not read from this; give one folder for each class", path)
        root = file.parent.parent if file.parent.name.lower() == "annotations" else file.parent
        return _table_inventory(path, root, images_among(list(walk(root)), root))
    inventory = _read_description(path)
    if not inventory.splits:
        return _complete(replace(inventory, source=path.parent), file.parent, list(walk(file.parent)), classification)
    return _complete(inventory, file.parent, _files_around(inventory, file.parent), classification)


def _read_description(path: Path) -> Inventory:
    if path.suffix.lower() not in YAML_SUFFIXES:
        return data_file_inventory(path)
    if not (data := read_data_yaml(path)):
        raise DarknetError("this YAML lists no classes; give it `names:`, `train:` and `val:`", path)
    return yaml_inventory(path, data)


def _find_description(folder: Path, files: list[Path]) -> Path | None:
    """Find the .data or YAML file at the top of the folder. A data.yaml is preferred to other YAML files."""
    top = [file for file in files if file.suffix.lower() in (".data", *YAML_SUFFIXES) and file.parent == folder]
    found = [file for file in top if file.suffix.lower() == ".data"]
    if not found:
        found = list(filter(read_data_yaml, [file for file in top if file.stem.lower() == "data"] or top))
    if len(found) > 1:
        raise DarknetError(f"this folder holds both {found[0].name} and {found[1].name}; give the one to use", folder)
    if found and len(top) > 1:
        log.info(f"{folder}: of {', '.join(file.name for file in top)}, the dataset is read through {found[0].name}")
    return found[0] if found else None


def _nested_inventory(root: Path, files: list[Path]) -> Inventory | None:
    """Read a .data or YAML file in a subfolder, which is where an unpacked archive often has it."""
    found: list[Path] = []
    for folder in sorted({file.parent for file in files if file.suffix.lower() in (".data", *YAML_SUFFIXES)} - {root}):
        with suppress(DarknetError):
            found += filter(None, [_find_description(folder, files)])
    if len(found) == 1 and len({f.is_relative_to(found[0].parent) for f in files if is_image_name(f.name)}) == 1:
        with suppress(DarknetError):
            return _read_description(found[0])
    for file in found:
        warn(f"the splits in this file are not used; to use them, give the file in place of {root}", file)
    return None


def _files_around(inventory: Inventory, home: Path) -> list[Path]:
    """List the files around a .data or YAML file. Other datasets may lie there, so skip folders that are not its."""
    folders = {absolute(folder) for folder in {image.parent for image in inventory.images}}
    tops = {folder.parts[len(home.parts)] for folder in folders if home in folder.parents}
    files = []
    for path in Finder().files(home) if tops or home in folders else ():
        if not path.is_dir():
            is_other_names = is_names_file(path) or path.suffix.lower() in YAML_SUFFIXES
            files += [] if is_other_names and (inventory.names_file or path.stem != inventory.source.stem) else [path]
        elif path.name in tops or LABEL_FOLDER.search(path.name.replace("_", " ")):
            with suppress(DarknetError):
                files += walk(path)
    return files


def _complete(inventory: Inventory, root: Path, files: list[Path], classification: bool) -> Inventory:
    """Add the label files to an inventory, and also the splits and the class names if it lacks them."""
    diagnostics, tables, unpaired = Diagnostics(), Tables([], {}, {}), files
    images = inventory.images or images_among(files, inventory.source)
    if not classification:
        images = images if inventory.splits else _without_masks(root, images)
        label_files, unpaired = pair_labels(images, files, diagnostics)
        unpaired = without_other_tasks(unpaired)
        if inventory.is_described and len(label_files) == len(images):
            unpaired = _without_converted_tables(inventory, unpaired)
        tables = read_tables(
            root, unpaired, images, diagnostics, are_needed=not (label_files or inventory.is_described)
        )
        inventory = replace(inventory, label_files=label_files, entries=tables.entries)
    if not inventory.splits:
        inventory = replace(
            inventory, splits=_splits(inventory, root, files, images, tables, classification, diagnostics)
        )
    diagnostics.report()
    if tables.files and not (inventory.label_files or inventory.entries):
        raise DarknetError("this file lists no image that is here; export it again", tables.files[0].path)
    read = {table.path for table in tables.files}
    unpaired = [file for file in unpaired if file.suffix.lower() in UNREAD_SUFFIXES and file not in read]
    inventory = replace(inventory, unread=tuple(file for file in unpaired if not is_names_file(file)))
    if not inventory.is_described:
        inventory = replace(inventory, unread_splits=unread_split_files(inventory, root, images))
    if not (inventory.label_files or inventory.names_file):  # Without numbered labels, the table's names win.
        inventory = _with_table_names(inventory, tables)
    inventory = with_names(inventory, root, files)
    return inventory if inventory.names_file else _with_table_names(inventory, tables)


def _without_converted_tables(inventory: Inventory, files: list[Path]) -> list[Path]:
    """Drop the label tables, which are slow to read, from a dataset whose images all have label files of their own."""
    tables = {file for file in files if file.suffix.lower() in (".json", ".csv") and not looks_like_labels(file)}
    for file in sorted(tables):
        if _TABLE_START.search(read_start(file, 4096)):
            log.info(f"{file}: not read, since each image of {inventory.source} has a label file of its own")
    return [file for file in files if file not in tables]


def _table_inventory(path: Path, root: Path, images: list[Path]) -> Inventory:
    """Read the label table that the user named, and no other labels."""
    diagnostics = Diagnostics()
    tables = read_tables(root, [absolute(path)], images, diagnostics, are_needed=True)
    diagnostics.report()
    if not tables.entries:
        raise DarknetError(
            "this is not COCO JSON, Create ML JSON, CVAT XML or a CSV of boxes that lists any image; "
            "export it as one of those, or give the dataset's folder",
            path,
        )
    return _with_table_names(Inventory(path, tables.splits, entries=tables.entries), tables)


def _report_left_out(inventory: Inventory, images: list[Path], diagnostics: Diagnostics) -> None:
    used = {absolute(image) for image in inventory.images}
    for image in images:
        if image not in used:
            diagnostics.warn("this image is in no split and is left out; add it to a split's list or folder", image)


def _without_masks(root: Path, images: list[Path]) -> list[Path]:
    """Drop each PNG in a folder such as masks/ that is named after another image, and so is that image's mask."""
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
    diagnostics: Diagnostics,
) -> Splits:
    """Take the splits from image lists, or else from the names of label tables, or else from the names of folders."""
    usable = images
    if tables.entries:  # An image that a table leaves out is unlabelled, which is not the same as background.
        folders = {image.parent for image in inventory.label_files} - {image.parent for image in tables.entries}
        usable = [i for i in images if i in tables.entries or i in inventory.label_files or i.parent in folders]
    by_folder = folder_splits(root, usable, classification)
    if splits := listed_splits(root, files, images, diagnostics):
        listed = {image for each in splits.values() for image in each}
        splits = {split: [image for image in each if image not in listed] for split, each in by_folder.items()} | splits
    elif tables.entries and (len(tables.splits) > 1 or len(by_folder) < 2):
        splits = {split: list(each) for split, each in tables.splits.items()}
        bases = {image: split for split, each in by_folder.items() if len(splits) > 1 for image in each}
        for image in (image for image in usable if image not in tables.entries):
            splits.setdefault(bases.get(image, "train"), []).append(image)
    else:
        splits = by_folder or {"train": usable}
        if by_folder and not splits.keys() >= {"train", "valid"}:
            _refuse_unnamed_split(inventory, root, usable, splits, diagnostics)
    splits = in_order(splits)
    _report_left_out(replace(inventory, splits=splits), images, diagnostics)
    return splits


def _refuse_unnamed_split(
    inventory: Inventory, root: Path, images: list[Path], splits: Splits, diagnostics: Diagnostics
) -> None:
    """Reject labelled images outside the split folders, because they are probably the split that is missing."""
    names = {image.name for each in splits.values() for image in each}
    inside = {image for each in splits.values() for image in each}
    outside = [image for image in images if image not in inside]
    if all(image.name in names for image in outside):  # These are the images from which the splits were copied.
        return
    labelled = [i for i in outside if i in inventory.label_files or i in inventory.entries]
    if not (inventory.label_files or inventory.entries):
        labelled = [image for image in outside if len(image.parts) > len(root.parts) + 2]
    for folder in dict.fromkeys(image.parent for image in labelled):
        diagnostics.reject("these labelled images are in no split; move them into train/, val/ or test/", folder)


def _with_table_names(inventory: Inventory, tables: Tables) -> Inventory:
    used = {entry.labels.file for entry in tables.entries.values()}
    named = [table for table in tables.files if table.names and table.path in used]
    if not named:
        return inventory
    names = tuple(dict.fromkeys(name for table in named for name in table.names))
    return replace(inventory, names_file=named[0].path, listed_names=names, classes=None)
