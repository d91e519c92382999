"""Functions of constants, which are run rather than traced."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from megaops.custom.opaque import check_callable, name_of
from megaops.python_ops.snapshot import Derived, Snapshot, same_values
from megaops.static.pickling import Decorator
from megaops.trace.active import active_recorder, paused
from megaops.trace.array import wrap_known
from megaops.trace.concrete import made_real
from megaops.trace.trees import map_leaves


class _Evaluation(Derived):
    def __init__(self, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
        self._call = function, args, kwargs
        self.result = function(*args, **kwargs)
        self.snapshot = Snapshot()
        self.snapshot.add(lambda: function)
        self.snapshot.add(lambda: (getattr(function, "__self__", None), args, kwargs))
        self.snapshot.start(contents=True)

    def derive_again(self) -> _Evaluation | None:
        now = _Evaluation(*self._call)
        return now if same_values(now.result, self.result) else None


def _own_copy(leaf: Any) -> Any:
    return wrap_known(leaf.copy()) if type(leaf) is np.ndarray and leaf.dtype.kind in "biufc" else leaf


class constexpr(Decorator):
    """Marks a function of constants. It runs while tracing, as plain Python, and its result is a constant."""

    __module__ = "megaops.primitive"

    def __init__(self, fn: Callable[..., Any]) -> None:
        check_callable(fn, "what constexpr decorates")
        functools.update_wrapper(self, fn, updated=())
        self._function = fn

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        recorder = active_recorder()
        if recorder is None:
            return self._function(*args, **kwargs)
        name = f"the constexpr {name_of(self._function)}"
        call: Any = (self._function, *made_real((args, kwargs), f"{name} takes only constants, so it"))
        function, args, kwargs = recorder.environment.unwrap(call, name)
        with paused():
            evaluation = _Evaluation(function, args, kwargs)
        recorder.environment.guards.expect_true(_Evaluation.still_holds, evaluation, f"the result of {name}")
        return map_leaves(_own_copy, evaluation.result)
