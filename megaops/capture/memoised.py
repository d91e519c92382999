"""What traced code gets for a function under `functools.lru_cache`."""

from __future__ import annotations

import functools
import types
from typing import TYPE_CHECKING, Any

from megaops.trace.active import active_recorder, paused
from megaops.trace.concrete import is_data, made_real, traced_in
from megaops.trace.guards import Source

if TYPE_CHECKING:
    from megaops.capture.captures import Captures


def _result_of(call: functools.partial[Any]) -> Any:
    return call()


class Memoised:
    """The guards ask the cache on each call, so a trace sees what is in it then. A hit costs little."""

    def __init__(self, captures: Captures, function: Any) -> None:
        self._captures, self.__wrapped__ = captures, function

    def __getattr__(self, name: str) -> Any:
        return self._captures.wrap_constant(getattr(self.__wrapped__, name))

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        captures, function = self._captures, self.__wrapped__
        if active_recorder() is not captures.recorder:
            return function(*args, **kwargs)
        name = f"the cache of {function.__name__}"
        if any(map(is_data, traced_in((args, kwargs)))):
            return captures.call(function.__name__, function, args, kwargs)
        args, kwargs = captures.unwrap(made_real((args, kwargs), name), name)
        call = functools.partial(function, *args, **kwargs)
        with paused():
            value = call()
        register = captures.guards.call(_result_of, captures.guards.constant(call, name))
        return captures.wrap(Source(value, register, f"{function.__name__}{args!r:.80}"))
