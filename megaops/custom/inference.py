"""Works out a primitive's output specs from its `infer_*` or `check_*` methods, or their stand-ins."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from megaops.core import broadcast_shapes
from megaops.core.dims import none_as_open, open_as_none
from megaops.graph.input_spec import InputSpec

Method = TypeVar("Method", bound=Callable[..., Any])

_DEFAULTS: set[Any] = set()


def default(method: Method) -> Method:
    """Marks a method that is only there to be overridden."""
    _DEFAULTS.add(method)
    return method


def defines(primitive: Any, name: str) -> bool:
    method = getattr(primitive, name, None)
    return method is not None and getattr(method, "__func__", None) not in _DEFAULTS


def declares_types(primitive: Any) -> bool:
    return defines(primitive, "__infer__") or (
        defines(primitive, "infer_shape") and defines(primitive, "infer_dtype")
    )


def by_own_methods(
    primitive: Any, specs: Sequence[InputSpec], values: Sequence[Any], who: str
) -> dict[str, Any] | None:
    """Runs `__check__` and `__infer__`, if it defines them, and gives the result of the latter."""
    inputs = [
        {"shape": x.shape, "dtype": x.dtype, "value": value} for x, value in zip(specs, values, strict=True)
    ]
    if defines(primitive, "__check__"):
        primitive.__check__(*map(dict, inputs))
    if not defines(primitive, "__infer__"):
        return None
    found = primitive.__infer__(*inputs)
    if not isinstance(found, dict) or not found.keys() >= {"shape", "dtype"}:
        raise TypeError(f"{who}: __infer__ must return a dict with a 'shape' and a 'dtype', not {found!r}")
    return found


def _is_several_shapes(value: Any) -> bool:
    return isinstance(value, (tuple, list)) and any(isinstance(item, (tuple, list)) for item in value)


def inferred(
    primitive: Any, specs: Sequence[InputSpec], found: dict[str, Any] | None, who: str
) -> list[InputSpec]:
    """`found` is what `by_own_methods` gave."""
    has_shape, has_dtype = defines(primitive, "infer_shape"), defines(primitive, "infer_dtype")
    shape: Any
    dtype: Any
    if found is not None:
        shape, dtype, has_shape, has_dtype = found["shape"], found["dtype"], True, True
    elif not specs and not (has_shape and has_dtype):
        raise TypeError(f"{who} has no input for its output to be like; define infer_shape and infer_dtype")
    else:
        shape = primitive.infer_shape(*(spec.shape for spec in specs)) if has_shape else specs[0].shape
        dtype = primitive.infer_dtype(*(spec.dtype for spec in specs)) if has_dtype else specs[0].dtype
    several = isinstance(dtype, (tuple, list))
    shapes = shape if _is_several_shapes(shape) or (several and not dtype and not shape) else [shape]
    dtypes = dtype if several else [dtype] * (1 if has_dtype else len(shapes))
    shapes = shapes if has_shape else shapes * len(dtypes)
    if len(shapes) != len(dtypes):
        raise ValueError(
            f"{who}: infer_shape gives {len(shapes)} outputs, but infer_dtype gives {len(dtypes)}"
        )
    return [_spec(*pair, position, who) for position, pair in enumerate(zip(shapes, dtypes, strict=True))]


def _spec(shape: Any, dtype: Any, position: int, who: str) -> InputSpec:
    for method, kind, value in (("infer_shape", "shape", shape), ("infer_dtype", "dtype", dtype)):
        try:
            spec = InputSpec(shape, dtype if kind == "dtype" else bool)
        except (TypeError, ValueError) as error:
            message = f"{who}: {method} must give a {kind} for output {position}, not {value!r} ({error})"
            raise (TypeError if isinstance(error, TypeError) else ValueError)(message) from None
    return spec


def checked(primitive: Any, specs: Sequence[InputSpec], who: str) -> list[InputSpec]:
    if not specs:
        raise TypeError(f"{who} has no inputs for its output to be like; use PrimitiveWithInfer")
    for name, attribute in (("check_shape", "shape"), ("check_dtype", "dtype")):
        if defines(primitive, name) and not defines(primitive, "__check__"):
            getattr(primitive, name)(*(getattr(spec, attribute) for spec in specs))
    try:
        shape = broadcast_shapes(*(none_as_open(spec.shape) for spec in specs))
    except ValueError as error:
        raise ValueError(f"{who}: {error}") from None
    data = [spec for position, spec in enumerate(specs) if position not in primitive._constant_inputs]
    return [InputSpec(open_as_none(shape), np.result_type(*(spec.dtype for spec in data or specs)))]
