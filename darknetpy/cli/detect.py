import atexit
import gc
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from darknetpy.cli.json_files import STANDARD_OUTPUT, json_list
from darknetpy.cli.messages import say, show
from darknetpy.cli.options import Number, json_option, names_option, net_options, precision_option, split_model
from darknetpy.cli.progress import showing_progress
from darknetpy.diagnostics import printable
from darknetpy.errors import DarknetError, warn

if TYPE_CHECKING:
    from darknetpy.inference.predictor import Predictor, Result

NMS = 0.45
DEFAULT_OUT = Path("predictions")  # dataset scans skip folders of this name
MAX_LISTED = 8  # an image with more detections gets a count per class instead of a list
MAX_FAILURES_SHOWN = 5
MIN_TILE_SIZE = 32
GC_THRESHOLD = 50_000

thresh_option = click.option(
    "--thresh",
    type=Number(0, 1),
    metavar="T",
    help="Minimum score of a detection.  [default: the one that training chose, or else 0.25]",
)
out_option = click.option(
    "--out",
    type=click.Path(file_okay=False, readable=False, path_type=Path),
    metavar="DIR",
    help=f"Folder for the output images.  [default: {DEFAULT_OUT}; with --json, none are saved]",
)


@click.command(short_help="Run a detector or a classifier on images and videos.")
@click.argument("arguments", nargs=-1, required=True, metavar="MODEL IMAGE|FOLDER|VIDEO...")
@names_option
@thresh_option
@click.option(
    "--nms",
    type=Number(0, 1),
    default=NMS,
    show_default=True,
    metavar="T",
    help="IoU threshold for non-maximum suppression within each class; 0 turns it off.",
)
@click.option("--tile", is_flag=True, help="Also run on overlapping tiles of a large image, to find small objects.")
@click.option(
    "--tile-size",
    type=click.IntRange(MIN_TILE_SIZE),
    metavar="N",
    help="Tile width in image pixels; implies --tile.  [default: the net's input width]",
)
@click.option("--save-labels", is_flag=True, help="Save the detections as Darknet labels, in labels/ under --out.")
@out_option
@json_option
@precision_option()
@net_options
def detect(
    arguments: Sequence[str],
    thresh: float | None,
    nms: float,
    tile: bool,
    tile_size: int | None,
    save_labels: bool,
    out: Path | None,
    json_target: str | None,
    **loading: Any,
) -> None:
    """Run MODEL on images, folders of images, or videos.

    MODEL is a run folder, the name of a pretrained model such as yolov4-tiny, or two arguments: CFG WEIGHTS.

    Prints the detections, and saves a copy of each file with the boxes drawn on it. For a classifier, it gives the five
    most likely classes.
    """
    model, paths = split_model(arguments, "IMAGE...")
    # Garbage collection during imports and at exit would take a sixth of the time of a one-image run.
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(gc.freeze)

    from darknetpy.data.video import is_video_name
    from darknetpy.inference.load import load
    from darknetpy.inference.predictor import Predictor

    if save_labels and any(is_video_name(path.name) and not path.is_dir() for path in paths):
        raise click.UsageError("--save-labels works only on image files; for a video, use --json.")
    net = load(*model, **loading)
    if (tile or tile_size or save_labels) and not net.model.is_detector:
        raise DarknetError("a classifier finds no boxes; leave out --tile and --save-labels", net.model.cfg.path)
    _, height, width = net.model.input_shape
    size = (tile_size, max(tile_size * height // width, 1)) if tile_size else (width, height) if tile else None
    predict_and_report(Predictor(net, thresh, nms, size), paths, out, json_target, save_labels)
    if _is_also_darknets_command(arguments):
        from darknetpy.darknet.images import copy_to_predictions

        copy_to_predictions(paths[0], DEFAULT_OUT)


def _is_also_darknets_command(arguments: Sequence[str]) -> bool:
    """Darknet's scripts say `detect CFG WEIGHTS IMAGE` too, and then look for the picture in Darknet's place."""
    from darknetpy.data.images import is_image_name

    ctx = click.get_current_context()
    given = [name for name in ctx.params if ctx.get_parameter_source(name) is ParameterSource.COMMANDLINE]
    is_cfg, image = arguments[0].lower().endswith(".cfg"), Path(arguments[-1])
    return len(given) == 1 and len(arguments) == 3 and is_cfg and image.is_file() and is_image_name(image.name)


def predict_and_report(
    predictor: "Predictor", paths: Sequence[Path], out: Path | None, json_target: str | None, save_labels: bool = False
) -> None:
    from darknetpy.data.datasets.files import LABELS, find_images
    from darknetpy.data.video import is_video_name
    from darknetpy.inference.writers import LabelWriter

    files = [file for path in paths for file in (find_images(path) if path.is_dir() else [path])]
    names, failures, done = predictor.net.names, [], 0
    labels = LabelWriter((out or DEFAULT_OUT) / LABELS, paths, names) if save_labels else None
    out, videos = out or (None if json_target else DEFAULT_OUT), sum(is_video_name(file.name) for file in files)
    if not names:
        say("Classes are shown by number; use --names FILE to show their names")
    unit, kind = ("frame", "file") if videos else ("image", "image")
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
        say(f"Drew {drawn} {kind}{'s' if drawn > 1 else ''} in {out}")
    if labels:
        say(f"Wrote {labels.written} label file(s) in {labels.folder}")
        if labels.existing:
            warn(f"{labels.existing} label file(s) already exist, and are left as they are", labels.folder)
        if clashes := labels.name_clashes:
            cause = "not labelled, because another image has the same name with a different suffix"
            warn(f"{cause}; rename it ({len(clashes)} in all)", clashes[0])
    if failures:
        count = [f"{len(failures)} of {len(files)} {kind}s could not be read"] if len(files) > 1 else []
        raise DarknetError("\n  ".join(count + failures[:MAX_FAILURES_SHOWN]))


def _describe(result: "Result") -> str:
    if len(result.found) > MAX_LISTED:
        return ", ".join(f"{count} {name}" for name, count in Counter(item.name for item in result.found).most_common())
    return ", ".join(f"{item.name} {item.score:.0%}" for item in result.found) or "nothing found"
