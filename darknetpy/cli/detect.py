"""darknetpy detect"""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from darknetpy.cli.messages import STANDARD_OUTPUT, say, show, write_json
from darknetpy.cli.options import Number, json_option, names_option, net_options, split_model
from darknetpy.errors import DarknetError

if TYPE_CHECKING:
    from darknetpy.evaluation.pictures import Result
    from darknetpy.network.network import Network

THRESH = 0.25
NMS = 0.45
DEFAULT_OUT = Path("predictions")  # the name that folder scans pass over
MOST_LISTED = 8  # more detections in one picture are counted by class
FAILURES_SHOWN = 5

out_option = click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help=f"Where the drawn pictures go.  [default: {DEFAULT_OUT}, or nowhere with --json]",
)


@click.command(short_help="Find the objects in pictures, or classify them.")
@click.argument("arguments", nargs=-1, required=True, metavar="MODEL IMAGE|FOLDER...")
@names_option
@click.option("--thresh", type=Number(0, 1), default=THRESH, show_default=True, metavar="T", help="The lowest score.")
@click.option(
    "--nms",
    type=Number(0, 1),
    default=NMS,
    show_default=True,
    metavar="T",
    help="Drop a box that overlaps a better one of its class by more than this; 0 keeps all.",
)
@out_option
@json_option
@net_options
def detect(
    arguments: Sequence[str], thresh: float, nms: float, out: Path | None, json_target: str | None, **loading: Any
) -> None:
    """Run MODEL, which is CFG WEIGHTS or a run folder, on pictures. A classifier gives its five best classes."""
    model, paths = split_model(arguments, "IMAGE...")

    from darknetpy.network.loading import load

    predict_and_report(load(*model, **loading), paths, out, json_target, thresh, nms)


def predict_and_report(
    net: "Network",
    paths: Sequence[Path],
    out: Path | None,
    json_target: str | None,
    thresh: float = THRESH,
    nms: float = NMS,
) -> None:
    from darknetpy.evaluation.pictures import list_images, predict

    images, out = list_images(paths), out or (None if json_target else DEFAULT_OUT)
    if not net.names:
        say("The classes are shown by number; --names FILE gives them names")
    entries, failures = [], []
    for result in predict(net, images, out, thresh, nms):
        if isinstance(result, DarknetError):
            failures.append(str(result))
            continue
        if json_target:
            entries.append(result.as_json())
        if json_target != STANDARD_OUTPUT:
            show(f"{result.image}: {_describe(result)}")
    if done := len(images) - len(failures):
        if json_target:
            write_json(json_target, entries)
        if out:
            say(f"Drew {done} picture{'s' * (done > 1)} in {out}")
    if failures:
        count = [f"{len(failures)} of {len(images)} pictures could not be read"] if len(images) > 1 else []
        raise DarknetError("\n  ".join(count + failures[:FAILURES_SHOWN]))


def _describe(result: "Result") -> str:
    if len(result.found) > MOST_LISTED:
        return ", ".join(f"{count} {name}" for name, count in Counter(item.name for item in result.found).most_common())
    return ", ".join(f"{item.name} {item.score:.0%}" for item in result.found) or "nothing found"
