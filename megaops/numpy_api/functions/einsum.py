"""Reads einsum's two notations into labelled terms. Letters label axes, and negative ints those of `...`."""

from __future__ import annotations

import collections
import operator
import re
import string
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from megaops.core import may_equal
from megaops.numpy_api.dispatch import implements
from megaops.numpy_api.functions.common import deliver_whole, without_axes
from megaops.numpy_api.functions.contraction import Term, contract
from megaops.trace.array import Traced, cast, lengths_of, lift, require

_LETTERS = string.ascii_uppercase + string.ascii_lowercase


def _spelled(sublist: Sequence[Any]) -> str:
    numbers = [item if item is Ellipsis else operator.index(item) for item in sublist]
    if not all(n is Ellipsis or 0 <= n < len(_LETTERS) for n in numbers):
        raise ValueError(f"a subscript must be in [0, {len(_LETTERS)}), but they are {numbers}")
    return "".join("..." if n is Ellipsis else _LETTERS[n] for n in numbers)


def _subscripts_and_arrays(operands: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    if isinstance(operands[0], (str, bytes)):
        text = operands[0] if isinstance(operands[0], str) else operands[0].decode()
        return text.replace(" ", ""), operands[1:]
    text = ",".join(map(_spelled, operands[1::2]))
    return (
        (f"{text}->{_spelled(operands[-1])}", operands[:-1:2]) if len(operands) % 2 else (text, operands[::2])
    )


def _labels(text: str, rank: int) -> list[Hashable]:
    if not re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", text):
        raise ValueError(f"subscripts must be letters and at most one '...', not {text!r}")
    before, dots, after = text.partition("...")
    spare = rank - len(before + after)
    if spare < 0 or (spare and not dots):
        raise ValueError(f"subscripts {text!r} do not fit {rank} axes")
    return [*before, *range(-spare, 0), *after]


def _output_labels(text: str | None, inputs: list[list[Hashable]]) -> list[Hashable]:
    counts = collections.Counter(label for labels in inputs for label in labels)
    if text is None:
        text = "..." + "".join(
            sorted(label for label, n in counts.items() if isinstance(label, str) and n == 1)
        )
    output = _labels(text, len(text.replace("...", "")) + sum(isinstance(label, int) for label in counts))
    if len(set(output)) < len(output) or not all(label in counts for label in output):
        raise ValueError(f"output subscripts must be distinct and appear in an input, unlike {text!r}")
    return output


def _without_repeats(x: Traced, labels: list[Hashable]) -> Term:
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            i, j = [axis for axis, other in enumerate(labels) if other == label][:2]
            m, n, message = (
                lengths_of(x)[i],
                lengths_of(x)[j],
                f"the axes labelled {label!r} differ in length",
            )
            if not may_equal(m, n):
                raise ValueError(f"{message}: {m} and {n}")
            if m != n:
                x = require(x, x.shape[i] == x.shape[j], ValueError, message)
            x = np.diagonal(x, 0, i, j)  # type: ignore[assignment]
            labels = [*(other for axis, other in enumerate(labels) if axis not in (i, j)), label]
    return Term(x, labels)


def _without_broadcast_axes(term: Term, output: list[Hashable]) -> Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in output and term.length(label) == 1]
    return Term(
        without_axes(term.array, axes), [label for axis, label in enumerate(term.labels) if axis not in axes]
    )


@implements(np.einsum)
def einsum(
    *operands: Any,
    out: Any = None,
    optimize: Any = False,
    dtype: Any = None,
    order: Any = "K",
    casting: Any = "safe",
) -> Any:
    subscripts, given = _subscripts_and_arrays(operands)
    left, arrow, right = subscripts.partition("->")
    arrays, texts = [lift(x) for x in given], left.split(",")
    if len(texts) != len(arrays):
        raise ValueError(f"subscripts {subscripts!r} are for {len(texts)} operands, not {len(arrays)}")
    inputs = [_labels(text, x.ndim) for text, x in zip(texts, arrays, strict=True)]
    output = _output_labels(right if arrow else None, inputs)
    terms = list(map(_without_repeats, arrays, inputs))
    if len(terms) == 1 and len(terms[0].labels) == len(output) and out is None:
        # NumPy gives a view here, whatever dtype says.
        view = np.transpose(terms[0].array, [terms[0].labels.index(label) for label in output])
        return view if output else view[()]
    if dtype is None:
        dtype = np.result_type(*(x.dtype for x in (*arrays, out) if x is not None))
    for x in arrays:
        if not np.can_cast(x.dtype, dtype, casting):
            raise TypeError(
                f"cannot cast an operand from {x.dtype} to {np.dtype(dtype)} with casting rule {casting!r}"
            )
    terms = [Term(cast(x, dtype), labels) for x, labels in terms]
    if len(terms) == 1:
        result = terms[0].summed(output).arranged(output)
    else:
        result = contract([_without_broadcast_axes(term, output) for term in terms], output)
    return deliver_whole(result, out, casting)
