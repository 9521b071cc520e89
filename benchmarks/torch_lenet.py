"""The recipe of cfg/lenet5.cfg in PyTorch: torch_lenet.py IDX_FOLDER EPOCHS. Prints the last top-1 as JSON."""

import json
import math
import sys
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

from darknetpy.data.datasets.holdout import MAX_HELD_OUT
from darknetpy.data.datasets.layouts.idx import find_idx_files
from darknetpy.formats.cfg import read_cfg
from darknetpy.formats.idx import read_idx

CFG = Path(__file__).parent.parent / "cfg" / "lenet5.cfg"
BATCH, LEARNING_RATE, WARM_UP, TEST_BATCH = 32, 0.003, 100, 500


class Subsampling(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.scales = nn.Parameter(torch.empty(channels, 1, 1).uniform_(-(1.2**0.5), 1.2**0.5))
        self.biases = nn.Parameter(torch.zeros(channels, 1, 1))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.addcmul(self.biases, functional.avg_pool2d(x, 2), self.scales)


class LinkedConvolution(nn.Conv2d):
    def __init__(self) -> None:
        super().__init__(6, 16, 5)
        rows = read_cfg(CFG).sections[3].get("connections").split(",")
        self.mask = torch.tensor([[float(str(c) in row.split()) for c in range(6)] for row in rows])[:, :, None, None]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return functional.conv2d(x, self.weight * self.mask, self.bias)


def lenet() -> nn.Module:
    layers = nn.Conv2d(1, 6, 5), Subsampling(6), LinkedConvolution(), Subsampling(16), nn.Conv2d(16, 120, 5)
    net = nn.Sequential(*(part for layer in layers for part in (layer, nn.Tanh())))
    net.extend([nn.Flatten(), nn.Linear(120, 10), nn.Tanh()])
    for layer in net:
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
    return net


def read_split(files: dict[str, Path]) -> tuple[torch.Tensor, torch.Tensor]:
    images = torch.tensor(read_idx(files["images"], (3,)))[:, None]
    return functional.pad(images, (2,) * 4) / 127.5 - 1, torch.tensor(read_idx(files["labels"], (1,))).long()


@torch.inference_mode()
def classify(net: nn.Module, x: torch.Tensor) -> torch.Tensor:
    return torch.cat([net(images).argmax(1) for images in x.split(TEST_BATCH)])


def main(folder: Path, epochs: int) -> None:
    torch.manual_seed(0)
    files, net = find_idx_files(sorted(folder.iterdir())), lenet()
    (x, labels), (test_x, test_labels) = read_split(files["train"]), read_split(files["test"])
    x, valid_x, labels = x[:-MAX_HELD_OUT], x[-MAX_HELD_OUT:], labels[:-MAX_HELD_OUT]
    targets, steps = 1.6 * functional.one_hot(labels) - 0.8, epochs * math.ceil(len(x) / BATCH)
    optimizer = torch.optim.Adam(net.parameters(), LEARNING_RATE, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / WARM_UP, 0.5 + 0.5 * math.cos(math.pi * step / steps))
    )
    for _ in range(epochs):
        for batch in torch.randperm(len(x)).split(BATCH):
            optimizer.zero_grad()
            functional.mse_loss(net(x[batch]), targets[batch]).backward()
            optimizer.step()
            schedule.step()
        classify(net, valid_x)  # darknetpy validates after each epoch too
    found = classify(net, test_x)
    print(json.dumps({"top1": (found == test_labels).sum().item() / len(found)}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
