"""Runs `detect` over its sources, and hands each result to the outputs that were asked for."""

import os
import signal
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import click

from darknetpy.cli.json_files import STANDARD_OUTPUT, json_lines, json_list
from darknetpy.cli.messages import say, show
from darknetpy.cli.progress import showing_progress
from darknetpy.data.live import Live
from darknetpy.data.output_tag import numbered_paths
from darknetpy.data.video import is_video_name
from darknetpy.diagnostics import printable
from darknetpy.errors import DarknetError
from darknetpy.inference.label_writer import LabelWriter
from darknetpy.inference.predictor import Predictor
from darknetpy.inference.results import Result, all_results
from darknetpy.inference.sources import files_in
from darknetpy.inference.writers import CROPS, CropWriter, drawn_names, live_stem
from darknetpy.signals import handling_stop_signals

MAX_LISTED = 8  # an image with more detections gets a count per class instead of a list
MAX_FAILURES_SHOWN = 5


@dataclass(frozen=True)
class Outputs:
    folder: Path
    draws: bool = True
    json: str | None = None
    json_lines: str | None = None
    labels: bool = False
    crops: bool = False
    window: bool = False


def predict_and_report(predictor: Predictor, given: Sequence[Path | Live], outputs: Outputs) -> None:
    sources = [each for source in given for each in ([source] if isinstance(source, Live) else files_in(source))]
    files, net, stop = [source for source in sources if isinstance(source, Path)], predictor.net, threading.Event()
    has_video = any(isinstance(source, Live) or is_video_name(source.name) for source in sources)
    if outputs.labels and has_video:
        raise click.UsageError("--save-labels works only on image files; for a video, use --json.")
    folders = {path for path in given if isinstance(path, Path) and path.is_dir()}.union(file.parent for file in files)
    labels = LabelWriter(outputs.folder, files, folders, predictor) if outputs.labels else None
    if not net.names:
        say("Classes are shown by number; use --names FILE to show their names")
    failures, done, signals = [], 0, []
    with ExitStack() as stack:
        if len(files) < len(sources):
            signals = stack.enter_context(_stopping_on_signals(stop))
        sinks = _open_sinks(stack, outputs, labels, stop)
        has_bar = bool(files) and (has_video or len(files) > 1)
        unit = "frame" if has_video else "image"
        progress = stack.enter_context(showing_progress(unit) if has_bar else nullcontext(lambda *_: None))
        jobs = zip(sources, _targets(sources, files, outputs), strict=True)
        for result in stack.enter_context(closing(all_results(predictor, jobs, stop))):
            if isinstance(result, DarknetError):
                failures.append(str(result))
                continue
            for sink in sinks:
                sink(result)
            done += not result.frame
            if result.frame is None:
                progress(done + len(failures), len(files), "")
            elif isinstance(result.source, Path):
                progress(result.frame + 1, max(result.frames, result.frame + 1), printable(result.source.name))
    _summarize(outputs, labels, "file" if has_video else "image", done, failures, len(sources))
    if signals:
        raise click.exceptions.Exit(128 + signals[0])


@contextmanager
def _stopping_on_signals(stop: threading.Event) -> Iterator[list[int]]:
    """A live source has no end of its own, so the first signal ends it between frames, and the files stay whole."""
    received: list[int] = []

    def receive(number: int, frame: object) -> None:
        if received and number == signal.SIGINT:
            raise KeyboardInterrupt
        received.append(number)
        stop.set()

    with handling_stop_signals(receive):
        yield received


def _targets(sources: Sequence[Path | Live], files: Sequence[Path], outputs: Outputs) -> Iterator[Path | None]:
    names = drawn_names(files, outputs.folder)
    for source in sources:
        if not outputs.draws:
            yield None
        elif isinstance(source, Path):
            yield outputs.folder / next(names)
        else:
            paths = numbered_paths(outputs.folder / f"{live_stem(source.name)}.mp4")
            yield next(path for path in paths if not os.path.lexists(path))


def _open_sinks(
    stack: ExitStack, outputs: Outputs, labels: LabelWriter | None, stop: threading.Event
) -> list[Callable[[Result], object]]:
    sinks: list[Callable[[Result], object]] = []
    if outputs.json:
        add_entry = stack.enter_context(json_list(outputs.json))
        sinks.append(lambda result: add_entry(result.as_json()))
    if outputs.json_lines:
        add_line = stack.enter_context(json_lines(outputs.json_lines))
        sinks.append(lambda result: add_line(result.as_json()))
    if labels:
        sinks.append(
            lambda result: labels.write(Path(str(result.source)), (result.width, result.height), result.detections)
        )
    if outputs.crops:
        sinks.append(CropWriter(outputs.folder / CROPS).write)
    if STANDARD_OUTPUT not in (outputs.json, outputs.json_lines):
        sinks.append(lambda result: show(_describe(result)))
    if outputs.window:
        from darknetpy.cli.window import showing_results

        sinks.append(stack.enter_context(showing_results(stop)))
    return sinks


def _describe(result: Result) -> str:
    found, where = result.predictions, f"{result.source}{'' if result.frame is None else f', frame {result.frame}'}"
    if len(found) > MAX_LISTED:
        parts = [f"{count} {name}" for name, count in Counter(item.name for item in found).most_common()]
    else:
        parts = [f"{item.name} {item.score:.0%}" for item in found]
    return f"{where}: {', '.join(parts) or 'nothing found'}"


def _summarize(
    outputs: Outputs, labels: LabelWriter | None, kind: str, done: int, failures: list[str], total: int
) -> None:
    if outputs.draws and (drawn := min(done, total - len(failures))):
        say(f"Drew {drawn} {kind}{'s' if drawn > 1 else ''} in {outputs.folder}")
    if outputs.crops and done:
        say(f"The crops are in {outputs.folder / CROPS}")
    if labels:
        labels.report()
    if failures:
        count = [f"{len(failures)} of {total} {kind}s could not be read"] if total > 1 else []
        raise DarknetError("\n  ".join(count + failures[:MAX_FAILURES_SHOWN]))
