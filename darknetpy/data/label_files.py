"""Where an image's own label file lies."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from darknetpy.data.images import is_image_name
from darknetpy.data.scan import is_file

IMAGE_FOLDERS = ("images", "JPEGImages")
_LABEL_FOLDERS = {".txt": ("labels",), ".xml": ("Annotations", "annotations", "labels")}


def any_labelled(images: list[Path]) -> bool:
    return any(find_label(image, suffix) for image in images for suffix in _LABEL_FOLDERS)


def tried_for(image: Path, suffix: str) -> str:
    return " and ".join([str(path) for path in _candidates(image, suffix) if path.suffix == suffix][:2])


def find_label(image: Path, suffix: str) -> Path | None:
    return next(filter(is_file, _candidates(image, suffix)), None)


def orphans(files: Mapping[Path, Path], suffix: str) -> Iterator[Path]:
    """Beside these label files, which are by image, the others that have no image at all, listed or not."""
    homes, used = defaultdict(set), set(files.values())
    for image, file in files.items():
        homes[file.parent].add(image.parent)
    for folder, image_folders in homes.items():
        if spare := [file for file in folder.glob("[!.]*") if file.suffix.lower() == suffix and file not in used]:
            stems = {image.stem for home in image_folders for image in home.glob("*") if is_image_name(image.name)}
            yield from sorted(file for file in spare if file.stem not in stems)


def _candidates(image: Path, suffix: str) -> Iterator[Path]:
    """Beside the image, then with the last folder named `images` swapped for that of the labels."""
    yield image.with_suffix(suffix)
    folders = image.parts[:-1]
    if at := max((index for index, name in enumerate(folders) if name in IMAGE_FOLDERS), default=0):
        for swapped in _LABEL_FOLDERS[suffix]:
            yield Path(*folders[:at], swapped, *folders[at + 1 :], image.stem + suffix)
    yield image.with_suffix(suffix.upper())
