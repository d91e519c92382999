"""Takes megaops's own frames out of the errors that reach the user."""

from __future__ import annotations

import types
from collections.abc import Iterator

from megaops.modes import is_set
from megaops.trace.active import active_recorder
from megaops.trace.refusals import is_installed


def _all_entries(error: BaseException) -> Iterator[types.TracebackType]:
    entry = error.__traceback__
    while entry is not None:
        yield entry
        entry = entry.tb_next


def _is_ours(entry: types.TracebackType) -> bool:
    """A frame of the extension has no path in the package, so this goes by module."""
    return str(entry.tb_frame.f_globals.get("__name__")).startswith("megaops.")


def _entries_of(error: BaseException) -> list[types.TracebackType]:
    return [entry for entry in _all_entries(error) if not _is_ours(entry)]


def is_raised_by_us(error: BaseException) -> bool:
    return all(map(_is_ours, [*_all_entries(error)][-1:]))


def hide_our_frames(error: BaseException) -> None:
    if is_set("MEGAOPS_TRACEBACK") or active_recorder() is not None:
        return
    chain: list[BaseException] = [error]
    for link in chain:
        kept = None
        for entry in reversed(_entries_of(link)):
            kept = types.TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
        link.__traceback__ = kept
        earlier = (link.__cause__, link.__context__)
        chain += [other for other in earlier if other is not None and not any(other is x for x in chain)]


def last_line_of(error: BaseException) -> tuple[str, int] | None:
    """The user's."""
    lines = [(entry.tb_frame.f_code.co_filename, entry.tb_lineno) for entry in _entries_of(error)]
    return next((line for line in reversed(lines) if not is_installed(line[0])), lines[0] if lines else None)
