"""ctypes bindings for the NVIDIA libraries. A test compares the prototypes and constants with NVIDIA's headers."""

import ctypes
import sys
from contextlib import suppress
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

from darknetpy.errors import DarknetError
from darknetpy.extras import needing

INSTALL_LIBRARIES = 'in darknetpy\'s source folder, run: pip install ".[cuda12]", or ".[cuda13]" for a recent GPU'

# p is any pointer, handle or device address. Every function returns a status, which is 0 for success.
ARGUMENT_TYPES = {
    "p": ctypes.c_void_p,
    "i": ctypes.c_int,
    "u": ctypes.c_uint,
    "z": ctypes.c_size_t,
    "l": ctypes.c_longlong,
}
PROTOTYPES = {
    "driver": {
        "cuInit": "u",
        "cuGetErrorName": "ip",
        "cuDriverGetVersion": "p",
        "cuDeviceGetCount": "p",
        "cuDeviceGet": "pi",
        "cuDeviceGetName": "pii",
        "cuDeviceGetAttribute": "pii",
        "cuDevicePrimaryCtxRetain": "pi",
        "cuCtxPushCurrent_v2": "p",
        "cuCtxPopCurrent_v2": "p",
        "cuCtxSynchronize": "",
        "cuMemGetInfo_v2": "pp",
        "cuMemAlloc_v2": "pz",
        "cuMemFree_v2": "p",
        "cuMemAllocHost_v2": "pz",
        "cuMemFreeHost": "p",
        "cuMemsetD32Async": "puzp",
        "cuMemcpyHtoDAsync_v2": "ppzp",
        "cuMemcpyDtoHAsync_v2": "ppzp",
        "cuMemcpyDtoDAsync_v2": "ppzp",
        "cuStreamCreate": "pu",
        "cuStreamSynchronize": "p",
        "cuStreamWaitEvent": "ppu",
        "cuStreamBeginCapture_v2": "pi",
        "cuStreamEndCapture": "pp",
        "cuGraphInstantiateWithFlags": "ppp",
        "cuGraphLaunch": "pp",
        "cuGraphDestroy": "p",
        "cuGraphExecDestroy": "p",
        "cuEventCreate": "pu",
        "cuEventDestroy_v2": "p",
        "cuEventRecord": "pp",
        "cuEventSynchronize": "p",
        "cuModuleLoadData": "pp",
        "cuModuleGetFunction": "ppp",
        "cuLaunchKernel": "puuuuuuuppp",
    },
    "nvrtc": {
        "nvrtcVersion": "pp",
        "nvrtcCreateProgram": "pppipp",
        "nvrtcCompileProgram": "pip",
        "nvrtcGetProgramLogSize": "pp",
        "nvrtcGetProgramLog": "pp",
        "nvrtcGetCUBINSize": "pp",
        "nvrtcGetCUBIN": "pp",
        "nvrtcDestroyProgram": "p",
    },
    "cublas": {
        "cublasCreate_v2": "p",
        "cublasSetStream_v2": "pp",
        "cublasSetMathMode": "pi",
        "cublasSgemmStridedBatched": "piiiiippilpilppili",
    },
    "cudnn": {
        "cudnnCreate": "p",
        "cudnnSetStream": "pp",
        "cudnnCreateTensorDescriptor": "p",
        "cudnnSetTensor4dDescriptor": "piiiiii",
        "cudnnCreateFilterDescriptor": "p",
        "cudnnSetFilter4dDescriptor": "piiiiii",
        "cudnnCreateConvolutionDescriptor": "p",
        "cudnnSetConvolution2dDescriptor": "piiiiiiii",
        "cudnnSetConvolutionGroupCount": "pi",
        "cudnnSetConvolutionMathType": "pi",
        **{
            name: arguments
            for direction in ("Forward", "BackwardData", "BackwardFilter")
            for name, arguments in {
                f"cudnnGetConvolution{direction}Algorithm_v7": "pppppipp",
                f"cudnnGetConvolution{direction}WorkspaceSize": "pppppip",
                f"cudnnConvolution{direction}": "pppppppipzppp",
            }.items()
        },
    },
}
_STATUS_NAMERS = {"nvrtc": "nvrtcGetErrorString", "cublas": "cublasGetStatusName", "cudnn": "cudnnGetErrorString"}


class Constant(IntEnum):
    CUDA_ERROR_OUT_OF_MEMORY = 2
    CUDA_ERROR_NO_DEVICE = 100
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76
    CU_STREAM_NON_BLOCKING = 1
    CU_STREAM_CAPTURE_MODE_RELAXED = 2
    CU_EVENT_DISABLE_TIMING = 2
    CUBLAS_STATUS_ALLOC_FAILED = 3
    CUBLAS_OP_N = 0
    CUBLAS_OP_T = 1
    CUBLAS_DEFAULT_MATH = 0
    CUBLAS_TF32_TENSOR_OP_MATH = 3
    CUDNN_STATUS_NOT_SUPPORTED = 3000  # 3001 to 3999 are its more specific forms
    CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED = 4004
    CUDNN_DATA_FLOAT = 0
    CUDNN_TENSOR_NCHW = 0
    CUDNN_TENSOR_NHWC = 1
    CUDNN_CROSS_CORRELATION = 1
    CUDNN_DEFAULT_MATH = 0  # which allows TF32
    CUDNN_FMA_MATH = 3
    CUDNN_DETERMINISTIC = 1
    CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD_NONFUSED = 7
    CUDNN_CONVOLUTION_BWD_DATA_ALGO_WINOGRAD_NONFUSED = 5
    CUDNN_CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD_NONFUSED = 5


_OUT_OF_MEMORY = {
    "driver": Constant.CUDA_ERROR_OUT_OF_MEMORY,
    "cublas": Constant.CUBLAS_STATUS_ALLOC_FAILED,
    "cudnn": Constant.CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED,
}


class Algorithm(ctypes.Structure):
    """This mirrors cudnnConvolutionFwdAlgoPerf_t, and the two identical structs of the backward pass."""

    _fields_: ClassVar = [
        ("algo", ctypes.c_int),
        ("status", ctypes.c_int),
        ("time", ctypes.c_float),
        ("memory", ctypes.c_size_t),
        ("determinism", ctypes.c_int),
        ("mathType", ctypes.c_int),
        ("reserved", ctypes.c_int * 3),
    ]


class CudaError(DarknetError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class MissingLibraryError(DarknetError):
    pass


class Library:
    """A loaded library. Its attributes are the C functions, which raise an exception instead of returning a failure."""

    def __init__(self, name: str, binary: Any) -> None:
        self._name, self._binary = name, binary
        for function, arguments in PROTOTYPES[name].items():
            call = getattr(binary, function)
            call.argtypes, call.restype = [ARGUMENT_TYPES[kind] for kind in arguments], ctypes.c_int
            if function != "cuGetErrorName":
                call.errcheck = self._check

    def __getattr__(self, function: str) -> Any:
        return getattr(self._binary, function)

    def _check(self, status: int, function: Any, arguments: tuple[Any, ...]) -> int:
        if status == _OUT_OF_MEMORY.get(self._name):
            raise MemoryError("the GPU's memory is full")
        if status:
            remedy = "check the GPU and its driver with nvidia-smi, or use --device cpu"
            raise CudaError(f"{function.__name__} failed with {self._status_name(status)}; {remedy}", status)
        return status

    def _status_name(self, status: int) -> str:
        if self._name == "driver":
            self.cuGetErrorName(status, ctypes.byref(text := ctypes.c_char_p()))
        else:
            namer = getattr(self._binary, _STATUS_NAMERS[self._name])
            namer.restype = ctypes.c_char_p
            text = ctypes.c_char_p(namer(status))
        return text.value.decode() if text.value else f"status {status}"


def result_of(function: Any, *arguments: Any, kind: Any = ctypes.c_void_p) -> int:
    """Call a C function whose first argument is an output pointer, and return what it writes there."""
    function(ctypes.byref(result := kind()), *arguments)
    return int(result.value or 0)


def open_binary(name: str) -> Any:
    if name == "driver":  # It needs no extra, so that a GPU can be noticed without one.
        with suppress(OSError):
            return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    with needing("cuda", "--device cuda"):
        from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib
    if name == "driver":
        raise DarknetError("--device cuda: no NVIDIA driver is installed; install one, or use --device cpu")
    try:
        return ctypes.CDLL(load_nvidia_dynamic_lib(name).abs_path)
    except DynamicLibNotFoundError:
        if name == "cudnn" and (cudnn := _installed_cudnn()):
            return cudnn
        raise MissingLibraryError(f"--device cuda needs {name}, which is missing; {INSTALL_LIBRARIES}") from None
    except RuntimeError as error:  # it is there, but damaged
        raise DarknetError(f"--device cuda cannot load {name} ({error}); {INSTALL_LIBRARIES}") from None


def _installed_cudnn() -> ctypes.CDLL | None:
    """Load NVIDIA's package or the system's library. Colab has cuda-pathfinder 1.6, which does not know cuDNN."""
    folder, file = ("bin", "cudnn64_9.dll") if sys.platform == "win32" else ("lib", "libcudnn.so.9")
    for path in (*(str(Path(root, "nvidia", "cudnn", folder, file)) for root in sys.path if root), file):
        with suppress(OSError):
            return ctypes.CDLL(path)
    return None


@cache
def library(name: str) -> Library:
    return Library(name, open_binary(name))
