"""Lists that a compiled loop adds to, and comprehensions."""

import numpy as np
import pytest

import megaops
from megaops import FallbackWarning, InputSpec, to_static
from tests.support.control import agrees, native, noise, same, work_of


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


def breadth_first(edges):
    depth, queue = np.full(len(edges), -1), [0]
    depth[0] = 0
    for u in queue:
        for v in range(len(edges)):
            if edges[u, v] and depth[v] < 0:
                depth[v] = depth[u] + 1
                queue.append(v)
    return depth, queue


def test_a_loop_over_a_list_sees_what_it_adds():
    native(breadth_first, *[(noise(seed, 40, 40) > limit,) for seed, limit in enumerate([1.5, 9, 0])])


def test_a_list_that_grows_under_enumerate_falls_back():
    def function(x):
        queue = [x[0]]
        for v in x:
            queue.append(v)
        for i, v in enumerate(queue):
            if i < 9 and v > 0:
                queue.append(v - 1)
        return np.array(queue)

    with pytest.warns(FallbackWarning):
        agrees(function, [(noise(0),)])


def test_reading_the_last_item_does_not_copy_the_others():
    def function(x, count):
        path = [x, x + 1]
        for _ in range(count[0]):
            path.append(np.cos(path[-1]) + path[-2] / 2)
        return path[-1], path[count[0]], path[-2 - count[0]]

    native(function, *[(noise(0, 3), np.array([n])) for n in (0, 1, 50)])
    short, long = (work_of(function, noise(0, 3), np.array([n])) for n in (100, 1000))
    assert long < 11 * short


@pytest.mark.parametrize("index", [-66, 65])
def test_an_index_past_either_end(index):
    def function(x, where):
        items = [x[0]]
        for v in x:
            items.append(v)
        return items[where[0]]

    static = native(function, *[(noise(0), np.array([n])) for n in (-65, -64, -1, 0, 1, 64)])
    with pytest.raises(IndexError):
        static(noise(0), np.array([index]))


@pytest.mark.parametrize("use", [lambda rows: np.array(rows).shape, lambda rows: np.ndim(sum(rows))])
def test_an_empty_list_has_no_shape_of_items(use):
    def function(x):
        rows = []
        for row in x:
            if row[0] > 9:
                rows.append(row * 2)
        return use(rows)

    with pytest.warns(FallbackWarning):
        agrees(function, [(noise(0, 50, 3),)])


def any_rises(x):
    if any(x[i + 1] - x[i] > 4 for i in range(len(x) - 1)):
        return x[0]
    return x[1]


def all_pairs(x):
    return all(x[i] * x[j] < 6 for i in range(len(x)) for j in range(i) if x[j] > 0)


def stops_at_the_first(x):
    return not any(x[i] > -9 for i in range(1000)) or x[0] > 0


def with_a_default(x):
    return max((v for v in x if v > 2), default=-1.0)


def counted_in_a_test(x):
    if sum(1 for v in x if v > 0) > 32:
        x = x * 2
    return x + 0


@pytest.mark.parametrize(
    "function", [any_rises, all_pairs, stops_at_the_first, with_a_default, counted_in_a_test]
)
def test_generators_that_decide(function):
    native(function, (noise(0),), (noise(1) * 3,), (noise(2) / 9,), (abs(noise(3)),))


@pytest.mark.parametrize("function", [states_of, filtered, breadth_first])
def test_a_saved_function_returns_its_list(function, tmp_path):
    shape = {states_of: (50, 3), filtered: (64,), breadth_first: (40, 40)}[function]
    first, second = (np.maximum(noise(seed, *shape) - 1, 0) for seed in range(2))
    static = native(function, (first,))
    megaops.save(static, tmp_path / "f.megaops")
    same(megaops.load(tmp_path / "f.megaops")(second), function(second))


def test_a_list_that_is_extended_by_itself():
    def function(x):
        items = [x[0]]
        items += items
        for v in x:
            items.append(v)
        return np.array(items)

    native(function, (noise(0),))
