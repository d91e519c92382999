"""The traced array. It behaves like an ndarray, a NumPy scalar or a Python number, and records ops.

The graph has no mutation, so aliasing lives here. Arrays that share memory share a `Storage`, which
holds the variable with its latest contents, and each has its own chain of views. Reading replays the
chain on that variable; writing runs the chain backwards and stores a new variable.

An array that the function made from constants is *known*: it is computed by NumPy there and then, and
can steer control flow, until something traced is written into it.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from megaops._opdef import (
    Concat,
    GetVarShape,
    OpDef,
    PythonArithmetic,
    Require,
    RequireInRange,
    Reshape,
    TypeCvt,
)
from megaops.core import Dim, Length, Shape
from megaops.core.dims import is_concrete
from megaops.core.evaluate import Array
from megaops.core.node import INT64, DType
from megaops.graph.arrays import WEAK_TYPES, as_array
from megaops.trace.active import active_recorder
from megaops.trace.interface import ArrayInterface
from megaops.trace.loans import Loan
from megaops.trace.opaque import is_opaque, is_stacked
from megaops.trace.recorder import current_recorder
from megaops.trace.refusals import escaped, refusal, refuse_lazy
from megaops.trace.scopes import Variable

if TYPE_CHECKING:
    from megaops.trace.guarded_number import GuardedNumber

# What is known of how NumPy would lay an array out, which decides whether its reshape is a view.
CONTIGUOUS, IN_C_ORDER, ANY_ORDER = range(3)


class View(NamedTuple):
    """`read(base)` gives the view's contents, and `write(base, contents)` the base's new ones."""

    read: Callable[[Traced], Traced]
    write: Callable[[Traced, Traced], Traced] | None = None


class Views:
    """A chain of views, as its last link and the chain before that, which other arrays may share."""

    __slots__ = ("earlier", "last")

    def __init__(self, earlier: Views | None, last: View) -> None:
        self.earlier, self.last = earlier, last


def listed(views: Views | None) -> list[View]:
    links = []
    while views is not None:
        links.append(views.last)
        views = views.earlier
    return links[::-1]


class Storage:
    __slots__ = (
        "assumes_layout",
        "borrowed",
        "is_chosen",
        "is_listed",
        "known",
        "may_alias",
        "problem",
        "recorder",
        "refusal_to_write",
        "scope",
        "variable",
        "written",
    )

    def __init__(self, variable: Variable | None, known: Array | None = None) -> None:
        self.recorder = current_recorder()
        self.scope = self.recorder.current_scope
        self.variable, self.known = variable, known
        self.written = False
        # Whether a reshape of it was taken for a view because the inputs are C-contiguous.
        self.assumes_layout = False
        self.refusal_to_write: str | None = None
        # Memories that NumPy may or may not share, in one list for them all that includes this one.
        self.may_alias: list[Storage] | None = None
        # Why this one can no longer be read, or the loan by which it must be.
        self.problem: str | Loan | None = None
        # If it stands for one of some other memories: that loan, and its position there.
        self.borrowed: tuple[Loan, int] | None = None
        # Whether a copy of it stands for it in a growing list.
        self.is_listed = False
        # Whether only a run can tell which array it is, as after a branch.
        self.is_chosen = False

    @property
    def family(self) -> list[Storage]:
        """Itself, and those that it may share memory with and that can still be read."""
        return [x for x in self.may_alias or [self] if x is self or not isinstance(x.problem, str)]

    @property
    def may_be_written(self) -> bool:
        return self.written or (
            self.problem.is_written if isinstance(self.problem, Loan) else bool(self.problem)
        )

    def forget_contents(self) -> None:
        """From now on only the graph knows them."""
        if self.known is not None:
            recorder, scope = self.recorder, self.scope
            while not scope.is_open and scope.parent is not None:
                scope = scope.parent
            inner, recorder.current_scope = recorder.current_scope, scope
            self.variable, self.known = recorder.constant(self.known), None
            recorder.current_scope = inner


class Traced(ArrayInterface):
    """`kind` is what the real value's type would be: ndarray, np.generic, or bool, int, float or complex."""

    __slots__ = ("_cached", "_kind", "_known", "_layout", "_number", "_scope", "_storage", "_views")
    __array_priority__ = 1000.0

    def __init__(self, storage: Storage, kind: type = np.ndarray, layout: int = CONTIGUOUS) -> None:
        self._storage, self._kind, self._layout = storage, kind, layout
        self._views: Views | None = None
        # For a view, where it was taken.
        self._scope = storage.scope
        self._known = storage.known
        # What the contents were last read from, and the variable that this gave.
        self._cached: tuple[Any, Variable] | None = None
        # For a number that comes from outside: its value now, and how to guard on it.
        self._number: GuardedNumber | None = None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance` and `np.isscalar` answer as for the real value."""
        if self._storage.recorder is not active_recorder():
            return Traced
        return self.dtype.type if self._kind is np.generic else self._kind

    @property
    def dtype(self) -> DType:
        known = known_array(self)
        return variable_of(self).node.dtype if known is None else known.dtype

    @property
    def ndim(self) -> int:
        return len(lengths_of(self))

    @property
    def shape(self) -> tuple[Any, ...]:
        """An open length is a traced Python int."""
        lengths = lengths_of(self)
        if is_concrete(lengths):
            return lengths
        return tuple(_open_length(self, axis) if isinstance(n, Dim) else n for axis, n in enumerate(lengths))

    @property
    def _is_open_length(self) -> bool:
        return self._kind is int and self._number is None and known_array(self) is None

    def __len__(self) -> int:
        if not lengths_of(self):
            raise TypeError("len() of unsized object")
        return operator.index(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        if not lengths_of(self):
            raise TypeError("iteration over a 0-d array")
        return (self[position] for position in range(len(self)))

    @property
    def _rows(self) -> list[Any]:
        """What a sequence pattern sees. Without this attribute, the pattern does not match."""
        if self._kind is not np.ndarray:
            raise AttributeError("_rows")
        return list(self)

    @property
    def __array_namespace__(self) -> Any:
        if not hasattr(self.__class__, "__array_namespace__"):
            raise AttributeError("__array_namespace__")

        def namespace(*, api_version: str | None = None) -> Any:
            real = np.empty(0).__array_namespace__(api_version=api_version)  # type: ignore[arg-type]
            return current_recorder().environment.wrap_constant(real)

        return namespace

    def __repr__(self) -> str:
        if self._storage.recorder is not active_recorder():
            return "<traced value of a finished trace>"
        known = known_array(self)
        return f"<traced {self.dtype}{list(lengths_of(self))}>" if known is None else repr(known)


def _open_length(x: Traced, axis: int) -> Traced | int:
    recorder, dim = current_recorder(), lengths_of(x)[axis]
    guarded = recorder.guarded_lengths.of_length(dim) if recorder.guarded_lengths else None
    if isinstance(guarded, int):
        return guarded
    measure = (recorder.measures or {}).get(dim)
    if measure is not None and measure[0].scope.is_open:
        x, axis = wrap(measure[0]), measure[1]
    if GetVarShape(axis) == GetVarShape():  # to that op, this number means every axis
        axis -= x.ndim
    length = apply(PythonArithmetic(np.positive), reshaped(apply(GetVarShape(axis), x), ()))
    length._kind = int
    if guarded is not None:
        recorder.guarded_lengths.of_variables[variable_of(length).number] = guarded
    return length


def is_python_number(x: Any) -> bool:
    return (x._kind if type(x) is Traced else type(x)) in (bool, int, float, complex)


def known_array(x: Traced) -> Array | None:
    storage = x._storage
    if storage.recorder is not active_recorder():
        raise escaped()
    if storage.problem:
        if isinstance(storage.problem, str):
            raise refusal(storage.problem)
        storage.problem.refresh(storage)
    return None if storage.known is None else x._known


def lengths_of(x: Traced) -> Shape:
    """The shape with a `Dim` for each open length. It records nothing."""
    known = known_array(x)
    return variable_of(x).node.shape if known is None else known.shape


def variable_of(x: Any) -> Variable:
    """The variable with the contents of an array, a number or a nested list, as they are now."""
    if type(x) is not Traced:
        if type(x) in WEAK_TYPES or not holds_traced(x):
            return current_recorder().constant(x)
        x = lift(x)
    storage, known, cached = x._storage, known_array(x), x._cached
    if known is not None:
        # Any library may have been handed the real array, so only its bytes tell whether it has changed.
        frozen = not storage.known.flags.writeable  # type: ignore[union-attr]
        contents = None if frozen else known.tobytes()
        if cached is None or cached[0] != contents or not cached[1].scope.is_open:
            cached = x._cached = (contents, storage.recorder.constant(known, frozen))
        return cached[1]
    assert storage.variable is not None
    if not x._views:
        return storage.variable
    if cached is None or cached[0] is not storage.variable or not cached[1].scope.is_open:
        value = wrap(storage.variable)
        for view in listed(x._views):
            value = view.read(value)
        cached = x._cached = (storage.variable, variable_of(value))
    return cached[1]


def wrap(variable: Variable, layout: int = CONTIGUOUS) -> Traced:
    """A new array, or a scalar if it has no axes."""
    node = variable.node
    return Traced(Storage(variable), np.ndarray if node.shape else node.weak or np.generic, layout)


def wrap_known(array: Array) -> Traced:
    return Traced(Storage(None, array), np.ndarray, CONTIGUOUS if array.flags.c_contiguous else ANY_ORDER)


def layout_like(operands: Sequence[Any]) -> int:
    """NumPy lays a result out in its operands' order."""
    for x in operands:
        if type(x) is Traced:
            if x._layout == ANY_ORDER and len(lengths_of(x)) > 1:
                return ANY_ORDER
        elif type(x) is np.ndarray and x.ndim > 1 and not x.flags.c_contiguous:
            return ANY_ORDER
    return CONTIGUOUS


def apply_all(op: OpDef, *operands: Any) -> list[Traced]:
    """Records `op` on traced values, real arrays or numbers. The results have memory of their own."""
    variables = current_recorder().emit(op, [variable_of(x) for x in operands])
    layout = layout_like(operands)
    return [wrap(variable, layout) for variable in variables]


def apply(op: OpDef, *operands: Any) -> Traced:
    return apply_all(op, *operands)[0]


def holds_traced(value: Any) -> bool:
    """An opaque object counts, since its array is traced."""
    if type(value) is Traced or is_opaque(value) or is_stacked(value):
        return True
    return isinstance(value, (list, tuple)) and any(map(holds_traced, value))


def lift(value: Any) -> Traced:
    """As `np.asarray`: a traced array stays itself, and a Python number takes NumPy's default dtype."""
    if is_opaque(value):
        return current_recorder().environment.as_array(value)
    if is_stacked(value):
        return value.as_array()
    if type(value) is Traced:
        if value._kind is np.ndarray:
            return value
        return Traced(Storage(variable_of(cast(value, value.dtype))))
    if not holds_traced(value):
        refuse_lazy(value)
        return wrap_known(np.array(as_array(value)))
    items = [lift(item) for item in value]
    dtype = np.result_type(*(item.dtype for item in items))
    return apply(Concat(0), *(reshaped(cast(item, dtype), (1, *item.shape)) for item in items))


def cast(x: Any, dtype: Any) -> Traced:
    """The contents in `dtype`, never weak. It may be `x` itself."""
    if type(x) is Traced and x.dtype == dtype and not is_python_number(x):
        return x
    return apply(TypeCvt(np.dtype(dtype).newbyteorder("=")), x)


def as_length(value: Any) -> Length:
    """An int, or a traced int if it comes from an open length or keeps changing.

    Any other must have its value now.
    """
    value = open_if_changing(value)
    is_open = type(value) is Traced and value._kind is int and value._number is None
    return value if is_open else operator.index(value)


def _is_long(count: Any) -> bool:
    return bool(count >= 2)


def open_if_changing(value: Any) -> Any:
    """An int from outside that keeps changing, as one whose value the trace does not know."""
    number = value._number if type(value) is Traced and value.dtype.kind == "i" else None
    if number is None or not number.keeps_changing or number.is_specialised:
        return value
    # As for an array's lengths. Most functions have a rule of their own for a count of less.
    number.expect(_is_long, is_long := _is_long(number.value))
    if not is_long:
        return value
    current_recorder().has_opened = True
    return apply(PythonArithmetic(np.positive), value)


def shape_operand(lengths: Sequence[Any]) -> Any:
    """The int64 vector that ops take as a shape, from ints and traced ints."""
    lengths = [as_length(n) for n in lengths]
    if not holds_traced(lengths):
        return np.array(lengths, INT64)
    pieces = (
        apply(Reshape(shape=[1]), cast(n, INT64)) if type(n) is Traced else np.array([n]) for n in lengths
    )
    return apply(Concat(0), *pieces)


def reshaped(x: Any, lengths: Sequence[Any]) -> Traced:
    """A reshaped copy. One length may be -1."""
    lengths = [as_length(n) for n in lengths]
    free = [axis for axis, n in enumerate(lengths) if type(n) is int and n == -1]
    if free and free[0] == 7:
        # Reshape's axis cannot say 7, which means "none".
        rest = [n for axis, n in enumerate(lengths) if axis != 7]
        lengths[7], free = np.size(x) // int(np.prod(rest)), []
    return apply(Reshape(free[0]) if free else Reshape(), x, shape_operand(lengths))


def view_of(x: Traced, view: View, on_known: Callable[[Array], Array], layout: int) -> Traced:
    """An array that shares the memory of `x`. `on_known` takes the same view of a real array."""
    result = Traced(x._storage, np.ndarray, layout)
    result._views, result._scope = Views(x._views, view), x._storage.recorder.current_scope
    known = known_array(x)
    if known is None:
        result._cached = (x._storage.variable, variable_of(view.read(x)))
    else:
        result._known = on_known(known)
    return result


def mark_may_alias(result: Traced, source: Traced) -> Traced:
    """Says that NumPy's result may or may not be a view. After a write to one, the other is refused."""
    family = source._storage.may_alias = source._storage.may_alias or [source._storage]
    if result._storage.may_alias is not family:
        for storage in result._storage.may_alias or [result._storage]:
            storage.may_alias = family
            family.append(storage)
    return result


def check_has_identity(value: Any) -> None:
    if type(value) is Traced and value._kind is np.ndarray and value._storage.is_chosen:
        raise refusal(
            "after a compiled loop or branch, `is` and `id` cannot tell which array this is; use a flag"
        )


_AMBIGUOUS = (
    "NumPy may or may not share memory between this array and one that is written to, depending on their "
    "layout or on a branch; call .copy() on the reshaped or chosen array, or index the original"
)


def note_write(x: Traced) -> None:
    """Checks that `x` may be written to."""
    storage, known = x._storage, known_array(x)
    if x._kind is not np.ndarray:
        raise TypeError(f"'{x.__class__.__name__}' object does not support item assignment")
    if storage.refusal_to_write:
        raise refusal(storage.refusal_to_write)
    if not storage.recorder.current_scope.allows_write(storage):
        raise refusal("code that this call does not run cannot write to an array that it did not make")
    if any(view.write is None for view in listed(x._views)) or (
        known is not None and not known.flags.writeable
    ):
        raise ValueError("assignment destination is read-only")
    if storage.problem:
        raise refusal("this array may have changed places with another, so write to it by its new name")
    region = storage.recorder.region
    for other in storage.family:
        if region is not None:
            region.note_change(other)
        if other is not storage:
            if storage.recorder.environment.owns(other) or other.is_listed or other.borrowed:
                raise refusal(_AMBIGUOUS)
            other.problem = _AMBIGUOUS
    storage.written = True
    storage.recorder.needs_layout |= storage.assumes_layout


def assign(x: Traced, contents: Traced) -> None:
    """Replaces all of `x` with `contents`, which has its shape and dtype."""
    note_write(x)
    storage = x._storage
    storage.forget_contents()
    assert storage.variable is not None
    bases, views = [wrap(storage.variable)], listed(x._views)
    for view in views[:-1]:
        bases.append(view.read(bases[-1]))
    for view, base in zip(reversed(views), reversed(bases), strict=False):
        assert view.write is not None
        contents = view.write(base, contents)
    storage.variable = variable_of(contents)


def require(x: Any, ok: Any, error: type[Exception], message: str) -> Traced:
    """`x`, broadcast with `ok`. A call raises `error(message)` if any of `ok` is false."""
    op = RequireInRange(message) if error is OverflowError else Require(error is ZeroDivisionError, message)
    return apply(op, x, ok)
