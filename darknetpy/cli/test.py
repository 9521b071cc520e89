import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from darknetpy.cli.detect import DEFAULT_OUT, out_option, thresh_option
from darknetpy.cli.json_files import STANDARD_OUTPUT, json_list, write_json
from darknetpy.cli.messages import say
from darknetpy.cli.options import (
    check_json_target,
    json_option,
    names_option,
    net_options,
    precision_option,
    size_option,
    split_model,
    split_option,
)
from darknetpy.cli.progress import showing_progress
from darknetpy.errors import DarknetError, UnlabelledError
from darknetpy.formats.addresses import may_be_address

if TYPE_CHECKING:
    from darknetpy.data.datasets.dataset import Dataset
    from darknetpy.data.datasets.sample import Sample
    from darknetpy.evaluation.scoring import Score
    from darknetpy.layers.heads.base import Candidates
    from darknetpy.network.network import Network


@click.command(short_help="Measure a model's accuracy on a labelled dataset.")
@click.argument("arguments", nargs=-1, required=True, metavar="MODEL DATA|IMAGE...")
@split_option
@click.option(
    "--rule",
    type=click.Choice(["coco", "voc", "voc07"]),
    default="coco",
    show_default=True,
    help="How average precision is computed: as in COCO, Pascal VOC 2010 and later, or VOC 2007 (11 points).",
)
@click.option(
    "--coco-json", metavar="FILE", callback=check_json_target, help="Write the detections as a COCO results file."
)
@thresh_option
@names_option
@out_option
@json_option
@size_option
@precision_option()
@net_options
def test(
    arguments: Sequence[str],
    split: str | None,
    rule: str,
    coco_json: str | None,
    thresh: float | None,
    out: Path | None,
    json_target: str | None,
    **loading: Any,
) -> None:
    """Score MODEL on the labelled dataset DATA.

    MODEL is a run folder, an ONNX file, a pretrained model such as yolov4-tiny, or two arguments: CFG WEIGHTS.

    Reports mAP and precision-recall curves for a detector, top-1 and top-5 accuracy for a classifier, and a confusion
    matrix for both. report.html also shows the worst images. --thresh affects precision, recall and the mistakes, but
    not mAP. Given images without labels, it does the same as detect.
    """
    model, paths = split_model(arguments, "DATA")
    if any(map(may_be_address, arguments)):
        raise click.UsageError("A stream has no labels to score; use detect.")
    if coco_json and json_target and os.path.realpath(coco_json) == os.path.realpath(json_target):
        raise click.UsageError("--json and --coco-json cannot write to the same file; name another file.")

    from darknetpy.cli.detect_outputs import Outputs, predict_and_report
    from darknetpy.inference.load import load
    from darknetpy.inference.predictor import Predictor

    net = load(*model, **loading)
    if coco_json and not net.model.is_detector:
        raise DarknetError("a classifier finds no boxes; leave out --coco-json", net.model.cfg.path)
    opened = (_open(net, path, split, must_be_labelled=bool(split or coco_json)) for path in paths)
    if not (labelled := next(filter(None, opened), None)):
        say("These images are not a labelled dataset, so they are predicted and not scored")
        predict_and_report(
            Predictor(net, thresh), paths, Outputs(out or DEFAULT_OUT, bool(out or not json_target), json_target)
        )
        return
    if len(paths) > 1:
        raise click.UsageError("Scoring takes one DATA; use detect for images with boxes on them.")
    score = _score(net, *labelled, rule, thresh, coco_json)
    if json_target:
        write_json(json_target, score.as_json())
    if STANDARD_OUTPUT not in (json_target, coco_json):
        from darknetpy.cli.scores import show_score

        show_score(score)
    if out or not json_target:
        from darknetpy.evaluation.charts import draw_scores
        from darknetpy.evaluation.report import write_report
        from darknetpy.evaluation.tables import split_title

        charts = draw_scores(score, out or DEFAULT_OUT)
        title = f"{' '.join(model)} on {paths[0]}, {split_title(score.split)}"
        report = write_report(score, charts, title, out or DEFAULT_OUT)
        say(f"Drew {', '.join(map(str, charts))}. " * bool(charts) + f"To see the mistakes, open {report}")


def _open(
    net: "Network", path: Path, split: str | None, must_be_labelled: bool
) -> "tuple[Dataset, str, list[Sample]] | None":
    """Return None for plain images or a video."""
    from darknetpy.data.video import is_video_name
    from darknetpy.evaluation.scoring import open_for_scoring

    if is_video_name(path.name) and not (path.is_dir() or must_be_labelled):
        return None
    try:
        return open_for_scoring(net, path, split)
    except UnlabelledError:
        if must_be_labelled:
            raise
        return None


def _score(
    net: "Network",
    dataset: "Dataset",
    split: str,
    samples: "list[Sample]",
    rule: str,
    thresh: float | None,
    coco_json: str | None,
) -> "Score":
    from darknetpy.evaluation.coco_results import CocoResults
    from darknetpy.evaluation.scoring import score_samples

    results = CocoResults(samples, net.names or dataset.names, net.model.classes) if coco_json else None
    done, entries, total = 0, 0, len(samples)
    with json_list(coco_json, indent=None) as add_entry, showing_progress("image") as progress:

        def advance(images: int) -> None:
            nonlocal done
            done += images
            progress(done, total, "")

        def add_results(sample: "Sample", found: "Candidates", size: tuple[int, int]) -> None:
            nonlocal entries
            for entry in results.entries(sample, found, size) if results else ():
                add_entry(entry)
                entries += 1

        score = score_samples(net, dataset, split, samples, rule, thresh, progress=advance, on_detections=add_results)
    if coco_json and not entries:
        write_json(coco_json, [])
    return score
