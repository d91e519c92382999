"""What the rows of the op table are made of. op_table.py says how they are read."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

ALL, NUMBERS, REALS = "biufc", "iufc", "biuf"


class Data(NamedTuple):
    shape: tuple
    low: float = -4
    high: float = 4

    def draw(self, dtype, rng):
        if dtype.kind == "b":
            return np.array(rng.random(self.shape) < 0.5)
        if dtype.kind in "iu":
            low = max(int(self.low), np.iinfo(dtype).min)
            return np.array(rng.integers(low, int(self.high), self.shape, dtype, endpoint=True))
        real, imaginary = rng.uniform(self.low, self.high, (2, *self.shape))
        return np.array(real + 0.25j * imaginary if dtype.kind == "c" else real, dtype)


def data(*shape):
    return Data(shape)


def same(dtype):
    return dtype


def floating(dtype):
    return dtype if dtype.kind in "fc" else np.dtype("f8" if dtype.itemsize == 8 else "f4")


def counting(dtype):
    return np.dtype("i4") if dtype.kind == "b" else dtype


def always(name):
    return lambda dtype: np.dtype(name)


class Sample(NamedTuple):
    op: Any
    inputs: list
    reference: Callable
    # From the dtype of the data to that of the outputs, or to a list with one for each output.
    result: Callable = same


class Bad(NamedTuple):
    """A call that must raise `error`, with `text` in its message. `Data` is drawn as float32."""

    op: Any
    inputs: list
    error: type
    text: str


class Row(NamedTuple):
    samples: list
    bad: list
    # The kinds of dtype that the op takes. It must refuse the others.
    kinds: str = ALL


def i32(*values):
    return np.array(values, np.int32)


def scalar(value, dtype=np.int32):
    return np.array(value, dtype)


def small(*shape):
    return Data(shape, -1, 1)


def real_floating(dtype):
    return np.finfo(floating(dtype)).dtype
