"""Choosing the images that a run trains and validates on, and those that a trained model is scored on."""

import hashlib
import os
from collections import Counter
from collections.abc import Collection, Hashable, Iterable
from dataclasses import replace
from pathlib import Path

from darknetpy.data.datasets.copies import Groups, Keys, related_groups, same_images
from darknetpy.data.datasets.dataset import Dataset
from darknetpy.data.datasets.files import absolute
from darknetpy.data.datasets.sample import Sample
from darknetpy.data.datasets.split_record import SplitRecord, data_checksum
from darknetpy.data.datasets.splits import SPLITS, named_split, split_name
from darknetpy.errors import log, warn
from darknetpy.formats.run_files import RECORD_FILE, SPLITS_FILE
from darknetpy.formats.run_record import read_record

HELD_OUT_SHARE = 0.2
MAX_HELD_OUT = 2000


def with_validation_split(dataset: Dataset, earlier: SplitRecord | None = None) -> Dataset:
    """Hold out part of the training images if there is no validation split.

    `earlier` is the record of the run whose weights training starts from. The images that it held out are chosen
    first, and those that it trained on are chosen only if no others can be.
    """
    if "valid" in dataset.splits or not dataset.splits.get("train"):
        return dataset
    samples = list(dict.fromkeys(dataset.splits["train"]))
    trained, preferred = (earlier.among(samples, split) if earlier else set() for split in ("train", "valid"))
    scenes, photos = related_groups(samples)
    held = _hold_out(scenes, photos, trained, preferred) or _hold_out(scenes, photos)
    if held:
        log.info(f"{dataset.source}: with no validation split, {len(held)} of {len(samples)} images are held out")
    else:
        warn("there are too few images to hold any out, so validation uses the training ones", dataset.source)
    if mixed := [sample for group in scenes if not held.issuperset(group) for sample in group if sample in held]:
        cause = f"{len(mixed)} held-out images look just like training images, so new ones will score lower"
        warn(f"{cause}; add photos of other scenes, in a val/ folder", mixed[0].image)
    return _validating_on(dataset, held)


def without_leaks(dataset: Dataset, keys: Keys) -> Dataset:
    """Keep each image in one split only: test if it is there, or else validation, or else training.

    If a test or validation split repeats over half of the training images, those count as training images instead.
    """
    train, splits = {keys[sample] for sample in dataset.split("train")}, dict(dataset.splits)
    taken: set[Hashable] = set()
    for name in filter(splits.get, ("test", "valid")):
        own = {keys[sample] for sample in splits[name]} - taken
        if 2 * len(own & train) > len(train):
            own -= train
        if name == "valid":
            splits[name] = [sample for sample in dict.fromkeys(splits[name]) if keys[sample] in own]
        taken |= own
    splits["train"] = [sample for sample in splits["train"] if keys[sample] not in taken] or splits["train"]
    return replace(dataset, splits={name: samples for name, samples in splits.items() if samples})


def as_recorded(dataset: Dataset, record: SplitRecord) -> Dataset:
    """Split the dataset as the run with this record did. Images added since then stay in their own split."""
    dataset = without_leaks(dataset, same_images(dataset.splits))
    if "valid" in dataset.splits:
        return dataset
    return _validating_on(dataset, record.among(dataset.split("train"), "valid"))


def as_version_1(dataset: Dataset) -> Dataset:
    """Split the dataset by the rules of version 1 run folders, which hold no record of their splits."""
    if "valid" in dataset.splits or not dataset.splits.get("train"):
        return dataset
    if dataset.is_idx and "test" in dataset.splits:
        return replace(dataset, splits={**dataset.splits, "valid": dataset.splits["test"]})
    singles = [[sample] for sample in dict.fromkeys(dataset.splits["train"])]
    return _validating_on(dataset, _hold_out(singles, singles, spares_classes=False))


def find_split_record(run: Path | None, dataset: Dataset) -> SplitRecord | None:
    """Return what the weights in the folder `run` were trained on, if that is known."""
    if run and (run / SPLITS_FILE).exists():
        return SplitRecord.read(run / SPLITS_FILE)
    if not (run and (run / RECORD_FILE).exists()):
        return None
    record = read_record(run / RECORD_FILE, "put a copy back, or move the weights to another folder")
    if record.version > 1:
        return SplitRecord.read(run / SPLITS_FILE)
    if "valid" in dataset.splits or not dataset.splits.get("train"):
        return None
    # A version 1 run's splits can be worked out again, provided that this is the dataset that it trained on.
    as_trained = as_version_1(dataset)
    if data_checksum(as_trained, record.version) != record.data_checksum:
        if absolute(dataset.source) not in (data := absolute(Path(record.data)), *data.glob("*")):
            return None
        cause = f"the dataset has changed since {run} trained on it, and a version 1 run does not record its images"
        warn(f"{cause}; if files were added or renamed, some training images may be scored", dataset.source)
    return SplitRecord.of(as_trained)


def scored_samples(dataset: Dataset, split: str | None, record: SplitRecord | None) -> tuple[str, list[Sample]]:
    """Return the split to score, and its images. Except in "train" and "all", those trained on are left out."""
    name = (split_name(split) or split) if split else _default_split(dataset, record)
    if name not in SPLITS:
        return name.lower(), list(dict.fromkeys(dataset.split(name)))
    is_unsplit = set(dataset.splits) == {"train"}
    if name in dataset.missing and split:
        dataset.split(name)  # raises the reason
    own = named_split(absolute(dataset.source).parts[-2:])
    if is_unsplit and own in ("valid", "test") and name in ("valid", own):  # The folder itself is such a split.
        return own, _unseen(dataset, "valid", record)
    samples = _unseen(dataset, name, record)
    if name == "test" and record and (chosen := record.among(samples, "valid")):
        warn(f"{len(chosen)} of these images also chose the best weights, so new ones may score lower", dataset.source)
    is_whole = name == "valid" and is_unsplit and len(samples) == len(set(dataset.splits["train"]))
    return "all" if is_whole else name, samples


def _unseen(dataset: Dataset, name: str, record: SplitRecord | None) -> list[Sample]:
    train_includes_valid = name != "test" and "valid" not in dataset.splits and "train" in dataset.splits
    samples = list(dict.fromkeys(dataset.split("train" if train_includes_valid else name)))
    trained = record.among(samples, "train") if record else set()
    if name == "train":
        return [sample for sample in samples if sample in trained or not (trained and train_includes_valid)]
    training = dataset.unopened or {sample.image for sample in dataset.splits.get("train", ())}
    if 0 < len(trained) < len(samples):
        log.info(f"{dataset.source}: {len(trained)} images were trained on, so only --split all scores them")
        return [sample for sample in samples if sample not in trained]
    if trained:
        warn("the model was trained on all of these images, so new ones will score lower", dataset.source)
    elif train_includes_valid and not record:
        log.info(
            f"{dataset.source}: there is no validation split and no record of what the model was trained on, "
            "so every image is scored, training images included if there are any"
        )
    elif not record and (shared := {sample.image for sample in samples} & training):
        warn(
            f"{len(shared)} of the {len(samples)} scored images are also in the training split, "
            "so the scores are too high if the model was trained on that",
            dataset.source,
        )
    return samples


def _default_split(dataset: Dataset, record: SplitRecord | None) -> str:
    """Prefer a labelled test split, since validation images have chosen the best weights and the threshold."""
    samples = dataset.splits.get("test", ())
    if not dataset.splits.keys() - {"test"}:
        return "test"
    if not any(sample.label is not None or len(sample.boxes) for sample in samples):
        return "valid"
    return "valid" if record and record.among(samples, "train").issuperset(samples) else "test"


def _hold_out(
    scenes: Groups,
    photos: Groups,
    trained: Collection[Sample] = (),
    preferred: Collection[Sample] = (),
    spares_classes: bool = True,
) -> set[Sample]:
    """Choose a share of each class, or of a detector's images, and never over half the images of a class.

    The images of a scene, or else at least those of a photo, stay together where possible. Groups in `preferred` are
    chosen first, and groups with an image in `trained` are never chosen.
    """
    # A sample counts towards its label, which for a detector is None, and towards the classes of its boxes.
    kinds = {s: {s.label, *s.boxes[:, 0].tolist() * spares_classes} for group in photos for s in group}
    sizes, labels = Counter(kind for own in kinds.values() for kind in own), {sample.label for sample in kinds}
    share = min(HELD_OUT_SHARE, MAX_HELD_OUT / len(kinds))
    half = {kind: size // 2 for kind, size in sizes.items()}
    wanted = half | {label: min(max(round(share * sizes[label]), 1), half[label]) for label in labels}
    held, taken = set[Sample](), Counter[int | None]()

    def take(candidates: Iterable[list[Sample]], limits: dict[int | None, int]) -> None:
        for group in candidates:
            if group[0] not in held and taken[group[0].label] < limits[group[0].label]:
                counts = Counter(kind for sample in group for kind in kinds[sample])
                if all(taken[kind] + count <= limits[kind] for kind, count in counts.items()):
                    held.update(group)
                    taken.update(counts)

    def is_short(label: int | None) -> bool:
        return taken[label] < 0.75 * wanted[label]

    short = labels
    for groups in (scenes, *[photos] * (photos is not scenes)):
        ordered = sorted(groups, key=lambda group: (group[0] not in preferred, _shuffled_position(group)))
        eligible = [group for group in ordered if not any(sample in trained for sample in group)]
        take((group for group in eligible if group[0].label in short), wanted)
        # If a class is still short, hold out its smallest groups even beyond its share.
        if any(map(is_short, labels)):
            take((group for group in sorted(eligible, key=len) if any(is_short(each.label) for each in group)), half)
        short = set(filter(is_short, labels))
    singles = [[sample] for group in eligible for sample in group if sample.label in short]
    take(sorted(singles, key=_shuffled_position), wanted)
    return held


def _shuffled_position(group: list[Sample]) -> tuple[bytes, tuple[str, ...]]:
    """Return a sort key that depends on file names alone, so that all runs on a dataset hold out the same images."""
    return hashlib.sha256(os.fsencode(group[0].image.stem)).digest(), group[0].image.parts


def _validating_on(dataset: Dataset, held: Collection[Sample]) -> Dataset:
    """Move `held` into a validation split. If it is empty, the training images are used for validation too."""
    samples = dataset.splits["train"]
    train = [sample for sample in samples if sample not in held] or samples
    valid = [sample for sample in dict.fromkeys(samples) if sample in held or not held]
    return replace(dataset, splits={**dataset.splits, "train": train, "valid": valid})
