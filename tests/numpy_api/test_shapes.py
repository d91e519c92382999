"""Views, creation and joining in traced functions, against NumPy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import megaops
from tests.support.against_numpy import (
    arguments_for,
    assert_agrees,
    assert_agrees_when_open,
    assert_fails_alike,
    cases,
)
from tests.support.static import called_in, falls_back

SAMPLES = {
    "t": np.arange(24.0).reshape(2, 3, 4) - 7,
    "m": np.array([[3, -1, 4, 1], [-5, 9, 2, -6], [5, 3, -5, 8]], np.float32),
    "v": np.array([2.5, -1.0, 0.0, 7.0]),
    "u": np.array([3, 1, 4, 1], np.uint8),
    "i": 2,
    "f": 0.3,
    "k": np.int32(3),
}
VIEWS_AND_COPIES = [
    lambda t: t.T,
    lambda t: t.mT,
    lambda t: t.transpose(1, 2, 0),
    lambda t: np.permute_dims(t, (-1, 0, 1)),
    lambda t: t.swapaxes(0, -1),
    lambda t: np.moveaxis(t, (0, 1), (2, 0)),
    lambda t: np.rollaxis(t, 0, 2),
    lambda t: np.flip(t, (0, 2)),
    lambda t: np.fliplr(np.flipud(t)),
    lambda t: np.rot90(t),
    lambda t: np.rot90(np.rot90(t, 2), -1, (2, 1)),
    lambda t: np.expand_dims(t, (0, -1)),
    lambda t: t[:1, :, 1:2].squeeze(),
    lambda t: np.squeeze(t[:1, :1], 1),
    lambda t: np.atleast_3d(t[0, 0]),
    lambda t: np.atleast_2d(t[0, 0, 0, ...]),
    lambda t: np.split(t, 2, -1)[1],
    lambda t: np.array_split(t, 3, 2)[1],
    lambda t: np.hsplit(t, [1, 2])[2],
    lambda t: np.dsplit(np.vsplit(t, 2)[1], [3])[0],
    lambda t: t.view(),
    lambda t: t.reshape(4, -1),
    lambda t: t[1].ravel(),
    lambda t: t[:, 1:].reshape(2, 1, 2, 2, 2),
    lambda t: t.T.reshape((2, 2, 3, 2), order="F"),
    lambda t: np.asarray(t),
    lambda t: np.array(t, copy=None, ndmin=4),
    lambda t: np.ascontiguousarray(t),
    lambda t: t.astype(float, copy=False),
    lambda t: t.astype(float),
    lambda t: np.asarray(t, np.float32),
    lambda t: np.array(t),
    lambda t: t.copy(),
    lambda t: t.flatten("F"),
    lambda t: np.roll(t, 0),
    lambda t: np.pad(t, 0),
    lambda t: np.tile(t, 1),
    lambda t: np.concatenate([t]),
    lambda t: np.block(t),
    lambda t: np.take(t, 0, 0),
]


@cases(VIEWS_AND_COPIES)
def test_writes_show_through_where_they_do_in_numpy(function):
    def write_to_both(t):
        known = np.arange(24.0).reshape(2, 3, 4)
        results = function(t), function(known)
        for result in results:
            result[..., -1] = t[0, 1, 1] * 100
        t += 1
        known += 1
        return results, known

    assert_agrees(write_to_both, [SAMPLES["t"]])


@cases(
    [
        lambda t: np.broadcast_to(t, (2, 2, 3, 4)),
        lambda t: t.diagonal(1, 2, 1),
        lambda t: sliding_window_view(t, (2, 3), (1, 2)),
        lambda t: sliding_window_view(t[0], (3, 1)),
        lambda t: sliding_window_view(t, (2, 2), (2, 2)),
    ]
)
def test_read_only_views_follow_their_base(function):
    def write_to_base(t):
        view = function(t)
        t *= 2
        return view

    assert_agrees(write_to_base, [SAMPLES["t"]])
    assert_fails_alike(lambda t: function(t).fill(0), [SAMPLES["t"]])


@cases(
    [
        lambda t: (t.T.ravel(), t[:, 1:].reshape(-1), np.ravel(t, "F"), np.reshape(t, (6, 4), order="F")),
        lambda t, i: (t.reshape(i, -1), t[:0].reshape(3, 0), t[0, 0, 0].reshape(1), np.asfortranarray(t)),
        lambda m, v, f: np.broadcast_arrays(m[:, :1], v, f),
        lambda v, f: (np.atleast_1d(f, v), np.flip(v[0]), np.transpose(f), np.squeeze(v[:1]), v[0].T),
        lambda t: (t.size, t.itemsize, t.nbytes, np.shape(t), np.ndim(t), np.size(t, 1), np.shape([t, t])),
        lambda m, f: (
            np.result_type(m, f) == np.float32,
            np.can_cast(m, int),
            np.iscomplexobj(m),
            np.isrealobj(f),
        ),
        lambda m, f: (np.isscalar(f), np.isscalar(m[0, 0]), np.isscalar(m), np.iterable(m), np.ndim(f)),
        lambda m: (m.astype(int), m[0, 0].astype("f2"), m.astype("f8", casting="safe"), np.copy(m)),
        lambda m, v, f: (m[0].fill(f), np.copyto(m[1], v), np.copyto(m, 0, where=m < 0)),
        lambda v: v * np.arange(4).tolist()[2] + np.ones(1).item(),
        lambda v, f, i: (
            np.array([v[1], -v[0]]),
            np.array([[f, 1], [i, v[0]]]),
            np.array(i),
            np.asarray([v, v]),
        ),
        lambda m, f: (np.array([m[0, 0], f]), np.array([m[0], [1, 2, 3, 4]], np.int16), np.array(f, ndmin=2)),
        lambda k, f: np.array([k + np.int64(2**60), f], np.int64),
        lambda m, i: (np.zeros(i), np.ones((i, 3), int), np.zeros_like(m), np.ones_like(m, bool, shape=i)),
        lambda m, f: (np.full(3, f), np.full((2, 4), m[0]), np.full_like(m, f), np.full(2, m[0, 0], int)),
        lambda m: (np.empty_like(m).shape, np.empty((2, 3), int).dtype == int, np.zeros_like(m[0, 0])),
        lambda i, f: (np.arange(i), np.arange(0, i, f), np.eye(i, 3, 1), np.tri(i), np.indices((i, 2))),
        lambda k: (
            np.arange(k),
            np.arange(k, 9, 2),
            np.arange(9, k, -2),
            np.arange(0.5, k, 0.25),
            np.eye(4, k=k),
        ),
        lambda f: (
            np.linspace(0, f, 7),
            np.linspace(f, 2, 4, False, True),
            np.linspace(f, 1, 1),
            np.linspace(f, f, 3),
        ),
        lambda m, v: (
            np.linspace(m[0], 9, 3, axis=1),
            np.linspace(-9, v[3], 6, dtype=int),
            np.linspace(v, 1, 0),
        ),
        lambda v, u: (np.meshgrid(v, u[:3]), np.meshgrid(v, u[:2], [1, 2, 3], indexing="ij", sparse=True)),
        lambda m, v, u: (
            np.concatenate([v, u, [1]]),
            np.concatenate((m, m), -1),
            np.concatenate([m, u], None),
        ),
        lambda t, v: (
            np.concatenate(t),
            np.concat([v, v], dtype="f4"),
            np.concatenate([v, v], out=t[0, :2].ravel()),
        ),
        lambda m, v, f: (
            np.stack([v, m[0]], -1),
            np.stack([f, v[0]]),
            np.vstack([m, v]),
            np.hstack([v, f, 1]),
        ),
        lambda m, v: (np.hstack([m, m]), np.dstack([m, m]), np.column_stack([v, m.T]), np.append(m, 1.0)),
        lambda m, v, f: (np.block([[m, np.ones((3, 1))], [v, f]]), np.append(m, [v], axis=0)),
        lambda t, i, k: (np.roll(t, 5), np.roll(t, -1, 1), np.roll(t, (1, i), (0, 2)), np.roll(t, k, (1, 2))),
        lambda m, i: (np.repeat(m, i), m.repeat(3, 0), np.repeat(m, [2, 0, 1], 0), np.repeat(m[0, 0], [2])),
        lambda m, v, i: (np.tile(m, i), np.tile(v, (2, 1, 2)), np.tile(m, (0, 1)), np.tile(v[0], 3)),
        lambda m, f: (np.pad(m, 1), np.pad(m, ((1, 0), (2, 3)), constant_values=((1, 2), (f, 4)))),
        lambda m: (np.delete(m, 1, 0), np.delete(m, [0, -1]), np.delete(m, np.s_[::2], 1)),
        lambda m, v: (np.insert(m, 1, v, 0), np.insert(m, 2, v[:3], 1), np.insert(v, [3, 0, 3], m[0, :3])),
        lambda m, v, f: (np.insert(m, [1], v[:3, None], 1), np.insert(m, 5, f), np.insert(v, 1, [7, 8])),
        lambda t: t.tolist(),
        lambda t: np.pad(t, 1, "mean"),
        lambda t: np.pad(t, 1, "reflect", reflect_type="odd"),
        lambda v, u: np.repeat(v, u),
    ]
)
def test_values(function):
    assert_agrees(function, arguments_for(function, SAMPLES))


@pytest.mark.parametrize("mode", ["edge", "wrap", "reflect", "symmetric"])
def test_pad(mode):
    def function(x):
        return [np.pad(x, width, mode) for width in (1, (0, 2), ((7, 9), (8, 1)))], np.pad(x[:1], 2, mode)

    assert_agrees(function, [SAMPLES["m"]])
    assert_agrees_when_open(function)


def test_floats_stay_inputs():
    def function(f):
        return np.linspace(0, f, 5), np.full(2, f), np.array([f, 1]), np.isscalar(f), np.shape(f)

    assert_agrees(function, [0.5], [-3.25])


@cases(
    [
        lambda x: (x.ravel(), x.reshape(x.shape[0], 1, -1), x.reshape(-1, 2), x.T.flatten(), np.flip(x).T),
        lambda x: (x.reshape(-1)[::2].fill(0), x[:, None].squeeze(1)[0].fill(x.size)),
        lambda x: (*np.split(x, 2), *np.array_split(x, 3), x.diagonal(-1), sliding_window_view(x, 2, 0)),
        lambda x: (np.broadcast_to(np.arange(3), x.shape), *np.broadcast_arrays(x[:, :1], x[0])),
        lambda x: (np.ones(x.shape[0]), np.zeros_like(x), np.full(x.shape, 2), np.array(x.shape)),
        lambda x: (np.arange(x.shape[0]), np.arange(1, x.size, 2, "f4"), np.arange(0, x.shape[0], 0.3)),
        lambda x: (
            np.linspace(0, 1, x.shape[0] - 1),
            np.eye(x.shape[0]),
            np.tri(3, x.shape[0]),
            np.indices(x.shape),
        ),
        lambda x: (np.vstack([x, x[0]]), np.stack([x, x], 1), np.meshgrid(x[:, 0], x[0]), np.append(x, 1)),
        lambda x: (np.roll(x, 3, 0), np.roll(x, -1), np.repeat(x, 2, 0), np.tile(x, (2, 2))),
        lambda x: np.pad(x, ((0, -x.shape[0] % 4), (1, 1)), constant_values=5),
    ]
)
def test_open_lengths(function):
    assert_agrees_when_open(function)


@cases(
    [
        lambda t: t.reshape(5, -1),
        lambda t: t.transpose(0, 1),
        lambda t: t.transpose(0, 1, 1),
        lambda t: t.swapaxes(0, 3),
        lambda t: t.squeeze(0),
        lambda v: v.mT,
        lambda v: np.split(v, 3),
        lambda v: np.broadcast_to(v, (4, 3)),
        lambda v: sliding_window_view(v, 5),
        lambda v: v.astype(int, casting="safe"),
        lambda v: np.array([v, v[1:]]),
        lambda v: np.asarray(v, int, copy=False),
        lambda u, v: np.copyto(u, v),
        lambda m, v: np.concatenate([m, v]),
        lambda v: np.concatenate([v[0], v[1]]),
        lambda v: np.concatenate([v, v], dtype=int),
        lambda v: np.stack([v, v[1:]]),
        lambda v: np.pad(v, -1),
        lambda v: np.pad(v, 1, "edge", constant_values=1),
        lambda v: np.repeat(v, [1, 2]),
        lambda v: np.repeat(v, -1),
    ]
)
def test_errors(function):
    assert_fails_alike(function, arguments_for(function, SAMPLES))


@cases(
    [
        lambda t: t.ravel("K"),
        lambda t: t.view(np.int64),
        lambda t: sliding_window_view(t, 2, 0, writeable=True),
    ]
)
def test_what_is_left_to_numpy(function):
    assert_agrees(function, args := arguments_for(function, SAMPLES))
    assert called_in(megaops.to_static(function), *args)


@cases(
    [
        lambda t: (lambda like: (like.T.ravel().fill(1), like + t.T))(np.zeros_like(t.T)),
        lambda t: (t[:, 1:].reshape(-1).fill(0), t + 1),
        lambda t: (lambda like: (like.ravel().fill(1), like + t.T))(np.zeros_like(t.T)),
    ]
)
def test_a_write_whose_reach_depends_on_the_layout_falls_back(function):
    falls_back(function, *(x.copy() for x in arguments_for(function, SAMPLES)), match="may or may not share")


def test_a_call_that_writes_over_its_other_operands_falls_back():
    falls_back(lambda v: np.concatenate([v[2:], v[:2]], out=v), SAMPLES["v"].copy(), match="overlaps")
