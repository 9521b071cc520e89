"""A labelled dataset, however it is arranged on disk."""

import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path

import numpy as np

from darknetpy.data.datasets.classification import label_classes
from darknetpy.data.datasets.detection import label_boxes
from darknetpy.data.datasets.discover import discover
from darknetpy.data.datasets.duplicates import Keys, identities
from darknetpy.data.datasets.idx import find_idx_files, read_idx_splits
from darknetpy.data.datasets.inventory import SPLITS, split_name
from darknetpy.data.datasets.memo import remembered
from darknetpy.data.datasets.packed_samples import pack_splits, unpack_splits
from darknetpy.data.datasets.sample import Sample
from darknetpy.diagnostics import Diagnostics, quote
from darknetpy.errors import DarknetError, Location

_UNREAD_SPLIT = (
    "this file assigns images to splits in a form that is not read; replace it with train.txt, val.txt and test.txt "
    "that hold only an image's path on each line, or move it away to ignore it"
)


@dataclass(frozen=True)
class Dataset:
    source: Path
    names: tuple[str, ...]
    is_classification: bool
    splits: Mapping[str, Sequence[Sample]]  # of "train", "valid" and "test"
    missing: Mapping[str, DarknetError] = field(default_factory=dict)  # why a split that is named cannot be read
    is_idx: bool = False
    is_order_guessed: bool = False  # the classes have names, and no file says in which order
    thumbnails: Mapping[Sample, np.ndarray] = field(default_factory=dict)  # if they were made to hold images out

    @property
    def names_validation_split(self) -> bool:
        return "valid" in self.splits or "valid" in self.missing

    @cached_property
    def identities(self) -> Keys:
        """A key for each sample, which it shares with the other copies of its image."""
        return identities(self.splits)

    def split(self, name: str) -> Sequence[Sample]:
        """Return the samples of one split. The split "all" has each image once."""
        key = split_name(name) or name.lower()
        if key in self.splits:
            return self.splits[key]
        if reasons := [reason for split, reason in self.missing.items() if key in (split, "all")]:
            raise DarknetError(reasons[0].message, reasons[0].where)
        if key == "all":
            return list({sample.image: sample for samples in self.splits.values() for sample in samples}.values())
        remedy = f"add a folder or a list named {key}, or `{key} =` in a .data file" if key in SPLITS else "name one"
        known = ", ".join(self.splits)
        raise DarknetError(f"there is no split {quote(name)}; it has {known} and all; {remedy}", self.source)


def open_dataset(
    path: str | PathLike[str], *, names: Sequence[str] | None = None, classification: bool = False
) -> Dataset:
    """Read and check every label of a dataset. The result has the splits that the files declare, and no others.

    `names` are a trained model's. Classes are then numbered as the model numbers them, and the result has these names.
    """
    path, model_names = Path(path), None if names is None else tuple(names)
    if idx_files := find_idx_files(path):
        if not classification:
            raise DarknetError("IDX files hold no boxes; use a classifier's cfg, such as lenet5", path)
        own, splits = read_idx_splits(path, idx_files, model_names)
        return Dataset(path, own, True, splits, is_idx=True)
    question = "dataset", model_names, classification
    return remembered(path, question, lambda: _read(path, model_names, classification), _encode, _decode)


def _read(path: Path, model_names: tuple[str, ...] | None, classification: bool) -> Dataset:
    inventory = discover(path, classification)
    own, samples = (label_classes if classification else label_boxes)(inventory, model_names)
    if not samples:
        raise DarknetError("no image has a class; put each in its class's folder", inventory.source)
    diagnostics = Diagnostics()
    for file in inventory.unread_splits:  # For a trained model, the file comes too late to keep test images unseen.
        (diagnostics.warn if model_names else diagnostics.reject)(_UNREAD_SPLIT, file)
    diagnostics.report()
    splits = {split: [samples[i] for i in images if i in samples] for split, images in inventory.splits.items()}
    is_guessed = not (model_names or inventory.names_file or are_numbers(own))
    return Dataset(inventory.source, own, classification, splits, inventory.missing, is_order_guessed=is_guessed)


def _encode(dataset: Dataset) -> bytes:
    missing = {
        split: (error.message, error.path and str(error.path), error.line) for split, error in dataset.missing.items()
    }
    facts = str(dataset.source), dataset.names, dataset.is_classification, missing, dataset.is_order_guessed
    np.savez(file := io.BytesIO(), facts=json.dumps(facts), **pack_splits(dataset.splits))
    return file.getvalue()


def _decode(content: bytes) -> Dataset:
    with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
        source, names, is_classification, reasons, is_guessed = json.loads(str(arrays["facts"]))
        splits = unpack_splits(arrays)
    missing = {split: DarknetError(why, file and Location(file, line)) for split, (why, file, line) in reasons.items()}
    return Dataset(Path(source), tuple(names), is_classification, splits, missing, is_order_guessed=is_guessed)


def are_numbers(names: Sequence[str]) -> bool:
    """Tell whether each class is named by its own id."""
    return all(name.lstrip("0") == str(index).lstrip("0") for index, name in enumerate(names))
