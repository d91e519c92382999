"""Scientific functions one at a time, each against the undecorated call of its library."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import fft, integrate, linalg, sparse, special, stats
from scipy.spatial import distance

from tools.bench.suites import Call, Case

ENGINES = ("library", "megaops")


@functools.cache
def _argument(name: str) -> Any:
    g = np.random.default_rng(len(name))
    square, places = g.normal(size=(300, 300)), g.integers(0, 20_000, (2, 400_000))
    makers: dict[str, Callable[[], Any]] = {
        "x": lambda: g.normal(size=200_000),
        "positive": lambda: g.random(200_000) + 0.1,
        "counts": lambda: g.integers(0, 1000, 200_000),
        "grid": lambda: np.linspace(-4, 4, 1000),
        "rising": lambda: np.linspace(-4, 4, 200_000),
        "image": lambda: g.normal(size=(512, 512)),
        "waves": lambda: g.normal(size=(512, 512)) * np.exp(1j * g.normal(size=(512, 512))),
        "a": lambda: square,
        "definite": lambda: square @ square.T / 300 + np.eye(300),
        "tall": lambda: g.normal(size=(2000, 50)),
        "band": lambda: g.random((3, 200_000)) + np.array([[0], [3], [0]]),
        "points": lambda: g.normal(size=(1000, 8)),
        "coo": lambda: sparse.coo_array((g.normal(size=400_000), places), (20_000, 20_000)),
        "csr": lambda: _argument("coo").tocsr(),
    }
    return makers[name]()


# Each parameter's name picks its value.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "fft": lambda waves: np.fft.fft(waves),
    "long_rfft": lambda x: np.fft.rfft(x),
    "fft2": lambda waves: np.fft.fft2(waves),
    "irfft2": lambda waves: np.fft.irfft2(waves[:, :257]),
    "scipy_fft2": lambda waves: fft.fft2(waves),
    "scipy_real_fft2": lambda image: fft.fft2(image),
    "dct": lambda image: fft.dct(image),
    "qr": lambda a: np.linalg.qr(a),
    "lstsq": lambda tall: np.linalg.lstsq(tall[:, 1:], tall[:, 0])[0],
    "pinv": lambda tall: np.linalg.pinv(tall),
    "eigvals": lambda a: np.linalg.eigvals(a),
    "cond": lambda a: np.linalg.cond(a),
    "cholesky": lambda definite: linalg.cholesky(definite),
    "cho_solve": lambda definite, a: linalg.cho_solve((definite, True), a),
    "solve_triangular": lambda definite, a: linalg.solve_triangular(definite, a[0]),
    "solve": lambda definite, a: linalg.solve(definite + a / 99, a),
    "solve_banded": lambda band, x: linalg.solve_banded((1, 1), band, x),
    "inv": lambda a: linalg.inv(a),
    "det": lambda definite: linalg.det(definite),
    "eigh": lambda definite: linalg.eigh(definite),
    "expm": lambda a: linalg.expm(a / 10),
    "logsumexp": lambda image: special.logsumexp(image, 1),
    "softmax": lambda image: special.softmax(image, 1),
    "norm_logpdf": lambda x: stats.norm.logpdf(x, 1, 2),
    "norm_cdf": lambda x: stats.norm.cdf(x),
    "gamma_pdf": lambda positive: stats.gamma.pdf(positive, 2.5),
    "poisson_logpmf": lambda counts, positive: stats.poisson.logpmf(counts, positive),
    "csr_product": lambda csr, x: csr @ x[:20_000],
    "csr_on_the_right": lambda csr, x: x[:20_000] @ csr,
    "coo_product": lambda coo, x: coo @ x[:20_000],
    "csr_block": lambda csr, x: csr @ x.reshape(20_000, 10),
    "cdist": lambda points: distance.cdist(points, points),
    "pdist": lambda points: distance.pdist(points),
    "cumulative_trapezoid": lambda x, rising: integrate.cumulative_trapezoid(x, rising),
    "interp": lambda x, grid: np.interp(x, grid, x[:1000]),
    "interp_in_order": lambda rising, grid: np.interp(rising, grid, rising[:1000]),
    "histogram": lambda x: np.histogram(x, 50),
    "histogram_by_edges": lambda x, grid: np.histogram(x, grid),
    "histogram2d": lambda x, positive: np.histogram2d(x, positive, 30),
    "digitize": lambda x, grid: np.digitize(x, grid),
    "quantile": lambda x: np.quantile(x, [0.1, 0.5, 0.9]),
    "cov": lambda tall: np.cov(tall.T),
    "unique": lambda counts: np.unique(counts, return_counts=True),
    "isin": lambda counts: np.isin(counts, counts[:200]),
    "lexsort": lambda x, counts: np.lexsort((x, counts)),
    "piecewise": lambda x: np.piecewise(x, [x < 0], [np.sin, np.exp]),
    "polyfit": lambda rising, x: np.polyfit(rising, x, 3),
    "unwrap": lambda x: np.unwrap(x),
    "i0": lambda x: np.i0(x),
    "pad_mean": lambda image: np.pad(image, 8, "mean"),
    "apply_along_axis": lambda image: np.apply_along_axis(np.ptp, 1, image),
}


def _prepare(function: Callable[..., Any], engine: str) -> Call:
    args = [*map(_argument, inspect.signature(function).parameters)]
    if engine == "megaops":
        import megaops

        function = megaops.to_static(function, fallback=False)
    return functools.partial(function, *args)


def _check(function: Callable[..., Any], result: Any) -> None:
    expected = _prepare(function, "library")()
    for pair in zip(result, expected, strict=True) if isinstance(expected, tuple) else [(result, expected)]:
        np.testing.assert_allclose(*pair, rtol=1e-8, atol=1e-9 * np.max(abs(pair[1])))


CASES = {
    name: Case(functools.partial(_prepare, function), functools.partial(_check, function))
    for name, function in _FUNCTIONS.items()
}
