"""What a variable can be where paths meet.

A `Form` describes a value as a tree. Its leaves are what a graph can choose between: arrays and numbers.
Joining the forms of the paths gives one that fits them all, and that says which results the region must have.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from megaops._native import MISSING, are_alike
from megaops._opdef import Unread
from megaops.capture.values import is_exact_value, is_plain_array
from megaops.core import Dim, Length, result_type
from megaops.core.node import DType
from megaops.lowering.control import Pattern
from megaops.trace.array import (
    CONTIGUOUS,
    Storage,
    Traced,
    apply,
    cast,
    lengths_of,
    lift,
    require,
    shape_operand,
    variable_of,
    wrap,
)
from megaops.trace.guards import fits_in_a_graph
from megaops.trace.numbers import as_python_number
from megaops.trace.recorder import current_recorder
from megaops.trace.regions import Region
from megaops.trace.scopes import Variable
from megaops.trace.trees import Rebuild

_NUMBERS = (bool, int, float, complex)


class Marker:
    """What a variable holds in place of a value. `problem` says why it must not be read."""

    def __init__(self, problem: str = "") -> None:
        self.problem = problem


UNBOUND = Marker()
# No path from here reads it.
UNWANTED = Marker("it was taken to be unused")
# Of a growing list that has nothing in it.
EMPTY = Marker()


class MaybeBound(Marker):
    def __init__(self, is_bound: Any, value: Any) -> None:
        self.is_bound, self.value = is_bound, value


def _maybe_bound(parts: Sequence[Any]) -> Any:
    is_bound, value = parts
    return MaybeBound(is_bound, value) if type(is_bound) is Traced else value if is_bound else UNBOUND


@dataclasses.dataclass(frozen=True, eq=False)
class Form:
    """If `value` is set, it is the same on all paths, and valid outside the region.

    Otherwise the rest counts.
    """

    value: Any = MISSING
    # For a leaf. `kind` is as for a traced value.
    pattern: Pattern | None = None
    kind: type = np.ndarray
    layout: int = CONTIGUOUS
    # For a container: what others must have to join it, and how to make one.
    structure: Any = None
    parts: tuple[Form, ...] = ()
    rebuild: Rebuild = tuple
    # What messages call it.
    name: str = ""

    @property
    def is_fixed(self) -> bool:
        return self.value is not MISSING

    @property
    def problem(self) -> str:
        if self.is_fixed:
            return self.value.problem if type(self.value) is Marker and self.value is not UNWANTED else ""
        return next((part.problem for part in self.parts if part.problem), "")


def impossible(problem: str) -> Form:
    return Form(Marker(problem))


def leaf_form(value: Any, is_valid_outside: bool) -> Form | None:
    kind = type(value)
    if kind is Traced:
        weak = value._kind if value._kind in (int, float, complex) else None
        pattern, kind, layout = Pattern(value.dtype, weak, lengths_of(value)), value._kind, value._layout
    elif (kind in _NUMBERS and fits_in_a_graph(value)) or (
        isinstance(value, (np.generic, np.ndarray)) and is_plain_array(np.asarray(value))
    ):
        array, is_valid_outside, layout = (
            np.asarray(value),
            is_valid_outside or kind is not np.ndarray,
            CONTIGUOUS,
        )
        pattern = Pattern(array.dtype, kind if kind in (int, float, complex) else None, array.shape)
        kind = np.generic if isinstance(value, np.generic) else kind
    else:
        return None
    return Form(value if is_valid_outside else MISSING, pattern, kind, layout, name=str(pattern))


def _as_optional(form: Form) -> Form:
    if form.structure is MaybeBound:
        return form
    is_bound = form.value is not UNBOUND
    flag = Form(is_bound, Pattern(np.dtype(bool), None, ()), bool)
    return optional_form(flag, form if is_bound else Form(UNWANTED))


def optional_form(flag: Form, value: Form) -> Form:
    return Form(structure=MaybeBound, parts=(flag, value), rebuild=_maybe_bound)


def _joined_leaves(a: Form, b: Form) -> Form | None:
    assert a.pattern is not None and b.pattern is not None
    first, second = a.pattern, b.pattern
    if len(first.shape) != len(second.shape):
        return None
    if first.dtype == second.dtype and bool(first.weak) == bool(second.weak):
        dtype = first.dtype
    else:
        # A Python number takes the other's type, unless its own arithmetic could then wrap or round coarsely.
        dtype = result_type(first.placeholder(), second.placeholder())
        is_wide = dtype.kind in "ifc" and dtype.itemsize >= 4
        if not (first.weak or second.weak) or not is_wide or "b" in (first.dtype.kind, second.dtype.kind):
            return None
    current_recorder().mixed_type_count += first.dtype != second.dtype
    weak = first.weak and second.weak and type(first.weak() + second.weak())
    shape = tuple(m if m == n else None for m, n in zip(first.shape, second.shape, strict=True))
    pattern, kind = Pattern(dtype, weak, shape), weak or (a.kind if a.kind is b.kind else np.generic)
    layout = max(a.layout, b.layout)
    if not a.is_fixed and (pattern, kind, layout) == (first, a.kind, a.layout):
        return a
    return Form(MISSING, pattern, kind, layout, name=str(pattern))


def _of_any_length(form: Form) -> Form:
    if form.pattern is None:
        parts = tuple(map(_of_any_length, form.parts))
        return (
            form
            if all(x is y for x, y in zip(parts, form.parts, strict=True))
            else Form(structure=form.structure, parts=parts)
        )
    if not form.is_fixed and form.pattern.shape[0] is None:
        return form
    return Form(MISSING, form.pattern._replace(shape=(None, *form.pattern.shape[1:])))


def joined(a: Form, b: Form) -> Form:
    """It is `a` itself if that fits `b` too."""
    if a.is_fixed and (a.value is b.value or (is_exact_value(a.value) and are_alike(a.value, b.value))):
        return a
    if b.value is UNWANTED or (a.is_fixed and a.problem):
        return a
    if a.value is UNWANTED or (b.is_fixed and b.problem):
        return b
    if a.value is EMPTY or b.value is EMPTY:
        return _of_any_length(b if a.value is EMPTY else a)
    if any(form.value is UNBOUND or form.structure is MaybeBound for form in (a, b)):
        a, b = _as_optional(a), _as_optional(b)
    if a.pattern is not None and b.pattern is not None:
        if (leaf := _joined_leaves(a, b)) is not None:
            return leaf
    elif a.structure is not None and a.structure == b.structure:
        parts = tuple(map(joined, a.parts, b.parts))
        is_same = not a.is_fixed and all(x is y for x, y in zip(parts, a.parts, strict=True))
        return a if is_same else dataclasses.replace(a, value=MISSING, parts=parts)
    if a.name == b.name and (a.structure is None) != (b.structure is None):
        return impossible(f"it may be {a.name} from outside the function, or another; start from a new one")
    return impossible(f"it is {a.name} on one path and {b.name} on another; give it one type from the start")


def leaves_of(
    form: Form, value: Any, children_of: Callable[[Any], Sequence[Any]]
) -> Iterator[tuple[Form, Any]]:
    """Each leaf that is not fixed, with the part of the value that goes there."""
    if form.is_fixed:
        return
    if form.pattern is not None:
        yield form, value
        return
    if form.structure is MaybeBound and value is not UNWANTED:
        is_maybe, is_bound = type(value) is MaybeBound, value is not UNBOUND
        children = (value.is_bound, value.value) if is_maybe else (is_bound, value if is_bound else UNWANTED)
    else:
        children = [value] * len(form.parts) if type(value) is Marker else children_of(value)  # type: ignore[assignment]
    for part, child in zip(form.parts, children, strict=True):
        yield from leaves_of(part, child, children_of)


def _converted_exactly(value: Any, dtype: DType) -> Any:
    """Python would have kept a number that the other path's type cannot hold."""
    x = value if type(value) is Traced else np.asarray(value)
    if x.dtype.kind in "iu" and dtype.kind in "fc":
        limit, wide = 1 << np.finfo(dtype).nmant + 1, cast(x, np.int64)
        if type(value) is Traced or abs(int(value)) > limit:
            value = require(
                wide, (-limit <= wide) & (wide <= limit), OverflowError, f"an int does not fit in {dtype}"
            )
    elif x.dtype.kind in "fc" and np.finfo(dtype).bits < np.finfo(x.dtype).bits:
        size, limits = np.abs(x), np.finfo(dtype)
        is_huge = (float(limits.max) < size) & (size < np.inf)
        fits = ~(is_huge | ((0 < size) & (size < float(limits.tiny))))
        if type(fits) is Traced or not fits:
            value = require(lift(x), fits, OverflowError, f"a float does not fit in {dtype}")
    return cast(value, dtype) if type(value) is Traced else np.asarray(value, dtype)


def measured(length: Length | None, outside: Region | None = None) -> Any:
    """It as an int, traced or not.

    None unless an array at hand has it, and one from `outside` that region.
    """
    if not isinstance(length, Dim):
        return length
    for variable in current_recorder().variables:
        if length in variable.node.shape and variable.scope.is_open:
            if outside is None or not outside.contains(variable.scope):
                return wrap(variable).shape[variable.node.shape.index(length)]
    return None


def variable_for(leaf: Form, value: Any) -> Variable:
    """The value in the leaf's type. Where there is none, anything will do."""
    assert leaf.pattern is not None
    dtype, weak, shape = leaf.pattern
    if type(value) is Marker:
        if not shape:
            return current_recorder().constant(weak() if weak else np.zeros((), dtype))
        lengths = [0 if (found := measured(n)) is None else found for n in shape]
        return variable_of(apply(Unread(), np.zeros((), dtype), shape_operand(lengths)))
    if type(value) is bool:
        value = np.bool_(value)
    own = variable_of(value).node
    if (own.dtype, own.weak) == (dtype, weak):
        return variable_of(value)
    converted = _converted_exactly(value, dtype)
    if weak:
        return variable_of(as_python_number(converted) if type(converted) is Traced else weak(converted))
    return variable_of(converted)


def traced_for(leaf: Form, variable: Variable) -> Traced:
    storage = Storage(variable)
    storage.is_chosen = True
    return Traced(storage, leaf.kind, leaf.layout)


def built(form: Form, leaves: Iterator[Traced]) -> Any:
    if form.is_fixed:
        return form.value
    if form.pattern is not None:
        return next(leaves)
    parts = [built(part, leaves) for part in form.parts]
    return Marker(form.problem) if form.problem else form.rebuild(parts)


def changes_first_turn(start: Form, carried: Form) -> bool:
    """Whether a loop would compute something else, were it to start with its value in the carried type."""
    if carried.problem or carried.is_fixed:
        return bool(carried.problem) and not start.problem
    if start.pattern is None or carried.pattern is None:
        return (
            any(map(changes_first_turn, start.parts, carried.parts)) and start.structure == carried.structure
        )
    is_zero = type(start.value) in _NUMBERS and start.value == 0
    is_widest = carried.pattern.dtype in (np.int64, np.float64, np.complex128) and start.pattern.weak
    return start.pattern.dtype != carried.pattern.dtype and not (is_zero or is_widest)
