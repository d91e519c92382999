"""Chooses how each matrix product runs.

BLAS is as fast as can be on a large product, but it brings its own threads, so nothing can share a tile
with it, and it packs constant weights again on every call. So most float products use our own routine,
and one with a vector is just a sum of products, which fuses like any other. A convolution is a product
too, and a constant filter is packed in the same way.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from megaops import _native, core
from megaops.compiler.cpu.inner_loops import has_fma
from megaops.compiler.cpu.tilings import PARALLEL_WORK
from megaops.core import Node, convolution
from megaops.core.dims import contiguous_strides
from megaops.core.evaluate import Array
from megaops.core.index_map import apply_to_strides
from megaops.core.node import CONST, FLOAT32, FLOAT64, ROUTINE, VIEW
from megaops.core.routines import Division, Routine

# From this many multiplications on, BLAS wins even without fusion.
_BLAS_PRODUCT = 1 << 31
# It does half the work for a matrix times its own transpose, and so wins far sooner.
_BLAS_SYMMETRIC_PRODUCT, _BLAS_SYMMETRIC_ORDER = 1 << 21, 24
# A result with fewer rows and columns than this makes one tile, so a long sum is shared out instead.
_FEW_ROWS, _FEW_COLUMNS, _SHORTEST_PART, _MOST_PARTS = 192, 128, 512, 16
_PANEL_BYTES = {"baseline": 32, "avx2": 64, "avx512": 128}

# By the id of a constant's array, for as long as that lives: every specialisation shares one packed copy.
_packed: dict[int, dict[Any, Array]] = {}
_MAX_VERSIONS = 16


def _pack(matrices: Array, width: int) -> Array:
    """For each matrix, panels of `width` columns, one after another, starting on a cache line.

    The result is typed as a transpose, so that a column is `k` elements further on.
    """
    *stack, k, n = matrices.shape
    panels, whole = -(-n // width), n // width
    size = core.size_of(stack) * panels * k * width
    memory = np.zeros(size + 64, matrices.dtype)
    start = -memory.ctypes.data % 64 // matrices.itemsize
    packed = memory[start : start + size].reshape(*stack, panels, k, width)
    packed[..., :whole, :, :] = (
        matrices[..., : whole * width].reshape(*stack, k, whole, width).swapaxes(-2, -3)
    )
    packed[..., whole:, :, : n - whole * width] = matrices[..., None, :, whole * width :]
    return packed.reshape(*stack, panels * width, k)


def _pack_filter(w: Array, width: int, by_tap: bool) -> Array:
    groups, outputs, *terms = w.shape
    in_order = w if by_tap else np.moveaxis(w, -1, 2)
    return _pack(in_order.reshape(groups, outputs, -1).swapaxes(1, 2), width).reshape(groups, -1, *terms)


def _packed_constant(b: Node, pack: Callable[..., Array], *how: Any) -> Node | None:
    """`pack(b, *how)`, if `b` is a constant."""
    base = b.args[0] if b.kind == VIEW else b
    if base.kind != CONST or core.size_of(b.shape) > base.array.size:
        return None
    array, key = base.array, (b.index_map if b.kind == VIEW else None, b.shape, how)
    if id(array) not in _packed:
        _packed[id(array)] = {}
        weakref.finalize(array, _packed.pop, id(array), None).atexit = False
    versions = _packed[id(array)]
    # Another thread may clear them at any time.
    if (packed := versions.get(key)) is None:
        seen = array
        if b.kind == VIEW:
            offset, strides = apply_to_strides(b.index_map, contiguous_strides(base.shape), b.ndim)
            byte_strides = [stride * array.itemsize for stride in strides]
            seen = np.ndarray(
                b.shape, array.dtype, np.ascontiguousarray(array), offset * array.itemsize, byte_strides
            )
        if len(versions) >= _MAX_VERSIONS:
            versions.clear()
        packed = versions[key] = pack(seen, *how)
    return core.const(packed)


def _with_packed_filter(isa: str, node: Node) -> Node | None:
    (x, w, *positions), routine = node.args, node.routine
    *dilations, by_tap, is_packed = routine.parameters
    width = _PANEL_BYTES[isa] // node.dtype.itemsize
    packed = None if is_packed or w.ndim > 5 else _packed_constant(w, _pack_filter, width, by_tap)
    if packed is None:
        return None
    routine = routine._replace(
        parameters=(*dilations, by_tap, 1),
        divisions=convolution.divisions(routine.lengths, bool(by_tap), width),
    )
    return Node(ROUTINE, (x, packed, *positions), routine, node.shape, node.dtype)


def _is_transpose(a: Node, b: Node) -> bool:
    other = core.transpose(b, [*range(b.ndim - 2), b.ndim - 1, b.ndim - 2])
    return a is other or (
        a.kind == VIEW and (a.args, a.attr, a.shape) == (other.args, other.attr, other.shape)
    )


def _suits_blas(m: int, k: int, n: int, is_symmetric: bool) -> bool:
    return m * k * n >= (
        _BLAS_SYMMETRIC_PRODUCT if is_symmetric and n >= _BLAS_SYMMETRIC_ORDER else _BLAS_PRODUCT
    )


def multiplying(blas: Routine, isa: str, is_packed: bool) -> Routine:
    """Our own routine for the product that BLAS's stands for."""
    (m, k, n), (dtype,) = blas.lengths, blas.dtypes
    width = _PANEL_BYTES[isa] // dtype.itemsize
    # Each tile of rows packs all of B, and each tile of columns reads all of A.
    divisions = [Division(0, least=48 if is_packed else min(max(m // 8, 96), 192))]
    if n % width == 0 or not is_packed:
        divisions.append(Division(2, least=64 if m <= 256 else 256, granule=width if n % width == 0 else 1))
    # Only what the product can touch, so that small ones keep their scratch memory on the stack.
    scratch = (
        _native.PRODUCT_B_BYTES + _native.PRODUCT_A_BYTES
        if n > 2 * width
        else min(k * 2 * _PANEL_BYTES[isa], _native.PRODUCT_B_BYTES)
    )
    return blas._replace(
        function=f"product.{dtype.str[1:]}",
        axes=((0, 1), (2, 1) if is_packed else (1, 2), (0, 2)),
        divisions=tuple(divisions),
        parameters=(int(is_packed),),
        scratch_bytes=scratch,
        cost=dtype.itemsize / 12 * (1 + 8 / m) * max(width / 2 / n, 1),
        threaded=False,
    )


def _in_parts(a: Node, b: Node, parts: int) -> Node:
    """The sum of the products over stretches of k. Each is a tile."""
    (m, k), n, end = a.shape, b.shape[1], a.shape[1] // parts * parts
    left = core.transpose(core.reshape(core.along(a, 1, slice(end)), (m, parts, -1)), (1, 0, 2))
    products = core.matmul(left, core.reshape(core.along(b, 0, slice(end)), (parts, -1, n)))
    total = core.reshape(core.reduce(np.add, products, [0]), (m, n))
    if end == k:
        return total
    return total + core.matmul(core.along(a, 1, slice(end, k)), core.along(b, 0, slice(end, k)))


def packed_matrix(isa: str, b: Node) -> Node | None:
    """If it is a constant that is worth packing."""
    width = _PANEL_BYTES[isa] // b.dtype.itemsize
    return (
        _packed_constant(b, _pack, width) if has_fma(isa) and b.ndim == 2 and 2 * b.shape[1] > width else None
    )


def choose_product(isa: str, node: Node) -> Node | None:
    """A better node for a convolution, or for a product that is left to BLAS, if there is one."""
    if node.kind == ROUTINE and node.routine.function in ("convolution.f4", "convolution.f8"):
        return _with_packed_filter(isa, node)
    if node.kind != ROUTINE or node.routine.function is not np.matmul or node.dtype not in (FLOAT32, FLOAT64):
        return None
    (a, b), (m, k, n) = node.args, node.routine.lengths
    if 0 in node.shape:
        return None
    packed = packed_matrix(isa, b)
    if packed is None and 1 in (m, k, n):
        terms = core.expand_dims(a, [a.ndim]) * core.expand_dims(b, [b.ndim - 2])
        return core.reshape(core.reduce(np.add, terms, [terms.ndim - 2]), node.shape)
    if not has_fma(isa) or (packed is None and _suits_blas(m, k, n, _is_transpose(a, b))):
        return None
    parts, is_one_tile = min(k // _SHORTEST_PART, _MOST_PARTS), m < _FEW_ROWS and n < _FEW_COLUMNS
    if packed is None and node.ndim == 2 and is_one_tile and parts > 1 and m * k * n >= 4 * PARALLEL_WORK:
        return _in_parts(a, b, parts)
    routine = multiplying(node.routine, isa, is_packed=packed is not None)
    return Node(ROUTINE, (a, packed or b), routine, node.shape, node.dtype)
