"""Compare GPU training with eager PyTorch on cuDNN, in float32 and in mixed precision (TF32), as a Markdown table."""

from pathlib import Path

import click
import numpy as np
import torch
from ours import random_targets, sgd_net
from timing import milliseconds
from torch_net import TorchNet

from darknetpy import Trainer

STEPS_PER_CALL = 5  # so that one step's copies can overlap the step before


def ours(cfg: Path, device: str, x: np.ndarray, seconds: float, precision: str) -> float:
    net = sgd_net(cfg, batch=len(x), device=device, precision=precision)
    trainer, targets = Trainer(net), random_targets(np.random.default_rng(0), net.model.classes, len(x))

    def steps() -> None:
        for _ in range(STEPS_PER_CALL):
            trainer.step(x, targets)
        net.store.read(net.model.graph.params()[0])  # waits for the GPU

    return milliseconds(steps, seconds) / STEPS_PER_CALL


def theirs(cfg: Path, device: str, x: np.ndarray, seconds: float, layout: torch.memory_format) -> float:
    """Time PyTorch. Its images come from pinned memory, and its loss is just the outputs' mean square."""
    net, batch = TorchNet(cfg).to(device, memory_format=layout), torch.from_numpy(x).contiguous(memory_format=layout)
    batch = batch.pin_memory() if device != "cpu" else batch
    optimizer = torch.optim.SGD(net.parameters(), lr=1e-5, momentum=0.9, weight_decay=5e-4, fused=True)

    def steps() -> None:
        for _ in range(STEPS_PER_CALL):
            optimizer.zero_grad()
            loss = sum(y.square().mean() for y in net(batch.to(device, non_blocking=True)))
            loss.backward()
            optimizer.step()
        loss.item()  # waits for the GPU

    return milliseconds(steps, seconds) / STEPS_PER_CALL


@click.command(help=__doc__)
@click.argument("cfg", type=click.Path(exists=True, path_type=Path))
@click.option("--batch", default=64, show_default=True)
@click.option("--device", default="cuda", show_default=True)
@click.option("--seconds", default=10.0, show_default=True, help="How long to time each framework.")
def main(cfg: Path, batch: int, device: str, seconds: float) -> None:
    net = sgd_net(cfg, device=device)
    if device != "cpu" and not torch.cuda.is_available():
        raise click.ClickException(f"PyTorch {torch.__version__} cannot use the GPU; install a build for CUDA")
    x = np.random.default_rng(0).random((batch, *net.model.input_shape), np.float32)
    click.echo(f"{cfg.stem} at batch {batch}, {net.store.layout}, PyTorch {torch.__version__}\n")
    click.echo("| ms per step | PyTorch | darknetpy | Speed |\n|---|---|---|---|")
    torch.backends.cudnn.benchmark = True
    for name, tf32 in {"float32": False, "mixed": True}.items():
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = tf32
        own = ours(cfg, device, x, seconds, name)
        peer = min(theirs(cfg, device, x, seconds, layout) for layout in (torch.contiguous_format, torch.channels_last))
        torch.cuda.empty_cache()
        click.echo(f"| {name} | {peer:.1f} | {own:.1f} | **{peer / own:.2f}x** |")


if __name__ == "__main__":
    main()
