"""Holds a random program to NumPy, with the compiler's thresholds set so that it takes many paths."""

import contextlib
from unittest import mock

import numpy as np
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import megaops
from megaops.compiler.cpu import emit, instructions, kernels, loop_order, tilings
from megaops.compiler.cpu.llvm import writer
from megaops.compiler.passes import fuse, materialize
from tests.support.finite_differences import uniform
from tests.support.levels import LEVELS
from tests.support.random_programs import LARGE, MEDIUM, SMALL

# With these, small arrays take the paths that large ones and long programs do.
SMALL_TILES = (
    (tilings, "_TILE_ELEMENTS", 8),
    (tilings, "_MIN_RUN_BYTES", 8),
    (tilings, "_ELEMENTS_PER_PARTIAL", 1),
    (instructions, "_BLOCK_BYTES", 256),
    (instructions, "_LONG_ROW", 6),
    (loop_order, "_SHORT_AXIS", 4),
    (loop_order, "_MIN_PACKED_ELEMENTS", 16),
    (fuse, "_TINY", 4),
)


THREADS = ((emit, "PARALLEL_WORK", 0), (emit, "_BRIEF_WORK", 0))


ALL_COMPILED = ((writer, "_SMALL_WORK", 0), (writer, "_MIN_ROW_VECTORS", 0))


SHORT_SWEEPS = (
    (tilings, "_TILE_ELEMENTS", 64),
    (tilings, "_MIN_RUN_BYTES", 16),
    (kernels, "_MAX_TASKS", 3),
    (tilings, "_MAX_PARTIALS", 3),
    (fuse, "_MAX_FUNCTIONS", 6),
    (fuse, "_MAX_OPERANDS", 6),
    (fuse, "_MAX_SIBLINGS", 2),
    (fuse, "_MAX_WRITERS", 1),
    (materialize, "_MAX_FUNCTIONS", 2),
    (materialize, "_MAX_READS", 2),
    (materialize, "_RECOMPUTE_COST", 0),
)


SETTINGS = {
    "small": (SMALL, (), 200),
    "small-tiled": (SMALL, SMALL_TILES, 150),
    "medium-tiled": (MEDIUM, SMALL_TILES + THREADS + ALL_COMPILED, 150),
    "medium-short-sweeps": (MEDIUM, SHORT_SWEEPS, 100),
    "large": (LARGE, (), 60),
}


@contextlib.contextmanager
def patched(constants):
    with contextlib.ExitStack() as stack:
        for constant in constants:
            stack.enter_context(mock.patch.object(*constant))
        yield


def memory_behind(x):
    return x if x.base is None else x.base


def check(program):
    function, expected_args = program.function(), program.args()
    with np.errstate(all="ignore"):
        expected = function(*expected_args)
    # Highest first, so that it cannot find the right values left in memory by a plainer program.
    for level in reversed(LEVELS):
        args = program.args()
        results = megaops.to_static(function, gopt_level=level)(*args)
        for i, (result, value) in enumerate(zip(results, expected, strict=True)):
            assert_array_equal(result, value, f"level {level}, result {i}", strict=True)
        for i, (arg, value) in enumerate(zip(args, expected_args, strict=True)):
            assert_array_equal(memory_behind(arg), memory_behind(value), f"level {level}, argument {i}")


def check_gradient(program):
    """The value against NumPy's, and the gradient against a fourth-order difference along one direction."""
    function, args = program.function(), program.args()
    expected = function(*args)
    assert (expected.shape, expected.dtype) == ((), np.float64)
    directions = [uniform(*x.shape, seed=i) for i, x in enumerate(args)]

    def at(step):
        return function(*(np.asarray(x + step * d) for x, d in zip(args, directions, strict=True)))

    slope = (8 * (at(1e-5) - at(-1e-5)) - (at(2e-5) - at(-2e-5))) / 12e-5
    for level in reversed(LEVELS):
        static = megaops.to_static(function, gopt_level=level)
        value, gradients = megaops.value_and_grad(static, range(len(args)))(*args)
        assert_allclose(value, expected, 1e-9, 1e-9, err_msg=f"level {level}")
        found = sum(np.sum(g * direction) for g, direction in zip(gradients, directions, strict=True))
        assert_allclose(found, slope, 1e-6, 1e-6, err_msg=f"level {level}")
    for arg, fresh in zip(args, program.args(), strict=True):
        assert_array_equal(arg, fresh)


def for_seeds(count, test):
    options = settings(max_examples=count, deadline=None, database=None, phases=["generate"])
    seed(0)(options(given(st.integers(0, 2**32))(test)))()


@contextlib.contextmanager
def showing(program):
    try:
        yield program
    except Exception as error:
        raise AssertionError(f"this program went wrong:\n{program}") from error
