"""Distances between all pairs of points. The differences fuse into their sums, so none is stored."""

from __future__ import annotations

from typing import Any

import numpy as np

from megaops.numpy_api.functions.common import root_of
from megaops.scipy_api.registry import implements
from megaops.trace.array import lift
from megaops.trace.refusals import refusal


def _points(x: Any) -> Any:
    if (x := lift(x)).ndim != 2:
        raise ValueError("points must be the rows of a matrix")
    return x.astype(np.float64, casting="safe")


@implements("spatial.distance.cdist")
def cdist(XA: Any, XB: Any, metric: Any = "euclidean") -> Any:
    a, b = _points(XA), _points(XB)
    b = b.reshape(b.shape[0], a.shape[1])
    if metric == "cosine":
        a, b = (x / np.sqrt(np.sum(x * x, 1, keepdims=True)) for x in (a, b))
        cosines = a @ b.T
        return 1 - np.where(abs(cosines) > 1, np.sign(cosines), cosines)
    if metric == "cityblock":
        return np.sum(abs(a[:, None] - b), -1)
    if metric not in ("euclidean", "sqeuclidean"):
        raise refusal(f"the metric {metric!r} is not traced")
    squares = np.sum(np.square(a[:, None] - b), -1)
    return root_of(squares) if metric == "euclidean" else squares


@implements("spatial.distance.pdist")
def pdist(X: Any, metric: Any = "euclidean") -> Any:
    count = len(X := _points(X))
    rows, columns = np.triu_indices(count, 1)
    return cdist(X, X, metric).reshape(-1)[rows * count + columns]
