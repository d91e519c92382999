"""Times one engine on cases of one suite, in a process of its own."""

from __future__ import annotations

import ctypes
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from tools.bench.suites import Call, Case, load_suite

# Seconds for the "first" call, a "steady" one and the first with a "new_shape";
# and the first call's "peak" bytes, with their "peak_ratio" to the result's.
Timing = dict[str, float]

_ROOT = Path(__file__).resolve().parents[2]
_BATCH_COUNT = 9
_BATCH_SECONDS = 0.02
# Long enough for level 2 to have moved to machine code.
_WARM_UP_SECONDS = 0.5
# Long enough for the BLAS threads that a check woke to stop spinning.
_SETTLE_SECONDS = 0.15


def _seconds_per_call(call: Call, count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) / count


def _peak_bytes(reset: bool = False) -> float:
    """The most memory that has been resident, or 0 where the system does not say."""
    try:
        if reset:
            # Or a call would show no peak for memory that the allocator kept from earlier work.
            getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
            Path("/proc/self/clear_refs").write_text("5")
        return 1024 * float(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    except OSError:
        return 0


def _measure(case: Case, call: Call) -> Timing:
    time.sleep(_SETTLE_SECONDS)
    resident = _peak_bytes(reset=True)
    start = time.perf_counter()
    result = call()
    timing = {"first": time.perf_counter() - start, "peak": _peak_bytes() - resident}
    case.check(result)
    del result
    time.sleep(_SETTLE_SECONDS)
    until = time.perf_counter() + _WARM_UP_SECONDS
    while time.perf_counter() < until:
        call()
    count = 1
    while count * _seconds_per_call(call, count) < _BATCH_SECONDS:
        count *= 2
    timing["steady"] = statistics.median(_seconds_per_call(call, count) for _ in range(_BATCH_COUNT))
    case.check(call())
    if case.resize is not None:
        timing["new_shape"] = _seconds_per_call(case.resize(), 1)
    if case.result_bytes is not None:
        timing["peak_ratio"] = timing["peak"] / case.result_bytes()
    return timing


def measure_in_fresh_process(suite: str, engine: str, names: Sequence[str]) -> dict[str, Timing]:
    # A limit on BLAS's threads would slow only the engines that use NumPy's.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    with tempfile.TemporaryDirectory() as folder:
        # Empty caches, so that a first call includes compiling.
        environment.update(TORCHINDUCTOR_CACHE_DIR=folder)
        output = Path(folder, "timings.json")
        command = [sys.executable, "-m", __name__, str(output), suite, engine, *names]
        done = subprocess.run(command, cwd=_ROOT, env=environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{done.stderr}\n{engine} failed in suite {suite} with status {done.returncode}")
        return json.loads(output.read_text())


def _main(output: str, suite: str, engine: str, *names: str) -> None:
    cases, timings = load_suite(suite).CASES, {}
    for name in names:
        print(f"measuring {name}", file=sys.stderr)
        if (call := cases[name].prepare(engine)) is not None:
            timings[name] = _measure(cases[name], call)
    Path(output).write_text(json.dumps(timings))


if __name__ == "__main__":
    _main(*sys.argv[1:])
