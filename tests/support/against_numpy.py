"""Compares a traced function with the plain one: what it returns, and what it does to its arguments."""

import copy
import inspect

import numpy as np
import pytest

import megaops
from tests.support.levels import LEVELS


def cases(functions):
    """Parametrises a test by one-line functions, each named by its line."""
    return pytest.mark.parametrize("function", functions, ids=lambda f: f"line{f.__code__.co_firstlineno}")


def arguments_for(function, samples):
    """Each parameter's name picks its value."""
    return [samples[name] for name in inspect.signature(function).parameters]


def whole_numbers(dtype, *shape):
    """Their sums are exact in any order."""
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(dtype)


def assert_same(actual, expected):
    if isinstance(expected, (tuple, list)):
        assert type(actual) is type(expected) and len(actual) == len(expected)
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, (np.ndarray, np.generic)):
        np.testing.assert_array_equal(actual, expected, strict=True)
    else:
        assert actual == expected


def assert_call_agrees(static, function, args):
    ours, numpys = copy.deepcopy(args), copy.deepcopy(args)
    assert_same(static(*ours), function(*numpys))
    assert_same(ours, numpys)


def assert_agrees(function, *calls, input_spec=None):
    """One trace must serve all the calls."""
    for level in LEVELS:
        static = megaops.to_static(function, input_spec=input_spec, gopt_level=level)
        for args in calls:
            assert_call_agrees(static, function, args)
        assert static.get_traced_count() == 1


def assert_agrees_when_open(function):
    """For a function of a matrix with three columns and any number of rows."""
    calls = [[np.arange(rows * 3.0).reshape(rows, 3) - 4] for rows in (4, 2, 6)]
    assert_agrees(function, *calls, input_spec=[megaops.InputSpec((None, 3), "float64")])


def assert_fails_alike(function, args):
    with pytest.raises((TypeError, ValueError, IndexError, OverflowError)) as expected:
        function(*copy.deepcopy(args))
    kinds = tuple(
        kind for kind in (TypeError, ValueError, IndexError, OverflowError) if expected.errisinstance(kind)
    )
    with pytest.raises(kinds) as actual:
        megaops.to_static(function)(*copy.deepcopy(args))
    assert not actual.errisinstance(megaops.TraceError)
