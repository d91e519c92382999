"""A primitive's written inputs. Their new contents are further outputs, so that graphs stay free of mutation.

`vm_impl` gets a writable copy of each. The k-th takes the k-th output if that has its shape and dtype, and
otherwise whatever `vm_impl` left in the copy.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from megaops.trace.array import Traced, lengths_of


def _same(a: Any, b: Any) -> bool:
    return a is b or np.array_equal(a, b, equal_nan=True)


def run(
    vm_impl: Callable[..., Any], arrays: Sequence[Any], written: Sequence[int], who: str
) -> tuple[Any, ...]:
    given = [np.array(x) if position in written else x for position, x in enumerate(arrays)]
    returned = vm_impl(*given)
    outputs = (
        () if returned is None else tuple(returned) if isinstance(returned, (tuple, list)) else (returned,)
    )
    contents = [given[position] for position in written]
    for k, (position, output) in enumerate(zip(written, outputs, strict=False)):
        copy = given[position]
        if (np.shape(output), getattr(output, "dtype", None)) == (copy.shape, copy.dtype):
            if not _same(copy, output) and not _same(copy, arrays[position]):
                raise ValueError(
                    f"{who}: output {k} is written back to input {position}, but vm_impl also changed that "
                    "input to something else"
                )
            contents[k] = output
    return (*outputs, *contents)


def merged(
    outputs: Sequence[Traced], gradients: Sequence[Any], written: Sequence[int], who: str
) -> tuple[Sequence[Traced], Sequence[Any]]:
    """The op's own outputs and their gradients, to which those of the written inputs are added."""
    count = len(outputs) - len(written)
    own = list(gradients[:count])
    for k, (contents, gradient) in enumerate(zip(outputs[count:], gradients[count:], strict=True)):
        if gradient is not None:
            if k >= count or (lengths_of(outputs[k]), outputs[k].dtype) != (
                lengths_of(contents),
                contents.dtype,
            ):
                raise TypeError(
                    f"cannot differentiate what {who} writes to input {written[k]}; return it as output {k}"
                )
            own[k] = gradient if own[k] is None else own[k] + gradient
    return outputs[:count], own
