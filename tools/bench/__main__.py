"""Times megaops beside its peers. Each figure is the best over the rounds."""

from __future__ import annotations

import argparse
import itertools
import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from tools.bench.measure import measure_in_fresh_process
from tools.bench.report import Results, format_results
from tools.bench.suites import load_suite, suite_names


def run_suite(suite: str, engines: Sequence[str], cases: Sequence[str], rounds: int) -> Results:
    results: Results = {case: {} for case in cases}
    batches = [[case] for case in cases] if getattr(load_suite(suite), "ISOLATED", False) else [cases]
    # Engines take turns, so that a slow spell of the machine does not fall on one alone.
    for _, batch, engine in itertools.product(range(rounds), batches, engines):
        for case, timing in measure_in_fresh_process(suite, engine, batch).items():
            best = results[case].get(engine, timing)
            results[case][engine] = {key: min(best[key], timing[key]) for key in timing}
    return results


def _names(text: str) -> list[str]:
    return text.split(",")


def _chosen(available: Iterable[str], wanted: Sequence[str]) -> list[str]:
    return [name for name in available if not wanted or name in wanted]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m tools.bench", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(suite_names())} (default: all)")
    parser.add_argument("--only", type=_names, default=[], metavar="A,B", help="run only these cases")
    parser.add_argument("--engines", type=_names, default=[], metavar="A,B", help="run only these engines")
    parser.add_argument("--rounds", type=int, default=3, help="processes for each engine (default: 3)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the timings here, in seconds")
    options = parser.parse_args(argv)

    def require_known(kind: str, wanted: Sequence[str], available: set[str]) -> None:
        if unknown := set(wanted) - available:
            parser.error(f"unknown {kind} {min(unknown)!r}; choose from {', '.join(sorted(available))}")

    if options.rounds < 1:
        parser.error(f"--rounds must be at least 1, not {options.rounds}")
    require_known("suite", options.suites, set(suite_names()))
    suites = {name: load_suite(name) for name in _chosen(suite_names(), options.suites)}
    require_known("case", options.only, {name for suite in suites.values() for name in suite.CASES})
    require_known("engine", options.engines, {name for suite in suites.values() for name in suite.ENGINES})

    results = {}
    for name, suite in suites.items():
        cases, engines = _chosen(suite.CASES, options.only), _chosen(suite.ENGINES, options.engines)
        if cases and engines:
            results[name] = run_suite(name, engines, cases, options.rounds)
            groups = {case: suite.CASES[case].group for case in cases}
            print(format_results(name, engines, results[name], groups), end="\n\n", flush=True)
    if not results:
        parser.error("none of these engines runs any of these cases")
    if options.json:
        options.json.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
