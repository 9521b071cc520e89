"""The parts of cuBLAS and cuDNN that we call, in NumPy. Parameters are in the headers' order."""

import ctypes
from functools import partialmethod
from math import prod

import numpy as np
from numpy.lib.stride_tricks import as_strided

from darknetpy.backends.cuda.api import Algorithm, Constant
from darknetpy.backends.reference.conv import convolution
from darknetpy.backends.reference.rules import Call
from darknetpy.graph.ops import Convolution
from tests.backends.cuda.simulated_driver import give

NOT_SUPPORTED = Constant.CUDNN_STATUS_NOT_SUPPORTED
# Only the last is usable: the others failed, vary from run to run, are refused later, or need too much memory.
RANKED = [(0, NOT_SUPPORTED, 1), (1, 0, 0), (2, 0, 1), (3, 0, 1), (4, 0, 1)]
WORKSPACES = {0: 0, 1: 0, 3: 1 << 40, 4: 1000, 5: 0, 7: 0}
WINOGRAD_NONFUSED = {"y": 7, "x": 5, "w": 5}  # ranked first for 5x5 filters, where it is too inexact


class Handles:
    def __init__(self, driver):
        self.driver, self.streams, self.modes = driver, {}, set()

    def create(self, handle):
        self.driver.new(handle, self.driver.device)

    def set_stream(self, handle, stream):
        self.streams[handle] = stream

    def add(self, handle, alpha, beta, target, compute):
        """With a beta of 0, the target is not read."""
        alpha, beta = (ctypes.c_float.from_address(factor).value for factor in (alpha, beta))

        @np.errstate(all="ignore")
        def work():
            target[...] = alpha * compute() + (beta * target if beta else 0)

        self.driver.stream(self.streams[handle]).add(work)


class Cublas(Handles):
    cublasCreate_v2, cublasSetStream_v2 = Handles.create, Handles.set_stream

    def cublasSetMathMode(self, handle, mode):
        self.modes.add(mode)

    def cublasSgemmStridedBatched(
        self, handle, transa, transb, m, n, k, alpha, a, lda, a_step, b, ldb, b_step, beta, c, ldc, c_step, count
    ):
        def matrices(address, form, rows, columns, leading, step):
            if form == Constant.CUBLAS_OP_T:
                return matrices(address, Constant.CUBLAS_OP_N, columns, rows, leading, step).mT
            assert leading >= max(rows, 1)
            memory = self.driver.floats(address, (count - 1) * step + (columns - 1) * leading + rows)
            return as_strided(memory, (count, rows, columns), (4 * step, 4, 4 * leading))

        a, b = matrices(a, transa, m, k, lda, a_step), matrices(b, transb, k, n, ldb, b_step)
        self.add(handle, alpha, beta, matrices(c, Constant.CUBLAS_OP_N, m, n, ldc, c_step), lambda: a @ b)


class Cudnn(Handles):
    cudnnCreate, cudnnSetStream = Handles.create, Handles.set_stream
    refusal = 0  # the status of every ranking

    def describe(self, descriptor):
        self.driver.new(descriptor, {"groups": 1})

    cudnnCreateTensorDescriptor = cudnnCreateFilterDescriptor = cudnnCreateConvolutionDescriptor = describe

    def cudnnSetTensor4dDescriptor(self, descriptor, layout, kind, n, c, h, w):
        assert kind == Constant.CUDNN_DATA_FLOAT
        self.driver.objects[descriptor] = {"tensor": (n, c, h, w), "layout": layout}

    def cudnnSetFilter4dDescriptor(self, descriptor, kind, layout, k, c, h, w):
        assert kind == Constant.CUDNN_DATA_FLOAT
        self.driver.objects[descriptor] = {"filters": (k, c, h, w), "layout": layout}

    def array(self, address, descriptor, shape):
        assert address % 16 == 0
        values, (n, c, h, w) = self.driver.floats(address, prod(shape)), shape
        is_nhwc = self.driver.objects[descriptor]["layout"] == Constant.CUDNN_TENSOR_NHWC
        return values.reshape(n, h, w, c).transpose(0, 3, 1, 2) if is_nhwc else values.reshape(shape)

    def cudnnSetConvolution2dDescriptor(self, descriptor, pad_h, pad_w, u, v, dilation_h, dilation_w, mode, kind):
        assert (mode, kind, dilation_h) == (Constant.CUDNN_CROSS_CORRELATION, Constant.CUDNN_DATA_FLOAT, dilation_w)
        self.driver.objects[descriptor] |= {"padding": (pad_h, pad_w), "stride": (u, v), "dilation": dilation_h}

    def cudnnSetConvolutionGroupCount(self, descriptor, groups):
        self.driver.objects[descriptor]["groups"] = groups

    def cudnnSetConvolutionMathType(self, descriptor, mode):
        self.modes.add(mode)

    def shapes(self, order, *descriptors):
        pairs = zip(order, descriptors, strict=True)
        return {name: self.driver.objects[each]["filters" if name == "w" else "tensor"] for name, each in pairs}

    def rank(self, order, handle, a, b, settings, result, wanted, found, ranked):
        if self.refusal:
            return self.refusal
        is_5x5 = self.shapes(order, a, b, result)["w"][2:] == (5, 5)
        offered = [(WINOGRAD_NONFUSED[order[-1]], 0, 1)] * is_5x5 + RANKED
        give(found, len(offered), ctypes.c_int)
        for place, (number, status, repeats) in zip((Algorithm * wanted).from_address(ranked), offered, strict=False):
            place.algo, place.status, place.determinism = number, status, repeats

    def workspace(self, order, handle, a, b, settings, result, algorithm, size):
        return give(size, WORKSPACES[algorithm], ctypes.c_size_t) if algorithm in WORKSPACES else NOT_SUPPORTED

    def convolve(
        self, order, handle, alpha, a_kind, a, b_kind, b, settings, algorithm, space, size, beta, kind, result
    ):
        assert algorithm == RANKED[-1][0] and size >= WORKSPACES[algorithm]
        shapes, scratch = self.shapes(order, a_kind, b_kind, kind), self.driver.floats(space, size // 4)
        places = zip(order, (a, b, result), (a_kind, b_kind, kind), strict=True)
        arrays = {name: self.array(address, descriptor, shapes[name]) for name, address, descriptor in places}
        op = Convolution(shapes["w"][0], shapes["w"][2:], **self.driver.objects[settings])

        def compute():
            scratch.fill(12345)
            y, backward = convolution(op, Call([arrays["x"]], [arrays["w"]], False, None))
            assert y.shape == shapes["y"]
            return y if order[-1] == "y" else backward(arrays["y"])["xw".index(order[-1])]

        self.add(handle, alpha, beta, arrays[order[-1]], compute)


for product, order in {"Forward": "xwy", "BackwardData": "wyx", "BackwardFilter": "xyw"}.items():
    setattr(Cudnn, f"cudnnGetConvolution{product}Algorithm_v7", partialmethod(Cudnn.rank, order))
    setattr(Cudnn, f"cudnnGetConvolution{product}WorkspaceSize", partialmethod(Cudnn.workspace, order))
    setattr(Cudnn, f"cudnnConvolution{product}", partialmethod(Cudnn.convolve, order))
