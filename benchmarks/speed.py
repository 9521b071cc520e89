"""Compare darknetpy's speed with other frameworks, as Markdown tables. Run it on an otherwise idle Linux machine."""

import json
import os
import subprocess
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click
from timing import run_python

HERE = Path(__file__).parent
FLOAT32_PEERS = {"forward": ["openvino", "ort", "ncnn"], "train": ["torch-train", "torch-train-compile"]}
FASTER_PEERS = {
    "forward": ["openvino-default", "openvino-int8"],
    "train": ["torch-train-bf16", "torch-train-bf16-compile"],
}
TITLES = {"forward": "Inference, ms", "train": "Training, ms per image"}
UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "OMP_NUM_THREADS")  # these would slow the other frameworks


class Result(NamedTuple):
    ms: float
    peak_mb: float


def environment(avx2: bool, folder: Path) -> dict[str, str]:
    settings = {name: value for name, value in os.environ.items() if name not in UNSET}
    if avx2:
        subprocess.run(["cc", "-shared", "-fPIC", "-o", folder / "hide.so", HERE / "hide_avx512.c"], check=True)
        settings |= {"LD_PRELOAD": str(folder / "hide.so"), "DARKNETPY_SIMD": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2"}
    return settings


@dataclass(frozen=True)
class Comparison:
    rounds: int
    settings: dict[str, str]
    skipped: tuple[str, ...]
    baseline: Path | None

    def run(self, script: str, *arguments: object, **settings: str) -> Result:
        output, peak_mb = run_python(HERE / script, *arguments, env=self.settings | settings)
        (ms,) = json.loads(output.splitlines()[-1]).values()
        return Result(ms, peak_mb)

    def results(self, cfg: Path, mode: str) -> dict[str, Result]:
        """Time each framework in its own process, once per round, and keep its best time and memory."""
        peers = [peer for peer in FLOAT32_PEERS[mode] + FASTER_PEERS[mode] if not peer.startswith(self.skipped)]
        trials = {peer: partial(self.run, "peers.py", cfg, peer) for peer in peers}
        if self.baseline:
            trials["baseline"] = partial(self.run, "ours.py", cfg, mode, PYTHONPATH=str(self.baseline))
        trials["float32"] = partial(self.run, "ours.py", cfg, mode)
        trials["mixed"] = partial(self.run, "ours.py", cfg, mode, "mixed")
        rounds = [{name: trial() for name, trial in trials.items()} for _ in range(self.rounds)]
        click.echo(f"{cfg.stem} {mode}: { ({name: [each[name].ms for each in rounds] for name in trials}) }", err=True)
        return {
            name: Result(min(each[name].ms for each in rounds), min(each[name].peak_mb for each in rounds))
            for name in trials
        }

    def row(self, cfg: Path, mode: str) -> dict[str, str]:
        results = self.results(cfg, mode)
        row = {TITLES[mode]: cfg.stem} | {name: f"{ms:.{3 if ms < 1000 else 4}g}" for name, (ms, _) in results.items()}
        for title, (ours, others) in ratios(mode).items():
            if times := [results[name].ms for name in others if name in results]:
                row[title] = f"**{min(times) / results[ours].ms:.2f}x**"
        row["Peak MB, float32 / mixed"] = f"{results['float32'].peak_mb} / {results['mixed'].peak_mb}"
        if "torch-train" in results:
            frugal = self.run("peers.py", cfg, "torch-train", "--frugal")
            row["PyTorch's peak MB"] = f"{min(results['torch-train'].peak_mb, frugal.peak_mb)}"
        return row

    def print_table(self, cfgs: tuple[Path, ...], mode: str) -> None:
        rows = [self.row(cfg, mode) for cfg in cfgs]
        for cells in (rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)):
            click.echo(f"| {' | '.join(cells)} |")
        click.echo()


def ratios(mode: str) -> dict[str, tuple[str, list[str]]]:
    """Return each speed-up's title, with our precision and the others whose best time it is compared with."""
    mixed = {f"mixed over {peer}": ("mixed", [peer]) for peer in FASTER_PEERS[mode]}
    if mode == "train":
        mixed = {"mixed over the best peer": ("mixed", FLOAT32_PEERS[mode] + FASTER_PEERS[mode])}
    earlier = {f"{precision} over the baseline": (precision, ["baseline"]) for precision in ("float32", "mixed")}
    return {"float32 over the best float32 peer": ("float32", FLOAT32_PEERS[mode]), **mixed, **earlier}


@click.command(help=__doc__)
@click.argument("cfgs", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--avx2", is_flag=True, help="Hide AVX-512, and with it bfloat16, from all. Needs a C compiler.")
@click.option("--only", type=click.Choice(list(TITLES)), help="Print only this table.")
@click.option("--rounds", default=2, show_default=True, help="How many times to time each framework.")
@click.option("--skip", multiple=True, metavar="PREFIX", help="Leave out the peers whose names start with this.")
@click.option("--baseline", type=click.Path(exists=True, path_type=Path), help="Also time this checkout of darknetpy.")
def main(
    cfgs: tuple[Path, ...], avx2: bool, only: str | None, rounds: int, skip: tuple[str, ...], baseline: Path | None
) -> None:
    skipped = (*skip, "torch-train-bf16") if avx2 else skip
    with tempfile.TemporaryDirectory() as folder:
        comparison = Comparison(rounds, environment(avx2, Path(folder)), skipped, baseline)
        click.echo("With only AVX2:\n" if avx2 else "With all that this processor has:\n")
        for mode in [only] if only else TITLES:
            comparison.print_table(cfgs, mode)


if __name__ == "__main__":
    main()
