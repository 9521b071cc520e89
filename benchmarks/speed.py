"""Compare darknetpy's speed with other frameworks, as Markdown tables. Run it on an otherwise idle Linux machine."""

import json
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import click
from timing import run_python

HERE = Path(__file__).parent
PEERS = {
    "forward": {"openvino": "OpenVINO", "ort": "ONNX Runtime", "ncnn": "ncnn"},
    "train": {"torch-train": "PyTorch"},
}
TITLES = {"forward": "Inference, ms", "train": "Training, ms per image"}
UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "OMP_NUM_THREADS")  # these would slow the other frameworks


class Result(NamedTuple):
    ms: float
    peak_mb: int


def environment(avx2: bool, folder: Path) -> dict[str, str]:
    settings = {name: value for name, value in os.environ.items() if name not in UNSET}
    if avx2:
        subprocess.run(["cc", "-shared", "-fPIC", "-o", folder / "hide.so", HERE / "hide_avx512.c"], check=True)
        settings |= {"LD_PRELOAD": str(folder / "hide.so"), "DARKNETPY_SIMD": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2"}
    return settings


@dataclass(frozen=True)
class Comparison:
    peers: Path
    rounds: int
    settings: dict[str, str]

    def run(self, *command: object) -> Result:
        output, peak_mb = run_python(*command, env=self.settings)
        (ms,) = json.loads(output.splitlines()[-1]).values()
        return Result(ms, peak_mb)

    def row(self, cfg: Path, mode: str) -> list[str]:
        """Time each framework in its own process, once per round, and keep its best time."""
        commands = [(self.peers, cfg, peer) for peer in PEERS[mode]]
        commands += [(HERE / "ours.py", cfg, mode), (HERE / "ours.py", cfg, mode, 1)]
        rounds = [[self.run(*command) for command in commands] for _ in range(self.rounds)]
        click.echo(f"{cfg.stem} {mode}: {[[result.ms for result in results] for results in rounds]}", err=True)
        *theirs, ours, one_thread = map(min, zip(*rounds, strict=True))
        times = [f"{ms:.3g}" if ms < 1000 else f"{ms:.0f}" for ms, _ in (*theirs, ours)]
        ratios = f"**{min(theirs).ms / ours.ms:.2f}x**", f"{one_thread.ms / ours.ms:.2f}x"
        row = [cfg.stem, *times, *ratios, f"{ours.peak_mb}"]
        if mode == "train":
            frugal = self.run(HERE / "peers.py", cfg, "torch-train", "--frugal")
            row.append(f"{min(theirs[0].peak_mb, frugal.peak_mb)}")
        return row

    def print_table(self, cfgs: tuple[Path, ...], mode: str) -> None:
        header = [TITLES[mode], *PEERS[mode].values(), "darknetpy", "Speed", "All threads over one", "Peak MB"]
        header += ["PyTorch's peak MB"] if mode == "train" else []
        for row in (header, ["---"] * len(header), *[self.row(cfg, mode) for cfg in cfgs]):
            click.echo(f"| {' | '.join(row)} |")
        click.echo()


@click.command(help=__doc__)
@click.argument("cfgs", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--avx2", is_flag=True, help="Hide AVX-512 from every framework. Needs a C compiler.")
@click.option("--only", type=click.Choice(list(PEERS)), help="Print only this table.")
@click.option("--rounds", default=2, show_default=True, help="How many times to time each framework.")
@click.option("--peers", type=Path, default=HERE / "peers.py", help="Another script that times the other frameworks.")
def main(cfgs: tuple[Path, ...], avx2: bool, only: str | None, rounds: int, peers: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        comparison = Comparison(peers, rounds, environment(avx2, Path(folder)))
        for mode in [only] if only else PEERS:
            comparison.print_table(cfgs, mode)


if __name__ == "__main__":
    main()
