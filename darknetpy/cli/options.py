"""Arguments and options that several commands share."""

import math
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from darknetpy.cli.json_files import STANDARD_OUTPUT, is_our_json
from darknetpy.errors import DarknetError
from darknetpy.formats.addresses import may_be_address
from darknetpy.formats.cfg import read_cfg
from darknetpy.system import gpu_index
from darknetpy.zoo.catalog import is_detector_name, is_onnx, keyword_of

Command = TypeVar("Command", bound=Callable[..., Any])

MAX_THREADS = 1024
WEIGHTS_SUFFIXES = (".weights", ".backup")


class Number(click.FloatRange):
    """A float range that also rejects infinity and NaN, which click's own range check lets through."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if not math.isfinite(number):
            self.fail(f"{value} is not a finite number.", param, ctx)
        return number


def check_json_target(ctx: click.Context, param: click.Parameter, target: str | None) -> str | None:
    """Refuse, before any work is done, to replace a file that darknetpy did not write."""
    if target is None or target == STANDARD_OUTPUT:
        return target
    path = Path(target)
    if os.path.lexists(path) and not is_our_json(path):
        raise click.BadParameter(
            f"{target!r} exists and is not a JSON file that darknetpy wrote; name a new file, or - for standard output."
        )
    return target


def _parse_overrides(ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    overrides = {}
    for text in texts:
        name, _, value = (part.strip() for part in text.partition("="))
        if not (value and "." in name):
            raise click.BadParameter(f"{text!r} is not SECTION.KEY=VALUE, such as net.batch=16.")
        overrides[name] = value
    return overrides


def parse_size(ctx: click.Context, param: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"([1-9][0-9]{0,8})(?:x([1-9][0-9]{0,8}))?", text.lower())):
        raise click.BadParameter(f"{text!r} is not a size; give the width and height, such as 608x352.")
    return int(match[1]), int(match[2] or match[1])


def _parse_input_size(ctx: click.Context, param: click.Parameter, text: str | None) -> int | tuple[int, int] | None:
    size = parse_size(ctx, param, text)
    return size[0] if size and text and text.isdecimal() else size


def _check_device(ctx: click.Context, param: click.Parameter, device: str) -> str:
    try:
        gpu_index(device)
    except DarknetError as error:
        raise click.BadParameter(f"{error}.") from None
    return device


overrides_option = click.option(
    "--set",
    "overrides",
    multiple=True,
    callback=_parse_overrides,
    metavar="SECTION.KEY=VALUE",
    help="Override a cfg key, such as net.batch=16, yolo.jitter=0.1 (in every [yolo]) or 12.filters=64 (in layer 12).",
)
dialect_option = click.option(
    "--dialect",
    type=click.Choice(["alexeyab", "pjreddie", "hank-ai"]),
    help="The fork of Darknet that the cfg was written for.  [default: alexeyab]",
)
threads_option = click.option(
    "--threads", type=click.IntRange(1, MAX_THREADS), metavar="N", help="Number of CPU threads.  [default: all cores]"
)
device_option = click.option(
    "--device",
    metavar="cpu|cuda[:N]|reference",
    callback=_check_device,
    default="cpu",
    show_default=True,
    help="Where to run. cuda is an NVIDIA GPU; reference is slow, plain NumPy for checking results.",
)
json_option = click.option(
    "--json",
    "json_target",
    metavar="FILE",
    callback=check_json_target,
    help="Write the results to FILE as JSON. Give - to print JSON instead of the usual output.",
)
split_option = click.option(
    "--split", metavar="NAME", help="The split to score: train, valid, test or all.  [default: test, or else valid]"
)
size_option = click.option(
    "--size", callback=_parse_input_size, metavar="N|WxH", help="Run at this input size. N is the longer side."
)
names_option = click.option("--names", type=click.Path(path_type=Path), metavar="FILE", help="One class name per line.")


def precision_option(default: str = "the cfg's") -> Callable[[Command], Command]:
    text = f"mixed uses 16 bits where that is faster, with errors of about 0.3%.  [default: {default}]"
    return click.option("--precision", type=click.Choice(["float32", "mixed"]), help=text)


def net_options(command: Command) -> Command:
    return dialect_option(threads_option(device_option(command)))


def split_model(arguments: Sequence[str], what_follows: str) -> tuple[list[str], list[Path]]:
    """Split the arguments into MODEL (a run folder, a pretrained model, or a cfg and weights) and the later paths."""
    if may_be_address(arguments[0]):
        raise click.UsageError(f"Give the model first, and then {what_follows}.")
    if len(arguments) > 1 and is_detector_name(arguments[0]) and not _gives_weights(arguments):
        return [arguments[0]], [Path(argument) for argument in arguments[1:]]
    is_folder = Path(arguments[0]).is_dir() or is_onnx(arguments[0])  # Both bring their weights.
    if not is_folder and arguments[0].lower().endswith(WEIGHTS_SUFFIXES):
        raise click.UsageError(f"{arguments[0]} is a weights file; give its cfg first: CFG WEIGHTS {what_follows}.")
    has_weights = len(arguments) > 1 and is_weights_name(arguments[1])
    length = 1 if is_folder and not has_weights else 2
    if len(arguments) <= length or may_be_address(arguments[length - 1]):
        if Path(arguments[0]).is_file():
            read_cfg(arguments[0])  # raises a more helpful error for another framework's model or a zipped run
        problem = f"{arguments[0]} is not a folder, so it is read as a cfg. " if not is_folder else ""
        raise click.UsageError(f"{problem}Give RUN {what_follows}, or CFG WEIGHTS {what_follows}.")
    return list(arguments[:length]), [Path(argument) for argument in arguments[length:]]


def is_weights_name(argument: str) -> bool:
    return argument.lower().endswith(WEIGHTS_SUFFIXES) or bool(keyword_of(argument))


def _gives_weights(arguments: Sequence[str]) -> bool:
    """Return whether a cfg is followed by weights, which may have any name, or directly by the inputs."""
    if len(arguments) == 2:
        return is_weights_name(arguments[1])
    from darknetpy.data.images import is_image_name
    from darknetpy.data.video import is_video_name
    from darknetpy.inference.sources import LIST_SUFFIXES, source_of

    second = Path(arguments[1])
    is_list, is_live = second.suffix.lower() in LIST_SUFFIXES, not isinstance(source_of(arguments[1]), Path)
    return is_weights_name(arguments[1]) or not (
        second.is_dir() or is_image_name(second.name) or is_video_name(second.name) or is_list or is_live
    )
