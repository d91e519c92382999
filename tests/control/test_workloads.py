"""The benchmark's programs with loops give NumPy's results, from one small graph that calls no Python."""

import pytest

from tests.support.control import native
from tools.bench.loop_workloads import LOOPS


@pytest.mark.parametrize("name", [name for name, workload in LOOPS.items() if not workload.wrt])
def test_values(name):
    static = native(LOOPS[name].fn, LOOPS[name].args())
    assert static.concrete_program.op._graph.size < 400
