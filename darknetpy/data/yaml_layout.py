"""Following the paths of a data.yaml."""

import os
from pathlib import Path

from darknetpy.data.lists import listed_images, resolve, search_folders
from darknetpy.data.scan import absolute, find_images, is_file
from darknetpy.errors import DarknetError, log, place
from darknetpy.formats.data_yaml import DataYaml, read_data_yaml
from darknetpy.formats.datafile import Entry

SUFFIXES = (".yaml", ".yml")


def find_data_yaml(root: Path, files: list[Path]) -> tuple[Path, DataYaml] | None:
    """The one at the top of the folder. A file named data.yaml comes before any others."""
    paths = [file for file in files if file.suffix.lower() in SUFFIXES and file.parent == root]
    paths = [path for path in paths if path.stem.lower() == "data"] or paths
    found = [(path, data) for path in paths if (data := read_data_yaml(path))]
    if len(found) > 1:
        raise DarknetError(f"{root}: holds both {found[0][0].name} and {found[1][0].name}; give the one to use")
    return found[0] if found else None


def yaml_images(path: Path, data: DataYaml, split: str) -> list[Path]:
    images = []
    for entry in data.splits[split]:
        found = _locate(path, data, entry)
        images += listed_images(found, [found.parent, *search_folders(found)]) if is_file(found) else find_images(found)
    return images


def _locate(path: Path, data: DataYaml, entry: Entry) -> Path:
    """`path:` is often a folder on the author's machine, and Roboflow starts each split with a ../ too many."""
    home = absolute(path).parent
    stated = resolve(data.root.text, [home, home.parent, Path.cwd()], os.path.isdir) if data.root else None
    folders = [stated, home] if stated else [home]
    written = entry.text.replace("\\", "/")
    found = resolve(written.removeprefix("../"), folders, os.path.exists) if not stated else None
    if found := found or resolve(written, [*folders, Path.cwd(), home.parent], os.path.exists):
        return absolute(found)
    tails = ("/".join(written.split("/")[start:]) for start in range(1, written.rstrip("/").count("/") + 1))
    if found := next(filter(None, (resolve(tail, folders, os.path.exists) for tail in tails if "/" in tail)), None):
        log.info(f"{place(path, entry.line)}: there is no {entry.text!r}, so {absolute(found)} is taken")
        return absolute(found)
    raise DarknetError(
        f"{place(path, entry.line)}: there is no folder or list {entry.text!r}, from {folders[0]} or the working "
        "folder; correct the path"
    )
