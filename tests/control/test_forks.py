"""A loop is shared among the threads if its turns are independent, and only then."""

import numpy as np
import pytest

from megaops import to_static
from megaops.compiler.control.flow import loops_of
from tests.support.control import agrees, noise
from tests.support.tiers import always_sharing, compiled, opcodes_of

SIDE = 50


def rows(a, picks):
    for i in range(SIDE):
        for j in range(1, SIDE):
            a[i, j] += a[i, j - 1]


def columns(a, picks):
    for j in range(SIDE):
        for i in range(1, SIDE):
            a[i, j] += a[i - 1, j]


def with_temporaries(a, picks):
    out = np.zeros(SIDE)
    for i in range(SIDE):
        part = np.cumsum(a[i, : picks[i] + 1])
        out[i] = part[-1] + np.sort(a[i])[3] + part.max()
    return out


def below_a_pivot(a, picks):
    for k in range(40):
        for i in range(k + 1, SIDE):
            a[i] -= a[i, k] * a[k] / 1000


def from_the_last_row(a, picks):
    for i in range(1, SIDE):
        a[i] += a[i - 1]


def diagonals(a, picks):
    for i in range(SIDE - 1):
        a[i, i + 1] = a[i + 1, i + 2 - 2 * (i == SIDE - 2)]


def scattered(a, picks):
    out = np.zeros(SIDE)
    for i in range(SIDE):
        out[picks[i]] += a[i, 0]
    return out


def total(a, picks):
    found = 0.0
    for i in range(SIDE):
        found += a[i, 0]
    return found


def last_row(a, picks):
    row = a[0] * 1
    for i in range(SIDE):
        row = a[i] * 2
    return row


def until_negative(a, picks):
    for i in range(SIDE):
        if a[i, 0] < -1:
            break
        a[i, 1] = 0


def failing_after_writes(a, picks):
    for i in range(SIDE):
        a[i, 0] = picks[picks[i]]


INDEPENDENT = [rows, columns, with_temporaries, below_a_pivot]
ORDERED = [from_the_last_row, diagonals, scattered, total, last_row, until_negative, failing_after_writes]


@pytest.mark.parametrize("level", [1, 3])
@pytest.mark.parametrize("function", INDEPENDENT + ORDERED)
def test_which_loops_are_shared(function, level):
    args = noise(0, SIDE, SIDE), np.random.default_rng(0).integers(0, SIDE, SIDE)
    with always_sharing():
        static = agrees(function, [args], to_static(function, gopt_level=level))
        loops = loops_of(compiled(static, *args)[2].summary)
    # The elements of one array statement are always independent.
    assert any(x.is_forked and (x.inner or not x.depth) for x in loops) == (function in INDEPENDENT)


def test_a_short_loop_is_not_shared():
    assert "FORK" not in opcodes_of(to_static(rows), noise(0, SIDE, SIDE), 0)


@pytest.mark.parametrize("level", [1, 3])
def test_the_first_error_is_raised_though_a_later_turn_fails_sooner_or_never_ends(level):
    def function(x, picks, counts):
        out = np.zeros(len(picks))
        for i in range(len(picks)):
            left, value = counts[i], 0.0
            while left != 0:
                left, value = left - 1, 0.5 * value + 1
            out[i] = x[picks[i]] + value
        return out

    picks, counts = np.zeros(96, int), np.zeros(96, int)
    picks[[20, 40]], counts[[20, 70]] = (100, 200), (2_000_000, -1)
    static = to_static(function, gopt_level=level)
    with always_sharing():
        assert "FORK" in opcodes_of(static, np.ones(3), picks, counts)
        with pytest.raises(IndexError, match="index 100 "):
            static(np.ones(3), picks, counts)
