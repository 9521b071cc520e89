"""The files that describe a dataset, Darknet's .data and Ultralytics' data.yaml: finding what their paths mean."""

from functools import cache, partial
from pathlib import Path

from darknetpy.data.datasets.files import absolute, images_among, is_file, walk
from darknetpy.data.datasets.inventory import SPLITS, Inventory, readable_splits
from darknetpy.data.datasets.paths import Finder, as_moved, as_written, listed_images, not_found, written_path
from darknetpy.errors import DarknetError, Location, log
from darknetpy.formats.data_yaml import DataYaml
from darknetpy.formats.datafile import DataFile, Entry, read_data_file

YAML_SUFFIXES = (".yaml", ".yml")


def locate_in_data_file(path: Path, data: DataFile, key: str) -> Path:
    """Find the file that a key names. The working folder is tried last, since it may be another project's."""
    entry, home = data.paths[key], absolute(path).parent
    where, setting, written = Location(path, entry.line), f"{key} = {entry.text!r}", written_path(entry.text)
    moved = list(as_moved(written, [home]))
    places = [*as_written(written, [home]), *moved, Path.cwd() / written]
    found = [(index, each) for index, each in enumerate(map(Finder().find, places)) if each]
    for index, file in found:
        if is_file(file):
            if len(places) - 1 - len(moved) <= index < len(places) - 1:
                log.info(f"{where}: {setting}: using {file}")
            return file
    if found and key in SPLITS:
        raise DarknetError(f"{setting}: this is a folder; name a file that lists the images, one to a line", where)
    raise DarknetError(f"{setting}: {not_found(path)}", where)


def images_in_data_file(path: Path, data: DataFile, split: str) -> list[Path]:
    if split not in data.paths:
        raise DarknetError(f"this file names no such list; add a line `{split} = LIST`", path)
    return listed_images(locate_in_data_file(path, data, split), absolute(path).parent)


def data_file_inventory(path: Path) -> Inventory:
    data, home = read_data_file(path), absolute(path).parent
    locate = partial(locate_in_data_file, path, data)
    images_of = cache(lambda image_list: listed_images(image_list, home))  # One list often serves two splits.
    splits, missing = readable_splits(data.paths, lambda split: images_of(locate(split)))
    if not splits:
        raise DarknetError("this file names no image list; add a line `train = LIST`", path)
    names, labels = (locate(key) if key in data.paths else None for key in ("names", "labels"))
    return Inventory(path, splits, names or labels, labels, data.classes, missing, is_described=True)


def yaml_inventory(path: Path, data: DataYaml) -> Inventory:
    """Find the images of each split. There are no splits if the YAML only names the classes of its folder."""

    def images_of(split: str) -> list[Path]:
        found = [_locate(path, data, entry) for entry in data.splits[split]]
        return [image for each in found for image in images_in(each)]

    def images_in(part: Path) -> list[Path]:
        return listed_images(part, *_bases(path, data)) if is_file(part) else images_among(list(walk(part)), part)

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


def _bases(path: Path, data: DataYaml) -> list[Path]:
    """Return the folders that paths start from. `path:` is used only if it exists, as it often is another machine's."""
    home = absolute(path).parent
    stated = data.root and Finder().find(home / written_path(data.root.text))
    return [stated, home] if stated else [home]


def _locate(path: Path, data: DataYaml, entry: Entry) -> Path:
    """Find a split's folder or list. The parent and working folders come late, as they may hold another dataset."""
    finder, bases, written = Finder(), _bases(path, data), written_path(entry.text)
    root, parent = written_path(data.root.text if data.root else "."), bases[-1].parent
    # Roboflow starts each split with a ../ too many.
    own = [bases[0].joinpath(*written.parts[1:])] if written.parts[:1] == ("..",) and len(bases) == 1 else []
    own += [home / written for home in bases]
    elsewhere = [folder / each for folder in (parent, Path.cwd()) for each in (root / written, written)]
    moved = list(as_moved(written, bases))
    inside = [each for each in moved if any(each.is_relative_to(home) for home in bases)]
    for candidate in [*own, *inside, *elsewhere, *moved]:
        if found := finder.find(candidate):
            if candidate not in own + elsewhere:
                log.info(f"{Location(path, entry.line)}: there is no {entry.text!r}, so {found} is used")
            return absolute(found)
    message = f"there is no folder or list {entry.text!r}, from {bases[0]} or the working folder; correct the path"
    raise DarknetError(message, Location(path, entry.line))
