"""darknetpy test"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from darknetpy.cli.detect import out_option, predict_and_report
from darknetpy.cli.messages import STANDARD_OUTPUT, say, write_json
from darknetpy.cli.options import json_option, names_option, net_options, split_model

if TYPE_CHECKING:
    from darknetpy.evaluation import Score
    from darknetpy.network.network import Network


@click.command(short_help="Score a net on labelled pictures.")
@click.argument("arguments", nargs=-1, required=True, metavar="MODEL DATA|IMAGE...")
@click.option("--split", metavar="NAME", help="train, valid, test or all.  [default: valid]")
@names_option
@out_option
@json_option
@net_options
def test(
    arguments: Sequence[str], split: str | None, out: Path | None, json_target: str | None, **loading: Any
) -> None:
    """Score MODEL, which is CFG WEIGHTS or a run folder, on DATA, a folder or a .data file.

    A detector gets mAP, and a classifier top-1, top-5 and a confusion matrix.
    On pictures without labels this predicts and draws, like detect.
    """
    model, paths = split_model(arguments, "DATA")

    from darknetpy.evaluation.pictures import is_labelled
    from darknetpy.network.loading import load

    net = load(*model, **loading)
    if split is None and not any(is_labelled(path, net) for path in paths):
        say("These pictures are not a labelled data set, so they are predicted and not scored")
        predict_and_report(net, paths, out, json_target)
        return
    if len(paths) > 1 or out:
        raise click.UsageError("Scoring takes one DATA and draws nothing; use detect for pictures with boxes on them.")
    score = _score(net, paths[0], split)
    if json_target:
        write_json(json_target, score.as_json())
    if json_target != STANDARD_OUTPUT:
        from darknetpy.cli.scores import show_score

        show_score(score)


def _score(net: "Network", data: Path, split: str | None) -> "Score":
    from darknetpy.cli.progress import showing_progress
    from darknetpy.data.dataset import open_dataset
    from darknetpy.evaluation import evaluate

    dataset = open_dataset(data, names=net.names or None, classification=not net.model.is_detector, scoring=True)
    if dataset.held_out and split is None:
        say("Only those are scored; --split all scores every image")
    done, total = 0, len(dataset.split(split or dataset.scored_split))
    with showing_progress("image") as show:

        def advance(images: int) -> None:
            nonlocal done
            done += images
            show(done, total, "")

        return evaluate(net, dataset, split, progress=advance)
