"""Process-wide settings, and the environment variables that set them at import."""

from __future__ import annotations

import operator
import os
import sys

from megaops import _native, llvm_support

_ISAS = ("baseline", "avx2", "avx512")


def get_num_threads() -> int:
    """The most threads that one call uses, the caller's included."""
    return _native.get_threads()


def set_num_threads(n: int) -> None:
    """Sets the most threads that one call uses. Results do not depend on it. BLAS keeps its own setting."""
    if isinstance(n, bool) or not hasattr(n, "__index__"):
        raise TypeError(f"the number of threads must be an int, not {type(n).__name__}")
    if not 1 <= operator.index(n) <= _native.MAX_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {_native.MAX_THREADS}, not {n}")
    _native.set_threads(operator.index(n))


def get_gradient_memory() -> int:
    """The bytes that a gradient may keep for its loops."""
    return _native.get_gradient_budget()


def set_gradient_memory(nbytes: int) -> None:
    """Sets the bytes that a gradient may keep for its loops. Past that it recomputes.

    Results do not depend on it.
    """
    if isinstance(nbytes, bool) or not hasattr(nbytes, "__index__"):
        raise TypeError(f"the budget must be an int, in bytes, not {type(nbytes).__name__}")
    if operator.index(nbytes) < 0:
        raise ValueError(f"the budget must not be negative, but is {nbytes}")
    _native.set_gradient_budget(min(operator.index(nbytes), sys.maxsize))


def read_environment() -> None:
    if threads := os.environ.get("MEGAOPS_NUM_THREADS", "").strip():
        try:
            set_num_threads(int(threads))
        except ValueError:
            limit = _native.MAX_THREADS
            raise ValueError(
                f"MEGAOPS_NUM_THREADS must be a number from 1 to {limit}, not {threads!r}"
            ) from None
    elif (outermost := os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()).isdecimal():
        # It is meant for other libraries too, so a value that makes no sense here is left to them.
        set_num_threads(min(int(outermost), _native.MAX_THREADS) or get_num_threads())
    _native.use_huge_pages(os.environ.get("NUMPY_MADVISE_HUGEPAGE", "").strip() != "0")
    if (jit := os.environ.get("MEGAOPS_JIT", "").strip()) not in ("", "0", "1"):
        raise ValueError(f"MEGAOPS_JIT must be 0 or 1, not {jit!r}")
    llvm_support.is_wanted = jit != "0"
    if cap := os.environ.get("MEGAOPS_ISA", "").strip().lower():
        if cap not in _ISAS:
            raise ValueError(f"MEGAOPS_ISA must be one of {', '.join(_ISAS)}, not {cap!r}")
        _native.set_isa(_native.available_isas()[: _ISAS.index(cap) + 1][-1])
