"""Lays out a suite's timings as a table, with each megaops engine's speed relative to the fastest peer."""

from __future__ import annotations

import statistics
from collections.abc import Sequence

from tools.bench.measure import Timing
from tools.bench.suites import is_peer

# By case, then by engine.
Results = dict[str, dict[str, Timing]]


def _duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3), ("us", 1e-6)):
        if seconds >= size:
            return f"{seconds / size:.2f} {unit}"
    return f"{seconds * 1e9:.0f} ns"


def _cell(timing: Timing | None) -> str:
    return f"{_duration(timing['steady'])} ({_duration(timing['first'])})" if timing else "-"


def speed_ups(results: Results, engine: str) -> dict[str, float]:
    """For each case that both ran, the fastest peer's time over `engine`'s."""
    ratios = {}
    for case, row in results.items():
        peers = [timing["steady"] for name, timing in row.items() if is_peer(name)]
        if peers and engine in row:
            ratios[case] = min(peers) / row[engine]["steady"]
    return ratios


def format_results(suite: str, engines: Sequence[str], results: Results) -> str:
    ratios = {name: found for name in engines if not is_peer(name) and (found := speed_ups(results, name))}
    rows = [[f"{suite}: steady (first call)", *engines, *(f"fastest peer / {name}" for name in ratios)]]
    for case, row in results.items():
        gains = (f"{found[case]:.2f}x" if case in found else "-" for found in ratios.values())
        rows.append([case, *(_cell(row.get(name)) for name in engines), *gains])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["   ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
    for name, found in ratios.items():
        mean, worst = statistics.geometric_mean(found.values()), min(found, key=found.__getitem__)
        lines.append(f"{name}: geometric mean {mean:.2f}x; worst {found[worst]:.2f}x, on {worst}")
    return "\n".join(lines)
