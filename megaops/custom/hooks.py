"""Ops that leave values alone, and show or change their gradients."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from megaops._opdef import OpDef, PythonArithmetic, apply
from megaops.autodiff.nesting import holds_floats, refill
from megaops.autodiff.state import gradient_state
from megaops.autodiff.user_rules.python_ops import checked_gradients, zero_filled
from megaops.autodiff.user_rules.to_graph import finish_rules
from megaops.core import placeholder
from megaops.core.dims import none_as_open, open_as_none
from megaops.custom.hook_calls import run_hook
from megaops.custom.opaque import check_callable, name_of
from megaops.custom.primitives import Primitive
from megaops.custom.signatures import common_dtype
from megaops.graph.input_spec import InputSpec
from megaops.graph.subgraph import describe_op, snapshot_op
from megaops.python_ops.base import InternalPythonOp
from megaops.static.pickling import Decorator
from megaops.static.transformed import stand_in_for
from megaops.trace.active import active_recorder
from megaops.trace.array import Traced, variable_of, wrap
from megaops.trace.recorder import Recorder, current_recorder
from megaops.trace.scopes import Variable
from megaops.trace.trees import leaves


class _Identity(InternalPythonOp):
    _passes_through = True

    def infer(self, *specs: InputSpec) -> Any:
        return specs

    def forward(self, *arrays: Any) -> Any:
        return arrays


def _checked_id(cell_id: Any) -> str:
    if not isinstance(cell_id, str):
        raise TypeError(f"cell_id must be a str, not {type(cell_id).__name__}")
    return cell_id


class HookBackward(_Identity, Primitive):
    """The identity. Each backward pass calls `fn((grad,))` on real arrays, and uses any result but None."""

    __module__ = "megaops.primitive"

    def __init__(self, fn: Callable[..., Any], cell_id: str = "") -> None:
        check_callable(fn, "HookBackward: fn")
        self.fn = fn
        self.cell_id = _checked_id(cell_id)
        self.add_prim_attr("cell_id", cell_id)

    def _pull(self, inputs: Any, outputs: Any, gradients: Any, wanted: Sequence[bool]) -> Sequence[Any]:
        label = f"the hook of {self._describe_op()}" + (f" {self.cell_id!r}" if self.cell_id else "")
        gradients = zero_filled(gradients, outputs)
        for hook in (*self._hooks, self.fn):
            gradients = run_hook(hook, label, gradients)
        return gradients


class InsertGradientOf(_Identity, Primitive):
    """The identity, with `fn(dout)` for its gradient. `fn` is traced."""

    __module__ = "megaops.primitive"
    _traced_attributes = ("fn",)

    def __init__(self, fn: Callable[..., Any]) -> None:
        check_callable(fn, "InsertGradientOf: fn")
        self.fn = fn
        if (recorder := active_recorder()) is not None:
            self._made_in = weakref.ref(recorder)
            recorder.add_finisher(finish_rules)

    def _holds_only_in(self, recorder: Any) -> bool:
        return hasattr(self, "_made_in") and self._made_in() is recorder

    def _pull(self, inputs: Any, outputs: Any, gradients: Any, wanted: Sequence[bool]) -> Sequence[Any]:
        real = self._unwrapped()
        made_in = getattr(real, "_made_in", None)
        if made_in is not None and made_in() is not current_recorder():
            raise TypeError(
                "the function of an InsertGradientOf could not be traced along with the forward pass; "
                "differentiate the original function, or make the InsertGradientOf outside it"
            )
        gradients = zero_filled(gradients, outputs)
        for hook in self._hooks:
            gradients = run_hook(hook, f"the hook of {self._describe_op()}", gradients)
        returned = (self if made_in is None else real).fn(*gradients)
        return checked_gradients(returned, inputs, f"{self._describe_op()}: fn")


class _Entry(_Identity):
    """Marks the inputs of a hooked function. A backward pass reaches its exit first."""

    _never_changes = True

    def __init__(self, hook: Callable[..., Any], cell_id: str) -> None:
        self.hook, self.cell_id = hook, cell_id

    def _describe_op(self) -> str:
        return "the backward_hook" + (f" {self.cell_id!r}" if self.cell_id else "")

    def _pull(self, inputs: Any, outputs: Any, gradients: Any, wanted: Sequence[bool]) -> Sequence[Any]:
        *leaving, _ = zero_filled(gradients, outputs)
        arriving = gradient_state().arriving.pop(variable_of(outputs[-1]).number, ())
        return [*run_hook(self.hook, self._describe_op(), leaving, self.cell_id, arriving), None]


class _Exit(_Identity):
    """Its last input is a token from the entry. A gradient for that makes sure that the entry is reached."""

    _never_changes = True

    def _describe_op(self) -> str:
        return "backward_hook"

    def _pull(self, inputs: Any, outputs: Any, gradients: Any, wanted: Sequence[bool]) -> Sequence[Any]:
        *arriving, token = zero_filled(gradients, outputs)
        gradient_state().arriving[variable_of(inputs[-1]).number] = arriving
        return [*gradients[:-1], token]


def _marked(op: InternalPythonOp, tree: Any, token: Variable) -> tuple[Any, Variable]:
    """Passes the floating-point leaves, and the token, through `op`."""
    floats = [variable_of(leaf) for leaf in leaves(tree) if holds_floats(leaf)]
    *variables, token = current_recorder().emit(op, [*floats, token])
    marked = map(wrap, variables)
    return refill(tree, [next(marked) if holds_floats(leaf) else leaf for leaf in leaves(tree)]), token


def _call_hooked(function: Callable[..., Any], hook: Any, cell_id: str, args: Any, kwargs: Any) -> Any:
    recorder = current_recorder()
    # The hook runs even if only what the function reads from elsewhere, such as weights, is differentiated.
    token = recorder.new_constant(0.0)
    if recorder.region is not None:  # a body would keep a constant to itself
        inner, recorder.current_scope = recorder.current_scope, recorder.root
        (token,), recorder.current_scope = recorder.emit(PythonArithmetic(np.positive), [token]), inner
    gradient_state().always_active.add(token.number)
    (args, kwargs), token = _marked(_Entry(hook, cell_id), (args, kwargs), token)
    for leaf in leaves((args, kwargs)):
        if type(leaf) is Traced and holds_floats(leaf):
            leaf._storage.refusal_to_write = (
                "a hooked function cannot write to its arguments; write to a copy"
            )
    return _marked(_Exit(), function(*args, **kwargs), token)[0]


class _HookedFunction(Decorator):
    def __init__(self, function: Callable[..., Any], hook: Callable[..., Any], cell_id: str) -> None:
        self.__name__, self.__wrapped__ = name_of(function), function
        self._hook, self._cell_id, self._made_in = hook, cell_id, active_recorder()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if active_recorder() is None:
            return self.__wrapped__(*args, **kwargs)
        function = stand_in_for(self.__wrapped__, self._made_in)
        return _call_hooked(function, self._hook, self._cell_id, args, kwargs)


class _HookedOp(InternalPythonOp):
    """Where it is traced, it gives way to its op, which then fuses as any other."""

    _never_changes = True

    def __init__(self, op: OpDef, hook: Callable[..., Any], cell_id: str) -> None:
        self.op, self.hook, self.cell_id = snapshot_op(op), hook, cell_id

    def _describe_op(self) -> str:
        return f"backward_hook({describe_op(self.op)})"

    def infer(self, *specs: InputSpec) -> list[InputSpec]:
        recorder = Recorder()
        nodes = [placeholder(none_as_open(spec.shape), spec.dtype) for spec in specs]
        outputs = recorder.emit(self.op, [*map(recorder.new_variable, nodes)])
        return [InputSpec(open_as_none(y.node.shape), y.node.dtype) for y in outputs]

    def _input_dtypes(self, operands: Sequence[Any]) -> list[Any]:
        return [common_dtype(operands) if x.weak else None for x in operands]

    def forward(self, *arrays: Any) -> Any:
        return apply(self.op, *arrays)

    def _expand(self, variables: Sequence[Variable]) -> list[Variable] | None:
        if active_recorder() is None:
            return None
        function = functools.partial(apply, self.op)
        return [
            *map(variable_of, _call_hooked(function, self.hook, self.cell_id, [*map(wrap, variables)], {}))
        ]


def backward_hook(fn: Callable[..., Any], hook: Callable[..., Any], cell_id: str = "") -> Callable[..., Any]:
    """Wraps a function or an op, so that each backward pass calls `hook(cell_id, grad_input, grad_output)`.

    These are the gradients that arrive at its floating-point outputs, and those that leave for its
    floating-point inputs. A result other than None replaces the latter.
    """
    check_callable(fn, "backward_hook: fn")
    check_callable(hook, "backward_hook: hook")
    if isinstance(fn, OpDef):
        return _HookedOp(fn, hook, _checked_id(cell_id))
    return _HookedFunction(fn, hook, _checked_id(cell_id))
