"""The document: the one representation of an op or a function, in files and in pickles."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from megaops._opdef import OpDef
from megaops.core.dims import check_shape
from megaops.core.evaluate import Array
from megaops.core.node import DType
from megaops.files.errors import FormatError, damaged, reading, typed
from megaops.files.functions.loaded import LoadedFunction, SavedFunction, decode_function, encode_function
from megaops.files.reader import Reader
from megaops.files.values import DTYPES, Json, look_up
from megaops.files.writer import Writer

FORMAT = "megaops"
VERSION = 1


def to_document(subject: OpDef | SavedFunction, writer: Writer) -> Json:
    if isinstance(subject, SavedFunction):
        contents = {"op": writer.op(subject.op), "function": encode_function(subject, writer)}
    else:
        contents = {"op": writer.op(subject)}
    arrays = [{"dtype": array.dtype.name, "shape": array.shape} for array in writer.arrays]
    return {
        "format": FORMAT,
        "version": VERSION,
        **contents,
        "arrays": arrays,
        "definitions": writer.definitions,
    }


def check_version(document: Json) -> None:
    if type(document) is not dict or document.get("format") != FORMAT:
        raise FormatError("this is not a megaops file: its document is of another format")
    version = typed(document.get("version"), int, "the version")
    if version > VERSION:
        raise FormatError(
            f"the file is from a newer megaops: its format is version {version}, and this release reads up "
            f"to version {VERSION}; upgrade megaops to load it"
        )
    if version < 1:
        raise damaged(f"there is no version {version}")


def array_types(document: Json) -> list[tuple[DType, tuple[int, ...]]]:
    found = []
    with reading("the list of arrays"):
        for record in typed(document["arrays"], list, "the list of arrays"):
            shape = tuple(typed(n, int, "a length") for n in typed(record["shape"], list, "a shape"))
            check_shape(shape)
            found.append((look_up(DTYPES, record["dtype"], "dtype"), shape))
    return found


def byte_count(dtype: DType, shape: tuple[int, ...]) -> int:
    return dtype.itemsize * math.prod(shape)


def from_document(
    document: Json, arrays: Sequence[Array], objects: Sequence[Any], allow_import: bool
) -> OpDef | LoadedFunction:
    reader = Reader(arrays, objects, allow_import)
    with reading("the document"):
        reader.define(document["definitions"])
        op = reader.op(document["op"])
    if "function" not in document:
        return op
    with reading("the function"):
        return LoadedFunction(decode_function(document["function"], op, reader))
