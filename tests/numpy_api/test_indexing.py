"""Reading and writing by index in traced functions, against NumPy."""

import numpy as np
import pytest

import megaops
from tests.support.against_numpy import (
    arguments_for,
    assert_agrees,
    assert_agrees_when_open,
    assert_fails_alike,
    cases,
)
from tests.support.static import called_in

SAMPLES = {
    "t": np.arange(24.0).reshape(2, 3, 4) - 7,
    "m": np.array([[3, -1, 4, 1], [-5, 9, 2, -6], [5, 3, -5, 8]], np.float32),
    "v": np.array([2.5, -1.0, 0.0, 7.0]),
    "u": np.array([3, 1, 4, 1], np.uint8),
    "p": np.array([2, 0, -1, 2]),
    "z": np.array(-2.0),
    "i": 1,
    "k": np.int32(2),
}
KEYS = [
    *(1, -1, (1, 2, 3), (), ..., None, (..., 1), (1, ..., 2, 3), (None, 0, None, ..., None)),
    *(
        np.s_[1:],
        np.s_[::-1],
        np.s_[:, 2:0:-1, ::3],
        np.s_[:, 5:],
        np.s_[-99:99, np.int8(1)],
        np.s_[:, None, 1:],
    ),
    *([1, 0], [], np.s_[:, [2, 0]], np.s_[[0, 1], :, [3, 1]], np.s_[0, :, [3, 1]], np.s_[:, 1, [3, 1]]),
    *(np.s_[:, [[0], [2]], [1, 3]], np.s_[:, [0, 1], None, [1, 2]], np.s_[None, ..., [1]], np.array(1)),
    *([True, False], np.s_[:, SAMPLES["m"] > 0], np.s_[[1], :, [True, False, True, False]], True, (0, False)),
]


def put(x, key, value):
    x[key] = value
    return x


def add(x, key, value):
    x[key] += value
    return x


@pytest.mark.parametrize("key", KEYS, ids=str)
def test_constant_keys(key):
    def function(t):
        before = t[key].copy()
        t[key] = before * 2
        t[key] += 1
        other = t + 1
        other[key] = 5
        return before, other

    assert_agrees(function, [SAMPLES["t"]])


@pytest.mark.parametrize("key", KEYS, ids=str)
def test_a_result_is_a_view_where_numpys_is(key):
    def function(t):
        part = t[key]
        part *= 3
        t += 1
        return part

    assert_agrees(function, [SAMPLES["t"]])


@cases(
    [
        lambda t, i, k: (t[i], t[i, k], t[i, k, -i], t[:, i, None], t[..., k:], t[:, :k, ::k]),
        lambda t, p, i: (t[:, p], t[i, :, p], t[:, p, p], t[:, p[:, None], p], t[[i, 0]]),
        lambda t, m: (t[t > 0], t[:, m > 0], t[1, m > 0], t[t > 99], t[t[:, 0, 0] > 0, 1:]),
        lambda z: (z[()], z[...], z[None], z[z < 0], z[z > 0], z.sum()[None]),
        lambda v, u: v[u - 1],
        lambda p, i: (np.arange(5.0)[p], np.eye(3)[i], np.arange(4)[i]),
        lambda m, i, k: (put(m, i, 0), put(m, (k, i), 7), add(m, np.s_[:k], 1), add(m, i, m[0])),
        lambda m, p, v: (put(m, np.s_[:, p], v), add(m, p, 1)),
        lambda m: put(m, m < 0, 0),
        lambda m: put(m, m < 0, m[m < 0] * 2),
        lambda m: add(m, m < 0, 1.5),
        lambda m, v: (put(m, m[:, 0] > 0, v), put(m, np.s_[:, v > 0], m[:, :1] * 2)),
        lambda t, m, v: (put(t, np.s_[:, m > 0], v[:2, None]), put(t, np.s_[0, :, v > 0], v[:3])),
        lambda t, v: put(t, np.s_[0, :, v > 0], v[:2, None]),
        lambda z: put(z, z < 0, 4),
        lambda v: put(v, np.s_[1:], v[:-1]),
        lambda v: add(v, np.s_[::-1], v),
        lambda u, v: (put(u, 0, 2.9), put(u, np.s_[1:3], [v[3], 9])),
        lambda m, v: put(m, 0, v[None, None]),
        lambda m: put(m[1:][:, ::2], (0, 1), 42),
        lambda v, i: put(put(np.zeros((3, 4)), 0, 1), (2, i), v[0]),
        lambda v, i: (lambda grid: (put(grid[i], ..., v), grid))(np.ones((3, 4))),
        lambda v: v[: put(np.zeros(2, int), 1, 3)[1]],
        lambda m, p: (m.flat[5], m.T.flat[1::3], m.flat[p], list(m.flat)[7]),
        lambda m, v: (put(m.flat, np.s_[::5], 0), put(m.T.flat, np.s_[1:7], v), None)[2],
        lambda v, p: (np.add.at(v, p, 1), np.subtract.at(v, p, v * 2), np.multiply.at(v, [0, 0], 3)),
        lambda m, p, v: (np.maximum.at(m, (p, p), v), np.add.at(m, np.s_[:, p], v), np.add.at(m, 1, 2)),
        lambda u, p: (np.add.at(u, p, 200), np.minimum.at(u, p, 100), np.bitwise_xor.at(u, u > 1, u[0])),
        lambda p, v: (lambda sums: (np.add.at(sums, p, v), sums))(np.zeros(3)),
        lambda m, p, i: (np.take(m, p), m.take(p, 1), np.take(m, i, 0), np.take(m, i), np.take(m, [], 1)),
        lambda m, p: (np.take(m, p * 3, 1, mode="wrap"), np.take(m, p * 3, 0, mode="clip")),
        lambda v, p: np.take(v * 2, p, out=v),
        lambda m, p: (np.take_along_axis(m, p[None], 0), np.take_along_axis(m, p, None)),
        lambda m, p: np.put_along_axis(m, p[:3, None], m[:, 3:] * 2, 1),
        lambda m, p, v: (np.put(m, p, v[:3]), m.put([30], 4, mode="clip"), np.put(v, 1, 9)),
        lambda m, v: (np.compress(v > 0, m, 1), m.compress([0, 1], 0), np.extract(m > 2, m)),
        lambda t, v: (np.nonzero(t > 3), v.nonzero(), np.flatnonzero(t), np.argwhere(t < 0), np.where(v)),
        lambda z: np.argwhere(z),
        lambda t, v, i: (np.triu(t), np.tril(t, -1), np.triu(t, i), np.tril(v), np.triu(t > 0)),
        lambda m, v: (np.diag(m), np.diag(m, -1), np.diag(v), np.diag(v, 2), np.diagflat(m[:2, :2], -1)),
        lambda m, v: (np.fill_diagonal(m, v[:2]), np.fill_diagonal(m[1:], 0)),
        lambda t, v: (np.fill_diagonal(t.reshape(12, 2), v, wrap=True), np.fill_diagonal(t[:, :2, :2], 0)),
        lambda t, u: (
            np.trace(t),
            t.trace(1, 2, 1),
            np.trace(u.reshape(2, 2)),
            np.linalg.trace(t, offset=-1),
        ),
        lambda u, v: (np.bincount(u), np.bincount(u, v), np.bincount(u, minlength=9), np.bincount(u[:0])),
    ]
)
def test_traced_keys_and_selection(function):
    assert_agrees(function, arguments_for(function, SAMPLES))


@pytest.mark.parametrize("seed", range(60))
def test_random_keys(seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(-9, 9, (3, 3, 3, 3))
    # The strings stand for traced values.
    choices = [0, -2, np.s_[:], np.s_[::-2], np.s_[1:], None, "i", "p", "mask", [1, 0], np.array([[2], [0]])]
    picked = [choices[n] for n in rng.integers(len(choices), size=rng.integers(1, 5))]

    def function(x, i, p, mask):
        traced = {"i": i, "p": p, "mask": mask}
        key = tuple(traced[item] if isinstance(item, str) else item for item in picked)
        part = x[key]
        x[key] = part * 2
        return part, put(x + 1, key, 77)

    assert_agrees(function, [x, -1, np.array([2, 0]), np.array([True, False, True])])


def test_the_values_of_indices_and_masks_do_not_retrace():
    def function(m, i, k):
        m[i] += m[k, i]
        return m[:k], m[m > i]

    assert_agrees(function, *([SAMPLES["m"], i, np.int64(k)] for i, k in [(0, 1), (2, 2), (-1, 0)]))


@cases(
    [
        lambda x: (x[1:], x[-1], x[: x.shape[0] // 2], x[x.shape[0] - 1, 0], x[::-2, None], x[[0, -1]]),
        lambda x: (x[x > 0], x[x[:, 0] > 0], x.T[x.T > 0], np.argwhere(x.T)),
        lambda x: (put(x, x < 0, 0), add(x, np.s_[1:], x[:-1]), put(x, x[:, 0] > 0, x[0])),
        lambda x: put(x, np.s_[np.arange(x.shape[0]), 1], 3),
        lambda x: (np.triu(x), np.diag(x), np.diag(x[:, 0], 1), np.trace(x, -1), np.fill_diagonal(x, [1, 2])),
        lambda x: (np.take(x, [7, -9], 0, mode="wrap"), np.take_along_axis(x, (x > 0) * 2, 1)),
    ]
)
def test_open_lengths(function):
    assert_agrees_when_open(function)


@cases(
    [
        lambda m: m[3],
        lambda m: m[0, 0, 0],
        lambda m: m[..., ...],
        lambda m: m[1.0],
        lambda m: m["a"],
        lambda m: m[::0],
        lambda m: m[1.5:],
        lambda m, v: m[v],
        lambda m, v: m[v > 0],
        lambda m: m[[True, False]],
        lambda m, p: m[p + 1],
        lambda m, i: m[i + 2],
        lambda m, p: m[p, p[:3]],
        lambda i: i[0],
        lambda m: put(m, 0, m[:, 0]),
        lambda m: put(m, m > 0, m[0]),
        lambda m: put(m, m[:1] > 0, 0),
        lambda m: put(m, 0, 1j),
        lambda u: put(u, 0, 300),
        lambda u, i: put(u, 0, i - 2),
        lambda u: put(u, 0, float("nan")),
        lambda v: put(v[0], ..., 1),
        lambda m: put(np.diag(m), 0, 1),
        lambda v, p: np.take(v, p * 9),
        lambda v: np.take(v, v),
        lambda p: np.bincount(p),
        lambda u, v: np.bincount(u, v[:1]),
    ]
)
def test_errors(function):
    assert_fails_alike(function, arguments_for(function, SAMPLES))


@cases(
    [
        lambda u, p, v: np.add.at(u, p, v),
        lambda v, p: np.negative.at(v, p),
    ]
)
def test_what_is_left_to_numpy(function):
    assert_agrees(function, args := arguments_for(function, SAMPLES))
    assert called_in(megaops.to_static(function), *args)


def test_an_empty_ellipsis_parts_index_arrays():
    assert_agrees(lambda t, p: t[:, p, ..., p], [SAMPLES["t"], SAMPLES["p"]])


def test_an_update_in_place_writes_its_slice_once():
    program = megaops.to_static(lambda v: add(v, np.s_[1:3], 1)).get_concrete_program(SAMPLES["v"].copy())
    assert str(program.op).count("SetSubtensor") == 1
