"""Primitives: ops whose types, values and gradients each come from a method of their own."""

from __future__ import annotations

import copy
import enum
import functools
import inspect
import operator
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from megaops._opdef import PyOpBase, apply
from megaops.autodiff.user_rules.python_ops import checked_gradients, zero_filled
from megaops.core.node import DType
from megaops.custom import inference, write_back
from megaops.custom.hook_calls import run_hook
from megaops.custom.opaque import check_callable
from megaops.custom.registries import bprop_getters, vm_impl_registry
from megaops.custom.signatures import Signature, as_signatures, bind, common_dtype, promoted, sig_rw
from megaops.graph.arrays import as_array
from megaops.graph.input_spec import InputSpec
from megaops.python_ops.base import Conventions, InternalPythonOp, Operand
from megaops.python_ops.declaration import Declaration, attributes_set, operand_of
from megaops.python_ops.results import checked_outputs
from megaops.python_versions import signature_of
from megaops.trace.active import active_recorder, paused
from megaops.trace.array import Traced, variable_of, wrap_known
from megaops.trace.recorder import current_recorder

Initialiser = TypeVar("Initialiser", bound=Callable[..., None])
# Primitives that are older than these methods may have attributes of the same names.
_ALIASES = ("add_attr", "set_instance_name", "_clone")


class PrimType(enum.Enum):
    """How a primitive's output types are found. With `py_infer_check`, the output is like the inputs."""

    __module__ = "megaops.primitive"
    unknown, builtin, py_infer_shape, user_custom, py_infer_check = range(5)


class Primitive(InternalPythonOp):
    """An op with a name and attributes. Give it `vm_impl`, and `get_bprop` for a gradient."""

    __module__ = "megaops.primitive"
    _forward_name = "vm_impl"
    name = "Primitive"
    instance_name = ""
    prim_type = PrimType.unknown
    _attribute_names: tuple[str, ...] = ()
    _signatures: tuple[Signature, ...] = ()
    _constant_inputs: tuple[int, ...] = ()
    _is_constant = False
    _hooks: tuple[Callable[..., Any], ...] = ()
    # In the copy that serves one use: the value of each input that is a constant.
    _input_values: Sequence[Any] | None = None
    # There too: what `_run_own_methods` gave, by the specs of the inputs.
    _own_results: dict[tuple[InputSpec, ...], dict[str, Any] | None]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Here and not in `__init__`, which a subclass need not call."""
        super().__init_subclass__(**kwargs)
        cls.name = vars(cls).get("name", cls.__name__)
        if "__mindspore_signature__" in vars(cls):
            cls._signatures = as_signatures(vars(cls)["__mindspore_signature__"], cls.__name__)

    def __init__(self, name: str | None = None) -> None:
        if name is not None:
            self.name = _checked_str(name, "a primitive's name")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) < len(self._signatures):
            args = tuple(bind(self._signatures, args, kwargs, self._describe_op()))
        results = apply(self, *args)
        return results[0] if len(results) == 1 else results

    def __copy__(self) -> Primitive:
        clone = type(self).__new__(type(self))
        clone.scope = self.scope
        for name, value in vars(self).items():
            vars(clone)[name] = copy.copy(value) if type(value) in (list, dict, set, np.ndarray) else value
        return clone

    def _clone(self) -> Primitive:
        """A copy with attributes of its own."""
        return copy.copy(self)

    def __repr__(self) -> str:
        attributes = ", ".join(f"{name}={value!r}" for name, value in self.get_attr_dict().items())
        return f"{self._describe_op()}({attributes})"

    def add_prim_attr(self, name: str, value: Any) -> Primitive:
        """Sets an attribute, and lists it in `get_attr_dict`."""
        _checked_str(name, "the name of an attribute")
        if isinstance(value, types.ModuleType):
            raise TypeError(f"{self._describe_op()}: attribute {name!r} cannot be a module")
        if name not in _ALIASES and callable(getattr(Primitive, name, None)):
            raise ValueError(f"{self._describe_op()}: attribute {name!r} would hide the method of that name")
        setattr(self, name, value)
        if name not in self._attribute_names:
            self._attribute_names += (name,)
        return self

    def add_attr(self, name: str, value: Any) -> Primitive:
        """Another name for `add_prim_attr`."""
        return self.add_prim_attr(name, value)

    def get_attr_dict(self) -> dict[str, Any]:
        """A new dict of the attributes that were added, as they are now."""
        return {name: getattr(self, name) for name in self._attribute_names if hasattr(self, name)}

    def set_prim_instance_name(self, instance_name: str) -> Primitive:
        """Labels this instance in messages."""
        self.instance_name = _checked_str(instance_name, "an instance name")
        return self

    def set_instance_name(self, instance_name: str) -> Primitive:
        """Another name for `set_prim_instance_name`."""
        return self.set_prim_instance_name(instance_name)

    def set_prim_type(self, prim_type: PrimType) -> Primitive:
        """Picks `infer_shape` and `infer_dtype`, or `check_shape` and `check_dtype`."""
        if not isinstance(prim_type, PrimType):
            raise TypeError(f"set_prim_type takes a PrimType, not {type(prim_type).__name__}")
        self.prim_type = prim_type
        return self

    def set_const_prim(self, is_const: bool = True) -> Primitive:
        """Has the primitive evaluated while tracing. All of its inputs must then be constants."""
        self._is_constant = bool(is_const)
        return self

    def set_const_input_indexes(self, indexes: Iterable[int]) -> Primitive:
        """Says that the inputs at these positions must be constants."""
        positions = tuple(map(operator.index, indexes))
        if positions and min(positions) < 0:
            raise ValueError(f"the position of an input cannot be negative, but one is {min(positions)}")
        self._constant_inputs = positions
        return self

    def set_signatures(self, signatures: Iterable[Any]) -> Primitive:
        """Takes what `make_sig` gives for each input."""
        self._signatures = as_signatures(signatures, self._describe_op())
        return self

    def register_hook(self, hook: Callable[..., Any]) -> Primitive:
        """Puts a `HookBackward(hook)` on the output. Hooks run in the order that they were added."""
        check_callable(hook, "a hook")
        self._hooks += (hook,)
        return self

    def vm_impl(self, *arrays: Any, **kwargs: Any) -> Any:
        """Computes the outputs from real arrays. By default, the registered implementation does."""
        factory = vm_impl_registry.find(self)
        if factory is None:
            raise NotImplementedError(
                f"{self._describe_op()} cannot run: define its vm_impl(self, *arrays), or register a factory "
                f"with @vm_impl_registry.register({self.name!r})"
            )
        # It is made anew each time, as it may have captured attributes that have changed.
        return factory(self)(*arrays)

    def get_bprop(self) -> Callable[..., Any]:
        """Returns `bprop(*inputs, out, dout)`, which is traced. By default, the registered factory does."""
        factory = bprop_getters.find(self._unwrapped())
        if factory is None:
            raise TypeError(
                f"cannot differentiate {self._describe_op()}: define its get_bprop(self), or register a "
                f"factory with @bprop_getters.register({self.name!r})"
            )
        if (recorder := active_recorder()) is not None:
            guards = recorder.environment.guards
            guards.expect_is(guards.call(bprop_getters.find, guards.constant(self._unwrapped())), factory)
            factory = recorder.environment.wrap_constant(factory)
        return factory(self)

    def infer(self, *specs: InputSpec) -> tuple[InputSpec, ...]:
        if (values := self._input_values) is None:
            return Primitive.infer(self._for_one_use([None] * len(specs)), *specs)
        found = self._run_own_methods(specs, values)
        if self.prim_type is PrimType.py_infer_check and found is None:
            outputs = inference.checked(self, specs, self._describe_op())
        else:
            outputs = inference.inferred(self, specs, found, self._describe_op())
        return *outputs, *(specs[position] for position in self._conventions(len(specs)).written)

    def forward(self, *arrays: Any) -> Any:
        if self._signatures and (written := self._conventions(len(arrays)).written):
            return write_back.run(self.vm_impl, arrays, written, self._describe_op())
        return self.vm_impl(*arrays)

    def _describe_op(self) -> str:
        return f"{self.name} {self.instance_name!r}" if self.instance_name else str(self.name)

    def _for_one_use(self, values: Sequence[Any]) -> Primitive:
        """A shallow copy, so that what is set on it does not reach other uses."""
        use = type(self).__new__(type(self))
        vars(use).update(vars(self), _input_values=values, _own_results={})
        for name, value in PyOpBase.__getstate__(self)[1].items():  # type: ignore[index,unused-ignore]
            object.__setattr__(use, name, value)
        return use

    def _run_own_methods(self, specs: Sequence[InputSpec], values: Sequence[Any]) -> dict[str, Any] | None:
        """Only once for a use, since they may work out an attribute from its earlier value."""
        if (key := tuple(specs)) not in self._own_results:
            self._own_results[key] = inference.by_own_methods(self, specs, values, self._describe_op())
        return self._own_results[key]

    def _forward_with(self, attributes: dict[str, Any], *arrays: Any) -> Any:
        use = self._for_one_use(arrays)
        vars(use).update(attributes)
        before = dict(vars(use))
        try:
            return use.forward(*arrays)
        finally:
            # What `vm_impl` itself stores is the primitive's, as in any other call.
            vars(self).update(attributes_set(use, before))

    def _reads_values(self) -> bool:
        return inference.defines(self, "__infer__") or inference.defines(self, "__check__")

    def _conventions(self, input_count: int) -> Conventions:
        signatures, constants = self._signatures, self._constant_inputs
        if signatures and len(signatures) != input_count:
            raise ValueError(f"{self._describe_op()} takes {len(signatures)} inputs, not {input_count}")
        if constants and max(constants) >= input_count:
            raise ValueError(
                f"{self._describe_op()}: input {max(constants)} must be a constant, but {input_count} came"
            )
        written = tuple(
            [position for position, entry in enumerate(signatures) if entry.rw is sig_rw.RW_WRITE]
        )
        return Conventions(tuple(range(input_count)) if self._is_constant else constants, written)

    def _input_dtypes(self, operands: Sequence[Operand]) -> list[DType | None]:
        if self._signatures:
            return promoted(self._signatures, operands, self._describe_op())
        # The output is like the inputs together, and a spec could not say that one of them is weak.
        checks = self.prim_type is PrimType.py_infer_check
        return [
            common_dtype(operands) if checks and x.weak and position not in self._constant_inputs else None
            for position, x in enumerate(operands)
        ]

    def _may_fold(self) -> bool:
        if any(entry.rw is sig_rw.RW_WRITE for entry in self._signatures):
            return False
        return (
            self._is_constant
            or inference.defines(self, "infer_value")
            or inference.defines(self, "__infer__")
        )

    def _fold(self, specs: Sequence[InputSpec], values: Sequence[Any]) -> tuple[Any, ...] | None:
        if (found := self._run_own_methods(specs, values)) is not None:
            method, result = "__infer__", found.get("value")
        else:
            method, result = "infer_value", getattr(self, "infer_value", lambda *_: None)(*values)
        if result is None and self._is_constant and all(value is not None for value in values):
            if inference.defines(self, "infer_shape") or inference.defines(self, "infer_dtype"):
                self.infer(*specs)  # for the attributes that it sets
            method, result = "vm_impl", self.vm_impl(*values)
        if result is None:
            return None
        who = f"{self._describe_op()}: {method}"
        if not inference.declares_types(self):
            several = isinstance(result, tuple) and any(isinstance(part, np.ndarray) for part in result)
            return tuple(map(as_array, result if several else [result]))
        outputs = self.infer(*specs)
        if len(outputs) == 1 and isinstance(result, (tuple, list)) and not any(map(np.ndim, result)):
            result = np.array(result, outputs[0].dtype).reshape(-1 if outputs[0].shape else ())
        return tuple(checked_outputs(result, outputs, who))

    def _pull(self, inputs: Any, outputs: Any, gradients: Any, wanted: Sequence[bool]) -> Sequence[Any]:
        who = self._describe_op()
        outputs, gradients = write_back.merged(
            outputs, gradients, self._conventions(len(inputs)).written, who
        )
        gradients = zero_filled(gradients, outputs)
        for hook in self._hooks:
            gradients = run_hook(hook, f"the hook of {who}", gradients)
        use = self
        if attributes := _set_by_inference(self._unwrapped(), inputs):
            use = current_recorder().environment.wrap_new_object(Primitive.__new__(type(self._unwrapped())))
            vars(use).update(vars(self), **attributes)
        bprop = use.get_bprop()
        check_callable(bprop, f"{who}: the result of get_bprop")
        out, dout = (
            part[0] if len(part) == 1 else part for part in (zero_filled(outputs, outputs), gradients)
        )
        constants = self._conventions(len(inputs)).constants
        given = [_known(x) if n in constants else x for n, x in enumerate(zero_filled(inputs, inputs))]
        returned = bprop(*given, out, dout)
        if not isinstance(returned, (tuple, list)) and not hasattr(returned, "dtype"):
            raise TypeError(f"{who}: bprop must return a tuple, not {returned.__class__.__name__}")
        return checked_gradients(returned, inputs, f"{who}: bprop")


class PrimitiveWithInfer(Primitive):
    """A primitive whose outputs `infer_shape` and `infer_dtype` describe. An open length is None."""

    __module__ = "megaops.primitive"
    prim_type = PrimType.py_infer_shape

    @inference.default
    def infer_shape(self, *shapes: Any, **kwargs: Any) -> Any:
        """The output's shape, or a tuple of shapes. By default, the first input's."""
        return shapes[0]

    @inference.default
    def infer_dtype(self, *dtypes: Any, **kwargs: Any) -> Any:
        """The output's dtype, or a tuple of dtypes. By default, the first input's."""
        return dtypes[0]

    @inference.default
    def infer_value(self, *values: Any, **kwargs: Any) -> Any:
        """Gets None for each input that is not a constant. A result other than None takes the op's place."""
        return None

    @inference.default
    def __infer__(self, *inputs: Any) -> dict[str, Any]:
        """Stands for all three. The result, like each input, is a dict of "shape", "dtype" and "value"."""
        return {
            key: getattr(self, f"infer_{key}")(*(x[key] for x in inputs))
            for key in ("dtype", "shape", "value")
        }


class PrimitiveWithCheck(Primitive):
    """A primitive whose output has the shape and dtype of its inputs broadcast together."""

    __module__ = "megaops.primitive"
    prim_type = PrimType.py_infer_check

    @inference.default
    def check_shape(self, *shapes: Any, **kwargs: Any) -> None:
        """Raises if the shapes will not do."""

    @inference.default
    def check_dtype(self, *dtypes: Any, **kwargs: Any) -> None:
        """Raises if the dtypes will not do."""

    @inference.default
    def __check__(self, *inputs: Any) -> None:
        """Stands for both. Each input is a dict with a "shape", a "dtype" and a "value"."""
        self.check_dtype(*(x["dtype"] for x in inputs))
        self.check_shape(*(x["shape"] for x in inputs))


def _set_by_inference(primitive: Primitive, inputs: Sequence[Traced]) -> dict[str, Any]:
    recorder, nodes = current_recorder(), [variable_of(x).node for x in inputs]
    with paused():
        return Declaration(primitive, [operand_of(x, recorder.context.known(x)) for x in nodes]).attributes


def _known(x: Traced) -> Any:
    """A constant input with its value, so that a bprop can use it as an axis or a shape."""
    node = variable_of(x).node
    value = operand_of(node, current_recorder().context.known(node)).value
    if isinstance(value, np.ndarray):
        return wrap_known(value.copy())
    return x if value is None else value


def _checked_str(value: Any, what: str) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a str, not {type(value).__name__}")
    return value


def _record_arguments(primitive: Any, signature: inspect.Signature, args: Any, kwargs: Any) -> None:
    bound = signature.bind(primitive, *args, **kwargs)
    bound.apply_defaults()
    for name, value in list(bound.arguments.items())[1:]:
        is_rest = signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
        for item in value.items() if is_rest else [(name, value)]:
            primitive.add_prim_attr(*item)


def prim_attr_register(init: Initialiser) -> Initialiser:
    """For `__init__`: names the primitive after its class, and records each argument as an attribute."""
    check_callable(init, "what prim_attr_register decorates")
    record = functools.partial(_record_arguments, signature=signature_of(init))

    @functools.wraps(init)
    def initialise(self: Any, /, *args: Any, **kwargs: Any) -> None:
        record(self, args=args, kwargs=kwargs)
        init(self, *args, **kwargs)

    return initialise  # type: ignore[return-value]
