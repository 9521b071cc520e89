"""Reading a Darknet .data file or an Ultralytics data.yaml, and finding what its paths mean."""

from collections.abc import Callable, Collection
from functools import cache
from pathlib import Path
from typing import NamedTuple

from darknetpy.data.datasets.files import Listing, absolute, is_file, is_predicted_dataset
from darknetpy.data.datasets.names_files import YAML_SUFFIXES, NamesFile
from darknetpy.data.datasets.paths import as_moved, as_written, listed_images, not_found, written_path
from darknetpy.data.datasets.photos import images_among
from darknetpy.data.datasets.splits import SPLITS, Splits
from darknetpy.errors import DarknetError, Location, combine_errors, log, warn
from darknetpy.formats.data_yaml import DataYaml, read_data_yaml
from darknetpy.formats.datafile import DataFile, Entry, read_data_file
from darknetpy.formats.names import read_names


class Description(NamedTuple):
    """A .data or YAML file. A YAML file that only names the classes has no splits."""

    path: Path
    splits: Splits
    missing: dict[str, DarknetError]  # why a split that it names cannot be read
    listed: set[Path]  # the images that a list names one by one
    lists: set[Path]
    classes: int | None
    names: NamesFile | None
    words: NamesFile | None = None  # what to look for in the paths of a classifier's images


def locate_in_data_file(path: Path, data: DataFile, key: str) -> Path:
    """Find the file that a key names. The working folder is tried last, since it may be another project's."""
    entry, home = data.paths[key], absolute(path).parent
    where, setting, written = Location(path, entry.line), f"{key} = {entry.text!r}", written_path(entry.text)
    moved = list(as_moved(written, [home]))
    places = [*as_written(written, [home]), *moved, Path.cwd() / written]
    found = [(index, each) for index, each in enumerate(map(Listing().find, places)) if each]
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
    return listed_images(Listing(), locate_in_data_file(path, data, split), absolute(path).parent)


def read_description(listing: Listing, path: Path) -> Description:
    if path.suffix.lower() not in YAML_SUFFIXES:
        return _read_data_file(listing, path)
    if not (data := read_data_yaml(path)):
        raise DarknetError("this YAML lists no classes; give it `names:`, `train:` and `val:`", path)
    return _read_yaml(listing, path, data)


def _read_data_file(listing: Listing, path: Path) -> Description:
    data, home = read_data_file(path), absolute(path).parent

    def names_in(key: str) -> NamesFile | None:
        if key not in data.paths:
            return None
        names = read_names(file := locate_in_data_file(path, data, key))
        mismatch = f"this file has {len(names)} name(s), but {path} says classes = {data.classes}"
        if len(names) < (data.classes or 0):
            raise DarknetError(f"{mismatch}; add the missing names or correct the count", file)
        if len(names) > (data.classes or len(names)):
            warn(f"{mismatch}; the first {data.classes} are used", file)
        return NamesFile(file, names[: data.classes])

    lists: set[Path] = set()

    @cache  # One list often serves two splits.
    def images_of(file: Path) -> list[Path]:
        lists.add(absolute(file))
        return listed_images(listing, file, home)

    splits, missing = _readable_splits(data.paths, lambda split: images_of(locate_in_data_file(path, data, split)))
    if not splits:
        raise DarknetError("this file names no image list; add a line `train = LIST`", path)
    names, words = names_in("names"), names_in("labels")
    return Description(path, splits, missing, set().union(*splits.values()), lists, data.classes, names or words, words)


def _read_yaml(listing: Listing, path: Path, data: DataYaml) -> Description:
    listed, lists = set[Path](), set[Path]()

    def images_in(part: Path) -> list[Path]:
        if not is_file(part):
            return images_among(list(listing.walk(part)), part)
        lists.add(part)
        listed.update(images := listed_images(listing, part, *_bases(listing, path, data)))
        return images

    def images_of(split: str) -> list[Path]:
        return [image for entry in data.splits[split] for image in images_in(_locate(listing, path, data, entry))]

    # In the file that we write, `val` repeats `train` only because Ultralytics needs one.
    is_repeated = is_predicted_dataset(path.parent) and len({own[0].text for own in data.splits.values()}) == 1
    splits, missing = _readable_splits(list(data.splits)[:1] if is_repeated else data.splits, images_of)
    names = NamesFile(path, data.names, data.keypoints) if data.names else None
    return Description(path, splits, missing, listed, lists, data.classes, names)


def _readable_splits(
    named: Collection[str], images_of: Callable[[str], list[Path]]
) -> tuple[Splits, dict[str, DarknetError]]:
    """Return the images of each split, and the errors of the unreadable ones, which are raised only on use."""
    splits, missing = {}, {}
    for split in (split for split in SPLITS if split in named):
        try:
            splits[split] = images_of(split)
        except DarknetError as error:
            missing[split] = error
    if missing and not splits:
        raise combine_errors(missing.values())
    return splits, missing


def _bases(listing: Listing, path: Path, data: DataYaml) -> list[Path]:
    """Return the folders that paths start from. `path:` is used only if it exists, as it often is another machine's."""
    home = absolute(path).parent
    stated = data.root and listing.find(home / written_path(data.root.text))
    return [stated, home] if stated else [home]


def _locate(listing: Listing, path: Path, data: DataYaml, entry: Entry) -> Path:
    """Find a split's folder or list. The parent and working folders come late, as they may hold another dataset."""
    bases, written = _bases(listing, path, data), written_path(entry.text)
    root, parent = written_path(data.root.text if data.root else "."), bases[-1].parent
    # Roboflow starts each split with a ../ too many.
    own = [bases[0].joinpath(*written.parts[1:])] if written.parts[:1] == ("..",) and len(bases) == 1 else []
    own += [home / written for home in bases]
    elsewhere = [folder / each for folder in (parent, Path.cwd()) for each in (root / written, written)]
    moved = list(as_moved(written, bases))
    inside = [each for each in moved if any(each.is_relative_to(home) for home in bases)]
    for candidate in [*own, *inside, *elsewhere, *moved]:
        if found := listing.find(candidate):
            if candidate not in own + elsewhere:
                log.info(f"{Location(path, entry.line)}: there is no {entry.text!r}, so {found} is used")
            return absolute(found)
    message = f"there is no folder or list {entry.text!r}, from {bases[0]} or the working folder; correct the path"
    raise DarknetError(message, Location(path, entry.line))
