"""Imports run one way, from the top of the package down, and `import megaops` loads little."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "megaops"
# A part may import those before it.
LAYERS = """
    _version _opdef _native locks settings random_streams core graph callbacks rules compiler _builder trace
    runners ops autodiff custom primitive reports files distributed __init__ __main__
""".split()
# Where a function has to reach up, it imports on the spot.
REACHING_UP = {
    ("autodiff/pullback", "distributed"),
    ("graph/subgraph_op", "files"),
    ("trace/tracing", "distributed"),
}


def imported_parts(tree):
    for node in ast.walk(tree):
        names = []
        if isinstance(node, ast.ImportFrom):
            assert not node.level
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        for package, part, *_ in (f"{name}.".split(".") for name in names):
            if package == "megaops":
                yield part if part in LAYERS else "__init__", node.col_offset > 0


def test_imports_run_downwards():
    upwards = set()
    for path in PACKAGE.rglob("*.py"):
        relative = path.relative_to(PACKAGE).with_suffix("")
        for part, is_deferred in imported_parts(ast.parse(path.read_text())):
            if LAYERS.index(part) > LAYERS.index(relative.parts[0]):
                assert is_deferred, f"{relative} imports {part}"
                upwards.add((relative.as_posix(), part))
    assert upwards == REACHING_UP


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
    optional = ("autodiff", "custom", "distributed", "files", "reports", "compiler.jit")
    assert not {"numpy.random", "zipfile", *(f"megaops.{name}" for name in optional)}.intersection(loaded)
