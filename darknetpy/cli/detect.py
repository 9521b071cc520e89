"""darknetpy detect"""

import atexit
import gc
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from darknetpy.cli.json_files import STANDARD_OUTPUT, json_list
from darknetpy.cli.messages import printable, say, show
from darknetpy.cli.options import Number, json_option, names_option, net_options, split_model
from darknetpy.errors import DarknetError, warn

if TYPE_CHECKING:
    from darknetpy.inference.predictor import Predictor, Result

THRESH = 0.25
NMS = 0.45
DEFAULT_OUT = Path("predictions")  # the name that folder scans pass over
MAX_LISTED = 8  # more detections in one picture are counted by class
FAILURES_SHOWN = 5
SMALLEST_TILE = 32
OBJECTS_BETWEEN_COLLECTIONS = 50_000

out_option = click.option(
    "--out",
    type=click.Path(file_okay=False, readable=False, path_type=Path),
    metavar="DIR",
    help=f"Where the drawn pictures go.  [default: {DEFAULT_OUT}, or nowhere with --json]",
)


@click.command(short_help="Find the objects in pictures and videos, or classify them.")
@click.argument("arguments", nargs=-1, required=True, metavar="MODEL IMAGE|FOLDER|VIDEO...")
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
@click.option("--tile", is_flag=True, help="Also look at a large picture piece by piece, to find small objects.")
@click.option(
    "--tile-size",
    type=click.IntRange(SMALLEST_TILE),
    metavar="N",
    help="A tile's width in the picture's pixels; implies --tile.  [default: the net's]",
)
@click.option("--save-labels", is_flag=True, help="Write Darknet labels into labels/ in the --out folder.")
@out_option
@json_option
@net_options
def detect(
    arguments: Sequence[str],
    thresh: float,
    nms: float,
    tile: bool,
    tile_size: int | None,
    save_labels: bool,
    out: Path | None,
    json_target: str | None,
    **loading: Any,
) -> None:
    """Run MODEL, which is CFG WEIGHTS or a run folder, on pictures and videos.

    A classifier gives its five best classes.
    """
    model, paths = split_model(arguments, "IMAGE...")
    # Collecting among the objects that imports make, and again at exit, is a sixth of the time for one picture.
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)

    from darknetpy.data.video import is_video_name
    from darknetpy.inference.load import load
    from darknetpy.inference.predictor import Predictor

    if save_labels and any(is_video_name(path.name) and not path.is_dir() for path in paths):
        raise click.UsageError("--save-labels labels picture files; for a video, use --json.")
    net = load(*model, **loading)
    if (tile or tile_size or save_labels) and not net.model.is_detector:
        raise DarknetError("a classifier finds no boxes; leave out --tile and --save-labels", net.model.cfg.path)
    _, height, width = net.model.input_shape
    size = (tile_size, max(tile_size * height // width, 1)) if tile_size else (width, height) if tile else None
    predict_and_report(Predictor(net, thresh, nms, size), paths, out, json_target, save_labels)


def predict_and_report(
    predictor: "Predictor", paths: Sequence[Path], out: Path | None, json_target: str | None, save_labels: bool = False
) -> None:
    from darknetpy.cli.progress import showing_progress
    from darknetpy.data.datasets.files import LABELS
    from darknetpy.data.video import is_video_name
    from darknetpy.inference.predictor import list_images
    from darknetpy.inference.writers import LabelWriter

    files, names, failures, done = list_images(paths), predictor.net.names, [], 0
    labels = LabelWriter((out or DEFAULT_OUT) / LABELS, paths, names) if save_labels else None
    out, videos = out or (None if json_target else DEFAULT_OUT), sum(is_video_name(file.name) for file in files)
    if not names:
        say("The classes are shown by number; --names FILE gives them names")
    unit = "frame" if videos else "picture"
    bar = showing_progress(unit) if videos or len(files) > 1 else nullcontext(lambda *_: None)
    with json_list(json_target) as add_entry, bar as progress:
        for result in predictor.results(files, out):
            if isinstance(result, DarknetError):
                failures.append(str(result))
                continue
            add_entry(result.as_json())
            if labels:
                labels.write(result.image, (result.width, result.height), result.boxes)
            if json_target != STANDARD_OUTPUT:
                show(f"{result.image}{'' if result.frame is None else f', frame {result.frame}'}: {_describe(result)}")
            done += not result.frame
            if result.frame is None:
                progress(done + len(failures), len(files), "")
            else:
                progress(result.frame + 1, max(result.frames, result.frame + 1), printable(result.image.name))
    if out and (drawn := len(files) - len(failures)):
        say(f"Drew {drawn} {'file' if videos else 'picture'}{'s' * (drawn > 1)} in {out}")
    if labels:
        say(f"Wrote {labels.written} label file(s) in {labels.folder}")
        if labels.kept:
            warn(f"{labels.kept} label file(s) were there already, and are left as they are", labels.folder)
        if labels.namesakes:
            warn(
                f"not labelled, as another picture has its name but for the suffix; "
                f"rename it ({len(labels.namesakes)} in all)",
                labels.namesakes[0],
            )
    if failures:
        what = "files" if videos else "pictures"
        count = [f"{len(failures)} of {len(files)} {what} could not be read"] if len(files) > 1 else []
        raise DarknetError("\n  ".join(count + failures[:FAILURES_SHOWN]))


def _describe(result: "Result") -> str:
    if len(result.found) > MAX_LISTED:
        return ", ".join(f"{count} {name}" for name, count in Counter(item.name for item in result.found).most_common())
    return ", ".join(f"{item.name} {item.score:.0%}" for item in result.found) or "nothing found"
