"""The zip that holds a document and its arrays."""

from __future__ import annotations

import contextlib
import errno
import io
import json
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from megaops.core.evaluate import Array
from megaops.core.node import DType
from megaops.files import limits
from megaops.files.documents import array_types, byte_count, check_version
from megaops.files.errors import FormatError, damaged, reading
from megaops.files.values import DTYPES, Json

DOCUMENT = "megaops.json"
_SIGNATURE = b"PK\x03\x04"
# The fixed part of a member's header, which ends with the lengths of its name and its extra field.
_LOCAL_HEADER = struct.Struct("<26xHH")
_ENCRYPTED = 1
_MAX_NPY_HEADER = 4096
_NPY_HEADER_READERS = {(1, 0): npy.read_array_header_1_0, (2, 0): npy.read_array_header_2_0}
# Small enough for the checksum to find the bytes still in the cache.
_CHUNK_BYTES = 1 << 18


def _array_name(number: int) -> str:
    return f"arrays/{number}.npy"


def _new_member(name: str, size: int) -> zipfile.ZipInfo:
    """It has no date of its own, so equal contents give equal files. The size says if it needs zip64."""
    info = zipfile.ZipInfo(name)
    info.file_size, info.external_attr = size, 0o100644 << 16
    return info


def write_archive(file: IO[bytes], text: bytes, arrays: Sequence[Array]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_new_member(DOCUMENT, len(text)), text)
        for number, array in enumerate(arrays):
            with archive.open(_new_member(_array_name(number), array.nbytes), "w") as member:
                npy.write_array(
                    member, array.astype(DTYPES[array.dtype.name], copy=False), allow_pickle=False
                )


@contextlib.contextmanager
def _unzipping(what: str) -> Iterator[None]:
    try:
        with reading(what):
            yield
    except EOFError as error:
        raise FormatError(f"the file is truncated or damaged: {what} ends early") from error
    except (zipfile.BadZipFile, zlib.error, struct.error) as error:
        raise damaged(f"{what}: {error}") from error
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        raise damaged(f"{what} lies outside the file") from error


def _open_zip(file: IO[bytes]) -> zipfile.ZipFile:
    start = file.read(len(_SIGNATURE))
    with _unzipping("the zip's directory"):
        if zipfile.is_zipfile(file):
            return zipfile.ZipFile(file)
    if _SIGNATURE.startswith(start):
        raise FormatError(
            f"the file is truncated: {'the end of the zip is missing' if start else 'it is empty'}"
        )
    raise FormatError(f"this is not a megaops file: it is not a zip, and starts with {start!r}")


def _read_npy_header(start: bytes, name: str) -> tuple[Any, bool, DType, int]:
    """The shape, whether the order is Fortran's, the dtype, and the header's length."""
    header = io.BytesIO(start)
    try:
        shape, fortran_order, dtype = _NPY_HEADER_READERS[npy.read_magic(header)](header)
    except (KeyError, SyntaxError, MemoryError, tokenize.TokenError, Warning) as error:
        raise damaged(f"{name} has no valid header") from error
    return shape, fortran_order, dtype, header.tell()


class Archive:
    """Reads `document` at once, and its arrays when asked."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._zip = file, _open_zip(file)
        self._size = file.seek(0, io.SEEK_END)
        self._members = self._find_members()
        self.document = self._read_document()

    def _find_members(self) -> dict[str, zipfile.ZipInfo]:
        """By their names within the folder that has the document, which some tools wrap around it all."""
        named = [(info.filename.replace("\\", "/"), info) for info in self._zip.infolist()]
        named = [(name, info) for name, info in named if "__MACOSX/" not in name]
        folders = {name.removesuffix(DOCUMENT) for name, _ in named if name.rpartition("/")[2] == DOCUMENT}
        if len(folders) != 1:
            raise FormatError(
                f"this is not a megaops file: the zip must have one {DOCUMENT}, but it has {len(folders)}"
            )
        (folder,) = folders
        members: dict[str, zipfile.ZipInfo] = {}
        for name, info in named:
            if name.startswith(folder) and not name.endswith("/"):
                if members.setdefault(name.removeprefix(folder), info) is not info:
                    raise damaged(f"the zip has {name!r} twice")
        return members

    def _member(self, name: str) -> zipfile.ZipInfo:
        if (info := self._members.get(name)) is None:
            raise damaged(f"{name} is missing")
        # The other methods expand without a bound on each read.
        if info.flag_bits & _ENCRYPTED or info.compress_type not in (
            zipfile.ZIP_STORED,
            zipfile.ZIP_DEFLATED,
        ):
            raise FormatError(
                f"{name} is encrypted, or compressed other than by deflate; zip the file plainly"
            )
        is_stored = info.compress_type == zipfile.ZIP_STORED
        if info.compress_size > self._size or (is_stored and info.file_size != info.compress_size):
            raise damaged(f"{name} claims a size that the zip does not hold")
        return info

    def _read_document(self) -> Json:
        info = self._member(DOCUMENT)
        limits.check_document_size(info.file_size)
        limits.check_expansion("its document", info.file_size, limits.FREE_DOCUMENT_BYTES, self._size)
        with _unzipping(DOCUMENT), self._zip.open(info) as member:
            text = member.read(info.file_size)
            limits.check_structure(text)
            document = json.loads(text.decode("utf-8-sig"))
        check_version(document)
        return document

    def read_arrays(self) -> list[Array]:
        types = array_types(self.document)
        total = sum(byte_count(*entry) for entry in types)
        limits.check_expansion("its arrays", total, limits.FREE_ARRAY_BYTES, self._size)
        return [self._read_array(_array_name(number), *entry) for number, entry in enumerate(types)]

    def _read_array(self, name: str, dtype: DType, shape: tuple[int, ...]) -> Array:
        info = self._member(name)
        with _unzipping(name), self._zip.open(info) as member:
            start = member.read(_MAX_NPY_HEADER)
            found_shape, fortran_order, found_dtype, offset = _read_npy_header(start, name)
            if found_shape != shape or found_dtype not in (dtype, dtype.newbyteorder()):
                raise damaged(f"{name} must be {dtype}{list(shape)}, not {found_dtype}{list(found_shape)}")
            if info.file_size != (size := offset + byte_count(dtype, shape)):
                raise damaged(f"{name} must have {size} bytes, not {info.file_size}")
            array = np.empty(shape, dtype, "F" if fortran_order else "C")
            memory = array.reshape(-1, order="A").view(np.uint8)
            self._fill(memory.data, info, member, start, offset)
        if not found_dtype.isnative:
            array.byteswap(inplace=True)
        if dtype.kind == "b":
            np.minimum(memory, 1, out=memory)  # loops take a bool for 0 or 1
        return array

    def _fill(
        self, memory: memoryview, info: zipfile.ZipInfo, member: Any, start: bytes, offset: int
    ) -> None:
        filled, checksum = len(start) - offset, zlib.crc32(start)
        memory[:filled] = start[offset:]
        source = member
        if info.compress_type == zipfile.ZIP_STORED and hasattr(self._file, "readinto"):
            # zipfile would copy each chunk on its way.
            source = self._file
            source.seek(info.header_offset)
            source.seek(sum(_LOCAL_HEADER.unpack(source.read(_LOCAL_HEADER.size))) + len(start), io.SEEK_CUR)
        while filled < len(memory):
            if not (count := source.readinto(memory[filled : filled + _CHUNK_BYTES])):
                raise EOFError
            checksum = zlib.crc32(memory[filled : filled + count], checksum)
            filled += count
        if checksum != info.CRC:
            raise damaged(f"{info.filename} does not match its checksum")
