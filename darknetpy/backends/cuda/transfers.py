"""Copies through pinned memory, each direction on a stream of its own, so that they overlap the kernels."""

from collections import deque

import numpy as np

from darknetpy.backends.cuda.gpu import Gpu


class _Slot:
    def __init__(self, gpu: Gpu, floats: int) -> None:
        self.host, self.device = gpu.pinned(floats), gpu.allocate(floats)
        self.arrived, self.emptied = gpu.event(), gpu.event()


class Uploader:
    """An array lands in a slot on the GPU while earlier passes still use its target, and moves on in its turn."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._slots = deque(_Slot(gpu, 0) for _ in range(2))

    def reserve(self, floats: int) -> None:
        for index in range(len(self._slots)):
            if len(self._slots[index].host) < floats:
                self._slots[index] = _Slot(self._gpu, floats)

    def upload(self, address: int, array: np.ndarray) -> None:
        gpu, driver = self._gpu, self._gpu.driver
        self._slots.rotate()
        slot = self._slots[0]
        driver.cuEventSynchronize(slot.emptied.handle)
        staged = slot.host[: array.size].reshape(array.shape)
        staged[...] = array
        driver.cuMemcpyHtoDAsync_v2(slot.device.address, staged.ctypes.data, staged.nbytes, gpu.uploads)
        gpu.order(gpu.uploads, gpu.compute, slot.arrived)
        driver.cuMemcpyDtoDAsync_v2(address, slot.device.address, staged.nbytes, gpu.compute)
        driver.cuEventRecord(slot.emptied.handle, gpu.compute)


class Download:
    """One output's way to the host. The first head's loss can be taken while the GPU computes the second head."""

    def __init__(self, gpu: Gpu, shape: tuple[int, ...]) -> None:
        self._gpu, self._host = gpu, gpu.pinned(int(np.prod(shape))).reshape(shape)
        self._computed, self._arrived = gpu.event(), gpu.event()

    def start(self, address: int) -> None:
        gpu = self._gpu
        gpu.order(gpu.compute, gpu.downloads, self._computed)
        gpu.driver.cuMemcpyDtoHAsync_v2(self._host.ctypes.data, address, self._host.nbytes, gpu.downloads)
        gpu.driver.cuEventRecord(self._arrived.handle, gpu.downloads)

    def hold(self, address: int) -> None:
        """Until the copy is done, no later kernel may reuse its source."""
        self._gpu.driver.cuStreamWaitEvent(self._gpu.compute, self._arrived.handle, 0)

    def result(self) -> np.ndarray:
        self._gpu.driver.cuEventSynchronize(self._arrived.handle)
        return self._host
