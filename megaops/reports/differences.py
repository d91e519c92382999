"""Says how two results differ, by more than rounding explains."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import Any

import numpy as np

from megaops.capture.user_code import is_written_in_python

_NUMBERS = (np.ndarray, np.generic, bool, int, float, complex)


def _of_arrays(found: Any, expected: Any, name: str, scale: float) -> Iterator[str]:
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        yield f"{name} is {found.dtype}{list(found.shape)}, not {expected.dtype}{list(expected.shape)}"
        return
    if expected.dtype.kind in "fc":
        # Half of the digits must agree, unless an element is small beside the others or beside the arguments.
        eps, largest = np.finfo(expected.dtype).eps, np.abs(expected[np.isfinite(expected)]).max(initial=0)
        floor = min(float(eps) * 64, 0.01) * max(float(largest), scale)
        wrong = ~np.isclose(found, expected, rtol=float(eps) ** 0.5, atol=floor, equal_nan=True)
    else:
        wrong = (found != expected) & ((found == found) | (expected == expected))
    if np.any(wrong):
        index = tuple(map(int, np.argwhere(wrong)[0]))
        count = f" ({np.sum(wrong)} of {expected.size} elements differ)" if index else ""
        yield f"{name}{list(index) or ''} is {found[index]}, not {expected[index]}{count}"


def differences(found: Any, expected: Any, name: str, scale: float = 0.0, depth: int = 20) -> Iterator[str]:
    """`scale` is the size of the values that the results were computed from."""
    kind = type(expected)
    if found is expected or not depth:
        return
    if isinstance(found, _NUMBERS) and isinstance(expected, _NUMBERS):
        yield from _of_arrays(np.asarray(found), np.asarray(expected), name, scale)
    elif type(found) is not kind:
        yield f"{name} is a {type(found).__name__}, not a {kind.__name__}"
    elif isinstance(expected, (dict, list, tuple, collections.deque)):
        ours, theirs = (x if isinstance(x, dict) else dict(enumerate(x)) for x in (found, expected))
        if list(ours) != list(theirs):
            said = (
                f"the keys {[*x]}" if isinstance(x, dict) else f"{len(x)} items" for x in (found, expected)
            )
            yield "{} has {}, not {}".format(name, *said)
            return
        for key, item in theirs.items():
            yield from differences(ours[key], item, f"{name}[{key!r}]", scale, depth - 1)
    elif hasattr(kind, "__array__"):
        yield from _of_arrays(np.asarray(found), np.asarray(expected), name, scale)
    elif isinstance(expected, (str, bytes, set, frozenset)):
        yield from [f"{name} is {found!r}, not {expected!r}"] * (found != expected)
    elif isinstance(expected, np.random.Generator):
        yield from differences(found.bit_generator.state, expected.bit_generator.state, name, 0, depth - 1)
    elif hasattr(expected, "__dict__") and (is_written_in_python(kind) or kind.__module__ == "types"):
        for key in sorted(vars(found).keys() | vars(expected).keys()):
            yield from differences(
                vars(found).get(key), vars(expected).get(key), f"{name}.{key}", scale, depth - 1
            )
