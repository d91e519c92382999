"""NumPy's functions that call the user's once for each element or row. That is traced once, and mapped."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from megaops.capture.control.mapping import ElementTrace
from megaops.lowering.effects import has_effects
from megaops.numpy_api.dispatch import implements
from megaops.numpy_api.functions.arguments import as_axis
from megaops.trace.array import Traced, cast, lengths_of, lift, reshaped, variable_of, wrap
from megaops.trace.numbers import as_python_number
from megaops.trace.recorder import current_recorder
from megaops.trace.refusals import Reason, TraceError, refusal
from megaops.trace.restarts import Switch


def _mapped(
    body: Callable[..., Any], batches: Sequence[Traced], reach: Sequence[Any], needs_steady_types: bool
) -> list[Traced]:
    """`body` gives a list of arrays. `reach` is what it may change, which is then left to NumPy."""
    recorder = current_recorder()
    if recorder.environment.is_lazy or 0 in lengths_of(batches[0]):
        raise refusal("a function is mapped over some elements of arrays in memory")
    mixed = recorder.mixed_type_count
    try:
        with ElementTrace(batches, reach) as trace:
            results = [variable_of(lift(y)) for y in body(*trace.elements)]
            is_written = any(x._storage.written for x in trace.elements)
    except TraceError as error:
        if error._reason is Reason.NEEDS_VALUE and not recorder.strategy.rewrites_branches:
            raise Switch(rewrites_branches=True) from None
        raise
    if trace.changed or is_written or any(has_effects(step.op) for step in trace.region.steps):
        raise refusal("NumPy is left to call a function that has effects")
    if needs_steady_types and recorder.mixed_type_count > mixed:
        raise refusal("NumPy takes the dtype of the first result, which here depends on the data")
    (batching := trace.batching()).record(results)
    return [wrap(batching.batch_of(y)) for y in results]


@implements(np.apply_along_axis, aliases=True, defers_errors=True)
def apply_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> Any:
    x: Any = lift(arr)
    *others, length = (rows := np.moveaxis(x, axis := as_axis(axis, x.ndim), -1)).shape
    (results,) = _mapped(
        lambda row: [func1d(row, *args, **kwargs)],
        [reshaped(rows, (math.prod(others), length))],
        [func1d, args, kwargs],
        needs_steady_types=True,
    )
    rank = results.ndim - 1
    whole: Any = reshaped(results, (*others, *results.shape[1:]))
    return np.moveaxis(whole, range(len(others), whole.ndim), range(axis, axis + rank))


@implements(np.apply_over_axes, aliases=True, defers_errors=True)
def apply_over_axes(func: Any, a: Any, axes: Any) -> Any:
    x: Any = lift(a)
    for axis in axes if np.ndim(axes) else [axes]:
        y = lift(func(x, axis := as_axis(axis, x.ndim)))
        if y.ndim not in (x.ndim, x.ndim - 1):
            raise ValueError("function is not returning an array of the correct shape")
        x = y if y.ndim == x.ndim else np.expand_dims(y, axis)  # type: ignore[call-overload]
    return x


def call_vectorized(
    args: Sequence[Any],
    kwargs: dict[str, Any],
    pyfunc: Any,
    otypes: Any = None,
    doc: Any = None,
    excluded: Any = None,
    cache: Any = False,
    signature: Any = None,
) -> Any:
    """The parameters after the first two are those of `np.vectorize`."""
    if signature is not None:
        raise refusal("np.vectorize is traced for scalars")
    given: dict[Any, Any] = dict([*enumerate(args), *kwargs.items()])
    keys = [key for key in given if key not in (excluded or ())]
    arrays = np.broadcast_arrays(*(lift(given[key]) for key in keys))
    batches = [reshaped(x, (-1,)) for x in arrays]

    def body(*elements: Any) -> Sequence[Any]:
        own = {**given, **dict(zip(keys, elements, strict=True))}
        returned = pyfunc(*(own[n] for n in range(len(args))), **{name: own[name] for name in kwargs})
        return returned if type(returned) is tuple else [returned]

    # NumPy finds the dtypes by a call on its own scalars, and then passes Python's.
    reach = [pyfunc, args, kwargs]
    dtypes = otypes or [y.dtype for y in _mapped(body, batches, reach, needs_steady_types=True)]
    results = _mapped(
        lambda *own: body(*map(as_python_number, own)), batches, reach, needs_steady_types=False
    )
    if any(
        y.ndim != 1 or not np.can_cast(y.dtype, dtype, "same_kind")
        for y, dtype in zip(results, dtypes, strict=True)
    ):
        raise refusal("np.vectorize is traced for results that are scalars, of the kinds that are asked for")
    found = tuple(
        lift(reshaped(cast(y, dtype), arrays[0].shape)) for y, dtype in zip(results, dtypes, strict=True)
    )
    return found if len(found) > 1 else found[0]
