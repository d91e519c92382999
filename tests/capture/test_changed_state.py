"""What a function does to outside containers and attributes is replayed on each call."""

import collections
import heapq
import types

import numpy as np
import pytest

from megaops import to_static
from tests.support.static import same_story

X = np.array([0.3, 1.2, 0.7])


def history(x, log):
    x *= 0.9
    log["loss"].append(float(x.sum()))
    log["steps"] += 1
    log["last"] = {"x": x.copy(), "tag": "done"}
    return log["loss"][-1] / len(log["loss"])


def by_count(x, table):
    table[len(table) % 2] = x * 2
    return table.get(0, x)


def attributes(x, state):
    state.pair, state.name, state.nothing = [x + 1, (x.sum(), 2)], f"{x[0]:.1f}", None
    state.same = x
    x += 1


def swapping(x, pair):
    pair[0], pair[1] = pair[1] + x, pair[0]


def sliding(x, window):
    window.append(x * len(window))
    return sum(window)


@pytest.mark.parametrize(
    ("function", "make", "traces"),
    [
        (history, lambda: {"loss": [], "steps": 0}, 3),
        (lambda x, log: log.append(x.sum()), list, 1),
        (lambda x, log: log.extend([x, x * 2]), list, 1),
        (lambda x, log: log["a"].append(x[0]), lambda: collections.defaultdict(list), 2),
        (lambda x, log: log.setdefault("a", []).append(x[0]), dict, 2),
        (lambda x, seen: seen.add(x.shape), set, 1),
        (lambda x, counts: counts.update(["a", "b"]), collections.Counter, 3),
        (lambda x, stack: stack.pop() * x, lambda: [1.0] * 6, 6),
        (lambda x, heap: heapq.heappush(heap, -len(heap)), list, 6),
        (lambda x, table: table.pop("a", 1.0) * x, lambda: {"a": 2.0, "b": X}, 2),
        (by_count, dict, 3),
        (attributes, types.SimpleNamespace, 1),
        (swapping, lambda: [X * 2, X * 3], 1),
        (sliding, lambda: collections.deque(maxlen=2), 3),
    ],
)
@pytest.mark.parametrize("is_argument", [True, False])
def test_changes_are_replayed(function, make, traces, is_argument):
    def world():
        state = make()
        if is_argument:
            return function, X.copy(), state
        return lambda x, unread: function(x, state), X.copy(), types.SimpleNamespace(state=state)

    assert same_story(world, calls=6).get_traced_count() <= traces


def test_what_is_stored_is_the_very_object():
    def function(x, log, state):
        y = x * 2
        log.append(x)
        log.append(y)
        state.log = log
        return y

    static, log, state = to_static(function), [], types.SimpleNamespace()
    for _ in range(2):
        y = static(X, log, state)
        assert log[-2] is X and log[-1] is y and state.log is log


def test_one_list_under_two_names():
    static, first, second = to_static(lambda a, b: a.append(1.0) or X * len(b)), [], []
    assert [static(first, b)[0] / X[0] for b in (second, first, second, first)] == [0, 2, 0, 4]
