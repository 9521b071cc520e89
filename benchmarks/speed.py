"""darknetpy beside its peers, as Markdown tables. Run it on an otherwise idle Linux machine."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import click

HERE = Path(__file__).parent
INFERENCE_PEERS = {"openvino": "OpenVINO", "ort": "ONNX Runtime", "ncnn": "ncnn"}
# Settings that would hold a peer back.
UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "OMP_NUM_THREADS")


def environment(avx2: bool, folder: Path) -> dict[str, str]:
    settings = {name: value for name, value in os.environ.items() if name not in UNSET}
    if avx2:
        subprocess.run(["cc", "-shared", "-fPIC", "-o", folder / "hide.so", HERE / "hide_avx512.c"], check=True)
        settings |= {"LD_PRELOAD": str(folder / "hide.so"), "DARKNETPY_SIMD": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2"}
    return settings


def run(command: list[object], settings: dict[str, str]) -> tuple[float, float]:
    """The milliseconds that a contestant reports, and its process's peak megabytes."""
    with subprocess.Popen([sys.executable, *map(str, command)], env=settings, stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise click.ClickException(f"{command} failed")
    (ms,) = json.loads(output.splitlines()[-1]).values()
    return ms, round(usage.ru_maxrss * 1024 / 1e6)


def measure(cfg: Path, peers: Path, rounds: int, settings: dict[str, str]) -> dict[str, tuple[float, float]]:
    """Each contestant's best milliseconds and its peak memory. They take turns, each in a process of its own."""
    commands = {mode: [peers, cfg, mode] for mode in (*INFERENCE_PEERS, "torch-train")}
    commands |= {mode: [HERE / "ours.py", cfg, mode] for mode in ("forward", "train")}
    commands |= {f"{mode} alone": [HERE / "ours.py", cfg, mode, "1"] for mode in ("forward", "train")}
    results: dict[str, list[tuple[float, float]]] = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            results[name].append(run(command, settings))
    results["frugal"] = [run([HERE / "peers.py", cfg, "torch-train", "--frugal"], settings)]
    click.echo(f"{cfg.stem}: {results}", err=True)
    return {name: min(figures) for name, figures in results.items()}


def print_table(header: list[str], rows: list[list[str]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        click.echo(f"| {' | '.join(row)} |")
    click.echo()


@click.command(help=__doc__)
@click.argument("cfgs", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--avx2", is_flag=True, help="Hide AVX-512 from everyone. Needs a C compiler.")
@click.option("--rounds", default=2, show_default=True, help="Turns that each contestant gets; the best one counts.")
@click.option("--peers", type=Path, default=HERE / "peers.py", help="Another script that times the peers.")
def main(cfgs: tuple[Path, ...], avx2: bool, rounds: int, peers: Path) -> None:
    inference, training = [], []
    with tempfile.TemporaryDirectory() as folder:
        settings = environment(avx2, Path(folder))
        for cfg in cfgs:
            results = measure(cfg, peers, rounds, settings)
            for rows, mode, rivals in ((inference, "forward", INFERENCE_PEERS), (training, "train", ["torch-train"])):
                (ms, megabytes), theirs = results[mode], [results[rival][0] for rival in rivals]
                times = [f"{time:.3g}" if time < 1000 else f"{time:.0f}" for time in (*theirs, ms)]
                scaling = results[f"{mode} alone"][0] / ms
                rows.append([cfg.stem, *times, f"**{min(theirs) / ms:.2f}x**", f"{scaling:.2f}x", f"{megabytes:.0f}"])
            training[-1].append(f"{min(results['torch-train'][1], results['frugal'][1]):.0f}")
    ours = ["darknetpy", "Speed", "All threads over one", "Peak MB"]
    print_table(["Inference, ms", *INFERENCE_PEERS.values(), *ours], inference)
    print_table(["Training, ms an image", "PyTorch", *ours, "PyTorch's peak MB"], training)


if __name__ == "__main__":
    main()
