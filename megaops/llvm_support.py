"""Whether LLVM can be used. Nothing else imports llvmlite until this has said so."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable

from megaops import locks
from megaops.signals import comes_from_signal_handler

_OLDEST = (0, 45)

# Whether level 2 may move to machine code.
is_wanted = True
_has_failed = False


def load() -> None:
    """Numba pins a version of llvmlite, so the package asks for none, and this checks it."""
    with locks.loading:
        try:
            import llvmlite
        except ImportError as error:
            message = "machine code needs llvmlite: install megaops with the 'jit' extra"
            raise ImportError(message, name="llvmlite") from error
        if tuple(int(part) for part in llvmlite.__version__.split(".")[:2]) < _OLDEST:
            raise ImportError(
                f"machine code needs llvmlite 0.{_OLDEST[1]} or later, not {llvmlite.__version__}"
            )
        import llvmlite.binding


def is_loaded() -> bool:
    return "llvmlite.binding" in sys.modules


def is_promising() -> bool:
    return is_wanted and not _has_failed


def attempt(compile_code: Callable[[], object]) -> bool:
    """False if LLVM is missing, or has failed now or before. The interpreter gives the same results."""
    global _has_failed
    with locks.loading:
        if _has_failed:
            return False
        try:
            load()
            compile_code()
        except Exception as error:
            if isinstance(error, RecursionError) or comes_from_signal_handler(error):
                raise
            _has_failed = True
            if not (isinstance(error, ImportError) and error.name == "llvmlite"):
                message = f"megaops stays on its interpreter, since LLVM has failed: {error!r}"
                warnings.warn(message, RuntimeWarning, stacklevel=2)
        return not _has_failed
