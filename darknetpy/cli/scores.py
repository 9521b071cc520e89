"""The tables that `test` prints."""

from darknetpy.cli.messages import show, show_table
from darknetpy.evaluation.classifiers import ClassifierScore
from darknetpy.evaluation.detectors import DetectorScore
from darknetpy.evaluation.tables import class_table, headline, size_table

MAX_CLASSES_IN_MATRIX = 20


def show_score(score: DetectorScore | ClassifierScore) -> None:
    if isinstance(score, DetectorScore):
        _show_detector(score)
    else:
        _show_classifier(score)
    if count := len(score.likely_label_mistakes):
        show(f"The report and the JSON list {count} label(s) that may be wrong")
    show(headline(score))


def _show_detector(score: DetectorScore) -> None:
    show_table(*class_table(score))
    show("")
    show_table(*size_table(score))
    show(f"\nPrecision, recall and the counts are those of detect, at a threshold of {score.describe_thresholds()}")
    show("Mistakes: " + ", ".join(f"{count} {kind.replace('_', ' ')}" for kind, count in score.mistakes.items()))
    if score.best:
        show(f"The best F1 of all classes together is {score.best.f1:.3f}, at a threshold of {score.best.thresh:.3f}")


def _show_classifier(score: ClassifierScore) -> None:
    header, rows = class_table(score)
    header, rows = ["#", *header], [[str(class_id), *row] for class_id, row in enumerate(rows)]
    note = "\nThe confusion matrix is too wide to print; --json writes it" if score.confusion else ""
    if score.confusion and len(rows) <= MAX_CLASSES_IN_MATRIX:
        header += [f"as {row.class_id}" for row in score.classes]
        rows = [[*row, *map(str, counts)] for row, counts in zip(rows, score.confusion, strict=True)]
        note = '\nThe "as" columns are the confusion matrix: how many images were predicted as each class'
    show_table(header, rows, left=(1,))
    show(note)
