"""Draws the speed-ups in the benchmark's JSON output as a bar chart."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from matplotlib import pyplot

from tools.bench.report import speed_ups


def main() -> None:
    parser = argparse.ArgumentParser("python -m tools.bench.chart", description=__doc__)
    parser.add_argument("timings", type=Path, help="from the benchmark's --json")
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    suites = json.loads(options.timings.read_text())
    results = {
        case: row
        for name in ("workloads", "others", "held_out")
        for case, row in suites.get(name, {}).items()
    }
    figure, axes = pyplot.subplots(figsize=(7.5, 0.3 * len(results) + 1), layout="constrained")
    gains = speed_ups(results, "megaops2")
    axes.barh(range(len(results)), [gains[case] - 1 for case in results], 0.7, 1, color="#1f5c99")
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set(xlabel="the fastest peer's time over megaops's", ylim=(len(results) - 0.4, -0.6))
    axes.set_yticks(range(len(results)), list(results))
    axes.axvline(1, color="black", linewidth=0.8)
    figure.savefig(options.picture, dpi=110)


if __name__ == "__main__":
    main()
