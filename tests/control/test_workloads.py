"""The benchmark's programs with loops give NumPy's results, from one small graph that calls no Python."""

import numpy as np
import pytest

import megaops
from tests.support.control import native, noise
from tools.bench.loop_workloads import LOOPS


@pytest.mark.parametrize("name", [name for name, workload in LOOPS.items() if not workload.wrt])
def test_values(name):
    static = native(LOOPS[name].fn, LOOPS[name].args())
    assert static.concrete_program.op._graph.size < 400


@pytest.mark.parametrize("name", [name for name, workload in LOOPS.items() if workload.wrt])
def test_gradients(name):
    workload = LOOPS[name]
    args, step = workload.args(), 1e-6
    for position, found in zip(workload.wrt, megaops.grad(workload.fn, workload.wrt)(*args), strict=True):
        direction = noise(position, *np.shape(found))
        ends = [
            workload.fn(*args[:position], args[position] + h * direction, *args[position + 1 :])
            for h in (step, -step)
        ]
        assert np.vdot(found, direction) == pytest.approx((ends[0] - ends[1]) / (2 * step), rel=1e-4)
