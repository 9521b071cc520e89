from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from darknetpy.cli.messages import show
from darknetpy.cli.options import WEIGHTS_SUFFIXES, Number, names_option, net_options, parse_size
from darknetpy.converters.onnx_form import LAYOUTS, OnnxForm
from darknetpy.errors import DarknetError
from darknetpy.zoo.catalog import is_onnx

if TYPE_CHECKING:
    from darknetpy.converters.report import Report

TARGETS = ("pjreddie", "alexeyab", "hank-ai", "yolov1", "yolov2", "yolov3", "yolov4", "onnx", "darknetpy")
EDITS = ("classes", "size", "layers", "fold")
HEADINGS = {
    "inference": "Changes that affect inference:",
    "training": "Changes that affect only training:",
    "nothing": "Changes that affect nothing:",
}


def _means(ctx: click.Context, param: click.Parameter, text: str | None) -> tuple[float, ...]:
    return () if text is None else tuple(Number().convert(item, param, ctx) for item in text.split(","))


@click.command(short_help="Convert a model: between Darknet forks or YOLO versions, from Caffe, or to and from ONNX.")
@click.argument("cfg")
@click.argument("weights", required=False, type=click.Path(path_type=Path))
@click.option(
    "--to",
    "target",
    type=click.Choice(TARGETS, case_sensitive=False),
    help="A Darknet fork, a YOLO version or onnx. To import an ONNX or Caffe model, give --to darknetpy.",
)
@click.option("--out", required=True, type=click.Path(path_type=Path), metavar="DIR", help="The output folder.")
@click.option("--classes", type=click.IntRange(1, 1 << 20), metavar="N", help="Resize the heads for N classes.")
@click.option("--size", callback=parse_size, metavar="WxH", help="Change the input size.")
@click.option("--layers", type=click.IntRange(1), metavar="N", help="Keep the first N layers, like `darknet partial`.")
@click.option("--fold-batchnorm", "fold", is_flag=True, help="Fold batch norm into the weights.")
@click.option(
    "--nms", is_flag=True, help="ONNX: take an 8-bit image of any size, and give the final boxes in its pixels."
)
@click.option(
    "--layout",
    type=click.Choice(LAYOUTS, case_sensitive=False),
    help="ONNX: give the output and the metadata that the clients of this model expect.",
)
@click.option(
    "--int8",
    type=click.Path(path_type=Path),
    metavar="DATA",
    help="ONNX: quantise to 8 bits on this dataset, and print the score before and after.",
)
@click.option(
    "--as-of",
    type=click.DateTime(["%Y-%m-%d"]),
    metavar="YYYY-MM-DD",
    help="Read an old cfg as Darknet did on this date. --dialect selects the fork.",
)
@names_option
@click.option("--scale", type=Number(0, min_open=True), metavar="S", help="Caffe: multiply the 0-255 pixels by S.")
@click.option("--mean", callback=_means, metavar="M,M,M", help="Caffe: subtract these means before --scale.")
@click.option("--bgr", is_flag=True, help="Caffe: the net expects BGR channel order, not RGB.")
@net_options
def convert(
    cfg: str,
    weights: Path | None,
    target: str | None,
    out: Path,
    nms: bool,
    layout: str | None,
    int8: Path | None,
    as_of: datetime | None,
    scale: float | None,
    mean: tuple[float, ...],
    bgr: bool,
    **options: Any,
) -> None:
    """Convert or edit a model, and verify the result against the original.

    CFG is a cfg file, a run folder or the name of a bundled cfg, and WEIGHTS is its weights file. The command writes
    model.cfg and model.weights, or model.onnx, and never overwrites a file. The name of a pretrained model brings its
    published weights, unless WEIGHTS is 'none'.

    \b
    Examples:
      darknetpy convert net.cfg net.weights --to pjreddie --out converted
      darknetpy convert net.cfg net.weights --classes 3 --size 608x352 --out edited
      darknetpy convert my-detector --to onnx --nms --out exported
      darknetpy convert net.prototxt net.caffemodel --to darknetpy --out imported
    """
    from darknetpy.converters import conversion

    try:
        (form := OnnxForm(nms, layout, int8)).check(target)
    except DarknetError as error:
        raise click.UsageError(f"{error}.") from None
    has_edits = any(options[name] for name in EDITS)
    if cfg.lower().endswith((*WEIGHTS_SUFFIXES, ".caffemodel")):
        raise click.UsageError(f"{cfg} is a weights file; give the file that describes the net first.")
    if target == "darknetpy":
        if cfg.lower().endswith(".cfg") or Path(cfg).is_dir():
            raise click.UsageError("--to darknetpy imports; give NET.onnx, or NET.prototxt and NET.caffemodel.")
        if has_edits or as_of or options["dialect"] or options["names"]:
            raise click.UsageError("--to darknetpy takes no edits, names or dialect; import, then convert the result.")
        if not is_onnx(cfg):
            report, files = conversion.import_caffe(Path(cfg), weights, out, scale=scale, mean=mean, bgr=bgr)
        elif weights or scale or mean or bgr:
            raise click.UsageError("An ONNX file takes no weights, --scale, --mean or --bgr; edit the cfg afterwards.")
        else:
            report, files = conversion.convert(conversion.Request(cfg, target=target), out)
    else:
        if cfg.lower().endswith(".prototxt") or scale or mean or bgr:
            raise click.UsageError("A prototxt, --scale, --mean and --bgr go with --to darknetpy; import first.")
        if not (target or has_edits):
            raise click.UsageError("Give --to, or an edit: --classes, --size, --layers or --fold-batchnorm.")
        if as_of and not options["dialect"]:
            raise click.UsageError("--as-of needs --dialect, to say which fork of Darknet the date refers to.")
        request = conversion.Request(cfg, weights, target, as_of=as_of.date() if as_of else None, form=form, **options)
        report, files = conversion.convert(request, out)
    _show_report(report)
    show(f"Wrote {', '.join(map(str, files))}")


def _show_report(report: "Report") -> None:
    for affects, heading in HEADINGS.items():
        lines_of: dict[str, list[int]] = {}
        for change in report.changes:
            if change.affects == affects:
                lines_of.setdefault(change.text, []).extend([change.line] if change.line else [])
        if lines_of:
            show(heading)
        for text, lines in sorted(lines_of.items(), key=lambda item: item[1][:1]):
            where = f"{'lines' if len(lines) > 1 else 'line'} {', '.join(map(str, lines))}"
            show(f"  {text} ({where})" if lines else f"  {text}")
    for note in report.notes:
        show(note)
    if verification := report.verification:
        show(f"Verified: {verification.compared} match (largest relative difference {verification.difference:.2g})")
    else:
        show("Not verified, because this conversion is meant to change the outputs")
