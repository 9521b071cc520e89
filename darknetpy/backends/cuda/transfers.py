"""Copies between host and GPU. They use pinned memory and a stream per direction, so that they overlap the kernels."""

from collections import deque

import numpy as np

from darknetpy.backends.cuda.gpu import Gpu


class _Staging:
    def __init__(self, gpu: Gpu, floats: int) -> None:
        self.host, self.device = gpu.pinned(floats), gpu.allocate(floats)
        self.arrived, self.emptied = gpu.event(), gpu.event()


class Uploader:
    """Uploads go through two staging buffers on the GPU, so one can start while kernels still use its target."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._buffers = deque(_Staging(gpu, 0) for _ in range(2))

    def reserve(self, floats: int) -> None:
        for index in range(len(self._buffers)):
            if len(self._buffers[index].host) < floats:
                self._buffers[index] = _Staging(self._gpu, floats)

    def upload(self, address: int, array: np.ndarray) -> None:
        gpu, driver = self._gpu, self._gpu.driver
        self._buffers.rotate()
        buffer = self._buffers[0]
        driver.cuEventSynchronize(buffer.emptied.handle)
        staged = buffer.host[: array.size].reshape(array.shape)
        staged[...] = array
        driver.cuMemcpyHtoDAsync_v2(buffer.device.address, staged.ctypes.data, staged.nbytes, gpu.uploads)
        gpu.order(gpu.uploads, gpu.compute, buffer.arrived)
        driver.cuMemcpyDtoDAsync_v2(address, buffer.device.address, staged.nbytes, gpu.compute)
        driver.cuEventRecord(buffer.emptied.handle, gpu.compute)


class Download:
    """The asynchronous copy of one output, so the host can compute one head's loss while the GPU runs the next."""

    def __init__(self, gpu: Gpu, shape: tuple[int, ...]) -> None:
        self._gpu, self._host = gpu, gpu.pinned(int(np.prod(shape))).reshape(shape)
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
