"""Time LeNet-5 on a folder of IDX files: `darknetpy train`, then the same recipe in PyTorch, each as a process."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
from speed import environment

import darknetpy


def timed(*arguments: object, **settings: str) -> tuple[float, str]:
    start, env = time.perf_counter(), environment(False, Path()) | settings
    done = subprocess.run([sys.executable, *map(str, arguments)], env=env, check=True, capture_output=True, text=True)
    return time.perf_counter() - start, done.stdout


def ours(data: Path, epochs: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as run:
        seconds, _ = timed("-m", "darknetpy", "train", "lenet5", data, "--epochs", epochs, "--out", run)
        net = darknetpy.load(run, Path(run, "last.weights"))
        return seconds, darknetpy.evaluate(net, data, "test").top1


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.option("--epochs", default=10, show_default=True)
@click.option("--alone", is_flag=True, help="Leave PyTorch out.")
def main(data: Path, epochs: int, alone: bool) -> None:
    ours(data, 1)  # fills the kernel cache
    seconds, top1 = ours(data, epochs)
    click.echo(f"darknetpy: {top1:.2%} in {seconds:.1f} s")
    if not alone:
        theirs, output = timed(Path(__file__).with_name("torch_lenet.py"), data, epochs)
        click.echo(f"PyTorch: {json.loads(output)['top1']:.2%} in {theirs:.1f} s, {theirs / seconds:.2f} times as long")


if __name__ == "__main__":
    main()
