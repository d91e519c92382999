"""Steps of optimisers, checks on values, and quantisation that is only simulated."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from megaops import _opdef as ops
from megaops.compounds.definition import EVERY, checked, compound, float_dtypes, shaped
from megaops.numpy_api.functions.common import root_of
from megaops.trace.array import apply, cast


def _number(x: Any, name: str) -> Any:
    return shaped(np.ravel(x), name, 1)[0]


@compound(ops.AssertEqual, inputs=(2, 3))
def assert_equal(op: ops.AssertEqual, expected: Any, found: Any, error: Any = None) -> Any:
    found = shaped(found, "the second input", *expected.shape)
    if error is None:
        a, b = (cast(x, float_dtypes(expected, found)[1]) for x in (expected, found))
        error = np.where(a == b, 0, abs(a - b) / np.maximum(np.minimum(abs(a), abs(b)), 1))
    return checked(expected, np.all(error <= op.maxerr), f"the arrays differ by more than {op.maxerr}")


@compound(ops.CheckNonFinite, inputs=(1, None), outputs=lambda op, count: count + 1)
def check_non_finite(op: ops.CheckNonFinite, *arrays: Any) -> list[Any]:
    scaled = [cast(x, float_dtypes(x)[0]) * op.scale for x in arrays]
    return [*scaled, cast(~functools.reduce(operator.and_, (np.isfinite(x).all() for x in scaled)), np.int32)]


@compound(ops.InplaceAdd, inputs=4, floats=slice(2))
def scaled_sum(op: ops.InplaceAdd, x: Any, delta: Any, alpha: Any, beta: Any) -> Any:
    alpha, beta = cast(_number(alpha, "alpha"), x.dtype), cast(_number(beta, "beta"), x.dtype)
    return alpha * x + beta * shaped(delta, "delta", *x.shape)


@compound(ops.LAMBUpdate, inputs=4, outputs=3, floats=EVERY)
def lamb(op: ops.LAMBUpdate, mean: Any, square: Any, parameter: Any, gradient: Any) -> tuple[Any, ...]:
    gradient = shaped(gradient, "the gradient", *parameter.shape)
    mean = op.beta_1 * shaped(mean, "the mean", *parameter.shape) + (1 - op.beta_1) * gradient
    square = op.beta_2 * shaped(square, "the mean square", *parameter.shape) + (1 - op.beta_2) * gradient**2
    first, second = (
        float(1 - np.power(beta, op.step)) if op.bias_correction else 1 for beta in (op.beta_1, op.beta_2)
    )
    change = mean / first / (np.sqrt(square / second) + op.eps) + op.weight_decay * parameter
    if op.always_adapt or op.weight_decay > 0:
        size, step = (root_of(np.sum(x * x)) for x in (parameter, change))
        change = change * np.where((size > 0) & (step > 0), size / step, 1)
    return mean, square, parameter - op.lr * change


def _constant(x: Any) -> Any:
    return apply(ops.StopGradient(), x)


def _nearest(x: Any) -> Any:
    return apply(ops.Elemwise("round"), x)


def _rounded(x: Any) -> Any:
    """Halves go away from zero. The gradient passes straight through."""
    return _constant(_nearest(x)) + (x - _constant(x))


def _clipped(op: Any, level: Any, judged: Any) -> Any:
    """No gradient passes where `judged` is out of range."""
    return np.where(judged < op.qmin, op.qmin, np.where(judged > op.qmax, op.qmax, level))


@compound(ops.FakeQuant, inputs=3, floats=EVERY)
def fake_quantise(op: ops.FakeQuant, x: Any, scale: Any, zero_point: Any) -> Any:
    scale, zero_point = _constant(scale), _constant(zero_point)
    return (
        _clipped(op, _rounded(x / scale) + zero_point, _nearest(x / scale) + zero_point) - zero_point
    ) * scale


@compound(ops.TQT, inputs=2, floats=EVERY)
def trained_thresholds(op: ops.TQT, x: Any, exponent: Any) -> Any:
    scale = np.exp2(exponent)
    return _clipped(op, _rounded(x / scale), _nearest(x / scale)) * scale


@compound(ops.LSQ, inputs=4, floats=EVERY)
def learned_step(op: ops.LSQ, x: Any, step: Any, zero_point: Any, gradient_scale: Any) -> Any:
    step, zero_point = (
        _constant(step) + (step - _constant(step)) * _constant(gradient_scale),
        _constant(zero_point),
    )
    level = x / step + zero_point
    return (_clipped(op, _rounded(level), level) - zero_point) * step
