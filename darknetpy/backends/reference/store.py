"""The reference back end, which runs a graph one NumPy rule at a time, at any float precision."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from numpy.typing import DTypeLike

from darknetpy.backends import muon
from darknetpy.backends.base import OnLayer
from darknetpy.backends.memory import arrange
from darknetpy.backends.reference.rules import RULES, Backward, Call
from darknetpy.backends.updates import MIN_EPSILON, STEPPED_ARENAS, Arena, Method, Update
from darknetpy.graph.graph import Graph, Param, Tensor


class ReferenceStore:
    layout = "reference"

    def __init__(self, graph: Graph, dtype: DTypeLike = np.float32) -> None:
        self.dtype = np.dtype(dtype)
        self.spans, _, size = arrange({param: param.size for param in graph.params()}, alignment=1)
        self._arenas: dict[Arena, np.ndarray] = defaultdict(lambda: np.zeros(size, self.dtype))

    def view(self, param: Param, arena: Arena = "values") -> np.ndarray:
        return self._arenas[arena][self.spans[param]].reshape(param.shape)

    def read(self, param: Param, arena: Arena = "values") -> np.ndarray:
        return self.view(param, arena).copy()

    def write(self, param: Param, array: np.ndarray, arena: Arena = "values", rows: range | None = None) -> None:
        start, values = param.as_rows(array, rows)
        self.view(param, arena).reshape(-1)[start : start + values.size] = values.ravel()

    def compile(self, graph: Graph) -> "ReferenceProgram":
        return ReferenceProgram(self, graph)

    @np.errstate(all="ignore")
    def update(self, rule: Update) -> None:
        for param in self.spans:
            if param.trainable and param.layer >= rule.frozen_layers:
                value, g = self.view(param), self.view(param, "gradients")
                g[...] = rule.scale * g + rule.decay * param.decay * (np.sign(value) if rule.l1 else value)
                value -= 0 if param.uses_muon else self._step(rule, param, g)
        for block in muon.blocks_of(self.spans, rule.frozen_layers):
            self._muon_step(rule, block)
        self._arenas["gradients"].fill(0)

    def _muon_step(self, rule: Update, block: muon.Block) -> None:
        value, g, m = (
            self.view(block.param, arena).reshape(-1, block.depth)[block.first : block.first + block.filters]
            for arena in STEPPED_ARENAS[:3]
        )
        m[...] = rule.mu * m + g
        u = rule.mu * m + g
        u /= np.sqrt(np.linalg.norm(u @ u.T) + muon.MIN_NORM)
        for _ in range(muon.ITERATIONS):
            gram = u @ u.T
            u = muon.A * u + (muon.B * gram + muon.C * gram @ gram) @ u
        value -= rule.muon_lr * block.lr_mult * u

    def _step(self, rule: Update, param: Param, g: np.ndarray) -> np.ndarray:
        method, lr, mu, epsilon = rule.method, rule.lr * param.lr_mult, rule.mu, max(rule.epsilon, MIN_EPSILON)
        if "squares" in method.state_arenas:
            s = self.view(param, "squares")
            s[...] = s + g**2 if method is Method.ADAGRAD else rule.rho * s + (1 - rule.rho) * g**2
        if "momentum" not in method.state_arenas:
            return lr * g / (np.sqrt(s) + epsilon)
        m = self.view(param, "momentum")
        if method is Method.DARKNET:
            m[...] = mu * m + g
            return lr * m
        if method is Method.ADADELTA:
            d = g * np.sqrt((m + epsilon) / (s + epsilon))
            m[...] = mu * m + (1 - mu) * d**2
            return lr * d
        if method is Method.ADAM:
            m[...] = mu * m + (1 - mu) * g
            return lr * m / (np.sqrt(s) + epsilon)
        m[...] = mu * m + lr * g
        return lr * g + mu * m if method is Method.NESTEROV else m

    def map_gradients(self, span: slice) -> np.ndarray:
        return self._arenas["gradients"][span]

    def unmap_gradients(self) -> None:
        pass

    def gradient_norm(self) -> float:
        return float(np.linalg.norm(self._arenas["gradients"].astype(np.float64)))

    def lerp(self, target: Arena, source: Arena, weight: float) -> None:
        old, new = self._arenas[target], self._arenas[source]
        old[...] = new if weight == 1 else np.where(old == new, new, (1 - weight) * old + weight * new)

    def is_finite(self) -> bool:
        return bool(np.isfinite(self._arenas["values"]).all())


class ReferenceProgram:
    """As on the other back ends, overflow raises no warning, because callers check the results."""

    def __init__(self, store: ReferenceStore, graph: Graph) -> None:
        self._store = store
        self._graph = graph
        self._differentiable = graph.differentiable() if graph.training or graph.input_gradient else set()
        self._values: dict[Tensor, np.ndarray] = {}
        self._backwards: dict[Tensor, Backward] = {}
        self._gradients: dict[Tensor, np.ndarray] = {}

    @np.errstate(all="ignore")
    def forward(self, x: np.ndarray, seeds: np.ndarray | None = None) -> None:
        graph, dtype = self._graph, self._store.dtype
        seeds = np.zeros(len(x), np.uint32) if seeds is None else seeds
        values = {graph.input: np.asarray(x, dtype)}
        self._backwards = {}
        for node in graph.nodes:
            params = [self._store.view(param) for param in node.params]
            call = Call([values[tensor] for tensor in node.inputs], params, graph.training, seeds)
            output, backward = RULES[type(node.op)](node.op, call)
            values[node.output] = output.astype(dtype, copy=False)
            if node.output in self._differentiable:
                self._backwards[node.output] = backward
        self._values = {tensor: values[tensor] for tensor in graph.outputs}

    def output(self, tensor: Tensor) -> np.ndarray:
        return self._values[tensor]

    def copy_output(self, tensor: Tensor) -> np.ndarray:
        return self._values[tensor].copy(order="C")

    @np.errstate(all="ignore")
    def backward(self, gradients: Mapping[Tensor, np.ndarray], on_layer: OnLayer | None = None) -> None:
        pending = {tensor: dy for tensor, dy in gradients.items() if tensor in self._differentiable}
        for node in reversed(self._graph.nodes):
            backward = self._backwards.pop(node.output, None)
            if backward is None or node.output not in pending:
                continue
            results = backward(pending.pop(node.output).astype(self._store.dtype, copy=False))
            for tensor, dx in zip(node.inputs, results, strict=False):
                if dx is not None and tensor in self._differentiable:
                    pending[tensor] = pending[tensor] + dx if tensor in pending else dx
            for param, gradient in zip(node.params, results[len(node.inputs) :], strict=True):
                if gradient is not None and param.trainable:
                    self._store.view(param, "gradients")[...] += gradient
            if on_layer:
                on_layer(node.layer)
        self._gradients = pending

    def input_gradient(self) -> np.ndarray:
        x = self._graph.input
        return self._gradients.get(x, np.zeros(x.nchw, self._store.dtype))
