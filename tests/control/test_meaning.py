"""Loops and branches keep Python's meaning. The right result is the undecorated function's."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import linecache
import math
import types
import weakref

import numpy as np
import pytest

import megaops
from megaops import FallbackWarning, InputSpec, ops, to_static
from tests.saved_samples import reloaded
from tests.support.control import agrees, count_of, native, noise, rolled, same, work_of
from tests.support.static import refused


def test_loop_variables_outlive_the_loop():
    def function(x, limit):
        total = 0.0
        for i, value in enumerate(x):  # noqa: B007
            total += abs(value)
            if total > limit:
                break
        return i, value, total

    agrees(function, [(noise(0), 35.0), (noise(1), 0.0), (noise(2), 1e9), (noise(3), 20.0)])


def test_else_of_an_inner_loop_runs_only_without_a_break():
    def function(rows, limit):
        first, clean = np.full(len(rows), -1), 0
        for r in range(len(rows)):
            for c in range(rows.shape[1]):
                if rows[r, c] > limit:
                    break
            else:
                clean += 1
                continue
            first[r] = c
        return first, clean

    agrees(function, [(noise(seed, 45, 50), limit) for seed, limit in enumerate([2.2, 9.0, -9.0, 1.5])])


def test_range_whose_direction_comes_from_data():
    def function(x, bounds):
        total, i = 0.0, -7
        for i in range(bounds[0], bounds[1], bounds[2]):
            total = 0.9 * total + x[i]
            x[i] = total
        return total, i

    bounds = [(0, 64, 1), (63, -1, -1), (190, 3, -4), (5, 60, -1), (60, 5, 2), (9, 9, 1), (-1, -130, -3)]
    agrees(function, [(noise(seed, 200), np.array(b)) for seed, b in enumerate(bounds)])


def test_body_of_a_loop_with_no_turns_is_never_run():
    def function(x, table, count):
        for i in range(count[0]):
            x += table[i] / table.max()
        return x * 2

    calls = [(50, 50), (50, 0), (0, 0), (0, -3), (50, 45)]
    agrees(function, [(noise(0, 3), noise(1, rows, 3), np.array([count])) for rows, count in calls])


def test_variable_that_no_turn_assigned_is_unbound():
    def function(x, limit):
        for value in x:
            if value > limit:
                last = value
        return last * 2

    static = to_static(function)
    agrees(function, [(noise(0), 1.0)], static)
    with pytest.raises(UnboundLocalError):
        static(noise(1), 9.0)
    agrees(function, [(noise(2), 0.5)], static)


def test_accumulator_that_starts_as_an_int():
    def function(x):
        level = 0
        for value in x:
            if value > level:
                level = level + (value - level) / 4
        return (x - level) / 2

    arrays = [noise(0), -abs(noise(1)), noise(2) * 5]
    agrees(function, [(x.astype(dtype),) for dtype in ("float32", "float64", "int32") for x in arrays])


def test_python_int_in_a_loop_does_not_wrap():
    def function(x):
        code = 0
        for value in x:
            code = 3 * code + (2 if value > 0 else 1)
        return code % 1_000_003

    with pytest.warns(FallbackWarning, match="OverflowError"):
        agrees(function, [(noise(seed),) for seed in range(3)])


def test_and_guards_an_index():
    def function(x, limit):
        ends = np.zeros(len(x), "int64")
        for start in range(len(x)):
            k = start
            while k < len(x) and x[k] < limit:
                k += 1
            ends[start] = -1 if k == len(x) or x[k] > 2 * limit else k
        return ends

    agrees(function, [(noise(0), 1.0), (noise(1), 9.0), (noise(2), -9.0)])


def test_swapped_buffers_are_both_arguments():
    def function(old, new, until):
        time = 0.0
        while time < until[0]:
            new[1:-1] = 0.9 * old[1:-1] + 0.05 * (old[2:] + old[:-2])
            old, new = new, old
            time += 1.0
        old[0] = time
        return old - new

    agrees(function, [(noise(n, 12), noise(n + 1, 12), np.array([n - 0.5])) for n in (50, 51, 0, 1)])


def test_one_trace_serves_every_trip_count():
    def function(x, n):
        for i in range(n):
            x = 0.5 * x + np.sin(x + i)
        return x

    native(function, *[(noise(0, 3), n) for n in (33, 40, 5000, 100)])


def test_an_open_length_is_a_trip_count():
    def function(rows):
        total = np.zeros(3)
        for row in reversed(rows):
            total = 0.9 * total + row
        return total

    static = to_static(function, input_spec=[InputSpec([None, 3], "f8")])
    assert agrees(function, [(noise(n, 50, 3)[:n],) for n in (50, 0, 1, 7)], static).get_traced_count() == 1


def test_short_loops_stay_unrolled_and_fuse():
    def function(x):
        for i in range(30):
            x = x * 0.9 + i
        return x

    static = agrees(function, [(noise(0, 5000),)])
    assert not count_of(ops.Loop, static) and len(megaops.explain(static, noise(0, 5000)).kernels) == 1


def test_a_nest_of_short_loops_is_rolled():
    def function(a, b):
        c = np.zeros((20, 20))
        for i in range(20):
            for j in range(20):
                for k in range(20):
                    c[i, j] += a[i, k] * b[k, j]
        return c

    static = native(function, (noise(0, 20, 20), noise(1, 20, 20)))
    assert static.concrete_program.op._graph.size < 1000


def test_a_deep_nest():
    def function(x, n):
        total = 0.0
        for a in range(n[0]):
            for b in range(n[1]):
                for c in range(a):
                    for d in range(b, n[0]):
                        if x[a + b] > 0:
                            for e in range(n[1]):
                                for f in range(e):
                                    while total < f - 9:
                                        total += 1
                                    total += x[a + b + c + d + e + f]
        return total

    native(function, (noise(0), np.array([4, 3])), (noise(1), np.array([2, 5])))


def sign_of(v):
    if v > 0.5:
        return 1
    elif v < -0.5:
        return -1
    return 0


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x if x.sum() > 0 else -x,
        lambda x: x[0] > 0 and x[1] > 0,
        lambda x: x[0].round() or x[1],
        lambda x: not x[0] > 0,
        lambda x: -1 < x[0] <= x[1] < 1,
        lambda x: sign_of(x[0]) * x,
        lambda x: (x, {"a": 1.0}) if x[:1] > 0 else (x * 2, {"a": x[2]}),
        lambda x: x[x > 0] if x[0] > 0 else x[:3],
        lambda x: math.log(x[0]) if x[0] > 0 else math.sqrt(-x[0]),
    ],
)
def test_expressions_that_choose(function):
    static = agrees(function, [(noise(seed, 5),) for seed in range(12)])
    assert static.get_traced_count() == 1


def test_the_side_not_taken_does_not_fail():
    def function(x, k):
        if k[0] < len(x):
            return x[k[0]]
        return 1 / float(x[0]) if x[0] else np.linalg.cholesky(np.eye(2) * k[1])[0, 0]

    agrees(
        function, [(np.array([x0, 2.0]), np.array(k)) for x0, k in ((0, (1, -1)), (2, (9, -1)), (0, (9, 4)))]
    )


def test_the_truth_of_an_array_is_an_error():
    with pytest.raises(ValueError, match="ambiguous"):
        to_static(lambda x: x if x > 0 else -x)(noise(0))


def over_zip(x, y):
    total = 0.0
    for k, (a, b) in enumerate(zip(x, y[::-1][:40], strict=False), 3):
        total = total / 2 + k * a * b
    return total, k


def over_reversed(x, y):
    for i in reversed(range(2, len(x), 3)):
        for v in reversed(y):
            x[i] = x[i] / 2 + v
    return x


def over_ndindex(x, y):
    grid = np.zeros((8, 8))
    for i, j in np.ndindex(grid.shape):
        grid[i, j] = grid[i - 1, j] + x[i] * y[j]
    return grid, i, j


def over_product(x, y):
    best, where = -np.inf, (0, 0)
    for i, j in itertools.product(range(len(x)), range(len(y))):
        if (score := x[i] * y[j]) > best:
            best, where = score, (i, j)
    return best, where


def over_rows_that_are_written(x, y):
    table = np.outer(x, y[:3])
    for row in table:
        row -= row.max()
    return table


def over_a_mask(x, y):
    total = 0.0
    for v in x[x > y]:
        total = 0.5 * total + v
    return total


def over_positions(x, y):
    for i in np.flatnonzero(x > 0):
        y[i] += y[i - 1]
    return y


def with_while_true(x, y):
    k = 0
    while True:
        k += 1
        if x[k] + y[k] > 1.5:
            break
    return k


def with_else_of_while(x, y):
    k = 0
    while k < 5:
        if x[k] > 1:
            break
        k += 1
    else:
        k = -1
    return k


def with_assignment_in_the_test(x, y):
    while (size := np.abs(x).max()) > 0.01:
        x = x / 2
    return x, size


def with_python_numbers(x, y):
    count, total, z = 0, 0.0, 0j
    for v in x:
        whole, rest = divmod(v.item() * 10, 3)
        count += int(whole) + round(rest) + bool(v > 0)
        total += max(float(v), rest, 0.5) + math.floor(v) + math.hypot(v, 1)
        z = z / 2 + complex(v, rest)
    return count, total, z


def with_bits(x, y):
    crc = 0xFFFF
    for byte in (abs(x) * 50).astype(np.uint8):
        crc ^= int(byte)
        for _ in range(8):
            crc = (crc >> 1) ^ 0xA001 if crc & 1 else crc >> 1
    return crc


def with_a_closure(x, y):
    total = 0.0

    def add(v):
        nonlocal total
        total = total / 2 + v

    for v in x:
        add(v)
    return total


def with_a_dict(x, y):
    state = {"mean": 0.0, "count": 0, "sum": np.zeros(2)}
    for v in x:
        state["count"] += 1
        state["mean"] += (v - state["mean"]) / state["count"]
        state["sum"] += v
    return state


@dataclasses.dataclass
class Particle:
    position: np.ndarray
    speed: float = 0.0

    def push(self, force):
        self.speed += force
        if self.speed > 1:
            self.speed = 1.0
        self.position = self.position + self.speed


def with_an_object(x, y):
    particle = Particle(y[:2])
    for v in x:
        particle.push(v)
    return particle.position, particle.speed


def with_a_list_of_layers(x, y):
    layers = [y[:4].reshape(2, 2), y[4:8].reshape(2, 2)]
    h = x[:2]
    for v in x:
        for k, w in enumerate(layers):
            h = np.tanh(w @ h + v)
            layers[k] = 0.99 * w
    return h, layers


def with_a_test_of_the_turn(x, y):
    for i in range(len(x)):
        if i == 0:
            previous = x[0]
        elif i % 10 == 0:
            y *= 0.5
        y[i] += previous
        previous = x[i]
    return y


def with_none_at_first(x, y):
    previous, total = None, 0.0
    for v in x:
        if previous is not None:
            total += abs(v - previous)
        previous = v
    return total


def with_a_growing_array(x, y):
    found = np.empty(0)
    for v in x:
        if v > 0:
            found = np.append(found, v)
    return found


def with_a_view_from_before(x, y):
    inner, total = x[1:-1], 0.0
    for i in range(50):
        x[i] += total
        total = inner[i - 1] / 2
    return total


def with_three_buffers(x, y):
    a, b, c = x.copy(), y.copy(), np.empty_like(x)
    for _ in range(50):
        c[:] = 0.6 * b - 0.3 * a[::-1]
        a, b, c = b, c, a
    return a, b


def with_a_write_and_a_rebinding(x, y):
    for _ in range(40):
        x += 1
        x = x * 0.5
    return x


def with_a_binary_search(x, y):
    table, found = np.sort(y), np.empty(len(x), int)
    for i, v in enumerate(x):
        low, high = 0, len(table)
        while low < high:
            middle = (low + high) // 2
            if table[middle] < v:
                low = middle + 1
            else:
                high = middle
        found[i] = low
    return found


def with_an_insertion_sort(x, y):
    for i in range(1, len(x)):
        key, j = x[i], i - 1
        while j >= 0 and x[j] > key:
            x[j + 1] = x[j]
            j -= 1
        x[j + 1] = key


def with_windows(x, y):
    out = np.zeros(len(x))
    for i in range(len(x)):
        window = x[max(i - 3, 0) : i + 4]
        out[i] = window.mean() + window.std() + np.linalg.norm(window) + x[i : i + 2].max() + len(window)
    return out


def with_a_mask_in_each_turn(x, y):
    centres, labels = y[:40].copy(), (abs(x) * 20).astype(int)
    for k in range(len(centres)):
        members = x[labels == k]
        if members.size:
            centres[k] = members.mean()
    return centres


def with_a_triangle(x, y):
    a = np.outer(x, y)
    for j in range(len(a)):
        a[j + 1 :, j] -= a[j + 1 :, :j] @ a[:j, j] / 64
        a[j, :j] = np.tanh(a[j, :j][::-1])
    return a


def with_zeros_of_a_changing_length(x, y):
    total = 0.0
    for i in range(1, len(x)):
        weights = np.arange(i) + np.ones(i)
        weights[0] = 3
        total += np.dot(weights, np.exp(x[:i])) / np.sum(weights)
    return total


NATIVE = [value for name, value in vars().items() if name.startswith(("over_", "with_"))]


@pytest.mark.parametrize("function", NATIVE)
def test_programs_that_need_no_python(function):
    native(function, *[(noise(seed), noise(seed + 9)) for seed in range(3)])


@pytest.mark.parametrize("function", NATIVE[::3])
def test_programs_at_every_level(function, level):
    agrees(function, [(noise(0), noise(9))], to_static(function, gopt_level=level))


@pytest.mark.parametrize("dtype", "? i1 u1 i2 i4 u4 u8 f2 f4 c8 c16".split())
def test_each_dtype(dtype):
    def function(x):
        total, out = x[0], np.zeros_like(x)
        for i in range(1, len(x)):
            if x[i] != total:
                total = x[i] * x[i - 1] + out[i - 1] * (i % 7 == 0)
                total = total.astype(x.dtype)
            out[i] = total
        return out, total

    native(function, ((noise(0) * 9).astype(int).astype(dtype),))


@pytest.mark.parametrize("arrange", [lambda a: a.T, lambda a: a[::-1, ::2], lambda a: a.astype(">f8")])
def test_writes_reach_an_argument_of_any_layout(arrange):
    def function(a):
        for i in range(1, len(a)):
            a[i] += a[i - 1] / 2

    ours, theirs = arrange(noise(0, 40, 40)), arrange(noise(0, 40, 40))
    to_static(function)(ours), function(theirs)
    np.testing.assert_allclose(ours, theirs)


def test_functions_with_no_loop_of_their_own_on_changing_lengths():
    def function(a, x):
        total = 0.0
        for i in range(1, len(x)):
            total += np.median(x[:i]) + np.sort(x[i:])[0] + np.linalg.solve(a[:i, :i], x[:i])[-1]
        return total

    rolled(function, (noise(0, 40, 40) + 9 * np.eye(40), noise(1, 40)))


def test_a_method_that_changes_its_instance():
    class Filter:
        def __init__(self):
            self.level, self.history, self.steps = 0.0, np.zeros(4), 0

        def update(self, v):
            self.steps += 1
            if v > self.level:
                self.level = 0.5 * (self.level + v)
                self.history[self.steps % 4] = v

    def function(tracker, x):
        for v in x:
            tracker.update(v)
        return tracker.level * x

    ours, theirs, static = Filter(), Filter(), to_static(function)
    for seed in range(4):
        same(static(ours, noise(seed)), function(theirs, noise(seed)))
        same(vars(ours), vars(theirs))
    assert count_of(ops.Loop, static) and static.get_traced_count() <= 3


def by_name(x):
    weights = {f"w{i}": i / 2 for i in range(40)}
    for i in range(40):
        x = x * 0.9 + weights[f"w{i}"]
    return x


def from_a_list(x):
    rates = [0.9 + i / 1000 for i in range(40)]
    for i in range(40):
        x = x * rates[i]
    return x


def from_an_iterator(x):
    numbers = iter(range(100))
    for _ in range(40):
        x = x * 0.9 + next(numbers)
    return x


def of_changing_rank(x):
    for i in range(36):
        x = x[None] if i % 2 else x.sum(0, keepdims=i == 0)
    return x


def into_a_set(x):
    seen = set()
    for i in range(40):
        seen.add(i % 7)
        x = x + len(seen)
    return x


def under_try(x):
    for i in range(40):
        try:
            x = x + 1 / (i % 5)
        except ZeroDivisionError:
            x = -x
    return x


def of_a_huge_int(x):
    factorial = 1
    for i in range(1, 40):
        factorial *= i
        x = x + x / factorial
    return x


@pytest.mark.parametrize(
    "function",
    [by_name, from_a_list, from_an_iterator, of_changing_rank, into_a_set, under_try, of_a_huge_int],
)
def test_what_cannot_be_rolled_is_unrolled(function):
    static = agrees(function, [(noise(seed, 3),) for seed in range(2)])
    assert "unrolled: " in str(megaops.explain(static, noise(0, 3)))


@pytest.mark.parametrize("count", [40, 300])
def test_an_int_that_outgrows_64_bits_in_a_loop_that_writes(count):
    def function(x):
        a, b = 1, 1
        for i in range(count):
            x[i % 3] += b / a
            a, b = b, 3 * (a + b)
            a, b = (1, 1) if i % 100 == 99 else (a, b)

    agrees(function, [(noise(seed, 3),) for seed in range(2)])


def test_a_result_with_no_one_type_is_refused_by_name():
    def function(x):
        y = x
        if x[0] > 0:
            y = "positive"
        return y

    refused(function, noise(0), match="`y` has no one type")


def test_a_write_that_may_or_may_not_reach_an_argument_is_refused():
    def function(x):
        if x[0] > 0:
            x = x * 2
        x[1] = 0
        return x

    refused(function, noise(0), match="may or may not")


def test_a_function_with_no_source_is_pointed_to_the_wrappers():
    namespace = {}
    exec("def f(x):\n    while x.sum() > 1:\n        x = x / 2\n    return x", namespace)
    with pytest.warns(FallbackWarning, match="while_loop"):
        agrees(namespace["f"], [(abs(noise(0)),)])


def test_a_cell_of_a_notebook(monkeypatch):
    source, namespace = "def f(x):\n    while x.sum() > 1:\n        x = x / 2\n    return x\n", {}
    monkeypatch.setitem(linecache.cache, "<cell 1>", (len(source), None, source.splitlines(True), "<cell 1>"))
    exec(compile(source, "<cell 1>", "exec"), namespace)
    native(namespace["f"], (abs(noise(0)),))


def one_element(x, places):
    for place in places:
        if x[place] >= 0:
            x[place] += 1
        elif place < 0:
            return x * 2
    return x[:3] + 0


def one_element_of_a_row(x, places):
    table = x.reshape(-1, 100)
    for place in places:
        for k in range(place % 3):
            table[place][k] = table[place - 1, k] + 1


def one_element_of_a_transpose(x, places):
    table = x.reshape(100, -1).T[::-1]
    for place in places:
        table[place, 3] += table[0, place]
        table[0, 0] = place


@pytest.mark.parametrize("function", [one_element, one_element_of_a_row, one_element_of_a_transpose])
def test_a_turn_that_writes_one_element_touches_no_other(function):
    places = np.arange(50)
    native(function, (np.ones(10_000), places))
    assert work_of(function, np.ones(10_000), places) == work_of(function, np.ones(100_000), places)


def left_by_return(x):
    while True:
        x = x / 2
        if abs(x).sum() < 1:
            return x


def counting(x):
    for k in itertools.count(1):
        if abs(x).sum() < k:
            return x * k


def counting_beside_an_array(x):
    total = 0.0
    for k, v in zip(itertools.count(3, 2), x):
        total += k * v
    return total


def assigning_in_its_test(x):
    turns = 0
    while (size := abs(x).sum()) > 1:
        x, turns = x / 2, turns + 1
        if turns > 6:
            break
    return size, turns


def with_indices(x):
    total = 0.0
    for (i, j), v in np.ndenumerate(x.reshape(8, 8)):
        total += (i - j) * v
    return total


@pytest.mark.parametrize(
    "function", [left_by_return, counting, counting_beside_an_array, assigning_in_its_test, with_indices]
)
def test_other_ways_to_write_a_loop(function):
    native(function, (noise(0),), (noise(1) / 100,), (noise(2) * 100,))


@pytest.mark.parametrize("ask", [lambda a, b: a is b, lambda a, b: id(a) == id(b), np.shares_memory])
def test_which_array_was_chosen_is_left_to_python(ask):
    def function(x, y):
        chosen = x if x[0] > 0 else y
        return ask(chosen, x)

    with pytest.warns(FallbackWarning):
        agrees(function, [(np.full(3, sign), np.ones(3)) for sign in (1.0, -1.0)])


def counted_on_a_class(x):
    class Tally:
        count = 0

        @classmethod
        def add(cls):
            cls.count += 1

    tally = Tally()
    for v in x:
        if v > 0:
            tally.add()
    return Tally.count


def counted_on_a_function(x):
    def add():
        add.count += 1

    add.count = 0
    for v in x:
        if v > 0:
            add()
    return add.count


@pytest.mark.parametrize("function", [counted_on_a_class, counted_on_a_function])
def test_attributes_of_what_is_defined_inside(function):
    native(function, (noise(0),), (noise(1),))


@pytest.mark.parametrize("extreme", [1e300, 1e-300])
def test_a_python_float_that_float32_cannot_hold(extreme):
    def function(x):
        return x[0] if x[0] > 0 else extreme

    with pytest.warns(FallbackWarning):
        assert to_static(function)(np.float32([-1, 2])) == extreme


def test_elementwise_turns_fuse_in_groups():
    def function(x, y, n):
        t = 0.0
        for k in range(3, n):
            x, y, t = np.where(x > t, y * np.cos(x), 1 / k) + 0.1, x, t + 0.001
        return x, y, t

    x, y = noise(0, 300), noise(1, 300)
    static = rolled(function, *[(x, y, np.int64(n)) for n in (100, 0, 4, 20, 21, 57)])
    for n in (36, 50, 54):
        rolled(lambda x, y, n=n: function(x, y, n), (x, y))
    assert max(kernel.ops.count("cos") for kernel in megaops.explain(static, x, y, 100).kernels) > 10


@pytest.mark.parametrize("kind", [int, np.int64, np.uint8, np.array])
def test_any_kind_of_count_shares_a_trace(kind):
    def function(x, n):
        for i in range(n):
            x[i % 64] += i * 1000

    static = rolled(function, *[(noise(0), kind(n)) for n in (100, 0, 1, 40, 255)])
    agrees(function, [(noise(0), kind(77))], reloaded(static))


def test_many_exchanges_in_a_row_stay_quick_to_trace():
    def function(x, y, z, signs):
        x, y, z = x.copy(), y.copy(), z.copy()
        for sign in signs:
            if sign > 0:
                x, y, z = y, z, x
            x[0] += sign
        return x, y, z

    def twice_over(*args):
        return function(*args) if args[3][0] > -9 else args[:3]

    agrees(twice_over, [(noise(0), noise(1), noise(2), noise(seed, 24)) for seed in range(3)])


class Counted:
    def __init__(self):
        self.count = 0

    def add(self, value=1):
        self.count += 1
        return value


def with_a_keyword_default(tally):
    return lambda *, own=tally: own.add()


def with_a_view(tally):
    values = {"a": tally}.values()
    return lambda: [own.add() for own in values]


def with_a_key(tally):
    weights = {tally: 1}
    return lambda: [own.add() for own in weights]


def with_a_mapping_proxy(tally):
    table = types.MappingProxyType({"a": tally})
    return lambda: table["a"].add()


def with_a_factory(tally):
    table = collections.defaultdict(tally.add)
    return lambda: table.default_factory()


def with_a_weak_reference(tally):
    reference = weakref.ref(tally)
    return lambda: reference().add()


def with_a_context(tally):
    @contextlib.contextmanager
    def counting():
        yield tally.add()

    return lambda: counting().__enter__()


def with_a_static_function(tally):
    return to_static(lambda: tally.add())


def with_a_cache_that_keeps_nothing(tally):
    return functools.lru_cache(0)(lambda: tally.add())


def with_a_gradient(tally):
    slope = megaops.grad(lambda x: tally.add(x * x))
    return lambda: slope(1.0)


@pytest.mark.parametrize(
    "hide",
    [
        with_a_keyword_default,
        with_a_view,
        with_a_key,
        with_a_mapping_proxy,
        with_a_factory,
        with_a_weak_reference,
        with_a_context,
        with_a_static_function,
        with_a_cache_that_keeps_nothing,
        with_a_gradient,
    ],
)
def test_a_change_that_the_body_makes_by_way_of_something_else(hide):
    def function(x):
        add = hide(tally := Counted())
        for v in x:
            if v > 0:
                add()
        return tally.count

    rolled(function, (noise(0),), (noise(1),))


def test_a_change_by_a_special_method_that_was_bound_before():
    def function(x):
        found = [0]
        put = found.__setitem__
        if x.sum() > 0:
            put(0, 1)
        return found[0]

    agrees(function, [(np.ones(3),), (-np.ones(3),)])


@pytest.mark.parametrize("kind", [collections.OrderedDict, collections.Counter])
def test_a_change_to_a_copy_of_an_argument(kind):
    def function(x, counts):
        counts = counts.copy()
        for v in x:
            if v > 0:
                counts["rises"] += 1
        return counts["rises"]

    rolled(function, (noise(0), kind(rises=0)), (noise(1), kind(rises=0)))


def test_a_choice_changes_what_a_comprehension_goes_over():
    def function(x):
        tallies = [Counted(), Counted()]
        total = sum(tally.add() if x[n] > 0 else 0 for n, tally in enumerate(tallies))
        return total, tallies[0].count, tallies[1].count

    agrees(function, [(np.array([1.0, -1.0]),), (np.array([-1.0, 1.0]),)])


def attribute_read_first(x):
    tally = Counted()
    return tally.count + sum(tally.add(v) for v in x)


def variables_read_first(x):
    count = 0

    def counted(v):
        nonlocal count
        count += 1
        return v

    first = count + sum([counted(v) for v in x])
    count += sum([counted(1) for _ in x])
    return first, count


@pytest.mark.parametrize("function", [attribute_read_first, variables_read_first])
def test_what_is_read_before_a_comprehension_is_not_changed_by_it(function):
    rolled(function, (noise(0),), (noise(1),))


def test_an_error_that_is_caught_cancels_a_return():
    def function(x):
        for _ in range(2):
            x = x + 1
        try:
            try:
                return x
            finally:
                {}["missing"]
        except KeyError:
            pass
        return -x

    agrees(function, [(noise(0),)])
