"""A convolution's three products by cuDNN, where it is installed and has an algorithm that suits."""

import ctypes
from collections.abc import Callable
from enum import Enum
from functools import cache, partial
from typing import NamedTuple, TypeVar

from darknetpy.backends.cuda.api import Algorithm, Constant, CudaError, MissingLibraryError, library, result_of
from darknetpy.backends.cuda.gpu import Gpu
from darknetpy.errors import log
from darknetpy.graph.ops import Convolution

MAX_WORKSPACE_BYTES = 1 << 30
_RANKED_ALGORITHMS = 16

Operand = TypeVar("Operand")
Dims = tuple[int, ...]


class Product(Enum):
    """Which of x, the weights and y is computed from the other two. The values are cuDNN's names."""

    Y = "Forward"
    X = "BackwardData"
    WEIGHTS = "BackwardFilter"

    def ordered(self, x: Operand, weights: Operand, y: Operand) -> tuple[Operand, Operand, Operand]:
        """As cuDNN takes them, with the result last."""
        return {Product.Y: (x, weights, y), Product.X: (weights, y, x), Product.WEIGHTS: (x, y, weights)}[self]


# For filters beyond 3x3, these take 13x13 tiles, whose transforms lose about half of float32's digits.
_LARGE_WINOGRAD = {
    Product.Y: Constant.CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD_NONFUSED,
    Product.X: Constant.CUDNN_CONVOLUTION_BWD_DATA_ALGO_WINOGRAD_NONFUSED,
    Product.WEIGHTS: Constant.CUDNN_CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD_NONFUSED,
}


class Choice(NamedTuple):
    run: Callable[[int, int, int, int, bool], None]  # takes the ordered operands, the workspace, and whether to add
    workspace_bytes: int


class Cudnn:
    """Descriptors are small, and are kept for each shape that was met."""

    def __init__(self, gpu: Gpu) -> None:
        self._api, self._tf32 = library("cudnn"), gpu.tf32
        self._handle = result_of(self._api.cudnnCreate)
        self._api.cudnnSetStream(self._handle, gpu.compute)
        self.choose = cache(self._choose)

    def _choose(self, product: Product, op: Convolution, x: Dims, weights: Dims, y: Dims) -> Choice | None:
        """cuDNN's favourite among the algorithms that always give the same bits. None is timed, for the same reason."""
        a, b, result = product.ordered(self._tensor(x), self._filters(weights), self._tensor(y))
        problem = self._handle, a, b, self._convolution(op), result
        ranked, found, size = (Algorithm * _RANKED_ALGORITHMS)(), ctypes.c_int(), ctypes.c_size_t()
        rank, workspace = (
            getattr(self._api, f"cudnnGetConvolution{product.value}{name}")
            for name in ("Algorithm_v7", "WorkspaceSize")
        )
        try:
            rank(*problem, len(ranked), ctypes.byref(found), ranked)
        except CudaError as error:
            if error.status // 1000 * 1000 == Constant.CUDNN_STATUS_NOT_SUPPORTED:
                return None
            raise
        for algorithm in ranked[: found.value]:
            if algorithm.status or algorithm.determinism != Constant.CUDNN_DETERMINISTIC:
                continue
            if max(op.size) > 3 and algorithm.algo == _LARGE_WINOGRAD[product]:
                continue
            try:
                workspace(*problem, algorithm.algo, ctypes.byref(size))
            except CudaError:  # it was ranked for another kind of arithmetic
                continue
            if size.value <= MAX_WORKSPACE_BYTES:
                return Choice(partial(self._run, product, problem, algorithm.algo, size.value), size.value)
        return None

    def _run(
        self, product: Product, problem: Dims, algorithm: int, size: int, a: int, b: int, y: int, space: int, add: bool
    ) -> None:
        handle, a_kind, b_kind, convolution, y_kind = problem
        alpha, beta = (ctypes.byref(ctypes.c_float(value)) for value in (1, add))
        convolve = getattr(self._api, f"cudnnConvolution{product.value}")
        convolve(handle, alpha, a_kind, a, b_kind, b, convolution, algorithm, space, size, beta, y_kind, y)

    def _tensor(self, shape: Dims) -> int:
        descriptor = result_of(self._api.cudnnCreateTensorDescriptor)
        self._api.cudnnSetTensor4dDescriptor(descriptor, Constant.CUDNN_TENSOR_NCHW, Constant.CUDNN_DATA_FLOAT, *shape)
        return descriptor

    def _filters(self, shape: Dims) -> int:
        descriptor = result_of(self._api.cudnnCreateFilterDescriptor)
        self._api.cudnnSetFilter4dDescriptor(descriptor, Constant.CUDNN_DATA_FLOAT, Constant.CUDNN_TENSOR_NCHW, *shape)
        return descriptor

    def _convolution(self, op: Convolution) -> int:
        api, descriptor = self._api, result_of(self._api.cudnnCreateConvolutionDescriptor)
        kind = Constant.CUDNN_CROSS_CORRELATION, Constant.CUDNN_DATA_FLOAT
        api.cudnnSetConvolution2dDescriptor(descriptor, *op.padding, *op.stride, op.dilation, op.dilation, *kind)
        api.cudnnSetConvolutionGroupCount(descriptor, op.groups)
        api.cudnnSetConvolutionMathType(
            descriptor, Constant.CUDNN_DEFAULT_MATH if self._tf32 else Constant.CUDNN_FMA_MATH
        )
        return descriptor


@cache
def cudnn_on(gpu: Gpu) -> Cudnn | None:
    try:
        return Cudnn(gpu)
    except MissingLibraryError:
        log.warning("cuDNN is not installed, so convolutions run on cuBLAS, an image at a time; the cuda extra has it")
        return None
