"""One picture of many samples with their labels drawn, to see at a glance that they were read as meant."""

from collections.abc import Sequence
from contextlib import suppress
from random import Random

import numpy as np
from PIL import Image

from darknetpy.data.drawing import draw_captions, draw_labels
from darknetpy.data.images import read_for_display
from darknetpy.data.sample import Sample
from darknetpy.errors import DarknetError

COLUMNS, MOST_PICTURES = 4, 16
CELL, GAP = 400, 4
PAPER = (40, 40, 40)


def label_sheet(samples: Sequence[Sample], names: Sequence[str]) -> Image.Image | None:
    """None if no picture can be read."""
    pictures = []
    for sample in _varied(samples):
        with suppress(DarknetError):  # the check reports it
            pictures.append(_labelled(sample, names))
        if len(pictures) == MOST_PICTURES:
            break
    if not pictures:
        return None
    width, height = (max(picture.size[axis] for picture in pictures) + GAP for axis in (0, 1))
    rows = -(-len(pictures) // COLUMNS)
    sheet = Image.new("RGB", (min(len(pictures), COLUMNS) * width + GAP, rows * height + GAP), PAPER)
    for index, picture in enumerate(pictures):
        sheet.paste(picture, (GAP + index % COLUMNS * width, GAP + index // COLUMNS * height))
    return sheet


def _varied(samples: Sequence[Sample]) -> list[Sample]:
    """Shuffled, with a picture of each class first."""
    shuffled, first = Random(0).sample(samples, len(samples)), dict[object, Sample]()
    for sample in shuffled:
        for class_id in sample.boxes[:, 0].tolist() if sample.label is None else [sample.label]:
            first.setdefault(class_id, sample)
    return list(dict.fromkeys([*first.values(), *shuffled]))


def _labelled(sample: Sample, names: Sequence[str]) -> Image.Image:
    picture = Image.fromarray(read_for_display(sample.source, CELL))
    scale = CELL / max(picture.size)
    pixels = np.asarray(picture.resize((max(round(picture.width * scale), 1), max(round(picture.height * scale), 1))))
    if sample.label is not None:
        return draw_captions(pixels, [names[sample.label], sample.image.name])
    return draw_labels(pixels, np.concatenate([sample.boxes, sample.crowds]), names, sample.image.name)
