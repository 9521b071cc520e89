"""Checking, before a run resumes, that its files and its dataset have not changed."""

import hashlib
import os
from dataclasses import replace
from pathlib import Path

from darknetpy.data.datasets.dataset import Dataset, open_dataset
from darknetpy.data.datasets.holdout import as_recorded, as_version_1
from darknetpy.data.datasets.split_record import SplitRecord, data_checksum
from darknetpy.errors import DarknetError, warn
from darknetpy.formats.run_record import RunRecord
from darknetpy.network.network import Network
from darknetpy.training.run.folder import RunFolder


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def reopen_dataset(folder: RunFolder, record: RunRecord, net: Network) -> tuple[Dataset, SplitRecord | None]:
    """Return the run's dataset, split as it was and without the images that cannot be decoded, and its record."""
    if not os.path.lexists(record.data):
        raise DarknetError(f"the run's data is gone; put its new path in {folder.record}", record.data)
    is_old, kind = record.version < 3, not net.model.is_detector
    dataset = open_dataset(record.data, names=net.names or None, classification=kind, keeps_unlabelled=is_old)
    splits = SplitRecord.read(folder.splits) if record.version > 1 else None
    dataset = as_recorded(dataset, splits) if splits else as_version_1(dataset)
    if is_old and splits:  # Earlier versions passed over some images, such as AVIF files.
        known = replace(dataset, splits={name: splits.unchanged(own) for name, own in dataset.splits.items()})
        dataset = known if data_checksum(known) == record.data_checksum else dataset
    _check_data(folder, record, dataset)
    return dataset.readable(), splits


def _check_data(folder: RunFolder, record: RunRecord, dataset: Dataset) -> None:
    found = data_checksum(dataset, record.version)
    splits = zip(("training", "validation"), record.data_checksum.split(), found.split(), strict=False)
    for split, recorded, current in splits:
        if recorded != current:
            before, after = (part.partition(":")[0] for part in (recorded, current))
            change = "an image or a label differs" if before == after else f"it had {before} images and has {after}"
            raise DarknetError(
                f"the {split} split has changed since the run began ({change}); put it back, "
                f"or delete the data_checksum line of {folder.record} to go on with the data as it is",
                record.data,
            )
    record.data_checksum = found


def check_files(folder: RunFolder, record: RunRecord) -> None:
    """Compare the checkpoint's files with their checksums. If best.weights is missing, forget the best score."""

    def problem(path: Path) -> str | None:
        if not path.exists():
            return "missing"
        return None if file_checksum(path) == record.sha256.get(path.name) else "damaged or from another checkpoint"

    needed = {folder.last: folder.best, folder.solver: folder.last}  # file: the weights to restart from without it
    if record.version > 1:
        needed[folder.splits] = folder.last
    for path, weights in needed.items():
        if found := problem(path):
            raise DarknetError(f"the file is {found}; put a copy back, or {folder.restart_hint(weights)}", path)
    if record.best_scores and (found := problem(folder.best)):
        if found != "missing":
            raise DarknetError(
                f"the file is {found}; put a copy back, or move it away to go on without it", folder.best
            )
        warn("the file is missing, so the best score starts anew", folder.best)
        record.best_scores = []
    if folder.cfg.exists() and problem(folder.cfg):
        warn("the file has changed since the checkpoint; the run follows its new settings", folder.cfg)
