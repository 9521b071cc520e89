"""Finding what to run on: files, the files of a folder or a list, cameras and streams."""

import os
from pathlib import Path

from darknetpy.data.connections import Live
from darknetpy.data.datasets.files import Listing
from darknetpy.data.datasets.paths import locate_entries, written_path
from darknetpy.data.datasets.photos import photos_among
from darknetpy.data.images import is_image_name
from darknetpy.data.output_tag import is_our_output
from darknetpy.data.video import is_video_name
from darknetpy.errors import DarknetError, Location, log
from darknetpy.formats.addresses import UNSUPPORTED, is_address, may_be_address
from darknetpy.formats.datafile import read_list

LIST_SUFFIXES = (".txt", ".list")


def source_of(name: str | int | os.PathLike[str]) -> Path | Live:
    """A number is a camera, unless it is text and a file or folder has that name."""
    if isinstance(name, int) or (isinstance(name, str) and is_address(name)):
        return Live(name)
    if isinstance(name, str) and may_be_address(name):
        raise DarknetError(UNSUPPORTED)
    if isinstance(name, str) and name.isdecimal() and len(name) <= 3 and not os.path.lexists(name):
        return Live(int(name))
    return Path(name)


def files_in(path: Path, prefers_videos: bool = False) -> list[Path]:
    if path.is_dir():
        return _folder_files(path, prefers_videos)
    return _listed_files(path) if path.suffix.lower() in LIST_SUFFIXES else [path]


def _folder_files(folder: Path, prefers_videos: bool) -> list[Path]:
    """Return the images or, if there are none, the videos. A phone's folder has a short video beside each photo."""
    files = list(Listing().walk(folder))
    videos = [file for file in files if is_video_name(file.name) and not is_our_output(file)]
    if videos and (prefers_videos or not any(is_image_name(file.name) and not is_our_output(file) for file in files)):
        return videos
    if videos:
        log.info(f"{folder} has images, so its {len(videos)} video(s) are left out; name those to run on them")
    return photos_among(files, folder)


def _listed_files(path: Path) -> list[Path]:
    """A file that is not found is kept as it is written, and is reported when its turn comes."""
    if not (entries := read_list(path)):
        raise DarknetError("this list is empty; write the path of an image or a video on each line", path)
    if address := next((entry for entry in entries if may_be_address(entry.text)), None):
        raise DarknetError("a list holds only files; give a stream as an argument", Location(path, address.line))
    written = (Path(written_path(entry.text)) for entry in entries)
    return [found or each for found, each in zip(locate_entries(Listing(), path, entries), written, strict=True)]
