from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from darknetpy.cli.detect import DEFAULT_OUT, out_option
from darknetpy.cli.json_files import STANDARD_OUTPUT, write_json
from darknetpy.cli.messages import say, show, show_table
from darknetpy.cli.options import dialect_option, json_option, overrides_option
from darknetpy.errors import DarknetError

if TYPE_CHECKING:
    from darknetpy.data.datasets.dataset import Dataset
    from darknetpy.errors import Problem

SHEET = "label-sheet.jpg"
MAX_PER_KIND = 20
MAX_CLASSES = 200


@click.command(short_help="Check a cfg and a dataset for problems before training.")
@click.argument("cfg", metavar="[CFG]")
@click.argument("data", required=False, type=click.Path(path_type=Path), metavar="DATA")
@overrides_option
@out_option
@json_option
@dialect_option
def check(
    cfg: str,
    data: Path | None,
    overrides: dict[str, str],
    out: Path | None,
    json_target: str | None,
    dialect: str | None,
) -> None:
    """Check the dataset DATA, and CFG or else the default model, for problems, without training.

    Lists every error and warning, counts the labels, and draws some images with their labels. The exit status is 1 if
    there is an error that would stop training, and 0 otherwise.
    """
    from darknetpy.training.recipe import check

    findings = check.check(cfg, data, overrides=overrides, dialect=dialect)
    report = findings.as_json()
    if json_target:
        write_json(json_target, report)
    if json_target != STANDARD_OUTPUT:
        _show_counts(report)
        _show_problems(findings.problems)
    if findings.dataset and (out or not json_target):
        _draw_sheet(findings.dataset, (out or DEFAULT_OUT) / SHEET)
    if errors := [problem for problem in findings.problems if problem.is_error]:
        raise DarknetError(f"{len(errors)} error(s) would stop training; the first is {errors[0].message}")


def _show_counts(report: dict[str, Any]) -> None:

    if not (splits := report["splits"]):
        return
    unit = "boxes" if "boxes" in report["classes"][0] else "images"
    rows = [[row["name"], *map(str, (*row["splits"].values(), row[unit]))] for row in report["classes"][:MAX_CLASSES]]
    totals = ["boxes", "dropped_boxes", "images", "background_images"] if unit == "boxes" else ["images"]
    for key in filter(report.get, totals):
        rows.append([f"({key.replace('_', ' ')})", *(str(part[key]) for part in (*splits.values(), report))])
    show_table(["class", *splits, "all"], rows)
    if len(report["classes"]) > MAX_CLASSES:
        show(f"These are the first {MAX_CLASSES} classes; --json lists all")
    if grid := report["grid"]:
        small, median, large = grid["box_sides"]
        show(
            f"\nThe finest grid is {grid['columns']}x{grid['rows']}, with cells of {grid['cell']:.0f} input pixels. "
            f"The median box side is {median:.0f} pixels, and 90% are from {small:.0f} to {large:.0f}.\n"
            f"{grid['under_a_cell']:.0%} of the boxes are smaller than a cell, and "
            f"{grid['sharing_a_cell']:.0%} share a cell."
            + (f" Their mean IoU with the anchors is {grid['anchor_iou']:.2f}." if grid["anchor_iou"] else "")
        )
    if report["changes"]:
        show("\n  ".join(["\ntrain would change its copy of the cfg:", *report["changes"]]))
    show("")


def _show_problems(problems: Sequence["Problem"]) -> None:
    kinds = defaultdict(list)
    for problem in sorted(problems, key=lambda problem: not problem.is_error):
        kinds[problem.kind].append(problem)
    for repeats in kinds.values():
        for problem in repeats[:MAX_PER_KIND]:
            show(f"{'Error' if problem.is_error else 'Warning'}: {problem.message}")
        if len(repeats) > MAX_PER_KIND:
            show(f"  ... {len(repeats)} of this kind in all; --json lists each")
    errors = sum(problem.is_error for problem in problems)
    show(f"{errors} error(s) and {len(problems) - errors} warning(s)" if problems else "No problems found")


def _draw_sheet(dataset: "Dataset", path: Path) -> None:
    from darknetpy.data.drawing import label_sheet, save_image
    from darknetpy.data.output_tag import free_output_path

    if sheet := label_sheet(dataset.split("all"), dataset.names):
        save_image(sheet, path := free_output_path(path))
        say(f"Drew some images with their labels in {path}")
