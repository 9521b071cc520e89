"""`Network` gives a model its memory: a store of parameters, and a compiled program for each input size in use."""

import copy
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any, Self

import numpy as np

from darknetpy.backends import create_store
from darknetpy.backends.base import OnLayer
from darknetpy.backends.updates import Arena
from darknetpy.errors import DarknetError, log
from darknetpy.formats.weights import ALEXEYAB_VERSION, PJREDDIE_VERSION, Header, open_weights
from darknetpy.graph.graph import PRECISIONS, Graph, Param, Tensor
from darknetpy.graph.ops import BatchNorm
from darknetpy.layers.heads.base import Candidates, Head, LossContext
from darknetpy.layers.heads.targets import Targets
from darknetpy.layers.options import Dialect
from darknetpy.locks import fork_safe_lock
from darknetpy.network.compiled import Compiled
from darknetpy.network.model import Model
from darknetpy.network.overview import overview_of
from darknetpy.network.weights import initialize, match, read_parameters, write_parameters

CACHED_PROGRAMS = 6


class Network:
    """A network that can run, train and be saved. Threads may share it, and a copy or pickle is independent of it."""

    def __init__(
        self,
        model: Model,
        weights: str | Path | None = None,
        *,
        names: Sequence[str] = (),
        device: str = "cpu",
        threads: int | None = None,
        precision: str | None = None,
        seed: int = 0,
    ) -> None:
        """Without a `precision`, the cfg's is used."""
        if precision not in (None, *PRECISIONS):
            raise DarknetError(f"precision must be {' or '.join(PRECISIONS)}, not {precision!r}")
        self.model, self._precision = model, precision
        self.names = tuple(names)  # empty if they are not known
        self.run_folder: Path | None = None  # the run that trained the weights, if `load` found it
        self.seen = 0  # images trained on
        self._header = Header(PJREDDIE_VERSION if model.options.dialect is Dialect.PJREDDIE else ALEXEYAB_VERSION)
        self._device, self._threads = device, threads
        supplied = set() if weights is None else _params_in_file(model, Path(weights))
        self._allocate()
        initialize(model, self.store, seed, skip=supplied)
        if weights is not None:
            self.load_weights(weights)

    def _allocate(self) -> None:
        self.store = create_store(self._device, self.model.graph, self._threads)
        self._compiled: OrderedDict[tuple[int, ...], Compiled] = OrderedDict()
        self.lock = fork_safe_lock()  # Passes share buffers and rearrange weights, so hold this even to read the store.

    def __getstate__(self) -> tuple[dict[str, Any], list[np.ndarray]]:
        """Stores and programs hold raw addresses, so pickle only the parameters' values."""
        with self.lock:
            fields = {name: value for name, value in vars(self).items() if name not in ("store", "_compiled", "lock")}
            return fields, [self.store.read(param) for param in self.model.graph.params()]

    def __setstate__(self, state: tuple[dict[str, Any], list[np.ndarray]]) -> None:
        fields, arrays = state
        vars(self).update(fields)
        self._allocate()
        for param, values in zip(self.model.graph.params(), arrays, strict=True):
            self.store.write(param, values)

    def __copy__(self) -> Self:
        return copy.deepcopy(self)

    def load_weights(
        self, path: str | Path, partial: bool = False, same_classes: Mapping[int, int] | None = None
    ) -> None:
        """Read a .weights file. With `partial`, it may be a backbone, or come from a network with other classes."""
        model, file = self.model, open_weights(Path(path))
        contents = match(model, file, partial)
        skipped = {index for index, layer in enumerate(model.layers) if partial and layer.dontload}
        with self.lock:
            read_parameters(model, self.store, file, contents, skipped, same_classes)
            if contents.classes:
                if same_classes is None:  # A caller that matches the classes says how they start.
                    counts = f"{contents.classes} classes, not {model.classes}"
                    log.info(f"{path} was trained for {counts}; their scores start anew, and all else is kept")
            elif (loaded := len(contents.layers)) < len(model.layers):
                log.info(f"{path} is a backbone: loaded the first {loaded} of {len(model.layers)} layers")
            else:
                self._header, self.seen = file.header, file.header.seen

    def save(self, path: str | Path) -> None:
        """Write a .weights file."""
        with self.lock:
            write_parameters(self.model, self.store, Path(path), self._header.after(self.seen))

    def forward(self, x: np.ndarray) -> np.ndarray:
        """Return the last layer's output for a float32 NCHW batch. Colour images are RGB, with values from 0 to 1."""
        with self.lock:
            compiled = self._run(x, training=False)
            y = compiled.program.copy_output(compiled.trace.outputs[-1])
        return y.reshape(len(y), -1) if self.model.has_flat_output else y

    def run_heads(self, x: np.ndarray) -> list[np.ndarray]:
        """Return a copy of each head's output, as an NCHW array in the back end's memory order."""
        with self.lock:
            compiled = self._run(x, training=False)
            return [
                compiled.program.output(compiled.trace.outputs[index]).copy(order="K") for index in self.model.heads
            ]

    def candidates(self, x: np.ndarray, thresh: float, limit: int | None = None) -> Iterator[Candidates]:
        """Yield each image's boxes before NMS, in fractions of the input. Each head gives at most its best `limit`."""
        views = [self._decoded(x, thresh, limit)]
        if overview := overview_of(self.model, *x.shape[2:]):
            views.append(map(overview.large_ones, self._decoded(overview.of(x), thresh, limit)))
        return map(Candidates.joined, zip(*views, strict=True))

    def _decoded(self, x: np.ndarray, thresh: float, limit: int | None) -> Iterator[Candidates]:
        outputs, heads = dict(zip(self.model.heads, self.run_heads(x), strict=True)), self.model.detector_heads.items()
        for image in range(len(x)):
            own, size = slice(image, image + 1), (x.shape[2], x.shape[3])
            yield Candidates.joined(head.decode(outputs[index][own], size, thresh, limit) for index, head in heads)

    def accumulate_gradients(
        self,
        x: np.ndarray,
        targets: Targets,
        rng: np.random.Generator,
        on_layer: OnLayer | None = None,
        offset: int = 0,
    ) -> float:
        """Add one mini-batch's gradients to the store's. Return the cost, summed over the images.

        The cost is the mean of the heads' costs, as in Darknet, plus each cost that has a loss weight, as in Caffe.
        `offset` is the number of images that come before `x` in this step.
        The caller holds `lock` until it has applied the gradients and advanced `seen`.
        """
        compiled = self._run(x, training=True, rng=rng, offset=offset)
        trace, program = compiled.trace, compiled.program
        _, height, width = trace.graph.input.shape
        options = self.model.options
        seen = self.seen + offset + len(x)
        context = LossContext(seen, (height, width), rng, options.mini_batch * options.subdivisions)
        costs, weighted, gradients = [], 0.0, dict[Tensor, np.ndarray]()
        on_host = (index for index in self.model.losses if trace.outputs[index] not in compiled.own_losses)
        outputs = {index: program.output(trace.outputs[index]) for index in on_host}
        for index, cost, gradient in _losses(self.model, outputs, targets, context):
            y, layer = trace.outputs[index], self.model.layers[index]
            if layer.loss_weight is None:
                costs.append(cost)
            else:
                weighted, gradient = weighted + layer.loss_weight * cost, layer.loss_weight * gradient
            if y in compiled.differentiable:
                gradients[y] = gradients[y] + gradient if y in gradients else gradient
        costs += compiled.backward(gradients, targets, on_layer)
        return sum(costs) / max(len(costs), 1) + weighted

    def estimate_statistics(self, mini_batches: Iterable[np.ndarray]) -> None:
        """Replace batch norm's rolling means and variances by their averages over these inputs.

        The rolling values lag the weights by about a hundred mini-batches, which spoils early scores.
        Layers that were frozen in the last step keep their statistics, and so do all layers if an input fails.
        """
        zero_weight: dict[Param, float] = {}  # weight of the zero start in each running average, for bias correction
        final: dict[Param, np.ndarray] = {}
        rng = np.random.default_rng(0)
        with self.lock:
            try:
                for x in map(self._as_batch, mini_batches):
                    compiled = self._compile_at(x.shape, self.seen // self.model.options.images_per_update - 1)
                    for param, decay in running_average_decays(compiled.trace.graph).items():
                        if param not in zero_weight:
                            final[param] = self.store.read(param)
                            self.store.write(param, np.zeros(param.shape, np.float32))
                        zero_weight[param] = zero_weight.get(param, 1.0) * decay
                    if not zero_weight:
                        break
                    compiled.forward(x, rng)
                final = {param: self.store.read(param) / (1 - decay) for param, decay in zero_weight.items()}
            except MemoryError:
                raise self._out_of_memory(self.model.options.mini_batch, training=True) from None
            finally:
                for param, values in final.items():
                    self.store.write(param, values)

    def reserve(self, shape: tuple[int, ...], arenas: Iterable[Arena]) -> None:
        """Allocate now what training on mini-batches of this shape needs, so that a lack of memory shows early."""
        try:
            with self.lock:
                for arena, param in product(arenas, self.model.graph.params()[:1]):
                    self.store.read(param, arena)
                self._compile(shape, training=True)
        except MemoryError:
            raise self._out_of_memory(shape[0], training=True) from None

    def _run(self, x: np.ndarray, training: bool, rng: np.random.Generator | None = None, offset: int = 0) -> Compiled:
        x = self._as_batch(x)
        try:
            compiled = self._compile(x.shape, training, offset)
            compiled.forward(x, rng)
        except MemoryError:
            raise self._out_of_memory(len(x), training) from None
        return compiled

    def _out_of_memory(self, images: int, training: bool) -> DarknetError:
        remedy = "raise subdivisions" if training else "pass fewer at once"
        return DarknetError(f"not enough memory for {images} images; {remedy}", self.model.cfg.path)

    def _as_batch(self, x: np.ndarray) -> np.ndarray:
        x, shape = np.asarray(x), self.model.input_shape
        if x.ndim == 2 and x.shape[1] == shape.size:
            x = x.reshape(len(x), *shape)
        if x.ndim != 4 or x.shape[1] != shape.c or not x.size or x.dtype.kind != "f":
            raise DarknetError(
                f"the input must be floats of shape (images, {shape.c}, {shape.h}, {shape.w}), "
                f"not {x.dtype} of shape {x.shape}; for an image, use detect or classify",
                self.model.cfg.path,
            )
        return np.ascontiguousarray(x, np.float32)

    def _compile(self, shape: tuple[int, ...], training: bool, offset: int = 0) -> Compiled:
        step = (self.seen + offset) // self.model.options.images_per_update
        return self._compile_at(shape, step if training else None)

    def _compile_at(self, shape: tuple[int, ...], step: int | None) -> Compiled:
        """Return the training program for this step, or the inference program if `step` is None."""
        training = step is not None
        key = (*shape, training, self.model.tracer.frozen_layers(step))
        if key not in self._compiled:
            trace = self.model.trace(shape[0], *shape[2:], training=training, step=step)
            trace.graph.precision = self._precision or self.model.options.precision
            if len(self._compiled) == CACHED_PROGRAMS:
                self._compiled.popitem(last=False)
            self._compiled[key] = Compiled(trace, self.store, self.model.layers)
        self._compiled.move_to_end(key)
        return self._compiled[key]


def running_average_decays(graph: Graph) -> dict[Param, float]:
    """Return each rolling mean and variance that is not frozen, with the factor that one mini-batch decays it by."""
    decays: dict[Param, float] = {}
    for node in graph.nodes:
        if isinstance(node.op, BatchNorm) and not node.op.is_frozen:
            decays |= {param: decays.get(param, 1.0) * (1 - node.op.momentum) for param in node.params[2:]}
    return decays


def _losses(
    model: Model, outputs: Mapping[int, np.ndarray], targets: Targets, context: LossContext
) -> Iterator[tuple[int, float, np.ndarray]]:
    """Yield each layer's index, cost and gradient."""
    heads = {index: layer for index in outputs if isinstance(layer := model.layers[index], Head)}
    for kind in dict.fromkeys(type(head) for head in heads.values()):
        alike = {index: head for index, head in heads.items() if type(head) is kind}
        losses = kind.losses(list(alike.values()), [outputs[index] for index in alike], targets, context)
        yield from ((index, cost, gradient) for index, (cost, gradient) in zip(alike, losses, strict=True))
    for index in (index for index in outputs if index not in heads):
        # This loss is a sum over the batch, so undo the trainer's division by the number of images.
        output = outputs[index]
        yield index, context.batch * float(output.sum(dtype=np.float64)), np.full_like(output, context.batch)


def _params_in_file(model: Model, weights: Path) -> set[Param]:
    """Return the parameters that the file fills completely. A file that does not fit is refused before allocating."""
    layers = match(model, open_weights(weights), partial=False).layers
    return {stored.param for arrays in layers for stored in arrays if stored.rows is None}
