"""The calls of a library's functions and objects that become ops: much of SciPy, and `np.vectorize`.

An object that is made only to be called, as in `norm(mean, 1).logpdf(x)`, is *deferred*: it is not made at
all. If the function turns out to want more of it, the trace starts again and makes it.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from megaops import locks
from megaops.capture.bytecode import is_protected
from megaops.capture.calls.foreign import LABELLED, ForeignHandler
from megaops.capture.calls.rules import is_function, package_of
from megaops.capture.control.mapped_functions import call_vectorized
from megaops.capture.proxies import handler_of, is_proxy, real_of
from megaops.numpy_api.dispatch import attempt
from megaops.trace.array import Traced, known_array
from megaops.trace.concrete import stand_ins_in, with_arrays
from megaops.trace.opaque import is_opaque
from megaops.trace.refusals import refusal
from megaops.trace.restarts import Switch

if TYPE_CHECKING:
    from megaops.capture.captures import Captures


# The transforms of `scipy.fft` are objects of the second.
_SCIPY = ("scipy", "uarray")


class _Recipe(NamedTuple):
    """How an object was made. `name` is that of a distribution, or "vectorize"."""

    name: str
    args: Sequence[Any]
    kwargs: dict[str, Any]


class _Deferred(ForeignHandler):
    """Its `value` has the right class and no contents."""

    def _make_after_all(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Switch(defers_objects=False)

    # Whatever hands the object on asks where it is.
    slot = property(_make_after_all, lambda self, value: None)  # type: ignore[assignment]
    read = _make_after_all


def _on_arrays(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """SciPy takes only the array of a labelled object. Other objects have meanings of their own."""
    if any(is_opaque(x) and package_of(x.__class__) not in LABELLED for x in stand_ins_in((args, kwargs))):
        raise refusal("this call is traced for arrays and numbers")
    return function(*with_arrays(tuple(args)), **{name: with_arrays(x) for name, x in kwargs.items()})


def _may_raise_to_a_handler(function: Any) -> bool:
    """The function around can catch the error of a library's call, but not that of an op."""
    return str(getattr(function, "__module__", "")).startswith("scipy.linalg") and is_protected(
        sys._getframe(), by_except=True
    )


def _varies(*values: Any) -> bool:
    return any(type(x) is not Traced or known_array(x) is None for x in stand_ins_in(values))


class CompiledCalls:
    def __init__(self, captures: Captures) -> None:
        self._captures = captures
        # By the id of a stand-in, which is kept alive.
        self._recipes: dict[int, tuple[Any, _Recipe]] = {}

    def call(
        self, receiver: Any, method: str, args: Sequence[Any], kwargs: dict[str, Any], make: Callable[[], Any]
    ) -> Any:
        """The result, or NotImplemented if it is the library's to give. `make` records the library's call."""
        if type(receiver) is Traced and method in ("__matmul__", "__mul__") and is_proxy(args[0]):
            receiver, method, args = args[0], f"__r{method[2:]}", [receiver]
        real = real_of(receiver)
        if (
            not self._captures.recorder.gradient_orders
            and is_function(real)
            and _may_raise_to_a_handler(real)
        ):
            return NotImplemented
        if real is np.vectorize and method == "__call__" and args and callable(args[0]):
            return self._with_recipe(_Recipe("vectorize", args, kwargs), np.vectorize, make)
        if type(real) is np.vectorize and method == "__call__":
            return attempt(lambda: self._vectorized(receiver, args, kwargs), defers_errors=True)
        if is_proxy(receiver) and package_of(real if is_function(real) else type(real)) in _SCIPY:
            return attempt(lambda: self._scipy(receiver, method, args, kwargs, make), defers_errors=True)
        return NotImplemented

    def _with_recipe(self, recipe: _Recipe, kind: type, make: Callable[[], Any]) -> Any:
        is_deferred = self._captures.recorder.strategy.defers_objects
        made = _Deferred(self._captures, object.__new__(kind)).proxy if is_deferred else make()
        self._recipes[id(made)] = made, recipe
        return made

    def _vectorized(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if id(function) in self._recipes:
            _, made_from, options = self._recipes[id(function)][1]
        else:
            made_from, options = (
                (),
                {name: getattr(function, name) for name in ("pyfunc", "otypes", "excluded", "signature")},
            )
        if not callable(made_from[0] if made_from else options["pyfunc"]) or any(map(is_opaque, args)):
            return NotImplemented
        return call_vectorized(args, kwargs, *made_from, **options)

    def _scipy(
        self, receiver: Any, method: str, args: Sequence[Any], kwargs: dict[str, Any], make: Callable[[], Any]
    ) -> Any:
        with locks.loading:
            from megaops.scipy_api import registry, sparse
        real = real_of(receiver)
        if sparse.is_product(type(real), method):
            self._captures.calls.sharing.watch_attributes(real)
            product = functools.partial(
                sparse.product, type(real), receiver, is_on_the_right=method.startswith("__r")
            )
            return _on_arrays(product, args, kwargs) if not any(map(is_opaque, args)) else NotImplemented
        if type(real).__module__.startswith("scipy.stats."):
            return self._distribution(receiver, method, args, kwargs, make)
        function = (
            registry.implementation_of(real) if method == "__call__" and _varies(args, kwargs) else None
        )
        return NotImplemented if function is None else _on_arrays(function, args, kwargs)

    def _distribution(
        self, receiver: Any, method: str, args: Sequence[Any], kwargs: dict[str, Any], make: Callable[[], Any]
    ) -> Any:
        with locks.loading:
            from megaops.scipy_api import stats
        real = real_of(receiver)
        if (name := stats.name_of(real)) is not None:
            if method == "__call__":
                recipe: Any = _Recipe(name, stats.kept_by_freezing(name, args, kwargs), {})
                return self._with_recipe(recipe, stats.frozen_class_of(name), make)
            if method not in stats.methods_of(name) or not _varies(args, kwargs):
                return NotImplemented
            return _on_arrays(functools.partial(stats.evaluate, name, method), args, kwargs)
        if (
            len(args) != 1
            or kwargs
            or not any(method in stats.methods_of(own) for own in ("norm", "poisson"))
        ):
            return NotImplemented
        if id(receiver) in self._recipes:
            recipe = self._recipes[id(receiver)][1]
        else:
            self._captures.calls.sharing.watch_attributes(real)
            recipe = stats.parameters_of_frozen(real, real if handler_of(receiver).is_constant else receiver)
        if recipe is None or method not in stats.methods_of(recipe[0]):
            return NotImplemented
        return _on_arrays(
            functools.partial(stats.evaluate, recipe[0], method), (*args, *recipe[1]), recipe[2]
        )
