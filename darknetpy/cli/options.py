"""Arguments and options that several commands share."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])

MAX_THREADS = 1024


class Number(click.FloatRange):
    """A range that also refuses NaN, which passes every comparison."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if not math.isfinite(number):
            self.fail(f"{value} is not a finite number.", param, ctx)
        return number


dialect_option = click.option(
    "--dialect",
    type=click.Choice(["alexeyab", "pjreddie", "hank-ai"]),
    help="The fork of Darknet that the cfg was written for.  [default: alexeyab]",
)
threads_option = click.option(
    "--threads", type=click.IntRange(1, MAX_THREADS), metavar="N", help="Threads for the kernels.  [default: all cores]"
)
device_option = click.option(
    "--device",
    type=click.Choice(["cpu", "reference"]),
    default="cpu",
    show_default=True,
    help="reference is plain NumPy: slow, for checking results.",
)
json_option = click.option(
    "--json", "json_target", metavar="FILE", help="Write the results as JSON; - writes it alone to standard output."
)
names_option = click.option("--names", type=click.Path(path_type=Path), metavar="FILE", help="Class names, one a line.")


def net_options(command: Command) -> Command:
    return dialect_option(threads_option(device_option(command)))


def split_model(arguments: Sequence[str], what_follows: str) -> tuple[list[str], list[Path]]:
    """MODEL, which is a run folder or a cfg and its weights, and the paths after it."""
    length = 1 if Path(arguments[0]).is_dir() else 2
    if len(arguments) <= length:
        problem = f"{arguments[0]} is not a folder, so it is taken for a cfg. " if length == 2 else ""
        raise click.UsageError(f"{problem}Give RUN {what_follows}, or CFG WEIGHTS {what_follows}.")
    return list(arguments[:length]), [Path(argument) for argument in arguments[length:]]
