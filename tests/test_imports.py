"""Imports run one way: a package uses only those below it, and no modules import each other in a cycle."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import darknetpy

ROOT = Path(darknetpy.__file__).parent
TOP_DOWN = [
    *("__main__", "cli", "darknet", "training", "converters", "evaluation", "inference", "zoo", "network", "data"),
    *(
        "layers",
        "backends",
        "jit",
        "graph",
        "formats",
        "boxes",
        "system",
        "signals",
        "locks",
        "clock",
        "extras",
        "diagnostics",
    ),
    "errors",
    "redaction",
]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted(ROOT.rglob("*.py"))
    if path != ROOT / "__init__.py"
}
# The compiler needs Numba, which takes longer to import than a detection takes, so `kernel` imports it on first use.
DEFERRED = {("jit.kernel", "jit.compiler")}


def imported_by(module):
    """Our modules that this one imports anywhere, inside functions and for type checking too."""
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.ImportFrom | ast.Import):
            assert not getattr(node, "level", 0), f"{module} has a relative import"
            for alias in node.names:
                name = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
                package, _, name = name.partition(".")
                name = name if name in MODULES else name.rpartition(".")[0]
                if package == "darknetpy" and name:
                    yield name


def level(module):
    return TOP_DOWN.index(module.partition(".")[0])


@pytest.fixture(scope="module")
def imports():
    return {module: set(imported_by(module)) for module in MODULES}


def test_each_package_imports_only_those_below_it(imports):
    assert [(a, b) for a, used in imports.items() for b in used if level(b) < level(a)] == []


def test_layers_import_no_back_end(imports):
    used = {b.partition(".")[0] for a in imports if a.startswith("layers") for b in imports[a]}
    assert "graph" in used and not used & {"backends", "jit"}


def test_no_modules_import_each_other_in_a_cycle(imports):
    edges = {a: {b for b in used if (a, b) not in DEFERRED and b != a} for a, used in imports.items()}
    assert len(list(TopologicalSorter(edges).static_order())) == len(MODULES)
