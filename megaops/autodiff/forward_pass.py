"""Calls a function inside a trace, and keeps the tape from some of its arguments to its results."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from megaops.autodiff.backward import Tape, differentiating
from megaops.autodiff.cotangents import fresh_variable
from megaops.autodiff.nesting import Nesting, float_leaves, plain_array_of, refill, type_of
from megaops.capture.control.rows import with_lists, with_rows
from megaops.trace.array import Storage, Traced, assign, is_python_number, lift, wrap
from megaops.trace.guarded_number import GuardedNumber
from megaops.trace.opaque import is_opaque
from megaops.trace.recorder import current_recorder
from megaops.trace.refusals import refusal
from megaops.trace.scopes import Bookmark, Variable
from megaops.trace.trees import leaves

Argnums: TypeAlias = int | tuple[int, ...]


def check_argnums(argnums: Any) -> Argnums:
    try:
        if isinstance(argnums, (tuple, list, range)):
            return tuple(map(operator.index, argnums))
        return operator.index(argnums)
    except TypeError:
        raise TypeError(f"argnums must be an int or a sequence of ints, not {argnums!r}") from None


def positions_of(argnums: Argnums, count: int) -> list[int]:
    numbers = [argnums] if isinstance(argnums, int) else argnums
    if not all(-count <= number < count for number in numbers):
        raise TypeError(f"argnums={argnums} needs more positional arguments than the {count} passed")
    positions = [number % count for number in numbers]
    if len(set(positions)) < len(positions):
        raise ValueError(f"argnums={argnums} names an argument twice")
    return positions


def differentiated_copy(leaf: Any) -> Traced:
    """What a function gets in place of `leaf`, so that only the uses made through it are differentiated."""
    variable = fresh_variable(leaf)
    if type(leaf) is Traced:
        copy, guarded = Traced(Storage(variable), leaf._kind, leaf._layout), leaf._number
    else:
        copy = wrap(variable)
        guarded = (
            GuardedNumber(current_recorder().environment.guards, leaf) if is_python_number(leaf) else None
        )
    if guarded is not None and is_python_number(leaf) and copy._kind is not complex:
        copy._number = guarded.alias(differentiated=True)
    return copy


class _Argument(NamedTuple):
    original: Any
    copy: Traced
    # The contents of the original's memory before the call.
    before: Variable | None


def _differentiated(leaf: Any, position: int, allow_integers: bool, differentiated: list[_Argument]) -> Any:
    if is_opaque(leaf) and hasattr(leaf.__class__, "__array__"):
        leaf = plain_array_of(leaf, f"argument {position}")  # its gradient can only be an array
    found = type_of(leaf)
    if found is not None and found.dtype.kind in "fc":
        before = leaf._storage.variable if type(leaf) is Traced else None
        differentiated.append(_Argument(leaf, differentiated_copy(leaf), before))
        return differentiated[-1].copy
    if leaf is None or (allow_integers and found is not None):
        return leaf
    came = leaf.__class__.__name__ if found is None or found.weak else found.dtype
    raise TypeError(f"argument {position} must hold floats to be differentiated, not {came}")


def _is_seen_otherwise(original: Traced, arguments: Any, start: Bookmark) -> bool:
    """Whether the function had it as another argument too, or read it some other way since `start`."""
    storage = original._storage
    if sum(type(leaf) is Traced and leaf._storage is storage for leaf in leaves(arguments)) > 1:
        return True
    steps = storage.recorder.since(start)
    return storage.variable is not None and any(storage.variable.number in step.inputs for step in steps)


def _pass_writes_on(differentiated: Sequence[_Argument], arguments: Any, start: Bookmark) -> None:
    """A write to a copy goes on to its original, unless the function could have told the two apart."""
    for original, copy, before in differentiated:
        if type(original) is Traced:
            shared = copy._storage.written and _is_seen_otherwise(original, arguments, start)
            if shared or original._storage.variable is not before:
                raise refusal(
                    "a differentiated argument shares memory with another array, and one of them is "
                    "written to; pass a copy"
                )
    for original, copy, _ in differentiated:
        if copy._storage.written:
            assign(lift(original), copy)


class ForwardPass:
    """One call, with its `value` and `aux`.

    `tape` leads from `inputs` to `outputs`. These are the floating-point leaves of the chosen arguments and
    of the value, and `arguments` and `results` say how they are nested. There, as in the value `with_rows`,
    a list that a compiled loop has added to is `Rows`.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
        argnums: Argnums,
        has_aux: bool = False,
        allow_integers: bool = False,
    ) -> None:
        recorder = current_recorder()
        differentiated: list[_Argument] = []
        passed, positions = list(args), positions_of(argnums, len(args))
        chosen: tuple[Any, ...] = ()
        for position in positions:
            given = with_rows(args[position])
            copies = [
                _differentiated(leaf, position, allow_integers, differentiated) for leaf in leaves(given)
            ]
            chosen += (refill(given, copies),)
            passed[position] = with_lists(chosen[-1])
        self.arguments = Nesting(chosen[0] if isinstance(argnums, int) else chosen)
        self.inputs = float_leaves([entry.copy for entry in differentiated])

        start = recorder.bookmark()
        with differentiating():
            returned: Any = function(*passed, **kwargs)
        if has_aux and not (isinstance(returned, (tuple, list)) and len(returned) == 2):
            raise TypeError("with has_aux=True, the function must return a pair: its value and extra data")
        self.value: Any = returned[0] if has_aux else returned
        self.aux: Any = returned[1] if has_aux else None
        self.with_rows = with_rows(self.value)
        self.results, self.outputs = Nesting(self.with_rows), float_leaves(self.with_rows)
        self.tape = Tape(recorder.since(start), self.inputs, self.outputs)
        _pass_writes_on(differentiated, (args, kwargs), start)
