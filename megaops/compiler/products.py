"""Chooses how each matrix product runs.

BLAS is as fast as can be on a large product, but it brings its own threads, so nothing can share a tile
with it, and it packs constant weights again on every call. So most float products use our own routine,
and one with a vector is just a sum of products, which fuses like any other.
"""

from __future__ import annotations

import platform
import weakref
from typing import Any

import numpy as np

from megaops import _native, core
from megaops.core import Node
from megaops.core.dims import contiguous_strides
from megaops.core.evaluate import Array
from megaops.core.index_map import apply_to_strides
from megaops.core.node import CONST, FLOAT32, FLOAT64, ROUTINE, VIEW
from megaops.core.routines import Division

# From this many multiplications on, BLAS wins even without fusion.
_BLAS_PRODUCT = 1 << 31
_PANEL_BYTES = {"baseline": 32, "avx2": 64, "avx512": 128}
# MO_PRODUCT_A_BYTES and MO_PRODUCT_B_BYTES of the runtime.
_A_BYTES, _B_BYTES = 288 << 10, 144 << 10

# By the id of a constant's array, for as long as that lives: every specialisation shares one packed copy.
_packed: dict[int, dict[Any, Array]] = {}


def _pack(matrix: Array, width: int) -> Array:
    """Panels of `width` columns, one after another, on a cache line."""
    k, n = matrix.shape
    panels, whole = -(-n // width), n // width
    memory = np.zeros(panels * k * width + 64, matrix.dtype)
    start = -memory.ctypes.data % 64 // matrix.itemsize
    packed = memory[start : start + panels * k * width].reshape(panels, k, width)
    packed[:whole] = matrix[:, : whole * width].reshape(k, whole, width).transpose(1, 0, 2)
    packed[whole:, :, : n - whole * width] = matrix[:, whole * width :]
    return packed.reshape(panels * width, k)


def _packed_constant(b: Node, width: int) -> Node | None:
    """A constant matrix, packed. It is typed as a transpose, so that a column is `k` elements further on."""
    base = b.args[0] if b.kind == VIEW else b
    if base.kind != CONST or b.ndim != 2 or core.size_of(b.shape) > base.attr.size:
        return None
    array, key = base.attr, (b.attr if b.kind == VIEW else None, b.shape, width)
    if id(array) not in _packed:
        _packed[id(array)] = {}
        weakref.finalize(array, _packed.pop, id(array), None).atexit = False
    versions = _packed[id(array)]
    if key not in versions:
        matrix = array
        if b.kind == VIEW:
            offset, strides = apply_to_strides(b.attr, contiguous_strides(base.shape), 2)
            byte_strides = [stride * array.itemsize for stride in strides]
            matrix = np.ndarray(
                b.shape, array.dtype, np.ascontiguousarray(array), offset * array.itemsize, byte_strides
            )
        if len(versions) == 16:
            versions.clear()
        versions[key] = _pack(matrix, width)
    return core.const(versions[key])


def choose_product(node: Node) -> Node | None:
    """A better node for a product that is left to BLAS, if there is one."""
    if node.kind != ROUTINE or node.attr.function is not np.matmul or node.dtype not in (FLOAT32, FLOAT64):
        return None
    (a, b), (m, k, n), isa = node.args, node.attr.lengths, _native.get_isa()
    has_fma = isa != "baseline" or platform.machine() in ("aarch64", "arm64")
    width = _PANEL_BYTES[isa] // node.dtype.itemsize
    if 0 in node.shape:
        return None
    packed = _packed_constant(b, width) if has_fma and 2 * n > width else None
    if packed is None and 1 in (m, k, n):
        terms = core.expand_dims(a, [a.ndim]) * core.expand_dims(b, [b.ndim - 2])
        return core.reshape(core.reduce(np.add, terms, [terms.ndim - 2]), node.shape)
    if not has_fma or (packed is None and m * k * n >= _BLAS_PRODUCT):
        return None
    # Each tile of rows packs all of B, and each tile of columns reads all of A.
    divisions = [Division(0, least=48 if packed else min(max(m // 8, 96), 192))]
    if n % width == 0 or packed is None:
        divisions.append(Division(2, least=64 if m <= 256 else 256, granule=width if n % width == 0 else 1))
    # Only what the product can touch, so that small ones keep their scratch memory on the stack.
    scratch = _B_BYTES + _A_BYTES if n > 2 * width else min(k * 2 * _PANEL_BYTES[isa], _B_BYTES)
    routine = node.attr._replace(
        function=f"product.{node.dtype.str[1:]}",
        axes=((0, 1), (2, 1) if packed else (1, 2), (0, 2)),
        divisions=tuple(divisions),
        parameters=(int(packed is not None),),
        scratch_bytes=scratch,
        cost=node.dtype.itemsize / 12 * (1 + 8 / m) * max(width / 2 / n, 1),
        threaded=False,
    )
    return Node(ROUTINE, (a, packed or b), routine, node.shape, node.dtype)
