"""Telling a user's photos from the other images in a folder: masks, thumbnails, and what darknetpy drew."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import compress
from operator import not_
from pathlib import Path

from darknetpy.data.datasets.files import IMAGE_FOLDERS, folders_of
from darknetpy.data.images import is_image_name
from darknetpy.data.output_tag import CROP_MARK, CROPS, tag_of
from darknetpy.diagnostics import Diagnostics
from darknetpy.errors import DarknetError

_UNREAD_FORMATS = (".heic", ".heif", ".jxl", ".jp2", ".dng", ".dcm")
_UNTAGGED_CHARTS = {("predictions", "confusion.png"), ("predictions", "precision-recall.png")}  # of version 0.1
_MASK_FOLDER = re.compile(r"mask|segment|thumb|preview|label|annot|trimap|depth|ground.?truth|^(?:seg|gt)s?$", re.I)
_MASK_ENDING = re.compile(r"[-_. ](?:mask|seg|segmentation|gt|thumb|thumbnail)$", re.I)


def images_and_others(files: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    are_images = [is_image_name(file.name) for file in files]
    return list(compress(files, are_images)), list(compress(files, map(not_, are_images)))


def checked_images(images: list[Path], others: Sequence[Path], folder: Path) -> list[Path]:
    """Return a folder's images, if it has any, and warn of other files that are images in a format that is not read."""
    unread, diagnostics = [file for file in others if file.name.lower().endswith(_UNREAD_FORMATS)], Diagnostics()
    converted = {image.with_suffix("") for image in images if unread}
    for file in (file for file in unread if file.with_suffix("") not in converted):
        diagnostics.warn("an image of this format is not read, and is left out; save it as JPEG or PNG", file)
    diagnostics.report()
    if not images:
        raise DarknetError("no images found in this folder; check the path", folder)
    return images


def images_among(files: Sequence[Path], folder: Path) -> list[Path]:
    return checked_images(*images_and_others(files), folder)


def photos_among(files: Sequence[Path], folder: Path) -> list[Path]:
    """Pick the images of a folder that is not a dataset. Our output is left out, unless there is nothing else."""
    images = images_among(files, folder)
    tags = (tag_of(image) or "" for image in images)
    pairs = zip(images, tags, strict=True)
    return [
        i for i, tag in pairs if not is_output(i, folder, bool(tag) and CROP_MARK not in tag, CROP_MARK in tag)
    ] or images


def is_output(image: Path, root: Path, is_drawn: bool, is_crop: bool) -> bool:
    """A crop has nothing drawn on it, so it counts as a photo once it has left the folder that `detect` put it in."""
    return is_drawn or (is_crop and CROPS in image.parts[len(root.parts) :]) or image.parts[-2:] in _UNTAGGED_CHARTS


def named_like_masks(images: Sequence[Path], root: Path, *, may_be_classes: bool) -> set[Path]:
    """Find the images that are named after another, and end in a word such as _mask or lie in a folder such as masks/.

    If folders `may_be_classes`, as `mask` may, the other image must lie beside that folder, or in an images/ there.
    """
    by_folder = defaultdict[Path, list[tuple[Path, str]]](list)
    for image, folder in zip(images, folders_of(images), strict=True):
        by_folder[folder].append((image, image.name.rpartition(".")[0]))
    mask_folders = {
        folder: [each for each in (folder, *folder.parents) if root in each.parents and _MASK_FOLDER.search(each.name)]
        for folder in by_folder
    }
    originals = defaultdict[Path, set[str]](set)  # by the folder in which a folder of their masks may lie
    for folder, own in by_folder.items() if any(mask_folders.values()) else ():
        homes = [folder] if may_be_classes or mask_folders[folder] else [folder, *folder.parents]
        above = (each for each in (folder, *folder.parents) if each.name.lower() in IMAGE_FOLDERS)
        homes += [each.parent for each in above if not any(mask.is_relative_to(each) for mask in mask_folders[folder])]
        for home in homes:
            originals[home].update(stem for _, stem in own)
    found = set()
    for folder, own in by_folder.items():
        stems, homes = {stem for _, stem in own}, [each.parent for each in mask_folders[folder]]
        homes += [root] * bool(homes and not may_be_classes)
        for image, whole in own:
            stem = _MASK_ENDING.sub("", whole)
            if (stem != whole and stem in stems) or (homes and any(stem in originals[home] for home in homes)):
                found.add(image)
    return found
