"""How much a file may ask of its reader. Real models are far below these."""

from __future__ import annotations

import numpy as np

from megaops.files.errors import past_limit

MIB = 1 << 20
MAX_DOCUMENT_BYTES = 256 * MIB
MAX_DOCUMENT_DEPTH = 160
# A step takes three.
MAX_DOCUMENT_CONTAINERS = 20_000_000
# Weights hardly compress, and a document by a factor of about 10. Only long runs of one value reach this.
MAX_EXPANSION = 100
# What may be expanded however small the file is.
FREE_DOCUMENT_BYTES, FREE_ARRAY_BYTES = 8 * MIB, 256 * MIB

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))


def check_expansion(what: str, size: int, free: int, file_size: int) -> None:
    if size > (limit := free + MAX_EXPANSION * file_size):
        raise past_limit(f"{what} would expand to {size} bytes; a file of {file_size} may expand to {limit}")


def check_document_size(size: int) -> None:
    if size > MAX_DOCUMENT_BYTES:
        raise past_limit(f"its document has {size} bytes, and may have {MAX_DOCUMENT_BYTES}")


def check_structure(text: bytes) -> None:
    """Measures JSON without parsing it, as the parser recurses and allocates."""
    unescaped = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(None, _NOT_STRUCTURE), np.uint8)
    quotes = marks == ord('"')
    brackets = marks[~(np.logical_xor.accumulate(quotes) | quotes)]
    if len(brackets) > 2 * MAX_DOCUMENT_CONTAINERS:
        raise past_limit(f"its document has more than {MAX_DOCUMENT_CONTAINERS} lists and objects")
    opens = (brackets == ord("[")) | (brackets == ord("{"))
    depths = np.cumsum(np.where(opens, np.int8(1), np.int8(-1)), dtype=np.int32)
    if depths.max(initial=0) > MAX_DOCUMENT_DEPTH:
        raise past_limit(f"its document is nested more than {MAX_DOCUMENT_DEPTH} deep")
