"""A folder of IDX files, such as MNIST's: a file of images and a file of labels for each split."""

import re
from collections.abc import Sequence
from pathlib import Path

from darknetpy.data.datasets.class_names import Names, model_ids
from darknetpy.data.datasets.sample import Sample
from darknetpy.data.datasets.splits import split_name
from darknetpy.errors import DarknetError
from darknetpy.formats.idx import read_idx
from darknetpy.formats.names import read_names

_NAME = re.compile(r"(?:(.*)[-_.])?([a-z0-9]+)[-_.](images|labels)[-_.]idx\d[-_.]ubyte(?:\.gz)?", re.IGNORECASE)
_KINDS = ("images", "labels")

IdxFiles = dict[str, dict[str, Path]]  # by split, then by kind


def find_idx_files(files: Sequence[Path]) -> IdxFiles:
    """Find a folder's IDX files. If a file is there both gzipped and unpacked, the unpacked one is used."""
    found: IdxFiles = {}
    sets = set()
    for file in reversed(files):
        if match := _NAME.fullmatch(file.name):
            prefix, word, kind = (part.lower() for part in match.groups(""))
            if split := "test" if word == "t10k" else split_name(word):
                found.setdefault(split, {})[kind] = file
                sets.add(prefix)
    if len(sets) > 1:
        first, second, *_ = sorted(sets)
        raise DarknetError(
            f"this folder holds IDX files of the datasets {first!r} and {second!r}; give each a folder of its own",
            files[0].parent,
        )
    return found


def read_idx_splits(folder: Path, files: IdxFiles, model_names: Names | None) -> tuple[Names, dict[str, list[Sample]]]:
    """Return the class names and the samples of each split. The names are numbers, unless there is a .names file."""
    arrays = {}
    for split, pair in files.items():
        if missing := [kind for kind in _KINDS if kind not in pair]:
            raise DarknetError(f"there is no file of {missing[0]} beside it; add that", next(iter(pair.values())))
        images, labels = read_idx(pair["images"], (3, 4)), read_idx(pair["labels"], (1,))
        if len(images) != len(labels):
            counts = f"this file has {len(images)} images, but {pair['labels']} has {len(labels)} labels"
            raise DarknetError(f"{counts}; use files of the same dataset", pair["images"])
        if images.shape[3:] not in ((), (1,), (3,)):
            raise DarknetError(f"its shape is {images.shape}; put 1 or 3 channels on the last axis", pair["images"])
        arrays[split] = images.reshape(*images.shape[:3], -1), labels.tolist()
    own = _class_names(folder, max(max(labels) for _, labels in arrays.values()) + 1)
    ids = model_ids(own, model_names, folder, numbered=True)
    return model_names or own, {
        split: [
            Sample(files[split]["images"] / str(index), label=ids[label], pixels=pixels)
            for index, (pixels, label) in enumerate(zip(images, labels, strict=True))
        ]
        for split, (images, labels) in arrays.items()
    }


def _class_names(folder: Path, classes: int) -> Names:
    file = min(folder.glob("[!.]*.names"), default=None)
    names = read_names(file) if file else tuple(map(str, range(classes)))
    if len(names) < classes:
        raise DarknetError(f"{len(names)} name(s) for labels up to {classes - 1}; give one for each class", file)
    return names
