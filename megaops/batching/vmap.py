"""Traces a function on one element of its arguments, and records it for all of them."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from megaops.autodiff.cotangents import retyped
from megaops.autodiff.nesting import is_numeric, plain_array_of, refill
from megaops.batching.axes import Axes, axes_of_leaves
from megaops.capture.control.mapping import ElementTrace
from megaops.capture.control.rows import with_lists, with_rows
from megaops.core import Dim, placeholder
from megaops.static.function import StaticFunction
from megaops.static.transformed import Transformed, innermost, level_of, remembered
from megaops.trace.array import Traced, assign, lengths_of, lift, require, reshaped, variable_of, wrap
from megaops.trace.numbers import as_python_number
from megaops.trace.opaque import is_opaque
from megaops.trace.recorder import current_recorder
from megaops.trace.refusals import refusal


class _Leaf(NamedTuple):
    label: str
    value: Any
    axis: int | None


_KEYWORD = "keyword argument"


def _way_out(label: str) -> str:
    prefix = "keywords are always mapped, so pass it by position and " if label.startswith(_KEYWORD) else ""
    return f"{prefix}give it None in in_axes"


def _moved(x: Any, source: int, destination: int) -> Any:
    return x if source == destination else np.moveaxis(x, source, destination)


def _is_array(leaf: Any) -> bool:
    return is_numeric(leaf) or (is_opaque(leaf) and hasattr(leaf.__class__, "__array__"))


def _batch_of(leaf: _Leaf) -> Traced:
    """With its batch's axis first."""
    label, value, axis = leaf
    if not _is_array(value):
        raise ValueError(f"{label} is a {value.__class__.__name__} and cannot be mapped; {_way_out(label)}")
    x = plain_array_of(value, label) if is_opaque(value) else lift(value)
    if axis is None or not -x.ndim <= axis < x.ndim:
        raise ValueError(
            f"{label} has shape {lengths_of(x)}, so it cannot be mapped along axis {axis}; "
            f"{_way_out(label)}, or another axis"
        )
    return _moved(x, axis, 0)


def _of_one_size(mapped: Sequence[_Leaf], batches: Sequence[Traced]) -> list[Traced]:
    sizes = [lengths_of(x)[0] for x in batches]
    first = min(range(len(sizes)), key=lambda n: isinstance(sizes[n], Dim))
    found = []
    for leaf, x, size in zip(mapped, batches, sizes, strict=True):
        if size != sizes[first] and not isinstance(size, Dim):
            raise ValueError(
                f"the batch sizes differ: {mapped[first].label} has {sizes[first]} along axis "
                f"{mapped[first].axis}, and {leaf.label} has {size} along axis {leaf.axis}"
            )
        if size != sizes[first]:
            count, message = (
                batches[first].shape[0],
                f"the batch sizes of {mapped[first].label} and {leaf.label} differ",
            )
            own = as_python_number(require(x.shape[0], x.shape[0] == count, ValueError, message))
            like = current_recorder().new_variable(placeholder((sizes[first], *lengths_of(x)[1:]), x.dtype))
            x = retyped(reshaped(x, [own, *x.shape[1:]]), wrap(like))
        found.append(x)
    return found


class _Mapped(Transformed):
    def __init__(self, function: Any, in_axes: Axes, out_axes: Axes) -> None:
        super().__init__("vmap", function)
        self._in_axes, self._out_axes = in_axes, out_axes
        # Binding to it would have defaults mapped, and keywords counted in `in_axes`.
        self._signature = vars(self).pop("__signature__", None)

    def __reduce__(self) -> Any:
        return _from_pickle, (self.__wrapped__, self._in_axes.tree, self._out_axes.tree)

    def _labels(self, count: int) -> list[str]:
        """For the positional arguments."""
        code = getattr(innermost(self.__wrapped__), "__code__", None)
        if self._signature is not None:
            parameters = self._signature.parameters.values()
            names = [x.name for x in parameters if x.kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD]
        else:
            names = [*code.co_varnames[: code.co_argcount]] if code else []
        return [f"argument `{names[n]}`" if n < len(names) else f"argument {n}" for n in range(count)]

    def _leaves(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[list[_Leaf]]:
        """Of each argument. One that is not mapped at all is a single leaf."""
        axes, labels = self._in_axes.tree, self._labels(len(args))
        if not isinstance(axes, (tuple, list)):
            axes = [axes] * len(args)
        elif len(axes) != len(args):
            missing = f": there is none for {labels[len(axes)]}" if len(axes) < len(args) else ""
            raise ValueError(
                f"in_axes has {len(axes)} entries, for {len(args)} positional arguments{missing}"
            )
        given = [
            *zip(labels, args, axes, strict=True),
            *((f"{_KEYWORD} `{name}`", x, 0) for name, x in kwargs.items()),
        ]
        return [
            [_Leaf(label, value, None)]
            if own is None
            else [
                _Leaf(name, x, None if x is None else axis)
                for name, x, axis in axes_of_leaves("in_axes", own, value, label)
            ]
            for label, value, own in given
        ]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if current_recorder().environment.is_lazy:
            raise refusal("vmap cannot be used with Dask arrays; call it through map_blocks")
        given = [*map(with_rows, (*args, *kwargs.values()))]
        function = self._stand_in()
        arguments = self._leaves(given[: len(args)], dict(zip(kwargs, given[len(args) :], strict=True)))
        mapped = [leaf for leaf in itertools.chain(*arguments) if leaf.axis is not None]
        if not mapped:
            raise ValueError("vmap needs an array to map over, but in_axes gives no argument an axis")
        batches = [*map(_batch_of, mapped)]
        with ElementTrace(_of_one_size(mapped, batches), [function, *args, *kwargs.values()]) as trace:
            elements = iter(trace.elements)
            passed = [
                with_lists(
                    refill(rows, [leaf.value if leaf.axis is None else next(elements) for leaf in own])
                )
                if any(leaf.axis is not None for leaf in own)
                else value
                for value, rows, own in zip((*args, *kwargs.values()), given, arguments, strict=True)
            ]
            returned = function(*passed[: len(args)], **dict(zip(kwargs, passed[len(args) :], strict=True)))
            returned = with_rows(returned)
            results = [
                *itertools.starmap(
                    _Leaf, axes_of_leaves("out_axes", self._out_axes.tree, returned, "the result")
                )
            ]
            for label, value, axis in results:
                if axis is not None and value is not None and not _is_array(value):
                    raise TypeError(f"{label} is a {value.__class__.__name__}, which vmap cannot stack")
            outputs = {n: variable_of(lift(y.value)) for n, y in enumerate(results) if _is_array(y.value)}
            written = {n: variable_of(x) for n, x in enumerate(trace.elements) if x._storage.written}
        if trace.changed:
            raise refusal(
                f"a mapped function cannot change {trace.changed}; return the new value, or use a loop"
            )
        for n in written:
            memory = batches[n]._storage
            is_read = any(
                getattr(memory.variable, "number", None) in step.inputs for step in trace.region.steps
            )
            if is_read or sum(x._storage is memory for x in batches) > 1:
                raise refusal(
                    f"{mapped[n].label} is written to, and shares memory with another array; pass a copy"
                )
        batching = trace.batching()
        batching.record([*outputs.values(), *written.values()])
        for n, contents in written.items():
            assign(batches[n], retyped(wrap(batching.batch_of(contents)), batches[n]))

        def stacked(position: int, label: str, value: Any, axis: int | None) -> Any:
            if position not in outputs:
                return value
            y = outputs[position]
            if axis is None:
                if batching.varies(y):
                    raise ValueError(
                        f"out_axes is None for {label}, but that differs from element to element"
                    )
                return wrap(y)
            if not -y.node.ndim - 1 <= axis <= y.node.ndim:
                raise ValueError(
                    f"{label} has shape {y.node.shape}, so out_axes cannot put the batch at axis {axis}"
                )
            return _moved(wrap(batching.batch_of(y)), 0, axis)

        return with_lists(refill(returned, [stacked(n, *leaf) for n, leaf in enumerate(results)]))


def _from_pickle(function: Any, in_axes: Any, out_axes: Any) -> _Mapped:
    return _Mapped(function, Axes("in_axes", in_axes), Axes("out_axes", out_axes))


def _make(function: Any, in_axes: Axes, out_axes: Axes) -> StaticFunction:
    return StaticFunction(_Mapped(function, in_axes, out_axes), None, level_of(function))


def vmap(fn: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> StaticFunction:
    """The function that applies `fn` along an axis of its arguments, and stacks the results.

    `in_axes` is that axis, or a tuple with one for each positional argument. None stands for an argument
    that all elements share. `out_axes` is where the batch goes in the results. Both may be nested as the
    values are. Keyword arguments are mapped along their first axis.
    """
    if not callable(fn):
        raise TypeError(f"expected a function or an op to map, not {type(fn).__name__}")
    if isinstance(in_axes, dict):
        raise TypeError("in_axes must be an int, None, or a tuple with an entry for each positional argument")
    return remembered(_make, fn, Axes("in_axes", in_axes), Axes("out_axes", out_axes))
