"""Lengths that keep changing, from arguments or from data, stop costing a trace or a compilation."""

import contextlib
import copy
import inspect
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import megaops
from megaops import to_static
from megaops.compiler import stages
from tests.support.against_numpy import cases
from tests.support.control import agrees, noise, same
from tests.support.finite_differences import assert_close, numeric_jacobian
from tests.support.layouts import LAYOUTS
from tests.support.static import assert_same

SETTLING, LATER = (11, 17, 13, 24, 19, 29, 14, 37), (2, 3, 5, 8, 31, 64, 100, 257)


@contextlib.contextmanager
def nothing_new(static):
    traces, specialise = static.get_traced_count(), stages.Specialiser.specialise
    with mock.patch.object(stages.Specialiser, "specialise", autospec=True, side_effect=specialise) as spy:
        yield
    assert (static.get_traced_count(), spy.call_count) == (traces, 0)


def arguments(function, n):
    known = {
        "x": noise(n, n),
        "y": noise(n + 1, n),
        "a": noise(n, n, 3),
        "wide": noise(n, 4, n),
        "image": noise(n, n, 2 * n + 1),
        "labels": np.random.default_rng(n).integers(0, 4, n),
        "count": n,
        "fixed": noise(n, 300),
    }
    return [known[name] for name in inspect.signature(function).parameters]


def settled(function, lengths=SETTLING, **options):
    return agrees(function, [arguments(function, n) for n in lengths], to_static(function, **options))


def update(x, y):
    x[1:] += y[:-1]
    y[x > 0] = 0


def clip_outliers(fixed):
    for _ in range(3):
        fixed = fixed[abs(fixed - fixed.mean()) < 1.5 * fixed.std()]
    return fixed


@cases(
    [
        lambda x: np.exp(x) / np.exp(x).sum(),
        lambda x, y: (x @ y, x[::2].sum(), np.diff(y), len(x) * y[-1]),
        lambda x: (np.sort(x)[len(x) // 2 :].cumsum(), np.argsort(x), np.median(x)),
        lambda x: (abs(np.fft.rfft(x)), np.convolve(x, [1.0, 2.0], "valid")),
        lambda x, a: (a.T @ a, x @ a, a - a.mean(0), (a @ a.T).max(1)),
        lambda wide: (wide.T.copy(), wide.reshape(-1), np.concatenate([wide, wide[:1]])),
        lambda image: np.hypot(image[1:, 1:] - image[:-1, 1:], image[1:, 1:] - image[1:, :-1]).mean(),
        lambda x, labels: (np.bincount(labels, x, 4), x[labels % 2]),
        lambda fixed, count: (fixed[:count].sum(), fixed[count : count + 9], np.arange(count) * fixed[0]),
        lambda x: x[x > -5].mean(),
        update,
    ]
)
def test_an_argument_opens_by_itself(function, level):
    static = settled(function, gopt_level=level)
    assert static.get_traced_count() == 4
    with nothing_new(static):
        agrees(function, [arguments(function, n) for n in LATER], static)


@cases(
    [
        lambda fixed: fixed[fixed > 0].mean(),
        lambda fixed: (np.flatnonzero(fixed > 1), np.nonzero(fixed.reshape(30, 10) > 0)),
        lambda fixed: (rows := fixed.reshape(-1, 3)[fixed[:100] > 0]).T @ rows,
        lambda fixed: np.median(fixed[fixed < 0]) + np.sort(fixed[fixed > 0])[-3:],
        lambda fixed: np.unique((fixed * 20).astype(int)).sum(),
        clip_outliers,
    ]
)
def test_a_length_from_data_compiles_nothing(function, level):
    static = settled(function, gopt_level=level)
    with nothing_new(static):
        agrees(function, [arguments(function, n) for n in LATER], static)
    assert static.get_traced_count() == 1


@cases(
    [
        lambda x: x * np.hanning(len(x)),
        lambda x: x + np.random.default_rng(len(x)).normal(size=x.shape),
        lambda x: np.unwrap(x * 5, period=3) - x,
    ]
)
def test_a_library_call_may_give_an_open_length(function):
    static = settled(function, range(11, 25))
    with nothing_new(static):
        agrees(function, [arguments(function, n) for n in LATER], static)


def test_any_byte_but_0_is_true():
    def function(mask):
        total = 0
        for i in range(len(mask)):
            total += mask[i] * 2
        return total, mask * 2.0, mask.sum(), mask[0] + 1, mask & True

    agrees(function, [[(np.arange(n, dtype="u1")[::-1] * 2).view(bool)] for n in (*SETTLING, 100)])


def test_a_selection_may_come_out_empty_or_single():
    def function(fixed):
        return (kept := fixed[fixed > 0]) + np.ones((2, 1)), kept.sum(), kept[:, None] * kept

    static = settled(function)
    agrees(function, [[np.arange(300.0) - 299 + count] for count in (0, 1, 2, 0)], static)


def test_lengths_of_0_and_1_broadcast_as_ever():
    def function(x, y):
        return x + y, np.squeeze(x), x.sum()

    static = settled(function)
    agrees(function, [(noise(0, n), noise(1, m)) for n, m in [(1, 7), (7, 1), (1, 1), (9, 9)]], static)
    agrees(function, [(np.ones(0), np.ones(1)), (np.ones(0), np.ones(0))], static)


def test_lengths_that_were_equal_may_part():
    def function(x, y):
        return np.add.outer(x, y), x.sum() * y

    static = settled(function)
    agrees(function, [(noise(0, n), noise(1, n + 3)) for n in LATER], static)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_layout_may_change_too(layout):
    def function(a):
        return a.sum(0), np.sort(a, 0), a[1:] * a[:-1], a.ravel()

    static = settled(function)
    for n in SETTLING:
        same(static(a := LAYOUTS[layout](noise(n, n, 3))), function(a.astype(float)))


@cases(
    [
        lambda x: x * 2 if len(x) % 2 else x[::-1],
        lambda x: [float(value) for value in x[: len(x) // 8]],
        lambda x: f"{x.shape} {len(x):03d}",
        lambda x: {x.shape: x.size, len(x): type(len(x)).__name__},
        lambda x: np.array_split(x, len(x) // 5),
        lambda x: x * len(x) ** 20,
        lambda x: (x.astype("f4") / len(x), x.astype("i1") * (len(x) % 3)),
        lambda x: [0] * len(x),
    ]
)
@pytest.mark.filterwarnings("ignore:.* keeps being traced again")
def test_python_may_still_use_a_length(function):
    settled(function)


@cases(
    [
        lambda x, y: x + y,
        lambda x, y: x @ y,
        lambda x, y: x[8] + y[0],
        lambda x, y: np.stack([x, y]),
        lambda x, y: x[y > 0],
        lambda x, y: x.reshape(len(y), -1),
    ]
)
def test_a_call_that_does_not_fit_fails_as_it_would_have(function):
    static, args = settled(function), (noise(0, 5), noise(1, 7))
    with pytest.raises((ValueError, IndexError)) as exact:
        to_static(function)(*args)
    with pytest.raises(exact.type) as opened:
        static(*args)
    assert str(opened.value) == str(exact.value)
    with nothing_new(static):
        agrees(function, [arguments(function, 41)], static)


def truncated(x):
    head = x[:20] if len(x) > 20 else x
    head *= 2


def checked(x, y):
    if x.shape != y.shape or (x * y).shape != np.cumsum(x[::-1]).shape:
        raise ValueError("the shapes differ")
    first, second = x[:2]
    return None if len(x) in (5, 8) else first - second


def merge(x, y):
    i = j = total = 0
    while i < len(x) and j < len(y):
        i, j, total = (i + 1, j, total + x[i]) if i <= j else (i, j + 1, total - y[j])
    return total


@cases(
    [
        lambda x: np.int64(2**53 + 1) * (1 if len(x) > 3 else 0.5),
        lambda x: np.float64(1e9) * (x.astype("f4").max() if len(x[1:]) > 4 else 0.1),
        lambda x, y: x.astype("f4") / (1.0 if len(np.concatenate([x + y, y])) < 9 else np.sqrt(len(x))),
        lambda image: (max(image.size, 1e-9), not len(image) % 2 and "even"),
        truncated,
        checked,
        merge,
    ]
)
def test_a_condition_on_lengths_is_decided_as_it_was(function):
    static = settled(function)
    for n in (*LATER, *range(40, 60)):
        ours, theirs = arguments(function, n), arguments(function, n)
        assert_same((static(*ours), ours), (function(*theirs), theirs))
    assert static.get_traced_count() <= 9


@pytest.mark.parametrize(
    "attempt",
    [lambda x: x[5], lambda x: x.reshape(-1, 2), lambda x: x[:4] + np.ones(4), lambda x: x[x > 0].max()],
)
@pytest.mark.filterwarnings("ignore::megaops.FallbackWarning")
def test_a_step_inside_a_try_still_fails_though_it_is_unused(attempt):
    def function(x):
        try:
            attempt(x)
        except (IndexError, ValueError):
            return "failed"
        return "passed"

    static = settled(function, range(10, 34, 2))
    assert (static(-np.ones(3)), static(np.ones(8))) == ("failed", "passed")


@pytest.mark.parametrize(
    ("function", "count"),
    [
        (lambda fixed, count: np.convolve(fixed[:4], np.ones(count), "valid"), 0),
        (lambda fixed, count: np.eye(count), -1),
        (lambda fixed, count: np.linspace(0, 1, count), -1),
        (lambda fixed, count: np.bincount(fixed > 0, minlength=count), -1),
        (lambda fixed, count: fixed[: count // 4 * 4].reshape(count // 4, -1), 3),
    ],
)
def test_a_count_that_has_opened_is_still_checked(function, count):
    with pytest.raises(ValueError):
        settled(function)(np.ones(300), count)


def test_loops_over_short_arrays_open_too():
    def function(x):
        total = 0.0
        for value in x:
            total = 0.9 * total + value
        return total

    static = settled(function, range(5, 20))
    with nothing_new(static):
        agrees(function, [arguments(function, n) for n in range(20, 70)], static)


def test_a_call_that_fails_writes_nothing_twice():
    def function(x, y):
        x += 1
        return x + y

    static, x = settled(function), np.zeros(5)
    with pytest.raises(ValueError, match="broadcast"):
        static(x, np.ones(7))
    assert set(x) <= {0, 1}
    agrees(function, [(np.zeros(5), np.ones(1))], static)


def test_a_length_that_stays_gets_a_program_again():
    static, x = settled(lambda x: np.tanh(x).sum()), noise(0, 500)
    with pytest.raises(AssertionError), nothing_new(static):
        results = [static(x) for _ in range(5000)]
    np.testing.assert_allclose(results, np.tanh(x).sum(), 1e-13)


@cases([lambda x: np.sum(np.sin(x[1:] * x[:-1])) / len(x), lambda x: np.sum(np.cumsum(x[x > -1]) ** 2)])
def test_gradients(function):
    for gradient in megaops.grad(settled(function)), to_static(megaops.grad(function)):
        for n in SETTLING:
            assert_close(gradient(x := noise(n, n)), numeric_jacobian(function, [x]))


def test_an_open_function_is_explained_for_the_arguments_given():
    def function(x):
        return x - x.mean()

    static, x = settled(function), noise(0, 6)
    assert str(megaops.explain(static, x)) == str(megaops.explain(to_static(function), x))
    same(copy.deepcopy(static)(x), function(x))


def test_threads_change_lengths_together():
    def function(x):
        return np.sort(x[x > 0]).cumsum()

    static = to_static(function)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: same(static(x := noise(n, n)), function(x)), range(2, 400)))


def test_an_open_length_on_the_eighth_axis():
    spec = megaops.InputSpec([2, *[1] * 6, None], "float64")
    assert to_static(lambda x: x.sum() / x.shape[7], [spec])(np.ones((2, *[1] * 6, 5))) == 2
