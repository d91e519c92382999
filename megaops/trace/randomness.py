"""Refuses random draws, which a trace would freeze. A generator that the function seeds itself is fine."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from megaops.trace.dispatch import made_real
from megaops.trace.recorder import active_recorder, refusal

MODULES = ("numpy.random", "random", "secrets")
_FROZEN = (
    "a random draw would be made once and then repeated by every call; use a random op of megaops.ops, "
    "such as UniformRNG, GaussianRNG or Dropout, or draw outside and pass the numbers in"
)


def is_generator(value: Any) -> bool:
    kinds = []
    if (module := sys.modules.get("random")) is not None:
        kinds += [module.Random]
    if (module := sys.modules.get("numpy.random")) is not None:
        kinds += [module.Generator, module.RandomState, module.BitGenerator, module.SeedSequence]
    return isinstance(value, tuple(kinds))


def refuse_draw(*args: Any, **kwargs: Any) -> Any:
    raise refusal(_FROZEN)


def seeded_only(make: Callable[..., Any]) -> Callable[..., Any]:
    """Stands for what makes a generator. Without a seed, that would draw from the operating system."""

    def stand_in(*args: Any, **kwargs: Any) -> Any:
        seeds = [seed for seed in (*args, *kwargs.values()) if seed is not None]
        unseeded = not seeds or type(seeds[0]) is GeneratorStandIn or make.__name__ == "SystemRandom"
        if unseeded and active_recorder():
            refuse_draw()
        return make(*made_real(args, "a seed"), **made_real(kwargs, "a seed"))

    return stand_in


class GeneratorStandIn:
    def __init__(self, kind: type) -> None:
        self._kind = kind

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._kind

    def __getattr__(self, name: str) -> Any:
        return refuse_draw if callable(getattr(self._kind, name)) else refuse_draw()


def _state_of(generator: Any) -> Any:
    if hasattr(generator, "getstate"):
        return generator.getstate()
    import pickle

    return pickle.dumps(generator.get_state(legacy=False))


class SomeThreadDrew(Exception):
    """The draw may have been another thread's, such as Dask's event loop. Tracing under watch will tell."""


class GlobalGenerators:
    """Libraries draw from these out of any stand-in's sight, so their states are compared instead."""

    def __init__(self) -> None:
        modules = {name: sys.modules[name] for name in ("random", "numpy.random") if name in sys.modules}
        self._before = [(name, module, _state_of(module)) for name, module in modules.items()]

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Sees this thread's own draws from `random`, at the price of slowing every call."""
        shared = sys.modules["random"].random.__self__

        def on_event(frame: Any, event: str, function: Any) -> None:
            in_module = event == "call" and frame.f_globals.get("__name__") == "random"
            is_native = event == "c_call" and getattr(function, "__self__", None) is shared
            if is_native or (in_module and frame.f_locals.get("self") is shared):
                refusal(f"something drew from `random`: {_FROZEN}")  # which fails the trace when it ends

        self._before = [entry for entry in self._before if entry[0] != "random"]
        sys.setprofile(on_event)
        try:
            yield
        finally:
            sys.setprofile(None)

    def refuse_draws(self, line: tuple[str, int] | None) -> None:
        for name, module, state in self._before:
            if _state_of(module) != state:
                if name == "random" and threading.active_count() > 1 and sys.getprofile() is None:
                    raise SomeThreadDrew
                raise refusal(f"something drew from `{name}`: {_FROZEN}", line)
