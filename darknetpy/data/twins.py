"""The same picture in two splits, which makes scores too high."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from darknetpy.data.sample import Sample
from darknetpy.formats.faults import Faults


def note_twins(splits: Mapping[str, Sequence[Sample]], faults: Faults) -> None:
    """Files of the same bytes, under any names. Only those whose sizes agree across splits are read."""
    by_size = defaultdict(list)
    for split, samples in splits.items():
        for image, times in Counter(sample.image for sample in samples if sample.pixels is None).items():
            if times > 1 and split != "train":  # there, it is a way to weigh an image
                faults.warn(f"the {split} split lists this image more than once, and scores it as often", image)
            with suppress(OSError):  # decoding reports it
                by_size[image.stat().st_size].append((split, image))
    for size, group in by_size.items():
        if size and len({split for split, _ in group}) > 1:
            _compare(group, faults)


def _compare(group: list[tuple[str, Path]], faults: Faults) -> None:
    first: dict[bytes, tuple[str, Path]] = {}
    for split, image in group:
        with suppress(OSError), image.open("rb") as file:
            other_split, other = first.setdefault(hashlib.file_digest(file, "sha256").digest(), (split, image))
            if other_split != split:
                fault = (
                    f"this {split} image is also in the {other_split} split, so scores on it will be too high; "
                    "keep it in one"
                )
                faults.warn(fault, image, "" if other == image else f"the same as {other}")
