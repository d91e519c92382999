"""`python -m megaops` prints the version and what was chosen for this machine."""

import argparse
import importlib.util

import numpy as np

import megaops
from megaops import _native


def main() -> None:
    argparse.ArgumentParser("python -m megaops", description=__doc__).parse_args()
    print(f"megaops {megaops.__version__}, NumPy {np.__version__}")
    print(f"instruction set: {_native.get_isa()} (available: {', '.join(_native.available_isas())})")
    print(f"threads: {megaops.get_num_threads()}")
    print(f"vector maths: own loops and {'libmvec' if _native.find_loop('sin.f8') else 'NumPy'}'s")
    print(f"level 3: {'available' if importlib.util.find_spec('llvmlite') else 'needs the jit extra'}")


if __name__ == "__main__":
    main()
