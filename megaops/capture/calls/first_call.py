"""Makes a library call while tracing, on copies of its operands, and sees what it does."""

from __future__ import annotations

import contextlib
import pickle
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from megaops import _native
from megaops._native import Echo
from megaops.capture.calls.arguments import CallArguments
from megaops.capture.calls.rules import is_generator, is_self_contained, may_report
from megaops.capture.reach import Checkpoint, Reach
from megaops.python_ops.journal import Outcome, Traits
from megaops.python_ops.library_call import Site, bound, caller_at, has_changed
from megaops.trace.active import paused

_LOOKING = ("__getattr__", "__len__", "__bool__", "__hash__")


def _state_of(generator: Any) -> Any:
    if hasattr(generator, "getstate"):
        return generator.getstate()
    if hasattr(generator, "get_state"):
        return generator.get_state(legacy=False)
    return getattr(generator, "bit_generator", generator).state


def _set_state(generator: Any, state: Any) -> None:
    if setter := getattr(generator, "setstate", None) or getattr(generator, "set_state", None):
        setter(state)
    else:
        getattr(generator, "bit_generator", generator).state = state


class GeneratorStates:
    """Those of some random generators, as they are now."""

    def __init__(self, generators: Sequence[Any]) -> None:
        self._states = []
        for generator in generators:
            with contextlib.suppress(NotImplementedError):  # the operating system's has none
                self._states.append((generator, _state_of(generator)))

    def changed(self) -> list[Any]:
        pairs = self._states
        return [one for one, state in pairs if pickle.dumps(_state_of(one)) != pickle.dumps(state)]

    def restore(self, generators: Sequence[Any]) -> None:
        for generator, state in self._states:
            if any(generator is other for other in generators):
                _set_state(generator, state)


def global_generators() -> list[Any]:
    # A module that another thread is still importing has no generator yet.
    modules = [sys.modules.get(name) for name in ("random", "numpy.random")]
    return [module for module in modules if hasattr(module, "seed")]


class _Digest(pickle.Pickler):
    """A checksum of some objects' state, but for that of the random generators in them, which it lists."""

    def __init__(self, values: Sequence[Any]) -> None:
        self.checksum: int | None = 0
        self.generators: list[Any] = []
        super().__init__(self, protocol=5, buffer_callback=lambda buffer: self.write(buffer.raw()))
        try:
            self.dump(values)
        except Exception:
            self.checksum = None

    def write(self, data: Any) -> None:
        self.checksum = zlib.crc32(data, self.checksum or 0)

    def persistent_id(self, value: Any) -> Any:
        if is_generator(value):
            self.generators.append(value)
        elif not isinstance(value, type) and type(value).__name__ != "function":
            return None
        return str(id(value))


def arrays_in(value: Any) -> Iterator[Any]:
    if type(value) is np.ndarray:
        yield value
    elif isinstance(value, (list, tuple)) or type(value) is dict:
        for item in value.values() if type(value) is dict else value:
            yield from arrays_in(item)


def shares_with(array: Any, others: Sequence[Any]) -> bool:
    return any(np.may_share_memory(array, other) for other in others)


def _lets_it_write(name: str, value: Any) -> bool:
    return name.startswith("overwrite") and value is True


class FirstCall:
    """`values` are those of the operands. Until `make`, nothing has happened."""

    def __init__(
        self, label: str, method: str, arguments: CallArguments, values: Sequence[Any], objects: list[Any]
    ) -> None:
        self._label, self._method, self._arguments, self._values = label, method, arguments, values
        self.given = [np.array(value, order="K") for value in values]
        self._built = _native.build_value(arguments.template, (*self.given, objects))
        receiver, args, kwargs = self._built
        handlers = arguments.handlers
        self.objects = [arguments.captures.calls.object_of(handler, objects) for handler in handlers]
        self.users_values = [*arguments.users_values, *(x for h in handlers for x in h.users_values)]
        roots = [receiver, *args, *kwargs.values(), *self.users_values]
        self.reach = Reach(roots, arguments.captures.is_users, self.objects)
        self.is_self_contained = is_self_contained(label, receiver, method)
        # Afterwards: whether the call changed the objects it was given, and drew from a global generator.
        self.changed_objects = self.drew_globally = False

    def make(self, site: Site | None) -> Outcome:
        receiver, args, kwargs = self._built
        is_compared = self.is_self_contained and self._method not in _LOOKING
        before = _Digest(self.objects if is_compared else ())
        shared = global_generators()
        states = GeneratorStates([*shared, *before.generators, *filter(is_generator, self.objects)])
        operands = {id(array) for array in self.given}
        arrays = [array for array in self.reach.users_arrays if id(array) not in operands]
        checkpoint = Checkpoint(self.reach.holders, arrays)

        outcome = Outcome(self._label, receiver, self._method, Traits())
        counts = [sys.getrefcount(self.given[position]) for position in range(len(self.given))]
        try:
            with paused():
                outcome.value = caller_at(site)(bound(receiver, self._method), args, kwargs)
        except Exception as error:
            outcome.error = error
        kept = [sys.getrefcount(self.given[position]) > counts[position] for position in range(len(counts))]

        drawn = states.changed()
        is_same = not is_compared or (
            before.checksum is not None and _Digest(self.objects).checksum == before.checksum
        )
        is_quiet = self.is_self_contained and not may_report(self.reach.names)
        is_pure, handlers = is_quiet and is_same, self._arguments.handlers
        is_private = (
            is_quiet and not self.users_values and all(h.is_private or h.is_constant for h in handlers)
        )
        self.drew_globally = any(generator is module for generator in drawn for module in shared)
        self.changed_objects = not is_pure or (bool(drawn) and not self.drew_globally)
        changed = [holder.target for holder in checkpoint.changed_holders()]
        lists = tuple(
            n
            for n, arg in enumerate(args)
            if type(arg) is list and (self._shuffles(n) or any(arg is x for x in changed))
        )
        changed = [target for target in changed if not any(target is args[n] for n in lists)]
        outcome.traits = self._of_operands(outcome, kept, is_pure)._replace(
            is_pure=is_pure,
            is_private=is_private,
            draws=bool(drawn),
            changes_state=bool(changed) or checkpoint.has_changed_arrays(),
            changed_lists=lists,
        )
        outcome.contents = (*(self.given[n] for n in outcome.traits.written), *(args[n] for n in lists))
        outcome.arguments = (*args, *kwargs.values()) if outcome.contents else ()
        for position, argument in enumerate((receiver, *args)):
            if outcome.value is argument and (
                type(argument) is np.ndarray or any(argument is x for x in self.objects)
            ):
                outcome.value = Echo(position)
        if is_pure or is_private or (self.is_self_contained and outcome.traits.changes_state):
            outcome.undo = _undoing(states, drawn, checkpoint if outcome.traits.changes_state else None)
        return outcome

    def _shuffles(self, position: int) -> bool:
        """A shuffle may leave things as they were, this time."""
        return position == 0 and self._label.endswith(".shuffle") and not self._label.startswith("sklearn")

    def _of_operands(self, outcome: Outcome, kept: Sequence[bool], is_pure: bool) -> Traits:
        arguments, (_, args, kwargs) = self._arguments, self._built
        targets = [value for name, value in kwargs.items() if name in ("out", "output")]
        targets += [args[0]] if args and self._shuffles(0) else []
        targets += [*args, *kwargs.values()] if any(map(_lets_it_write, kwargs, kwargs.values())) else []
        results = [*arrays_in(outcome.value)]
        inside = (
            Reach([outcome.value, *self.objects], arguments.captures.is_users).arrays if any(kept) else []
        )
        inside = [array for array in inside if not any(array is result for result in results)]
        owned, written, viewed = [], [], []
        for position, (copy, value) in enumerate(zip(self.given, self._values, strict=True)):
            if arguments.operands[position]._kind is not np.ndarray:
                continue
            is_written = any(copy is array for array in arrays_in(targets)) or has_changed(
                copy, np.asarray(value)
            )
            is_viewed = shares_with(copy, results)
            is_kept = (
                kept[position]
                and outcome.error is None
                and (shares_with(copy, inside) or not (is_pure or is_viewed))
            )
            written += [position] * is_written
            viewed += [position] * is_viewed
            owned += [position] * (is_written or is_kept)
        return Traits(owned=tuple(owned), written=tuple(written), viewed=tuple(viewed))


def _undoing(
    states: GeneratorStates, drawn: Sequence[Any], checkpoint: Checkpoint | None
) -> Callable[[], None]:
    def undo() -> None:
        states.restore(drawn)
        if checkpoint is not None:
            checkpoint.restore()

    return undo
