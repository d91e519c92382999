"""Refuses random draws, which a trace would freeze. A generator that the function seeds itself is fine."""

from __future__ import annotations

import sys
from collections.abc import Callable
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


class GlobalGenerators:
    """Libraries draw from these out of any stand-in's sight, so their states are compared instead."""

    def __init__(self) -> None:
        modules = {name: sys.modules[name] for name in ("random", "numpy.random") if name in sys.modules}
        self._before = [(name, module, _state_of(module)) for name, module in modules.items()]

    def refuse_draws(self, line: tuple[str, int] | None) -> None:
        for name, module, state in self._before:
            if _state_of(module) != state:
                raise refusal(f"something drew from `{name}`: {_FROZEN}", line)
