"""What the tests of loops and branches share."""

import contextlib
import copy

import numpy as np

from megaops import explain, get_gradient_memory, ops, set_gradient_memory, to_static
from megaops.graph.subgraph import all_steps_of
from tests.support.static import assert_same
from tests.support.tiers import compiled


def noise(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape or 64)


def same(found, expected):
    """Where paths meet, a Python number may come back as a NumPy scalar, and an int as a float."""
    if type(expected) in (tuple, list):
        assert type(found) is type(expected) and len(found) == len(expected)
        for pair in zip(found, expected, strict=True):
            same(*pair)
    elif type(expected) is dict:
        same([*found.items()], [*expected.items()])
    elif type(expected) in (bool, int, float, complex):
        assert np.ndim(found) == 0
        np.testing.assert_allclose(found, expected, 1e-10, 1e-10)
    elif isinstance(expected, (np.ndarray, np.generic)):
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        tolerance = {"f": 1e-5, "F": 1e-5, "e": 1e-2}.get(expected.dtype.char, 1e-10)
        np.testing.assert_allclose(found, expected, tolerance, tolerance)
    else:
        assert_same(found, expected)


def agrees(function, calls, static=None):
    """One static function gives the same results, and leaves the same arguments, on each call."""
    static = static or to_static(function)
    for args in calls:
        ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
        same(static(*ours), function(*theirs))
        same(ours, theirs)
    return static


def count_of(kind, static):
    return sum(type(step.op) is kind for step in all_steps_of(static._traces()[0].op._graph))


def rolled(function, *calls):
    """As `agrees`, with one trace that has a loop."""
    static = agrees(function, calls)
    assert count_of(ops.Loop, static) and static.get_traced_count() == 1
    return static


def native(function, *calls):
    """As `rolled`, and no turn calls Python."""
    static = rolled(function, *calls)
    assert "Python call" not in str(report := explain(static, *calls[0])), report
    return static


def work_of(function, *args):
    """How many instructions a call runs, with a launch counted by its elements."""
    runner, inputs, control = compiled(function, *args)
    costs = [x.operands[0].work if x.name == "LAUNCH" else 1 for x in control.summary]
    control.profile = np.zeros(len(costs) + 1, np.int64), np.zeros(len(costs) + 1)
    runner.run(inputs)
    return control.profile[0][:-1] @ costs


@contextlib.contextmanager
def gradient_memory(nbytes):
    before = get_gradient_memory()
    set_gradient_memory(nbytes)
    try:
        yield
    finally:
        set_gradient_memory(before)


def looped(function, axes, *args):
    """What `vmap` is to give."""
    count = next(x.shape[axis] for x, axis in zip(args, axes, strict=True) if axis is not None)
    pairs = [*zip(args, axes, strict=True)]
    rows = [function(*(x if axis is None else x.take(n, axis) for x, axis in pairs)) for n in range(count)]
    return tuple(map(np.stack, zip(*rows, strict=True))) if type(rows[0]) is tuple else np.stack(rows)
