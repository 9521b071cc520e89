from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING

import click

from darknetpy.cli.messages import show, show_table
from darknetpy.cli.options import Number
from darknetpy.errors import DarknetError

if TYPE_CHECKING:
    from darknetpy.formats.dump_differences import Comparison, Difference

DIFFERENT = 1


@click.command(short_help="Compare two raw float32 files, or two dumps.")
@click.argument("a", type=click.Path(path_type=Path))
@click.argument("b", type=click.Path(path_type=Path))
@click.option(
    "--rtol",
    type=Number(0),
    default=1e-4,
    show_default=True,
    metavar="R",
    help="Relative tolerance, as a fraction of the tensor's largest magnitude.",
)
@click.option("--atol", type=Number(0), default=0.0, show_default=True, metavar="D", help="Absolute tolerance.")
@click.option("--per-value", is_flag=True, help="Make --rtol relative to each pair of values, not to the whole tensor.")
def diff(a: Path, b: Path, rtol: float, atol: float, per_value: bool) -> None:
    """Compare A and B, which are two raw float32 files or two folders written by `darknetpy dump`.

    The exit status is 1 if they differ. A NaN, unequal sizes, or a tensor that is in only one dump counts as a
    difference.
    """
    from darknetpy.formats.dump import count_values
    from darknetpy.formats.dump_differences import Tolerance, compare_dumps, compare_files

    for path, other in ((a, b), (b, a)):
        if not path.exists():
            raise DarknetError("no such file or folder; check the path", path)
        if path.is_dir() and other.is_file():
            count_values(other)  # raises a more helpful error if the file is a zipped dump
            raise click.UsageError(f"{path} is a folder and {other} is a file; give two files or two dump folders.")
    tolerance = Tolerance(rtol, atol, per_value)
    if a.is_dir():
        results = compare_dumps(a, b, tolerance)
        _show_dumps(results)
    else:
        results = [compare_files(a, b, tolerance)]
        _show_one(results[0])
    if any(result.differs for result in results):
        click.get_current_context().exit(DIFFERENT)


def _show_one(result: "Comparison") -> None:
    if result.mismatch:
        show(result.mismatch[0].upper() + result.mismatch[1:])
        return
    show(f"{result.differing:,} of {prod(result.entry.shape):,} values differ")
    if result.first_not_finite:
        show(f"NaN or infinite: {result.not_finite:,}, the first {_position(result, result.first_not_finite)}")
    for name, difference in (("absolute", result.absolute), ("relative", result.relative)):
        show(
            f"Largest {name} difference: "
            + (f"{difference.size:.3g} {_position(result, difference)}" if difference else "0")
        )


def _position(result: "Comparison", difference: "Difference") -> str:
    return f"at {result.where(difference)}, {difference.a:.9g} against {difference.b:.9g}"


def _show_dumps(results: Sequence["Comparison"]) -> None:

    header = ("Tensor", "Section", "Values", "Differ", "Absolute", "At", "Relative", "At", "")
    show_table(header, map(_row, results), left=(0, 1, 5, 7, 8))
    different = [result for result in results if result.differs]
    values = sum(prod(result.entry.shape) for result in results if not result.mismatch)
    count = sum(result.differing for result in results)
    show(f"\n{len(different)} of {len(results)} tensors and {count:,} of {values:,} compared values differ")
    if different:
        file, _, layer, section = different[0].entry
        show("The first to diverge is " + (file if layer is None else f"layer {layer} [{section}], in {file}"))
        _show_one(different[0])


def _row(result: "Comparison") -> list[str]:
    row = [result.entry.file, str(result.entry.section or ""), f"{prod(result.entry.shape):,}"]
    if result.mismatch:
        return [*row, "", "", "", "", "", result.mismatch]
    row.append(f"{result.differing:,}")
    for difference in (result.absolute, result.relative):
        row += [f"{difference.size:.1e}", str(result.where(difference))] if difference else ["0", ""]
    return [*row, f"{result.not_finite:,} NaN or infinite" if result.not_finite else ""]
