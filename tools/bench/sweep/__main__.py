"""Times each case against NumPy. The two take turns in one process, and each call has values of its own."""

from __future__ import annotations

import argparse
import copy
import functools
import inspect
import itertools
import json
import statistics
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import megaops
from megaops.trace.trees import leaves
from tools.bench.sweep.arguments import FORMS, SIZES, Maker
from tools.bench.sweep.functions import FUNCTIONS
from tools.bench.sweep.idioms import IDIOMS

_BATCH_COUNT, _BATCH_SECONDS, _MOST_CALLS = 5, 0.001, 200
# Long enough for level 2 to have moved a large case to machine code.
_WARM_UP_SECONDS = {"small": 0.002, "large": 0.05, "idiom": 0.5}
_LEAST_RATIO = 0.8


class Case(NamedTuple):
    name: str
    group: str
    function: Callable[..., Any]
    make_arguments: Callable[[], Sequence[Any]]
    maker: Maker


def _arguments_by_name(make: Maker, function: Callable[..., Any]) -> list[Any]:
    return [*map(make, inspect.signature(function).parameters)]


def cases(groups: Sequence[str], forms: Sequence[str]) -> Iterator[Case]:
    make = Maker()
    for name, (function, make_arguments) in IDIOMS.items() if "idiom" in groups else ():
        yield Case(name, "idiom", function, functools.partial(make_arguments, make), make)
    for size, form in itertools.product([size for size in SIZES if size in groups], forms):
        make = Maker(size, form)
        for name, function in FUNCTIONS.items():
            yield Case(
                f"{name} {form}", size, function, functools.partial(_arguments_by_name, make, function), make
            )


def check(case: Case, compiled: Callable[..., Any]) -> None:
    args = case.make_arguments()
    own = copy.deepcopy(args)
    for found, expected in zip(
        leaves((compiled(*args), args)), leaves((case.function(*own), own)), strict=True
    ):
        if (expected := np.asarray(expected)).dtype.kind in "fc":
            tolerance = 1e-2 if "float32" in case.name else 1e-7
            scale = np.max(abs(expected), initial=0, where=np.isfinite(expected))
            np.testing.assert_allclose(found, expected, tolerance, tolerance * scale, err_msg=case.name)
        else:
            np.testing.assert_array_equal(found, expected, err_msg=case.name)


def _seconds_per_call(function: Callable[..., Any], batch: Sequence[Sequence[Any]]) -> float:
    start = time.perf_counter()
    for args in batch:
        function(*args)
    return (time.perf_counter() - start) / len(batch)


def measure(case: Case) -> tuple[float, float] | None:
    """The seconds of a call on NumPy and on megaops. None if NumPy does not take such arguments."""
    try:
        seconds = min(_seconds_per_call(case.function, [case.make_arguments()]) for _ in range(2))
    except (TypeError, AttributeError):
        return None
    compiled, count = megaops.to_static(case.function, fallback=False), 1 + int(_BATCH_SECONDS / seconds)

    def fresh_batch(seed: int | None = None) -> list[Sequence[Any]]:
        if seed is not None:
            case.maker.generator = np.random.default_rng(seed)
        return [case.make_arguments() for _ in range(min(count, _MOST_CALLS if case.group != "large" else 4))]

    for _ in range(4):
        _seconds_per_call(compiled, batch := fresh_batch())
    until = time.perf_counter() + _WARM_UP_SECONDS[case.group]
    while time.perf_counter() < until:
        _seconds_per_call(compiled, fresh_batch() if case.group == "idiom" else batch)
    check(case, compiled)
    times = [
        [_seconds_per_call(f, fresh_batch(n)) for f in (case.function, compiled)] for n in range(_BATCH_COUNT)
    ]
    library, ours = map(statistics.median, zip(*times, strict=True))
    return library, ours


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m tools.bench.sweep", description=__doc__)
    parser.add_argument("names", nargs="*", help="of functions and idioms (default: all)")
    parser.add_argument("--groups", nargs="+", choices=_WARM_UP_SECONDS, default=[*_WARM_UP_SECONDS])
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=FORMS)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the timings here, in seconds")
    options = parser.parse_args(argv)
    if unknown := set(options.names).difference(IDIOMS, FUNCTIONS):
        parser.error(f"there is no function or idiom called {min(unknown)!r}")
    warnings.simplefilter("ignore")
    results: dict[str, dict[str, tuple[float, float]]] = {}
    for case in cases(options.groups, options.forms):
        if (not options.names or case.name.split()[0] in options.names) and (times := measure(case)):
            results.setdefault(case.group, {})[case.name] = library, ours = times
            label = f"{case.group} {case.name}"
            print(
                f"{label:56}{library * 1e6:12.2f} us{ours * 1e6:12.2f} us{library / ours:9.2f}x", flush=True
            )
    for group, own in results.items():
        ratios = {name: library / ours for name, (library, ours) in own.items()}
        slow = [f"{name} {ratio:.2f}x" for name, ratio in ratios.items() if ratio < _LEAST_RATIO]
        print(f"{group}: {len(own)} cases, geometric mean {statistics.geometric_mean(ratios.values()):.2f}x")
        print(f"  {len(slow)} under {_LEAST_RATIO}x: {', '.join(slow)}")
    if options.json:
        options.json.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
