"""The op that calls a library's function, or a method of its object, on real values."""

from __future__ import annotations

import collections
import copy
import functools
import operator
import sys
import types
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np

from megaops import _native
from megaops._native import MAX_NOTED, BaseFrame, Echo, Shortcut, take_apart
from megaops.graph.input_spec import InputSpec
from megaops.python_ops.base import InternalPythonOp
from megaops.python_ops.forms import ARGUMENT, Form, may_steer, of_error
from megaops.python_ops.journal import Journal, Outcome, Surprise, Traits

# The user's file, line, module and function.
Site: TypeAlias = tuple[str, int, str, str]
# Given a call's arguments beforehand, it gives what says afterwards whether the user's state has changed.
Watcher: TypeAlias = Callable[[Any], Callable[[], Callable[[], None] | None]]

# A call's label and site, and how many such calls the trace has outside its loops and branches, up to this
# one.
Key: TypeAlias = tuple[str, Site | None, int]

BINARY_OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()
_OTHER_OPERATORS = "lt le gt ge eq ne neg pos abs invert getitem setitem delitem contains index".split()


def _reflected(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda receiver, other: function(other, receiver)


# Python tries more than the one method for these, so they go through its own functions.
SPECIAL_METHODS: dict[str, Callable[..., Any]] = {
    **{f"__{name}__": getattr(operator, f"__{name}__") for name in BINARY_OPERATORS + _OTHER_OPERATORS},
    **{f"__i{name}__": getattr(operator, f"__i{name}__") for name in BINARY_OPERATORS},
    **{f"__r{name}__": _reflected(getattr(operator, f"__{name}__")) for name in BINARY_OPERATORS},
    **{
        f"__{f.__name__}__": f for f in (len, iter, next, reversed, bool, hash, repr, str, format, int, float)
    },
    **{f"__{f.__name__}__": f for f in (complex, round, divmod, getattr, setattr, delattr)},
}


def bound(receiver: Any, method: str) -> Callable[..., Any]:
    if method == "__call__":
        return receiver
    special = SPECIAL_METHODS.get(method)
    return getattr(receiver, method) if special is None else functools.partial(special, receiver)


@functools.lru_cache(maxsize=1024)
def caller_at(site: Site | None) -> Callable[..., Any]:
    """Calls a function from a frame that has the user's line, for tracebacks, warnings and log records."""
    file, line, module, name = site or ("<megaops>", 1, "megaops", "<call>")
    code = (lambda function, args, kwargs: function(*args, **kwargs)).__code__
    if sys.version_info >= (3, 11):
        # One entry for each eight instructions, with this line and no columns.
        count = len(code.co_code) // 2
        table = b"".join(bytes([0xE8 | (min(count - start, 8) - 1), 0]) for start in range(0, count, 8))
        code = code.replace(co_linetable=table, co_qualname=name)
    namespace = getattr(sys.modules.get(module), "__dict__", {"__name__": module})
    return types.FunctionType(code.replace(co_filename=file, co_firstlineno=line, co_name=name), namespace)


def has_changed(array: Any, copy: Any) -> bool:
    return array.shape != copy.shape or array.tobytes() != copy.tobytes()


def _needs_writable(error: Exception) -> bool:
    text = str(error).lower()
    return "read-only" in text or "writeable" in text or "writable" in text


class Frame(BaseFrame):
    """The state of one run. `objects` has, by slot, those from outside and those that library calls made."""

    # How many of the other steps with effects it has been through.
    _position = 0

    @property
    def journal(self) -> Journal:
        if self._journal is None:
            self._journal = Journal()
            for invoker, receiver, value in self.made:
                outcome = Outcome(invoker.call.label, receiver, invoker.call.method, invoker.call.traits)
                outcome.value = value
                self._journal.outcomes[self.key_of(invoker.call.key, invoker.call.repeats)] = outcome
            self._journal.is_incomplete = len(self.made) >= MAX_NOTED
        return self._journal

    def settle(
        self, invoker: Invoker, operands: tuple[Any, ...], receiver: Any, value: Any, error: Exception | None
    ) -> tuple[Any, ...]:
        if error is not None and operands and _needs_writable(error):
            invoker.shortcut = None
            invoker.call.copy_operands(len(operands))
            return invoker.call.run(self, operands)
        outcome = Outcome(invoker.call.label, receiver, invoker.call.method, invoker.call.traits)
        outcome.value, outcome.error = value, error
        return invoker.call.run(self, operands, outcome)

    def call_slowly(self, function: Any, operands: tuple[Any, ...]) -> tuple[Any, ...]:
        if type(function) is Repeatable:
            return function(*operands)
        if type(function) is Invoker and function.call.key is not None:
            return function.call.run(self, operands)
        results = self.journal.results
        self._position += 1
        if self._position <= len(results):
            return results[self._position - 1]
        found = tuple(function(*[np.asarray(x) if isinstance(x, np.generic) else x for x in operands]))
        if self.journal.has_room():
            results.append(found)
        return found

    def key_of(self, key: Key | None, repeats: bool = False) -> Hashable:
        """A call is known by how many have come from its line, whether its loop is rolled or not."""
        if key is None:
            return None
        counts = vars(self).setdefault("_counts", collections.Counter())
        counts[key[:2]] += repeats
        return *key[:2], key[2] + counts[key[:2]]


class Repeatable:
    """A function with no effects, which therefore needs no place in a journal."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, *operands: Any) -> tuple[Any, ...]:
        return self._function(*operands)


class Invoker:
    """What a stage holds of a library call. Called by itself, it is outside any static function."""

    def __init__(self, call: LibraryCall) -> None:
        self.call, self.shortcut = call, call.shortcut()

    def __call__(self, *operands: Any) -> tuple[Any, ...]:
        return self.call.forward(*operands)


class LibraryCall(InternalPythonOp):
    """`template` builds the receiver, arguments and keywords from the operands and the frame's objects.

    The outputs are the numbers in `form`, which describes the result followed by the new contents of what the
    call writes to. With `gives_token`, a zero follows them. Later calls on the objects that this one made or
    changed take that zero, so that a gradient which would pass through an object cannot be missed.
    """

    _never_changes = True
    # Where it stands among the calls of a trace. None where it counts as any other op written in Python.
    key: Key | None = None
    site: Site | None = None
    needs_frame = gives_token = False
    # It is inside a loop or a branch.
    repeats = False
    # It prints or logs, and gives nothing.
    is_sink = False
    # It does nothing but raise an error of the user's.
    raises = False
    # Whether the user's code has a `try` or a `with` around it.
    is_protected = False
    watcher: Watcher | None = None
    # The library, if its Python code could be traced instead, for a gradient's sake.
    package: str | None = None
    # The `np.errstate` that the traced code had set up around it, if any.
    errstate: dict[str, Any] | None = None

    def __init__(
        self, label: str, method: str, template: Any, form: Form, specs: Sequence[InputSpec], traits: Traits
    ) -> None:
        self.label, self.method, self.template = label, method, template
        self.form, self.specs, self.traits = form, tuple(specs), traits

    def _describe_op(self) -> str:
        return self.label

    def __repr__(self) -> str:
        return f"call({self.label})"

    @property
    def may_surprise(self) -> bool:
        return not self.is_sink and self.label != "text"

    @property
    def only_reports(self) -> bool:
        """Whether nothing but the screen or a log could tell that it was made, if its result is unused."""
        if self.is_sink:
            return not self.raises
        return self.traits.is_pure and not self.traits.draws and not may_steer(self.form)

    def infer(self, *specs: InputSpec) -> tuple[InputSpec, ...]:
        return self.specs

    def apart_from_its_trace(self) -> LibraryCall:
        """For a graph that is inlined in another trace, which has its own objects and its own keys."""
        self.check_is_self_contained()
        call = copy.copy(self)
        call.key = None
        return call

    def check_is_self_contained(self) -> None:
        if self.needs_frame:
            raise TypeError(
                f"{self.label} works on objects that only a call of its static function has; "
                "call that function, and not its op"
            )

    @property
    def _must_be_noted(self) -> bool:
        """Making any other again costs less than keeping every result alive."""
        return not self.traits.is_pure or self.needs_frame or self.traits.draws

    def shortcut(self) -> Shortcut | None:
        traits, method = self.traits, self.method
        if self.key is None or self.watcher or self.errstate or self.form[0] == ARGUMENT:
            return None
        if traits.owned or traits.changed_lists or traits.changes_state:
            return None
        bind: Any = (
            functools.partial(bound, method=method)
            if method in SPECIAL_METHODS
            else operator.attrgetter(method)
        )
        token = (np.zeros(()),) * self.gives_token
        return Shortcut(
            self.template,
            self.form,
            token,
            None if method == "__call__" else bind,
            caller_at(self.site),
            self._must_be_noted,
        )

    def copy_operands(self, count: int) -> None:
        """From now on, for a library that takes only writable arrays."""
        self.traits = self.traits._replace(owned=tuple(range(count)))

    def forward(self, *operands: Any) -> tuple[Any, ...]:
        self.check_is_self_contained()
        return self.run(Frame([], Journal()), operands)

    def run(self, frame: Frame, operands: tuple[Any, ...], made: Outcome | None = None) -> tuple[Any, ...]:
        """`made` is the outcome, if the call has just been made."""
        outcomes, key = frame.journal.outcomes, frame.key_of(self.key, self.repeats)
        is_new = key not in outcomes
        outcome = outcomes[key] = made or outcomes.get(key) or self._make_call(operands, frame.objects)
        if outcome.traits.changes_state:
            raise Surprise(f"{self.label} ran code of yours that changed state, which it did not when traced")
        if outcome.error is not None:
            return self._after_error(outcome.error)
        arrays: list[Any] = []
        value = (outcome.value, *outcome.contents) if outcome.contents else outcome.value
        if outcome.traits.written != self.traits.written or not take_apart(
            self.form, value, arrays, frame.objects
        ):
            frame.journal.surprising.update([(self.label, self.site)] * self.repeats)
            if self.repeats and not self._must_be_noted:
                del outcomes[key]  # the earlier turns were not counted, so it has the first turn's key
            raise Surprise(
                f"{self.label} gave a result of another type, shape or value than when it was traced, which "
                "its op, or a file, cannot adapt to"
            )
        if not self._must_be_noted or (is_new and not frame.journal.has_room()):
            del outcomes[key]
        return (*arrays, np.zeros(())) if self.gives_token else tuple(arrays)

    def _after_error(self, error: Exception) -> tuple[Any, ...]:
        if self.form == of_error(error):
            return ()
        # A `for`, `hasattr` or `in` may catch these, with no `try` to be seen.
        if not self.raises and (
            self.is_protected or isinstance(error, (StopIteration, AttributeError, LookupError))
        ):
            raise Surprise(
                f"{self.label} raised {error!r} where the traced code may have handled it"
            ) from error
        raise error

    def _make_call(self, operands: tuple[Any, ...], objects: list[Any]) -> Outcome:
        given, owned = [*map(_native.read_only_view, operands)], self.traits.owned
        for position in owned:
            given[position] = np.array(operands[position], order="K")
        receiver, args, kwargs = built = _native.build_value(self.template, (*given, objects))
        outcome = Outcome(self.label, receiver, self.method, self.traits)
        find_changes = self.watcher and self.watcher(built)
        try:
            function = bound(receiver, self.method)
            if self.errstate is not None:
                function = np.errstate(**self.errstate)(function)
            outcome.value = caller_at(self.site)(function, args, kwargs)
        except Exception as error:
            if len(owned) < len(operands) and _needs_writable(error):
                self.copy_operands(len(operands))
                return self._make_call(operands, objects)
            outcome.error = error
        if find_changes and (undo := find_changes()):
            outcome.traits = self.traits._replace(changes_state=True)
            outcome.undo = undo if self.traits.is_pure else None
        if owned:
            kept = self.traits.written
            written = tuple(n for n in owned if n in kept or has_changed(given[n], np.asarray(operands[n])))
            outcome.traits = outcome.traits._replace(written=written)
            outcome.contents = tuple(given[position] for position in written)
        if self.traits.changed_lists:
            outcome.contents += tuple(args[position] for position in self.traits.changed_lists)
        if outcome.contents:
            outcome.arguments = (*args, *kwargs.values())
        if (result := self.form[2][0] if outcome.contents and self.form[2] else self.form)[0] == ARGUMENT:
            if outcome.value is (receiver, *args)[result[1]]:
                outcome.value = Echo(result[1])
        return outcome
