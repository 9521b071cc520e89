"""What a folder holds already, for a program that adds labels to it."""

from pathlib import Path
from typing import NamedTuple

from darknetpy.data.datasets.class_names import Names, declared_names, with_names
from darknetpy.data.datasets.dataset import are_numbers, open_dataset
from darknetpy.data.datasets.discover import discover, has_labels
from darknetpy.data.datasets.files import absolute, walk
from darknetpy.data.datasets.inventory import Inventory
from darknetpy.data.datasets.label_files import pair_labels
from darknetpy.data.images import is_image_name
from darknetpy.data.output_tag import is_our_output
from darknetpy.diagnostics import Diagnostics, collecting
from darknetpy.errors import DarknetError


class Contents(NamedTuple):
    images: set[Path]
    labelled: set[Path]
    names: Names  # empty if no file gives them


def contents_of(folder: Path) -> Contents:
    root = absolute(folder)
    files = list(walk(root)) if root.is_dir() else []
    images = [file for file in files if is_image_name(file.name) and not is_our_output(file)]
    with collecting() as problems:
        labelled = set(pair_labels(images, files, Diagnostics())[0])
        if images and has_labels(root):
            inventory = discover(root, classification=False)
            labelled.update(inventory.entries)
        else:
            inventory = with_names(Inventory(root, {}), root, files)
        if inventory.names_file:
            return Contents(set(images), labelled, declared_names(inventory, inventory.names_file))
        names = open_dataset(root).names if labelled else ()
        return Contents(set(images), labelled, () if are_numbers(names) else names)
    raise DarknetError(problems[-1].message)
