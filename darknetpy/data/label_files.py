"""Where an image's own label file lies."""

from collections.abc import Iterator
from pathlib import Path

from darknetpy.data.scan import is_file

_LABEL_FOLDERS = {".txt": ("labels",), ".xml": ("Annotations", "annotations", "labels")}


def any_labelled(images: list[Path]) -> bool:
    return any(find_label(image, suffix) for image in images for suffix in _LABEL_FOLDERS)


def tried_for(image: Path, suffix: str) -> str:
    return " and ".join([str(path) for path in _candidates(image, suffix) if path.suffix == suffix][:2])


def find_label(image: Path, suffix: str) -> Path | None:
    return next(filter(is_file, _candidates(image, suffix)), None)


def _candidates(image: Path, suffix: str) -> Iterator[Path]:
    """Beside the image, then with the last folder named `images` swapped for that of the labels."""
    yield image.with_suffix(suffix)
    folders = image.parts[:-1]
    if at := max((index for index, name in enumerate(folders) if name in ("images", "JPEGImages")), default=0):
        for swapped in _LABEL_FOLDERS[suffix]:
            yield Path(*folders[:at], swapped, *folders[at + 1 :], image.stem + suffix)
    yield image.with_suffix(suffix.upper())
