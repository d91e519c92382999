"""Compares a static function with the plain one, run on copies."""

import copy
import dataclasses
import traceback

import numpy as np
import pytest

from megaops import TraceError, to_static


def assert_same(found, expected):
    if isinstance(expected, np.ndarray) and not expected.ndim and isinstance(found, np.generic):
        expected = expected[()]
    assert type(found) is type(expected)
    if isinstance(expected, (np.ndarray, np.generic)):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(found, expected, rtol=1e-6)
    elif isinstance(expected, dict):
        assert_same(list(found.items()), list(expected.items()))
    elif isinstance(expected, (list, tuple)):
        assert len(found) == len(expected)
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif dataclasses.is_dataclass(expected):
        assert_same(dataclasses.astuple(found), dataclasses.astuple(expected))
    elif hasattr(expected, "__dict__") and not isinstance(expected, type):
        assert_same(vars(found), vars(expected))
    else:
        assert found == (pytest.approx(expected, rel=1e-12) if type(expected) is float else expected)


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
        to_static(function)(*args)
    assert traceback.extract_stack()[-2].filename in str(caught.value)
    assert line is None or line in str(caught.value).splitlines()[-1]


def ramp(*shape, dtype="float64"):
    return np.arange(1, np.prod(shape) + 1, dtype=dtype).reshape(shape)
