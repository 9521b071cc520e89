import atexit
import gc
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from darknetpy.cli.json_files import STANDARD_OUTPUT
from darknetpy.cli.options import (
    Number,
    check_json_target,
    json_option,
    names_option,
    net_options,
    precision_option,
    size_option,
    split_model,
)
from darknetpy.errors import DarknetError

DEFAULT_OUT = Path("predictions")  # dataset scans skip folders of this name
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
    help=f"Folder for the output images.  [default: {DEFAULT_OUT}; with JSON or a window, none are saved]",
)


@click.command(short_help="Run a detector or a classifier on images, videos and cameras.")
@click.argument("arguments", nargs=-1, required=True, metavar="MODEL SOURCE...")
@names_option
@thresh_option
@click.option(
    "--nms",
    type=Number(0, 1),
    metavar="T",
    help="IoU limit of non-maximum suppression in each class; 0 turns it off.  [default: the model's, or 0.45]",
)
@click.option("--tile", is_flag=True, help="Also run on overlapping tiles of a large image, to find small objects.")
@click.option(
    "--tile-size",
    type=click.IntRange(MIN_TILE_SIZE),
    metavar="N",
    help="Tile width in image pixels; implies --tile.  [default: the net's input width]",
)
@click.option("--classes", metavar="NAME,...", help="Keep only these classes, given by name or by number.")
@click.option("--max-detections", type=click.IntRange(1), metavar="N", help="Keep only each image's best N detections.")
@click.option("--track", is_flag=True, help="Give each object in a video an id that it keeps from frame to frame.")
@click.option(
    "--count-line",
    "lines",
    multiple=True,
    metavar="X1,Y1,X2,Y2",
    help="Count the objects that cross this line, in pixels. It may be repeated, and implies --track.",
)
@click.option(
    "--count-zone", "zones", multiple=True, metavar="X1,Y1,X2,Y2,X3,Y3...", help="Likewise, count those in a polygon."
)
@click.option(
    "--counts", type=click.Path(readable=False, path_type=Path), metavar="FILE", help="Write the counts to FILE as CSV."
)
@click.option("--save-labels", is_flag=True, help="Save the images and their detections as a dataset, in --out.")
@click.option("--save-crops", is_flag=True, help="Save each detection as an image, in crops/ under --out.")
@click.option("--show", is_flag=True, help="Show the results in a window.")
@out_option
@json_option
@click.option(
    "--json-lines",
    metavar="FILE",
    callback=check_json_target,
    help="Append each result as a line of JSON, as soon as it is known. Give - for standard output.",
)
@size_option
@precision_option()
@net_options
def detect(
    arguments: Sequence[str],
    thresh: float | None,
    nms: float | None,
    tile: bool,
    tile_size: int | None,
    classes: str | None,
    max_detections: int | None,
    track: bool,
    lines: Sequence[str],
    zones: Sequence[str],
    counts: Path | None,
    save_labels: bool,
    save_crops: bool,
    show: bool,
    out: Path | None,
    json_target: str | None,
    json_lines: str | None,
    **loading: Any,
) -> None:
    """Run MODEL on images, videos, cameras or streams.

    MODEL is a run folder, an ONNX file, a pretrained model such as yolov4-tiny, or two arguments: CFG WEIGHTS.
    SOURCE is an image, a video, a folder of either, a .txt file of paths, a camera's number such as 0, or an rtsp:// or
    http:// address. Ctrl-C ends a camera or a stream.

    Prints the detections, and saves a copy of each file with the boxes drawn on it. For a classifier, it gives the five
    most likely classes.
    """
    model, paths = split_model(arguments, "IMAGE...")
    targets = [os.path.realpath(target) for target in (json_target, json_lines, counts) if target]
    if len(set(targets)) < len(targets):
        raise click.UsageError("--json, --json-lines and --counts cannot write to the same place; give each its own.")
    if counts and not (lines or zones):
        raise click.UsageError("--counts has nothing to count; add --count-line or --count-zone.")
    if str(counts) == STANDARD_OUTPUT:
        raise click.UsageError("The counts are printed anyway; give --counts a file's name, or leave it out.")
    # Garbage collection during imports and at exit would take a sixth of the time of a one-image run.
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(gc.freeze)

    from darknetpy.cli.detect_outputs import Outputs, predict_and_report
    from darknetpy.inference.load import load
    from darknetpy.inference.predictor import Predictor
    from darknetpy.inference.sources import source_of
    from darknetpy.inference.tracking import Tracking

    net, is_darknets = load(*model, **loading), _is_also_darknets_command(arguments)
    if is_darknets and not net.names:
        from darknetpy.darknet.models import coco_data_names

        net.names = coco_data_names(net.model)
    if (save_labels or save_crops) and not net.model.is_detector:
        raise DarknetError("a classifier finds no boxes; leave out --save-labels and --save-crops", net.model.cfg.path)
    wanted = None if classes is None else [classes] if classes in net.names else classes.split(",")
    predictor = Predictor.of(net, thresh, nms, tile_size or tile, wanted, max_detections)
    draws = bool(out or not (json_target or json_lines or show))
    outputs = Outputs(out or DEFAULT_OUT, draws, json_target, json_lines, save_labels, save_crops, show, counts)
    tracking = Tracking.if_wanted(predictor, track, lines, zones)
    drawn = predict_and_report(predictor, list(map(source_of, arguments[-len(paths) :])), outputs, tracking)
    if is_darknets and drawn and drawn.suffix == ".jpg":
        from darknetpy.darknet.images import copy_to_predictions

        copy_to_predictions(drawn)


def _is_also_darknets_command(arguments: Sequence[str]) -> bool:
    """Darknet's scripts say `detect CFG WEIGHTS IMAGE` too, and then look for the picture in Darknet's place."""
    from darknetpy.data.images import is_image_name

    ctx = click.get_current_context()
    given = [name for name in ctx.params if ctx.get_parameter_source(name) is ParameterSource.COMMANDLINE]
    is_cfg, image = arguments[0].lower().endswith(".cfg"), Path(arguments[-1])
    return len(given) == 1 and len(arguments) == 3 and is_cfg and image.is_file() and is_image_name(image.name)
