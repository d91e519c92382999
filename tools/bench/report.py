"""Lays out a suite's timings as a table, with each megaops engine's speed relative to the fastest peer."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence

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


def format_results(suite: str, engines: Sequence[str], results: Results, groups: Mapping[str, str]) -> str:
    ratios = {name: found for name in engines if not is_peer(name) and (found := speed_ups(results, name))}
    rows = [[f"{suite}: steady (first call)", *engines, *(f"fastest peer / {name}" for name in ratios)]]
    for case, row in results.items():
        gains = (f"{found[case]:.2f}x" if case in found else "-" for found in ratios.values())
        rows.append([case, *(_cell(row.get(name)) for name in engines), *gains])
    lines = _aligned(rows)
    for name, found in ratios.items():
        for group in dict.fromkeys(groups[case] for case in found):
            own = {case: ratio for case, ratio in found.items() if groups[case] == group}
            mean, worst = statistics.geometric_mean(own.values()), min(own, key=own.__getitem__)
            label = f"{name}, {group}" if group else name
            lines.append(f"{label}: geometric mean {mean:.2f}x; worst {own[worst]:.2f}x, on {worst}")
    if any("new_shape" in timing for row in results.values() for timing in row.values()):
        rows = [[f"{suite}: new shape (peak memory)", *engines]]
        rows += [[case, *(_cost_cell(row.get(name)) for name in engines)] for case, row in results.items()]
        lines += ["", *_aligned(rows)]
    for case, row in results.items():
        if peaks := [f"{name} {row[name]['peak_ratio']:.2f}x" for name in row if "peak_ratio" in row[name]]:
            lines.append(f"{case}: peak memory / result: {', '.join(peaks)}")
    return "\n".join(lines)


def _cost_cell(timing: Timing | None) -> str:
    return f"{_duration(timing['new_shape'])} ({timing['peak'] / 2**20:.0f} MB)" if timing else "-"


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["   ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
