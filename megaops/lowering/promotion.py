"""The dtypes in which the catalogued ops compute.

As in MegEngine, only operands of the highest kind (bool, integer, float, complex) have a say, so
int32 + float32 is float32, and nothing grows to 64 bits by itself. NumPy decides where MegEngine has
no answer: when an array is 64-bit, and when there are only Python scalars.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from megaops import core
from megaops.core import Dim, Length, Node
from megaops.core.node import BOOL, FLOAT32, FLOAT64, INT64, UINT64, DType

FLOAT16, INT32 = np.dtype("float16"), np.dtype("int32")

_WIDE = frozenset({INT64, UINT64, FLOAT64, np.dtype("complex128")})
_KIND_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}
_DEFAULTS = (BOOL, INT32, FLOAT32, np.dtype("complex64"))


def kind_rank(x: Node) -> int:
    """0 for bools, 1 for integers, 2 for floats and 3 for complex numbers."""
    return 1 if x.weak is int else _KIND_RANKS[x.dtype.kind]


def follows_numpy(operands: Sequence[Node]) -> bool:
    dtypes = {x.dtype for x in operands if not x.weak}
    return not dtypes or not _WIDE.isdisjoint(dtypes)


def promote(operands: Sequence[Node]) -> DType:
    first = operands[0].dtype
    if all(x.dtype == first and not x.weak for x in operands):
        return first
    if follows_numpy(operands):
        return core.result_type(*operands)
    highest = max(map(kind_rank, operands))
    dtypes = [x.dtype for x in operands if not x.weak and kind_rank(x) == highest]
    return np.result_type(*dtypes) if dtypes else _DEFAULTS[highest]


def promote_to_float(operands: Sequence[Node]) -> DType:
    """As `promote`, for a function whose results have fractions."""
    dtype = promote(operands)
    if dtype.kind in "fc":
        return dtype
    return FLOAT64 if follows_numpy(operands) else FLOAT32


def real_float(*operands: Node) -> DType:
    """As `promote_to_float`, for a function that refuses complex numbers."""
    dtype = promote_to_float(operands)
    if dtype.kind != "f":
        raise TypeError(f"takes real numbers, not {dtype}")
    return dtype


def widened(x: Node, dtype: DType) -> Node:
    """`x` as `dtype`, with float16 held in float32, so that a formula of several steps rounds once."""
    x = core.cast(x, dtype)
    return core.cast(x, FLOAT32) if dtype == FLOAT16 else x


def int32_positions(positions: Node, length: Length) -> Node:
    """Positions among `length` elements, in the dtype in which the catalogued ops give them."""
    if not isinstance(length, Dim) and length > 1 << 31:
        message = f"the result is int32, which cannot hold a position that was found among {length} elements"
        positions = core.checked(positions, positions < 1 << 31, OverflowError, message)
    return core.cast(positions, INT32)


def check_holds(dtype: DType, name: str, value: float) -> None:
    """For a parameter that fills an array."""
    if dtype.kind in "iu" and not np.iinfo(dtype).min - 1 < value < np.iinfo(dtype).max + 1:
        raise OverflowError(f"{name} is {value}, which {dtype} cannot hold")
