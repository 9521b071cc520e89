"""Knowing that a checkpoint's files, and the data, are still what they were."""

import hashlib
from pathlib import Path

from darknetpy.data.datasets.dataset import Dataset
from darknetpy.data.datasets.split_record import data_checksum
from darknetpy.errors import DarknetError, log
from darknetpy.formats.run_record import RunRecord
from darknetpy.training.run.folder import RunFolder


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_data(folder: RunFolder, record: RunRecord, dataset: Dataset) -> None:
    found = data_checksum(dataset)
    for split, then, now in zip(("training", "validation"), record.data_checksum.split(), found.split(), strict=False):
        if then != now:
            before, after = (part.partition(":")[0] for part in (then, now))
            change = "an image or a label differs" if before == after else f"it had {before} images and has {after}"
            raise DarknetError(
                f"the {split} split has changed since the run began ({change}); put it back, "
                f"or delete the data_checksum line of {folder.record} to go on with the data as it is",
                record.data,
            )
    record.data_checksum = found


def check_files(folder: RunFolder, record: RunRecord) -> None:
    """If best.weights is gone, the record forgets its score."""

    def fault(path: Path) -> str | None:
        if not path.exists():
            return "missing"
        return None if file_checksum(path) == record.sha256.get(path.name) else "damaged or of another checkpoint"

    needed = {folder.last: folder.best, folder.solver: folder.last}  # with the weights to restart from if it is lost
    if record.version > 1:
        needed[folder.splits] = folder.last
    for path, weights in needed.items():
        if found := fault(path):
            raise DarknetError(f"the file is {found}; put a copy back, or {folder.restart_hint(weights)}", path)
    if record.best_scores and (found := fault(folder.best)):
        if found != "missing":
            raise DarknetError(f"the file is {found}; put a copy back, or move it away to go on without", folder.best)
        log.warning(f"{folder.best} is missing, so the best score starts anew")
        record.best_scores = []
    if folder.cfg.exists() and fault(folder.cfg):
        log.warning(f"{folder.cfg} has changed since the checkpoint; the run goes on by what it says now")
