"""Loops that carry something from one element to the next."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from megaops.compiler.control.code import ZERO
from megaops.compiler.control.elements import Elements
from megaops.compiler.control.scalars import COMPLEX128, Scalar, registers_of
from megaops.compiler.control.values import Memory, Positions, Small, Value, parts_of
from megaops.core.node import FLOAT32, FLOAT64, INT64, DType, Fault

# With no identity to start from, these start from the first element, and can take it twice.
_IDEMPOTENT = (np.maximum, np.minimum, np.fmax, np.fmin)


def _set(elements: Elements, variable: Scalar, scalar: Scalar) -> None:
    elements.code.move_all(zip(registers_of(variable), registers_of(scalar), strict=True))


def _running_dtype(ufunc: np.ufunc, dtype: DType) -> DType:
    if ufunc is np.add and dtype.kind in "fc":
        return FLOAT64 if dtype.kind == "f" else COMPLEX128
    return FLOAT32 if ufunc is np.multiply and dtype == np.float16 else dtype


@contextlib.contextmanager
def _each_line(
    elements: Elements, x: Value, axes: Sequence[int], result: Small | Memory
) -> Iterator[tuple[Value, list[Scalar]]]:
    """Gives what is folded into one element, and a list to put that element in."""
    kept, found = [axis for axis, n in enumerate(x.shape) if axis not in axes and n != 1], list[Scalar]()
    lines = elements.rearranged(elements.lazy(x), [*kept, *axes])
    if isinstance(result, Small):
        yield lines, found
        result.scalars.flat[0] = found[0]
        return
    with elements.each([lines, elements.rearranged(result, kept)], len(kept)) as (line, place):
        yield line, found
        elements.set_element(place, found[0])


def _result_for(elements: Elements, x: Value, axes: Sequence[int], dtype: DType) -> Small | Memory:
    shape = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
    return Small.of([ZERO], shape, dtype) if set(shape) <= {1} else elements.empty(shape, dtype)


def _require_elements(elements: Elements, x: Value, axes: Sequence[int], message: str) -> None:
    for axis in axes:
        elements.code.check(elements.code.less(0, x.shape[axis]), Fault(ValueError, message))


def _cost_along(x: Value, axis: int) -> int:
    """How many of its operands are neither contiguous nor broadcast along the axis."""
    places = [part for part in parts_of(x) if type(part) is Memory]
    return sum(part.strides[axis] not in (0, part.dtype.itemsize) for part in places)


def _fold_by_rows(elements: Elements, ufunc: np.ufunc, x: Value, axes: Sequence[int]) -> Memory:
    """Its last axis stays, and is the innermost loop. Each total still takes its terms in order."""
    code, last = elements.code, len(x.shape) - 1
    shape = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
    if ufunc.identity is None:
        start = elements.view(x, shape, [(0, ((n, 1),)) for n in range(last + 1)])
    else:
        start = elements.full(shape, np.array(ufunc.identity).astype(x.dtype), x.dtype)
    totals = elements.copied(start)
    places = elements.view(totals, x.shape, [(0, () if n in axes else ((n, 1),)) for n in range(last + 1)])
    order = [*(axis for axis in range(last) if axis not in axes), *axes, last]
    with elements.each([elements.rearranged(y, order) for y in (places, x)], len(order)) as (place, item):
        elements.set_element(
            place, code.combine(ufunc, x.dtype, elements.element(place), elements.element(item))
        )
    return totals


def fold(elements: Elements, ufunc: np.ufunc, x: Value, axes: Sequence[int]) -> Value:
    """The axes stay, with length 1."""
    code, dtype = elements.code, _running_dtype(ufunc, x.dtype)
    if ufunc.identity is None:
        message = f"zero-size array to reduction operation {ufunc.__name__} which has no identity"
        _require_elements(elements, x, axes, message)
        if ufunc not in _IDEMPOTENT:
            for axis in axes:
                x = elements.sliced(scan(elements, ufunc, x, axis), axis, x.shape[axis] - 1, 1)
            return x
    terms, last = elements.cast(elements.lazy(x), dtype), len(x.shape) - 1
    if (
        axes
        and last not in axes
        and x.shape[last] != 1
        and _cost_along(terms, last) < _cost_along(terms, axes[-1])
    ):
        return elements.cast(_fold_by_rows(elements, ufunc, terms, axes), x.dtype)
    result = _result_for(elements, x, axes, x.dtype)
    with _each_line(elements, terms, axes, result) as (line, found):
        total = code.variable(dtype)
        code.reorderable.update(registers_of(total))
        start = (
            elements.element(line)
            if ufunc.identity is None
            else code.constant(np.array(ufunc.identity).astype(dtype), dtype)
        )
        _set(elements, total, start)
        with elements.each([line], len(axes)) as (item,), code.scope():
            _set(elements, total, code.combine(ufunc, dtype, total, elements.element(item)))
        found.append(code.cast(total, dtype, x.dtype))
    return result


def require_extreme(elements: Elements, x: Value, axis: int, largest: bool) -> None:
    _require_elements(
        elements, x, [axis], f"attempt to get arg{'max' if largest else 'min'} of an empty sequence"
    )


def arg_extreme(elements: Elements, x: Value, axis: int, largest: bool) -> Value:
    """The first NaN wins, as in NumPy."""
    code = elements.code
    require_extreme(elements, x, axis, largest)
    result = _result_for(elements, x, [axis], INT64)
    with _each_line(elements, x, [axis], result) as (line, found):
        best, place = code.variable(x.dtype), code.fresh()
        code.move_all([(best, elements.element(line)), (place, ZERO)])
        with elements.each([line, Positions(0, [1], line.shape)], 1) as (item, position), code.scope():
            scalar = elements.element(item)
            holds = code.test(np.less_equal if largest else np.greater_equal, x.dtype, scalar, best)
            if x.dtype.kind == "f":
                holds = code.either(holds, code.test(np.isnan, x.dtype, best))
            with code.only_if(code.register(code.equal(holds, 0))):
                code.move_all([(best, scalar), (place, elements.element(position))])
        found.append(code.register(code.within(place, 0, max(code.range_of(x.shape[axis])[1] - 1, 0))))
    return result


def scan(elements: Elements, ufunc: np.ufunc, x: Value, axis: int) -> Value:
    code, result = elements.code, elements.copied(x)
    lines = elements.moved(result, axis, -1)
    count = code.maximum(x.shape[axis] - 1, 0)
    pairs = [elements.sliced(lines, len(x.shape) - 1, start, count) for start in (0, 1)]
    with elements.each(pairs, len(x.shape)) as (before, place):
        elements.set_element(
            place, code.combine(ufunc, x.dtype, elements.element(before), elements.element(place))
        )
    return result
