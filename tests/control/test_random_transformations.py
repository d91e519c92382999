"""Random programs with loops: their gradients in both modes and at several budgets, and their batches."""

import os
from unittest import mock

import numpy as np
import pytest

import megaops
from megaops.capture.control import loops
from tests.support.control import gradient_memory, looped
from tests.support.random_loops import Program

FIRST = int(os.environ.get("MEGAOPS_TEST_FIRST_SEED", 0))
COUNT = int(os.environ.get("MEGAOPS_TEST_LOOP_PROGRAMS", 30))
BATCH = 10
BUDGETS = (0, 700, 20_000)
STEP = 1e-7


def inner(xs, ys):
    return sum(np.vdot(x, y) for x, y in zip(xs, ys, strict=True))


def slope_of(loss, arrays, directions, rest):
    """By finite differences. None at a kink or a jump, or where the program is too sensitive for them."""
    try:
        values = [
            loss([x + k * STEP * d for x, d in zip(arrays, directions, strict=True)], *rest)
            for k in (-1, 0, 1)
        ]
    except Exception:
        return None
    left, right = np.diff(values) / STEP
    return (left + right) / 2 if abs(left - right) < 1e-4 * (1 + abs(left)) else None


def check_gradients(program, functions):
    """Gives how many were compared with finite differences."""
    loss, generator, compared = functions["loss"], np.random.default_rng(program.seed), 0
    gradient = megaops.value_and_grad(loss)
    forward = megaops.to_static(
        lambda xs, ds, counts, n: megaops.jvp(lambda xs: loss(xs, counts, n), (xs,), (ds,))[1]
    )
    for turns in (0, 1, 3, 12):
        *whole, counts, n = program.arguments(turns)
        arrays = [x + generator.uniform(-0.5, 0.5, x.shape) for x in whole]
        directions = [generator.normal(size=x.shape) for x in arrays]
        try:
            loss(arrays, counts, n)
        except Exception as error:
            with pytest.raises(type(error)):
                gradient(arrays, counts, n)
            continue
        value, found = gradient(arrays, counts, n)
        for budget in BUDGETS:
            with gradient_memory(budget):
                np.testing.assert_equal(gradient(arrays, counts, n), (value, found))
        slope, scale = inner(found, directions), 1 + np.sqrt(inner(found, found))
        if scale < 1e4:  # beyond that, rounding decides which way the program goes
            assert forward(arrays, directions, counts, n) == pytest.approx(slope, abs=1e-7 * scale)
            if (expected := slope_of(loss, arrays, directions, (counts, n))) is not None:
                assert slope == pytest.approx(expected, abs=1e-4 * scale), f"{turns} turns"
                compared += 1
    return compared


def check_batches(program, functions):
    """Either the counts are shared, so that all take some loops alike, or each element has its own."""
    function, size = functions["on_copies"], (3, 17)[program.seed % 2]
    axes = [
        (0, 0, 0, 0, None),
        (0, None, None, None, None),
        (None, 0, 0, None, None),
        (None, None, None, 0, 0),
    ]
    axes = axes[program.seed // 2 % 4]
    mapped = megaops.vmap(function, axes)
    for turns in (0, 2, 9):
        rows = [program.arguments(turns + n % 3) for n in range(size)]
        columns = zip(zip(*rows, strict=True), axes, strict=True)
        arguments = [column[0] if axis is None else np.stack(column) for column, axis in columns]
        try:
            expected = looped(function, axes, *arguments)
        except Exception as error:
            with pytest.raises(Exception) as raised:
                mapped(*arguments)
            assert raised.type in (type(error), functions["Stop"], ValueError, AssertionError)
        else:
            np.testing.assert_equal(mapped(*arguments), expected)


@pytest.mark.parametrize("first", range(FIRST, FIRST + COUNT, BATCH))
def test_transformations_agree_with_the_plain_function(first, tmp_path):
    compared = 0
    for seed in range(first, first + BATCH):
        program = Program(seed, is_tangled=False)
        functions = program.load(tmp_path)
        try:
            with mock.patch.object(loops, "MAX_UNROLLED_TURNS", -1):
                compared += check_gradients(program, functions)
                check_batches(program, functions)
        except Exception as error:
            raise AssertionError(f"seed {seed}:\n{program.source}") from error
    assert compared >= BATCH
