"""The tables that `test` prints."""

from darknetpy.cli.messages import show, show_table
from darknetpy.evaluation.classifiers import ClassifierScore
from darknetpy.evaluation.detectors import DetectorScore

MAX_CLASSES_IN_MATRIX = 20


def show_score(score: DetectorScore | ClassifierScore) -> None:
    if isinstance(score, DetectorScore):
        _show_detector(score)
    else:
        _show_classifier(score)


def _show_detector(score: DetectorScore) -> None:
    rows = []
    for row in score.classes:
        best = (row.best.thresh, row.best.f1) if row.best else (None, None)
        fractions = (row.ap50, row.ap50_95, row.precision, row.recall, *best)
        rows.append([row.name, str(row.boxes), *map(_fraction, fractions)])
    show_table(["class", "boxes", "AP@0.5", "AP@0.5:0.95", "precision", "recall", "best thresh", "its F1"], rows)
    rule = "" if score.rule == "coco" else f", by the {score.rule} rule"
    show(f"\nPrecision and recall are those of detect, at a threshold of {score.thresh:g}")
    show(f"mAP@0.5 {score.map50:.3f}, mAP@0.5:0.95 {score.map50_95:.3f} on {score.images} images{rule}")


def _show_classifier(score: ClassifierScore) -> None:
    header = ["#", "class", "images", "top-1"]
    rows = [[str(row.class_id), row.name, str(row.images), _fraction(row.top1)] for row in score.classes]
    note = "\nThe confusion matrix is too wide to print; --json writes it" if score.confusion else ""
    if score.confusion and len(rows) <= MAX_CLASSES_IN_MATRIX:
        header += [f"as {row.class_id}" for row in score.classes]
        rows = [[*row, *map(str, counts)] for row, counts in zip(rows, score.confusion, strict=True)]
        note = '\nThe "as" columns are the confusion matrix: how many images were predicted as each class'
    show_table(header, rows, left=(1,))
    show(note)
    show(f"top-1 {score.top1:.3f}, top-5 {score.top5:.3f} on {score.images} images")


def _fraction(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"
