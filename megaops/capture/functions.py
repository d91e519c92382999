"""Copies of the user's functions, whose globals and closure cells hold stand-ins.

A trace runs the copies. So it learns all that they read and write, and no other thread is affected.
"""

from __future__ import annotations

import sys
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from megaops import locks
from megaops._native import MISSING
from megaops.capture.builtins import BUILTINS, WHEN_CALLED
from megaops.capture.bytecode import (
    catches_errors,
    formats_with_percent,
    has_loop,
    has_sequence_pattern,
    identity_tests,
    line_storing,
    loads_to_call,
)
from megaops.capture.callers import for_caller
from megaops.capture.control.sites import Loops
from megaops.capture.proxies import real_of, refuse_write
from megaops.capture.values import ARRAYS_MATCH_SEQUENCES
from megaops.python_ops.snapshot import contents_of
from megaops.python_versions import read_global
from megaops.trace.active import active_recorder
from megaops.trace.guards import Source
from megaops.trace.refusals import refusal
from megaops.trace.restarts import Switch

if TYPE_CHECKING:
    from megaops.capture.captures import Captures
_MODULE_NAMES = ("__builtins__", "__name__", "__package__", "__spec__", "__file__", "__warningregistry__")
_PLAIN = (type(None), bool, int, float, complex, str)


class Globals(dict[str, Any]):
    """The globals of a copy. A name that lands in the dict itself was assigned to."""

    def __init__(self, captures: Captures, real: dict[str, Any]) -> None:
        super().__init__({name: real[name] for name in _MODULE_NAMES if name in real}, __builtins__=BUILTINS)
        self.captures, self.real = captures, real
        self.read: dict[str, Any] = {}

    def _look_up(self, name: str) -> Any:
        if self.captures.recorder is not active_recorder():
            return read_global(self.real, name, MISSING)
        if name not in self.read:
            self.read[name] = self.captures.global_variable(self.real, name)
        return self.read[name]

    def __missing__(self, name: str) -> Any:
        if (value := self._look_up(name)) is MISSING:
            if name in WHEN_CALLED and loads_to_call(sys._getframe(1)):
                return WHEN_CALLED[name]
            raise KeyError(name)
        return for_caller(value)

    def __contains__(self, name: Any) -> bool:
        return self._look_up(name) is not MISSING

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default


class FunctionCopies:
    def __init__(self, captures: Captures) -> None:
        self._captures = captures
        self._globals: dict[int, Globals] = {}
        # The line of a function with no source to rewrite, which could tell a traced number from a real one.
        self.sees_stand_ins: tuple[str, int] | None = None
        self.without_source: set[str] = set()
        self.codes: list[types.CodeType] = []
        # What the copies' cells and attributes held at first.
        self._cells: list[tuple[types.CellType, Any, str]] = []
        # For each such cell, by id: the real one, and its register if it may be another on the next call.
        self._real_cells: dict[int, tuple[types.CellType, int | None]] = {}
        self._attributes: list[tuple[types.FunctionType, dict[str, Any]]] = []

    def copy(self, source: Source) -> Callable[..., Any]:
        function, captures, guards = source.value, self._captures, self._captures.guards
        # A function that is passed in is often made anew for each call, so only its parts are guarded.
        fresh = source.from_call and bool(function.__closure__ or "<" in function.__qualname__)
        if fresh:
            for name in ("__code__", "__globals__"):
                guards.expect_is(
                    guards.attribute(source.register, name, source.name), getattr(function, name)
                )
        else:
            guards.expect_is(source.register, function)
        if function.__code__.co_filename.endswith("functools.py") and hasattr(function, "registry"):
            return self._single_dispatch(function)

        if id(function.__globals__) not in self._globals:
            self._globals[id(function.__globals__)] = Globals(captures, function.__globals__)
        cells = tuple(types.CellType() for _ in function.__closure__ or ())
        namespace = self._globals[id(function.__globals__)]
        code = self._code_to_run(function.__code__)
        copy = types.FunctionType(code, namespace, function.__name__, None, cells)
        captures.remember(source, copy)  # its own cells may lead to it
        self.codes.append(function.__code__)
        self._fill_cells(source, cells, fresh)
        copy.__defaults__ = self._defaults(source, "__defaults__", fresh)
        keyword_defaults = self._defaults(source, "__kwdefaults__", fresh)
        copy.__kwdefaults__ = keyword_defaults and dict(keyword_defaults)
        if vars(function).keys() - {"__wrapped__"}:
            vars(copy).update(captures.attribute(source, "__dict__"))
        self._attributes.append((copy, dict(vars(copy))))
        return copy

    def _code_to_run(self, code: types.CodeType) -> types.CodeType:
        recorder, tests = self._captures.recorder, identity_tests(code)
        if catches_errors(code):
            self._captures.handled_steps.start()
        unpacks_arrays = ARRAYS_MATCH_SEQUENCES and has_sequence_pattern(code)
        is_asked_for = recorder.strategy.rewrites_text or recorder.strategy.rewrites_branches
        if not (tests or unpacks_arrays or is_asked_for or formats_with_percent(code) or has_loop(code)):
            return code
        with locks.loading:
            from megaops.capture.rewrite import rewritten

        if (changed := rewritten(code)) is not None:
            return changed
        if unpacks_arrays:
            place = code.co_filename, code.co_firstlineno
            raise refusal(
                "a sequence pattern cannot be traced in a function with no source; put it in a file", place
            )
        self.without_source.add(code.co_filename)
        if has_loop(code):
            location = code.co_filename, code.co_firstlineno, -1
            recorder.state(Loops).unrolled[location] = (
                "its function has no source; put that in a file or a cell"
            )
        if any(type(test.argval) is bool or test.argval in ("nan", "inf") for test in tests):
            self.sees_stand_ins = self.sees_stand_ins or (code.co_filename, code.co_firstlineno)
        return code

    def _single_dispatch(self, function: Any) -> Callable[..., Any]:
        captures, guards = self._captures, self._captures.guards
        captures.note_type_test()

        def call(first: Any, *args: Any, **kwargs: Any) -> Any:
            kind = real_of(first.__class__)
            guards.expect_is(guards.call(function.dispatch, guards.constant(kind)), function.dispatch(kind))
            return captures.wrap_constant(function.dispatch(kind))(first, *args, **kwargs)

        return call

    def _fill_cells(self, source: Source, cells: tuple[types.CellType, ...], fresh: bool) -> None:
        function, guards = source.value, self._captures.guards
        closure = guards.attribute(source.register, "__closure__", source.name) if fresh and cells else None
        for position, (name, cell) in enumerate(zip(function.__code__.co_freevars, cells, strict=True)):
            real = function.__closure__[position]
            value = contents_of(real)
            if name == "__class__":  # the compiler's own cell, for `super()`, must stay a class
                cell.cell_contents = value
                continue
            place = None if closure is None else guards.item(closure, position, name)
            self._real_cells[id(cell)] = (real, place)
            stand_in = MISSING
            if not self._captures.callback_only.leaves_empty(real, value, name):
                fetched = (
                    guards.cell(real, name)
                    if place is None
                    else guards.attribute(place, "cell_contents", name)
                )
                stand_in = self._captures.wrap(Source(value, fetched, name, from_call=fresh))
            if stand_in is not MISSING:
                cell.cell_contents = stand_in
            self._cells.append((cell, stand_in, name))

    def real_cell(self, cell: types.CellType) -> types.CellType | None:
        """For a callback, the cell that this one of a copy stands for. None if the traced code made it."""
        real, place = self._real_cells.get(id(cell), (None, None))
        if real is not None:
            self._captures.callback_only.share_cell(real)
        if place is not None:
            self._captures.guards.expect_is(place, real)
        return real

    def _defaults(self, source: Source, name: str, fresh: bool) -> Any:
        defaults = getattr(source.value, name)
        values = defaults.values() if isinstance(defaults, dict) else defaults
        if not defaults or (not fresh and all(type(value) in _PLAIN for value in values)):
            return defaults
        return self._captures.wrap(self._captures.attribute_source(source, name)._replace(in_object=False))

    def refuse_changes(self) -> None:
        """No stand-in can stop an assignment to a variable, so they are looked for afterwards."""
        if self.sees_stand_ins and self._captures.recorder.strategy.symbolic_numbers:
            if any(given.traced._number is not None for given in self._captures.inputs):
                raise Switch(symbolic_numbers=False)
        if self.sees_stand_ins and self._captures.recorder.makes_bools:
            message = (
                "`is` or `match` may have been given a traced bool, in a function with no source; use `if`"
            )
            raise refusal(message, self.sees_stand_ins)
        for namespace in self._globals.values():
            for name in namespace.keys() - _MODULE_NAMES:
                refuse_write(name, "a global", line_storing(self.codes, "STORE_GLOBAL", name))
        for cell, stand_in, name in self._cells:
            if contents_of(cell) is not stand_in:
                codes = [code for code in self.codes if name in code.co_freevars]
                refuse_write(name, "a closure variable", line_storing(codes, "STORE_DEREF", name))
        for copy, attributes in self._attributes:
            for name, value in vars(copy).items():
                if attributes.get(name, MISSING) is not value:
                    line = line_storing(self.codes, "STORE_ATTR", name)
                    refuse_write(f"{copy.__name__}.{name}", "an attribute of a function", line)
