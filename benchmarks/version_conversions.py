"""Convert each bundled tiny YOLO, with weights, to each other version, and check that it can learn one batch.

python benchmarks/version_conversions.py [--updates N]
"""

from itertools import permutations
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np

import darknetpy
from darknetpy.converters.conversion import Request, convert
from darknetpy.converters.yolo_versions import VERSIONS

TARGETS = [[(0, 0.4, 0.6, 0.3, 0.2)], [(1, 0.5, 0.3, 0.6, 0.5)]]


def losses_after(old: str, new: str, updates: int, folder: Path) -> list[float]:
    darknetpy.load(f"{old}-tiny", "none").save(folder / "old.weights")
    convert(Request(f"{old}-tiny", folder / "old.weights", new), folder)
    cfg = folder / "model.cfg"
    cfg.write_text(cfg.read_text().replace("batch=8", f"batch={len(TARGETS)}"))
    net = darknetpy.load(cfg, folder / "model.weights")
    x = np.random.default_rng(0).random((len(TARGETS), *net.model.input_shape), np.float32)
    trainer = darknetpy.Trainer(net)
    return [trainer.step(x, TARGETS) for _ in range(updates)]


@click.command(help=__doc__)
@click.option("--updates", type=click.IntRange(2), default=10, show_default=True)
def main(updates: int) -> None:
    learned = []
    for old, new in permutations(VERSIONS, 2):
        with TemporaryDirectory() as folder:
            first, *_, last = losses_after(old, new, updates, Path(folder))
        learned.append(last < first)
        click.echo(f"{old}-tiny to {new}: the loss went from {first:.4g} to {last:.4g}")
    click.echo(f"{sum(learned)} of {len(learned)} learned")
    raise SystemExit(not all(learned))


if __name__ == "__main__":
    main()
