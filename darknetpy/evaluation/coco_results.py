"""Converts detections to the entries of a COCO results file."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from darknetpy.data.datasets.sample import CocoIds, Sample
from darknetpy.data.images import ImageSize
from darknetpy.diagnostics import Diagnostics
from darknetpy.inference.predict import pixel_boxes
from darknetpy.layers.heads.base import Candidates

# COCO's categories from id 1 on, without spaces. A dash is an unused id, and other spellings follow a slash.
_CATEGORIES = """
    person bicycle car motorcycle/motorbike airplane/aeroplane bus train truck boat trafficlight firehydrant - stopsign
    parkingmeter bench bird cat dog horse sheep cow elephant bear zebra giraffe - backpack umbrella - - handbag tie
    suitcase frisbee skis snowboard sportsball kite baseballbat baseballglove skateboard surfboard tennisracket bottle -
    wineglass cup fork knife spoon bowl banana apple sandwich orange broccoli carrot hotdog pizza donut cake chair
    couch/sofa pottedplant bed - diningtable - - toilet - tv/tvmonitor laptop mouse remote keyboard cellphone microwave
    oven toaster sink refrigerator - book clock vase scissors teddybear hairdrier/hairdryer toothbrush
"""
_CATEGORY_IDS = {
    name: number for number, names in enumerate(_CATEGORIES.split(), 1) if names != "-" for name in names.split("/")
}
COCO_IDS = sorted(set(_CATEGORY_IDS.values()))
_COCO_STEM = re.compile(r"(COCO_[a-z]+\d{4}_)?0{6}\d{6}")


class CocoResults:
    """Assigns image and category ids: a COCO-format dataset's own, or the official ones for COCO in another format."""

    def __init__(self, samples: Sequence[Sample], names: Sequence[str], classes: int) -> None:
        has_coco_images = all(_COCO_STEM.fullmatch(sample.image.stem) for sample in samples)
        official = _official_categories(names, classes) if has_coco_images else []
        self._is_coco = bool(official)
        self._categories: dict[int, int | str] = dict(enumerate(official or range(classes)))
        diagnostics, owners = Diagnostics(), dict[int | str, Path]()
        for sample in samples:
            if (first := owners.setdefault(self._ids(sample).image, sample.image)) != sample.image:
                message = "the COCO results cannot tell these images apart; score one split at a time, or rename one"
                diagnostics.warn(message, sample.image, f"the same image_id as {first}")
        diagnostics.report()

    def entries(self, sample: Sample, found: Candidates, size: ImageSize) -> Iterator[dict[str, Any]]:
        """Yield an entry for each detection, except those of classes that the dataset lacks."""
        ids = self._ids(sample)
        boxes = pixel_boxes(found.box, ids.size or size).tolist()
        for class_id, score, box in zip(found.class_id.tolist(), found.score.tolist(), boxes, strict=True):
            if (category := ids.categories.get(class_id)) is not None:
                yield {"image_id": ids.image, "category_id": category, "bbox": box, "score": score}

    def _ids(self, sample: Sample) -> CocoIds:
        stem = sample.image.stem.rpartition("_")[2] if self._is_coco else sample.image.stem
        image_id = int(stem) if stem.isdecimal() and len(stem) < 19 else stem
        return sample.coco or CocoIds(image_id, self._categories, None)


def _official_categories(names: Sequence[str], classes: int) -> list[int]:
    """Return COCO's id for each class if these are its 80, or else []. Unnamed classes are taken in COCO's order."""
    if classes == len(COCO_IDS) and all(name.isdecimal() for name in names):
        return COCO_IDS
    ids = [_CATEGORY_IDS.get(re.sub("[ _-]", "", name.lower()), 0) for name in names]
    return ids if sorted(ids) == COCO_IDS else []
