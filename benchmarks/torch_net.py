"""Builds a PyTorch module from a cfg, up to the heads' inputs, for the other frameworks to run."""

from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

from darknetpy.formats.cfg import read_cfg
from darknetpy.graph import ops
from darknetpy.graph.graph import Node, Tensor
from darknetpy.network.model import build_model

ACTIVATIONS = {"leaky": lambda: nn.LeakyReLU(0.1, True), "relu": lambda: nn.ReLU(True), "mish": nn.Mish}


class TorchNet(nn.Module):
    """Dropout is left out, in training too."""

    def __init__(self, cfg: Path) -> None:
        super().__init__()
        model = build_model(read_cfg(cfg), quiet=True)
        self.source = model.graph.input
        self.nodes = [node for node in model.graph.nodes if node.layer not in model.heads]
        self.results = [model.single.outputs[index - 1] for index in model.heads]
        biased = {node.inputs[0] for node in self.nodes if isinstance(node.op, ops.Bias)}
        self.parts = nn.ModuleList(_module(node, node.output in biased) for node in self.nodes)

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
        values: dict[Tensor, torch.Tensor] = {self.source: x}
        for node, part in zip(self.nodes, self.parts, strict=True):
            values[node.output] = _apply(node, part, [values[tensor] for tensor in node.inputs])
        return tuple(values[tensor] for tensor in self.results)


def _module(node: Node, bias: bool) -> nn.Module:
    op, x = node.op, node.inputs[0].shape
    match op:
        case ops.Convolution():
            return nn.Conv2d(x.c, op.filters, op.size, op.stride, op.padding, op.dilation, op.groups, bias)
        case ops.Dense():
            return nn.Sequential(nn.Flatten(), nn.Linear(x.size, op.outputs, bias))
        case ops.BatchNorm():
            return nn.BatchNorm2d(x.c)
        case ops.Activate():
            return ACTIVATIONS[op.kind]()
        case ops.Upsample():
            return nn.Upsample(scale_factor=float(op.stride))
        case (
            ops.Bias()
            | ops.Pool(average=False, counts_padding=False)
            | ops.Concat(axis=1)
            | ops.Slice(axis=1)
            | ops.Add()
        ):
            return nn.Identity()
    raise SystemExit(f"this benchmark does not support {type(op).__name__}")


def _apply(node: Node, part: nn.Module, inputs: list[torch.Tensor]) -> torch.Tensor:
    op, x = node.op, inputs[0]
    match op:
        case ops.Pool(size=(2, 2), stride=(1, 1)):
            return functional.max_pool2d(functional.pad(x, (0, 1, 0, 1), value=-1e30), 2, 1)
        case ops.Pool():
            return functional.max_pool2d(x, op.size, op.stride, op.before)
        case ops.Concat():
            return torch.cat(inputs, 1)
        case ops.Slice():
            return x[:, op.start : op.start + op.count]
        case ops.Add():
            return x + inputs[1]
    return part(x)
