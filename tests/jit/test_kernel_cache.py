import ast
import os
import shutil
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path

import pytest

import darknetpy
from darknetpy import clock
from darknetpy.jit import native

# `copy_floats` lives in another file than the kernel that calls it.
COPY = "copy_first(target + i, count - i, source + i, count - i)"
COPY_BY_KERNEL = """
import logging
import numpy as np
from darknetpy.backends.cpu.kernels.tensor_view import TensorView
from darknetpy.backends.cpu.kernels.pooling import Window, move_patches

logging.basicConfig(level=logging.INFO)
x, y = np.full(1, 3, "f"), np.zeros(1, "f")
move_patches.run(1, TensorView(x, 1, 1, 1, 1, 1), Window(1, 1, 1, 1, 0, 0), 1, 1, TensorView(y, 1, 1, 1, 1, 1), False)
print(y[0])
"""


@pytest.fixture
def install(tmp_path):
    shutil.copytree(Path(darknetpy.__file__).parent, tmp_path / "darknetpy", ignore=shutil.ignore_patterns("*.pyc"))
    return tmp_path


def run(install, cache="cache"):
    """The kernel's result, and whether it had to be compiled."""
    settings = os.environ | {"DARKNETPY_CACHE": str(install / cache), "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, "-c", COPY_BY_KERNEL]
    done = subprocess.run(command, cwd=install, env=settings, capture_output=True, text=True, check=True)
    return float(done.stdout), "Compiling" in done.stderr


def test_cached_code_is_used_until_a_callee_changes_or_the_file_is_damaged(install):
    installed = sorted((install / "darknetpy").rglob("*"))
    assert run(install) == (3, True)
    assert run(install) == (3, False)
    assert sorted((install / "darknetpy").rglob("*")) == installed

    (cached,) = (install / "cache").iterdir()
    cached.write_bytes(cached.read_bytes()[:100])
    assert run(install) == (3, True)

    callee = install / "darknetpy/backends/cpu/kernels/tensor_view.py"
    callee.write_text(callee.read_text().replace(COPY, "store_first(target + i, count - i, 5.0)"))
    assert run(install) == (5, True)


def test_the_clock_stands_still_while_a_kernel_compiles(tmp_path, monkeypatch):
    def build():
        seconds[0] += 60
        return native.binding.parse_assembly("define void @entry() { ret void }")

    seconds = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: seconds[0])
    monkeypatch.setenv("DARKNETPY_CACHE", str(tmp_path))
    began = clock.now()
    assert native.address_of("slow_to_compile", Path(__file__), build)
    assert (seconds[0], clock.now()) == (60, pytest.approx(began))


def test_a_cache_that_cannot_be_written_only_costs_time(install):
    (install / "file").touch()
    assert run(install, "file/cache") == (3, True)


@pytest.mark.parametrize(
    "edited", ["data/transforms/warp.py", "backends/updates.py", "jit/simd.py", "data/transforms/new.py"]
)
def test_the_key_follows_an_edit_however_the_file_is_imported(install, monkeypatch, edited):
    original, package = Path(darknetpy.__file__).parent, install / "darknetpy"
    monkeypatch.setattr(native, "SHARED_FOLDERS", [package / f.relative_to(original) for f in native.SHARED_FOLDERS])
    monkeypatch.setattr(native, "_folder_digest", native._folder_digest.__wrapped__)
    kernel = package / "data/transforms/filters.py"
    kernel.write_text("from darknetpy.data.transforms import warp")
    before = native.fingerprint(kernel)
    (package / "cli/__init__.py").write_text("UNRELATED = 1")
    (package / "data/transforms/.#warp.py").symlink_to("nowhere")
    assert native.fingerprint(kernel) == before
    (package / edited).write_text("EDITED = 1")
    assert native.fingerprint(kernel) != before


def test_kernels_use_nothing_of_ours_that_the_key_leaves_out():
    paths = [path for path in Path(darknetpy.__file__).parent.rglob("*.py") if "\n@kernel\n" in path.read_text()]
    assert len(paths) > 10
    for path in paths:
        body, hashed = ast.parse(path.read_text()).body, (path.parent, *native.SHARED_FOLDERS)
        compiled = [
            node
            for node in body
            if isinstance(node, ast.Assign | ast.AnnAssign)
            or {"kernel", "inline"} & set(map(ast.unparse, getattr(node, "decorator_list", ())))
        ]
        used = {name.id for node in compiled for name in ast.walk(node) if isinstance(name, ast.Name)}
        for node in body:
            is_ours = isinstance(node, ast.ImportFrom) and node.module.startswith("darknetpy")
            if is_ours and used & {alias.asname or alias.name for alias in node.names}:
                assert Path(import_module(node.module).__file__).parent in hashed, f"{path} uses {node.module}"
