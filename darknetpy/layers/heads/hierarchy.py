"""Classes that form a tree, and the files beside a cfg that describe classes."""

import os
from pathlib import Path

import numpy as np

from darknetpy.formats.tree import Tree, read_tree
from darknetpy.graph.graph import Shape, Tensor
from darknetpy.graph.ops import Unavailable
from darknetpy.layers.base import Context
from darknetpy.layers.options import Source


def find_file(source: Source, key: str, name: str) -> Path | None:
    """Darknet looks only in the working directory, which is mostly the one above the cfg's folder."""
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
    return context.graph.apply(Unavailable(shape, str(error)), context.input)


def check_tree_size(context: Context, tree: Tree, classes: int) -> None:
    if len(tree.parents) != classes:
        raise context.error(
            "tree", f"the tree has {len(tree.parents)} entries and the net {classes} classes; make them equal"
        )


def path_probabilities(tree: Tree, conditional: np.ndarray) -> np.ndarray:
    """For each row and node, the product of the values from the node up to its root."""
    products = conditional.copy()
    for nodes, parents in tree.levels:
        products[:, nodes] *= products[:, parents]
    return products


def path_targets(tree: Tree, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows with each node's target raised to the sum of its children's, and the nodes of groups with a target."""
    from_children = np.zeros_like(targets)
    for nodes, parents in reversed(tree.levels):
        np.add.at(from_children.T, parents, np.maximum(targets.T[nodes], from_children.T[nodes]))
    raised = np.maximum(targets, from_children)
    on_path = np.logical_or.reduceat(raised > 0, tree.group_starts, axis=1)
    return raised, on_path.repeat(tree.group_sizes, axis=1)
