"""Class hierarchies (YOLO9000's WordTree), and finding the `tree` and `map` files that a cfg names."""

import os
from pathlib import Path

import numpy as np

from darknetpy.formats.tree import Tree, read_tree
from darknetpy.graph.graph import Shape, Tensor
from darknetpy.graph.ops import Unavailable
from darknetpy.layers.base import Context
from darknetpy.layers.options import Source


def find_file(source: Source, key: str, name: str) -> Path | None:
    """Find a file in the working directory, as Darknet does, or else beside the cfg or one folder above it."""
    path, folder = Path(name), source.path.parent
    for candidate in (path, folder / path, folder / ".." / path, folder / path.name):
        if os.path.isfile(candidate):  # noqa: PTH113 - Path.is_file raises on a name that is too long
            return candidate.absolute()
    source.warn(key, not_found(key, name))
    return None


def not_found(key: str, name: str) -> str:
    return f"the {key} file {name!r} was not found; correct the path, or put the file beside the cfg"


def load_tree(source: Source, name: str) -> Tree | None:
    path = find_file(source, "tree", name) if name else None
    return read_tree(path) if path else None


def without_tree(context: Context, name: str, shape: Shape) -> Tensor:
    error = context.error("tree", not_found("tree", name))
    return context.graph.apply(Unavailable(shape, error.message, error.where), context.input)


def check_tree_size(context: Context, tree: Tree, classes: int) -> None:
    if len(tree.parents) != classes:
        raise context.error(
            "tree", f"the tree has {len(tree.parents)} entries and the net {classes} classes; make them equal"
        )


def path_probabilities(tree: Tree, conditional: np.ndarray) -> np.ndarray:
    """Return each node's absolute probability: the product of the conditional ones from its root down to it."""
    products = conditional.copy()
    for nodes, parents in tree.levels:
        products[:, nodes] *= products[:, parents]
    return products


def path_targets(tree: Tree, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Propagate the targets up the tree, so that each node's is at least the sum of its children's.

    Also return a mask of the nodes whose softmax group holds a target, since only those get a gradient.
    """
    from_children = np.zeros_like(targets)
    for nodes, parents in reversed(tree.levels):
        np.add.at(from_children.T, parents, np.maximum(targets.T[nodes], from_children.T[nodes]))
    raised = np.maximum(targets, from_children)
    on_path = np.logical_or.reduceat(raised > 0, tree.group_starts, axis=1)
    return raised, on_path.repeat(tree.group_sizes, axis=1)
