"""The graph that is partitioned: values with global shapes, and steps that say which axes they carry.

A *pattern* is how an axis is cut, in lowest terms: chunks of (20, 20, 10) have the pattern (2, 2, 1). So
rows keep their pattern when a reshape merges them with the next axis. A whole axis has None.
"""

from __future__ import annotations

import dataclasses
import enum
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from megaops._opdef import OpDef
from megaops.core import Dim, Node, Shape
from megaops.graph.inline import FlatStep

Pattern: TypeAlias = tuple[int, ...]
Patterns: TypeAlias = tuple[Pattern | None, ...]
Labels: TypeAlias = Sequence[Hashable | None]


def patterns_of(chunks: Sequence[Sequence[int]]) -> Patterns:
    """Empty chunks are left out, and an empty array is whole."""
    if not all(map(any, chunks)):
        return (None,) * len(chunks)
    filled = [([n for n in lengths if n], math.gcd(*lengths)) for lengths in chunks]
    return tuple(tuple(n // unit for n in lengths) if len(lengths) > 1 else None for lengths, unit in filled)


def chunks_of(shape: Shape, patterns: Patterns) -> tuple[tuple[Any, ...], ...]:
    chunks: list[tuple[Any, ...]] = []
    for n, pattern in zip(shape, patterns, strict=True):
        if pattern is None:
            chunks.append((math.nan if isinstance(n, Dim) else n,))
        else:
            unit = n // sum(pattern)
            chunks.append(tuple(unit * part for part in pattern))
    return tuple(chunks)


class Measure(enum.Enum):
    """An operand that each task works out from the lengths of its chunk."""

    SHAPE = enum.auto()  # the lengths of the value's axes
    POSITIONS = enum.auto()  # 0, 1, 2, ... along its one long axis


@dataclasses.dataclass(eq=False)
class Value:
    """It is a call's input at `position`, a `constant`, a `measure`, or an output of `step`."""

    node: Node
    patterns: Patterns
    position: int | None = None
    constant: Any = None
    measure: Measure | None = None
    step: ShardedStep | None = None
    # The axes along which it only repeats, so that it can be made in any chunks at no cost.
    repeats: frozenset[int] = frozenset()

    @classmethod
    def whole(cls, node: Node, **details: Any) -> Value:
        return cls(node, (None,) * node.ndim, **details)

    @property
    def shape(self) -> Shape:
        return self.node.shape

    @property
    def ndim(self) -> int:
        return self.node.ndim

    @property
    def phase(self) -> int:
        """How many exchanges between chunks must come before it can be read."""
        return 0 if self.step is None else self.step.phase + self.step.is_partial


class Axes(NamedTuple):
    """Labels the axes of an op's operands, as einsum does. An axis labelled None is needed whole.

    The op may be run on matching chunks of the axes that share a label. If the outputs lack that label,
    each such run gives a partial result, and `combine` folds those.
    """

    inputs: Sequence[Labels]
    outputs: Sequence[Labels]
    combine: np.ufunc | None = None
    # Whether running it again is cheaper than keeping its result.
    light: bool = False
    # The op and the operands to run instead, where the given ones speak of the global shape.
    local: tuple[OpDef, Sequence[Value]] | None = None


@dataclasses.dataclass(eq=False)
class ShardedStep:
    number: int
    origin: FlatStep
    op: OpDef
    inputs: Sequence[Value]
    axes: Axes
    outputs: list[Value] = dataclasses.field(default_factory=list)
    # By label, for those that are sharded.
    patterns: dict[Hashable, Pattern] = dataclasses.field(default_factory=dict)
    is_partial: bool = False
    phase: int = 0
    # If later partitions run it again, the earliest phase whose work they repeat. None if they load it.
    repeated_from: int | None = None

    def labelled_inputs(self) -> Iterator[tuple[Value, Labels]]:
        return zip(self.inputs, self.axes.inputs, strict=True)

    def labels_of(self, output: Value) -> Labels:
        return self.axes.outputs[self.outputs.index(output)]

    def can_cut(self, label: Hashable | None, pattern: Pattern) -> bool:
        parts = sum(pattern)
        return label is not None and all(
            value.shape[labels.index(label)] % parts == 0
            for value, labels in self.labelled_inputs()
            if label in labels
        )
