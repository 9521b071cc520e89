"""The vector width is fixed when the back end is imported, so other widths are tested in processes of their own."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

from darknetpy.backends.cpu import microkernel
from darknetpy.formats.cache_files import cache_folder, read_cached, write_cached
from darknetpy.jit import native
from darknetpy.jit.target import TARGET, runnable_targets

HERE = Path(__file__).parent
OTHER_TARGETS = [target.name for target in runnable_targets() if target != TARGET]

COMPILE_FOR_NEON = """
import re
from tests.platforms.compile_for_neon import compile_all
from darknetpy.jit import native, target

def report(module, symbol, machine_code=native.machine_code):
    machine = target.NEON.machine()
    code, name = machine.emit_assembly(native.optimized(module, symbol, machine)), symbol.rpartition("_")[0]
    print(name, code.count("fmla"))
    if name.startswith("microkernel_4_float32_false_1_1_floats_none"):
        print("by_last_lane", len(re.findall(r"fmla.*s.3.", code)))
        print("spills", len(re.findall(r"st[rp]\\s+q.*sp", code)))
    return b""

native.machine_code, native.read_cached, native.write_cached = report, lambda path: None, lambda path, code: None
native.binding.ObjectFileRef.from_data = lambda code: None
compile_all()
"""

# Numba itself still asks for typed pointers, so only our own calls are refused.
WITH_OPAQUE_POINTERS = """
import sys
from llvmlite import ir
typed = ir.Type.as_pointer
def as_pointer(self, *arguments):
    assert not sys._getframe(1).f_globals["__name__"].startswith("darknetpy")
    return typed(self, *arguments)
ir.Type.as_pointer = as_pointer
from darknetpy.backends.cpu import microkernel
from darknetpy.backends.cpu.kernels.worker import worker_loop
worker_loop.module().verify()
microkernel.microkernel.module(microkernel.Variant(1)).verify()
"""


def python(*arguments, **environment):
    command, settings = [sys.executable, *arguments], os.environ | environment
    return subprocess.run(command, env=settings, cwd=HERE.parents[2], capture_output=True, text=True)


@pytest.mark.parametrize("name", OTHER_TARGETS)
def test_kernels_at_another_vector_width(name):
    files = ["test_convolution.py", "test_mixed_precision.py", "test_depthwise_training.py"]
    files += ["test_bands.py", "test_halves.py"] * (name != "generic")
    files += ["../test_products.py", "../test_operations.py", "../../test_conformance.py"]
    options = "-q", "-x", "-p", "no:cacheprovider", "-k", "not cuda and not reference"
    done = python("-m", "pytest", *options, *((HERE / file).resolve() for file in files), DARKNETPY_SIMD=name)
    assert done.returncode == 0, done.stdout + done.stderr


def compiled_for_neon():
    """Compiling takes most of a minute, so the result is kept in the kernel cache, under the kernels' own key."""
    key = hashlib.sha256((native.fingerprint(Path(microkernel.__file__)) + COMPILE_FOR_NEON).encode()).hexdigest()
    cached = cache_folder() / f"neon_{key[:24]}.txt"
    if counts := read_cached(cached):
        return counts.decode()
    done = python("-c", COMPILE_FOR_NEON)
    assert done.returncode == 0, done.stderr
    write_cached(cached, done.stdout.encode())
    return done.stdout


def test_every_kernel_compiles_for_neon():
    multiply_adds = {name: int(count) for name, count in map(str.split, compiled_for_neon().splitlines())}
    assert multiply_adds["by_last_lane"] >= 20 and multiply_adds["spills"] < 10
    assert any(name.startswith("restore_outputs") and count for name, count in multiply_adds.items())
    assert "worker_loop" in multiply_adds


def test_the_microkernel_and_a_kernel_need_no_typed_pointers():
    done = python("-c", WITH_OPAQUE_POINTERS)
    assert done.returncode == 0, done.stderr


def test_a_width_that_the_processor_lacks_is_refused():
    done = python("-m", "darknetpy", "bench", "yolov1-tiny", DARKNETPY_SIMD="altivec")
    assert done.returncode == 1
    assert "DARKNETPY_SIMD=altivec" in done.stderr and "generic" in done.stderr
    assert "Traceback" not in done.stderr
