"""A score as text, for the terminal and for the report."""

from darknetpy.evaluation.classifiers import ClassifierScore
from darknetpy.evaluation.detectors import DetectorScore


def headline(score: DetectorScore | ClassifierScore) -> str:
    if isinstance(score, ClassifierScore):
        return f"top-1 {score.top1:.3f}, top-5 {score.top5:.3f} on {score.images} images"
    rule = "" if score.rule == "coco" else f", by the {score.rule} rule"
    return f"mAP@0.5 {score.map50:.3f}, mAP@0.5:0.95 {score.map50_95:.3f} on {score.images} images{rule}"


def split_title(split: str) -> str:
    return "the whole dataset" if split == "all" else f"the {split} split"


def class_table(score: DetectorScore | ClassifierScore) -> tuple[list[str], list[list[str]]]:
    """Return the header, and a row for each class."""
    if isinstance(score, ClassifierScore):
        return ["class", "images", "top-1"], [[row.name, str(row.images), _fraction(row.top1)] for row in score.classes]
    rows = []
    for row in score.classes:
        best = (row.best.thresh, row.best.f1) if row.best else (None, None)
        fractions = map(_fraction, (row.ap50, row.ap50_95, row.precision, row.recall, *best))
        rows.append([row.name, str(row.boxes), *fractions, *map(str, (row.tp, row.fp, row.fn))])
    return [
        "class",
        "boxes",
        "AP@0.5",
        "AP@0.5:0.95",
        "precision",
        "recall",
        "best thresh",
        "its F1",
        "TP",
        "FP",
        "FN",
    ], rows


def size_table(score: DetectorScore) -> tuple[list[str], list[list[str]]]:
    rows = [[name, str(row.boxes), _fraction(row.map50), _fraction(row.map50_95)] for name, row in score.sizes.items()]
    return ["objects", "boxes", "mAP@0.5", "mAP@0.5:0.95"], rows


def _fraction(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"
