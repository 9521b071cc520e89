"""Detections as the entries of a COCO results file."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from darknetpy.data.sample import Sample
from darknetpy.formats.faults import Faults
from darknetpy.layers.heads.base import Candidates
from darknetpy.network.detect import ImageSize, pixel_boxes


def coco_entries(sample: Sample, found: Candidates, size: ImageSize) -> Iterator[dict[str, Any]]:
    """A COCO set keeps its own ids, and loses the classes that it lacks."""
    ids, image_id = sample.coco, _image_id(sample)
    boxes = pixel_boxes(found.box, ids.size if ids and ids.size else size).tolist()
    for class_id, score, box in zip(found.class_id.tolist(), found.score.tolist(), boxes, strict=True):
        if (category := ids.categories.get(class_id) if ids else class_id) is not None:
            yield {"image_id": image_id, "category_id": category, "bbox": box, "score": score}


def warn_of_shared_ids(samples: Sequence[Sample]) -> None:
    faults, owners = Faults(), dict[int | str, Path]()
    for sample in samples:
        if (first := owners.setdefault(_image_id(sample), sample.image)) != sample.image:
            fault = "the COCO results cannot tell these images apart; score one split at a time, or rename one"
            faults.warn(fault, sample.image, f"the same image_id as {first}")
    faults.report()


def _image_id(sample: Sample) -> int | str:
    stem = sample.image.stem
    return sample.coco.image if sample.coco else int(stem) if stem.isdecimal() and len(stem) < 19 else stem
