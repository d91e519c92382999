"""Runs the random-program comparison at length: `python -m tests.soak 50000`."""

import argparse
import sys

from megaops.compiler import stages
from tests.support.program_checks import SETTINGS, check, check_gradient, patched
from tests.support.random_programs import generate
from tests.support.verifier import compile_verified

# Of every ten programs, in this order. Those in the second list are differentiated.
EXACT = ["small", "small-tiled", "medium-tiled", "medium-short-sweeps", "small", "large", "small-tiled"]
SMOOTH = ["small", "small-tiled", "medium-short-sweeps"]


def main():
    parser = argparse.ArgumentParser("python -m tests.soak", description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    options = parser.parse_args()
    failures, stages.compile_nodes = 0, compile_verified
    for done, seed in enumerate(range(options.start, options.start + options.count), 1):
        smooth = seed % 10 >= len(EXACT)
        lengths, constants, _ = SETTINGS[[*EXACT, *SMOOTH][seed % 10]]
        program = generate(seed, lengths, smooth)
        try:
            with patched(constants):
                (check_gradient if smooth else check)(program)
        except Exception as error:
            failures += 1
            print(f"seed {seed}: {error!r}\n{program}", flush=True)
        if done % 1000 == 0 or done == options.count:
            print(f"{done} programs, {failures} failures", flush=True)
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
