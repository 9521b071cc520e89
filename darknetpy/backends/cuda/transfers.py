"""Copies between host and GPU. They use pinned memory and a stream per direction, so that they overlap the kernels."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import pairwise

import numpy as np

from darknetpy.backends.cuda.gpu import FLOAT_BYTES, Gpu
from darknetpy.backends.cuda.views import View
from darknetpy.system import usable_cores

# One core copies into pinned memory several times more slowly than the GPU reads from it.
COPYING_THREADS = 8
CHUNK_BYTES = 4 << 20


def in_memory_order(array: np.ndarray, view: View) -> np.ndarray:
    return array.transpose(0, 2, 3, 1) if view.strides[1] == 1 else array


class _Staging:
    def __init__(self, gpu: Gpu, floats: int) -> None:
        self.host, self.device = gpu.pinned(floats), gpu.allocate(floats)
        self.arrived, self.emptied = gpu.event(), gpu.event()


class Uploader:
    """Uploads go through two staging buffers on the GPU, so one can start while kernels still use its target."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._buffers = deque(_Staging(gpu, 0) for _ in range(2))
        self._copiers = ThreadPoolExecutor(min(COPYING_THREADS, usable_cores()), "darknetpy-upload")

    def reserve(self, floats: int) -> None:
        for index in range(len(self._buffers)):
            if len(self._buffers[index].host) < floats:
                self._buffers[index] = _Staging(self._gpu, floats)

    def upload(self, address: int, array: np.ndarray) -> None:
        gpu, driver = self._gpu, self._gpu.driver
        self.reserve(array.size)
        self._buffers.rotate()
        buffer = self._buffers[0]
        driver.cuEventSynchronize(buffer.emptied.handle)
        staged = buffer.host[: array.size].reshape(array.shape)
        for chunk in self._staged(staged, array):
            target = buffer.device.address + chunk.ctypes.data - staged.ctypes.data
            driver.cuMemcpyHtoDAsync_v2(target, chunk.ctypes.data, chunk.nbytes, gpu.uploads)
        gpu.order(gpu.uploads, gpu.compute, buffer.arrived)
        driver.cuMemcpyDtoDAsync_v2(address, buffer.device.address, staged.nbytes, gpu.compute)
        driver.cuEventRecord(buffer.emptied.handle, gpu.compute)

    def _staged(self, staged: np.ndarray, array: np.ndarray) -> Iterator[np.ndarray]:
        """Copy the array, and yield each chunk of the copy as soon as it is ready."""
        if (chunks := min(staged.nbytes // CHUNK_BYTES, len(array))) < 2:
            staged[...] = array
            yield staged
            return
        spans = [slice(*ends) for ends in pairwise(len(array) * n // chunks for n in range(chunks + 1))]
        copies = [self._copiers.submit(np.copyto, staged[span], array[span]) for span in spans]
        try:
            for span, copy in zip(spans, copies, strict=True):
                copy.result()
                yield staged[span]
        finally:
            wait(copies)


class Download:
    """The asynchronous copy of one output, so the host can compute one head's loss while the GPU runs the next."""

    def __init__(self, gpu: Gpu, view: View) -> None:
        self._gpu, strides = gpu, [FLOAT_BYTES * stride for stride in view.strides]
        self._host = np.ndarray(view.shape, np.float32, gpu.pinned(view.size), strides=strides)
        self._computed, self._arrived = gpu.event(), gpu.event()

    def start(self, address: int) -> None:
        gpu = self._gpu
        gpu.order(gpu.compute, gpu.downloads, self._computed)
        gpu.driver.cuMemcpyDtoHAsync_v2(self._host.ctypes.data, address, self._host.nbytes, gpu.downloads)
        gpu.driver.cuEventRecord(self._arrived.handle, gpu.downloads)

    def hold(self, address: int) -> None:
        """Make later kernels wait for the copy, because they may reuse its source's memory."""
        self._gpu.driver.cuStreamWaitEvent(self._gpu.compute, self._arrived.handle, 0)

    def result(self) -> np.ndarray:
        self._gpu.driver.cuEventSynchronize(self._arrived.handle)
        return self._host
