"""Fits the Lotka-Volterra equations to fur-trade records with SciPy, through a solver that is a plain loop.

The data are the pelts that the Hudson's Bay Company collected from 1900 to 1920, as tabulated by P. Howard
(Modeling Basics, 2009) and used in B. Carpenter's Stan case study of predators and prey (2018).
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import least_squares

import megaops

FIRST_YEAR = 1900
# In thousands, for each year.
HARES = [30.0, 47.2, 70.2, 77.4, 36.3, 20.6, 18.1, 21.4, 22.0, 25.4, 27.1]
HARES += [40.3, 57.0, 76.6, 52.3, 19.5, 11.2, 7.6, 14.6, 16.2, 24.7]
LYNX = [4.0, 6.1, 9.8, 35.2, 59.4, 41.7, 19.0, 13.0, 8.3, 9.1, 7.4]
LYNX += [8.0, 12.3, 19.5, 45.7, 51.1, 29.7, 15.8, 9.7, 10.1, 8.6]
PELTS = np.column_stack([HARES, LYNX])

NAMES = ("hare growth", "predation", "lynx decline", "lynx growth", "hares at first", "lynx at first")
GUESS = np.array([0.5, 0.02, 0.8, 0.02, *PELTS[0]])
STEPS_PER_YEAR = 100


def slopes(state: np.ndarray, rates: np.ndarray) -> np.ndarray:
    hares, lynx = state
    return np.array([(rates[0] - rates[1] * lynx) * hares, (rates[3] * hares - rates[2]) * lynx])


def simulate(parameters: np.ndarray, years: int) -> np.ndarray:
    """Both populations after each step of the classical Runge-Kutta method."""
    rates, state, dt = parameters[:4], parameters[4:], 1 / STEPS_PER_YEAR
    states = [state]
    for _ in range(years * STEPS_PER_YEAR):
        k1 = slopes(state, rates)
        k2 = slopes(state + dt / 2 * k1, rates)
        k3 = slopes(state + dt / 2 * k2, rates)
        k4 = slopes(state + dt * k3, rates)
        state = state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        states.append(state)
    return np.array(states)


@megaops.to_static
def residuals(log_parameters: np.ndarray, pelts: np.ndarray) -> np.ndarray:
    """Logarithms keep the parameters positive, and make the errors relative."""
    yearly = simulate(np.exp(log_parameters), len(pelts) - 1)[::STEPS_PER_YEAR]
    return np.log(yearly / pelts).ravel()


def fit(pelts: np.ndarray) -> np.ndarray:
    return np.exp(least_squares(residuals, np.log(GUESS), megaops.jacobian(residuals), args=(pelts,)).x)


def plot(parameters: np.ndarray, pelts: np.ndarray) -> Figure:
    states = simulate(parameters, len(pelts) - 1)
    times = FIRST_YEAR + np.arange(len(states)) / STEPS_PER_YEAR
    figure = Figure(figsize=(7, 3.5), layout="constrained")
    axes = figure.subplots()
    for column, animal in enumerate(("hares", "lynx")):
        axes.plot(times, states[:, column], f"C{column}", label=f"{animal}, fitted")
        axes.plot(times[::STEPS_PER_YEAR], pelts[:, column], f"C{column}o", label=f"{animal}, recorded")
    axes.set(xlabel="year", ylabel="thousands of pelts", xticks=times[:: 5 * STEPS_PER_YEAR])
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    return figure


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", nargs="?", type=Path, default="predator_prey.png", help="where to plot")
    picture = parser.parse_args(argv).picture
    parameters = fit(PELTS)
    for name, value in zip(NAMES, parameters, strict=True):
        print(f"{name:<16}{value:.3f}")
    plot(parameters, PELTS).savefig(picture)
    print(f"the fit is plotted in {picture}")


if __name__ == "__main__":
    main()
