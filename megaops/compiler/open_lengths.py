"""Notices that lengths keep changing, so that one piece of control code can serve them all.

A program for exact shapes is the fastest, but takes a millisecond or more to compile. So a graph starts with
those. An *open signature* has a `Dim` for each length and stride that has been seen to change.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from megaops.compiler.options import Signature
from megaops.core import Dim, Length

# So many signatures of one kind get programs of their own. Once it is open, so many more may widen it.
_EXACT_SIGNATURES, _MOST_WIDENINGS = 2, 8
_MAX_KINDS, _MAX_UNKNOWNS = 16, 64
# Two outcomes, as of a flag, are no sign that there will be more.
_SPARE_STAGES = 1
# Loops keep arrays of up to this size in registers, which they cannot for an open length. So a few more
# signatures with such arrays stay exact.
_SMALL_IN_LOOPS, _EXACT_IN_LOOPS = 64, 6
# Lengths of 0 and 1 broadcast differently, and so are never open. The longest is what GetVarShape can give.
LENGTHS, STRIDES = (2, (1 << 31) - 1), (0, 1 << 59)


def _joined(samples: Sequence[Signature]) -> Signature | None:
    """The narrowest open signature that they all have. Lengths that have always been equal share a Dim."""
    dims: dict[tuple[int, ...], Dim] = collections.defaultdict(Dim)
    joined: list[Any] = []
    for seen in zip(*samples, strict=True):
        lengths, strides = ([*zip(*(x[part] for x in seen), strict=True)] for part in (2, 3))
        shape = [values[0] if len(set(values)) == 1 else dims[values] for values in lengths]
        steps: dict[int, Length] = {}
        for axis in sorted(range(len(shape)), key=lambda axis: abs(strides[axis][0])):
            values = strides[axis]
            inner = [
                k for k in steps if values == (*map(math.prod, zip(strides[k], lengths[k], strict=True)),)
            ]
            if len(set(values)) > 1 and min(values) < 0:
                return None
            steps[axis] = (
                values[0] if len(set(values)) == 1 else steps[inner[0]] * shape[inner[0]] if inner else Dim()
            )
        joined.append((*seen[0][:2], tuple(shape), tuple(steps[axis] for axis in range(len(shape)))))
    return tuple(joined) if dims and len(unknowns_of(tuple(joined))) <= _MAX_UNKNOWNS else None


def unknowns_of(signature: Sequence[Any]) -> dict[int, tuple[int, int]]:
    """The range of each symbol, in the order in which a call's key has them."""
    found: dict[int, tuple[int, int]] = {}
    for _, _, shape, strides in signature:
        for numbers, ends in ((shape, LENGTHS), (strides, STRIDES)):
            for symbol in (symbol for n in numbers if isinstance(n, Dim) for symbol in n.symbols):
                found.setdefault(symbol, ends)
    return found


def pattern_of(signature: Signature, key: bytes) -> tuple[tuple[int, ...], ...]:
    """As an OpenForm takes it. `key` is that of a call with this signature."""
    numbers, words = (
        {symbol: n for n, symbol in enumerate(unknowns_of(signature))},
        np.frombuffer(key, np.intp),
    )
    pattern: list[tuple[int, ...]] = []
    for dtype, _, shape, strides in signature:
        for n in (int(words[len(pattern)]), len(shape), *shape, *(n * dtype.itemsize for n in strides)):
            pattern.append((n.factor, *map(numbers.__getitem__, n.symbols)) if isinstance(n, Dim) else (n,))
    return tuple(pattern)


class Changes:
    """What has been compiled for one graph."""

    def __init__(self, has_loops: bool) -> None:
        self._has_loops = has_loops
        self._samples: dict[Hashable, list[Signature]] = {}
        self._compilations: collections.Counter[Any] = collections.Counter()
        # The later stages whose lengths change, though the arguments' do not. First stages watch this very
        # set.
        self.unsettled: set[Any] = set()
        # Whether control code has turned out not to suit the graph.
        self.is_hopeless = False

    def note_stage(self, place: Hashable) -> None:
        """That it is being compiled. The place of the first is None."""
        self._compilations[place] += 1
        if self._compilations[place] > self._compilations[None] + _SPARE_STAGES and not self.is_hopeless:
            self.unsettled.add(place)

    def give_up(self) -> None:
        self.is_hopeless = True
        self.unsettled.clear()

    def _kind_of(self, signature: Signature) -> Hashable:
        largest = _SMALL_IN_LOOPS if self._has_loops and len(self._samples) < _EXACT_IN_LOOPS else 0
        return tuple(
            (dtype, weak, shape if math.prod(shape) <= largest else tuple(min(n, 2) for n in shape))
            + ((*np.argsort(np.abs(strides), kind="stable"),) if len(shape) > 1 else ())
            for dtype, weak, shape, strides in signature
        )

    def open_signature(self, signature: Signature) -> Signature | None:
        """One that covers this and those like it before, if they are enough."""
        kind = self._kind_of(signature)
        if self.is_hopeless or any(n > LENGTHS[1] for _, _, shape, _ in signature for n in shape):
            return None
        samples = self._samples.setdefault(kind, [])
        # Other threads may be adding and dropping kinds too.
        for oldest in list(self._samples)[:-_MAX_KINDS]:
            self._samples.pop(oldest, None)
        if len(samples) > _EXACT_SIGNATURES + _MOST_WIDENINGS:
            return None
        samples.append(signature)
        return _joined(samples) if len(samples) > _EXACT_SIGNATURES else None
