"""Records the calls that the graph makes on real values: those of libraries, of `print`, and random draws.

Only a call's result can tell its type, so the trace works out the operands and makes the call. The journal
keeps the outcome for the run that follows. A pure call of NumPy or SciPy on constants leaves no step.
"""

from __future__ import annotations

import collections
import copy
import functools
import sys
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from megaops._native import MISSING, take_apart
from megaops.capture.bytecode import is_protected
from megaops.capture.calls import rules
from megaops.capture.calls.arguments import CallArguments
from megaops.capture.calls.compiled import CompiledCalls
from megaops.capture.calls.draws import reparameterised
from megaops.capture.calls.evaluator import Evaluator
from megaops.capture.calls.first_call import FirstCall, shares_with
from megaops.capture.calls.foreign import ForeignHandler
from megaops.capture.calls.results import CallResults
from megaops.capture.calls.sharing import Sharing
from megaops.capture.control.sites import Loops
from megaops.capture.proxies import handler_of, is_proxy, real_of
from megaops.capture.reach import Reach, watch_for_changes
from megaops.core import placeholder
from megaops.core.dims import is_concrete, may_fit, none_as_open
from megaops.graph.input_spec import InputSpec
from megaops.python_ops import forms
from megaops.python_ops.journal import Journal, Outcome, Traits
from megaops.python_ops.library_call import Frame, Key, LibraryCall, Site, bound
from megaops.python_ops.snapshot import Snapshot
from megaops.trace.active import paused
from megaops.trace.array import CONTIGUOUS, Traced, known_array, lengths_of, mark_may_alias, variable_of
from megaops.trace.concrete import is_data, made_real
from megaops.trace.guards import Source
from megaops.trace.recorder import current_recorder
from megaops.trace.refusals import TraceError, refusal, users_frame
from megaops.trace.restarts import Restart, Switch
from megaops.trace.scopes import Variable

if TYPE_CHECKING:
    from megaops.capture.captures import Captures

# Compiling the stage that a call ends takes about as long as this many steps.
_COST_IN_STEPS = 20


def _site() -> Site | None:
    frame = users_frame()
    if frame is None:
        return None
    return (
        frame.f_code.co_filename,
        frame.f_lineno,
        str(frame.f_globals.get("__name__")),
        frame.f_code.co_name,
    )


def _require_c_order(label: str, operands: Sequence[Traced]) -> None:
    """A program keeps no other order as NumPy would have it."""
    matrices = [x for x in operands if x.ndim > 1 and known_array(x) is None]
    if any(x._layout != CONTIGUOUS for x in matrices):
        raise refusal(f"{label} goes by the order in memory of an array that may not be C's; give order='C'")
    current_recorder().needs_layout |= bool(matrices)


class LibraryCalls:
    """With `is_dry`, no run follows the trace, so the calls are made on copies of outside objects."""

    def __init__(self, captures: Captures, journal: Journal, is_dry: bool) -> None:
        self._captures, self._recorder, self._is_dry = captures, captures.recorder, is_dry
        self._frame = Frame([], journal)
        self.evaluator = Evaluator(captures.recorder, captures.inputs, self._frame)
        self.sharing, self._compiled = Sharing(captures), CompiledCalls(captures)
        self.foreign: list[ForeignHandler] = []
        # The slot of each outside object, by its register.
        self.slots: dict[int, int] = {}
        self._counts = collections.Counter[Hashable]()
        self._tokens_of_packages: dict[str, Variable] = {}
        self._embedded: set[ForeignHandler] = set()
        self._has_fetched = False
        # By id: each text that a run is to make, with the function and the arguments that make it.
        self.texts: dict[int, tuple[Any, ...]] = {}
        # Whether a length, an int or a string that a call gave has been left open.
        self.has_open_results = False
        self._errstate = np.geterr()

    @property
    def slot_count(self) -> int:
        return len(self._frame.objects)

    def new_slot(self, value: Any) -> int:
        self._frame.objects.append(value)
        return self.slot_count - 1

    def slot_for(self, source: Source) -> int:
        if source.register not in self.slots:
            self.slots[source.register] = self.new_slot(source.value)
        return self.slots[source.register]

    def object_of(self, handler: ForeignHandler, objects: Sequence[Any]) -> Any:
        slot = handler.slot if handler.source is None else self.slots.get(handler.source.register)
        return handler.value if slot is None else objects[slot]

    def _next_key(self, label: str, site: Site | None) -> Key:
        self._counts[label, site] += 1
        return label, site, self._counts[label, site]

    def note_fetch(self, label: str, receiver: Any, method: str, value: Any) -> None:
        """For a read that the guards make. If it becomes a step after all, that must give the same."""
        self._has_fetched = True
        if value is not MISSING and self._recorder.current_scope is self._recorder.root:
            outcome = Outcome(label, receiver, method, Traits(is_pure=True))
            outcome.value = value
            self._frame.journal.fetched[self._next_key(label, _site())] = outcome

    def record(
        self,
        label: str,
        receiver: Any,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        method: str,
        pinned: bool = False,
        is_open: bool = False,
    ) -> Any:
        """With `pinned`, the result is a constant, which each run checks."""
        recorder, real = self._recorder, real_of(receiver)
        if method == "__exit__" and args[0] is not None:
            return False  # whoever goes on with the call leaves the block
        if recorder.failure is not None or isinstance(sys.exc_info()[1], Restart):
            raise recorder.failure or sys.exc_info()[1] or TraceError  # this attempt is over
        if rules.is_sink(label, real, method):
            return self._record_sink(label, receiver, args, kwargs, method)
        if rules.is_random(label, real):
            draw = functools.partial(self.record, label, receiver, method=method)
            if (result := reparameterised(label, args, kwargs, draw)) is not None:
                return result

        def make() -> Any:
            arguments = CallArguments(self._captures, label, receiver, args, kwargs)
            return self._record(label, method, arguments, pinned, is_open)

        if (result := self._compiled.call(receiver, method, args, kwargs, make)) is not NotImplemented:
            return result
        traced = recorder.strategy.traced_packages
        if (
            traced
            and is_proxy(receiver)
            and rules.may_run_on_traced(real)
            and rules.package_to_trace(real) in traced
        ):
            return self._trace_through(receiver, args, kwargs, method)
        return make()

    def _trace_through(self, receiver: Any, args: Sequence[Any], kwargs: dict[str, Any], method: str) -> Any:
        """For a gradient's sake, runs a library's Python code as it is, on traced arrays."""
        handler = handler_of(receiver)
        if handler.source is not None:
            snapshot = Snapshot()
            snapshot.add(functools.partial(vars, handler.value))
            snapshot.start(contents=True)
            self._captures.guards.expect_is(handler.source.register, handler.value)
            self._captures.guards.expect_true(Snapshot.holds, snapshot, handler.source.name)
        return bound(handler.value, method)(*args, **kwargs)

    def _record_sink(self, label: str, receiver: Any, args: Any, kwargs: dict[str, Any], method: str) -> None:
        recorder = self._recorder
        if recorder.current_scope.is_speculative:
            return
        if self._captures.is_lazy:
            # Dask's tasks cannot make it, so it reports the trace, in which arrays have no values.
            described = [repr(x) if type(x) is Traced else real_of(x) for x in args]
            with paused():
                bound(real_of(receiver), method)(*described, **{key: real_of(x) for key, x in kwargs.items()})
            return
        site, arguments = _site(), CallArguments(self._captures, label, receiver, args, kwargs)
        if arguments.users_values:
            self.sharing.before_call(label, Reach(arguments.users_values, self._captures.is_users), (), False)
        op = self._new_op(label, method, arguments, site, self._key_for(label, site))
        op.is_sink = True
        self._add_step(op, arguments, [])
        outcome = None if op.repeats else self._frame.journal.outcomes.get(self._frame.key_of(op.key))
        if outcome is not None and outcome.error is not None:
            op.form = forms.of_error(outcome.error)
            raise outcome.error

    def record_raise(self, function: Any, args: Sequence[Any], line: tuple[str, int] | None) -> None:
        """`function` raises an error of the user's, if a run gets this far."""
        site = line and (*line, "", "<compiled>")
        arguments = CallArguments(self._captures, "raise", function, args, {})
        op = self._new_op("raise", "__call__", arguments, site, self._key_for("raise", site))
        op.is_sink = op.raises = True
        self._add_step(op, arguments, [])

    def _key_for(self, label: str, site: Site | None) -> Key | None:
        if self._recorder.current_scope is self._recorder.root:
            return self._next_key(label, site)
        return (label, site, self._counts[label, site]) if self._recorder.runs_with_call else None

    def _new_op(
        self, label: str, method: str, arguments: CallArguments, site: Site | None, key: Key | None
    ) -> LibraryCall:
        if arguments.needs_frame and key is None:
            raise refusal(f"{label} cannot be given a library's object from the forward pass here; use grad")
        op = LibraryCall(label, method, arguments.template, (forms.IGNORED, None, ()), (), Traits())
        op.key, op.site, op.needs_frame = key, site, arguments.needs_frame
        op.repeats = key is not None and self._recorder.region is not None
        op.is_protected = is_protected(sys._getframe())
        op.package = rules.package_to_trace(real_of(arguments.receiver))
        if np.geterr() != self._errstate:
            op.errstate = dict(np.geterr())
        return op

    def _add_step(
        self, op: LibraryCall, arguments: CallArguments, tokens: Sequence[Variable]
    ) -> list[Variable]:
        self._recorder.spend(_COST_IN_STEPS)
        nodes = [placeholder(none_as_open(spec.shape), spec.dtype) for spec in op.specs]
        return self._recorder.add_step(op, [*map(variable_of, arguments.operands), *tokens], nodes)

    def _may_fold(self, label: str, method: str, arguments: CallArguments, place: Hashable) -> bool:
        operands, receiver = arguments.operands, real_of(arguments.receiver)
        if arguments.needs_frame or arguments.users_values or any(map(is_data, operands)):
            return False
        if not rules.may_fold(label, receiver, method, [*arguments.args, *arguments.kwargs.values()]):
            return False
        numbers = [x._number.value for x in operands if x._number is not None]
        return not (numbers and self._captures.history.varies(place, numbers))

    def _values_of(self, operands: Sequence[Traced]) -> list[Any]:
        values = []
        for x in operands:
            if (known := known_array(x)) is not None or x._number is not None:
                values.append(x._number.value if known is None and x._number else known)
            else:
                values += self.evaluator.values_of([variable_of(x)])
        return values

    def _objects_to_call(self, arguments: CallArguments, label: str, method: str) -> list[Any]:
        objects = self._frame.objects
        if self._recorder.region is not None and method != "__getattr__":
            return self._copies_for_trial(arguments, label)
        for handler in arguments.handlers if self._is_dry and method != "__getattr__" else ():
            slot = handler.source and self.slots.get(handler.source.register)
            if slot is not None and objects[slot] is handler.value:
                try:
                    objects[slot] = copy.deepcopy(handler.value)
                except Exception:
                    raise refusal(
                        f"only a real call can tell what {label} gives; call the function first"
                    ) from None
        return objects

    def _copies_for_trial(self, arguments: CallArguments, label: str) -> list[Any]:
        """A run may never get to a call in a region, so the one that finds its form must leave no mark."""
        objects = list(self._frame.objects)
        for handler in arguments.handlers:
            slot = self.slots.get(handler.source.register) if handler.source else handler.slot
            try:
                if slot is not None:
                    objects[slot] = copy.deepcopy(objects[slot])
            except Exception:
                raise refusal(
                    f"{label} works on an object that cannot be copied, so it cannot be in a compiled "
                    "loop or branch"
                ) from None
        return objects

    def _record(self, label: str, method: str, arguments: CallArguments, pinned: bool, is_open: bool) -> Any:
        recorder, journal, site = self._recorder, self._frame.journal, _site()
        key, receiver = self._key_for(label, site), real_of(arguments.receiver)
        shapes = [lengths_of(x) for x in arguments.operands]
        if rules.reads_in_memory_order(label, arguments.args, arguments.kwargs):
            _require_c_order(label, arguments.operands)
        place = key, repr(shapes)
        is_draw = rules.is_random(label, receiver)
        is_contained = rules.is_self_contained(label, receiver, method)
        may_fold = self._may_fold(label, method, arguments, place)
        folded = [handler for handler in arguments.handlers if handler.is_folded]
        if folded and not may_fold and (not is_contained or any(rules.is_generator(h.value) for h in folded)):
            raise Switch(folds_objects=False)
        if (
            rules.makes_warnings_errors(label, arguments.args, arguments.kwargs)
            and self._captures.may_fall_back
        ):
            raise refusal("compiled code gives no floating-point warnings; test with np.isfinite instead")
        if rules.looks_at_addresses(label) and not may_fold:
            raise refusal(f"{label} asks where arrays lie, which is not the same in compiled code")
        if self._is_dry and rules.may_write_files(label, arguments.args, arguments.kwargs):
            raise refusal(
                f"only a real call can make {label}, which may write files; call the function first"
            )
        may_change = arguments.operands or any(handler.source is None for handler in arguments.handlers)
        if (pinned or not recorder.strategy.opens_results) and may_change and recorder.state(Loops).chosen:
            raise refusal("Python needs a value that may differ in each turn, such as the text of the index")
        if not may_fold:
            self._check_can_call(label, is_contained)
            is_silent = is_draw or rules.only_looks(label, receiver, method)
            self.evaluator.run_effects(including_sinks=not is_silent and not self._is_dry)

        values = self._values_of(arguments.operands)
        first = FirstCall(label, method, arguments, values, self._objects_to_call(arguments, label, method))
        self.sharing.before_call(
            label, first.reach, arguments.handlers, may_write=not is_draw and method != "__getattr__"
        )
        repeats = key is not None and recorder.region is not None
        noted_as = None if repeats else self._frame.key_of(key)
        outcome = journal.outcomes.get(noted_as) or (
            journal.fetched.get(key) if journal.has_effects and not repeats else None
        )
        is_new = outcome is None
        if outcome is None:
            outcome = first.make(site)
        if repeats and rules.may_draw(label, receiver):
            outcome.traits = outcome.traits._replace(draws=True)  # the trial may have asked for no numbers
        if repeats and outcome.error is not None and not may_fold:
            raise refusal(
                f"{label} raised {outcome.error!r} on trial values, so its result's type is not known"
            )
        is_open = is_open or not all(map(is_concrete, shapes))
        is_open = is_open or (repeats and (label, site) in self._captures.history.varying)
        results = CallResults(
            self._captures, place, is_open, is_contained and not method.startswith("__get"), pinned
        )
        given = (arguments.receiver, *arguments.args)

        may_change_folded = (
            may_fold
            and outcome.traits.is_pure
            and recorder.region is None
            and self._embedded.isdisjoint(folded)
        )
        if is_new and folded and first.changed_objects and not may_change_folded:
            if outcome.undo is not None:
                outcome.undo()
            raise Switch(folds_objects=False)
        if is_new and folded and first.changed_objects and recorder.current_scope.is_speculative:
            raise refusal(f"{label} changes an object, in code that this call does not run")
        is_fixed = outcome.traits.is_pure and not first.drew_globally and not first.reach.has_users_code
        if is_new and may_fold and is_fixed:
            if recorder.strategy.folds_objects or not results.holds_objects(outcome.value):
                return self._fold(outcome, arguments, results, given)
        if may_fold:
            self._check_can_call(label, is_contained)
        self._embedded.update(folded)
        if noted_as is not None:
            journal.outcomes[noted_as] = outcome
        elif outcome.undo is not None:
            outcome.undo()
        self._check_outcome(label, outcome)

        op = self._new_op(label, method, arguments, site, key)
        op.traits = outcome.traits
        if first.reach.has_users_code and not outcome.traits.changed_lists:
            op.watcher = functools.partial(watch_for_changes, self._captures.is_users)
        if outcome.error is not None:
            op.form = forms.of_error(outcome.error)
            self.evaluator.note_done(op, self._add_step(op, arguments, []), ())
            raise outcome.error
        return self._record_result(op, outcome, arguments, first, results, is_draw)

    def _check_can_call(self, label: str, is_contained: bool) -> None:
        if self._captures.is_lazy:
            raise refusal(
                f"{label} must run once per call and on whole arrays, which Dask's tasks do not, so it "
                "cannot be used with Dask arrays; call it through map_blocks, and pass the result in"
            )
        if not is_contained:
            if self._recorder.region is not None:
                raise refusal(
                    f"{label} may have effects, so it cannot be tried out for a compiled loop or branch"
                )
            if self._recorder.current_scope.is_speculative:
                raise refusal(f"{label} may have effects, in code that this call does not run")
            self._stop_fetching()

    def _stop_fetching(self) -> None:
        """From a call that may change a library's objects on, the guards' values would be stale."""
        if not self._recorder.strategy.reads_are_steps:
            if self._has_fetched:
                raise Switch(reads_are_steps=True)
            self._recorder.strategy = self._recorder.strategy._replace(reads_are_steps=True)

    def _check_outcome(self, label: str, outcome: Outcome) -> None:
        if outcome.traits.changes_state:
            raise refusal(
                f"{label} changes a list, a dict, a variable or an object of yours, which the rest of the "
                "trace would not see; have it return what it finds instead"
            )
        if not outcome.traits.is_pure:
            self.sharing.after_call(outcome)
            self._stop_fetching()

    def _fold(
        self, outcome: Outcome, arguments: CallArguments, results: CallResults, given: Sequence[Any]
    ) -> Any:
        made_real(arguments.operands)  # the numbers among them become constants
        if outcome.error is not None:
            raise outcome.error
        self._write_back(outcome, arguments, [results.folded(value, given) for value in outcome.contents])
        return results.folded(outcome.value, given)

    def _write_back(self, outcome: Outcome, arguments: CallArguments, contents: Sequence[Any]) -> None:
        arrays = [arguments.operands[position] for position in outcome.traits.written]
        lists = [arguments.args[position] for position in outcome.traits.changed_lists]
        for target in arrays:
            family = target._storage.family
            if any(x is not target and x._storage in family for x in arguments.operands):
                raise refusal(
                    f"{outcome.label} writes to an array that overlaps another of its own; pass a copy"
                )
        for target, new in zip([*arrays, *lists], contents, strict=True):
            if type(target) is not Traced:
                target[:] = new
            elif new.ndim != target.ndim or not may_fit(lengths_of(new), lengths_of(target)):
                raise refusal(f"{outcome.label} changes the shape of an array in place; pass it a copy")
            else:
                target[...] = new

    def _tokens_for(self, op: LibraryCall, arguments: CallArguments) -> list[Variable]:
        tokens = [handler.token for handler in arguments.handlers]
        if op.method == "__call__" and not op.traits.is_pure:
            tokens.append(self._tokens_of_packages.get(op.label.partition(".")[0]))
        return [token for token in dict.fromkeys(tokens) if token is not None and token.scope.is_open]

    def _record_result(
        self,
        op: LibraryCall,
        outcome: Outcome,
        arguments: CallArguments,
        first: FirstCall,
        results: CallResults,
        is_draw: bool,
    ) -> Any:
        value = (outcome.value, *outcome.contents) if outcome.contents else outcome.value
        op.form = results.form_of_call(outcome, is_draw, op.repeats)
        op.needs_frame |= results.has_objects
        tokens = self._tokens_for(op, arguments)
        takes_floats = bool(tokens) or any(x.dtype.kind in "fc" for x in arguments.operands)
        op.gives_token = takes_floats and (results.has_objects or not op.traits.is_pure)
        op.specs = (*results.specs, *[InputSpec((), np.float64)] * op.gives_token)
        variables = self._add_step(op, arguments, tokens)

        arrays: list[Any] = []
        take_apart(op.form, value, arrays, self._frame.objects)
        self.evaluator.note_done(op, variables, [*arrays, *[np.zeros(())] * op.gives_token])
        made = results.stand_in(op.form, value, iter(variables), (arguments.receiver, *arguments.args))
        for handler in results.handlers:
            handler.is_private, handler.users_values = op.traits.is_private, first.users_values
        if op.gives_token:
            for handler in (*results.handlers, *(() if op.traits.is_pure else arguments.handlers)):
                handler.token = variables[-1]
            if op.method == "__call__" and not op.traits.is_pure:
                self._tokens_of_packages[op.label.partition(".")[0]] = variables[-1]
        if outcome.contents:
            made, *contents = made
            self._write_back(outcome, arguments, contents)
        self._note_sharing(op, arguments, first, results)
        return made

    def _note_sharing(
        self, op: LibraryCall, arguments: CallArguments, first: FirstCall, results: CallResults
    ) -> None:
        traits, holders = (
            op.traits,
            [h for h in (*arguments.handlers, *results.handlers) if h.is_folded or not h.is_constant],
        )
        for position in set(traits.owned).difference(traits.written):
            self.sharing.add(arguments.operands[position], None, holders, op.label)
            self.sharing.watch(first.given[position])
        if not results.arrays:
            return
        inside = Reach([*first.objects, *(h.value for h in results.handlers)], self._captures.is_users).arrays
        module = getattr(real_of(arguments.receiver), "__module__", "")
        if module in sys.modules and not traits.is_pure:
            variables = vars(sys.modules[module]).copy()  # another thread may add to them
            inside += [value for value in variables.values() if type(value) is np.ndarray]
        for number, (real, x) in enumerate(results.arrays):
            if shares_with(real, inside):
                self.sharing.add(x, real, holders, op.label)
                self.sharing.watch(real)
            elif not traits.is_pure:
                self.sharing.watch(real)
            for earlier, other in results.arrays[:number]:
                if np.may_share_memory(real, earlier):
                    mark_may_alias(x, other)
            for position in set(traits.viewed).difference(traits.written):
                mark_may_alias(x, arguments.operands[position])

    def finish(self) -> None:
        for handler in self.foreign:
            handler.collect()
        self.sharing.finish()

    def release(self) -> None:
        for handler in self.foreign:
            handler.release()
        self.foreign.clear()
        self._embedded.clear()
        self._frame.objects.clear()
        del self.evaluator, self.sharing, self._compiled
