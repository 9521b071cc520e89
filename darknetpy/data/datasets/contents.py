"""What a folder holds already, for a program that adds labels to it."""

from pathlib import Path
from typing import NamedTuple

from darknetpy.data.datasets.class_names import Names, are_numbers
from darknetpy.data.datasets.dataset import open_dataset
from darknetpy.data.datasets.layouts import start_search
from darknetpy.data.datasets.layouts.described import find_descriptions
from darknetpy.data.datasets.layouts.labels import find_labels, find_names
from darknetpy.data.datasets.leftovers import examine
from darknetpy.data.images import is_image_name
from darknetpy.data.output_tag import is_our_output
from darknetpy.diagnostics import collecting
from darknetpy.errors import DarknetError


class Contents(NamedTuple):
    images: set[Path]
    labelled: set[Path]
    names: Names  # empty if no file gives them


def contents_of(folder: Path) -> Contents:
    if not folder.is_dir():
        return Contents(set(), set(), ())
    search = start_search(folder, classification=False)
    with collecting() as problems:  # The user has not asked about this dataset's faults.
        images = [file for file in search.files if is_image_name(file.name) and not is_our_output(file)]
        search.descriptions = find_descriptions(search) if images else ()
        labels, rest = find_labels(search, images, set(), search.others)
        labelled = {image for image in images if image in labels}
        labelled.update(image for each in examine(rest, images) if each.has_boxes for image in each.images)
        if not (names := find_names(search, rest, labels).names) and labelled:
            names = () if are_numbers(found := open_dataset(folder).names) else found
        return Contents(set(images), labelled, names)
    raise DarknetError(problems[-1].message)
