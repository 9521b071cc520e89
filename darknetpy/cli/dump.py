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
    help="Also write the loss's gradients. Repeat it for each image: a class number, or a detector's label file.",
)
@click.option(
    "--gradient",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Also write gradients, backpropagated from this raw float32 gradient of the last layer's output.",
)
@net_options
def dump(arguments: Sequence[str], out: Path, labels: Sequence[str], gradient: Path | None, **loading: Any) -> None:
    """Run MODEL on INPUT, and write each layer's output as raw float32 in NCHW order.

    MODEL is a run folder, an ONNX file, or two arguments: CFG WEIGHTS.
    INPUT is an image, a raw float32 file that holds a batch, or
    the folder of an earlier dump. With --label or --gradient the net runs in training mode: batch norm uses the batch's
    statistics, and dropout is on.
    """
    model, paths = split_model(arguments, "INPUT")
    if len(paths) > 1:
        raise click.UsageError(f"Give one INPUT, not {len(paths)}; a raw float32 file may hold a whole batch.")
    if labels and gradient:
        raise click.UsageError("Give --label or --gradient, not both.")

    from darknetpy.inference.load import load
    from darknetpy.network import dump
    from darknetpy.network.dump_inputs import read_gradient, read_input, read_targets

    net = load(*model, precision="float32", **loading)
    x, image = read_input(net.model, paths[0])
    targets = read_targets(net.model, labels, len(x), image) if labels else None
    entries, loss = dump.dump(net, x, out, targets, read_gradient(net.model, gradient, len(x)) if gradient else None)
    say(f"Wrote {len(entries)} tensors for a batch of {len(x)} to {out}" + ("" if loss is None else f"; loss {loss:g}"))
