"""Darknet's flags. As in the original, they may stand anywhere, and each operation reads those that concern it."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import click

from darknetpy.darknet.devices import device_for
from darknetpy.darknet.output import make_way
from darknetpy.errors import log
from darknetpy.formats.addresses import may_be_address
from darknetpy.layers.net import DEFAULT_NMS
from darknetpy.signals import handling_stop_signals

MAX_POINTS, MAX_CLUSTERS, MAX_SIDE = 100_000, 1000, 100_000
# These concern the original's windows, servers and debugging. Each has the number of values that follow it.
IGNORED = {
    **dict.fromkeys(("-show", "-show_imgs", "-fullscreen", "-benchmark_layers", "-dontuse_opencv"), 0),
    **dict.fromkeys(("-mjpeg_port", "-json_port", "-http_post_host", "-chart", "-avgframes", "-s"), 1),
    **dict.fromkeys(("-cuda_debug_sync", "-verbose", "-trace", "-colour", "-nocolour", "-heatmaps", "-random"), 0),
    **dict.fromkeys(("-fuse", "-dontfuse"), 0),
    **dict.fromkeys(("-avg", "-fps", "-w"), 1),
}
ALIASES = {
    "camera": "-c",
    "color": "-colour",
    "heatmap": "-heatmaps",
    "nmsthresh": "-nms",
    "nocolor": "-nocolour",
    "nofuse": "-dontfuse",
    "noshow": "-dont_show",
    "showdetails": "-verbose",
    "threshold": "-thresh",
}


@dataclass(frozen=True)
class Flags:
    thresh: float
    iou_thresh: float
    hier: float
    nms: float
    skip_classes: list[range]
    log_file: Path | None
    saveweights: int
    points: int
    letter_box: bool
    ext_output: bool
    save_labels: bool
    out: Path | None
    map: bool
    map_epochs: int
    topk: bool
    top: int
    clear: bool
    camera: int
    out_filename: Path | None
    json_file_output: Path | None
    prefix: str | None
    time_limit_sec: int
    dontdraw_bbox: bool
    benchmark: bool
    num_of_clusters: int
    width: int | None
    height: int | None
    gpu: int | None
    gpus: list[int]
    nogpu: bool

    def device(self) -> str:
        index = self.gpus[0] if self.gpus else self.gpu
        device = device_for(-1 if self.nogpu else index, "add -i 0 to use it, or -nogpu to stay on the CPU")
        if device != "cpu" and len(self.gpus) > 1:
            log.info(f"Only GPU {index} is used; to use several, run `darknetpy train` under mpiexec")
        return device


def key_of(word: str) -> str:
    """hank-ai's Darknet ignores the case of a flag, and its dashes and underscores."""
    return word.lower().replace("-", "").replace("_", "")


def _fraction(ctx: click.Context, param: click.Parameter, value: float) -> float:
    if not 0 <= value <= 1:
        raise click.BadParameter(f"{value:g} is not from 0 to 1.")
    return value


def _points(ctx: click.Context, param: click.Parameter, value: int) -> int:
    if value == 1:
        raise click.BadParameter("give 0 for the area under the curve, or 2 or more.")
    return value


def _gpu_list(ctx: click.Context, param: click.Parameter, text: str | None) -> list[int]:
    if text is not None and not re.fullmatch(r"\d{1,3}(,\d{1,3})*,?", text):
        raise click.BadParameter(f"{text!r} is not a list of numbers, such as 0,1.")
    return [int(part) for part in (text or "").split(",") if part]


def _class_ranges(ctx: click.Context, param: click.Parameter, text: str | None) -> list[range]:
    parts = [] if text is None else text.replace(" ", "").split(",")
    if not all(re.fullmatch(r"\d{1,9}(-\d{1,9})?", part) for part in parts):
        raise click.BadParameter(f"{text!r} is not a list of class numbers, such as 2,5-8.")
    ends = ([int(end) for end in part.split("-")] for part in parts)
    return [range(min(each), max(each) + 1) for each in ends]


def _options(default_thresh: float) -> list[click.Parameter]:
    def option(*names: str, text: str, **settings: Any) -> click.Option:
        return click.Option(names, help=text, show_default=bool(settings.get("default")), **settings)

    def switch(name: str, text: str) -> click.Option:
        return option(name, text=text, is_flag=True)

    def fraction(name: str, default: float, text: str) -> click.Option:
        return option(name, text=text, default=default, metavar="T", callback=_fraction)

    def whole(*names: str, text: str, least: int = 0, most: int | None = None, **settings: Any) -> click.Option:
        return option(*names, text=text, type=click.IntRange(least, most), metavar="N", **settings)

    def file(name: str, text: str) -> click.Option:
        return option(name, text=text, type=click.Path(path_type=Path), metavar="FILE")

    return [
        fraction("-thresh", default_thresh, "Minimum score of a detection."),
        fraction("-iou_thresh", 0.5, "The IoU above which mAP counts a detection as right."),
        fraction("-hier", 0.5, "The threshold within a class tree; only the default is supported."),
        whole(
            "-points", text="map: recall points; 0 is the whole curve.", most=MAX_POINTS, default=0, callback=_points
        ),
        fraction("-nms", DEFAULT_NMS, "test, demo: the IoU above which a weaker box is suppressed."),
        option("-skip_classes", text="test, demo: classes to leave out.", metavar="2,5-8", callback=_class_ranges),
        option("-log", "log_file", text="Print to this file.", type=click.Path(path_type=Path), metavar="FILE"),
        switch("-letter_box", "Keep the images' aspect ratio."),
        switch("-ext_output", "Print each box."),
        switch("-save_labels", "test: write a label file for each image that has none."),
        file("-out", "test: write JSON. valid: name the results."),
        switch("-map", "detector train: score the net as it trains, and keep the best weights."),
        whole("-mAP_epochs", "map_epochs", text="Epochs between those scores.", default=4),
        switch("-topk", "classifier train: score the net as it trains, and keep the best weights."),
        whole("-t", "top", text="predict: how many classes to print.", default=0),
        whole("-saveweights", text="train: steps between numbered weights files.", default=0),
        switch("-clear", "train: start from step 0."),
        whole("-c", "camera", text="demo: the camera to read.", default=0),
        file("-out_filename", "demo: write a video."),
        file("-json_file_output", "demo: write JSON."),
        option("-prefix", text="demo: save each frame as PREFIX_N.jpg.", metavar="PREFIX"),
        whole("-time_limit_sec", text="demo: stop after this many seconds.", default=0),
        switch("-dontdraw_bbox", "demo: draw no boxes."),
        switch("-benchmark", "demo: print only the frame rate."),
        whole("-num_of_clusters", text="calc_anchors: how many.", least=1, most=MAX_CLUSTERS, default=5),
        whole("-width", text="calc_anchors: the net's width.", least=1, most=MAX_SIDE),
        whole("-height", text="calc_anchors: the net's height.", least=1, most=MAX_SIDE),
        option("-i", "gpu", text="Use this GPU, if there is one.", type=int, metavar="N"),
        option("-gpus", text="Use the first of these GPUs, if there is one.", metavar="N,...", callback=_gpu_list),
        switch("-nogpu", "Use the CPU."),
        option("-dont_show", text="Has no effect, since no window is opened.", is_flag=True, expose_value=False),
    ]


class DarknetCommand(click.Command):
    """A command whose callback takes the words that are not flags, and the `Flags`."""

    def __init__(self, run: Callable[[list[str], Flags], None], usage: str, thresh: float = 0.25) -> None:
        def callback(words: tuple[str, ...], **values: Any) -> None:
            flags = Flags(**values)
            _check_outputs(words, flags)
            with _interrupted_by_signals(), _printing_to(flags.log_file):
                run(list(words), flags)

        params = [click.Argument(["words"], nargs=-1, metavar=usage), *_options(thresh)]
        super().__init__(run.__name__, callback=callback, params=params, help=run.__doc__)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Look up the flags here, because click would read an unknown one as a run of one-letter flags."""
        options = [param for param in self.get_params(ctx) if isinstance(param, click.Option)]
        values = {name: int(not option.is_flag) for option in options for name in option.opts} | IGNORED
        names = {key_of(name): name for name in values} | ALIASES
        kept, ignored = [], []
        words = deque(filter(None, (word.rstrip("\r") for word in args)))  # Windows' line ends leave a CR in a script.
        while words:
            if not (word := words.popleft()).startswith("-"):
                kept.append(word)
                continue
            written, equals, value = word.partition("=")
            if not (name := names.get(key_of(written))) or (equals and not values[name]):
                raise click.NoSuchOption(written, possibilities=get_close_matches(written[:40], values, 1), ctx=ctx)
            is_height = name == "-h" and bool(words) and words[0].isdecimal()  # pjreddie's, for the camera
            given = [value] if equals else [words.popleft()] if words and (values[name] or is_height) else []
            if name in IGNORED or is_height:
                ignored.append(name)
            elif any(map(may_be_address, given)):
                raise click.UsageError(f"{name} does not take an address; give that after the weights.", ctx)
            else:
                kept += [name, *given]
        if ignored:
            log.info(
                f"Ignoring {', '.join(ignored)}: this command has none of Darknet's windows, servers or debugging aids"
            )
        return super().parse_args(ctx, kept)


@contextmanager
def _printing_to(path: Path | None) -> Iterator[None]:
    if path is None:
        yield
        return
    target = path if path.is_char_device() or path.is_fifo() else make_way(path)
    with target.open("w", encoding="utf-8") as file, redirect_stdout(file):
        yield


@contextmanager
def _interrupted_by_signals() -> Iterator[None]:
    """Scripts end a recording with `timeout` or `kill`, which must leave its files as whole as Ctrl-C does."""
    received = []

    def interrupt(number: int, frame: object) -> None:
        received.append(number)
        raise KeyboardInterrupt

    try:
        with handling_stop_signals(interrupt):
            yield
    except KeyboardInterrupt:
        if not received:
            raise
        raise click.exceptions.Exit(128 + received[0]) from None


def _check_outputs(words: tuple[str, ...], flags: Flags) -> None:
    taken = {os.path.realpath(word) for word in words[1:]}
    for output in filter(None, (flags.out, flags.out_filename, flags.json_file_output, flags.log_file)):
        if (real := os.path.realpath(output)) in taken and not output.is_char_device():
            raise click.UsageError(f"{output} is an input or another output; give this output another name.")
        taken.add(real)
