"""Installs the last commit as users would, with NumPy alone, and runs the main job outside the checkout.

    python -m tools.check_packages OLDEST_PYTHON NEWEST_PYTHON

The oldest Python builds a wheel from the sdist, and runs it with the oldest NumPy. The newest installs from a
git URL, with the newest NumPy. That takes a package index and two full builds.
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
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
OLDEST_NUMPY = "numpy==2.0.0"
MAX_WHEEL_BYTES = 5_000_000
TYPES = {f"megaops/{name}" for name in ("py.typed", "_opdef.pyi", "_builder.pyi", "_native.pyi")}

MAIN_JOB = """
import importlib.metadata, sys
import numpy as np
import megaops

installed = {package.name for package in importlib.metadata.distributions()} - {"pip", "setuptools"}
assert installed == {"megaops", "numpy"}, installed
assert megaops.__file__.startswith(sys.prefix), megaops.__file__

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
print("passed on Python", sys.version.split()[0], "with NumPy", np.__version__)
"""


def run(directory: Path, *command: str | Path) -> None:
    print("$", shlex.join(map(str, command)).replace(shlex.quote(MAIN_JOB), "MAIN_JOB"), flush=True)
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


def run_main_job(directory: Path, python: Path) -> None:
    run(directory, python, directory / "source" / "examples" / "demo.py")
    run(directory, python, "-c", MAIN_JOB)


def run_without_avx(directory: Path, python: Path) -> None:
    if platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"):
        print("NOT CHECKED: a processor without AVX, which takes x86-64 and qemu-x86_64")
        return
    # The oldest model on which NumPy's own wheels run.
    run(directory, "qemu-x86_64", "-cpu", "Nehalem", python, "-c", MAIN_JOB)


def check(directory: Path, oldest: str, newest: str) -> None:
    wheel = build_wheel_from_sdist(directory, oldest)
    check_contents(wheel)
    python = new_environment(directory, "oldest", oldest)
    pip(directory, python, "install", wheel, OLDEST_NUMPY)
    run_main_job(directory, python)
    run_without_avx(directory, python)

    python = new_environment(directory, "newest", newest)
    pip(directory, python, "install", "--no-cache-dir", f"git+{ROOT.as_uri()}")
    run_main_job(directory, python)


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
