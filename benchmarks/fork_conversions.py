"""Convert every stock cfg to each fork and back, and count the outcomes.

FOLDER has a subfolder of cfgs for each fork, named after it. The net must be unchanged after each conversion. If the
graphs are identical, nothing is run. Otherwise both nets run on random weights at a small size. With --darknet, the
cfgs converted for pjreddie are also loaded in that program.

python benchmarks/fork_conversions.py FOLDER [--darknet PROGRAM]
"""

import logging
import re
import subprocess
from collections import Counter
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from darknetpy import DarknetError
from darknetpy.converters.conversion import Conversion, Request, convert, plan
from darknetpy.errors import log
from darknetpy.formats.cfg import parse_cfg
from darknetpy.graph.ops import BatchNorm
from darknetpy.layers.options import Dialect
from darknetpy.network.model import Model, build_model

SMALL = (64, 64)
LAYER_ROW = re.compile(r"^ *(\d+) \w+ .*-> +(\d+) x *(\d+) x *(\d+)", re.MULTILINE)
COMPLAINT = re.compile(r"Unused field.*|.*not recognized.*|Couldn't find.*|Config file error.*")


def structure(model: Model) -> list[object]:
    """Return the graph and the heads' settings. Batch norm variants count as equal, as the weights compensate."""
    numbers = {node.output: number for number, node in enumerate(model.graph.nodes)}
    nodes = [
        (
            "batch norm" if isinstance(node.op, BatchNorm) else node.op,
            [numbers.get(x) for x in node.inputs],
            [(param.name, param.shape) for param in node.params],
        )
        for node in model.graph.nodes
    ]
    keys = ("classes", "anchors", "own_anchors", "new_coords", "side", "sqrt")
    heads = [[getattr(head, key, None) for key in keys] for head in model.detector_heads.values()]
    return [model.input_shape, re.sub(r"error=.*?'\)", "", repr(nodes)), heads]


def write_and_verify(request: Request, conversion: Conversion, to: Path) -> Model:
    """Write the converted cfg, and check that it reads back as the same net."""
    to.write_text(text := conversion.draft.cfg().text())
    for key in ("tree", "map"):
        for name in re.findall(rf"^{key} *= *(.*)", text, re.MULTILINE):
            if (file := Path(request.cfg).with_name(Path(name).name)).is_file():
                to.with_name(file.name).write_bytes(file.read_bytes())
    result = build_model(parse_cfg(text, to), quiet=True)
    if structure(result) != structure(conversion.source):
        with TemporaryDirectory() as out:
            small = SMALL if conversion.source.accepts(*SMALL) else None
            if convert(replace(request, size=small), Path(out))[0].verification is None:
                raise AssertionError("nothing was verified")
    return result


def darknet_complaint(program: str, model: Model, stock: Path) -> str | None:
    """Load the cfg in Darknet, at batch 1 to save memory, and return its first error or differing layer shape."""
    cfg = model.cfg.copy()
    for key in ("batch", "subdivisions"):
        cfg.sections[0].set(key, "1")
    for section in cfg.sections:
        for key in filter(section.get, ("tree", "map")):
            if file := next(stock.rglob(Path(section.get(key) or "").name), None):
                section.set(key, str(file.resolve()))
            else:
                section.remove(key)
    small = model.cfg.path.with_name("loaded.cfg")
    small.write_text(cfg.text())
    run = subprocess.run([program, "ops", str(small)], capture_output=True, text=True, timeout=600, check=False)
    if run.returncode:
        return f"exit status {run.returncode}: {run.stderr[-200:]}"
    for index, width, height, channels in (map(int, row) for row in LAYER_ROW.findall(run.stderr)):
        if model.shapes[index] != (channels, height, width):
            return f"layer {index} is {width}x{height}x{channels} there, and {model.shapes[index]} here"
    return next(iter(COMPLAINT.findall(run.stderr)), None)


def round_trip(cfg: Path, fork: Dialect, folder: Path, program: str | None = None) -> str:
    """Return "converted", or the reason why not."""
    home = next(parent for parent in cfg.parents if parent.name in set(Dialect))
    own, there, back = home.name, folder / "there.cfg", folder / "back.cfg"
    request = Request(cfg, target=fork, dialect=own)
    try:
        conversion = plan(request)
    except DarknetError as error:
        return "refused: " + re.split("[;,]", error.message)[0]
    try:
        result = write_and_verify(request, conversion, there)
        request = Request(there, target=own)
        write_and_verify(request, plan(request), back)
    except DarknetError as error:
        return f"FAILED: {error}"
    if program and fork is Dialect.PJREDDIE and (complaint := darknet_complaint(program, result, home.parent)):
        return f"FAILED in {program}: {complaint}"
    return "converted"


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--darknet", "program", help="pjreddie's program, such as Debian's darknet.")
def main(folder: Path, program: str | None) -> None:
    log.setLevel(logging.ERROR)
    counts = {fork: Counter[str]() for fork in Dialect}
    for cfg in sorted(folder.glob("*/**/*.cfg")):
        for fork in Dialect:
            with TemporaryDirectory() as scratch:
                verdict = round_trip(cfg, fork, Path(scratch), program)
            counts[fork][verdict] += 1
            click.echo(f"{cfg.relative_to(folder)!s:52}{fork:10}{verdict}")
    for fork, verdicts in counts.items():
        click.echo(f"\nTo {fork}")
        for verdict, count in verdicts.most_common():
            click.echo(f"{count:5} {verdict}")
    raise SystemExit(any(verdict.startswith("FAILED") for verdicts in counts.values() for verdict in verdicts))


if __name__ == "__main__":
    main()
