"""NVIDIA's driver and NVRTC on the host. The kernels are their own source, compiled by the C++ compiler.

Work that is given to a stream waits until something needs its result, unless the stream is `eager`. So a missing
synchronization shows as a wrong result, whichever way round the race is.
"""

import ctypes
import hashlib
import os
import subprocess
from collections import deque
from functools import cache
from itertools import count
from pathlib import Path

import numpy as np

from darknetpy.backends.cuda.api import Constant
from darknetpy.backends.cuda.compiler import signatures, source

GUARD = 256  # floats
BUILD = Path(__file__).parents[3] / "build"


@cache
def host_kernels():
    exports = "".join(f"EXPORT({name})\n" for name in signatures())
    text = Path(__file__).with_name("on_host.cpp").read_text() + source() + exports
    path = BUILD / f"kernels-{hashlib.sha256(text.encode()).hexdigest()[:16]}.so"
    if not path.exists():
        BUILD.mkdir(exist_ok=True)
        flags = "-x", "c++", "-std=c++17", "-O2", "-shared", "-fPIC", "-Wl,-Bsymbolic"
        flags += "-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"  # as a GPU does at a misaligned vector
        own = path.with_suffix(f".{os.getpid()}")
        subprocess.run(["c++", *flags, "-o", own, "-"], input=text, text=True, check=True)
        own.replace(path)
    return ctypes.CDLL(str(path))


def give(pointer, value, kind=ctypes.c_void_p):
    kind.from_address(pointer).value = value


class Stream:
    def __init__(self, device, eager):
        self.device, self.eager, self.waiting, self.given = device, eager, deque(), 0
        self.capture = None  # the work of the CUDA graph that is being recorded

    def add(self, work):
        if self.capture is not None:
            return self.capture.append(work)
        self.waiting.append(work)
        self.given += 1
        if self.eager:
            self.finish(self.given)

    def finish(self, until):
        assert self.capture is None or not self.waiting, "a capture cannot wait for the GPU"
        while self.given - len(self.waiting) < until:
            self.waiting.popleft()()


class Driver:
    """The methods that are named as C functions return a status, or None for success."""

    def __init__(self, gpus=1, memory=8 << 30, version=13000, eager=(), backwards=False):
        """`eager` holds streams' numbers, in the order in which a GPU's are made."""
        self.gpus, self.memory, self.version, self.eager, self.backwards = gpus, memory, version, eager, backwards
        self.objects, self.handles, self.contexts, self.streams = {}, count(1000), [], []
        self.on_device, self.pinned, self.copies, self.replays = {}, {}, [], 0

    def new(self, pointer, value):
        self.objects[handle := next(self.handles)] = value
        give(pointer, handle)

    @property
    def device(self):
        assert self.contexts, "no context is current"
        return self.contexts[-1]

    def stream(self, handle):
        assert self.objects[handle].device == self.device
        return self.objects[handle]

    def floats(self, address, size):
        for start, (device, array) in self.on_device.items():
            if start <= address and address + 4 * size <= start + 4 * (len(array) - 2 * GUARD):
                assert device == self.device
                return array[GUARD + (address - start) // 4 :][:size]
        raise AssertionError(f"{size} floats at {address:#x} are not within one allocation")

    def check_guards(self, array):
        assert np.isnan(array[:GUARD]).all() and np.isnan(array[-GUARD:]).all(), "a kernel left its allocation"

    def cuInit(self, flags):
        return None if self.gpus else Constant.CUDA_ERROR_NO_DEVICE

    def cuGetErrorName(self, status, name):
        give(name, None)

    def cuDriverGetVersion(self, version):
        give(version, self.version, ctypes.c_int)

    def cuDeviceGetCount(self, gpus):
        give(gpus, self.gpus, ctypes.c_int)

    def cuDeviceGet(self, device, index):
        assert index < self.gpus
        give(device, index, ctypes.c_int)

    def cuDeviceGetName(self, name, length, device):
        give(name, b"Simulator", ctypes.c_char * length)

    def cuDeviceGetAttribute(self, value, attribute, device):
        give(value, 9 if attribute == Constant.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR else 0, ctypes.c_int)

    def cuDevicePrimaryCtxRetain(self, context, device):
        return self.new(context, device) if self.memory else Constant.CUDA_ERROR_OUT_OF_MEMORY

    def cuCtxPushCurrent_v2(self, context):
        self.contexts.append(self.objects[context])

    def cuCtxPopCurrent_v2(self, context):
        self.contexts.pop()

    def cuCtxSynchronize(self):
        assert all(stream.capture is None for stream in self.streams)
        for stream in self.streams:
            stream.finish(stream.given if stream.device == self.device else 0)

    @property
    def free(self):
        return self.memory - sum(array.nbytes for device, array in self.on_device.values() if device == self.device)

    def cuMemGetInfo_v2(self, free, total):
        give(free, self.free, ctypes.c_size_t)
        give(total, self.memory, ctypes.c_size_t)

    def cuMemAlloc_v2(self, address, size):
        assert size > 0
        if size > self.free:
            return Constant.CUDA_ERROR_OUT_OF_MEMORY
        array = np.full(size // 4 + 2 * GUARD, np.nan, np.float32)
        self.on_device[array[GUARD:].ctypes.data] = self.device, array
        give(address, array[GUARD:].ctypes.data)

    def cuMemFree_v2(self, address):
        assert not any(stream.waiting for stream in self.streams if stream.device == self.device)
        self.check_guards(self.on_device.pop(address)[1])

    def cuMemAllocHost_v2(self, address, size):
        assert size > 0 and self.contexts
        array = np.full(size // 4, np.nan, np.float32)
        self.pinned[array.ctypes.data] = array
        give(address, array.ctypes.data)

    def cuMemFreeHost(self, address):
        del self.pinned[address]

    def cuMemsetD32Async(self, address, bits, size, stream):
        target = self.floats(address, size).view(np.uint32)
        self.stream(stream).add(lambda: target.fill(bits))

    def copy(self, direction, target, source, size, stream, host):
        is_pinned = any(0 <= host - start <= array.nbytes - size for start, array in self.pinned.items())
        assert self.stream(stream).capture is None
        self.copies += [(direction, size // 4, is_pinned)] * bool(host)
        self.stream(stream).add(lambda: ctypes.memmove(target, source, size))

    def cuMemcpyHtoDAsync_v2(self, target, source, size, stream):
        self.copy("up", self.floats(target, size // 4).ctypes.data, source, size, stream, source)

    def cuMemcpyDtoHAsync_v2(self, target, source, size, stream):
        self.copy("down", target, self.floats(source, size // 4).ctypes.data, size, stream, target)

    def cuMemcpyDtoDAsync_v2(self, target, source, size, stream):
        self.copy("", *(self.floats(each, size // 4).ctypes.data for each in (target, source)), size, stream, 0)

    def cuStreamCreate(self, stream, flags):
        number = sum(other.device == self.device for other in self.streams)
        self.streams.append(Stream(self.device, number in self.eager))
        self.new(stream, self.streams[-1])

    def cuStreamSynchronize(self, stream):
        self.stream(stream).finish(self.stream(stream).given)

    def cuStreamBeginCapture_v2(self, stream, mode):
        self.stream(stream).capture = []

    def cuStreamEndCapture(self, stream, graph):
        self.new(graph, self.stream(stream).capture)
        self.stream(stream).capture = None

    def cuGraphInstantiateWithFlags(self, replay, graph, flags):
        self.new(replay, self.objects[graph])

    def cuGraphLaunch(self, replay, stream):
        self.replays += 1
        for work in self.objects[replay]:
            self.stream(stream).add(work)

    def destroy(self, handle):
        del self.objects[handle]

    cuGraphDestroy = cuGraphExecDestroy = cuEventDestroy_v2 = destroy

    def cuEventCreate(self, event, flags):
        self.new(event, (Stream(self.device, False), 0))

    def cuEventRecord(self, event, stream):
        self.objects[event] = self.stream(stream), self.stream(stream).given

    def cuEventSynchronize(self, event):
        Stream.finish(*self.objects[event])

    def cuStreamWaitEvent(self, stream, event, flags):
        other, mark = self.objects[event]
        self.stream(stream).add(lambda: other.finish(mark))

    def cuModuleLoadData(self, module, image):
        assert ctypes.string_at(image) == b"--gpu-architecture=sm_90"
        self.new(module, self.device)

    def cuModuleGetFunction(self, function, module, name):
        name, sizes = ctypes.string_at(name).decode(), (ctypes.c_int * 64)()
        parameters = host_kernels()[f"sizes_{name}"](sizes)
        assert sizes[:parameters] == [layout.size for layout in signatures()[name]]
        self.new(function, (self.objects[module], host_kernels()[f"run_{name}"], sizes[:parameters]))

    def cuLaunchKernel(
        self, function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared, stream, params, extra
    ):
        device, run, sizes = self.objects[function]
        assert device == self.device and grid_x > 0 and 0 < block_x <= 1024
        assert (grid_y, grid_z, block_y, block_z, shared, extra) == (1, 1, 1, 1, 0, None)
        values = list(map(ctypes.string_at, (ctypes.c_void_p * len(sizes)).from_address(params), sizes))
        self.stream(stream).add(lambda: run(grid_x, block_x, self.backwards, (ctypes.c_char_p * len(sizes))(*values)))


class Nvrtc:
    """Its machine code is only the option that it was given."""

    def nvrtcVersion(self, major, minor):
        give(major, 13, ctypes.c_int)

    def nvrtcCreateProgram(self, program, text, name, header_count, headers, header_names):
        give(program, 1)

    def nvrtcCompileProgram(self, program, option_count, options):
        self.code = ctypes.c_char_p.from_address(options).value

    def nvrtcGetCUBINSize(self, program, size):
        give(size, len(self.code), ctypes.c_size_t)

    def nvrtcGetCUBIN(self, program, code):
        ctypes.memmove(code, self.code, len(self.code))

    def nvrtcDestroyProgram(self, program):
        give(program, None)
