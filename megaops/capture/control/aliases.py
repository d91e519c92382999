"""Where paths meet, an array may be one memory or another. The graph only knows its contents.

That is right so long as a write to one is never seen through the other, and such a trace is refused. But
arrays that only change places, as in `old, new = new, old`, stay apart. The variables then take over their
memories, and a `Loan` says which is where.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from megaops._opdef import Where
from megaops.trace.array import Storage, Traced, apply, mark_may_alias, variable_of
from megaops.trace.loans import Loan
from megaops.trace.recorder import current_recorder
from megaops.trace.refusals import refusal

STALE = (
    "a compiled loop or branch has left a variable that may or may not be this array, and one of them "
    "is written "
    "to; make a copy before the loop"
)


def is_array(value: Any) -> bool:
    return type(value) is Traced and value._kind is np.ndarray


def memories_of(value: Any) -> set[Storage]:
    """All that it may lie in."""
    return {*value._storage.family} if is_array(value) else set()


def mark_shared(result: Any, storage: Storage) -> None:
    mark_may_alias(result, Traced(storage))
    result._storage.refusal_to_write = result._storage.refusal_to_write or storage.refusal_to_write
    result._storage.is_listed |= storage.is_listed


def pick(tag: Any, options: Sequence[Any]) -> Any:
    if type(tag) is int:
        return options[tag]
    return functools.reduce(
        lambda rest, n: apply(Where(), tag == n, options[n], rest), range(1, len(options)), options[0]
    )


def _is_alone(value: Any) -> bool:
    if not is_array(value) or value._views is not None:
        return False
    storage = value._storage
    is_frozen = storage.known is not None and not storage.known.flags.writeable
    return not (storage.family[1:] or storage.problem or storage.refusal_to_write or is_frozen)


def all_origins(storages: Iterable[Storage], ends: Collection[Storage] = ()) -> set[Storage]:
    """These, and the memories that they have taken over. Those behind `ends` do not count."""
    found, pending = set[Storage](), [*storages]
    while pending:
        if (storage := pending.pop()) not in found:
            found.add(storage)
            if storage.borrowed is not None and storage not in ends:
                pending += storage.borrowed[0].originals
    return found


def _origins(storage: Storage, originals: Sequence[Storage]) -> set[Storage]:
    return {x for x in all_origins([storage], originals) if x in originals or x.borrowed is None}


def tag_of(storage: Storage, originals: Sequence[Storage]) -> Any:
    """Which of the `originals` it is: an int, or a traced one."""

    @functools.cache  # each exchange would multiply the paths
    def tag(storage: Storage) -> Any:
        if storage in originals:
            return np.int64(originals.index(storage))
        assert storage.borrowed is not None
        loan, position = storage.borrowed
        return pick(loan.tags[position], [*map(tag, loan.originals)])

    return tag(storage)


def may_move(values: Sequence[Any]) -> list[Storage | None]:
    """For each, its memory if a variable could take that over."""
    storages = [value._storage if _is_alone(value) else None for value in values]
    shared = [storage for value in values for storage in memories_of(value)]
    return [storage if storage is not None and shared.count(storage) == 1 else None for storage in storages]


def exchanged(before: Sequence[Storage | None], paths: Sequence[Sequence[Storage | None]]) -> list[int]:
    """The positions of the arrays that do no more than change places, on each path."""
    kept = [n for n, storage in enumerate(before) if storage is not None and all(path[n] for path in paths)]
    while True:
        originals: Any = [before[n] for n in kept]
        closed = [n for n in kept if all(_origins(path[n], originals) <= {*originals} for path in paths)]  # type: ignore[arg-type]
        if closed == kept:
            return kept
        kept = closed


def lend(originals: Sequence[Any], holders: Sequence[Traced], tags: Sequence[Any], was_written: bool) -> None:
    """From now on, `holders[n]` is the memory of `originals[tags[n]]`."""

    def contents_of(position: int) -> Any:
        place: Any = np.int64(0)
        for n in range(1, len(tags)):
            place = apply(Where(), tags[n] == position, np.int64(n), place)
        return variable_of(pick(place if type(place) is Traced else int(place), holders))

    loan, region = (
        Loan([*originals], [*holders], [*tags], was_written, contents_of),
        current_recorder().region,
    )
    for position, (original, holder) in enumerate(zip(originals, holders, strict=True)):
        if region is not None:
            region.note_change(original)
        original.forget_contents()
        original.problem, holder._storage.borrowed = loan, (loan, position)


def give_up(storage: Storage) -> None:
    """Says that its contents may have been changed through a variable, so that it can no longer be read."""
    recorder = current_recorder()
    if recorder.environment.owns(storage) or storage.refusal_to_write:
        raise refusal(storage.refusal_to_write or STALE)
    if recorder.region is not None:
        recorder.region.note_change(storage)
    storage.problem = STALE
