"""Following the paths of a data.yaml."""

from pathlib import Path

from darknetpy.data.datasets.files import absolute, images_among, is_file, walk
from darknetpy.data.datasets.inventory import Inventory, readable_splits
from darknetpy.data.datasets.lists import listed_images
from darknetpy.data.datasets.paths import Finder, as_moved, written_path
from darknetpy.errors import DarknetError, Location, log
from darknetpy.formats.data_yaml import DataYaml
from darknetpy.formats.datafile import Entry

SUFFIXES = (".yaml", ".yml")


def yaml_inventory(path: Path, data: DataYaml) -> Inventory:
    """The layout has no splits if the YAML only names the classes of the folder that it lies in."""

    def images_of(split: str) -> list[Path]:
        found = [_locate(path, data, entry) for entry in data.splits[split]]
        return [image for each in found for image in images_in(each)]

    def images_in(part: Path) -> list[Path]:
        return listed_images(part, *_homes(path, data)) if is_file(part) else images_among(list(walk(part)), part)

    splits, missing = readable_splits(data.splits, images_of)
    return Inventory(
        path,
        splits,
        names_file=path if data.names else None,
        classes=data.classes,
        missing=missing,
        listed_names=data.names,
        keypoints=data.keypoints,
        is_described=bool(splits),
    )


def _homes(path: Path, data: DataYaml) -> list[Path]:
    """`path:` is often a folder on the author's machine."""
    home = absolute(path).parent
    stated = data.root and Finder().find(home / written_path(data.root.text))
    return [stated, home] if stated else [home]


def _locate(path: Path, data: DataYaml, entry: Entry) -> Path:
    """The YAML's own folder comes before its parent and the working folder, which may hold another dataset."""
    finder, homes, written = Finder(), _homes(path, data), written_path(entry.text)
    root, parent = written_path(data.root.text if data.root else "."), homes[-1].parent
    # Roboflow starts each split with a ../ too many.
    own = [homes[0].joinpath(*written.parts[1:])] if written.parts[:1] == ("..",) and len(homes) == 1 else []
    own += [home / written for home in homes]
    elsewhere = [folder / each for folder in (parent, Path.cwd()) for each in (root / written, written)]
    moved = list(as_moved(written, homes))
    inside = [each for each in moved if any(each.is_relative_to(home) for home in homes)]
    for candidate in [*own, *inside, *elsewhere, *moved]:
        if found := finder.find(candidate):
            if candidate not in own + elsewhere:
                log.info(f"{Location(path, entry.line)}: there is no {entry.text!r}, so {found} is taken")
            return absolute(found)
    raise DarknetError(
        f"there is no folder or list {entry.text!r}, from {homes[0]} or the working folder; correct the path",
        Location(path, entry.line),
    )
