"""`save` and `load`."""

from __future__ import annotations

import contextlib
import io
import os
import shutil
import tempfile
import types
from collections.abc import Iterator
from typing import IO, Any, TypeAlias

from megaops._opdef import OpDef
from megaops._version import __version__
from megaops.files import limits
from megaops.files.archive import Archive, write_archive
from megaops.files.atomic import replacing
from megaops.files.documents import from_document, to_document
from megaops.files.errors import FormatError
from megaops.files.functions.export import saved_form_of
from megaops.files.functions.loaded import LoadedFunction, SavedFunction
from megaops.files.values import as_text
from megaops.files.writer import Writer
from megaops.static.function import StaticFunction
from megaops.trace.active import active_recorder
from megaops.trace.refusals import refusal

File: TypeAlias = str | bytes | os.PathLike[Any] | IO[bytes]
_PATHS = (str, bytes, os.PathLike)
_MAX_SPOOLED_BYTES = 1 << 22


def _check_file(path: Any, method: str) -> None:
    if active_recorder() is not None:
        raise refusal(f"a file would be {'read' if method == 'read' else 'written'} only while tracing")
    if not isinstance(path, _PATHS) and (isinstance(path, io.TextIOBase) or not hasattr(path, method)):
        raise TypeError(f"path must be a path or a binary file, not {type(path).__name__}")


def _storable(subject: Any) -> OpDef | SavedFunction:
    if isinstance(subject, OpDef):
        return subject
    if isinstance(subject, LoadedFunction):
        return subject._as_saved()
    if isinstance(subject, StaticFunction):
        return saved_form_of(subject)
    hint = "pass a function or a model through to_static first"
    if isinstance(subject, types.MethodType) and isinstance(subject.__func__, StaticFunction):
        hint = "give its class a __weakref__ slot"
    raise TypeError(f"save takes an op or a static function, not {type(subject).__name__}; {hint}")


@contextlib.contextmanager
def _appending_to(file: IO[bytes]) -> Iterator[IO[bytes]]:
    """A zip's writer goes back to fill in sizes, which a compressed file or one in append mode gets wrong."""
    with tempfile.SpooledTemporaryFile(_MAX_SPOOLED_BYTES) as whole:
        yield whole
        whole.seek(0)
        shutil.copyfileobj(whole, file)
    getattr(file, "flush", lambda: None)()


def save(op_or_static_function: Any, path: File) -> None:
    """Writes an op or a static function, with its arrays, to a path or a binary file.

    A static function needs an input_spec, or exactly one trace. If saving to a path fails, the file that
    was there stays whole.
    """
    subject = op_or_static_function
    _check_file(path, "write")
    writer = Writer(for_pickle=False)
    document = to_document(_storable(subject), writer)
    text = as_text({**document, "written_by": __version__}).encode()
    try:
        limits.check_document_size(len(text))
        limits.check_structure(text)
    except FormatError as error:
        raise ValueError(f"{subject!r} could not be loaded again, as {error}") from None
    with replacing(os.fsdecode(path)) if isinstance(path, _PATHS) else _appending_to(path) as file:
        write_archive(file, text, writer.arrays)


@contextlib.contextmanager
def open_archive(path: File) -> Iterator[Archive]:
    _check_file(path, "read")
    file: Any
    with open(path, "rb") if isinstance(path, _PATHS) else contextlib.nullcontext(path) as file:
        can_seek = hasattr(file, "seekable") and file.seekable()
        try:
            yield Archive(file if can_seek else io.BytesIO(file.read()))
        except FormatError as error:
            if isinstance(path, _PATHS):
                error.args = (f"{os.fsdecode(path)}: {error}",)
            raise


def load(path: File, *, allow_import: bool = False) -> Any:
    """Reads what `save` wrote: an op as an op, and a static function as a callable.

    A file with Python ops loads only with `allow_import=True`, which runs the code that it names. A bad
    file raises FormatError.
    """
    with open_archive(path) as archive:
        return from_document(archive.document, archive.read_arrays(), (), allow_import)
