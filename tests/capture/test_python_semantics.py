"""Ordinary Python around the arrays. The right result is the undecorated function's."""

import collections.abc
import datetime
import decimal
import functools
import numbers
import queue
import threading
import tracemalloc
import typing

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from scipy.stats import qmc

from megaops import FallbackWarning, InputSpec, to_static
from tests.support.static import assert_same, check, falls_back

X = np.arange(1.0, 5.0)


def agrees(function, *args, static=None):
    assert_same((static or to_static(function))(*args), function(*args))


def follows(function, change):
    """The second call sees `change`."""
    static = to_static(function)
    agrees(function, X, static=static)
    change()
    agrees(function, X, static=static)


SERIES = pd.Series([1.0, 2.0, 4.0], index=[2, 1, 0])


FRAME = pd.DataFrame([[1.0, 20.0], [3.0, 40.0]])


GRID = xr.DataArray([[1.0, 2.0], [3.0, 4.0]], dims=("x", "y"))


@pytest.mark.parametrize(
    "function, args",
    [
        pytest.param(lambda s: s.std(), [SERIES], id="series-std"),
        pytest.param(lambda x: x / SERIES.std(), [X], id="global-series"),
        pytest.param(lambda s: s[0], [SERIES], id="series-label"),
        pytest.param(lambda s: s.mean(), [pd.Series([1.0, np.nan, 4.0])], id="series-nan"),
        pytest.param(lambda d: d - d.mean(), [FRAME], id="frame-centre"),
        pytest.param(lambda d: d[0], [FRAME], id="frame-column"),
        pytest.param(lambda a, b: a + b, [GRID, GRID.T], id="xarray-dims"),
        pytest.param(lambda x, p: x * p[0], [X, np.poly1d([1.0, 2.0, 3.0])], id="poly1d"),
    ],
)
def test_array_likes_keep_their_meaning(function, args):
    agrees(function, *args)


@pytest.mark.parametrize(
    "is_sequence",
    [
        pytest.param(lambda k: hasattr(k, "__len__"), id="__len__"),
        pytest.param(lambda k: hasattr(k, "__iter__"), id="__iter__"),
        pytest.param(lambda k: isinstance(k, collections.abc.Iterable), id="Iterable"),
    ],
)
def test_a_number_is_not_a_sequence(is_sequence):
    agrees(lambda x, k: -x if is_sequence(k) else x * k, X, 2.0)


def test_a_global_number_stays_a_number_after_it_changes():
    config = {"k": 2.0}
    follows(
        lambda x: -x if hasattr(config["k"], "__len__") else x * config["k"], lambda: config.update(k=3.0)
    )


def test_match_on_a_comparison():
    def function(x, k):
        match (k > 1, k > 5):
            case (True, False):
                return x
            case _:
                return -x

    agrees(function, X, 2.0)


def test_text_made_from_a_value_is_the_values():
    assert to_static(lambda x: f"loss {x.sum():.2f}")(X) == "loss 10.00"


def test_nan_as_a_sentinel_default():
    agrees(lambda x, k=np.nan: x if k is np.nan else x * k, X)


def test_cached_property_sees_a_write_of_the_same_call():
    class Model:
        w = np.zeros(4)

        @functools.cached_property
        def total(self):
            return self.w.sum()

        def fit(self, x):
            self.w = x * 2
            return x * self.total

    model = Model()
    result = to_static(model.fit)(X)
    np.testing.assert_allclose(result, Model().fit(X))
    assert model.total == 20


def test_seeded_shuffle_keeps_every_row():
    def function(x):
        rows = x.copy()
        np.random.RandomState(1).shuffle(rows)
        return rows

    agrees(function, np.arange(8.0).reshape(4, 2))


def test_seeded_permutation_of_a_number_argument():
    agrees(lambda x, n: x[np.random.default_rng(0).permutation(n)], X, 4)


def test_a_draw_from_a_library_sampler_is_not_frozen():
    sampler = qmc.Halton(4, seed=0)
    static = to_static(lambda x: x + sampler.random(1))
    twin = qmc.Halton(4, seed=0)
    for _ in range(3):
        assert_same(static(X), X + twin.random(1))


def test_record_of_a_structured_array():
    table = np.array([(2.0,)], [("k", "f8")])

    def function(x, row):
        return x * row["k"]

    static = to_static(function)
    agrees(function, X, table[0], static=static)
    table["k"] = 3
    agrees(function, X, table[0], static=static)


def test_thread_local_is_read_again():
    local = threading.local()
    local.k = 2.0
    follows(lambda x: x * local.k, lambda: setattr(local, "k", 3.0))


def test_property_replaced_on_its_own_class():
    class Model:
        k = property(lambda self: 2.0)

    model = Model()
    follows(lambda x: x * model.k, lambda: setattr(Model, "k", property(lambda self: 3.0)))


def test_attribute_dict_is_one_thing():
    class Config(dict):
        def __init__(self, **items):
            super().__init__(**items)
            self.__dict__ = self

    def step(x, config):
        config.k += 1
        return x * config["k"]

    with pytest.warns(FallbackWarning, match="miss an assignment"):
        result = to_static(step)(X, Config(k=1))
    np.testing.assert_allclose(result, step(X, Config(k=1)))


def test_side_effects_happen_once_in_a_first_call():
    waiting = queue.Queue()
    for value in (1, 2, 3):
        waiting.put(value)

    class Model:
        calls = 0

        @to_static
        def step(self, x):
            self.calls += 1
            return x * waiting.get()

    np.testing.assert_allclose(Model().step(X), X)


def test_shift_by_an_open_length_does_not_wrap():
    static = to_static(lambda x: 1 << x.shape[0], input_spec=[InputSpec([None], "float64")])
    assert static(np.ones(7)) == 1 << 7
    with pytest.warns(FallbackWarning, match="out of bounds"):
        assert static(np.ones(70)) == 1 << 70


def test_average_checks_the_length_of_its_weights():
    with pytest.raises((TypeError, ValueError), match="weights"):
        to_static(lambda x: np.average(x, weights=x[x > 3]))(X)


def test_named_tuple_with_a_method_can_be_replaced():
    class Point(typing.NamedTuple):
        a: float

        def twice(self):
            return 2 * self.a

    agrees(lambda x, p: x * p._replace(a=2.0).twice(), X, Point(1.0))


def test_dict_with_missing():
    class Defaults(dict):
        def __missing__(self, key):
            return 2.0

    agrees(lambda x, d: x * d["k"], X, Defaults())


def test_constants_of_a_loop_are_not_all_kept():
    def function(x):
        grid = np.linspace(0, 1, len(x))
        for i in range(100):
            x = x * 0.5 + np.sin(grid * i)
        return x

    x, static = np.ones(100_000), to_static(function)
    tracemalloc.start()
    try:
        static(x)
        kept = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert kept < 25 * x.nbytes, kept / x.nbytes


@pytest.mark.parametrize(
    "value",
    [
        2.0,
        3,
        True,
        1j,
        np.float32(2),
        np.int64(1),
        X,
        X[0],
        [1.0],
        (1.0,),
        {"a": 1.0},
        {1},
        "text",
        SERIES,
        None,
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_stand_in_answers_as_its_value(value):
    abc = collections.abc
    kinds = (abc.Sized, abc.Iterable, abc.Hashable, abc.Sequence, abc.Mapping, abc.Callable, abc.Container)
    kinds += (
        numbers.Number,
        numbers.Real,
        numbers.Integral,
        float,
        int,
        bool,
        np.generic,
        np.ndarray,
        list,
        dict,
    )
    names = ("__len__", "__iter__", "__getitem__", "__array__", "__index__", "shape", "dtype", "real", "keys")

    def function(v):
        match v:
            case bool():
                matched = "bool"
            case int() | float():
                matched = "number"
            case [*_]:
                matched = "sequence"
            case {}:
                matched = "mapping"
            case np.ndarray():
                matched = "array"
            case pd.Series():
                matched = "series"
            case _:
                matched = "other"
        answers = [isinstance(v, kind) for kind in kinds], [hasattr(v, name) for name in names]
        return matched, answers, type(v).__name__, np.isscalar(v), callable(v), v is None, v is True

    check(function, value)


UTC, EAST = datetime.timezone.utc, datetime.timezone(datetime.timedelta(hours=2))


@pytest.mark.parametrize(
    ("function", "first", "second"),
    [
        (
            lambda t: X * t.hour,
            datetime.datetime(2020, 1, 1, 3, tzinfo=UTC),
            datetime.datetime(2020, 1, 1, 5, tzinfo=EAST),
        ),
        (lambda s: np.ones(2, int) * s.stop, slice(0, 1), slice(0, 1.0)),
        (lambda r: X * r.stop, range(0, 3, 2), range(0, 4, 2)),
        (lambda d: X * len(str(d)), decimal.Decimal("1.0"), decimal.Decimal("1.00")),
        (lambda s: np.ones(2, int) * next(iter(s)), frozenset({1}), frozenset({1.0})),
        (lambda d: np.ones(2, int) * next(iter(d)), {1: 0}, {1.0: 0}),
        (lambda t: X * t.astype(int), np.timedelta64(1, "m"), np.timedelta64(60, "s")),
        (
            lambda t: X * t.hour,
            pd.Timestamp("2020-01-01 03:00", tz=UTC),
            pd.Timestamp("2020-01-01 05:00", tz=EAST),
        ),
    ],
)
def test_values_that_are_equal_but_can_be_told_apart(function, first, second):
    static = to_static(function)
    assert first == second
    for value in (first, second, first):
        agrees(function, value, static=static)


class Doubling(np.ndarray):
    def sum(self):
        return 2 * np.asarray(self).sum()


class Odd(float):
    def __mul__(self, other):
        return float(self) - other


@pytest.mark.parametrize(
    ("function", "value"),
    [
        (lambda v: v.sum() + X, X.view(Doubling)),
        (lambda v: v * 2 + X, Odd(5)),
        (lambda v: v.mean() + X, np.ma.masked_greater(X, 2)),
        (lambda v: np.exp(v) * X, np.ma.masked_greater(X, 2)),
        (lambda v: np.asarray((v * v).sum()), scipy.sparse.csr_matrix(np.eye(2) + 1)),
        (lambda v: np.where(v == "a", X, 0), np.array(list("abab"))),
        (lambda v: np.diff(v).astype(float) * 2, np.arange(3).astype("M8[D]")),
        (lambda v: v["k"] * 2, np.array([(2.0, 1)], [("k", "f8"), ("n", "i4")])),
    ],
)
def test_subclasses_and_other_arrays_keep_their_meaning(function, value):
    static = to_static(function)
    for _ in range(2):
        agrees(function, value, static=static)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, k: f"{x.sum():.2f} of {k} and {x!r:>40} {x[0]=}",
        lambda x, k: "%.3f and %s" % (x.max(), k),  # noqa: UP031
        lambda x, k: "{:.1f} {k}".format(x.mean(), k=k),  # noqa: UP032
        lambda x, k: str(x) + repr(x[0]) + format(k, ".1e"),
        lambda x, k: {f"k={k}": x},
        lambda x, k: str([x[0], k]),
        lambda x, k: ", ".join(f"{v:.1f}" for v in x),
        lambda x, k: np.array2string(x * k, precision=1),
    ],
)
def test_text_follows_the_values(function):
    static = to_static(function)
    for k in (1.0, 2.5, 4.0):
        agrees(function, X * k, k, static=static)


def test_a_function_with_no_source_cannot_hide_a_bool():
    falls_back(eval("lambda x: x if bool(x.sum() > 0) is True else -x"), X, match="no source")


def test_a_later_registration_with_singledispatch():
    scale = functools.singledispatch(lambda key: 1.0)
    follows(lambda x: x * scale("a"), lambda: scale.register(str, lambda key: 100.0))


def test_assigning_what_the_class_has_gives_the_instance_its_own():
    class Model:
        k = 1.0

    model = Model()
    to_static(lambda: setattr(model, "k", model.k))()
    assert vars(model) == {"k": 1.0}


def test_max_of_a_narrow_integer_and_a_python_int():
    static = to_static(lambda a: max(a[0], 200) + 5 + max(a[0], -1) * 0)
    for value in (5, 220):
        agrees(static.__wrapped__, np.uint8([value]), static=static)
    agrees(lambda a: max(a[0], 200) + 100, np.uint8([5]))
