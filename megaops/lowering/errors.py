"""The errors by which a rule rejects its inputs."""

from __future__ import annotations

from numpy.exceptions import AxisError
from numpy.linalg import LinAlgError

from megaops.python_ops.results import comes_from_python_op

BAD_INPUT = (AxisError, LinAlgError, TypeError, ValueError, IndexError, OverflowError)


def with_origin(error: Exception, origin: object) -> Exception:
    if comes_from_python_op(error):
        raise error
    kind = next(kind for kind in BAD_INPUT if isinstance(error, kind))
    return kind(f"{origin}: {error}")
