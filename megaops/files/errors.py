"""FormatError, and the small checks with which a document is read."""

from __future__ import annotations

import contextlib
import reprlib
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

T = TypeVar("T")


class FormatError(ValueError):
    """A file is truncated, damaged, foreign, too new or past a limit, or needs `allow_import`."""

    __module__ = "megaops"


def damaged(problem: str) -> FormatError:
    return FormatError(f"the file is damaged: {problem}")


def unknown(what: str, name: Any) -> FormatError:
    return FormatError(
        f"the file has the unknown {what} {reprlib.repr(name)}, so it is from a newer megaops or is damaged"
    )


def past_limit(problem: str) -> FormatError:
    return FormatError(f"the file is past a limit: {problem}")


def typed(value: Any, kind: type[T], what: str) -> T:
    if type(value) is not kind:
        raise damaged(f"{what} must be of type {kind.__name__}, not {reprlib.repr(value)}")
    return value


def position(value: Any, count: int, what: str) -> int:
    if type(value) is not int or not 0 <= value < count:
        raise damaged(f"there is no {what} {reprlib.repr(value)} at that point, only {count} of them")
    return value


def item(items: Sequence[T], value: Any, what: str) -> T:
    return items[position(value, len(items), what)]


@contextlib.contextmanager
def reading(what: str) -> Iterator[None]:
    """Turns what constructors and unpacking raise for a malformed record into FormatError."""
    try:
        yield
    except FormatError:
        raise
    except KeyError as error:
        raise damaged(f"{what} lacks {error}") from error
    except (TypeError, ValueError, IndexError, AttributeError, ArithmeticError, RuntimeError) as error:
        raise damaged(f"{what}: {error}") from error
