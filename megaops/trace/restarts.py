"""A trace may find out, part of the way, that it should have gone about things differently."""

from __future__ import annotations

from typing import Any, ClassVar, NamedTuple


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
    # Whether the lengths, ints and strings that library calls give may be left open, or must be as traced.
    opens_results: bool = True
    # Whether lengths of arrays from outside, and numbers that serve as lengths, are open if they keep
    # changing.
    opens_lengths: bool = False
    # Whether a library's object that is made from constants is a constant itself.
    folds_objects: bool = True
    # Whether arithmetic on large known arrays is done at once. None until the other way has been tried.
    folds_large: bool | None = None
    # Whether an array of one value is known however large it is, and so goes into the graph whole.
    knows_large_fills: bool = False
    # Whether a library's object is made only if more is asked of it than is compiled.
    defers_objects: bool = True
    # Whether a library's data is read in order with the calls that may change it, and not by the guards.
    reads_are_steps: bool = False
    # Whether functions are recompiled so that text made from traced values can be left to the graph.
    rewrites_text: bool = False
    # The names of the containers that are only added to, and of those that must be read whole all the same.
    logged: frozenset[str] = frozenset()
    read_whole: frozenset[str] = frozenset()
    # The libraries that a gradient must pass through, so that their Python code is traced.
    traced_packages: frozenset[str] = frozenset()
    # Whether functions with no loop are rewritten too, so that their branches can be compiled.
    rewrites_branches: bool = False
    # By location: the short loops that are rolled all the same; those that are not rolled, each with the
    # reason; and the lists that compiled loops add to.
    rolled: frozenset[Any] = frozenset()
    unrolled: frozenset[tuple[Any, str]] = frozenset()
    growing_lists: frozenset[Any] = frozenset()
    # Whether the guards see to it that a loop over a count from outside makes a turn.
    counts_turns: bool = False
    # Whether a loop that reads no data is run while tracing.
    folds_loops: bool = True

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


class Switch(Restart):
    """Tries again with these fields of the strategy changed."""

    def __init__(self, **changes: Any) -> None:
        self.changes = changes

    def next_strategy(self, strategy: Strategy) -> Strategy:
        return strategy._replace(**self.changes)
