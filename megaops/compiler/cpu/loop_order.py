"""Orders a sweep's dims. The last is the vector axis, so it should be long and contiguous."""

from __future__ import annotations

from collections.abc import Sequence

from megaops.compiler.cpu.tasks import Access, collapse
from megaops.core import size_of

_SHORT_AXIS = 16
_MIN_PACKED_ELEMENTS = 4096


def memory_order(dims: Sequence[int], accesses: Sequence[Access]) -> list[int]:
    """Outermost first, as most of the data lies in memory; C order where it does not say."""
    order = list(range(len(dims)))
    weighted = [(access.strides, access.extent(dims)) for access in accesses if any(access.strides)]
    for position in range(1, len(order)):
        dim, target = order[position], position
        for earlier in range(position - 1, -1, -1):
            other = order[earlier]
            votes = sum(
                weight if abs(strides[dim]) > abs(strides[other]) else -weight
                for strides, weight in weighted
                if strides[dim] and strides[other]
            )
            if votes < 0:
                break
            if votes > 0:
                target = earlier
        order.insert(target, order.pop(position))
    return order


def is_worth_packing(access: Access, dims: Sequence[int]) -> bool:
    """Whether a strided operand is read often enough to be copied into a contiguous one first."""
    return (
        not access.writes
        and 8 * access.extent(dims) <= size_of(dims)
        and size_of(dims) >= _MIN_PACKED_ELEMENTS
    )


def lengthen_vector_axis(
    dims: Sequence[int], fixed: Sequence[Access], free: Sequence[Access], order: list[int]
) -> list[int]:
    """Swaps a short last axis, such as (x, y, z), for a long one where that costs less.

    `free` accesses write buffers that will be laid out to suit the order.
    """
    runs = collapse(dims, [*fixed, *free], order)
    lengths = [size_of([dims[dim] for dim in run]) for run in runs]
    if len(runs) < 2 or lengths[-1] >= _SHORT_AXIS:
        return order
    long = max(range(len(runs) - 1), key=lambda run: (min(lengths[run], 256), run))
    if lengths[long] < 2 * lengths[-1]:
        return order
    short, inner, row, across = lengths[-1], runs[-1][-1], runs[-2][-1], runs[long][-1]
    # Staying costs a step per short row for whatever is not flat; moving costs a strided copy.
    staying = sum(a.strides[row] != a.strides[inner] * short for a in (*fixed, *free)) * (0.3 + 4 / short)
    if short * lengths[-2] < 4 * _SHORT_AXIS:
        staying += 1
    moving = sum(a.strides[across] not in (0, 1) and not is_worth_packing(a, dims) for a in fixed)
    return (
        [dim for run in (*runs[:long], *runs[long + 1 :], runs[long]) for dim in run]
        if moving < staying
        else order
    )


def pair_transposed(
    dims: Sequence[int], accesses: Sequence[Access], runs: list[list[int]]
) -> list[list[int]]:
    """Puts a transposed operand's contiguous axis next to last, so that blocks are tiles of it."""
    for access in accesses:
        if abs(access.strides[runs[-1][-1]]) >= _SHORT_AXIS:
            for position, run in enumerate(runs[:-1]):
                if access.strides[run[-1]] == 1 and dims[run[-1]] >= 8:
                    return [*runs[:position], *runs[position + 1 : -1], run, runs[-1]]
    return runs


def longest_last(dims: Sequence[int], runs: list[list[int]]) -> list[list[int]]:
    """A routine is called for each place in all but the last run, so that should not be a short one."""
    lengths = [size_of([dims[dim] for dim in run]) for run in runs]
    if not runs or lengths[-1] >= _SHORT_AXIS // 2 or max(lengths) < _SHORT_AXIS * lengths[-1]:
        return runs
    longest = lengths.index(max(lengths))
    return [*runs[:longest], *runs[longest + 1 :], runs[longest]]
