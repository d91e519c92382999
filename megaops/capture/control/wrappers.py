"""Loops and branches as functions, with JAX's signatures.

They need no source, and even a short loop is rolled.

Outside a trace they are plain Python.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from megaops.capture.control.branches import bound, choose
from megaops.capture.control.lists import GrowingList
from megaops.capture.control.loops import Driver
from megaops.capture.control.sites import Site
from megaops.capture.control.turns import Turns, range_of, zip_of
from megaops.trace.active import active_recorder
from megaops.trace.array import lift
from megaops.trace.concrete import is_data
from megaops.trace.opaque import is_stacked
from megaops.trace.refusals import users_line
from megaops.trace.trees import leaves, map_leaves

_SITE = Site(0, ("carry",), ("carry",), read=("goes_on", "reached"))


def _check_callable(**functions: Any) -> None:
    for name, function in functions.items():
        if not callable(function):
            raise TypeError(f"{name} must be a function, not {function.__class__.__name__}")


def _loop(
    turns: Turns | None,
    goes_on: Callable[[Any], Any],
    step: Callable[[Any, Any], Any],
    first: Any,
    *reached: Any,
) -> Any:
    """`reached` is what `step` may change. The driver reads it from this frame, by the name in `_SITE`."""
    carry = map_leaves(lambda x: x.copy() if isinstance(x, np.ndarray) else x, first)
    driver = Driver(_SITE, (*(users_line() or ("", 0)), -1), turns, None, insists=True)
    while driver.next(goes_on(carry)):
        (carry,) = driver.values if driver.sets_names else (carry,)
        carry = step(driver.item(), bound(carry, "the carried value"))
    return bound(driver.values[0], "the carried value") if driver.sets_names else carry


def cond(
    pred: Any,
    true_fun: Callable[..., Any],
    false_fun: Callable[..., Any],
    *operands: Any,
    operand: Any = ...,
) -> Any:
    """`true_fun(*operands)` if `pred` holds, and otherwise `false_fun(*operands)`. Only that one runs."""
    _check_callable(true_fun=true_fun, false_fun=false_fun)
    if operand is not ...:
        if operands:
            raise TypeError("cond takes operands by position, or one as `operand`, but not both")
        operands = (operand,)
    choice = choose(pred, ("true_fun", "false_fun", "operands"), False)
    yes = choice.first(true_fun(*operands) if choice.takes(True) else None)
    return choice.join(yes, false_fun(*operands) if choice.takes(False) else None)


def while_loop(cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Any) -> Any:
    """Replaces a value, at first `init_val`, with `body_fun(value)` while `cond_fun(value)` holds."""
    _check_callable(cond_fun=cond_fun, body_fun=body_fun)
    return _loop(None, cond_fun, lambda _, value: body_fun(value), init_val, body_fun)


def fori_loop(
    lower: Any,
    upper: Any,
    body_fun: Callable[[Any, Any], Any],
    init_val: Any,
    *,
    unroll: int | bool | None = None,
) -> Any:
    """Replaces a value, at first `init_val`, with `body_fun(i, value)` for each `i` in `range(lower, upper)`.

    `unroll` is accepted, and has no effect.
    """
    _check_callable(body_fun=body_fun)
    return _loop(range_of(lower, upper), lambda _: True, body_fun, init_val, body_fun)


def _length_of(arrays: list[Any], length: Any) -> Any:
    if not arrays and length is None:
        raise ValueError("scan needs arrays in xs, or else a length")
    if not all(np.ndim(x) for x in arrays):
        raise ValueError("each array in xs needs an axis to scan along")
    lengths = [*([] if length is None else [length]), *(x.shape[0] for x in arrays)]
    fixed = {operator.index(n) for n in lengths if not is_data(n)} if len(lengths) > 1 else set()
    if len(fixed) > 1:
        raise ValueError(
            f"the arrays in xs, and length, must agree in their first axis, but have {sorted(fixed)}"
        )
    return zip_of([*map(range_of, lengths)], strict=True).count  # type: ignore[union-attr]


def _stacked(items: Any, reverse: bool) -> Any:
    columns: Any = items.columns() if is_stacked(items) else map(np.stack, zip(*items, strict=True))
    return [column[::-1].copy() if reverse else column for column in columns]


def scan(
    f: Callable[[Any, Any], Any],
    init: Any,
    xs: Any = None,
    length: Any = None,
    reverse: bool = False,
    unroll: int | bool = 1,
) -> tuple[Any, Any]:
    """Runs `carry, y = f(carry, x)` along the first axis of `xs`. Gives the last carry, and the `y`s stacked.

    Each may be nested. With `reverse`, it goes from the end. `unroll` is accepted, and has no effect.
    """
    _check_callable(f=f)
    as_array = np.asarray if active_recorder() is None else lift
    xs = map_leaves(lambda x: x if x is None else as_array(x), xs)
    count = _length_of([x for x in leaves(xs) if x is not None], length)
    is_empty = not is_data(count) and count <= 0
    if is_empty:  # one turn on zeros shows the types
        xs, count = map_leaves(lambda x: x if x is None else np.zeros((1, *x.shape[1:]), x.dtype), xs), 1
    rows: Any = [] if active_recorder() is None else GrowingList([])
    nesting = None

    def step(turn: Any, carry: Any) -> Any:
        nonlocal nesting
        position = count - 1 - turn if reverse else turn
        returned = f(carry, map_leaves(lambda x: x if x is None else x[position].copy(), xs))
        if not isinstance(returned, (tuple, list)) or len(returned) != 2:
            raise TypeError("scan's function must return a pair: the carry, and what to stack")
        nesting = map_leaves(lambda y: y is not None, returned[1])
        if row := tuple(np.copy(as_array(y)) for y in leaves(returned[1]) if y is not None):
            rows.append(row)
        return returned[0]

    carry = _loop(range_of(count), lambda _: True, step, init, f, rows)
    columns = iter(_stacked(rows, reverse))
    ys = map_leaves(lambda is_array: next(columns)[: 0 if is_empty else None] if is_array else None, nesting)
    return init if is_empty else carry, ys
