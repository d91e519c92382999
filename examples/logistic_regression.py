"""Fits logistic regression to the Wisconsin breast cancer data with SciPy, and compares with scikit-learn."""

from __future__ import annotations

import numpy as np
from scipy.optimize import minimize
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression

import megaops


def load() -> tuple[np.ndarray, np.ndarray]:
    features, labels = load_breast_cancer(return_X_y=True)
    return (features - features.mean(axis=0)) / features.std(axis=0), labels


def loss(parameters: np.ndarray, features: np.ndarray, labels: np.ndarray) -> float:
    """The negative log likelihood, with scikit-learn's default penalty on the weights."""
    weights, intercept = parameters[:-1], parameters[-1]
    logits = features @ weights + intercept
    return np.sum(np.logaddexp(0, logits) - labels * logits) + 0.5 * weights @ weights


def fit(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The weights, then the intercept."""
    result = minimize(
        megaops.value_and_grad(loss),
        np.zeros(features.shape[1] + 1),
        args=(features, labels),
        jac=True,
        hess=megaops.hessian(loss),
        method="trust-exact",
        tol=1e-6,
    )
    return result.x


def fit_with_scikit_learn(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    model = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(features, labels)
    return np.append(model.coef_, model.intercept_)


def main() -> None:
    features, labels = load()
    parameters = fit(features, labels)
    accuracy = np.mean((features @ parameters[:-1] + parameters[-1] > 0) == labels)
    difference = np.abs(parameters - fit_with_scikit_learn(features, labels)).max()
    print(f"loss {loss(parameters, features, labels):.4f}, training accuracy {accuracy:.1%}")
    print(f"largest difference from scikit-learn's coefficients: {difference:.1e}")


if __name__ == "__main__":
    main()
