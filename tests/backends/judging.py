"""Compares all that a back end computes from a graph with the float64 reference."""

from itertools import count

import numpy as np

from darknetpy.backends.memory import round_up
from darknetpy.backends.reference.store import ReferenceStore
from darknetpy.graph.graph import FLOAT32, Graph, Param, Shape, Tensor
from darknetpy.graph.ops import Activate, Activation, BatchNorm, Bias, Convolution

GUARD = 128  # floats


class Builder:
    """Shorthand for writing graphs."""

    def __init__(self, batch, shape, training):
        self.x = Tensor(batch, Shape(*shape))
        self.graph = Graph(self.x, training=training, input_gradient=training)
        self._numbers = count()

    def param(self, shape, low=-1.0, high=1.0, trainable=True):
        def uniform(rng, shape):
            return rng.uniform(low, high, shape)

        return Param(next(self._numbers), "values", shape, uniform, trainable=trainable)

    def weights(self, *shape, fan_in):
        return self.param(shape, -((3 / fan_in) ** 0.5), (3 / fan_in) ** 0.5)

    def __call__(self, op, *inputs, params=()):
        return self.graph.apply(op, *inputs, params=params)

    def conv(self, x, filters, size=(3, 3), stride=(1, 1), padding=None, dilation=1, groups=1):
        padding = (size[0] // 2, size[1] // 2) if padding is None else padding
        channels = x.shape.c // groups
        weights = self.weights(filters, channels, *size, fan_in=channels * size[0] * size[1])
        return self(Convolution(filters, size, stride, padding, dilation, groups), x, params=[weights])

    def bias(self, x):
        return self(Bias(), x, params=[self.param((x.shape.c,))])

    def batch_norm(self, x, **settings):
        shape = (x.shape.c,)
        rolling = [self.param(shape, trainable=False), self.param(shape, 0.5, 2.0, trainable=False)]
        return self(BatchNorm(momentum=0.3, **settings), x, params=[self.param(shape), self.param(shape), *rolling])

    def activate(self, x, kind):
        return self(Activate(Activation(kind)), x)


def placing_apart(spans):
    """A stand-in for `place_buffers` that leaves a gap around each buffer, and notes its place in `spans`."""

    def place_apart(uses):
        offsets, end = {}, GUARD
        for buffer in dict.fromkeys(buffer for step in uses for buffer in step):
            offsets[buffer] = end
            spans.append(slice(end, end + buffer.floats))
            end += round_up(buffer.floats, GUARD) + GUARD
        return offsets, end

    return place_apart


def run(store, graph, seed):
    """Everything that two passes compute, by name. The second shows that gradients add up."""
    rng = np.random.default_rng(seed)
    for param in graph.params():
        store.write(param, param.init(rng, param.shape).astype(np.float32))
    compiled, results = store.compile(graph), {}
    for _ in range(2):
        x = rng.standard_normal((graph.input.batch, *graph.input.shape), np.float32)
        compiled.forward(x, rng.integers(0, 2**32, len(x), dtype=np.uint32))
        for index, tensor in enumerate(graph.outputs):
            results[f"output {index}"] = compiled.copy_output(tensor)
            np.testing.assert_array_equal(compiled.output(tensor), results[f"output {index}"])
        if graph.training:
            compiled.backward({y: rng.standard_normal((y.batch, *y.shape), np.float32) for y in graph.outputs})
            results["input gradient"] = compiled.input_gradient()
    for param in graph.params():
        results[f"values {param.layer}"] = store.read(param)
        results[f"gradient {param.layer}"] = store.read(param, "gradients")
    return results


def check(ways, build, batch, shape, seed=0, tolerance=1e-4, precision=FLOAT32):
    """`build(builder, x)` returns the outputs. `ways(graph, seed)` gives results, for inference and for training."""
    for training in (False, True):
        builder = Builder(batch, shape, training)
        outputs = build(builder, builder.x)
        graph = builder.graph
        graph.outputs = outputs if isinstance(outputs, list) else [outputs]
        graph.precision = precision
        expected = run(ReferenceStore(graph, np.float64), graph, seed)
        for results in ways(graph, seed):
            for name, wanted in expected.items():
                limit = tolerance * max(np.abs(wanted).max(), 1.0)
                np.testing.assert_allclose(results[name], wanted, rtol=0, atol=limit, err_msg=f"{name}, {training=}")
