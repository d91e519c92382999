"""Derivatives of plain NumPy functions by central differences, to check gradients against."""

import numpy as np


def numeric_jacobian(function, args, position=0, step=1e-6):
    x = np.asarray(args[position], float)

    def at(offset):
        moved = [np.copy(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
        moved[position] = x + offset.reshape(x.shape)
        return np.asarray(function(*moved))

    columns = [(at(offset) - at(-offset)) / (2 * step) for offset in step * np.eye(x.size)]
    return np.stack(columns, -1).reshape(columns[0].shape + x.shape)


def assert_close(found, expected, tolerance=1e-6):
    assert np.shape(found) == np.shape(expected)
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance, equal_nan=False)


def uniform(*shape, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, shape)
