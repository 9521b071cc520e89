"""A dataset's samples as a few arrays, which are quick to store and to load."""

import json
import os
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from darknetpy.data.datasets.sample import CocoIds, Sample

Splits = Mapping[str, Sequence[Sample]]


def pack_splits(splits: Splits) -> dict[str, Any]:
    """Return the arrays by name. A sample that is in several splits, or twice in one, stays one sample."""
    numbers = {
        sample: number for number, sample in enumerate(dict.fromkeys(s for each in splits.values() for s in each))
    }
    samples = list(numbers)
    tables = {id(s.coco.categories): s.coco.categories for s in samples if s.coco}
    others = {
        "splits": {split: [numbers[sample] for sample in each] for split, each in splits.items()},
        "images": [os.fspath(sample.image) for sample in samples],
        "labels": [sample.label for sample in samples],
        "dropped": [sample.dropped for sample in samples],
        "categories": {str(key): list(table.items()) for key, table in tables.items()},
        "coco": [s.coco and (s.coco.image, str(id(s.coco.categories)), s.coco.size) for s in samples],
    }
    arrays = {"others": np.frombuffer(json.dumps(others).encode(), np.uint8)}
    for name in ("boxes", "difficult", "crowds"):
        parts = [getattr(sample, name) for sample in samples]
        arrays |= {name: np.concatenate(parts), f"{name}_ends": np.cumsum([0, *map(len, parts)])}
    return arrays


def unpack_splits(arrays: Mapping[str, np.ndarray]) -> Splits:
    others = json.loads(arrays["others"].tobytes())
    tables = {key: dict(pairs) for key, pairs in others["categories"].items()}
    cocos = [ids and CocoIds(ids[0], tables[ids[1]], ids[2] and tuple(ids[2])) for ids in others["coco"]]

    def parts(name: str) -> list[np.ndarray]:
        whole = arrays[name]
        return [whole[start:end] for start, end in pairwise(arrays[f"{name}_ends"].tolist())]

    fields = others["images"], parts("boxes"), parts("difficult"), others["labels"], parts("crowds"), others["dropped"]
    samples = [
        Sample(Path(image), boxes, difficult, label, None, crowds, tuple(dropped), coco)
        for image, boxes, difficult, label, crowds, dropped, coco in zip(*fields, cocos, strict=True)
    ]
    return {split: [samples[number] for number in numbers] for split, numbers in others["splits"].items()}
