"""Detections as the entries of a COCO results file."""

from collections.abc import Iterator
from typing import Any

from darknetpy.data.sample import Sample
from darknetpy.layers.heads.base import Candidates
from darknetpy.network.detect import ImageSize, pixel_boxes


def coco_entries(sample: Sample, found: Candidates, size: ImageSize) -> Iterator[dict[str, Any]]:
    """A COCO set keeps its own ids, and loses the classes that it lacks. Otherwise an image's id is its file's stem."""
    ids, stem = sample.coco, sample.image.stem
    image_id = ids.image if ids else int(stem) if stem.isdecimal() and len(stem) < 19 else stem
    boxes = pixel_boxes(found.box, ids.size if ids and ids.size else size).tolist()
    for class_id, score, box in zip(found.class_id.tolist(), found.score.tolist(), boxes, strict=True):
        if (category := ids.categories.get(class_id) if ids else class_id) is not None:
            yield {"image_id": image_id, "category_id": category, "bbox": box, "score": score}
