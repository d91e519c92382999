"""Reading and writing `x[key]`.

A key is first parsed into one entry for each axis. Slices, integers and None make a `_Region`, which is a
view. Index arrays gather and scatter, and a mask stands for the index arrays of its true elements.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from megaops._opdef import (
    AddAxis,
    IndexingMultiAxisVec,
    IndexingSetMultiAxisVec,
    Nonzero,
    OpDef,
    RemoveAxis,
    SetSubtensor,
    Subtensor,
    UfuncAt,
    Where,
)
from megaops.core import Shape, unify
from megaops.core.dims import is_concrete
from megaops.numpy_api.dispatch import UFUNC_METHODS, run_now
from megaops.trace.array import (
    ANY_ORDER,
    CONTIGUOUS,
    IN_C_ORDER,
    Storage,
    Traced,
    View,
    Views,
    apply,
    as_length,
    assign,
    cast,
    holds_traced,
    is_python_number,
    known_array,
    layout_like,
    lengths_of,
    lift,
    note_write,
    require,
    reshaped,
    variable_of,
    view_of,
    wrap,
)
from megaops.trace.concrete import made_real, traced_in, with_arrays
from megaops.trace.recorder import current_recorder
from megaops.trace.refusals import refusal
from megaops.trace.scopes import Variable

Items = tuple[tuple[int, bool, bool, bool, bool], ...]

_WHOLE = slice(None)
_BAD_INDEX = "an index must be an integer, a slice, `...`, None, or an integer or boolean array, not {}"
# Their result in a narrow integer dtype is the same whether the operands or the result are narrowed.
_MODULAR = (np.add, np.subtract, np.multiply, np.bitwise_and, np.bitwise_or, np.bitwise_xor)


def _bound(value: Any) -> int | Variable | None:
    if value is None or type(value) is int:
        return value
    if type(value) is Traced and not is_python_number(value) and known_array(value) is None:
        if value.dtype.kind not in "iu" or lengths_of(value):
            raise TypeError(f"a slice's bounds must be integers or None, not {value!r}")
        return variable_of(value)
    length = as_length(value)
    return variable_of(length) if type(length) is Traced else length


def _entry(item: Any) -> Any:
    """None, Ellipsis, a slice, an int, the Variable of an integer scalar, or a traced array."""
    kind = type(item)
    if kind is int or item is None or item is Ellipsis:
        return item
    if kind is slice:
        return slice(_bound(item.start), _bound(item.stop), _bound(item.step))
    if kind is Traced:
        if item._kind is not np.ndarray and item.dtype.kind in "iu":
            return variable_of(item)
    elif not holds_traced(item):
        if not isinstance(item, (bool, np.bool_, np.ndarray)) and hasattr(kind, "__index__"):
            return operator.index(item)
        array = np.asarray(item)
        item = array.astype(np.intp) if array.size == 0 and array is not item else array
        if item.dtype.kind not in "biu":
            raise IndexError(_BAD_INDEX.format(item.dtype))
    item = lift(item)
    if item.dtype.kind not in "biu":
        raise IndexError(_BAD_INDEX.format(item.dtype))
    return item


def _is_mask(entry: Any) -> bool:
    return type(entry) is Traced and entry.dtype == bool


def _parse(x: Traced, key: Any) -> tuple[list[Any], int | None]:
    """Entries that cover every axis, and where among them the Ellipsis was."""
    entries, ellipsis, rank, used = [], None, len(lengths_of(x)), 0
    for item in key if isinstance(key, tuple) else (key,):
        entry = _entry(item)
        if entry is not Ellipsis:
            entries.append(entry)
            used += entry.ndim if _is_mask(entry) else entry is not None
        elif ellipsis is None:
            ellipsis = len(entries)
        else:
            raise IndexError("an index can only have a single ellipsis ('...')")
    if used > rank:
        raise IndexError(f"too many indices: the array has rank {rank}, but {used} were given")
    position = len(entries) if ellipsis is None else ellipsis
    entries[position:position] = [_WHOLE] * (rank - used)
    return entries, ellipsis


def _items_and_bounds(entries: Sequence[Any]) -> tuple[Items, list[Any]]:
    """How the indexing ops take these entries, none of which is None or a mask."""
    items, bounds = [], []
    for axis, entry in enumerate(entries):
        if type(entry) is not slice:
            items.append((axis, False, False, False, True))
            bounds.append(entry)
        elif entry != _WHOLE:
            start, stop, step = entry.start, entry.stop, entry.step
            items.append((axis, start is not None, stop is not None, step is not None, False))
            bounds += [bound for bound in (start, stop, step) if bound is not None]
    return tuple(items), bounds


@functools.lru_cache(maxsize=1024)
def _indexing_op(op_type: Any, items: Items) -> OpDef:
    return op_type(items=list(items))


def _emit(op: OpDef, *operands: Any) -> Traced:
    variables = [x if type(x) is Variable else variable_of(x) for x in operands]
    return wrap(current_recorder().emit(op, variables)[0])


def _add_axes(x: Traced, axes: Sequence[int]) -> Traced:
    return apply(AddAxis(list(axes)), x) if axes else x


def _remove_axes(x: Traced, axes: Sequence[int]) -> Traced:
    return apply(RemoveAxis(list(reversed(axes))), x) if axes else x


class _Region(NamedTuple):
    """What a key without index arrays selects."""

    items: Items
    bounds: list[int | Variable]
    new_axes: list[int]
    # If they are known: what it has of each axis of its base, and how long that is.
    places: tuple[range | int, ...] | None = None
    lengths: Shape = ()

    @staticmethod
    def of(entries: list[Any]) -> _Region:
        if None not in entries:
            return _Region(*_items_and_bounds(entries), [])
        kept = [entry for entry in entries if entry is None or type(entry) is slice]
        new_axes = [axis for axis, entry in enumerate(kept) if entry is None]
        return _Region(*_items_and_bounds([entry for entry in entries if entry is not None]), new_axes)

    def read(self, base: Traced) -> Traced:
        if self.items:
            base = _emit(_indexing_op(Subtensor, self.items), base, *self.bounds)
        return _add_axes(base, self.new_axes)

    def write(self, base: Traced, contents: Any) -> Traced:
        contents = _remove_axes(contents, self.new_axes)
        return _emit(_indexing_op(SetSubtensor, self.items), base, contents, *self.bounds)


def _layout_of_region(x: Traced, entries: list[Any]) -> int:
    if x._layout != CONTIGUOUS:
        return x._layout
    sliced = False
    for entry in entries:
        if type(entry) is slice:
            if entry != _WHOLE and (sliced or entry.step not in (None, 1)):
                return IN_C_ORDER
            sliced = True
        elif sliced and entry is not None:
            return IN_C_ORDER
    return CONTIGUOUS


def runtime_view(x: Traced, view: View, layout: int) -> Traced:
    """As `view_of`, for a view that depends on a traced value and so is not known even if `x` is."""
    storage = x._storage
    if known_array(x) is not None:
        assert storage.known is not None
        if storage.known.flags.writeable:
            storage.forget_contents()
        else:
            x, view = Traced(Storage(variable_of(x))), View(view.read)
    return view_of(x, view, np.asarray, layout)


def _as_entry(place: range | int, length: int) -> slice | int:
    if isinstance(place, int):
        return place
    if place == range(length) or not place:
        return slice(None if place == range(length) else 0)
    return slice(place.start, place.stop if place.stop >= 0 else None, place.step)


def _link_for(x: Traced, entries: list[Any]) -> tuple[_Region, Views | None]:
    """The region, and the chain that it goes on. A slice of a slice replaces it, so chains stay short."""
    region, lengths = _Region.of(entries), lengths_of(x)
    if region.new_axes or Variable in map(type, region.bounds) or not is_concrete(lengths):
        return region, x._views
    outer: Sequence[range | int] = [*map(range, lengths)]
    chain, remaining = x._views, iter(entries)
    last = getattr(chain.last.read, "__self__", None) if chain else None
    if chain and type(last) is _Region and last.places is not None:
        chain, outer, lengths = chain.earlier, last.places, last.lengths
    try:
        places = tuple(place[next(remaining)] if type(place) is range else place for place in outer)
    except (IndexError, ValueError):
        return region, x._views  # the op has the words for it
    if chain is not x._views:
        region = _Region.of([*map(_as_entry, places, lengths)])
    return region._replace(places=places, lengths=lengths), chain


def _region_view(x: Traced, entries: list[Any]) -> Traced:
    region = _Region.of(entries)
    view, layout = View(region.read, region.write), _layout_of_region(x, entries)
    if Variable in map(type, region.bounds):
        return runtime_view(x, view, layout)
    result = view_of(x, view, lambda known: known[(*entries, ...)], layout)
    link, earlier = _link_for(x, entries)
    result._views = Views(earlier, View(link.read, link.write))
    return result


def _fitted_mask(mask: Traced, x: Traced, axis: int) -> Traced:
    """`mask`, checked against the axes of `x` that it covers. Open lengths are checked in each call."""
    shape, wanted = lengths_of(mask), lengths_of(x)[axis : axis + mask.ndim]
    if unify(shape, wanted) is None:
        raise IndexError(f"a boolean index of shape {shape} does not match the indexed lengths {wanted}")
    return mask if shape == wanted else reshaped(mask, x.shape[axis : axis + mask.ndim])


def true_positions(mask: Traced) -> tuple[Traced, ...]:
    """As `np.nonzero`, for a bool array with at least one axis."""
    if known_array(mask) is not None:
        return run_now(np.nonzero, (mask,), {})
    rest, positions = apply(Nonzero(), mask), []
    for length in mask.shape[:0:-1]:
        rest, whole = rest // length, rest
        positions.append(whole - rest * length)
    return (rest, *reversed(positions))


class _Picks(NamedTuple):
    """What a key with index arrays selects, from the array with `new_axes` added."""

    items: Items
    bounds: list[Any]
    new_axes: list[int]
    layout: int

    @staticmethod
    def of(x: Traced, entries: list[Any], ellipsis: int | None) -> _Picks:
        indices = [i for i, entry in enumerate(entries) if entry is not None and type(entry) is not slice]
        adjacent = indices[-1] - indices[0] == len(indices) - 1
        plain: list[Any] = []
        new_axes: list[int] = []
        if adjacent and ellipsis is not None and 0 < indices[0] < ellipsis <= indices[-1]:
            # Even an empty Ellipsis parts the indices, so that their axes come first. So does one more index.
            plain, new_axes, adjacent = [0], [0], False
        for entry in entries:
            if entry is None or (_is_mask(entry) and not entry.ndim):
                new_axes.append(len(plain))
                plain += [_WHOLE] if entry is None else true_positions(get_item(entry, None))
            elif _is_mask(entry):
                plain += true_positions(_fitted_mask(entry, x, len(plain) - len(new_axes)))
            else:
                plain.append(entry)
        # NumPy puts the indices' axes first in memory, wherever they are in the shape.
        layout = ANY_ORDER if adjacent and indices[0] else layout_like([x, *plain])
        return _Picks(*_items_and_bounds(plain), new_axes, layout)

    def write(self, op: OpDef, x: Traced, value: Any) -> Traced:
        return _remove_axes(_emit(op, _add_axes(x, self.new_axes), value, *self.bounds), self.new_axes)


def _with_flat_mask(x: Traced, entries: list[Any]) -> tuple[Traced, list[Any]]:
    """A mask of several axes picks from those made one, so that positions need no dividing up."""
    place = next((i for i, entry in enumerate(entries) if entry is None or _is_mask(entry)), 0)
    mask = entries[place]
    if not _is_mask(mask) or mask.ndim < 2 or known_array(mask) is not None:
        return x, entries
    size = functools.reduce(operator.mul, x.shape[place : place + mask.ndim])
    flat = reshaped(_fitted_mask(mask, x, place), (size,))
    rows = reshaped(x, (*x.shape[:place], size, *x.shape[place + mask.ndim :]))
    rows._layout = x._layout
    return rows, [*entries[:place], flat, *entries[place + 1 :]]


def all_known(*values: Any) -> bool:
    return all(known_array(x) is not None for x in traced_in(values))


def get_item(x: Traced, key: Any) -> Any:
    if x._kind is not np.ndarray:
        if is_python_number(x):
            raise TypeError(f"'{x._kind.__name__}' object is not subscriptable")
        x = lift(x)
    key = with_arrays(key)
    entries, ellipsis = _parse(x, key)
    kinds = set(map(type, entries))
    if Traced not in kinds and (ellipsis is not None or slice in kinds or None in entries):
        return _region_view(x, entries)
    if all_known(x, key):
        return run_now(operator.getitem, (x, key), {})
    if Traced not in kinds:
        return _Region.of(entries).read(x) if entries else wrap(variable_of(x))
    x, entries = _with_flat_mask(x, entries)
    items, bounds, new_axes, layout = _Picks.of(x, entries, ellipsis)
    result = _emit(_indexing_op(IndexingMultiAxisVec, items), _add_axes(x, new_axes), *bounds)
    result._layout = layout if result.ndim > 1 else CONTIGUOUS
    return result if ellipsis is None else lift(result)


def assignable(value: Any, dtype: Any) -> Any:
    """`value` as an operand to store in an array of `dtype`. It raises where NumPy's conversion would."""
    if type(value) is Traced:
        if value._kind is complex and dtype.kind in "iuf":
            raise TypeError(f"a Python complex cannot be stored in an array of {dtype}")
        return value
    if holds_traced(value):
        return lift(value)
    return value if type(value) is np.ndarray and value.dtype.kind in "biufc" else np.array(value, dtype)


def _checked_to_fit(value: Any, dtype: np.dtype[Any], is_basic: bool) -> Any:
    """NumPy stores some scalars by way of a Python int, which must fit. Those it would cast, wrap."""
    if type(value) is not Traced or value._kind is np.ndarray or dtype.kind not in "iu":
        return value
    is_checked = value._kind is float or (value._kind is np.generic and is_basic and dtype.kind == "i")
    if not is_checked or value.dtype.kind == "c" or np.can_cast(value.dtype, dtype):
        return value
    limits, message = np.iinfo(dtype), f"a value is out of bounds for {dtype}"
    if value.dtype.kind != "f":
        return require(value, (value >= limits.min) & (value <= limits.max), OverflowError, message)
    x = cast(value, np.float64)
    x = require(x, x == x, ValueError, "cannot convert float NaN to integer")
    above = x >= float(limits.min) if dtype == np.int64 else x > limits.min - 1.0
    return require(x, above & (x < limits.max + 1.0), OverflowError, message)


def _is_view_of(value: Any, x: Traced, entries: list[Any]) -> bool:
    if type(value) is not Traced or value._storage is not x._storage or value._views is None:
        return False
    link, earlier = _link_for(x, entries)
    return getattr(value._views.last.read, "__self__", None) == link and value._views.earlier is earlier


def _set_by_choosing(x: Traced, entries: list[Any], value: Any) -> bool:
    """Writes through a traced mask without counting its true elements, if the value is alike for them all."""
    arrays = [i for i, entry in enumerate(entries) if type(entry) is Traced]
    place, mask = arrays[0], entries[arrays[0]]
    if len(arrays) > 1 or not _is_mask(mask) or known_array(mask) is not None:
        return False
    kept = [entry is None or type(entry) is slice for entry in entries]
    before, after = sum(kept[:place]), sum(kept[place:])
    shape = variable_of(value).node.shape
    if len(shape) > after:
        if shape[-after - 1] != 1 or before + after != len(entries) - 1:
            return False
        axis = len(shape) - after - 1
        value = _add_axes(_remove_axes(value, [axis]), [axis] * mask.ndim)
    region = _region_view(x, [*entries[:place], *[_WHOLE] * mask.ndim, *entries[place + 1 :]])
    mask = _add_axes(_fitted_mask(mask, region, before), [mask.ndim] * after)
    set_item(region, ..., apply(Where(), mask, cast(value, x.dtype), region))
    return True


def set_item(x: Traced, key: Any, value: Any) -> None:
    note_write(x)
    key, value = with_arrays(key), with_arrays(value)
    if all_known(x, key, value):
        current_recorder().spend(1)
        made_real(x)[made_real(key)] = made_real(value)
        return
    entries, ellipsis = _parse(x, key)
    value = _checked_to_fit(assignable(value, x.dtype), x.dtype, is_basic=Traced not in map(type, entries))
    if Traced not in map(type, entries):
        region = _Region.of(entries)
        # Python ends `x[a:b] += y` by assigning the view to itself.
        if _is_view_of(value, x, entries):
            return
        if region.new_axes:
            set_item(_region_view(x, entries), ..., value)
        else:
            assign(x, region.write(x, value))
    elif not _set_by_choosing(x, entries, value):
        rows, entries = _with_flat_mask(x, entries)
        picks = _Picks.of(rows, entries, ellipsis)
        written = picks.write(_indexing_op(IndexingSetMultiAxisVec, picks.items), rows, value)
        assign(x, written if rows is x else reshaped(written, x.shape))


def destination(x: Any, name: str) -> Traced:
    """`x`, which the function called `name` is about to write to."""
    if type(x) is not Traced and isinstance(x, np.ndarray):
        raise refusal(
            f"{name} cannot write a traced value into this array, which comes from an installed library; "
            "make a copy of it with np.array first"
        )
    if type(x) is not Traced or x._kind is not np.ndarray:
        raise TypeError(f"{name} must be given an array to write to, not {x.__class__.__name__}")
    note_write(x)
    return x


def ufunc_at(ufunc: np.ufunc, a: Any, indices: Any, b: Any = None) -> None:
    name = f"{ufunc.__name__}.at"
    a = destination(a, name)
    if ufunc.nin != 2 or ufunc.nout != 1:
        raise refusal(f"{name} cannot be traced, as it is not a binary ufunc; assign to the elements instead")
    if b is None:
        raise ValueError(f"{name} needs a second operand")
    fits = type(b) is int and a.dtype.kind in "iu" and np.iinfo(a.dtype).min <= b <= np.iinfo(a.dtype).max
    b = lift(b)
    loop = ufunc.resolve_dtypes((a.dtype, b.dtype, None))
    # NumPy rounds or wraps after each value, so the work is done in the array's own dtype, if that comes to
    # the same.
    is_alike = (
        (a.dtype.kind in "iu" and b.dtype.kind in "iu" and loop[2].kind in "iu" and ufunc in _MODULAR)
        or (fits and ufunc in (*_MODULAR, np.maximum, np.minimum))
        or (len(set(loop)) == 1 and (loop[2] == a.dtype or loop[2].kind == a.dtype.kind in "fc"))
    )
    if not is_alike:
        raise refusal(f"{name} cannot be traced with {b.dtype} values for an array of {a.dtype}; cast them")
    entries, ellipsis = _parse(a, indices)
    if Traced in map(type, entries):
        picks = _Picks.of(a, entries, ellipsis)
    else:
        a, picks = _region_view(a, entries), _Picks((), [], [], CONTIGUOUS)
    op = UfuncAt(ufunc, list(picks.items))
    assign(a, picks.write(op, a, cast(b, a.dtype)))


UFUNC_METHODS["at"] = ufunc_at
