"""darknetpy dump"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from darknetpy.cli.messages import say
from darknetpy.cli.options import net_options, split_model


@click.command(short_help="Write every layer's output, and its gradients, as raw float32.")
@click.argument("arguments", nargs=-1, required=True, metavar="MODEL INPUT")
@click.option("--out", type=click.Path(path_type=Path), required=True, metavar="DIR", help="A new or empty folder.")
@click.option(
    "--label",
    "labels",
    multiple=True,
    metavar="CLASS|FILE",
    help="Add the gradients of the net's loss. Once for each image: its class number, or a detector's label file.",
)
@click.option(
    "--gradient",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Add the gradients that follow from this one, of the last layer's output, in raw float32.",
)
@net_options
def dump(arguments: Sequence[str], out: Path, labels: Sequence[str], gradient: Path | None, **loading: Any) -> None:
    """Run MODEL, which is CFG WEIGHTS or a run folder, and write each layer's output as raw float32 NCHW.

    INPUT is a picture, a raw float32 file of any whole batch, or an earlier dump's folder. With gradients, the pass
    is one of training: batch norm uses the batch's statistics, and dropout acts.
    """
    model, paths = split_model(arguments, "INPUT")
    if len(paths) > 1:
        raise click.UsageError(f"Give one INPUT, not {len(paths)}; a raw float32 file may hold a whole batch.")
    if labels and gradient:
        raise click.UsageError("Give --label or --gradient, not both.")

    from darknetpy.inference.load import load
    from darknetpy.network import dump
    from darknetpy.network.dump_inputs import read_gradient, read_input, read_targets

    net = load(*model, **loading)
    x, picture = read_input(net.model, paths[0])
    truths = read_targets(net.model, labels, len(x), picture) if labels else None
    entries, loss = dump.dump(net, x, out, truths, read_gradient(net.model, gradient, len(x)) if gradient else None)
    say(f"Wrote {len(entries)} tensors for a batch of {len(x)} to {out}" + ("" if loss is None else f"; loss {loss:g}"))
