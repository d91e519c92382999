"""Installs the last commit as users would, and runs the main job outside the checkout.

    python -m tools.check_packages OLDEST_PYTHON NEWEST_PYTHON

The oldest Python builds a wheel from the sdist, and runs it with the oldest NumPy. The newest installs from a
git URL, with the newest NumPy. Each runs with llvmlite and without, and the newest also beside Numba. That
takes a package index and two full builds.
"""

from __future__ import annotations

import argparse
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
OLDEST_NUMPY = "numpy==2.0.0"
MAX_WHEEL_BYTES = 5_000_000
TYPES = {f"megaops/{name}" for name in ("py.typed", "_opdef.pyi", "_builder.pyi", "_native.pyi")}

MAIN_JOB = """
import importlib.metadata, sys, warnings
import numpy as np
import megaops

warnings.simplefilter("error")
has_llvmlite = sys.argv[1] == "with"
installed = {package.name for package in importlib.metadata.distributions()} - {"pip", "setuptools"}
assert installed == {"megaops", "numpy", *["llvmlite"] * has_llvmlite}, installed
assert megaops.__file__.startswith(sys.prefix), megaops.__file__

@megaops.to_static
def power(x, count):
    y = 1.0
    for _ in range(count):
        y = y * x
    return y

np.testing.assert_allclose(megaops.value_and_grad(power)(1 + 1e-7, 10**7), [np.e, 1e7 * np.e], 1e-6)
assert ("llvmlite.binding" in sys.modules) == has_llvmlite

def loss(w, x):
    return np.sin(x @ w).sum()

rng = np.random.default_rng(0)
w, x = rng.normal(size=(40, 30)), rng.normal(size=(500, 40))
np.testing.assert_allclose(megaops.grad(loss)(w, x), x.T @ np.cos(x @ w), atol=1e-9)
# These borrow NumPy's own loops, which takes its headers to match what is installed.
borrowing = megaops.to_static(lambda w: np.logaddexp(np.linalg.svdvals(w), np.sort(w[0])))
np.testing.assert_allclose(borrowing(w), np.logaddexp(np.linalg.svdvals(w), np.sort(w[0])))
specs = [megaops.InputSpec((40, 30), "float64"), megaops.InputSpec((None, 40), "float64")]
megaops.save(megaops.to_static(loss, input_spec=specs), "loss.megaops")
np.testing.assert_allclose(megaops.load("loss.megaops")(w, x), loss(w, x))
print("passed on Python", sys.version.split()[0], "with NumPy", np.__version__, sys.argv[1], "llvmlite")
"""

NUMBA_JOB = """
import numba, numpy as np, megaops

def decay(x):
    for i in range(1, len(x)):
        x[i] += 0.5 * x[i - 1]
    return x

theirs, ours = numba.njit(decay), megaops.to_static(decay, gopt_level=3, fallback=False)
both = megaops.to_static(lambda x: theirs(x * 2) + ours(x * 1), gopt_level=3, fallback=False)
for x in np.random.default_rng(0).random((3, 100)):
    for function, factor in ((ours, 1), (theirs, 1), (both, 3)):
        np.testing.assert_allclose(function(x.copy()), factor * decay(x.copy()))
add = numba.vectorize(["f8(f8, f8)"], identity="reorderable")(lambda a, b: a + b).ufunc

@megaops.to_static(fallback=False)
def prefix_sums(x):
    total = 0.0
    for i in range(1, len(x)):
        total += add.reduce(x[:i])
    return total

np.testing.assert_allclose(prefix_sums(x), x.cumsum()[:-1].sum())
print("passed beside Numba", numba.__version__)
"""


def run(directory: Path, *command: str | Path) -> None:
    print("$", shlex.join(map(str, command)), flush=True)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run(command, cwd=directory, env=environment, check=True)


def pip(directory: Path, python: Path, *arguments: str | Path) -> None:
    run(directory, python, "-m", "pip", "--quiet", "--disable-pip-version-check", *arguments)


def new_environment(directory: Path, name: str, interpreter: str) -> Path:
    run(directory, interpreter, "-m", "venv", name)
    return directory / name / "bin" / "python"


def build_wheel_from_sdist(directory: Path, interpreter: str) -> Path:
    python = new_environment(directory, "builder", interpreter)
    pip(directory, python, "install", "build")
    run(directory, "git", "clone", "--quiet", ROOT, "source")
    run(directory, python, "-m", "build", "--sdist", "--outdir", "dist", "source")
    (sdist,) = directory.glob("dist/*.tar.gz")
    pip(directory, python, "wheel", "--no-deps", "--wheel-dir", "dist", sdist)
    (wheel,) = directory.glob("dist/*.whl")
    return wheel


def check_contents(wheel: Path) -> None:
    size = wheel.stat().st_size
    print(f"{wheel.name} has {size:,} bytes")
    if size >= MAX_WHEEL_BYTES:
        raise SystemExit(f"the wheel must have under {MAX_WHEEL_BYTES:,} bytes")
    with zipfile.ZipFile(wheel) as archive:
        if missing := TYPES - set(archive.namelist()):
            raise SystemExit(f"the wheel lacks {sorted(missing)}")


def run_job(directory: Path, job: str, *command: str | Path, arguments: Sequence[str] = ()) -> None:
    """From a file, since a loop is rolled only if it has a source."""
    (directory / "job.py").write_text(job)
    run(directory, *command, "job.py", *arguments)


def run_with_and_without_llvmlite(directory: Path, python: Path) -> None:
    run_job(directory, MAIN_JOB, python, arguments=["with"])
    pip(directory, python, "uninstall", "--yes", "llvmlite")
    run_job(directory, MAIN_JOB, python, arguments=["without"])
    run(directory, python, directory / "source" / "examples" / "demo.py")


def run_without_avx(directory: Path, python: Path) -> None:
    if platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"):
        print("NOT CHECKED: a processor without AVX, which takes x86-64 and qemu-x86_64")
        return
    # The oldest model on which NumPy's own wheels run.
    emulator = "qemu-x86_64", "-cpu", "Nehalem", "-U", "OPENBLAS_CORETYPE"
    run_job(directory, MAIN_JOB, *emulator, python, arguments=["with"])


def check(directory: Path, oldest: str, newest: str) -> None:
    wheel = build_wheel_from_sdist(directory, oldest)
    check_contents(wheel)
    python = new_environment(directory, "oldest", oldest)
    pip(directory, python, "install", wheel, OLDEST_NUMPY)
    run_without_avx(directory, python)
    run_with_and_without_llvmlite(directory, python)

    python = new_environment(directory, "newest", newest)
    pip(directory, python, "install", "--no-cache-dir", f"git+{ROOT.as_uri()}")
    run_with_and_without_llvmlite(directory, python)
    pip(directory, python, "install", "numba")
    pip(directory, python, "check")
    run_job(directory, NUMBA_JOB, python)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("oldest")
    parser.add_argument("newest")
    parser.add_argument("--keep", type=Path, help="a new directory in which to leave the environments")
    options = parser.parse_args()
    if options.keep:
        options.keep.mkdir(parents=True)
        check(options.keep.resolve(), options.oldest, options.newest)
    else:
        with tempfile.TemporaryDirectory() as directory:
            check(Path(directory).resolve(), options.oldest, options.newest)


if __name__ == "__main__":
    main()
