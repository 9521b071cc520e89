"""One small training step on a GPU and on the CPU, to catch a faulty driver, library or kernel before any real work."""

from functools import cache

import numpy as np

from darknetpy.backends.base import Store
from darknetpy.backends.cuda.gpu import Gpu
from darknetpy.backends.cuda.store import CudaStore
from darknetpy.backends.reference.store import ReferenceStore
from darknetpy.backends.updates import Method, Update
from darknetpy.errors import DarknetError
from darknetpy.graph.graph import FLOAT32, MIXED, Graph, Param, Shape, Tensor
from darknetpy.graph.ops import Activate, Activation, BatchNorm, Bias, Concat, Convolution, Dense, Pool, Upsample

# These are relative errors in the L2 norm. They are far above rounding, and far below what a fault gives.
TOLERANCES = {FLOAT32: 5e-3, MIXED: 5e-2}


@cache
def check_against_cpu(gpu: Gpu, index: int) -> None:
    for precision, tolerance in TOLERANCES.items():
        graph = _small_net(precision)
        wanted, found = (_training_step(store, graph) for store in (ReferenceStore(graph), CudaStore(graph, index)))
        errors = {name: np.linalg.norm(found[name] - value) / np.linalg.norm(value) for name, value in wanted.items()}
        limit = TOLERANCES[MIXED] if gpu.always_tf32 else tolerance
        if wrong := [f"{name} (by {error:.1%})" for name, error in errors.items() if not error <= limit]:
            raise DarknetError(
                f"--device cuda:{index}: a test step in {precision} precision on this {gpu.name} differs from the "
                f"CPU's in {len(wrong)} of {len(errors)} results, first in {', '.join(wrong[:3])}; "
                "use --device cpu, and report this message with the output of nvidia-smi"
            )


def _small_net(precision: str) -> Graph:
    """The net is smooth after its first layer, because rounding could flip a ReLU or the winner of a max pool."""
    graph = Graph(Tensor(4, Shape(8, 16, 16)), training=True, precision=precision)

    def param(name: str, *shape: int, trainable: bool = True) -> Param:
        low, high = (0.5, 1.5) if len(shape) == 1 else np.array([-1, 1]) / np.sqrt(np.prod(shape[1:]) / 3)
        return Param(len(graph.nodes), name, shape, lambda rng, shape: rng.uniform(low, high, shape), trainable)

    def block(name: str, x: Tensor, size: int, stride: int, groups: int = 1) -> Tensor:
        op = Convolution(16, (size, size), (stride, stride), (size // 2, size // 2), groups=groups)
        x = graph.apply(op, x, params=[param(f"{name} weights", 16, x.shape.c // groups, size, size)])
        norm = [param(f"{name} {part}", 16) for part in ("scales", "biases")]
        norm += [param(f"{name} rolling {part}", 16, trainable=False) for part in ("mean", "variance")]
        return graph.apply(Activate(Activation.MISH), graph.apply(BatchNorm(momentum=0.5), x, params=norm))

    fine = block("3x3", graph.apply(Pool.darknet(2, (2, 2), 0), graph.input), 3, 1)
    coarse = block("depthwise", block("strided", fine, 3, 2), 3, 1, groups=16)
    joined = block("1x1", graph.apply(Concat(), fine, graph.apply(Upsample(2), coarse)), 1, 1)
    scores = graph.apply(Dense(8), coarse, params=[param("dense weights", 8, coarse.shape.size)])
    graph.outputs = [joined, graph.apply(Bias(), scores, params=[param("dense biases", 8)])]
    return graph


def _training_step(store: Store, graph: Graph) -> dict[str, np.ndarray]:
    rng, program = np.random.default_rng(0), store.compile(graph)
    before = {param: param.init(rng, param.shape).astype(np.float32) for param in graph.params()}
    for param, values in before.items():
        store.write(param, values)
    program.forward(rng.standard_normal(graph.input.nchw, np.float32))
    results = {f"output {number}": program.copy_output(y) for number, y in enumerate(graph.outputs)}
    program.backward({y: rng.standard_normal(y.nchw, np.float32) for y in graph.outputs})
    store.update(Update(Method.DARKNET, lr=0.1, mu=0.9))
    return results | {f"the step of the {param.name}": store.read(param) - old for param, old in before.items()}
