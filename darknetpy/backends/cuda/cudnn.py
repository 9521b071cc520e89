"""Choose and run cuDNN's algorithms for a convolution and its two gradients."""

import ctypes
from collections.abc import Callable
from functools import cache, partial
from typing import Literal, NamedTuple, TypeVar

from darknetpy.backends.cuda.api import (
    INSTALL_LIBRARIES,
    Algorithm,
    Constant,
    CudaError,
    MissingLibraryError,
    library,
    result_of,
)
from darknetpy.backends.cuda.gpu import Gpu
from darknetpy.errors import log
from darknetpy.graph.ops import Convolution

MAX_WORKSPACE_BYTES = 1 << 30
MIN_WINOGRAD_CHANNELS = 32
_RANKED_ALGORITHMS = 16

Operand = TypeVar("Operand")
Dims = tuple[int, ...]
Shapes = tuple[Dims, Dims, Dims]  # of x, the weights and y


# The three directions of a convolution, by cuDNN's names. They compute y, dx and the weights' gradient.
Direction = Literal["Forward", "BackwardData", "BackwardFilter"]


def operands(direction: Direction, x: Operand, weights: Operand, y: Operand) -> tuple[Operand, Operand, Operand]:
    """Return the operands in cuDNN's order, with the result last."""
    return {"Forward": (x, weights, y), "BackwardData": (weights, y, x), "BackwardFilter": (x, y, weights)}[direction]


# For filters larger than 3x3, these algorithms use 13x13 tiles, whose transforms lose about half of float32's digits.
_WINOGRAD = {
    "Forward": Constant.CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD_NONFUSED,
    "BackwardData": Constant.CUDNN_CONVOLUTION_BWD_DATA_ALGO_WINOGRAD_NONFUSED,
    "BackwardFilter": Constant.CUDNN_CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD_NONFUSED,
}


def suits_winograd(op: Convolution, channels: int) -> bool:
    """Without tensor cores, Winograd is up to four times as fast here as the algorithm that cuDNN ranks first."""
    is_plain = (op.size, op.stride, op.dilation, op.groups) == ((3, 3), (1, 1), 1, 1)
    return is_plain and min(channels, op.filters) >= MIN_WINOGRAD_CHANNELS


class Choice(NamedTuple):
    run: Callable[[int, int, int, int, bool], None]  # (*operands, workspace, accumulate)
    workspace_bytes: int


class Cudnn:
    """A cuDNN handle and the algorithm chosen for each shape. Descriptors are small, so they are never freed."""

    def __init__(self, gpu: Gpu) -> None:
        self._api = library("cudnn")
        self._reported: set[Convolution] = set()
        self._handle = result_of(self._api.cudnnCreate)
        self._api.cudnnSetStream(self._handle, gpu.compute)
        self.choose = cache(self._choose)

    def _choose(self, direction: Direction, op: Convolution, shapes: Shapes, nhwc: bool, tf32: bool) -> Choice | None:
        (x, weights, y), order = shapes, Constant.CUDNN_TENSOR_NHWC if nhwc else Constant.CUDNN_TENSOR_NCHW
        a, b, result = operands(
            direction, self._tensor(x, order), self._filters(weights, order), self._tensor(y, order)
        )
        problem = self._handle, a, b, self._convolution(op, tf32), result
        choice = self._best(direction, op, problem, prefers_winograd=not tf32 and suits_winograd(op, x[1]))
        if not choice and op not in self._reported:
            self._reported.add(op)
            layer = f"{op.size[1]}x{op.size[0]} convolution with {op.filters} filters on an input of shape {x}"
            log.warning(
                f"cuDNN has no deterministic algorithm within {MAX_WORKSPACE_BYTES >> 30} GB for a {layer}, so it runs "
                "on cuBLAS, which is slower; more subdivisions may help"
            )
        return choice

    def _best(self, direction: Direction, op: Convolution, problem: Dims, prefers_winograd: bool) -> Choice | None:
        """Return cuDNN's top-ranked deterministic algorithm. Benchmarking could choose differently in each run."""
        ranked, found, size = (Algorithm * _RANKED_ALGORITHMS)(), ctypes.c_int(), ctypes.c_size_t()
        rank, workspace = (
            getattr(self._api, f"cudnnGetConvolution{direction}{name}") for name in ("Algorithm_v7", "WorkspaceSize")
        )
        try:
            rank(*problem, len(ranked), ctypes.byref(found), ranked)
        except CudaError as error:
            if error.status // 1000 * 1000 == Constant.CUDNN_STATUS_NOT_SUPPORTED:
                return None
            raise
        first = _WINOGRAD[direction] if prefers_winograd else None
        for algorithm in sorted(ranked[: found.value], key=lambda algorithm: algorithm.algo != first):
            if algorithm.status or algorithm.determinism != Constant.CUDNN_DETERMINISTIC:
                continue
            if max(op.size) > 3 and algorithm.algo == _WINOGRAD[direction]:
                continue
            try:
                workspace(*problem, algorithm.algo, ctypes.byref(size))
            except CudaError:  # cuDNN ranked it for another math type
                continue
            if size.value <= MAX_WORKSPACE_BYTES:
                return Choice(partial(self._run, direction, problem, algorithm.algo, size.value), size.value)
        return None

    def _run(
        self,
        direction: Direction,
        problem: Dims,
        algorithm: int,
        size: int,
        a: int,
        b: int,
        y: int,
        space: int,
        add: bool,
    ) -> None:
        handle, a_kind, b_kind, convolution, y_kind = problem
        alpha, beta = (ctypes.byref(ctypes.c_float(value)) for value in (1, add))
        convolve = getattr(self._api, f"cudnnConvolution{direction}")
        convolve(handle, alpha, a_kind, a, b_kind, b, convolution, algorithm, space, size, beta, y_kind, y)

    def _tensor(self, shape: Dims, order: Constant) -> int:
        descriptor = result_of(self._api.cudnnCreateTensorDescriptor)
        self._api.cudnnSetTensor4dDescriptor(descriptor, order, Constant.CUDNN_DATA_FLOAT, *shape)
        return descriptor

    def _filters(self, shape: Dims, order: Constant) -> int:
        descriptor = result_of(self._api.cudnnCreateFilterDescriptor)
        self._api.cudnnSetFilter4dDescriptor(descriptor, Constant.CUDNN_DATA_FLOAT, order, *shape)
        return descriptor

    def _convolution(self, op: Convolution, tf32: bool) -> int:
        api, descriptor = self._api, result_of(self._api.cudnnCreateConvolutionDescriptor)
        kind = Constant.CUDNN_CROSS_CORRELATION, Constant.CUDNN_DATA_FLOAT
        api.cudnnSetConvolution2dDescriptor(descriptor, *op.padding, *op.stride, op.dilation, op.dilation, *kind)
        api.cudnnSetConvolutionGroupCount(descriptor, op.groups)
        math_type = Constant.CUDNN_DEFAULT_MATH if tf32 else Constant.CUDNN_FMA_MATH
        api.cudnnSetConvolutionMathType(descriptor, math_type)
        return descriptor


@cache
def cudnn_on(gpu: Gpu) -> Cudnn | None:
    try:
        return Cudnn(gpu)
    except MissingLibraryError:
        log.warning(f"cuDNN is not installed, so convolutions run on cuBLAS, which is slower; {INSTALL_LIBRARIES}")
        return None
