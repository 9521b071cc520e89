"""Compile the CUDA kernels with NVRTC, and pack their arguments according to the signatures in their source."""

import ctypes
import re
import struct
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from darknetpy.backends.cuda.api import CudaError, library, result_of
from darknetpy.backends.updates import Method
from darknetpy.errors import DarknetError
from darknetpy.graph.losses import BoxLoss
from darknetpy.graph.ops import Activation

FILES = ("common", "views", "activations", "norm", "windows", "heads", "yolo", "solvers", "muon")
_SCALARS = {"int": "i", "unsigned": "I", "float": "f"}


@cache
def source() -> str:
    enums = [f"enum {{ {', '.join(member.name for member in kind)} }};" for kind in (Activation, Method, BoxLoss)]
    folder = Path(__file__).with_name("kernels")
    return "\n".join([*enums, *((folder / f"{name}.cu").read_text(encoding="utf-8") for name in FILES)])


@cache
def signatures() -> dict[str, list[struct.Struct]]:
    """Parse the source, and return the binary layout of each kernel's parameters."""
    text, formats = re.sub("//.*", "", source()), dict(_SCALARS)

    def format_of(declaration: str) -> str:
        """Return the `struct` format of a declaration such as `int a, b`, `int a[6]` or `const float *a`."""
        kind, names = declaration.replace("const ", "").split(maxsplit=1)
        counts = (int(found[1]) if (found := re.search(r"\[(\d+)]", name)) else 1 for name in names.split(","))
        return ("P" if "*" in names else formats[kind]) * sum(counts)

    for name, body in re.findall(r"^struct (\w+) {(.*?);\s*};", text, re.MULTILINE | re.DOTALL):
        fields = "".join(map(format_of, body.split(";")))
        formats[name] = fields + "0P" * ("P" in fields)  # C pads a struct to its widest field
    return {
        name: [struct.Struct(format_of(parameter)) for parameter in parameters.split(",")]
        for name, parameters in re.findall(r"^KERNEL (\w+)\((.*?)\)", text, re.MULTILINE | re.DOTALL)
    }


class Arguments:
    """A kernel's packed arguments, whose `pointers` go to cuLaunchKernel. Pass a struct as a tuple."""

    def __init__(self, kernel: str, values: Sequence[Any]) -> None:
        self._buffers = [
            ctypes.create_string_buffer(layout.pack(*(value if isinstance(value, tuple) else [value])), layout.size)
            for layout, value in zip(signatures()[kernel], values, strict=True)
        ]
        self.pointers = (ctypes.c_void_p * len(self._buffers))(*map(ctypes.addressof, self._buffers))


def machine_code(architecture: int) -> bytes:
    """Compile all kernels for one architecture, such as 90 for compute capability 9.0."""
    nvrtc = library("nvrtc")
    program = ctypes.c_void_p(result_of(nvrtc.nvrtcCreateProgram, source().encode(), b"darknetpy.cu", 0, None, None))

    def fetch(what: str) -> bytes:
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size := ctypes.c_size_t()))
        getattr(nvrtc, f"nvrtcGet{what}")(program, content := ctypes.create_string_buffer(size.value))
        return content.raw

    try:
        nvrtc.nvrtcCompileProgram(program, 1, (ctypes.c_char_p * 1)(b"--gpu-architecture=sm_%d" % architecture))
        return fetch("CUBIN")
    except CudaError:
        cause = fetch("ProgramLog").decode(errors="replace").strip("\0\n")
        raise DarknetError(
            f"NVRTC cannot compile for compute capability {architecture / 10} ({cause}); install NVIDIA's libraries in "
            "a version that supports this GPU (CUDA 12 for those below 7.5), or use --device cpu"
        ) from None
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
