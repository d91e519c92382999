"""The fused workloads at ten times the elements. "plain" is ten calls at the usual size."""

from __future__ import annotations

import dataclasses
from typing import Any

from tools.bench.engines import case_for
from tools.bench.suites import Call, Case
from tools.bench.workloads import WORKLOADS, Workload, gravity

ENGINES = ("plain", "megaops2")


def _case(workload: Workload) -> Case:
    # Gravity's elements are the pairs of bodies.
    length, factor = workload.shapes[0][0], 10**0.5 if workload.fn is gravity else 10
    shapes = tuple(
        (round(length * factor), *rest) if n == length else (n, *rest) for n, *rest in workload.shapes
    )
    usual, large = case_for(workload), case_for(dataclasses.replace(workload, shapes=shapes))
    timed: list[Case] = []

    def prepare(engine: str) -> Call | None:
        timed[:] = [usual if engine == "plain" else large]
        call: Any = timed[0].prepare("megaops2")

        def ten_times() -> Any:
            for _ in range(9):
                call()
            return call()

        return ten_times if engine == "plain" else call

    return Case(prepare, lambda result: timed[0].check(result))


CASES = {name: _case(workload) for name, workload in WORKLOADS.items() if workload.group == "fused"}
