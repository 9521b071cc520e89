"""Builds a PyTorch module from a cfg, up to the heads' inputs, for the other frameworks to run."""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

from darknetpy.formats.cfg import read_cfg
from darknetpy.graph import ops
from darknetpy.graph.graph import Node
from darknetpy.network.model import build_model

ACTIVATIONS = {"leaky": lambda: nn.LeakyReLU(0.1, True), "relu": lambda: nn.ReLU(True), "mish": nn.Mish}


class TorchNet(nn.Module):
    """Dropout is left out, in training too, and so is the scaling of the input."""

    def __init__(self, cfg: Path) -> None:
        super().__init__()
        model = build_model(read_cfg(cfg), quiet=True)
        self.source = model.graph.input
        self.nodes = [node for node in model.graph.nodes if node.layer not in model.heads]
        self.results = [model.single.outputs[index - 1] for index in model.heads]
        biased = {node.inputs[0] for node in self.nodes if isinstance(node.op, ops.Bias)}
        self.parts = nn.ModuleList(_module(node, node.output in biased) for node in self.nodes)
        # Tensors are numbered, because torch.compile cannot trace a dictionary that has them as keys.
        numbers = {tensor: n for n, tensor in enumerate([self.source, *(node.output for node in self.nodes)])}
        self.steps = [(_function(node), [numbers[tensor] for tensor in node.inputs]) for node in self.nodes]
        self.returned = [numbers[tensor] for tensor in self.results]

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
        values = [x]
        for (function, inputs), part in zip(self.steps, self.parts, strict=True):
            values.append((part if function is None else function)(*[values[number] for number in inputs]))
        return tuple(values[number] for number in self.returned)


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
            | ops.PadAndScale(padding=0)
            | ops.Pool(average=False, counts_padding=False)
            | ops.Concat(axis=1)
            | ops.Slice(axis=1)
            | ops.Add()
        ):
            return nn.Identity()
    raise SystemExit(f"this benchmark does not support {type(op).__name__}")


def _function(node: Node) -> Callable[..., torch.Tensor] | None:
    """Return the function that computes the node, or None if its module does."""
    match node.op:
        case ops.Pool(size=(2, 2), stride=(1, 1)):
            return lambda x: functional.max_pool2d(functional.pad(x, (0, 1, 0, 1), value=-1e30), 2, 1)
        case ops.Pool(size=size, stride=stride, before=before):
            return lambda x: functional.max_pool2d(x, size, stride, before)
        case ops.Concat():
            return lambda *inputs: torch.cat(inputs, 1)
        case ops.Slice(start=start, count=count):
            return lambda x: x[:, start : start + count]
        case ops.Add():
            return torch.add
    return None
