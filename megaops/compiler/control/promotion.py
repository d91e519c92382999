"""Decides when control code gets machine code, and for which loops.

A run counts the steps that it interprets, and asks at the one where its patience ends. So the loops that take
the most time tend to come first, and those that take none are never compiled.
"""

from __future__ import annotations

import bisect
import math
import sys
from collections.abc import Sequence
from typing import Any

from megaops import _native, llvm_support
from megaops.compiler.control.flow import Listing, Span, loops_of
from megaops.compiler.cpu.emit import promote
from megaops.compiler.options import Options

# In steps, which take about a nanosecond each. Loading LLVM takes several times as long as the first of
# these, but code that has run that long mostly runs for far longer.
FIRST_PATIENCE, LATER_PATIENCE = 5_000_000, 2_000_000
# A run with fewer steps than this to go is over before LLVM would have loaded.
LOADING_STEPS = 30_000_000
# A large nest waits for a part of the time that it takes to compile, which grows faster than its length.
_PATIENCE_FOR_A_STEP, _DOUBLING_LENGTH = 5_000, 1000
# LLVM's time grows with the square of the loops in a function: 200 take 12 seconds.
_MAX_NEST_STEPS, _MAX_NEST_LOOPS = 8000, 64
# Code with more nests than this is a network with hundreds of small loops, of which none gains much. Each
# further one waits for about as long as it takes to compile.
_FEW_NESTS, _CROWDED_PATIENCE = 16, 10_000_000


class _Promoter:
    def __init__(self, listing: Listing, isa: str) -> None:
        self.listing, self.isa, self.spent = listing, isa, FIRST_PATIENCE
        self.loops = loops_of(listing.instructions)
        self.compiler: Any = None
        self.has_asked = False

    def _fits(self, loop: Span) -> bool:
        first, last = (bisect.bisect(self.loops, (position,)) for position in (loop.header + 1, loop.next))
        return loop.next - loop.header <= _MAX_NEST_STEPS and last - first <= _MAX_NEST_LOOPS

    def compile(self, control: _native.Control, loops: Sequence[Span], positions: Sequence[int]) -> None:
        """The loops, and the launches at `positions`.

        A fork is left to the runtime, so it has a nest of its own.
        """
        from megaops.compiler.nests.writer import NestCompiler

        instructions = self.listing.instructions
        promote(instructions[n].operands[0].program for n in positions if instructions[n].name == "LAUNCH")
        forks = [fork for fork in self.loops if fork.is_forked and any(x.holds(fork.header) for x in loops)]
        if wanted := [loop for loop in {*loops, *forks} if loop.header not in control.nests]:
            self.compiler = self.compiler or NestCompiler(self.listing, self.loops, self.isa)
            for loop, code in zip(wanted, self.compiler.compile(wanted), strict=True):
                control.add_nest(loop.header, code.address, code)

    def _steps_left(self, position: int, registers: Sequence[int]) -> float:
        """Of the outermost loop, if its turns go on as they began."""
        loop = min((x for x in self.loops if x.holds(position)), key=lambda x: x.depth, default=None)
        if loop is None or not 0 < (taken := registers[loop.counter]) <= (count := registers[loop.limit]):
            return math.inf
        return FIRST_PATIENCE * (count - taken) / taken

    def __call__(self, control: _native.Control, position: int, registers: Sequence[int]) -> int:
        """A run finishes its turn on the interpreter. If that is long, it asks again for the next loop in."""
        is_first, self.has_asked = not self.has_asked, True
        if is_first and not llvm_support.is_loaded():
            if (left := self._steps_left(position, registers)) < LOADING_STEPS:
                self.spent += (patience := int(left) + LATER_PATIENCE)
                return patience
        around = [loop for loop in self.loops if loop.holds(position) and loop.header not in control.nests]
        if any(loop.is_forked and not self._fits(loop) for loop in around):
            # Without a nest, its turns are shared only once there is nothing left to wait for.
            self.compile_all(control)
            return sys.maxsize
        loops = [*filter(self._fits, around)][:1]
        step = self.listing.instructions[position]
        if not (loops or (step.name == "LAUNCH" and step.operands[0].program.promoter)):
            return self.spent
        positions = range(loops[0].header, loops[0].next) if loops else [position]
        wanted = len(positions) * _PATIENCE_FOR_A_STEP * (1 + len(positions) // _DOUBLING_LENGTH)
        wanted = max(wanted, _CROWDED_PATIENCE * (len(control.nests) > _FEW_NESTS))
        if (missing := wanted - self.spent) > 0:
            self.spent += missing
            return missing
        self.spent = LATER_PATIENCE
        has_worked = llvm_support.attempt(lambda: self.compile(control, loops, positions))
        return LATER_PATIENCE if has_worked else sys.maxsize

    def compile_all(self, control: _native.Control) -> None:
        outermost: list[Span] = []
        for loop in filter(self._fits, self.loops):
            if not (outermost and outermost[-1].holds(loop.header)):
                outermost.append(loop)
        llvm_support.attempt(lambda: self.compile(control, outermost, range(len(self.listing.instructions))))


def plan_promotion(control: _native.Control, listing: Listing, options: Options) -> None:
    if options.llvm:
        _Promoter(listing, options.isa).compile_all(control)
    elif options.tiers:
        control.promoter, control.patience = _Promoter(listing, options.isa), FIRST_PATIENCE
