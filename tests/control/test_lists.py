"""Lists that a compiled loop adds to, and comprehensions."""

import numpy as np
import pytest

from megaops import InputSpec, to_static
from tests.support.control import agrees, native, noise, same


def states_of(x):
    h, states = np.zeros(3), []
    for row in x:
        h = np.tanh(h + row)
        states.append(h)
    return states


@pytest.mark.parametrize(
    "use",
    [
        np.array,
        np.asarray,
        np.stack,
        np.vstack,
        np.hstack,
        np.concatenate,
        np.column_stack,
        np.mean,
        sum,
        len,
        lambda states: states,
        lambda states: np.stack(states, axis=1),
        lambda states: np.array(states, dtype="f4").T,
        lambda states: np.sum(states, axis=0),
        lambda states: states[-1] - states[3],
        lambda states: np.array(states[::-1][:5]),
        lambda states: {"all": states, "count": len(states)},
    ],
)
def test_what_can_be_made_of_one(use):
    native(lambda x: use(states_of(x)), (noise(0, 50, 3),), (noise(1, 50, 3),))


def test_one_that_grows_on_some_turns():
    def function(x, limit):
        peaks, places = [], []
        for i in range(1, len(x) - 1):
            if x[i - 1] < x[i] > max(x[i + 1], limit):
                peaks.append(x[i])
                places.append(i)
        return np.array(peaks), places, sum(peaks), max(places) if places else -1

    native(function, *[(noise(seed), limit) for seed, limit in enumerate([0.5, 9.0, -9.0])])


def test_one_that_is_read_as_it_grows():
    def function(x, tolerance):
        path = [x]
        while len(path) < 3 or np.abs(path[-1] - path[-2]).max() > tolerance:
            path.append(np.cos(path[-1]))
        return np.array(path)

    native(function, (noise(0, 2), 1e-9), (noise(1, 2), 0.1))


def test_items_that_are_tuples():
    def function(x):
        log = []
        for i, v in enumerate(x):
            log.append((i, v * 2))
        return log, np.array(log)

    native(function, (noise(0),))


def test_an_item_that_is_written_to_afterwards_is_not_a_copy():
    def function(x):
        states = []
        for _ in range(40):
            x += 1
            states.append(x)
        return np.array(states)

    agrees(function, [(noise(0, 3),)])


def test_items_of_an_open_length():
    def function(x):
        states = []
        for _ in range(50):
            x = np.sin(x) + 1
            states.append(x)
        return np.stack(states)

    static = to_static(function, input_spec=[InputSpec([None, 2], "f8")])
    agrees(function, [(noise(n, n, 2),) for n in (1, 30)], static)
    assert static.concrete_program.op._graph.size < 50


def test_items_of_different_shapes():
    def function(x):
        parts = []
        for i in range(40):
            parts.append(x[:i] * 2)
        return np.concatenate(parts)

    agrees(function, [(noise(0),)])


def test_a_list_from_outside():
    def function(x, losses):
        while x.sum() > 1:
            x = x / 2
            losses.append(x.sum())
        return x

    ours, theirs, static = [], [], to_static(function)
    for scale in (1, 0, 100):
        same(static(abs(noise(0)) * scale, ours), function(abs(noise(0)) * scale, theirs))
        same(ours, theirs)


def windows(x):
    return np.array([x[i : i + 3].mean() for i in range(len(x) - 2)])


def filtered(x):
    i = 7
    kept = [v * i for i, v in enumerate(x) if v > 0 if i % 2]
    return kept, i


def summed(x):
    return 1 + sum(a * b for a, b in zip(x, x[2:], strict=False) if a > b)


def doubly(x):
    return max(x[i] - x[j] for i in range(len(x)) for j in range(i))


def nested(x):
    return np.array([[v, v * v] for v in x])


@pytest.mark.parametrize("function", [windows, filtered, summed, doubly, nested])
def test_comprehensions(function):
    native(function, (noise(0),), (noise(1),))


def test_a_comprehension_runs_in_its_turn():
    def function(x):
        def cleared():
            x[0] = 0
            return 1.0

        first = cleared() + sum([2 * v for v in x])
        return first, len([cleared() for _ in range(2)]) if x[1] > 9 else 0

    agrees(function, [(noise(0),)])
