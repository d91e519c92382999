"""The fused workloads as they run where there is no libmvec: on Arm, macOS and musl."""

from __future__ import annotations

from tools.bench.suites import Call, Case, workloads

ENGINES = ("numpy", "megaops2")


def _without_libmvec(case: Case) -> Case:
    def prepare(engine: str) -> Call | None:
        from megaops import _native

        _native.use_libmvec(False)
        return case.prepare(engine)

    return case._replace(prepare=prepare)


CASES = {name: _without_libmvec(case) for name, case in workloads.CASES.items() if case.group == "fused"}
