"""A pickle holds a document's text, the bytes of its constants, and a list of ordinary objects."""

from __future__ import annotations

import json
import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np

from megaops.files.documents import array_types, check_version, from_document, to_document
from megaops.files.values import as_text
from megaops.files.writer import Writer, bytes_of
from megaops.graph.arrays import as_array

_PROTOCOL_WITH_BUFFERS = 5


def reduce(subject: Any, protocol: int) -> tuple[Any, ...]:
    writer = Writer(for_pickle=True)
    text = as_text(to_document(subject, writer))
    wrap: Any = pickle.PickleBuffer if protocol >= _PROTOCOL_WITH_BUFFERS else bytes
    contents = [
        wrap(bytes_of(np.asarray(array, array.dtype.newbyteorder("<"))).toreadonly())
        for array in writer.arrays
    ]
    return restore, (text, contents, writer.objects)


# Pickles refer to this function by its module and name, so it stays here for good.
def restore(text: str, contents: Sequence[Any], objects: Sequence[Any]) -> Any:
    document = json.loads(text)
    check_version(document)
    arrays = [
        as_array(np.frombuffer(data, dtype.newbyteorder("<")).reshape(shape))
        for data, (dtype, shape) in zip(contents, array_types(document), strict=True)
    ]
    return from_document(document, arrays, objects, allow_import=True)
