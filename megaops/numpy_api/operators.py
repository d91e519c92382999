"""Gives the traced array its operators, its conversions, and NumPy's two dispatch protocols."""

from __future__ import annotations

import functools
import operator
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from megaops.numpy_api import (
    functions,  # noqa: F401  (fills the tables)
    scalars,
)
from megaops.numpy_api.dispatch import ATTRIBUTES, METHODS, SETTERS, Method, call_function, dispatch
from megaops.numpy_api.indexing import get_item, set_item
from megaops.numpy_api.ufuncs import call_ufunc, call_ufunc_method
from megaops.trace.active import active_recorder
from megaops.trace.array import Traced, is_python_number, lengths_of, lift
from megaops.trace.concrete import real_value
from megaops.trace.numbers import decide, python_arithmetic
from megaops.trace.opaque import is_opaque
from megaops.trace.recorder import current_recorder
from megaops.trace.refusals import is_ours, refusal

_BINARY = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "matmul": np.matmul,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
}
_WITHOUT_REFLECTION = {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "neg": np.negative,
    "pos": np.positive,
    "abs": np.absolute,
    "invert": np.invert,
}
# The functions of `capture.text` that format on behalf of rewritten code.
_FORMATTING_FOR_THE_USER = ("made_by", "_formatted")
_DEBUGGERS = ("bdb", "pdb", "_pydevd", "debugpy")
_ARRAY_LIKE = (np.ndarray, np.generic, int, float, complex, list, tuple, range)


def _operate(function: Callable[..., Any], ufunc: np.ufunc, *operands: Any, **kwargs: Any) -> Any:
    for x in operands:
        if type(x) is Traced:
            continue
        if is_opaque(x):
            method = f"__{'i' * bool(kwargs)}{function.__name__.rstrip('_')}__"
            label = f"{x.__class__.__name__}.{method}"
            return current_recorder().environment.call(label, operands[0], operands[1:], {}, method)
        if not isinstance(x, _ARRAY_LIKE) and not hasattr(type(x), "__array__"):
            return NotImplemented
    if is_python_number(operands[0]) or is_python_number(operands[-1]):
        if all(map(is_python_number, operands)):
            return python_arithmetic(function, ufunc, *operands)
        if any(type(x) is not Traced and isinstance(x, (list, tuple, range)) for x in operands):
            return NotImplemented  # so that `[x] * n` repeats the list
    if ufunc is np.power and type(operands[1]) in (int, float) and operands[0]._kind is np.ndarray:
        shortcut = _power_shortcut(operands[0].dtype, operands[1])
        if shortcut is not None:
            ufunc, operands = shortcut, operands[:1]
    return call_ufunc(ufunc, *operands, **kwargs)


@functools.lru_cache(maxsize=256, typed=True)
def _power_shortcut(dtype: np.dtype[Any], exponent: float) -> np.ufunc | None:
    """ndarray's `**` takes these short cuts, which differ from np.power at -0.0, at -inf and on bools."""
    if exponent == 2 and (np.ones(1, dtype) ** exponent).dtype == np.square(np.ones(1, dtype)).dtype:
        return np.square
    return {0.5: np.sqrt, -1: np.reciprocal}.get(exponent) if dtype.kind in "fc" else None


def _attach_operator(name: str, ufunc: np.ufunc) -> None:
    function = getattr(operator, f"__{name}__")

    def forward(self: Traced, *others: Any) -> Any:
        return _operate(function, ufunc, self, *others)

    def reflected(self: Traced, other: Any) -> Any:
        return _operate(function, ufunc, other, self)

    def in_place(self: Traced, other: Any) -> Any:
        if self._kind is np.ndarray:
            return _operate(function, ufunc, self, other, out=(self,))
        return _operate(function, ufunc, self, other)

    setattr(Traced, f"__{name}__", forward)
    if name in _BINARY:
        setattr(Traced, f"__r{name}__", reflected)
        setattr(Traced, f"__i{name}__", in_place)


def _attach_conversion(name: str, convert: Callable[..., Any], purpose: str) -> None:
    setattr(Traced, f"__{name}__", lambda self: decide(convert, self, purpose))


def _get_attribute(self: Traced, name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    real_type = self.__class__
    if real_type is not Traced and not hasattr(real_type, name):
        raise AttributeError(f"{real_type.__name__!r} object has no attribute {name!r}")
    if is_python_number(self):
        return scalars.attribute_of(self, name)
    if name in ATTRIBUTES:
        return ATTRIBUTES[name](self)
    if callable(getattr(real_type, name, None)):
        method, found = Method(name), METHODS.get(name)
        return lambda *args, **kwargs: dispatch(method, found, f"numpy.ndarray.{name}", (self, *args), kwargs)
    return getattr(real_value(self, f"ndarray.{name}"), name)


def _attach_setter(name: str, store: Callable[[Traced, Any], None]) -> None:
    def set_value(self: Traced, value: Any) -> None:
        if self._kind is not np.ndarray:
            raise AttributeError(f"attribute {name!r} of {self.__class__.__name__!r} objects is not writable")
        store(self, value)

    own = vars(Traced).get(name) or property(lambda self: _get_attribute(self, name))
    setattr(Traced, name, own.setter(set_value))


def _as_real_array(self: Traced, dtype: Any = None, copy: bool | None = None) -> Any:
    return np.array(real_value(self, "code that takes a real array"), dtype, copy=copy)


def _array_ufunc(self: Traced, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    if method == "__call__":
        return call_ufunc(ufunc, *inputs, **kwargs)
    return call_ufunc_method(ufunc, method, inputs, kwargs)


def _hash(self: Traced) -> int:
    if self._kind is np.ndarray:
        raise TypeError("unhashable type: 'numpy.ndarray'")
    return hash(real_value(self, "hashing"))


def _text(self: Traced, function: Callable[..., str], *args: Any) -> str:
    """Our own messages, and a debugger, get a description. The user's code gets the real text."""
    recorder, caller = self._storage.recorder, sys._getframe(2)
    if recorder is not active_recorder() or _wants_a_description(caller):
        return _describe(self)
    return recorder.environment.text_of(function, self, *args)


def _wants_a_description(frame: types.FrameType | None) -> bool:
    if frame is not None and is_ours(frame.f_code.co_filename):
        return frame.f_code.co_name not in _FORMATTING_FOR_THE_USER
    while frame is not None and type(frame.f_globals) is dict:
        if str(frame.f_globals.get("__name__")).startswith(_DEBUGGERS):
            return True
        frame = frame.f_back
    return False


_describe = Traced.__repr__


def _index(self: Traced) -> int:
    if self.dtype.kind not in "biu" or lengths_of(self):
        raise TypeError(f"{self.__class__.__name__!r} object cannot be interpreted as an integer")
    return operator.index(real_value(self, "using it as a Python int"))


def _copy(self: Traced, memo: Any = None) -> Any:
    return self.copy("K") if self._kind is np.ndarray else self


def _refuse_pickle(self: Traced, protocol: int) -> Any:
    raise refusal("a traced value cannot be pickled; return it from the function instead")


def _divmod(a: Any, b: Any) -> Any:
    return (a // b, a % b) if is_python_number(a) and is_python_number(b) else call_ufunc(np.divmod, a, b)


for _name, _ufunc in {**_BINARY, **_WITHOUT_REFLECTION}.items():
    _attach_operator(_name, _ufunc)
for _name, _store in SETTERS.items():
    _attach_setter(_name, _store)
_attach_conversion("bool", bool, "branching (if, while, and, or, not)")
for _convert in (int, float, complex):
    _attach_conversion(_convert.__name__, _convert, f"{_convert.__name__}()")
for _name in ("floor", "ceil", "trunc"):
    setattr(Traced, f"__{_name}__", lambda self, name=_name: scalars.to_whole(self, name))
for _name, _member in {
    "array": _as_real_array,
    "array_ufunc": _array_ufunc,
    "array_function": lambda self, function, types, args, kwargs: call_function(function, args, kwargs),
    "getattr": _get_attribute,
    "getitem": get_item,
    "setitem": set_item,
    "contains": lambda self, value: bool((lift(self) == value).any()),
    "hash": _hash,
    "format": lambda self, spec: _text(self, format, spec),
    "str": lambda self: _text(self, str),
    "repr": lambda self: _text(self, repr),
    "index": _index,
    "round": scalars.rounded,
    "divmod": _divmod,
    "rdivmod": lambda self, other: _divmod(other, self),
    "copy": _copy,
    "deepcopy": _copy,
    "reduce_ex": _refuse_pickle,
}.items():
    setattr(Traced, f"__{_name}__", _member)
