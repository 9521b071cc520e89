"""Run one training step and one forward pass of every distinct cfg under a folder, each in a process of its own.

Batches are cut to 2 images (1 if memory is short) or 16 vectors, and sequences to 16 steps.

python benchmarks/stock_cfgs.py FOLDER [--memory GB] [--device cpu]
"""

import logging
import multiprocessing
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import click
import numpy as np

from darknetpy import DarknetError, Trainer
from darknetpy.errors import log
from darknetpy.formats.cfg import Cfg, parse_cfg, read_cfg
from darknetpy.network.model import Model, build_model
from darknetpy.network.network import Network
from darknetpy.system import machine_memory

GIGABYTE = 1 << 30
MAX_TIME_STEPS = 16
COPIES_OF_PARAMETERS = 7  # values, gradients, optimizer state and packed weights


def distinct_cfgs(folder: Path) -> list[Cfg]:
    """Return the cfgs that differ in more than comments, spaces and the order of keys."""
    found: dict[str, Cfg] = {}
    for cfg in map(read_cfg, sorted(folder.rglob("*.cfg"))):
        keys = [(s.name, sorted((e.key, e.value.replace(" ", "")) for e in s.entries())) for s in cfg.sections]
        found.setdefault(repr(keys), cfg)
    return list(found.values())


def small_batch_model(cfg: Cfg, folder: Path, images: int) -> Model:
    """Build the net at its own input size with a small batch and short sequences, adding a loss if it has none."""
    options, net = build_model(cfg).options, cfg.sections[0]
    # Batch norm over only two numbers makes the gradient grow many times over at each step of a sequence.
    net.set("batch", "16" if options.input_shape[1:] == (1, 1) else str(images))
    net.set("subdivisions", "1")
    net.set("time_steps", str(min(options.time_steps, MAX_TIME_STEPS)))
    for section in cfg.sections:
        for key in ("tree", "map"):  # the cfgs name these files by their place in Darknet's own checkout
            if (named := section.get(key)) and (file := next(folder.rglob(Path(named).name), None)):
                section.set(key, str(file))
    model = build_model(cfg)
    return model if model.heads else build_model(parse_cfg(cfg.text() + "[cost]\n", cfg.path))


def gigabytes_needed(model: Model) -> float:
    graph = model.trace(model.options.mini_batch, training=True).graph
    activations = sum(node.output.batch * node.output.shape.size for node in graph.nodes)
    return 4 * (activations + COPIES_OF_PARAMETERS * sum(param.size for param in graph.params())) / GIGABYTE


def exercise(cfg: Cfg, folder: Path, device: str, memory: float) -> tuple[str, str]:
    """Return a verdict and its details."""
    log.setLevel(logging.ERROR)
    try:
        model = small_batch_model(cfg, folder, images=2)
        if gigabytes_needed(model) > memory:
            model = small_batch_model(cfg, folder, images=1)
    except DarknetError as error:
        return "refused", str(error)
    if (needed := gigabytes_needed(model)) > memory:
        return "skipped", f"needs about {needed:.1f} GB"
    start, net, rows = time.perf_counter(), Network(model, device=device), model.options.images_per_update
    x = np.random.default_rng(0).random((rows, *model.input_shape), np.float32)
    try:
        loss = Trainer(net).step(x, [[(0, 0.4, 0.6, 0.3, 0.2)] if model.is_detector else 0] * rows)
    except DarknetError as error:
        return "FAILED", str(error)
    finite = net.store.is_finite() and np.isfinite(net.forward(x)).all()
    return "ok" if finite else "FAILED", f"loss {loss:.4g}, {time.perf_counter() - start:.1f} s"


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--memory", type=float, help="Skip nets that need more gigabytes than this. Default: half of the RAM.")
@click.option("--device", default="cpu")
def main(folder: Path, memory: float | None, device: str) -> None:
    memory = memory or machine_memory() / GIGABYTE / 2
    verdicts: Counter[str] = Counter()
    for cfg in distinct_cfgs(folder):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
            try:
                verdict, details = worker.submit(exercise, cfg, folder.resolve(), device, memory).result()
            except BrokenProcessPool:
                verdict, details = "FAILED", "the process died"
        verdicts[verdict] += 1
        click.echo(f"{verdict:8}{cfg.path.relative_to(folder)!s:52}{details}")
    click.echo(", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()))
    raise SystemExit(1 if verdicts["FAILED"] else 0)


if __name__ == "__main__":
    main()
