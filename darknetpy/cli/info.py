import os
from pathlib import Path
from typing import Any

import click

from darknetpy.cli.json_files import STANDARD_OUTPUT, write_json
from darknetpy.cli.messages import say, show, show_table
from darknetpy.cli.options import dialect_option, json_option
from darknetpy.data.output_tag import is_replaceable, numbered_paths

DEFAULT_CHART = Path("learning-rate.png")


def _chart_path(ctx: click.Context, param: click.Parameter, name: str | None) -> Path | None:
    """Return where --plot writes. It replaces a file only if the user named it and darknetpy drew it."""
    if name == "":
        return next(path for path in numbered_paths(DEFAULT_CHART) if not os.path.lexists(path))
    if name is not None and not name.lower().endswith(".png"):
        raise click.BadParameter(f"{name!r} is not a .png file; name one, or put --plot after CFG and WEIGHTS.")
    if name is not None and not is_replaceable(Path(name)):
        raise click.BadParameter(f"{name!r} exists and is not marked as drawn by darknetpy; name a new file.")
    return None if name is None else Path(name)


@click.command(short_help="List a net's layers, with shapes, parameters, FLOPs and memory.")
@click.argument("cfg")
@click.argument("weights", required=False, type=click.Path(path_type=Path))
@click.option(
    "--plot",
    is_flag=False,
    flag_value="",
    callback=_chart_path,
    metavar="[FILE.png]",
    help=f"Plot the learning-rate schedule.  [default: {DEFAULT_CHART}]",
)
@click.option("--solver", type=click.Path(path_type=Path), metavar="FILE", help="Plot this Caffe solver's schedule.")
@json_option
@dialect_option
def info(
    cfg: str, weights: Path | None, plot: Path | None, solver: Path | None, json_target: str | None, dialect: str | None
) -> None:
    """List the layers of CFG, and check that WEIGHTS match it, without loading the net.

    CFG is a cfg file, an ONNX file, a run folder or the name of a bundled cfg.
    """
    if solver and not plot:
        raise click.UsageError("--solver changes only the schedule, which --plot shows; add --plot.")

    from darknetpy.formats.cfg import read_cfg
    from darknetpy.network.model import build_model
    from darknetpy.network.model_files import find_cfg
    from darknetpy.network.summary import summarize
    from darknetpy.zoo.imports import imported
    from darknetpy.zoo.pretrained import weights_file

    model = build_model(read_cfg(find_cfg(imported(cfg))), dialect)
    summary = summarize(model, weights and weights_file(model, weights))
    if json_target:
        write_json(json_target, summary)
    if json_target != STANDARD_OUTPUT:
        _show_summary(summary)
    if plot:
        from darknetpy.training.run.charts import plot_schedule

        plot_schedule(plot, cfg, solver, dialect)
        say(f"Drew the learning rate in {plot}")


def _show_summary(summary: dict[str, Any]) -> None:
    from darknetpy.network.memory import size_text

    def numbers(part: dict[str, Any]) -> list[str]:
        parameters, flops = part["parameters"], part["flops"]
        return [f"{parameters:,}" if parameters else "", f"{flops / 1e6:,.1f}" if flops else ""]

    rows = [
        [str(n), row["type"], row["settings"], _shape(row["output"]), *numbers(row), size_text(row["output_bytes"])]
        for n, row in enumerate(summary["layers"])
    ]
    footer = ["", "total", "", "", *numbers(summary), size_text(sum(row["output_bytes"] for row in summary["layers"]))]
    show_table(["#", "layer", "", "output", "parameters", "MFLOPs", "memory"], rows, footer, left=(1, 2))

    work = f"{summary['flops'] / 1e9:.3f} GFLOPs per image"
    show(f"\nInput {_shape(summary['input'])}, {summary['classes']} classes, {work}")
    show(
        f"Weights take {size_text(summary['weights_bytes'])}; training on {summary['mini_batch']} images at a time "
        f"takes about {size_text(summary['training_bytes'])} of memory"
    )
    if file := summary.get("weights"):
        contents = "the whole net"
        if file["layers"] < len(summary["layers"]):
            contents = f"a backbone of {file['layers']} layers, which train can start from"
        show(f"{file['path']} holds {contents}: version {file['version']}, {file['seen']:,} images seen")


def _shape(shape: list[int]) -> str:
    return "x".join(map(str, reversed(shape)))
