"""What NVIDIA's own libraries and headers can tell without a GPU. `make .venv/.with-cuda` installs them."""

import ctypes
import os
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest

from darknetpy import DarknetError
from darknetpy.backends.cuda.api import PROTOTYPES, Algorithm, Constant, CudaError, library, result_of
from darknetpy.backends.cuda.compiler import machine_code, signatures
from darknetpy.backends.cuda.cudnn import Cudnn
from darknetpy.graph.graph import Shape
from darknetpy.graph.ops import Convolution

ROOTS = [Path(root) for root in spec.submodule_search_locations] if (spec := find_spec("nvidia")) else []


def needs(*patterns):
    """PyTorch installs some of NVIDIA's packages too, so that their folder alone proves nothing."""
    missing = [pattern for pattern in patterns if not any(any(root.glob(pattern)) for root in ROOTS)]
    return pytest.mark.skipif(
        bool(missing) and os.environ.get("CI") != "true", reason=f"no {missing}: run make .venv/.with-cuda"
    )


pytestmark = needs("../cuda/pathfinder", "*/include/nvrtc.h", "*/include/cublas_v2.h", "cudnn/include/cudnn.h")

DESCRIBE = """
#include <cstddef>
#include <cstdio>
#include <type_traits>
#include <cuda.h>
#include <nvrtc.h>
#include <cublas_v2.h>
#include <cudnn.h>

template <class T, class Other> constexpr bool is = std::is_same_v<T, Other>;
template <class T> constexpr char letter = std::is_pointer_v<T> || is<T, CUdeviceptr> ? 'p'
    : is<T, int> || (std::is_enum_v<T> && sizeof(T) == 4) ? 'i' : is<T, unsigned> ? 'u' : is<T, size_t> ? 'z'
    : is<T, long long> ? 'l' : '?';
template <class Function> struct Letters;
template <class Status, class... T> struct Letters<Status(T...)> {
    static constexpr char text[] = {letter<Status>, letter<T>..., 0};
};
int main() {
"""


@needs("*/include/cuda.h", "*/include/crt", "*/include/nv/target")
def test_prototypes_constants_and_structs_are_those_of_the_headers(tmp_path):
    expected = {
        f"Letters<decltype({name})>::text": f"i{letters}"
        for each in PROTOTYPES.values()
        for name, letters in each.items()
    }
    lines = [f"puts({expression});" for expression in expected]
    numbers = {name: int(value) for name, value in Constant.__members__.items()}
    for struct in (f"cudnnConvolution{product}AlgoPerf_t" for product in ("Fwd", "BwdData", "BwdFilter")):
        numbers[f"sizeof({struct})"] = ctypes.sizeof(Algorithm)
        numbers |= {f"offsetof({struct}, {name})": getattr(Algorithm, name).offset for name, _ in Algorithm._fields_}
    lines += [f'printf("%d\\n", int({expression}));' for expression in numbers]
    expected |= {expression: str(number) for expression, number in numbers.items()}
    folders = [path for root in ROOTS for path in root.glob("*/include")]
    command = ["c++", "-x", "c++", "-std=c++17", "-w", *(f"-I{path}" for path in folders), "-o", tmp_path / "say", "-"]
    subprocess.run(command, input=DESCRIBE + "\n".join(lines) + "}", text=True, check=True)
    found = subprocess.run([tmp_path / "say"], capture_output=True, text=True, check=True).stdout.split()
    assert dict(zip(expected, found, strict=True)) == expected


@pytest.mark.parametrize("architecture", [61, 70, 75, 87, 90, 120])
def test_every_kernel_compiles(architecture):
    major = result_of(library("nvrtc").nvrtcVersion, ctypes.byref(ctypes.c_int()), kind=ctypes.c_int)
    if architecture in (61, 70, 87) and major > 12:
        pytest.skip("this GPU is used with CUDA 12")
    code = machine_code(architecture)
    assert code.startswith(b"\x7fELF")
    assert [name for name in signatures() if f".text.{name}\0".encode() not in code] == []


def test_a_gpu_that_nvrtc_does_not_know_is_named():
    with pytest.raises(DarknetError, match=r"compute capability 3\.5 .*gpu-architecture"):
        machine_code(35)


def test_the_libraries_have_our_functions_and_their_failures_get_names():
    with pytest.raises(CudaError, match="cublasSetMathMode failed with CUBLAS_STATUS_NOT_INITIALIZED"):
        library("cublas").cublasSetMathMode(None, 0)
    cudnn = library("cudnn")
    with pytest.raises(CudaError, match="CUDNN_STATUS_BAD_PARAM"):
        cudnn.cudnnSetTensor4dDescriptor(result_of(cudnn.cudnnCreateTensorDescriptor), 0, 0, -1, 1, 1, 1)


@pytest.mark.parametrize("order", [Constant.CUDNN_TENSOR_NCHW, Constant.CUDNN_TENSOR_NHWC])
def test_cudnn_reads_our_descriptors_as_we_mean_them(order):
    cudnn = object.__new__(Cudnn)  # a handle would need a GPU
    cudnn._api = library("cudnn")
    op, sides = Convolution(8, (2, 5), (3, 1), (4, 0), dilation=2, groups=2), [ctypes.c_int() for _ in range(4)]
    x, weights = cudnn._tensor((7, 6, 31, 19), order), cudnn._filters((8, 3, 2, 5), order)
    descriptors = cudnn._convolution(op, tf32=False), x, weights
    ask = cudnn._api.cudnnGetConvolution2dForwardOutputDim
    assert ask(*map(ctypes.c_void_p, descriptors), *map(ctypes.byref, sides)) == 0
    assert [side.value for side in sides] == [7, *op.output_shape(Shape(6, 31, 19))]
