"""Finds the native loop for a function: our own where there is one, and else the ufunc's."""

from __future__ import annotations

import functools
import platform
import sys
from typing import NamedTuple

import numpy as np

from megaops import _native
from megaops.core import size_of
from megaops.core.node import DType, Function
from megaops.core.routines import Routine

LOOP, COPY, FOLD, BORROWED_FOLD, DOT, CHECK = range(6)
# What a loop of NumPy's is given at a time. It takes well under a second.
_PIECE_WORK = 1 << 25


class InnerLoop(NamedTuple):
    address: int
    data: int = 0
    # NumPy's own loops never raise here, as the core checks their inputs; other libraries' may.
    may_raise: bool = False
    is_borrowed: bool = False


own_loop = functools.lru_cache(maxsize=256)(_native.find_loop)


def has_fma(isa: str) -> bool:
    return isa != "baseline" or platform.machine() in ("aarch64", "arm64")


def is_numpys(function: np.ufunc) -> bool:
    return getattr(np, function.__name__, None) is function


def is_thread_safe(function: np.ufunc | None) -> bool:
    """Whether its loop is known to be. One of Numba's parallel ufuncs aborts if two threads are in it."""
    special = sys.modules.get("scipy.special._ufuncs")
    return function is None or is_numpys(function) or getattr(special, function.__name__, None) is function


def borrow(function: np.ufunc, dtypes: tuple[DType, ...]) -> InnerLoop:
    found = _native.find_ufunc_loop(function, dtypes)
    if found is None:
        raise TypeError(f"{function.__name__} has no native loop for ({', '.join(map(str, dtypes))})")
    return InnerLoop(*found, may_raise=not is_numpys(function), is_borrowed=True)


@functools.lru_cache(maxsize=4096)
def elementwise_loop(function: Function, dtypes: tuple[DType, ...], isa: str) -> InnerLoop:
    codes = [dtype.str[1:] for dtype in dtypes]
    if function.ufunc is None:
        suffix = f"{codes[0]}.{function.results[0].str[1:]}" if function.name == "cast" else codes[-1]
        return InnerLoop(_native.find_loop(f"{function.name}.{suffix}", isa))
    if is_numpys(function.ufunc) and len(set(codes)) == 1:
        address = _native.find_loop(f"{function.name}.{codes[0]}", isa)
        if address:
            return InnerLoop(address)
    return borrow(function.ufunc, dtypes + function.results)


@functools.lru_cache(maxsize=1024)
def fold_loop(function: np.ufunc, element: DType, total: DType, isa: str) -> tuple[int, InnerLoop]:
    """The opcode and the loop."""
    address = _native.find_fold(f"{function.__name__}.{element.str[1:]}.{total.str[1:]}", isa)
    if address:
        return FOLD, InnerLoop(address)
    return BORROWED_FOLD, borrow(function, (element, element, total))


def routine_loop(routine: Routine, dtypes: tuple[DType, ...], isa: str) -> tuple[InnerLoop, tuple[int, ...]]:
    """The loop for operands of these dtypes, and its parameters."""
    if not isinstance(routine.function, str):
        # It may raise, as LAPACK's loops do if they get no workspace.
        piece = 1 + int(_PIECE_WORK / max(routine.cost * size_of(routine.lengths), 1))
        return borrow(routine.function, dtypes), (piece,)
    inner = borrow(routine.combine, routine.dtypes * 3) if routine.combine else InnerLoop(0)
    loop = InnerLoop(_native.find_routine(routine.function, isa), may_raise=inner.may_raise)
    return loop, (*routine.parameters, *inner[:2])
