"""Builds the extension modules. The package's metadata is in pyproject.toml.

setuptools would compile every file of a module again, one at a time and with one set of flags. Here
each object file is a step of its own, run in parallel and only when its command or an input changed.
That also lets the vector loops be compiled once for each instruction set.
"""

from __future__ import annotations

import itertools
import os
import re
import shlex
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from setuptools import Command, Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

GENERATED = Path("build/generated")
OBJECTS = Path("build/objects") / f"{sysconfig.get_platform()}-{sys.implementation.cache_tag}"
OP_TABLES = GENERATED / "op_tables.c"
STUB = Path("megaops/_opdef.pyi")
GRADIENTS = Path("megaops/autodiff/_generated_rules.py")

COMMON_FLAGS = ["-std=gnu11", "-fvisibility=hidden", "-fwrapv", "-ffp-contract=off"]
RUNTIME_FLAGS = [*COMMON_FLAGS, "-O3", "-fno-math-errno", "-fno-trapping-math", "-pthread", "-Iext/runtime"]
AVX2_FLAGS = ["-mavx2", "-mfma", "-mf16c"]
AVX512_FLAGS = ["-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl", "-mprefer-vector-width=512"]


class Unit(NamedTuple):
    """A C or Cython source with the flags that make one object file of it."""

    source: Path
    flags: list[str]
    variant: str = ""

    @property
    def object(self) -> Path:
        return OBJECTS / ("-".join([*self.source.with_suffix("").parts, self.variant]).rstrip("-") + ".o")


def python_flags() -> list[str]:
    import numpy

    headers = [sysconfig.get_path("include"), sysconfig.get_path("platinclude"), numpy.get_include()]
    return [*COMMON_FLAGS, "-O2", *(f"-isystem{path}" for path in dict.fromkeys(headers))]


def c_files(directory: str) -> list[Path]:
    return sorted(Path(directory).glob("*.c"))


def flags_by_isa(compiler: list[str]) -> dict[str, list[str]]:
    """For this command's target. The platform's name is no guide: it may say "amd64" or "universal2"."""
    # Apple's compiler takes an -arch for each slice of a binary, and can only preprocess for one.
    slices = {name for flag, name in itertools.pairwise(compiler) if flag == "-arch"}
    if slices:
        has_x86 = "x86_64" in slices
    else:
        has_x86 = b"__x86_64__" in subprocess.check_output([*compiler, "-dM", "-E", "-x", "c", os.devnull])
    only_there = ["-Xarch_x86_64"] if len(slices) > 1 else []
    wider = {"avx2": AVX2_FLAGS, "avx512": AVX2_FLAGS + AVX512_FLAGS} if has_x86 else {}
    return {"baseline": []} | {
        isa: [word for flag in flags for word in (*only_there, flag)] for isa, flags in wider.items()
    }


def users_flags() -> list[str]:
    return shlex.split(os.environ.get("CFLAGS", ""))


def units_by_module(compiler: list[str]) -> dict[str, list[Unit]]:
    opdef_flags = [*python_flags(), "-Iext/opdef"]
    numpy_flags = ["-DNPY_NO_DEPRECATED_API=NPY_2_0_API_VERSION", "-DNPY_TARGET_VERSION=NPY_2_0_API_VERSION"]
    cython_flags = [*python_flags(), *numpy_flags, "-Iext", "-Iext/runtime"]
    isas = flags_by_isa([*compiler, *users_flags()])
    return {
        "megaops._opdef": [Unit(source, opdef_flags) for source in [*c_files("ext/opdef"), OP_TABLES]],
        "megaops._builder": [Unit(Path("ext/builder.pyx"), cython_flags)],
        "megaops._native": [
            Unit(Path("ext/native.pyx"), cython_flags),
            *(
                Unit(source, [*RUNTIME_FLAGS, f"-DMO_ISA={isa}", *flags], isa)
                for source in c_files("ext/runtime/simd")
                for isa, flags in isas.items()
            ),
            *(Unit(source, RUNTIME_FLAGS) for source in c_files("ext/runtime")),
        ],
    }


def run(command: list[str]) -> None:
    # Output is collected, so that parallel steps do not interleave their messages.
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    sys.stderr.write(result.stdout)
    if result.returncode:
        raise CompileError(f"this command failed: {shlex.join(command)}")


def run_in_parallel(step: Callable[[Unit], None], units: Iterable[Unit]) -> None:
    """Runs every step, so that all faults are shown, and then raises the first failure."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with ThreadPoolExecutor(cores) as pool:
        futures = [pool.submit(step, unit) for unit in units]
    for future in futures:
        future.result()


def listed_inputs(target: Path) -> list[Path]:
    """What the compiler or Cython read to make `target`, from the Make rule that it left beside it."""
    rule = Path(f"{target}.dep")
    if not rule.exists():
        return [rule]
    names = re.findall(r"(?:\\ |\S)+", rule.read_text().replace("\\\n", " ").partition(": ")[2])
    return [Path(name.replace("\\ ", " ")) for name in names]


def update(target: Path, command: list[str], inputs: list[Path]) -> None:
    """Runs `command` unless it already made `target` from the present inputs."""
    record = Path("build/commands") / "-".join(target.parts[-2:])
    recipe = f"{shlex.join(command)}\nNumPy {version('numpy')}, Cython {version('Cython')}\n"
    if target.exists() and record.exists() and record.read_text() == recipe:
        made = record.stat().st_mtime_ns
        if all(path.exists() and path.stat().st_mtime_ns <= made for path in inputs):
            return
    print(f"making {target}\n", end="", flush=True)
    target.parent.mkdir(parents=True, exist_ok=True)
    record.parent.mkdir(parents=True, exist_ok=True)
    record.unlink(missing_ok=True)
    # The record is dated before the command starts, so a source saved meanwhile counts as newer.
    pending = Path(f"{record}.pending")
    pending.write_text(recipe)
    run(command)
    pending.replace(record)


def generate_ops() -> None:
    run([sys.executable, "-m", "tools.generate_ops", "--tables", str(OP_TABLES), "--stub", str(STUB)])


def generate_gradients() -> None:
    run([sys.executable, "-m", "tools.generate_gradients", "--output", str(GRADIENTS)])


def cythonize(source: Path) -> Path:
    target = GENERATED / f"{source.stem}.c"
    options = ["-3", "--depfile", "-Iext", "--module-name", f"megaops._{source.stem}"]
    command = [sys.executable, "-m", "cython", *options, "-o", str(target), str(source)]
    update(target, command, [source, *listed_inputs(target)])
    return target


class BuildExtensions(build_ext):
    def build_extensions(self) -> None:
        generate_ops()
        generate_gradients()
        units = units_by_module(self.compiler.compiler_so)
        for extension in self.extensions:
            run_in_parallel(self.compile, units[extension.name])
            self.link(extension, [unit.object for unit in units[extension.name]])
        # These appear after setuptools has collected the package's files.
        for generated in (STUB, GRADIENTS):
            self.mkpath(str(Path(self.build_lib) / generated.parent))
            self.copy_file(str(generated), str(Path(self.build_lib) / generated))

    def compile(self, unit: Unit) -> None:
        source = cythonize(unit.source) if unit.source.suffix == ".pyx" else unit.source
        debug = ["-g"] if self.debug else ["-g0"]
        # The user's CFLAGS come last, to override ours.
        flags = [*debug, *unit.flags, *users_flags()]
        outputs = ["-MMD", "-MF", f"{unit.object}.dep", "-o", str(unit.object)]
        command = [*self.compiler.compiler_so, *flags, *outputs, "-c", str(source)]
        update(unit.object, command, [source, *listed_inputs(unit.object)])

    def link(self, extension: Extension, objects: list[Path]) -> None:
        target = Path(self.get_ext_fullpath(extension.name))
        libraries = [f"-l{name}" for name in extension.libraries]
        update(target, [*self.compiler.linker_so, *map(str, objects), *libraries, "-o", str(target)], objects)


class CheckC(Command):
    description = "check that the C sources compile without a warning, for each instruction set"
    user_options: ClassVar[list[Any]] = []

    def initialize_options(self) -> None:
        pass

    def finalize_options(self) -> None:
        pass

    def run(self) -> None:
        generate_ops()
        compiler = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC"))
        check = [*compiler, "-Wall", "-Wextra", "-Werror", "-fsyntax-only"]
        units = [
            unit
            for units in units_by_module(compiler).values()
            for unit in units
            if unit.source.suffix == ".c"
        ]
        run_in_parallel(lambda unit: run([*check, *unit.flags, str(unit.source)]), units)


# units_by_module names the sources, and MANIFEST.in ships them.
EXTENSIONS = [
    Extension("megaops._opdef", []),
    Extension("megaops._builder", []),
    Extension("megaops._native", [], libraries=["m", "dl", "pthread"]),
]

setup(ext_modules=EXTENSIONS, cmdclass={"build_ext": BuildExtensions, "check_c": CheckC})
