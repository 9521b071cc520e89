"""The ways in which a dataset may be arranged. The readers are tried in order, and the first that fits owns it."""

from pathlib import Path

from darknetpy.data.datasets.files import absolute, is_file
from darknetpy.data.datasets.layouts.base import Layout, Search
from darknetpy.data.datasets.layouts.described import described, find_descriptions
from darknetpy.data.datasets.layouts.folders import class_folders, labelled_images, named_table
from darknetpy.data.images import is_image_name
from darknetpy.errors import DarknetError, UnlabelledError


def start_search(path: Path, classification: bool | None) -> Search:
    if path.is_dir():
        return Search(path, absolute(path), classification)
    if is_image_name(path.name):
        raise UnlabelledError(f"a {path.suffix} file is not read as a dataset; give a folder or a .data file", path)
    if not is_file(path):
        raise DarknetError("there is no such folder or .data file; check the path", path)
    return Search(path, absolute(path).parent, classification)


def find_layout(search: Search) -> Layout:
    """IDX files are tried before this, since they hold no paths."""
    search.descriptions = find_descriptions(search)
    return described(search) or named_table(search) or labelled_images(search) or class_folders(search)
