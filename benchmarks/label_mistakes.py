"""Plant mistakes in a dataset's validation labels, and count how many `test` lists among its first 30.

Each planting deletes five boxes, gives five another class, and shifts five by 30% to 55% of their size, all chosen at
random. The dataset's files are not changed.
"""

import statistics
from collections import Counter
from dataclasses import replace
from pathlib import Path

import click
import numpy as np

import darknetpy
from darknetpy.boxes import box_iou
from darknetpy.data.datasets.sample import Sample
from darknetpy.evaluation.detectors import DetectorTally
from darknetpy.evaluation.mistakes import BACKGROUND, BADLY_PLACED, WRONG_CLASS
from darknetpy.evaluation.scoring import open_for_scoring
from darknetpy.evaluation.tally import tally_samples

KINDS = (BACKGROUND, WRONG_CLASS, BADLY_PLACED) * 5
LISTED, MIN_IOU, SHIFTS = 30, 0.4, (0.3, 0.55)

Planted = list[tuple[str, Path, np.ndarray]]  # the kind, the image and the true box


def plant(samples: list[Sample], classes: int, rng: np.random.Generator) -> tuple[list[Sample], Planted]:
    boxes, planted = [sample.boxes.copy() for sample in samples], []
    places = [(image, row) for image, own in enumerate(boxes) for row in range(len(own))]
    for kind, (image, number) in zip(KINDS, rng.permutation(places), strict=False):
        row = boxes[image][number]
        planted.append((kind, samples[image].image, row[1:].copy()))
        if kind == BADLY_PLACED:
            direction = rng.normal(size=2)
            centre = row[1:3] + direction / abs(direction).max() * rng.uniform(*SHIFTS) * row[3:]
            low, high = (centre - row[3:] / 2).clip(0, 1), (centre + row[3:] / 2).clip(0, 1)
            row[1:] = *(low + high) / 2, *high - low
        else:
            row[0] = -1 if kind == BACKGROUND else (row[0] + rng.integers(1, classes)) % classes
    pairs = zip(samples, boxes, strict=True)
    return [replace(s, boxes=own[own[:, 0] >= 0], difficult=s.difficult[own[:, 0] >= 0]) for s, own in pairs], planted


@click.command(help=__doc__)
@click.argument("model")
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.option("--plantings", default=5, show_default=True)
def main(model: str, data: Path, plantings: int) -> None:
    net, detections, totals = darknetpy.load(model), {}, []
    dataset, _, samples = open_for_scoring(net, data, "valid")
    tally_samples(net, samples, on_detections=lambda sample, found, _: detections.update({sample.image: found}))
    for seed in range(plantings):
        changed, planted = plant(samples, len(dataset.names), np.random.default_rng(seed))
        tally = DetectorTally(dataset.names, by_class=net.model.class_thresholds)
        for each in changed:
            tally.add(detections[each.image], each.boxes, each.difficult, each.crowds, sample=each, size=each.size)
        listed = tally.score().likely_label_mistakes[:LISTED]
        hits = Counter(
            kind
            for kind, image, box in planted
            if any(each.sample.image == image and box_iou(np.array(each.mistake.box), box) > MIN_IOU for each in listed)
        )
        totals.append(hits.total())
        click.echo(f"planting {seed}: {hits.total()} of {len(planted)}, {dict(hits)}")
    click.echo(f"median {statistics.median(totals)}")


if __name__ == "__main__":
    main()
