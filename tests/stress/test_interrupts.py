"""Signal handlers run during a long call, and one that raises stops it."""

import signal

import numpy as np
import pytest

import megaops
from megaops import ops
from tests.support.stress import repeated

F4 = "float32"


def scatter(x, indices):
    y = x.copy()
    y[indices] = 1
    return y


def add_at(x, indices):
    y = x.copy()
    np.add.at(y, indices, 1)
    return y


def many_small_kernels(x):
    for _ in range(200):
        x = np.sort(np.sin(x * 1e4))
    return x


def never_settles(x):
    while x[0] < 2:
        x = np.cos(x)
    return x


def noise(*shape):
    return np.random.default_rng(0).random(shape)


def windows(shape, dtype):
    """Contiguous rows that overlap."""
    return np.ndarray(
        shape, dtype, np.ones(sum(shape), dtype), strides=[np.dtype(dtype).itemsize] * len(shape)
    )


# Each takes from a second to hours.
LONG_CALLS = {
    "sum": lambda: (lambda x: np.sin(x).sum(), windows((1 << 20, 1 << 20), F4)),
    "argmax": lambda: (np.argmax, repeated(1, 1 << 40, "int8")),
    "top_k": lambda: (ops.TopK("value_idx_sorted"), repeated(1, 1 << 30, F4), 3),
    "argsort": lambda: (np.argsort, noise(1 << 24).view(complex)),
    "scan": lambda: (lambda x: np.cumsum(x), repeated(1e-3, 1 << 29, "float16")),
    "gather": lambda: (lambda x, i: x[i, i, i], np.ones((2, 2, 2), "int8"), repeated(1, 1 << 30, "int64")),
    "scatter": lambda: (scatter, np.zeros(3), repeated(1, 1 << 40, "int64")),
    "add_at": lambda: (add_at, np.zeros(3), repeated(1, 1 << 40, "int64")),
    "integer_product": lambda: (np.matmul, *[np.ones((4000, 4000), "int8")] * 2),
    "stack_of_lapack_calls": lambda: (np.linalg.eigvalsh, repeated(noise(40, 40), (1 << 14, 40, 40))),
    "convolution": lambda: (
        ops.Convolution(),
        np.ones((1, 1, 3000, 3000), F4),
        np.ones((1, 1, 1500, 1500), F4),
    ),
    "endless_loop": lambda: (never_settles, noise(3)),
    "many_small_kernels": lambda: (many_small_kernels, noise(1 << 19)),
}


class Stop(Exception):
    pass


@pytest.mark.parametrize("name", LONG_CALLS)
def test_a_long_call_can_be_stopped(name):
    function, *arguments = LONG_CALLS[name]()
    static = megaops.to_static(lambda *arrays: function(*arrays))
    entry, inputs = static._entry_and_inputs(tuple(arguments), {})
    runner = megaops._native.Runner(entry.trace.specialiser)
    runner.program_for(inputs)
    signals = []

    def handler(number, frame):
        # Signals that wait for the end of a call count as one, so the second shows that it was under way.
        signals.append(number)
        if len(signals) == 2:
            raise Stop
        signal.setitimer(signal.ITIMER_REAL, 0.02)

    previous = signal.signal(signal.SIGALRM, handler)
    try:
        with pytest.raises(Stop):
            signal.setitimer(signal.ITIMER_REAL, 0.02)
            runner.run(inputs)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert megaops.to_static(np.sum)(np.ones(1 << 20)) == 1 << 20


@pytest.mark.parametrize("step", [1, 2, -1])
@pytest.mark.parametrize("dtype", ["int8", "float16", "float64", "complex64"])
def test_rows_that_are_walked_in_pieces(dtype, step):
    rng, n = np.random.default_rng(1), 3 * 65536 + 1
    x = rng.integers(-1, 2, 2 * n).astype(dtype)[::step][:n]
    x[[70_000, 140_000]], x[[65_536, n - 1]] = 5, -5
    indices = rng.integers(-n, n, n)

    def function(x, indices):
        y, z = x.copy(), x.copy()
        y[indices] = x
        np.add.at(z, indices, x)
        return x.argmax(), x.argmin(), np.cumsum(x), np.maximum.accumulate(x), x[indices], y, z

    static = megaops.to_static(function)
    np.testing.assert_equal(static(x, indices), function(x, indices))
    if dtype != "int8":
        x[[135_000, n - 2]] = np.nan
        assert static(x, indices)[:2] == (135_000, 135_000)
    indices[-1] = n
    with pytest.raises(IndexError, match=f"index {n} is out of bounds"):
        static(x, indices)


def test_rows_that_are_sorted_on_a_thread_of_their_own():
    x = np.random.default_rng(2).integers(-999, 999, ((1 << 21) + 3, 2), "int16")
    values, positions = megaops.to_static(lambda x: (np.sort(x, 0), np.argsort(x, 0)))(x)
    np.testing.assert_array_equal(values, np.sort(x, 0))
    np.testing.assert_array_equal(positions, np.argsort(x, 0, kind="stable"))


def test_a_stack_of_matrices_in_pieces():
    x = noise(300, 40, 40) + 9 * np.eye(40)
    inverse = megaops.to_static(np.linalg.inv)
    np.testing.assert_array_equal(inverse(x), np.linalg.inv(x))
    x[200] = 0
    with pytest.raises(np.linalg.LinAlgError):
        inverse(x)


@pytest.mark.parametrize("dtype", ["bool", "int32", "float16"])
def test_products_outside_blas_in_tiles(dtype, level):
    a, b = (
        (noise(2, 301, 50) * 1.1).astype(int).astype(dtype),
        (noise(70, 50) * 2).astype(int).astype(dtype).T,
    )
    function = megaops.to_static(lambda a, b: (a * a) @ b + a[..., :1], gopt_level=level)
    np.testing.assert_array_equal(function(a, b), (a * a) @ b + a[..., :1])


def test_a_draw_in_pieces_is_the_draw_of_the_whole():
    rates, handle = np.array([[0.5], [3.0]]).repeat((1 << 19) + 1, 1), ops.new_rng_handle("cpu0", 5)
    drawn = ops.PoissonRNG(handle=handle)(rates)
    ops.delete_rng_handle(handle)
    np.testing.assert_array_equal(drawn, np.random.default_rng(5).poisson(rates))
