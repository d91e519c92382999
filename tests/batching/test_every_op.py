"""A batch gives what each of its elements does, for every op, and so does its gradient."""

import itertools

import numpy as np
import pytest

import megaops
from megaops import ops
from megaops.lowering.effects import has_effects
from tests.support.control import same
from tests.support.gradient_samples import STRUCTURAL, name_of

SAMPLES = [x for x in STRUCTURAL if not has_effects(x.op) and type(x.op) is not ops.CondTake]


def is_real(x):
    return isinstance(x, np.ndarray) and x.dtype.kind == "f"


@pytest.mark.parametrize("sample", SAMPLES, ids=name_of)
def test_values_and_gradients(sample):
    op, inputs = sample
    free = [n for n, x in enumerate(inputs) if is_real(x)]

    def function(*xs):
        return tuple(
            megaops.apply(op, *(xs[free.index(n)] if n in free else x for n, x in enumerate(inputs)))
        )

    def loss(results):
        return sum(np.sum(np.sin(y.real + y.imag)) for y in results if y.dtype.kind in "fc")

    gradient = megaops.grad(lambda xs: loss(function(*xs)))
    choices = [axes for axes in itertools.product((0, None), repeat=len(free)) if 0 in axes]
    for axes, scales in zip(choices[:3], ([1, 0.9, 0.8], [0.9], [1, 0.7]), strict=False):
        rows = [
            [np.asarray(inputs[n] * (1 if axis is None else s)) for n, axis in zip(free, axes, strict=True)]
            for s in scales
        ]
        args = [
            xs[0] if axis is None else np.stack(xs)
            for xs, axis in zip(zip(*rows, strict=True), axes, strict=True)
        ]
        mapped = megaops.vmap(function, axes)
        same(mapped(*args), tuple(map(np.stack, zip(*(function(*row) for row in rows), strict=True))))
        columns = zip(*map(gradient, rows), strict=True)
        expected = [sum(gs) if axis is None else np.stack(gs) for gs, axis in zip(columns, axes, strict=True)]
        same(megaops.grad(lambda xs, mapped=mapped: loss(mapped(*xs)))(args), expected)
