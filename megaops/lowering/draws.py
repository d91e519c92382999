"""The random ops. NumPy makes each draw between two stages; what is done with it afterwards fuses."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from megaops import core
from megaops._opdef import (
    BetaRNG,
    Dropout,
    GammaRNG,
    GaussianRNG,
    PermutationRNG,
    PoissonRNG,
    ShuffleRNG,
    UniformRNG,
)
from megaops.core import Dim, Length, Node, Shape
from megaops.core.dims import check_shape
from megaops.core.evaluate import Array
from megaops.core.node import FLOAT32, FLOAT64, INT64, DType
from megaops.graph.subgraph import describe_op
from megaops.lowering.promotion import FLOAT16, INT32, promote_to_float, widened
from megaops.lowering.registry import Context, rule
from megaops.random_streams import streams

if TYPE_CHECKING:
    from numpy.random import Generator

# NumPy counts events in an int64.
_MAX_RATE = 9e18
# NumPy cannot be interrupted, so it draws at most this many numbers at a time.
_PIECE = 1 << 20


def _in_pieces(
    sample: Callable[..., Array], shape: Any, dtype: DType, generator: Generator, *parameters: Array
) -> Array:
    if math.prod(shape) <= _PIECE:
        return sample(generator, shape, *parameters)
    drawn = np.empty(math.prod(shape), dtype)
    for start in range(0, drawn.size, _PIECE):
        piece = slice(start, start + _PIECE)
        own = [np.broadcast_to(x, shape).flat[piece] if x.ndim else x for x in parameters]
        drawn[piece] = sample(generator, drawn[piece].shape, *own)
    return drawn.reshape(shape)


def _draw(
    op: Any, context: Context, shape: Shape, dtype: DType, sample: Callable[..., Array], *parameters: Node
) -> Node:
    """What `sample(generator, *parameters)` gives on each call. The stream is looked up each time too."""
    check_shape(shape)
    handle, seed = op.handle, op.seed

    def draw(*values: Any) -> Sequence[Array]:
        try:
            stream = streams.find(handle)
            if seed and seed != stream.seed:
                raise ValueError(f"the seed must be 0 or {stream.seed}, that of handle {handle}, not {seed}")
            return (stream.draw(lambda generator: sample(generator, *map(np.asarray, values))),)
        except ValueError as error:
            raise ValueError(f"{describe_op(op)}: {error}") from None

    return context.call_python(draw, [*map(core.strong, parameters)], [core.placeholder(shape, dtype)])[0]


def _draw_each(
    op: Any, context: Context, shape: Shape, dtype: DType, sample: Callable[..., Array], *parameters: Node
) -> Node:
    """For elements that are drawn independently, by `sample(generator, shape, *parameters)`."""
    return _draw(op, context, shape, dtype, functools.partial(_in_pieces, sample, shape, dtype), *parameters)


def _uniform(op: Any, context: Context, shape: Shape, dtype: DType) -> Node:
    return _draw_each(op, context, shape, dtype, lambda generator, size: generator.random(size, dtype))


def _permutation(op: Any, context: Context, count: Length, dtype: DType) -> Node:
    """The numbers below `count` as int64, which must also fit in `dtype`."""
    largest = np.iinfo(dtype).max if dtype.kind in "iu" else 2 << np.finfo(dtype).nmant
    if not isinstance(count, Dim) and count - 1 > largest:
        raise OverflowError(f"the result is {dtype}, which cannot hold every index below {count}")
    return _draw(op, context, (count,), INT64, lambda generator: generator.permutation(count))


def _lengths(context: Context, shape: Node) -> Shape:
    # The shape of a scalar, (), becomes an empty array of floats.
    return () if shape.shape == (0,) else context.integers(shape)


def _float_dtypes(op: UniformRNG | GaussianRNG) -> tuple[DType, DType]:
    """The dtype of the output, and the one to draw in."""
    if op.dtype is None or op.dtype.kind != "f":
        raise TypeError(f"dtype must be float16, float32 or float64, not {op.dtype}")
    return op.dtype, FLOAT32 if op.dtype == FLOAT16 else op.dtype


def _result_type(*parameters: Node) -> tuple[Shape, DType]:
    dtype = promote_to_float(parameters)
    if dtype.kind != "f":
        raise TypeError(f"the parameters of a distribution must be real, not {dtype}")
    return core.broadcast_shapes(*(x.shape for x in parameters)), dtype


def _check_range(name: str, values: Array, *, positive: bool = False, below: float = math.inf) -> None:
    valid = (values > 0 if positive else values >= 0) & (values < np.float64(below))
    if not valid.all():
        lower = "above 0" if positive else "at least 0"
        upper = "finite" if below == math.inf else f"below {below}"
        raise ValueError(f"{name} must be {lower} and {upper}, not {values[~valid][0]}")


@rule(UniformRNG, effects=True)
def uniform(op: UniformRNG, context: Context, shape: Node) -> Node:
    dtype, drawn = _float_dtypes(op)
    x = _uniform(op, context, _lengths(context, shape), drawn)
    steps = float(2 << np.finfo(dtype).nmant)
    if dtype != drawn:
        x = core.ufunc(np.floor, x * steps) / steps  # Rounding to nearest could give 1.
    # Half a step stands in for 0, so that a logarithm is always finite.
    return core.cast(core.ufunc(np.maximum, x, 0.5 / steps), dtype)


@rule(GaussianRNG, effects=True)
def gaussian(op: GaussianRNG, context: Context, shape: Node) -> Node:
    dtype, drawn = _float_dtypes(op)
    if not math.isfinite(op.mean):
        raise ValueError(f"mean must be finite, not {op.mean}")
    _check_range("std", np.array(op.std))
    lengths = _lengths(context, shape)
    x = _draw_each(
        op, context, lengths, drawn, lambda generator, size: generator.standard_normal(size, drawn)
    )
    return core.cast(x * op.std + op.mean, dtype)


@rule(GammaRNG, inputs=2, effects=True)
def gamma(op: GammaRNG, context: Context, k: Node, scale: Node) -> Node:
    shape, dtype = _result_type(k, scale)

    def sample(generator: Generator, size: tuple[int, ...], k: Array, scale: Array) -> Array:
        _check_range("the shape parameter", k)
        _check_range("the scale", scale)
        return generator.standard_gamma(k, size)

    return core.cast(_draw_each(op, context, shape, FLOAT64, sample, k, scale) * scale, dtype)


@rule(BetaRNG, inputs=2, effects=True)
def beta(op: BetaRNG, context: Context, a: Node, b: Node) -> Node:
    shape, dtype = _result_type(a, b)

    def sample(generator: Generator, size: tuple[int, ...], a: Array, b: Array) -> Array:
        _check_range("alpha", a, positive=True)
        _check_range("beta", b, positive=True)
        return generator.beta(a, b, size)

    return core.cast(_draw_each(op, context, shape, FLOAT64, sample, a, b), dtype)


@rule(PoissonRNG, effects=True)
def poisson(op: PoissonRNG, context: Context, rate: Node) -> Node:
    shape, dtype = _result_type(rate)

    def sample(generator: Generator, size: tuple[int, ...], rate: Array) -> Array:
        _check_range("the rate", rate, below=_MAX_RATE)
        return generator.poisson(rate, size)

    return core.cast(_draw_each(op, context, shape, INT64, sample, rate), dtype)


@rule(PermutationRNG, effects=True)
def permutation(op: PermutationRNG, context: Context, count: Node) -> Node:
    if op.dtype is None or op.dtype.kind not in "iuf":
        raise TypeError(f"dtype must be an integer or a float, not {op.dtype}")
    return core.cast(_permutation(op, context, context.integer(count), op.dtype), op.dtype)


@rule(ShuffleRNG, outputs=2, effects=True)
def shuffle(op: ShuffleRNG, context: Context, x: Node) -> Sequence[Node]:
    if not x.ndim:
        return core.strong(x), core.full((1,), 0, INT32)
    rows = _permutation(op, context, x.shape[0], INT32)
    return core.gather(x, [0], [rows], 0), core.cast(rows, INT32)


@rule(Dropout, outputs=2, effects=True)
def dropout(op: Dropout, context: Context, x: Node) -> Sequence[Node]:
    if x.dtype.kind != "f" or x.weak is int:
        raise TypeError(f"the input must be a float array, not {x.weak.__name__ if x.weak else x.dtype}")
    _check_range("drop_prob", np.array(op.drop_prob), below=1)
    kept = _uniform(op, context, x.shape, FLOAT32) >= op.drop_prob
    scaled = core.cast(widened(x, x.dtype) / (1 - op.drop_prob), x.dtype)
    return core.where(kept, scaled, 0), core.cast(kept, np.uint8)
