"""Measure tracking on a video with ground truth in MOT's format: IDF1, the counts at its middle column, and the speed.

With --memory, also track that many frames of made-up objects, and print the memory in use along the way.
"""

import resource
import time
from collections import Counter
from itertools import count
from pathlib import Path

import click
import numpy as np
from scipy.optimize import linear_sum_assignment

import darknetpy
from darknetpy.boxes import box_iou
from darknetpy.inference.counting import Line, Zone
from darknetpy.inference.tracker import Tracker

MIN_IOU = 0.5
ROUNDS = 2


def centred(boxes: np.ndarray) -> np.ndarray:
    return np.hstack([boxes[:, :2] + boxes[:, 2:] / 2, boxes[:, 2:]])


def idf1(frames: list[list[darknetpy.Detection]], truth: np.ndarray) -> float:
    """Pair each true object with one track, so that they share the most boxes (Ristani et al. 2016)."""
    shared = Counter[tuple[int, int]]()
    for number, found in enumerate(frames, 1):
        own, boxes = truth[truth[:, 0] == number], np.array([each.box for each in found]).reshape(-1, 4)
        rows, columns = np.nonzero(box_iou(centred(own[:, 2:6])[:, None], centred(boxes)) >= MIN_IOU)
        shared.update((int(own[row, 1]), found[column].track_id) for row, column in zip(rows, columns, strict=True))
    table = np.zeros(np.max(list(shared), axis=0) + 1)
    table[tuple(np.transpose(list(shared)))] = list(shared.values())
    return 2 * table[linear_sum_assignment(-table)].sum() / (len(truth) + sum(map(len, frames)))


def true_crossings(truth: np.ndarray, column: float) -> dict[str, int]:
    sides = [centred(truth[truth[:, 1] == each, 2:6])[:, 0] > column for each in np.unique(truth[:, 1])]
    changes = np.concatenate([np.diff(side.astype(int)) for side in sides])
    return {"left": int((changes < 0).sum()), "right": int((changes > 0).sum())}


def print_memory(frames: int) -> None:
    tracker, places = Tracker(count(1)), [Line(1, "320,0,320,480"), Zone(1, "0,0,300,0,300,480")]
    for number in range(1, frames + 1):
        found = [darknetpy.Detection(0, "", 0.9, ((9 * number + 77 * row) % 620, 60 * row, 20, 40)) for row in range(8)]
        seen = tracker.update(found, [True] * len(found), number / 25, (640, 480))
        for place in places:
            place.update(seen, [])
        if not number % (frames // 4):
            click.echo(
                f"frame {number}: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000:.1f} MB at the peak"
            )


@click.command(help=__doc__)
@click.argument("model")
@click.argument("video", type=click.Path(exists=True, path_type=Path))
@click.option("--class", "name", default="person", show_default=True)
@click.option("--memory", type=int, metavar="FRAMES")
def main(model: str, video: Path, name: str, memory: int | None) -> None:
    if memory:
        print_memory(memory)
    truth = np.loadtxt(video.with_suffix(".txt"), delimiter=",")
    truth, net = truth[truth[:, 6] > 0], darknetpy.load(model)
    first = next(net.stream(video))
    line, seconds = (first.width / 2, 0, first.width / 2, first.height), {False: [], True: []}
    for is_counting in (False, True) * ROUNDS:
        began, frames = time.perf_counter(), []
        for last in net.stream(video, classes=name, count_lines=[line] * is_counting):
            frames.append(last.detections)
        seconds[is_counting].append(time.perf_counter() - began)
    counted = {row.direction: row.count for row in last.counts[0].rows}
    click.echo(f"IDF1 {idf1(frames, truth):.3f}; counted {counted}, and the truth is {true_crossings(truth, line[0])}")
    plain, tracked = (len(frames) / min(seconds[key]) for key in (False, True))
    click.echo(f"{tracked:.1f} frames a second with tracking and {plain:.1f} without: {tracked / plain:.0%}")


if __name__ == "__main__":
    main()
