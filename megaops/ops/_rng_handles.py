"""The public functions that make, seed and delete the streams of the random ops."""

from __future__ import annotations

import operator
from typing import Any, SupportsIndex

from megaops._opdef import CompNode
from megaops.random_streams import GLOBAL, Stream, streams
from megaops.trace.active import active_recorder
from megaops.trace.refusals import refusal


def _integer(value: Any, name: str) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"the {name} must be an int, not {type(value).__name__}")
    return operator.index(value)


def _checked_seed(seed: SupportsIndex) -> int:
    number = _integer(seed, "seed")
    if not 0 <= number < 1 << 64:
        raise ValueError(f"the seed must be from 0 to 2**64 - 1, not {number}")
    return number


def _refuse_in_trace(name: str) -> None:
    if active_recorder() is not None:
        raise refusal(f"{name} would run only while tracing, not on every call; call it outside")


def _is_global_seed(seed: int) -> bool:
    return seed == streams.find(GLOBAL).seed


def new_rng_handle(comp_node: CompNode | str, seed: SupportsIndex) -> int:
    """Starts a stream of random numbers, and returns the `handle` by which ops draw from it."""
    _refuse_in_trace("new_rng_handle")
    return streams.add(Stream(CompNode(comp_node), _checked_seed(seed)))


def delete_rng_handle(handle: SupportsIndex) -> None:
    """Frees a stream. Draws that are under way finish, and later ones raise ValueError."""
    # Not refused in a trace, since the finaliser of a handle's owner may run during one.
    streams.remove(_integer(handle, "handle"))


def get_rng_handle_compnode(handle: SupportsIndex) -> CompNode:
    """The device that a stream was made for."""
    return streams.find(_integer(handle, "handle")).comp_node


def set_global_rng_seed(seed: SupportsIndex) -> None:
    """Restarts the global stream, which is handle 0, from this seed."""
    _refuse_in_trace("set_global_rng_seed")
    streams.seed_global(_checked_seed(seed))


def get_global_rng_seed() -> int:
    """The seed of the global stream. Until one is set, it is one that the operating system chose."""
    seed = streams.find(GLOBAL).seed
    if (recorder := active_recorder()) is not None:
        recorder.environment.guards.expect_true(_is_global_seed, seed, "get_global_rng_seed()")
    return seed
