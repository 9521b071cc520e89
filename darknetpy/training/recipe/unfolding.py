"""Prepares an imported net for training. Exporters fold batch norm into the weights, and it is put back here."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np

from darknetpy.data.datasets.sample import Sample
from darknetpy.data.loader import Loader, LoaderResources
from darknetpy.graph.graph import Node
from darknetpy.graph.ops import BatchNorm, Convolution
from darknetpy.network.inputs import reader_of
from darknetpy.network.model import Model
from darknetpy.network.network import Network
from darknetpy.system import usable_cores
from darknetpy.training.batches import augmentation_of

# Adam's steps have one size whatever the weights', so that all layers learn alike only if their weights are alike.
WEIGHT_DEVIATION = 0.25
BATCH, BATCHES = 4, 8


def folded_norms(net: Network) -> list[Node]:
    """Return the batch norms that are as an import writes them: without statistics, and with scales just over 1."""

    def is_folded(node: Node) -> bool:
        scales, _, mean, variance = map(net.store.read, node.params)
        return bool((scales > 1).all() and not mean.any() and (variance == 1).all())

    return [node for node in net.model.graph.nodes if isinstance(node.op, BatchNorm) and is_folded(node)]


def first_batches(model: Model, samples: Sequence[Sample]) -> Iterator[np.ndarray]:
    """Yield a few mini-batches like those of training. They are the same on every rank and with every seed."""
    shape, resources = model.input_shape, LoaderResources(0, usable_cores(), False)
    crop = model.options.train_crop if model.is_detector else 0
    with Loader(
        samples,
        augmentation_of(model),
        shape=shape,
        batch=BATCH,
        classes=model.classes,
        seed=0,
        reader=reader_of(model),
        resources=resources,
    ) as loader:
        yield from islice(loader.first_inputs((crop, crop) if crop else shape[1:]), BATCHES)


def put_back_batch_norm(net: Network, mini_batches: Iterable[np.ndarray]) -> None:
    """Measure their statistics on these inputs, and choose scales and biases that leave the outputs as they are."""
    store, folded, program = net.store, {node.params for node in folded_norms(net)}, None
    moments: dict[Node, list[np.ndarray]] = {}
    for x in mini_batches:
        if program is None:
            graph = net.model.trace(len(x), *x.shape[2:]).graph
            makers = {node.output: node for node in graph.nodes if isinstance(node.op, Convolution)}
            moments = {node: [] for node in graph.nodes if node.params in folded and node.inputs[0] in makers}
            graph.outputs += [node.inputs[0] for node in moments]
            program = store.compile(graph)
        program.forward(x, None)
        for node, found in moments.items():
            y = program.output(node.inputs[0]).transpose(0, 2, 3, 1)
            y = y.reshape(-1, y.shape[-1])
            found.append(np.array([mean := y.mean(axis=0), np.square(y - mean).mean(axis=0)], np.float64))
    for node, found in moments.items():
        means, variances = np.swapaxes(found, 0, 1)
        _rescale(net, makers[node.inputs[0]], node, means.mean(axis=0), variances.mean(axis=0) + means.var(axis=0))


def _rescale(net: Network, convolution: Node, norm: Node, mean: np.ndarray, variance: np.ndarray) -> None:
    store, epsilon = net.store, BatchNorm().inner_epsilon
    weights, (scales, biases) = store.read(convolution.params[0]), map(store.read, norm.params[:2])
    factor = WEIGHT_DEVIATION / np.sqrt(np.square(weights).mean(axis=(1, 2, 3), dtype=np.float64)).clip(1e-8)
    gain, variance = scales / (1 + epsilon) ** 0.5, variance * factor**2
    arrays = gain * np.sqrt(variance + epsilon) / factor, biases + gain * mean, mean * factor, variance
    for param, values in zip((*convolution.params, *norm.params), ((weights.T * factor).T, *arrays), strict=True):
        store.write(param, values.astype(np.float32))
