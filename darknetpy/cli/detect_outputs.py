"""Runs `detect` over its sources, and hands each result to the outputs that were asked for."""

import signal
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import click

from darknetpy.cli.counts_file import writing_counts
from darknetpy.cli.json_files import STANDARD_OUTPUT, json_lines, json_list
from darknetpy.cli.messages import say, show, show_table
from darknetpy.cli.progress import showing_progress
from darknetpy.data.connections import Live
from darknetpy.data.output_tag import CROPS
from darknetpy.data.video import is_video_name
from darknetpy.diagnostics import printable
from darknetpy.errors import DarknetError, warn
from darknetpy.inference.counting import COLUMNS, Count
from darknetpy.inference.label_writer import LabelWriter
from darknetpy.inference.predictor import Predictor
from darknetpy.inference.results import Result, results_of
from darknetpy.inference.sources import files_in
from darknetpy.inference.tracking import Tracking
from darknetpy.inference.workers import can_fork, results_of_workers
from darknetpy.inference.writers import CopyWriter, CropWriter
from darknetpy.signals import handling_stop_signals

MAX_LISTED = 8  # an image with more detections gets a count per class instead of a list
MAX_FAILURES_SHOWN = 5

Sink = Callable[[Result], object]


@dataclass(frozen=True)
class Outputs:
    folder: Path
    draws: bool = True
    json: str | None = None
    json_lines: str | None = None
    labels: bool = False
    crops: bool = False
    window: bool = False
    counts: Path | None = None


def predict_and_report(
    predictor: Predictor, given: Sequence[Path | Live], outputs: Outputs, tracking: Tracking | None = None
) -> Path | None:
    """Return the last copy that was drawn."""
    sources = [
        each
        for source in given
        for each in ([source] if isinstance(source, Live) else files_in(source, bool(tracking)))
    ]
    files, net, stop = [source for source in sources if isinstance(source, Path)], predictor.net, threading.Event()
    has_video = any(isinstance(source, Live) or is_video_name(source.name) for source in sources)
    if outputs.labels and has_video:
        raise click.UsageError("--save-labels works only on image files; for a video, use --json.")
    folders = {path for path in given if isinstance(path, Path) and path.is_dir()}.union(file.parent for file in files)
    labels = LabelWriter(outputs.folder, files, folders, predictor) if outputs.labels else None
    if not net.names:
        say("Classes are shown by number; use --names FILE to show their names")
    failures, done, signals = [], 0, []
    last: Result | None = None
    copies = CopyWriter(outputs.folder, files)
    with ExitStack() as stack:
        stack.callback(lambda: _show_counts(last, outputs))  # also if a later source is refused
        if has_video:
            signals = stack.enter_context(_stopping_on_signals(stop))
        sinks = _open_sinks(stack, outputs, stack.enter_context(copies), labels, net.names)
        should_stop = _open_window(stack, sinks, stop) if outputs.window else stop.is_set
        has_bar = bool(files) and (has_video or len(files) > 1)
        unit = "frame" if has_video else "image"
        progress = stack.enter_context(showing_progress(unit) if has_bar else nullcontext(lambda *_: None))
        if has_video or tracking or outputs.crops or outputs.window or not can_fork(predictor, len(files)):
            draws = outputs.draws or outputs.crops or outputs.window
            results = results_of(predictor, sources, should_stop, draws, tracking)
        else:
            results = results_of_workers(predictor, files, copies.drawn if outputs.draws else None)
        for result in stack.enter_context(closing(results)):
            if isinstance(result, DarknetError):
                failures.append(str(result))
                continue
            for sink in sinks:
                sink(result)
            done, last = done + (not result.frame), result
            if result.frame is None or not has_video:
                progress(done + len(failures), len(files), "")
            elif isinstance(result.source, Path):
                progress(result.frame + 1, max(result.frames, result.frame + 1), printable(result.source.name))
    _summarize(outputs, labels, "file" if has_video else "image", done, failures, len(sources))
    if signals:
        raise click.exceptions.Exit(128 + signals[0])
    return copies.last


@contextmanager
def _stopping_on_signals(stop: threading.Event) -> Iterator[list[int]]:
    """The first signal ends a video or a live source between frames, so that its files are finished."""
    received: list[int] = []

    def receive(number: int, frame: object) -> None:
        if received and number == signal.SIGINT:
            raise KeyboardInterrupt
        received.append(number)
        stop.set()

    with handling_stop_signals(receive):
        yield received


def _open_sinks(
    stack: ExitStack, outputs: Outputs, copies: CopyWriter, labels: LabelWriter | None, names: Sequence[str]
) -> list[Sink]:
    sinks: list[Sink] = [copies.write] if outputs.draws else []
    if outputs.counts:
        take_counts = stack.enter_context(writing_counts(outputs.counts))
        sinks.append(lambda result: take_counts(_count_rows(result)))
    if outputs.json:
        add_entry = stack.enter_context(json_list(outputs.json, grows=True))
        sinks.append(lambda result: add_entry(result.as_json()))
    if outputs.json_lines:
        add_line = stack.enter_context(json_lines(outputs.json_lines))
        sinks.append(lambda result: add_line(result.as_json()))
    if labels:
        sinks.append(partial(_label, labels))
    if outputs.crops:
        sinks.append(CropWriter(outputs.folder / CROPS, names).write)
    if STANDARD_OUTPUT not in (outputs.json, outputs.json_lines):
        sinks.append(lambda result: show(_describe(result)))
    return sinks


def _label(labels: LabelWriter, result: Result) -> None:
    if not result.frame:
        labels.write(Path(str(result.source)), (result.width, result.height), result.detections)
    elif result.frame == 1:
        warn("only its first frame is labelled, since a dataset reads no other", result.source)


def _open_window(stack: ExitStack, sinks: list[Sink], stop: threading.Event) -> Callable[[], bool]:
    """Return a function that tells whether to stop. It reads the keys, so Q works while a connection is lost."""
    from darknetpy.cli.window import showing_results

    show_result, handle_events = stack.enter_context(showing_results(stop))
    sinks.append(show_result)

    def should_stop() -> bool:
        handle_events()
        return stop.is_set()

    return should_stop


def _describe(result: Result) -> str:
    found, where = result.predictions, f"{result.source}{'' if result.frame is None else f', frame {result.frame}'}"
    if len(found) > MAX_LISTED:
        parts = [f"{count} {name}" for name, count in Counter(item.name for item in found).most_common()]
    else:
        ids = [f"#{each.track_id} " if each.track_id else "" for each in result.detections] or [""] * len(found)
        parts = [f"{number}{item.name} {item.score:.0%}" for number, item in zip(ids, found, strict=True)]
    return f"{where}: {', '.join(parts) or 'nothing found'}"


def _count_rows(result: Result) -> list[Count]:
    return [row for place in result.counts for row in place.rows]


def _show_counts(last: Result | None, outputs: Outputs) -> None:
    if not (last and last.counts):
        return
    if not (rows := _count_rows(last)):
        say("Nothing crossed a line or was in a zone")
    elif STANDARD_OUTPUT not in (outputs.json, outputs.json_lines):
        show_table(COLUMNS, [list(map(str, row)) for row in rows], left=(0, 1, 2))


def _summarize(
    outputs: Outputs, labels: LabelWriter | None, kind: str, done: int, failures: list[str], total: int
) -> None:
    if outputs.draws and done:
        say(f"Drew {done} {kind}{'s' if done > 1 else ''} in {outputs.folder}")
    if outputs.crops and done:
        say(f"The crops are in {outputs.folder / CROPS}")
    if labels:
        labels.report()
    if failures:
        count = [f"{len(failures)} of {total} {kind}s could not be read"] if total > 1 else []
        raise DarknetError("\n  ".join(count + failures[:MAX_FAILURES_SHOWN]))
