"""One GPU: its context, streams, memory, events and kernels."""

import ctypes
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from darknetpy.backends.cuda.api import Constant, CudaError, library, result_of
from darknetpy.backends.cuda.compiler import Arguments, machine_code, signatures
from darknetpy.backends.memory import Buffer
from darknetpy.errors import DarknetError
from darknetpy.graph.graph import ceil_div

Call = Callable[[], object]

FLOAT_BYTES = 4
ALIGNMENT = 64  # in floats; the alignment of cuMemAlloc
THREADS_PER_BLOCK = 256
MAX_ELEMENTS = 2**31 - 1  # so that kernels can index with int


@dataclass(frozen=True, eq=False)
class Allocation(Buffer):
    """Device memory, which is freed when this object is garbage collected."""

    address: int


@dataclass(frozen=True, eq=False)
class Handle:
    """An object of the driver's, which is destroyed when this one is garbage collected."""

    handle: int


def gpu_count() -> int:
    driver = library("driver")
    try:
        driver.cuInit(0)
    except CudaError as error:
        if error.status == Constant.CUDA_ERROR_NO_DEVICE:
            return 0
        raise
    return result_of(driver.cuDeviceGetCount, kind=ctypes.c_int)


class Gpu:
    """Call its methods inside `with gpu.current()`. They queue work on the `compute` stream."""

    def __init__(self, index: int, always_tf32: bool) -> None:
        self.driver = driver = library("driver")
        self.always_tf32, self._lock, self._process = always_tf32, threading.RLock(), os.getpid()
        self._unused: list[tuple[Any, int]] = []  # (release function, handle) pairs to free
        self._is_capturing = False
        _check_driver_version()
        device = result_of(driver.cuDeviceGet, index, kind=ctypes.c_int)
        driver.cuDeviceGetName(name := ctypes.create_string_buffer(256), len(name), device)
        self.name = name.value.decode()
        major, minor = (
            result_of(driver.cuDeviceGetAttribute, Constant[f"CU_DEVICE_ATTRIBUTE_{key}"], device, kind=ctypes.c_int)
            for key in ("COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR")
        )
        self._context = result_of(driver.cuDevicePrimaryCtxRetain, device)
        with self.current():
            self.compute, self.uploads, self.downloads = (
                result_of(driver.cuStreamCreate, Constant.CU_STREAM_NON_BLOCKING) for _ in range(3)
            )
            module = result_of(driver.cuModuleLoadData, machine_code(10 * major + minor))
            self._kernels = {
                name: result_of(driver.cuModuleGetFunction, module, name.encode()) for name in signatures()
            }
        self.cublas = library("cublas")
        self.cublas_handle = cache(self._new_cublas_handle)

    def _new_cublas_handle(self, tf32: bool) -> int:
        handle = result_of(self.cublas.cublasCreate_v2)
        self.cublas.cublasSetStream_v2(handle, self.compute)
        math = Constant.CUBLAS_TF32_TENSOR_OP_MATH if tf32 else Constant.CUBLAS_DEFAULT_MATH
        self.cublas.cublasSetMathMode(handle, math)
        return handle

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make this GPU's context current. It also takes a lock, because nets in all threads share the handles."""
        if os.getpid() != self._process:
            raise DarknetError("a forked process cannot use its parent's GPU; start processes with the spawn method")
        with self._lock, self._pushed():
            self._release_unused()
            yield

    @contextmanager
    def _pushed(self) -> Iterator[None]:
        self.driver.cuCtxPushCurrent_v2(self._context)
        try:
            yield
        finally:
            result_of(self.driver.cuCtxPopCurrent_v2)

    def _release_with(self, owner: object, release: Any, handle: int) -> None:
        def finish() -> None:
            """The garbage collector calls this in any thread, so waiting for the lock could deadlock."""
            self._unused.append((release, handle))
            if self._lock.acquire(blocking=False):
                try:
                    with suppress(CudaError), self._pushed():
                        self._release_unused()
                finally:
                    self._lock.release()

        weakref.finalize(owner, finish).atexit = False

    def _release_unused(self) -> None:
        while self._unused and not self._is_capturing:  # Waiting for the GPU would spoil the capture.
            release, handle = self._unused.pop()
            with suppress(CudaError):  # the call that first met a GPU failure has reported it
                self.driver.cuCtxSynchronize()
                release(handle)

    def free_bytes(self) -> int:
        return result_of(self.driver.cuMemGetInfo_v2, ctypes.byref(ctypes.c_size_t()), kind=ctypes.c_size_t)

    def allocate(self, floats: int) -> Allocation:
        memory = Allocation(floats, result_of(self.driver.cuMemAlloc_v2, FLOAT_BYTES * max(floats, 1)))
        self._release_with(memory, self.driver.cuMemFree_v2, memory.address)
        return memory

    def zeros(self, floats: int) -> Allocation:
        memory = self.allocate(floats)
        self.driver.cuMemsetD32Async(memory.address, 0, floats, self.compute)
        return memory

    def pinned(self, floats: int) -> np.ndarray:
        """Allocate page-locked host memory, for copies that overlap kernels. It lives as long as any view of it."""
        address = result_of(self.driver.cuMemAllocHost_v2, FLOAT_BYTES * max(floats, 1))
        owner = (ctypes.c_float * floats).from_address(address)
        self._release_with(owner, self.driver.cuMemFreeHost, address)
        return np.ndarray(floats, np.float32, memoryview(owner))

    def event(self) -> Handle:
        event = Handle(result_of(self.driver.cuEventCreate, Constant.CU_EVENT_DISABLE_TIMING))
        self._release_with(event, self.driver.cuEventDestroy_v2, event.handle)
        return event

    def order(self, earlier: int, later: int, event: Handle) -> None:
        """Make future work on the `later` stream wait for the work already queued on the `earlier` one."""
        self.driver.cuEventRecord(event.handle, earlier)
        self.driver.cuStreamWaitEvent(later, event.handle, 0)

    def captured(self, calls: Iterable[Call]) -> Call:
        """Record the work that the calls queue as a CUDA graph, and return a function that queues it all at once."""
        driver, graph = self.driver, ctypes.c_void_p()
        try:
            self._is_capturing = True
            driver.cuStreamBeginCapture_v2(self.compute, Constant.CU_STREAM_CAPTURE_MODE_RELAXED)
            for call in calls:
                call()
        finally:
            self._is_capturing = False
            driver.cuStreamEndCapture(self.compute, ctypes.byref(graph))
        try:
            replay = Handle(result_of(driver.cuGraphInstantiateWithFlags, graph, 0))
        finally:
            driver.cuGraphDestroy(graph)
        self._release_with(replay, driver.cuGraphExecDestroy, replay.handle)
        return lambda: driver.cuGraphLaunch(replay.handle, self.compute)

    def read(self, address: int, shape: tuple[int, ...]) -> np.ndarray:
        return self.read_into(np.empty(shape, np.float32), address)

    def read_into(self, array: np.ndarray, address: int) -> np.ndarray:
        self.driver.cuMemcpyDtoHAsync_v2(array.ctypes.data, address, array.nbytes, self.compute)
        self.driver.cuStreamSynchronize(self.compute)
        return array

    def write(self, address: int, values: np.ndarray) -> None:
        array = np.ascontiguousarray(values, np.float32)
        self.driver.cuMemcpyHtoDAsync_v2(address, array.ctypes.data, array.nbytes, self.compute)
        self.driver.cuStreamSynchronize(self.compute)

    def launcher(self, kernel: str, threads: int, *values: Any) -> Call:
        """Return a function that launches the kernel. Every kernel takes its thread count as its first argument."""
        if threads > MAX_ELEMENTS:
            raise MemoryError(f"one launch would span {threads} values")
        arguments, launch = Arguments(kernel, (threads, *values)), self.driver.cuLaunchKernel
        shape = max(ceil_div(threads, THREADS_PER_BLOCK), 1), 1, 1, THREADS_PER_BLOCK, 1, 1
        return lambda: launch(self._kernels[kernel], *shape, 0, self.compute, arguments.pointers, None)


def _check_driver_version() -> None:
    supported = result_of(library("driver").cuDriverGetVersion, kind=ctypes.c_int) // 1000
    needed = result_of(library("nvrtc").nvrtcVersion, ctypes.byref(ctypes.c_int()), kind=ctypes.c_int)
    if supported < needed:
        raise DarknetError(
            f"--device cuda: the NVIDIA driver runs CUDA {supported}, and the installed libraries need {needed}; "
            "update the driver, install the libraries for its version (docs/gpu.md), or use --device cpu"
        )


@cache
def shared_gpu(index: int, always_tf32: bool) -> Gpu:
    return Gpu(index, always_tf32)


def open_gpu(index: int) -> Gpu:
    if not (count := gpu_count()):
        raise DarknetError("--device cuda: the driver finds no GPU; check CUDA_VISIBLE_DEVICES, or use --device cpu")
    if index >= count:
        choices = "cuda:0" if count == 1 else f"cuda:0 to cuda:{count - 1}"
        raise DarknetError(f"--device cuda:{index}: there is no such GPU, only {count}; choose {choices}")
    if (tf32 := os.environ.get("DARKNETPY_TF32") or "0") not in ("0", "1"):
        raise DarknetError(f"DARKNETPY_TF32={tf32}: set it to 1 for TF32, or to 0 to follow --precision")
    try:
        return shared_gpu(index, tf32 == "1")
    except MemoryError:  # no smaller batch would help
        raise DarknetError(
            f"--device cuda:{index}: its memory is already full; see what uses it with nvidia-smi, or choose another"
        ) from None
