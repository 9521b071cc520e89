"""Compile LLVM IR to callable machine code, with a cache on disk.

Numba's own cache is not used: it misses edits to callees in other files, it unpickles, and loading it takes
as long as a whole detection. This one holds plain object files, named by a hash of their sources and the toolchain.
"""

import hashlib
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from itertools import count
from pathlib import Path

import llvmlite
from llvmlite import binding

from darknetpy import clock
from darknetpy.errors import log
from darknetpy.formats.cache_files import cache_folder, read_cached, write_cached
from darknetpy.jit.target import TARGET, Target
from darknetpy.locks import fork_safe_lock

ENTRY = "entry"
KERNELS_BETWEEN_REPORTS = 10
_HERE = Path(__file__).parent
_BACKENDS = _HERE.parent / "backends"
# Any kernel may use code from these folders, so they are part of every cache key.
SHARED_FOLDERS = _HERE, _BACKENDS, _BACKENDS / "cpu", _BACKENDS / "cpu" / "kernels"
_lock = fork_safe_lock(inner=True)
_addresses: dict[str, int] = {}
_compilations = count()


@cache
def _toolchain() -> str:
    return f"{version('numba')} {llvmlite.__version__} {TARGET!r}"


@cache
def _folder_digest(folder: Path) -> str:
    """Hash the folder's modules, skipping hidden files such as an editor's locks."""
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in sorted(folder.glob("[!.]*.py")))).hexdigest()


def fingerprint(source: Path) -> str:
    """Return a cache key that covers the source's folder, the shared folders, the compiler and the processor."""
    parts = (source.name, *map(_folder_digest, (source.parent, *SHARED_FOLDERS)), _toolchain())
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:24]


def optimized(module: binding.ModuleRef, symbol: str, machine: binding.TargetMachine) -> binding.ModuleRef:
    """Keep only the function named ENTRY, renamed to `symbol`, with everything inlined into it."""
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != ENTRY and not value.name.startswith("llvm."):
            value.linkage = "internal"
    module.get_function(ENTRY).name = symbol
    options = binding.create_pipeline_tuning_options(speed_level=2)
    options.loop_unrolling = False
    builder = binding.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
    return module


def machine_code(module: binding.ModuleRef, symbol: str, target: Target = TARGET) -> bytes:
    machine = target.machine()
    return machine.emit_object(optimized(module, symbol, machine))


@cache
def _engine() -> binding.ExecutionEngine:
    return binding.create_mcjit_compiler(binding.parse_assembly(""), TARGET.machine())


def _announce_compiling() -> None:
    if not (done := next(_compilations)):
        log.info("Compiling kernels for this processor. This happens once.")
    elif done % KERNELS_BETWEEN_REPORTS == 0:
        log.info(f"Compiled {done} kernels so far")


def address_of(name: str, source: Path, build: Callable[[], binding.ModuleRef]) -> int:
    """Return the address of the ENTRY function of `build()`, which is called only on a cache miss."""
    symbol = f"{name}_{fingerprint(source)}"
    with _lock:
        if symbol not in _addresses:
            path = cache_folder() / f"{symbol}.o"
            code = read_cached(path)
            if code is None:
                _announce_compiling()
                with clock.paused():  # a run's time limit does not count compiling
                    code = machine_code(build(), symbol)
                write_cached(path, code)
            _engine().add_object_file(binding.ObjectFileRef.from_data(code))
            _engine().finalize_object()
            _addresses[symbol] = _engine().get_function_address(symbol)
        return _addresses[symbol]
