"""`python -m megaops` prints the version and what was chosen for this machine, or describes a saved file."""

import argparse
import sys
from collections.abc import Sequence

import numpy as np

import megaops
from megaops import _native, llvm_support
from megaops.files.describe import describe


def _describe_llvm() -> str:
    try:
        llvm_support.load()
    except (ImportError, OSError) as error:
        return f"none, since {error}"
    return "available" if llvm_support.is_wanted else "at level 3 only, since MEGAOPS_JIT is 0"


def _print_settings() -> None:
    print(f"megaops {megaops.__version__}, NumPy {np.__version__}")
    print(f"instruction set: {_native.get_isa()} (available: {', '.join(_native.available_isas())})")
    print(f"threads: {megaops.get_num_threads()}")
    print(f"vector maths: own loops and {'libmvec' if _native.find_loop('sin.f8') else 'NumPy'}'s")
    print(f"machine code: {_describe_llvm()}")


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m megaops", description=__doc__)
    parser.add_argument("file", nargs="?", metavar="FILE", help="a file from megaops.save; none of it is run")
    path = parser.parse_args(argv).file
    if path is None:
        _print_settings()
        return
    try:
        print(describe(path))
    except (OSError, megaops.FormatError) as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # names may be in any script
    main()
