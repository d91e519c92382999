"""Fit the polynomials of ext/runtime/coefficients.h and print them, lowest power first.

Each is a weighted minimax fit, found by Lawson's method: least squares, repeated with more weight
wherever the error is largest. Coefficients are rounded to their dtype one at a time and the later ones
fitted again, so that they make up for the rounding. Needs mpmath.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import mpmath as mp
import numpy as np

POINTS = 400
ROUNDS = 200


class Fit(NamedTuple):
    name: str
    dtype: type[np.floating[Any]]
    terms: int
    low: float
    high: float
    target: Callable[[Any], Any]
    weight: Callable[[Any], Any]  # turns an error in the polynomial into a relative one in the result


def expm1_fit(name: str, dtype: type[np.floating[Any]], terms: int) -> Fit:
    """expm1(r) = r + r^2 P(r), for |r| up to a little over log(2) / 2."""
    return Fit(
        name, dtype, terms, -0.3467, 0.3467, lambda r: (mp.expm1(r) - r) / r**2, lambda r: r**2 / mp.expm1(r)
    )


FITS = [
    expm1_fit("EXPM1_F32", np.float32, 5),
    expm1_fit("EXPM1_F64", np.float64, 10),
    # log1p(f) = f + f^2 P(f)
    Fit(
        "LOG1P_F32",
        np.float32,
        8,
        -0.2929,
        0.4143,
        lambda f: (mp.log1p(f) - f) / f**2,
        lambda f: f**2 / mp.log1p(f),
    ),
    # log(erfc(x)) = -x + x P(x)
    Fit(
        "LOG_ERFC_F32",
        np.float32,
        9,
        0,
        4,
        lambda x: mp.log(mp.erfc(x)) / x + 1,
        lambda x: x * mp.erfc(x) / mp.erf(x),
    ),
]


def minimax(basis: Any, values: Any) -> Any:
    emphasis = np.ones(len(values))
    for _ in range(ROUNDS):
        root = np.sqrt(emphasis)
        solution = np.linalg.lstsq(basis * root[:, None], values * root, rcond=None)[0]
        emphasis *= np.abs(basis @ solution - values)
        emphasis = emphasis / emphasis.max() + 1e-12
    return solution


def solve(fit: Fit) -> tuple[list[float], float]:
    """The coefficients, and the largest relative error that they leave."""
    nodes = (1 - np.cos(np.pi * (np.arange(POINTS) + 0.5) / POINTS)) / 2
    points = [mp.mpf(x) for x in fit.low + (fit.high - fit.low) * nodes]
    basis = np.array([[fit.weight(x) * x**k for k in range(fit.terms)] for x in points])
    values = np.array([fit.weight(x) * fit.target(x) for x in points])
    coefficients = np.array([mp.mpf(0)] * fit.terms)
    for k in [0, *range(fit.terms)]:
        # Fitting a correction to an exact residual gets past the precision of float64.
        residual = values - basis @ coefficients
        coefficients[k:] += minimax(basis[:, k:].astype(float), residual.astype(float))
        coefficients[k] = mp.mpf(float(fit.dtype(float(coefficients[k]))))
    return [float(c) for c in coefficients], float(max(abs(values - basis @ coefficients)))


def main() -> None:
    mp.mp.dps = 50
    for fit in FITS:
        coefficients, error = solve(fit)
        ctype, suffix = ("float", "f") if fit.dtype is np.float32 else ("double", "")
        literals = ", ".join(str(fit.dtype(c)) + suffix for c in coefficients)
        print(f"static const {ctype} {fit.name}[] = {{{literals}}}; /* error {error:.1e} */")


if __name__ == "__main__":
    main()
