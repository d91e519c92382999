"""Sums of products over labelled axes, taken two arrays at a time as batched matrix products."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from megaops._opdef import Dimshuffle, MatrixMul
from megaops.core import may_equal
from megaops.numpy_api.functions.common import permuted, product_of
from megaops.numpy_api.functions.folding import reduce
from megaops.trace.array import Traced, apply, cast, lengths_of, require, reshaped

# What an open length counts as when choosing the order of products.
_TYPICAL_LENGTH = 100


class Term(NamedTuple):
    """An array with a distinct label for each axis."""

    array: Traced
    labels: Sequence[Hashable]

    def length(self, label: Hashable) -> Any:
        return lengths_of(self.array)[self.labels.index(label)]

    def shape(self, labels: Sequence[Hashable]) -> list[Any]:
        shape = self.array.shape
        return [shape[self.labels.index(label)] for label in labels]

    def arranged(self, labels: Sequence[Hashable]) -> Traced:
        """The array with its axes in this order, and one of length 1 for each label that it lacks."""
        pattern = [self.labels.index(label) if label in self.labels else -1 for label in labels]
        return apply(Dimshuffle(pattern), self.array) if -1 in pattern else permuted(self.array, pattern)

    def summed(self, kept: Collection[Hashable]) -> Term:
        axes = tuple(axis for axis, label in enumerate(self.labels) if label not in kept)
        if not axes:
            return self
        total = reduce(np.add, self.array, axes, self.array.dtype)
        return Term(total, [label for label in self.labels if label in kept])

    def matrices(self, stack: list[Hashable], rows: list[Hashable], columns: list[Hashable]) -> Traced:
        array = self.arranged([*stack, *rows, *columns])
        if len(rows) == len(columns) == 1:
            return array
        return reshaped(
            array, [*self.shape(stack), product_of(self.shape(rows)), product_of(self.shape(columns))]
        )


def contract_pair(a: Term, b: Term, kept: Collection[Hashable]) -> Term:
    """Multiplies arrays of one dtype and sums over the labels not kept. Those that are kept broadcast."""
    a, b = a.summed({*kept, *b.labels}), b.summed({*kept, *a.labels})
    stack = [label for label in a.labels if label in b.labels and label in kept]
    inner = [label for label in a.labels if label not in kept]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    labels, dtype = [*stack, *rows, *columns], a.array.dtype
    unsure = [label for label in inner if a.length(label) != b.length(label)]
    for label in unsure:
        if not may_equal(a.length(label), b.length(label)):
            raise ValueError(
                f"cannot sum products over axes of lengths {a.length(label)} and {b.length(label)}"
            )
        if len(inner) > 1:
            # The matrix product sees only the product of these lengths.
            agree = a.shape([label])[0] == b.shape([label])[0]
            a = a._replace(array=require(a.array, agree, ValueError, "the axes to sum over differ in length"))
    if not inner or not (rows or columns or unsure or dtype == np.float16):
        # No element is used twice in a sum, so this is better fused than handed to BLAS.
        labels += inner
        return Term(cast(a.arranged(labels) * b.arranged(labels), dtype), labels).summed(kept)
    product = apply(MatrixMul(), a.matrices(stack, rows, inner), b.matrices(stack, inner, columns))
    if not len(rows) == len(columns) == 1:
        product = reshaped(product, [*product.shape[:-2], *a.shape(rows), *b.shape(columns)])
    return Term(product, labels)


def contract(terms: Sequence[Term], output: Sequence[Hashable]) -> Traced:
    """Contracts two or more terms, always taking next the pair that frees the most memory."""
    terms = list(terms)
    lengths: dict[Hashable, int] = {}
    for term in terms:
        for label, n in zip(term.labels, lengths_of(term.array), strict=True):
            lengths[label] = max(lengths.get(label, 0), n if type(n) is int else _TYPICAL_LENGTH)

    def size(labels: Collection[Hashable]) -> int:
        return math.prod(lengths[label] for label in labels)

    def needed_after(pair: tuple[int, int]) -> set[Hashable]:
        return set(output).union(*(term.labels for i, term in enumerate(terms) if i not in pair))

    def cost(pair: tuple[int, int]) -> tuple[bool, int, int]:
        a, b = (set(terms[i].labels) for i in pair)
        return a.isdisjoint(b), size((a | b) & needed_after(pair)) - size(a) - size(b), size(a | b)

    while len(terms) > 1:
        i, j = min(itertools.combinations(range(len(terms)), 2), key=cost)
        terms[i] = contract_pair(terms[i], terms[j], needed_after((i, j)))
        del terms[j]
    return terms[0].arranged(output)
