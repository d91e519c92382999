"""Compares a static function with the plain one, run on copies."""

import collections
import contextlib
import copy
import dataclasses
import io
import itertools
import random
import traceback

import numpy as np
import pytest

from megaops import FallbackWarning, TraceError, explain, to_static


def assert_same(found, expected):
    if isinstance(expected, np.ndarray) and not expected.ndim and isinstance(found, np.generic):
        expected = expected[()]
    assert type(found) is type(expected)
    if isinstance(expected, (np.ndarray, np.generic)):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind in "biufc":
            np.testing.assert_allclose(found, expected, rtol=1e-6)
        else:
            np.testing.assert_array_equal(found, expected)
        assert np.array_equal(np.ma.getmask(found), np.ma.getmask(expected))
    elif hasattr(expected, "iloc"):
        assert_same(found.to_numpy(), expected.to_numpy())
        assert all(ours.equals(theirs) for ours, theirs in zip(found.axes, expected.axes, strict=True))
    elif hasattr(expected, "dims"):
        assert_same((found.dims, found.values), (expected.dims, expected.values))
    elif isinstance(expected, (np.random.Generator, np.random.RandomState, random.Random)):
        assert copy.deepcopy(found).random() == copy.deepcopy(expected).random()
    elif isinstance(expected, dict):
        assert_same(list(found.items()), list(expected.items()))
    elif isinstance(expected, (list, tuple, collections.deque)):
        assert len(found) == len(expected)
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif dataclasses.is_dataclass(expected):
        assert_same(dataclasses.astuple(found), dataclasses.astuple(expected))
    elif hasattr(expected, "__dict__") and not isinstance(expected, type):
        assert_same(vars(found), vars(expected))
    else:
        assert found == (
            pytest.approx(expected, rel=1e-12, nan_ok=True) if type(expected) is float else expected
        )


def agrees(static, *args, **kwargs):
    """Calls twice, so once from the cache, and compares the results and what became of the arguments."""
    plain_args, plain_kwargs = copy.deepcopy((args, kwargs))
    for _ in range(2):
        assert_same(static(*args, **kwargs), static.__wrapped__(*plain_args, **plain_kwargs))
        assert_same((args, kwargs), (plain_args, plain_kwargs))
    return static


def check(function, *args, **kwargs):
    return agrees(to_static(function), *args, **kwargs)


def refused(function, *args, match, line=None):
    with pytest.raises(TraceError, match=match) as caught:
        to_static(function, fallback=False)(*args)
    assert traceback.extract_stack()[-2].filename in str(caught.value)
    assert line is None or line in str(caught.value).splitlines()[-1]


def ramp(*shape, dtype="float64"):
    return np.arange(1, np.prod(shape) + 1, dtype=dtype).reshape(shape)


def falls_back(function, *args, match):
    """It warns once, and both calls agree with the plain function."""
    with pytest.warns(FallbackWarning, match=match) as caught:
        static = check(function, *args)
    assert [warning.category for warning in caught].count(FallbackWarning) == 1
    return static


def called_in(static, *args):
    """The names of what a call leaves to libraries."""
    lines = repr(explain(static, *args)).splitlines()
    return [name.strip() for title, name in itertools.pairwise(lines) if title == "called"]


def story_of(make, decorate, calls):
    """What each call gives, prints and leaves in its arguments, in a world that `make` builds anew."""
    random.seed(0)
    np.random.seed(0)
    function, *args = make()
    function, story = decorate(function), []
    for _ in range(calls):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            result = function(*args)
        story.append(copy.deepcopy((result, printed.getvalue(), args)))
    return function, [*story, random.random(), np.random.random()]


def same_story(make, calls=3, **options):
    """`make()` gives a function and its arguments. Returns the static function."""
    static, story = story_of(make, to_static(**options), calls)
    assert_same(story, story_of(make, lambda function: function, calls)[1])
    return static
