"""Makes many calls of each subject, and watches resident memory: `python -m tests.stress.soak 1000000`."""

import argparse
import gc
import resource
import sys
import time

import numpy as np

from tests.stress.subjects import FAILING, SUBJECTS, subject

# Each call of it is traced anew, and takes a millisecond.
SLOW = "untraceable"
MAX_GROWTH_BYTES = 1 << 20


def resident_after(function, count):
    x = np.linspace(-1, 1, 9)
    for _ in range(count):
        function(x)
    gc.collect()
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * resource.getpagesize()


def main():
    parser = argparse.ArgumentParser("python -m tests.stress.soak", description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("names", nargs="*", default=[*SUBJECTS, *FAILING])
    options = parser.parse_args()
    worst = 0
    resident_after(subject("highest_level"), 1)  # loads LLVM
    for name in options.names:
        function, start = subject(name), time.perf_counter()
        count = options.count // (20 if name == SLOW else 1)
        # The first calls fill caches, and bring machine code.
        before = resident_after(function, count // 5)
        worst = max(worst, growth := resident_after(function, count) - before)
        print(
            f"{name}: {growth // 1024} KiB in {count} calls, {time.perf_counter() - start:.0f} s", flush=True
        )
    sys.exit(worst > MAX_GROWTH_BYTES)


if __name__ == "__main__":
    main()
