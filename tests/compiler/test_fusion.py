"""What programs are compiled to: how many passes they make, what memory they need and what they write."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import megaops
from megaops.compiler.cpu.tasks import FIRST_ARRAY
from tests.support.stress import lines_run
from tests.support.tiers import compiled, emitted_programs

KILOBYTE = 1024


def arrays(dtype, *shapes):
    rng = np.random.default_rng(0)
    return [rng.uniform(-1, 1, shape).astype(dtype) for shape in shapes]


def compile_and_check(function, args, level=2):
    """The program's summary and tasks, once it has been seen to do what NumPy does."""
    copies = [arg.copy() for arg in args]
    with emitted_programs() as emitted:
        result = megaops.to_static(function, gopt_level=level)(*args)
    expected = function(*copies)
    if expected is not None:
        assert_allclose(result, expected, rtol=1e-5, atol=1e-6)
    for arg, copy in zip(args, copies, strict=True):
        assert_array_equal(arg, copy)
    ((summary, kernels),) = emitted
    return summary, [task for kernel in kernels for task in kernel.tasks]


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def layer_norm(x, weight, bias):
    centred = x - x.mean(axis=-1, keepdims=True)
    variance = (centred * centred).mean(axis=-1, keepdims=True)
    return centred / np.sqrt(variance + 1e-5) * weight + bias


def stencil(u):
    middle = u[1:-1, 1:-1]
    return middle + 0.1 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * middle)


def adam(p, g, m, v):
    m = 0.9 * m + 0.1 * g
    v = 0.999 * v * v + 0.001 * g * g
    return p - 1e-3 * m / (np.sqrt(v) + 1e-8), m, v


def gravity(position, mass):
    d = position[None, :, :] - position[:, None, :]
    r2 = np.sum(d * d, axis=2, keepdims=True) + 1e-2
    return np.sum(d * mass[None, :, None] / (r2 * np.sqrt(r2)), axis=1)


@pytest.mark.parametrize(
    ("function", "dtype", "shapes", "kernels", "tasks", "arena_kilobytes", "scratch_kilobytes"),
    [
        (softmax, "f4", [(1024, 1000)], 1, 4, 0, 96),
        (layer_norm, "f4", [(1024, 768), (768,), (768,)], 1, 5, 0, 16),
        (stencil, "f4", [(1024, 1024)], 1, 1, 0, 16),
        (adam, "f4", [(500_000,)] * 4, 1, 1, 0, 16),
        # One N x N array would be 8192 kilobytes.
        (gravity, "f8", [(1024, 3), (1024,)], 3, 5, 64, 256),
    ],
)
def test_workloads_fuse(function, dtype, shapes, kernels, tasks, arena_kilobytes, scratch_kilobytes):
    summary, _ = compile_and_check(function, arrays(dtype, *shapes))
    assert (summary.kernel_count, summary.task_count) == (kernels, tasks)
    assert summary.arena_bytes <= arena_kilobytes * KILOBYTE
    assert summary.scratch_bytes <= scratch_kilobytes * KILOBYTE


def set_row(x):
    x[3] = 1.0


def shift_row(x):
    x[3, 1:] += x[3, :-1]


def through_views(x):
    x.T[::-1][2:, 5][:100] *= 2


def through_flat_view(x):
    x.reshape(-1)[300:400] = 0.0


def through_split_view(x):
    x.reshape(2, 128, 256)[1, 3] = 0.0


def along_diagonal(x):
    x.reshape(-1)[::257] += 1.0


def scatter_into_transpose(x):
    x.T[np.array([1, 9])] = 0.0


def swap_rows(x):
    old = x[0].copy()
    x[0] = x[1]
    x[1] = old


def keep_old_row(x):
    old = np.exp(x[0])
    x[0] = 0.0
    return old + x[1]


def scatter_elements(x):
    x[np.array([1, 5, 9]), np.array([2, 2, 7])] = 0.0


def scatter_into_view(x):
    x[1:, 1:][np.array([1, 5, 9]), np.array([2, 2, 7])] += 1.0


def scatter_rows(x):
    x[np.array([1, 9]), 1:-1] = 0.0


@pytest.mark.parametrize(
    ("function", "assigned"),
    [
        (set_row, 256),
        (shift_row, 255),
        (through_views, 100),
        (through_flat_view, 100),
        (through_split_view, 256),
        (along_diagonal, 256),
        (scatter_into_transpose, 512),
        (swap_rows, 512),
        (keep_old_row, 256),
        (scatter_elements, 3),
        (scatter_into_view, 3),
        (scatter_rows, 508),
    ],
)
def test_an_update_of_an_argument_costs_only_what_is_assigned(function, assigned, level):
    summary, tasks = compile_and_check(function, arrays("f8", (256, 256)), level)
    written = [
        np.prod(task.dims[: task.batch_rank])
        for task in tasks
        if any(access.writes and access.buffer.place is FIRST_ARRAY for access in task.accesses)
    ]
    assert sum(written) == assigned
    assert summary.arena_bytes <= 8 * KILOBYTE


def test_updates_of_a_temporary_share_its_memory(level):
    def function(x):
        y = x * 2
        for i in range(1, 20):
            y[i] += y[i - 1]
        return y

    summary, _ = compile_and_check(function, arrays("f8", (256, 256)), level)
    assert summary.arena_bytes <= (20 if level == 0 else 1) * 2 * KILOBYTE


def write_to_a_copy_of_a_written_argument(x):
    x[0] = 1.0
    y = x.copy()
    y[1] = 2.0
    return y


def write_to_a_copy_of_a_saved_view(x):
    y = x * 2
    row = y[:2].copy()
    y[0] = 0.0
    flat = row.reshape(-1).copy()
    row[1] = 5.0
    return flat * 3 + row.reshape(-1) + y[:2].reshape(-1)


@pytest.mark.parametrize("function", [write_to_a_copy_of_a_written_argument, write_to_a_copy_of_a_saved_view])
def test_a_copy_that_is_written_to_has_memory_of_its_own(function, level):
    compile_and_check(function, arrays("f8", (8, 3)), level)


def chain(x, steps):
    for _ in range(steps // 2):
        x = np.sin(x) + 1
    return x


def fan_out(x, steps):
    return [x * i for i in range(steps)]


def fan_in(x, steps):
    terms = [np.sin(x + i) for i in range(steps // 4)]
    return sum(terms) * sum(reversed(terms))


def element_writes(x, steps):
    for i in range(steps // 3):
        x[i + 1] = x[i] * 0.5


def joined_and_taken_apart(x, steps):
    joined = np.stack([x[i] * 2 for i in range(steps // 4)])
    return sum(joined[i] for i in range(steps // 4))


def writes_to_copies(x, steps):
    results = []
    for i in range(steps // 3):
        results.append(x.copy())
        results[-1][i] = x[i + 1]
    return results


def history(x, steps):
    y, saved = x * 2, []
    for i in range(steps // 3):
        saved.append(y[i : i + 2].copy())
        y[i + 1] = 0.0
    return saved, y


def lines_run_to_compile(function, steps):
    folders = tuple(str(Path(megaops.__file__).parent / name) for name in ("core", "compiler"))
    return lines_run(lambda: megaops.to_static(lambda x: function(x, steps))(np.ones(1000)), folders)


@pytest.mark.parametrize(
    "function", [chain, fan_out, fan_in, element_writes, joined_and_taken_apart, writes_to_copies, history]
)
def test_compiling_takes_work_in_proportion_to_length(function):
    assert lines_run_to_compile(function, 960) < 4.3 * lines_run_to_compile(function, 240)


def test_the_gradient_of_a_convolution_holds_no_windows():
    x, v = arrays("f8", (20_000,), (200,))
    gradient = megaops.grad(lambda x, v: np.sum(np.convolve(x, v) ** 2), (0, 1))
    twice = 2 * np.convolve(x, v)
    for found, other in zip(gradient(x, v), (v, x), strict=True):
        assert_allclose(found, np.correlate(twice, other), atol=1e-9)
    assert compiled(gradient, x, v)[2].summary.arena_bytes < 16 * x.nbytes


def test_a_large_array_of_one_value_is_not_in_the_graph():
    def poked(value):
        y = np.ones((40, 300, 300))
        y[1, 2, 3] = value
        return y

    static = megaops.to_static(poked)
    assert_array_equal(static(2.0), poked(2.0))
    assert len(pickle.dumps(static.get_concrete_program(2.0).op)) < 10 * KILOBYTE
