"""Expressions over named arrays. What one does on real arrays, value or error, a traced one must do too."""

import ast
import functools
import re
import warnings

import numpy as np
import pytest
import scipy.fft
import scipy.integrate
import scipy.linalg
import scipy.spatial
import scipy.special
import scipy.stats

import megaops
from tests.support.layouts import LAYOUTS

MODULES = {
    "np": np,
    "la": np.linalg,
    "scipy": scipy,
    "sl": scipy.linalg,
    "sp": scipy.special,
    "st": scipy.stats,
}
DTYPES = ("?", "i1", "u2", "i8", "f2", "f4", "f8", "c8", "c16")
ORDERS = (None, "Fortran", None, "sliced", "negative strides")
TOLERANCES = {2: 2e-2, 4: 2e-5, 8: 1e-12}
SHAPES = {
    "x": (3, 4, 5),
    "m": (4, 5),
    "p": (5, 3),
    "q": (4, 4),
    "v": (5,),
    "s": (),
    "e": (0, 3),
    "big": (70, 300),
}


@functools.cache
def arrays_in(dtype):
    """`n` is like `m`, but holds NaN, infinities and -0.0 if it can. `w` is a mask and `k` a number."""
    rng, kind = np.random.default_rng(0), np.dtype(dtype).kind

    def draw(shape):
        real, imaginary = rng.normal(0, 2, (2, *shape))
        values = {"b": real > 0, "u": abs(real), "c": real + 1j * imaginary}.get(kind, real)
        return np.array(values).astype(dtype)

    arrays = {name: draw(shape) for name, shape in SHAPES.items()}
    arrays.update(n=draw((4, 5)), w=rng.random((4, 5)) < 0.7, k=2)
    # `d` is positive definite, `g` rises, `u` lies between 0 and 1, and `i` holds small counts.
    rough, dtype = arrays["q"].astype(np.result_type(dtype, "f8")), np.dtype(dtype)
    arrays["d"] = np.array(rough @ rough.conj().T / 4 + 4 * np.eye(4)).astype(dtype)
    arrays.update(g=(np.array([-3.1, -1.2, 0.3, 1.4, 3.3]) + 4 * (kind == "u")).astype(dtype))
    arrays.update(u=rng.uniform(0.1, 0.9, 5), i=rng.integers(0, 4, (4, 5)))
    if kind in "fc":
        arrays["n"].flat[[1, 7, 13, 15, 19]] = np.nan, np.nan, np.inf, -0.0, -np.inf
    return arrays


def function_of(expression):
    used = {node.id for node in ast.walk(ast.parse(expression)) if isinstance(node, ast.Name)}
    names = [name for name in arrays_in("f8") if name in used]
    return eval(f"lambda {', '.join(names)}: ({expression})", dict(MODULES)), names


def copies(arguments, layout=None):
    return [LAYOUTS.get(layout, np.copy)(x.copy()) if isinstance(x, np.ndarray) else x for x in arguments]


def assert_same(actual, expected, tolerance=0.0):
    if isinstance(expected, (tuple, list)):
        assert type(actual) is type(expected)
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair, tolerance)
    elif not isinstance(expected, (np.ndarray, np.generic)):
        assert type(actual) is type(expected) and actual == expected
    else:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert isinstance(actual, np.generic) or not isinstance(expected, np.generic)
        if expected.dtype.kind in "fc":
            tolerance = max(tolerance, TOLERANCES[np.finfo(expected.dtype).dtype.itemsize])
            # Either part of a complex number is only as exact as the whole is large.
            sizes = abs(expected[np.isfinite(expected)]) if expected.dtype.kind == "c" else []
            scale = np.max(sizes, initial=1)
            for part in (np.real, np.imag):
                np.testing.assert_allclose(part(actual), part(expected), tolerance, tolerance * scale)
        else:
            np.testing.assert_array_equal(actual, expected)


def check(function, arguments, level, spec=None, layout=None, slack=1):
    static, theirs, ours = (
        megaops.to_static(function, input_spec=spec, gopt_level=level),
        *(copies(arguments, layout) for _ in range(2)),
    )
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            expected = function(*theirs)
    except (TypeError, ValueError, IndexError, ZeroDivisionError, OverflowError) as error:
        wanted = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
        with pytest.raises(wanted) as caught:
            static(*ours)
        assert not isinstance(caught.value, megaops.TraceError)
        return False
    dtypes = [x.dtype for x in arguments if isinstance(x, np.ndarray) and x.dtype.kind in "fc"]
    tolerance = max((TOLERANCES[np.finfo(dtype).dtype.itemsize] for dtype in dtypes), default=0.0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a call that is left to the library gives its warnings
        warnings.simplefilter("error", megaops.FallbackWarning)
        assert_same(static(*ours), expected, slack * max(tolerance, TOLERANCES[8]))
    assert_same([*map(np.atleast_1d, ours)], [*map(np.atleast_1d, theirs)], tolerance)
    return True


def cases(text, *names):
    """One case a line. With `names`, each line is a template for every one of them."""
    lines = [line.strip() for line in text.strip().splitlines()]
    return [re.sub(r"(?<![\w'\"])F\b", name, line) for name in names or ["F"] for line in lines]
