"""Following the paths of a .data file."""

from functools import cache
from pathlib import Path

from darknetpy.data.datasets.files import absolute, is_file
from darknetpy.data.datasets.inventory import Inventory, readable_splits
from darknetpy.data.datasets.lists import listed_images, not_found
from darknetpy.data.datasets.paths import Finder, as_moved, as_written, written_path
from darknetpy.data.datasets.splits import SPLITS
from darknetpy.errors import DarknetError, Location, log
from darknetpy.formats.datafile import read_data_file


def data_file_inventory(path: Path) -> Inventory:
    data, home, finder = read_data_file(path), absolute(path).parent, Finder()

    def locate(key: str) -> Path:
        """The working folder, where Darknet starts, comes last, since it may be another project's."""
        entry = data.paths[key]
        where, written = f"{Location(path, entry.line)}: {key} = {entry.text!r}", written_path(entry.text)
        moved = list(as_moved(written, [home]))
        places = [*as_written(written, [home]), *moved, Path.cwd() / written]
        found = [(index, each) for index, each in enumerate(map(finder.find, places)) if each]
        for index, file in found:
            if is_file(file):
                if len(places) - 1 - len(moved) <= index < len(places) - 1:
                    log.info(f"{where}: {file} is taken")
                return file
        is_folder = found and key in SPLITS
        fault = "this is a folder; name a file that lists the images, one path a line" if is_folder else not_found(path)
        raise DarknetError(f"{fault}", where)

    images_of = cache(lambda image_list: listed_images(image_list, home))  # One list often serves two splits.
    splits, missing = readable_splits(data.paths, lambda split: images_of(locate(split)))
    if not splits:
        raise DarknetError("names no image list; add a line `train = LIST`", path)
    names, labels = (locate(key) if key in data.paths else None for key in ("names", "labels"))
    return Inventory(path, splits, names or labels, labels, data.classes, missing, is_described=True)
