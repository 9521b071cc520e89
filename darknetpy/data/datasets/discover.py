"""From the path that a user gives to a dataset's layout: its splits, its label files and its names."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from darknetpy.data.datasets.darknet import data_file_inventory
from darknetpy.data.datasets.files import absolute, images_among, is_file, walk
from darknetpy.data.datasets.folders import complete, note_left_out, table_inventory
from darknetpy.data.datasets.inventory import Inventory
from darknetpy.data.datasets.label_files import LABEL_FOLDER, pair_labels
from darknetpy.data.datasets.names_files import is_names_file
from darknetpy.data.datasets.paths import Finder
from darknetpy.data.datasets.tables import TABLE_SUFFIXES, read_table, without_other_tasks
from darknetpy.data.datasets.yaml import SUFFIXES, yaml_inventory
from darknetpy.data.images import is_image_name
from darknetpy.diagnostics import Diagnostics, collecting
from darknetpy.errors import DarknetError, log, warn
from darknetpy.formats.data_yaml import read_data_yaml

__all__ = ["Inventory", "discover", "has_labels"]


def discover(path: Path, classification: bool) -> Inventory:
    if is_file(path):
        return _file_layout(path, classification)
    if not path.is_dir():
        raise DarknetError("there is no such folder or .data file; check the path", path)
    root = absolute(path)
    files = list(walk(root))
    inventory = _described(file) if (file := _description(root, files)) else _nested_layout(root, files)
    if not (inventory and inventory.splits):
        return complete(
            replace(inventory, source=path) if inventory else Inventory(path, {}), root, files, classification
        )
    faults, used = Diagnostics(), set(inventory.images)
    if not inventory.missing and any(is_image_name(file.name) and file not in used for file in files):
        note_left_out(inventory, images_among(files, path), faults)
    faults.report()
    return complete(inventory, root, files, classification)


def has_labels(path: Path) -> bool:
    """Tells a detector's dataset from an image or a folder of plain images."""
    if not path.is_dir():
        return not is_image_name(path.name)
    root = absolute(path)
    files = list(walk(root))
    if _description(root, files):
        return True
    with collecting():  # Faults are reported when the dataset is read.
        paired, spare = pair_labels([file for file in files if is_image_name(file.name)], files, Diagnostics())
        return bool(paired) or any(read_table(file, Diagnostics()) for file in without_other_tasks(spare))
    return True


def _file_layout(path: Path, classification: bool) -> Inventory:
    if is_image_name(path.name):
        raise DarknetError(f"a {path.suffix} file is not read as a data set; give a folder or a .data file", path)
    file = absolute(path)
    if path.suffix.lower() in TABLE_SUFFIXES:
        if classification:
            raise DarknetError("a classifier's classes are not read from this; give one folder for each class", path)
        root = file.parent.parent if file.parent.name.lower() == "annotations" else file.parent
        return table_inventory(path, root, images_among(list(walk(root)), root))
    inventory = _described(path)
    if not inventory.splits:
        return complete(replace(inventory, source=path.parent), file.parent, list(walk(file.parent)), classification)
    return complete(inventory, file.parent, _files_around(inventory, file.parent), classification)


def _described(path: Path) -> Inventory:
    if path.suffix.lower() not in SUFFIXES:
        return data_file_inventory(path)
    if not (data := read_data_yaml(path)):
        raise DarknetError("this YAML lists no classes; give it `names:`, `train:` and `val:`", path)
    return yaml_inventory(path, data)


def _description(folder: Path, files: list[Path]) -> Path | None:
    """Finds the .data or YAML file at the top of the folder. A data.yaml comes before any other YAML."""
    top = [file for file in files if file.suffix.lower() in (".data", *SUFFIXES) and file.parent == folder]
    found = [file for file in top if file.suffix.lower() == ".data"]
    if not found:
        found = list(filter(read_data_yaml, [file for file in top if file.stem.lower() == "data"] or top))
    if len(found) > 1:
        raise DarknetError(f"holds both {found[0].name} and {found[1].name}; give the one to use", folder)
    if found and len(top) > 1:
        log.info(f"{folder}: of {', '.join(file.name for file in top)}, the dataset is read through {found[0].name}")
    return found[0] if found else None


def _nested_layout(root: Path, files: list[Path]) -> Inventory | None:
    """An unpacked archive often has its .data or YAML file a folder further down."""
    found: list[Path] = []
    for folder in sorted({file.parent for file in files if file.suffix.lower() in (".data", *SUFFIXES)} - {root}):
        with suppress(DarknetError):
            found += filter(None, [_description(folder, files)])
    if len(found) == 1 and len({f.is_relative_to(found[0].parent) for f in files if is_image_name(f.name)}) == 1:
        with suppress(DarknetError):
            return _described(found[0])
    for file in found:
        warn(f"the splits in this file are not used; to use them, give the file in place of {root}", file)
    return None


def _files_around(inventory: Inventory, home: Path) -> list[Path]:
    """A .data or YAML file may lie among other datasets, so only folders of its images or of labels are searched."""
    folders = {absolute(folder) for folder in {image.parent for image in inventory.images}}
    tops = {folder.parts[len(home.parts)] for folder in folders if home in folder.parents}
    files = []
    for path in Finder().files(home) if tops or home in folders else ():
        if not path.is_dir():
            is_rival = is_names_file(path) or path.suffix.lower() in SUFFIXES
            files += [] if is_rival and (inventory.names_file or path.stem != inventory.source.stem) else [path]
        elif path.name in tops or LABEL_FOLDER.search(path.name.replace("_", " ")):
            with suppress(DarknetError):
                files += walk(path)
    return files
