"""[softmax]: class probabilities and their cross-entropy."""

from dataclasses import replace

import numpy as np

from darknetpy.formats.tree import Tree
from darknetpy.graph import ops
from darknetpy.graph.graph import Shape, Tensor
from darknetpy.layers.base import Context, register
from darknetpy.layers.heads.base import Head, LossContext
from darknetpy.layers.heads.hierarchy import check_tree_size, load_tree, path_targets, without_tree
from darknetpy.layers.heads.targets import Targets, dense_targets
from darknetpy.layers.net import NetOptions
from darknetpy.layers.options import Source, option


@register("softmax", "soft")
class Softmax(Head):
    """Turns the flattened input into probabilities, and trains them by cross-entropy."""

    takes_vector = True
    refused = {"spatial": 0}

    groups: int = option(1, "Split the input into this many groups, each with its own softmax", minimum=1)
    temperature: float = option(1.0, "Divides the input; the gradient ignores it", minimum=1e-6)
    noloss: bool = option(False, "Compute no loss, and leave that to a later layer")
    tree: str = option("", "Class hierarchy: a file of `name parent` lines; adjacent siblings share a softmax")
    hierarchy: Tree | None = None

    def resolve(self, source: Source, net: NetOptions) -> "Softmax":
        return replace(self, hierarchy=load_tree(source, self.tree))

    def forward(self, context: Context) -> Tensor:
        size = context.input.shape.size
        shape = Shape(size, 1, 1)
        if self.hierarchy:
            check_tree_size(context, self.hierarchy, size)
            sizes, blocks = self.hierarchy.group_sizes, 1
        elif self.tree:
            return without_tree(context, self.tree, shape)
        elif size % self.groups:
            raise context.error("groups", f"{size} inputs do not split into {self.groups} equal groups; use a divisor")
        else:
            sizes, blocks = (size // self.groups,), self.groups
        op = ops.Softmax(shape, sizes, blocks=blocks, temperature=self.temperature)
        return context.graph.apply(op, context.input)

    def _loss(self, output: np.ndarray, targets: Targets, context: LossContext) -> tuple[float, np.ndarray]:
        if self.noloss:
            return 0.0, np.zeros_like(output)
        probabilities, expected = output.reshape(len(output), -1), dense_targets(targets, output)
        if self.hierarchy:
            expected, on_path = path_targets(self.hierarchy, expected)
            gradient = (probabilities - expected) * on_path
        else:
            gradient = probabilities - expected
        return cross_entropy(expected, probabilities), gradient.reshape(output.shape)


def cross_entropy(targets: np.ndarray, probabilities: np.ndarray) -> float:
    """Return the summed cross-entropy. It stays finite if a probability underflows, so NaN means divergence."""
    logs = np.log(np.maximum(probabilities, np.finfo(np.float32).tiny))
    return -float((targets * logs).sum(dtype=np.float64))
