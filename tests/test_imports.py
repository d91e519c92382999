"""Imports run one way, from the top of the package down, and `import megaops` loads little."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "megaops"
# A part may import those before it. A module belongs to the longest of these paths that leads to it.
LAYERS = """
    _version python_versions _opdef _native locks signals llvm_support thread_limits old_names
    modes settings random_streams
    core graph python_ops lowering compiler/options compiler/passes compiler/cpu compiler/cpu/llvm
    compiler/open_lengths compiler/control compiler/nests compiler _builder
    trace numpy_api scipy_api capture static runners ops autodiff compounds batching custom primitive
    reports files distributed __init__ onnx __main__
""".split()
# To keep an optional part unloaded, a function may reach up by importing on the spot.
REACHING_UP = {
    ("__init__", "onnx"),
    ("autodiff/pullback", "distributed"),
    ("compiler/cpu/emit", "compiler/cpu/llvm"),
    ("compiler/control/promotion", "compiler/nests"),
    ("graph/control", "files"),
    ("graph/subgraph_op", "files"),
    ("lowering/registry", "compounds"),
    ("ops/__init__", "custom"),
    ("static/entry", "distributed"),
}


def layer_of(path):
    return max((part for part in LAYERS if f"{path}/".startswith(f"{part}/")), key=len, default="__init__")


def imported_parts(tree):
    for node in ast.walk(tree):
        names = []
        if isinstance(node, ast.ImportFrom):
            assert not node.level
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        for package, *path in (name.split(".") for name in names):
            if package == "megaops":
                yield layer_of("/".join(path)), node.col_offset > 0


IMPORTS = [
    (path.relative_to(PACKAGE).with_suffix("").as_posix(), part, is_deferred)
    for path in PACKAGE.rglob("*.py")
    for part, is_deferred in imported_parts(ast.parse(path.read_text()))
]


def test_imports_run_downwards():
    upwards = set()
    for module, part, is_deferred in IMPORTS:
        if LAYERS.index(part) > LAYERS.index(layer_of(module)):
            assert is_deferred, f"{module} imports {part}"
            upwards.add((module, part))
    assert upwards == REACHING_UP


@pytest.mark.parametrize(
    ("layer", "unknown"),
    [
        ("trace", ("compiler", "numpy_api", "capture")),
        ("numpy_api", ("compiler", "capture")),
        ("scipy_api", ("compiler", "capture")),
        ("compiler/passes", ("compiler/cpu", "_native")),
    ],
)
def test_what_a_part_does_without(layer, unknown):
    imported = {part for module, part, _ in IMPORTS if layer_of(module) == layer}
    assert imported and not [part for part in imported if part.startswith(unknown)]


def test_the_runtime_knows_nothing_of_python():
    sources = list((PACKAGE.parent / "ext" / "runtime").rglob("*.[ch]"))
    assert sources and not [path for path in sources if "Python.h" in path.read_text()]


@pytest.mark.parametrize("use", ["", "megaops.to_static(lambda x: numpy.exp(x).sum())(numpy.ones(3))"])
def test_importing_loads_nothing_optional(use):
    code = (
        f"import sys, numpy; old = {{*sys.modules}}; import megaops\n{use}\nprint(*sys.modules.keys() - old)"
    )
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert {name.partition(".")[0] for name in loaded if "cython" not in name} <= {
        "megaops",
        "numpy",
        *sys.stdlib_module_names,
    }
    optional = ("autodiff", "custom", "distributed", "files", "onnx", "reports", "compiler.cpu.llvm")
    assert not {"numpy.random", "zipfile", *(f"megaops.{name}" for name in optional)}.intersection(loaded)


def test_onnx_stands_on_public_names():
    used = set()
    for path in (PACKAGE / "onnx").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                used.update(f"{node.module}.{alias.name}" for alias in node.names)
            elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
                used.add(f"{'megaops.ops' if node.value.id == 'ops' else node.value.id}.{node.attr}")
                assert node.value.id == "self" or not node.attr.startswith("_") or node.attr.endswith("__")
    pinned = (PACKAGE.parent / "tests" / "data" / "public_api.txt").read_text().splitlines()
    ours = {name for name in used if name.startswith("megaops.") and not name.startswith("megaops.onnx.")}
    assert len(ours) > 30 and ours <= {line.partition("(")[0] for line in pinned}
