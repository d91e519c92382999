"""Calls the native loops through ctypes, on arrays that end at a page that faults when touched."""

import ctypes
import functools
import mmap
from ctypes import c_bool, c_ssize_t, c_void_p

import numpy as np

from megaops import _native

LIBC = ctypes.CDLL(None)
ROOM = 1 << 20

Loop = ctypes.CFUNCTYPE(None, *[c_void_p] * 4)
Fold = ctypes.CFUNCTYPE(None, c_void_p, c_ssize_t, c_ssize_t, c_void_p, *[c_ssize_t] * 3, c_bool)
Copy = ctypes.CFUNCTYPE(None, c_void_p, c_ssize_t, c_ssize_t, c_void_p, *[c_ssize_t] * 4)


@functools.cache
def fenced_memory(slot):
    memory = np.frombuffer(mmap.mmap(-1, ROOM + 2 * mmap.PAGESIZE), np.uint8)
    for offset in (0, mmap.PAGESIZE + ROOM):
        assert LIBC.mprotect(c_void_p(memory.ctypes.data + offset), c_ssize_t(mmap.PAGESIZE), 0) == 0
    return memory[mmap.PAGESIZE : -mmap.PAGESIZE]


def fenced(values, slot, at_end=True):
    """A copy against the upper or lower fence of a slot. It lasts until the slot is used again."""
    start = ROOM - values.nbytes if at_end else 0
    copy = fenced_memory(slot)[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


def find_loop(name, isa):
    address = _native.find_loop(name, isa)
    return Loop(address) if address else None


def call(loop, inputs, out):
    """Runs an elementwise loop. An input with no dimensions is passed with step 0."""
    arrays = [*inputs, out]
    pointers = (c_void_p * len(arrays))(*(x.ctypes.data for x in arrays))
    steps = (c_ssize_t * len(arrays))(*(x.itemsize * x.ndim for x in arrays))
    loop(pointers, (c_ssize_t * 1)(out.size), steps, None)
    return out


def assert_same_bits(actual, expected, context=""):
    """Any NaN matches any other."""
    assert actual.dtype == expected.dtype
    if actual.dtype.kind == "c":
        actual, expected = actual.view(actual.real.dtype), expected.view(actual.real.dtype)
    bits = f"u{actual.itemsize}"
    wrong = (actual.view(bits) != expected.view(bits)) & ~((actual != actual) & (expected != expected))
    assert not wrong.any(), f"{context}: {actual[wrong]} for {expected[wrong]} at {np.flatnonzero(wrong)}"


# Either side of each vector width and each unrolled body.
LENGTHS = [0, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 41, 63, 64, 65, 81, 129, 257, 331]


def check_layouts(loop, inputs, reference):
    """Checks a loop at every length, with each mix of scalar inputs, and in place."""
    rng = np.random.default_rng(0)
    for count in LENGTHS:
        for scalars in range(1 << len(inputs)):
            start, at_end = rng.integers(len(inputs[0]) - count), rng.random() < 0.7
            operands = [
                fenced(x[start, ...] if scalars >> k & 1 else x[start : start + count], k, at_end)
                for k, x in enumerate(inputs)
            ]
            expected = reference(*(np.broadcast_to(x, count).copy() for x in operands))
            context = f"{count} elements, scalars {scalars:b}"
            spoilt = (~expected.view(np.uint8)).view(expected.dtype)
            assert_same_bits(call(loop, operands, fenced(spoilt, "out", at_end)), expected, context)
            if reusable := [x for x in operands if x.ndim and x.dtype == expected.dtype]:
                out = reusable[rng.integers(len(reusable))]
                assert_same_bits(call(loop, operands, out), expected, f"{context}, in place")


def edge_values(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([0, 0, 0, 1, 2, 128, 255], np.uint8).view(bool)
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        return np.array(
            [0, 1, 2, info.min, info.min + 1, info.max, info.max - 1, -1 if info.min else 3], dtype
        )
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 1.5, 2, 2.5, 3, info.max, np.inf, np.nan]
    return np.array([*sizes, *(-float(x) for x in sizes)], dtype)


def samples(dtype, rng, count=1000):
    """A mix of edge values, small numbers and arbitrary bits."""
    dtype = np.dtype(dtype)
    if dtype.kind == "c":
        return samples(f"f{dtype.itemsize // 2}", rng, 2 * count).view(dtype)
    edges = rng.choice(edge_values(dtype), count)
    if dtype.kind == "b":
        return edges
    small = rng.normal(0, 20, count)
    small = (small if dtype.kind == "f" else small.astype(np.int64)).astype(dtype)
    return np.choose(
        rng.integers(3, size=count), [edges, small, np.frombuffer(rng.bytes(edges.nbytes), dtype)]
    )
