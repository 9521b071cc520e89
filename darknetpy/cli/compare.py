from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from darknetpy.cli.json_files import STANDARD_OUTPUT, write_json
from darknetpy.cli.messages import show, show_table
from darknetpy.cli.options import is_weights_name, json_option, net_options, precision_option, split_model, split_option
from darknetpy.cli.progress import showing_progress

if TYPE_CHECKING:
    from darknetpy.evaluation.comparison import Comparison, Difference


@click.command(short_help="Tell which of several models is better on a labelled dataset.")
@click.argument("arguments", nargs=-1, required=True, metavar="MODEL MODEL... DATA")
@split_option
@json_option
@precision_option("each cfg's")
@net_options
def compare(arguments: Sequence[str], split: str | None, json_target: str | None, **loading: Any) -> None:
    """Score each MODEL on the images of DATA that none of them trained on, and on the classes that they share.

    MODEL is a run folder, an ONNX file, a pretrained model such as yolov4-tiny, or two arguments: CFG WEIGHTS.

    Gives the scores by class, the time for an image and the size, and says whether a difference is larger than the
    noise that comes from scoring so few images.
    """
    models = _models(arguments)
    if len(models) < 2:
        raise click.UsageError("Give two or more models, and then DATA. To score one model, use test.")

    from darknetpy.evaluation.comparison import load_contenders, open_comparison

    contenders = load_contenders(models, **loading)
    contest, done = open_comparison(contenders, Path(arguments[-1]), split), 0
    with showing_progress("image") as progress:

        def advance(images: int) -> None:
            nonlocal done
            progress(done := done + images, len(contenders) * len(contest.samples), "")

        outcome = contest.run(contenders, advance)
    if json_target:
        write_json(json_target, outcome.as_json())
    if json_target != STANDARD_OUTPUT:
        _show(outcome)


def _models(arguments: Sequence[str]) -> list[list[str]]:
    """Only a cfg file must be followed by its weights. After any other model, weights are known by their name."""
    models, rest = [], list(arguments)
    while len(rest) > 1:
        if len(rest) == 2 and rest[0].lower().endswith(".cfg"):
            raise click.UsageError(f"{rest[0]} is a cfg; give its weights after it, and then DATA.")
        is_alone = not (Path(rest[0]).is_file() or is_weights_name(rest[1]) or is_weights_name(rest[0]))
        models.append([rest[0]] if is_alone else split_model(rest, "DATA")[0])
        rest = rest[len(models[-1]) :]
    return models


def _show(outcome: "Comparison") -> None:
    metrics, numbers = list(outcome.models[0].scores), [f"#{index + 1}" for index in range(len(outcome.models))]
    rows = []
    for number, model in zip(numbers, outcome.models, strict=True):
        costs = f"{model.milliseconds:.1f}", f"{model.megabytes:.1f}", "x".join(map(str, model.input))
        rows.append([number, model.model, *(f"{score:.3f}" for score in model.scores.values()), *costs])
    show_table(["#", "model", *metrics, "ms", "MB", "input"], rows, left=(1,))
    show("")
    header, rows = [f"{number} {metric.removeprefix('m')}" for metric in metrics for number in numbers], []
    for row in outcome.classes:
        scores = [own[metric] for metric in metrics for own in row.scores]
        best = numbers[scores.index(max(scores[: len(numbers)]))] if row.is_clear else "-"
        rows.append([row.name, str(row.examples), *(f"{score:.3f}" for score in scores), best])
    show_table(["class", "boxes" if len(metrics) > 1 else "images", *header, "clearly best"], rows)
    show(f"\nOn these {outcome.images} images:")
    for difference in outcome.differences:
        show(f"  {_verdict(difference)}")


def _verdict(found: "Difference") -> str:
    if f"{found.lead:.3f}" == "0.000":
        return f"In {found.metric}, {found.best} and {found.other} score the same"
    lead = f"In {found.metric}, {found.best} leads {found.other} by {found.lead:.3f}"
    if found.is_clear:
        return f"{lead}, which is more than the noise of {found.noise:.3f}"
    if found.lead > found.noise:
        return f"{lead}, but there are too few images to tell"
    return f"{lead}, which is within the noise of {found.noise:.3f}, so it may be chance"
