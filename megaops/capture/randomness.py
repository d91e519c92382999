"""Refuses random draws, which a trace would freeze. A generator that the function seeds itself is fine."""

from __future__ import annotations

import contextlib
import pickle
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from megaops.locks import holding_numpy_random
from megaops.trace.active import active_recorder
from megaops.trace.concrete import made_real
from megaops.trace.refusals import refusal
from megaops.trace.restarts import Restart, Strategy

MODULES = ("numpy.random", "random", "secrets")
_FROZEN = (
    "a random draw would be made once and then repeated by every call; use a random op of megaops.ops, "
    "such as UniformRNG, GaussianRNG or Dropout, or draw outside and pass the numbers in"
)
# NumPy's generator is held for at most this many seconds, plus this many times what the last attempt took.
_LEAST_HOLD, _HOLD_FACTOR = 1.0, 10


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
    return pickle.dumps(generator.get_state(legacy=False))


class SomeThreadDrew(Restart):
    """The draw may have been another thread's, such as Dask's event loop. Tracing under watch will tell."""

    may_cure_refusal = False

    def __init__(self, module: str, seconds: float) -> None:
        self.module, self.seconds = module, seconds

    def next_strategy(self, strategy: Strategy) -> Strategy:
        watched = (*strategy.watched_generators, (self.module, self.seconds))
        return strategy._replace(watched_generators=watched)


@contextlib.contextmanager
def _watching_python() -> Iterator[None]:
    """Sees this thread's own draws from `random`, at the price of slowing every call."""
    shared = sys.modules["random"].random.__self__

    def on_event(frame: Any, event: str, function: Any) -> None:
        in_module = event == "call" and frame.f_globals.get("__name__") == "random"
        is_native = event == "c_call" and getattr(function, "__self__", None) is shared
        if is_native or (in_module and frame.f_locals.get("self") is shared):
            refusal(f"something drew from `random`: {_FROZEN}")  # which fails the trace when it ends

    sys.setprofile(on_event)
    try:
        yield
    finally:
        sys.setprofile(None)


@contextlib.contextmanager
def _holding_numpy(seconds: float) -> Iterator[None]:
    """Nothing reports a draw from `numpy.random`, but each takes its lock. So a thread of ours holds that.

    A trace that ends meanwhile has drawn nothing. One that waits for a draw goes on after `seconds`.
    """
    generator = sys.modules["numpy.random"].get_bit_generator()
    held, traced, untouched = threading.Event(), threading.Event(), threading.Event()

    def hold() -> None:
        with holding_numpy_random, generator.lock:
            before = pickle.dumps(generator.state)
            held.set()
            traced.wait(seconds)
            if traced.is_set() and pickle.dumps(generator.state) == before:
                untouched.set()

    holder = threading.Thread(target=hold, name="megaops-random-watch")
    try:
        holder.start()
        held.wait()
        yield
    finally:
        traced.set()
    holder.join()
    if not untouched.is_set():
        raise refusal(f"something drew from `numpy.random`: {_FROZEN}")


class GlobalGenerators:
    """Libraries draw from these out of any stand-in's sight, so their states are compared instead."""

    def __init__(self) -> None:
        self._started = time.perf_counter()
        # A module that another thread is still importing has no generator yet.
        modules = {name: sys.modules.get(name) for name in ("random", "numpy.random")}
        self._before = {
            name: _state_of(module) for name, module in modules.items() if hasattr(module, "seed")
        }

    @contextlib.contextmanager
    def watching(self, suspects: Mapping[str, float]) -> Iterator[None]:
        """`suspects` has, for each module that some thread drew from, how long that trace took."""
        self._before = {name: state for name, state in self._before.items() if name not in suspects}
        with contextlib.ExitStack() as watches:
            if "numpy.random" in suspects:
                watches.enter_context(_holding_numpy(_LEAST_HOLD + _HOLD_FACTOR * suspects["numpy.random"]))
            if "random" in suspects:
                watches.enter_context(_watching_python())
            yield

    def refuse_draws(self, line: tuple[str, int] | None) -> None:
        for name, state in self._before.items():
            if _state_of(sys.modules[name]) != state:
                if threading.active_count() > 1 and (name != "random" or sys.getprofile() is None):
                    raise SomeThreadDrew(name, time.perf_counter() - self._started)
                raise refusal(f"something drew from `{name}`: {_FROZEN}", line)
