"""A trace may find out, part of the way, that it should have gone about things differently."""

from __future__ import annotations

from typing import ClassVar, NamedTuple


class Withholding(NamedTuple):
    """The ids of the cells and containers that callbacks use, and of those that the function reads too."""

    shared: frozenset[int] = frozenset()
    needed: frozenset[int] = frozenset()
    # The length of the last trace that succeeded.
    step_count: int | None = None


class Strategy(NamedTuple):
    """All that one attempt at a trace hands on to the next."""

    # Whether numbers from outside may be inputs, and which are, besides those that were seen to change.
    symbolic_numbers: bool = True
    varying_numbers: frozenset[str] = frozenset()
    speculates: bool = True
    withholding: Withholding = Withholding()
    # Each module that some thread drew from, with the seconds that the attempt took.
    watched_generators: tuple[tuple[str, float], ...] = ()

    def without_speculation(self) -> Strategy:
        """What else was concluded may have come from speculating, so it is forgotten."""
        return self._replace(speculates=False, symbolic_numbers=True, withholding=Withholding())


class Restart(BaseException):
    """Ends an attempt. It is no Exception, so that the traced function does not catch it."""

    # Whether the next attempt may get past a refusal that this one has met.
    may_cure_refusal: ClassVar[bool] = True

    def next_strategy(self, strategy: Strategy) -> Strategy:
        """`strategy` has what the attempt has learned so far."""
        return strategy
