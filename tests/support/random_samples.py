"""The random ops' table. They have no row in op_table.py, whose references know only the inputs."""

import numpy as np

from megaops import ops

X = np.linspace(1, 2, 12, dtype="f4").reshape(4, 3)
# Each op with its inputs, and the same draw from a NumPy generator.
DRAWS = [
    (ops.UniformRNG(), [np.int32([4, 3])], lambda rng: [rng.random((4, 3), "f4")]),
    (ops.GaussianRNG(0, 1.0, 3.0, "f8"), [np.int64([5])], lambda rng: [rng.normal(1, 3, 5)]),
    (ops.GammaRNG(), [X, X[0]], lambda rng: [rng.gamma(X, X[0]).astype("f4")]),
    (ops.BetaRNG(), [X[:, :1], X[0]], lambda rng: [rng.beta(X[:, :1], X[0]).astype("f4")]),
    (ops.PoissonRNG(), [X.T], lambda rng: [rng.poisson(X.T).astype("f4")]),
    (ops.PermutationRNG(), [np.int32([9])], lambda rng: [rng.permutation(9).astype("i4")]),
    (ops.ShuffleRNG(), [X], lambda rng: [X[rows := rng.permutation(4)], rows.astype("i4")]),
    (
        ops.Dropout(0.25),
        [X],
        lambda rng: [X / 0.75 * (kept := rng.random(X.shape, "f4") >= 0.25), kept.astype("u1")],
    ),
]
