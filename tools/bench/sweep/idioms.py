"""Ways of writing NumPy that are easy to make slow. Each has a function, and one that makes its arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tools.bench.sweep.arguments import Maker

N = 500_000


def wrap_around(x: Any) -> None:
    x[x > 0.5] = x[x > 0.5] - 1


def tally(totals: Any, where: Any, amounts: Any) -> None:
    np.add.at(totals, where, amounts)


def descend(parameters: Any, gradients: Any) -> None:
    for name in parameters:
        parameters[name] -= 0.1 * gradients[name]


def walk(x: Any) -> None:
    for _ in range(len(x) - 1):
        x[1] += x[0]
        x = x[1:]


def clip_outliers(x: Any) -> Any:
    for _ in range(3):
        x = x[abs(x - x.mean()) < 2 * x.std()]
    return x.mean()


def class_means(x: Any, labels: Any) -> Any:
    return np.stack([x[labels == label].mean(0) for label in range(4)])


def fit_inliers(x: Any, y: Any) -> Any:
    kept = abs(y) < 1
    return np.linalg.solve(x[kept].T @ x[kept], x[kept].T @ y[kept])


def network(x: Any, first: Any, second: Any) -> Any:
    return np.maximum(x @ first, 0) @ second


def attend(x: Any) -> Any:
    weights = np.exp((scores := x @ x.T / 8) - scores.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True) @ x


def accumulate_rows(x: Any) -> Any:
    total = x[0] * 0
    for row in x:
        total = total + row * np.linspace(0, 1, len(row))
    return total


def place(x: Any) -> Any:
    canvas = np.zeros((1000, 1000))
    canvas[10:20, 10:20] = x
    return canvas


def _between(make: Maker, least: int, end: int) -> int:
    return int(make.generator.integers(least, end))


def _vector(least: int, end: int) -> Callable[[Maker], Sequence[Any]]:
    return lambda make: [make.noise(_between(make, least, end))]


def _noise(*shapes: tuple[int, ...]) -> Callable[[Maker], Sequence[Any]]:
    return lambda make: [make.noise(*shape) for shape in shapes]


IDIOMS: dict[str, tuple[Callable[..., Any], Callable[[Maker], Sequence[Any]]]] = {
    # Lengths that come from data
    "mean_of_a_selection": (lambda x: x[x > 0].mean(), _noise((20_000,))),
    "short_selection": (lambda x: x[x > 0].sum(), _noise((100,))),
    "rare_selection": (lambda x: x[x > 3], _noise((N,))),
    "selection_of_rows": (lambda x: x[x[:, 0] > 0], _noise((20_000, 8))),
    "selection_in_an_image": (lambda x: np.log(x[x > 0]).std(), _noise((500, 500))),
    "median_of_a_selection": (lambda x: np.median(x[x > 0]), _noise((20_000,))),
    "positions": (np.flatnonzero, lambda make: [make.noise(N) > 0]),
    "update_under_a_mask": (wrap_around, _noise((N,))),
    "count": (np.count_nonzero, lambda make: [make.noise(N) > 0]),
    "clip_outliers": (clip_outliers, _noise((5000,))),
    "class_means": (class_means, lambda make: [make.noise(5000, 8), make.integers(4, 5000)]),
    "fit_inliers": (fit_inliers, _noise((5000, 10), (5000,))),
    "small_bincount": (np.bincount, lambda make: [make.integers(10, 400)]),
    # Arguments that change their lengths
    "new_length_each_call": (lambda x: np.exp(x) / np.exp(x).sum(), _vector(500, 5000)),
    "new_short_length": (lambda x: (x - x.mean()) / x.std(), _vector(5, 200)),
    "new_long_length": (lambda x: np.sqrt(np.mean(np.diff(x) ** 2)), _vector(N // 2, N)),
    "sort_of_a_new_length": (lambda x: np.sort(x)[len(x) // 2 :].cumsum(), _vector(500, 5000)),
    "transform_of_a_new_length": (lambda x: abs(np.fft.rfft(x)), _vector(500, 5000)),
    "filter_of_a_new_length": (lambda x: np.convolve(x, np.ones(9) / 9, "valid"), _vector(500, 5000)),
    "new_batch": (
        network,
        lambda make: [make.noise(_between(make, 20, 300), 64), make.noise(64, 128), make.noise(128, 10)],
    ),
    "new_sequence_length": (attend, lambda make: [make.noise(_between(make, 20, 200), 32)]),
    "new_image_size": (
        lambda x: np.hypot(x[1:, 1:] - x[:-1, 1:], x[1:, 1:] - x[1:, :-1]).mean(),
        lambda make: [make.noise(_between(make, 50, 300), _between(make, 50, 300))],
    ),
    "new_slice": (
        lambda x, start: (x[start : start + 500] ** 2).sum(),
        lambda make: [make.noise(5000), _between(make, 0, 4000)],
    ),
    "new_count": (
        lambda x, count: np.sin(np.linspace(0, x[0], count)),
        lambda make: [make.noise(2), _between(make, 500, 5000)],
    ),
    # Indices
    "scatter_add": (tally, lambda make: [np.zeros(1000), make.integers(1000, N), make.noise(N)]),
    "columns_by_index": (lambda x: np.prod(x[:, (0, 2, 3)], axis=1), _noise((N // 5, 5))),
    # Where NumPy has a routine of its own
    "argsort": (np.argsort, _noise((N,))),
    "ten_smallest": (lambda x: np.sort(x[np.argpartition(x, 10)[:10]]), _noise((N,))),
    "gram_matrix": (lambda a: a.T @ a, _noise((20_000, 100))),
    "autocorrelation": (lambda x: np.correlate(x, x, "full"), _noise((5000,))),
    "matrix_times_vector": (lambda a, x: a @ x, _noise((2000, 2000), (2000,))),
    "vector_times_matrix": (lambda a, x: x @ a, _noise((2000, 2000), (2000,))),
    "normal_equations_step": (lambda a, x: a.T @ (a @ x), _noise((2000, 2000), (2000,))),
    "both_sides_of_a_matrix": (lambda a, x, y: (a @ x, y @ a), _noise((2000, 2000), (2000,), (2000,))),
    # Python's own containers, views and constants
    "list_of_floats": (lambda xs: np.sum(np.array(xs) ** 2), lambda make: [make.noise(40).tolist()]),
    "many_parameters": (
        descend,
        lambda make: [dict(enumerate(map(np.copy, make.noise(1000, 8)))) for _ in "ab"],
    ),
    "chain_of_views": (walk, _noise((200,))),
    "constant_in_a_loop": (accumulate_rows, _noise((200, 1000))),
    "mostly_zeros": (place, _noise((10, 10))),
}
