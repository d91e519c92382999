"""Calls, failures and new shapes leave memory and reference counts flat."""

import gc
import operator
import sys

import numpy as np
import pytest

from megaops import _native
from tests.stress.subjects import FAILING, HALVE, SUBJECTS, selects, static, subject
from tests.support.stress import repeated, run_script
from tests.support.tiers import promoting_after

pytestmark = pytest.mark.filterwarnings("ignore:.*keeps being traced again")


def blocks_gained(function, warm_up, arrays):
    def blocks_after(arrays):
        for x in arrays:
            function(x)
        gc.collect()
        (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
        return sys.getallocatedblocks()

    before = blocks_after(warm_up)
    return blocks_after(arrays) - before


@pytest.mark.parametrize("name", [*SUBJECTS, *FAILING])
@promoting_after(100)
def test_calls_leave_nothing_behind(name):
    function = subject(name)
    x, count = np.linspace(-1, 1, 9), 400 if name in FAILING else 2000
    calls = [x] * count
    blocks_gained(function, calls[:50], [])
    references = sys.getrefcount(x), sys.getrefcount(x.dtype)
    assert blocks_gained(function, [], calls) < count / 4
    assert references == (sys.getrefcount(x), sys.getrefcount(x.dtype))


def alive(kind):
    gc.collect()
    return sum(type(found) is kind for found in gc.get_objects())


@pytest.mark.parametrize("name", ["compiled_op", "static", "gradient", "python_stage"])
def test_new_shapes_push_out_old_ones(name):
    function, counts = SUBJECTS[name](), []
    for start in (2, 80):
        for n in range(start, start + 70):
            function(np.ones(n))
        counts.append((alive(_native.Program), alive(_native.Entry)))
    assert all(map(operator.le, counts[1], counts[0]))


def test_programs_do_not_multiply_from_stage_to_stage():
    def function(x, y, z):
        return selects(x) + selects(y) + selects(z)

    compiled, before = static(function), alive(_native.Program)
    arrays = [np.arange(6.0) - n for n in range(5)]
    for x in arrays:
        for y in arrays:
            for z in arrays:
                assert compiled(x, y, z) == sum(a[a > 0].sum() for a in (x, y, z))
    assert alive(_native.Program) - before < len(arrays) ** 3


def test_the_buffer_pool_is_bounded():
    zeros = static(lambda x: x[:1] + x[1:])
    held = [zeros(repeated(0, (20 + n) << 20, "int8")) for n in range(12)]
    del held
    assert 0 < _native.pooled_bytes() <= 256 << 20


def test_machine_code_is_freed_safely_from_cycles():
    script = """
        import gc, numpy as np, megaops
        from llvmlite.binding import ExecutionEngine
        from megaops.compiler.cpu.llvm import jit

        jit._MAX_CACHED_BODIES = 1
        x = np.ones(100_000)
        for n in range(2, 9):
            cycle = [megaops.to_static(lambda x: sum([x * x] * n, x) * x, gopt_level=3)]
            cycle.append(cycle)
            assert cycle[0](x)[0] == n + 1
            jit._cache.clear()
            del cycle
            gc.collect()
        print(sum(type(found) is ExecutionEngine for found in gc.get_objects()))
    """
    assert run_script(script) == "1"


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + 1,
        lambda x: np.cumsum(x)[-1],
        lambda x: np.sort(x)[0],
        lambda x: (x[:, None] * x[:1000]).T,
        lambda x: HALVE(x * 2).sum(),
    ],
)
def test_an_allocation_that_cannot_be_met(function, level):
    compiled = static(function, level)
    with pytest.raises(MemoryError):
        compiled(repeated(1, 1 << 46))
    np.testing.assert_array_equal(compiled(np.ones(3)), function(np.ones(3)))
