"""numpy.linalg under to_static. It runs NumPy's own loops, so results and failures must be the very same."""

import types

import numpy as np
import pytest
from numpy import linalg
from numpy.testing import assert_allclose, assert_array_equal

import megaops
from megaops import ops
from megaops.core import lapack
from tests.support.against_numpy import assert_agrees, assert_same, cases
from tests.support.finite_differences import assert_close, numeric_jacobian, uniform

ON_SQUARES = [
    lambda a: linalg.inv(a),
    lambda a: linalg.det(a),
    lambda a: linalg.slogdet(a),
    lambda a: linalg.cholesky(a),
    lambda a: linalg.cholesky(a, upper=True),
    lambda a: linalg.eigh(a),
    lambda a: linalg.eigh(a, "u").eigenvectors,
    lambda a: (linalg.eigvalsh(a), linalg.eigvalsh(a, "U")),
    lambda a: linalg.solve(a, np.arange(a.shape[-1], dtype="f4")),
    lambda a: linalg.solve(a, np.flip(a)[..., :2]),
    lambda a: linalg.solve(a, a[..., :0]),
    lambda a: linalg.matrix_power(a, -1),
]
ON_ANY = [
    lambda a: linalg.svd(a),
    lambda a: linalg.svd(a, full_matrices=False),
    lambda a: linalg.svd(a, False).Vh,
    lambda a: (linalg.svd(a, compute_uv=False), linalg.svdvals(a.mT)),
]


def matrices(shape, dtype="f8"):
    """Not symmetric, but positive definite whichever triangle is read."""
    x = 3 * uniform(*shape) + 20 * np.eye(*shape[-2:])
    return (x + 1j * uniform(*shape, seed=1) if np.dtype(dtype).kind == "c" else x).astype(dtype)


@cases(ON_SQUARES + ON_ANY)
def test_values_and_dtypes(function):
    assert_agrees(function, [matrices((2, 3, 4, 4))])
    inputs = [matrices((3, 3), dtype) for dtype in ("f4", "c8", "c16", "i1", "i8")]
    inputs += [matrices(shape) for shape in [(2, 1, 1), (0, 3, 3), (0, 0), (2, 0, 0)]]
    inputs += [
        np.eye(2, dtype=bool),
        matrices((3, 4, 4))[::-1, ::-1, ::-1].mT,
        np.broadcast_to(inputs[0], (2, 3, 3)),
    ]
    for a in inputs:
        assert_same(megaops.to_static(function)(a), function(a))


@cases(ON_ANY)
def test_oblong_matrices(function):
    static = megaops.to_static(function, [megaops.InputSpec((None, None, None), "f8")])
    for shape in [(2, 5, 3), (1, 3, 5), (2, 1, 4), (2, 4, 1), (2, 0, 3), (1, 2, 0)]:
        assert_same(static(matrices(shape)), function(matrices(shape)))


@cases(ON_SQUARES)
def test_open_lengths(function):
    calls = [[matrices(shape)] for shape in [(2, 3, 3), (1, 5, 5)]]
    assert_agrees(function, *calls, input_spec=[megaops.InputSpec((None, None, None), "f8")])


@pytest.mark.parametrize("b", [(3,), (3, 1), (3, 0), (4, 1, 3, 2), (2, 3, 3)])
def test_solve_broadcasts(b):
    assert_agrees(lambda a, b: linalg.solve(a, b), [matrices((2, 3, 3), "f4"), uniform(*b).astype("c8")])


def outcome(function, a):
    try:
        with np.errstate(all="ignore"):
            return function(a)
    except linalg.LinAlgError:
        return "LinAlgError"


@cases(ON_SQUARES + ON_ANY)
def test_fails_exactly_when_numpy_does(function):
    static, good = megaops.to_static(function), matrices((3, 3))
    for bad in (np.ones((3, 3)), np.zeros((3, 3)), -good, np.full((3, 3), np.nan), good * 1e-310, good):
        # The failure is in neither the last matrix nor the last call of the loop.
        stack = np.tile(good, (2, 4, 1, 1))[:, :3]
        stack[0, 1] = bad
        assert_same(outcome(static, stack), outcome(function, stack))
    assert_same(outcome(static, uniform(2, 3)), outcome(function, uniform(2, 3)))
    with pytest.raises(linalg.LinAlgError):
        static(uniform(3))
    with pytest.raises(TypeError, match="float16"):
        static(good.astype("f2"))


def test_errors_name_the_op(level):
    with pytest.raises(linalg.LinAlgError, match=r"Cholesky.*not positive definite"):
        megaops.to_static(lambda a: linalg.cholesky(a), gopt_level=level)(-np.eye(2))
    with pytest.raises(ValueError, match=r"Solve.*2 rows"):
        megaops.to_static(lambda a: linalg.solve(a, np.ones(3)), gopt_level=level)(np.eye(2))
    with pytest.raises(ValueError, match="UPLO"):
        megaops.to_static(lambda a: linalg.eigh(a, "X"), gopt_level=level)(np.eye(2))


def test_an_earlier_invalid_operation_is_no_failure():
    with np.errstate(all="ignore"):
        assert_agrees(lambda a: linalg.inv(np.where(np.sqrt(a) > 9, 0, a)), [matrices((3, 3))])


def test_each_result_has_memory_of_its_own():
    def function(a):
        u = linalg.svd(a).U
        u[0] = 7
        again, s, vh = linalg.svd(a)
        before = s + 1
        s[1:] = 0
        return u, again, before, s, vh.T, vh, vh

    assert_agrees(function, [matrices((4, 3))])


def test_a_large_stack_between_threaded_steps():
    assert_agrees(lambda a: [y * 2 for y in linalg.eigh(a + 1)], [matrices((20_000, 2, 2), "f4")])


def test_svd_by_the_names_of_numpy_2_0(monkeypatch):
    if hasattr(lapack._umath_linalg, "svd"):
        names = {f"svd_{side}{kind}": f"svd{kind}" for side in "mn" for kind in ("", "_s", "_f")}
        old = {name: getattr(lapack._umath_linalg, new) for name, new in names.items()}
        monkeypatch.setattr(lapack, "_umath_linalg", types.SimpleNamespace(**old))
    for function in ON_ANY:
        assert_same(megaops.to_static(function)(matrices((2, 3))), function(matrices((2, 3))))


@cases(
    [
        lambda a: linalg.svd(a[0] - 20, hermitian=True),
        lambda a: [linalg.svd(a - 20, compute_uv=False, hermitian=True)],
        lambda a: [linalg.norm(a, order, (2, 0), keepdims=True) for order in (2, -2, "nuc")],
        lambda a: [linalg.norm(a[0], 2), linalg.matrix_norm(a, ord="nuc"), linalg.matrix_power(a, -3)],
    ]
)
def test_what_is_built_on_them(function):
    a = matrices((2, 3, 3), "c16")
    for found, expected in zip(megaops.to_static(function)(a), function(a), strict=True):
        assert_allclose(found, expected, rtol=1e-12, strict=True)


def gaussian_likelihood(a):
    covariance = a @ a.T + np.eye(len(a))
    whitened = linalg.solve(linalg.cholesky(covariance), a[:, 0])
    return whitened @ whitened + linalg.slogdet(covariance).logabsdet


def complement(a):
    further = linalg.svd(a).U[:, 2:]
    return np.sum(np.sin(further @ further.T + np.arange(5)))


@cases([gaussian_likelihood, complement, lambda a: linalg.norm(a, "nuc"), lambda a: linalg.det(a.T @ a)])
def test_gradients_in_use(function):
    a = uniform(5, 2)
    expected = numeric_jacobian(function, [a])
    assert_close(megaops.grad(function)(a), expected)
    assert_close(megaops.grad(function)(a.astype("f4")), expected, 1e-4)
    assert_close(megaops.jvp(function, (a,), (a,))[1], np.sum(expected * a))


def test_gradient_of_det_is_the_cofactors_whatever_the_rank(level):
    gradient = megaops.grad(megaops.to_static(lambda a: linalg.det(a).sum(), gopt_level=level))
    a = np.array([[[1, 2], [2, 4]], [[1, 2], [3, 4]], [[0, 0], [0, 0]], [[0, 1], [0, 0]]], float)
    for scale in (1, 1e-200, 1e200):
        assert_allclose(gradient(a * scale) / scale, a[:, ::-1, ::-1] * [[1, -1], [-1, 1]], atol=1e-12)
    assert np.isnan(gradient(np.array([[[np.nan, 1], [1, 1]]]))).all()
    assert gradient(np.ones((2, 0, 0))).shape == (2, 0, 0)


@pytest.mark.parametrize("order", [3, 40, 120])
def test_gradient_of_det_when_singular_but_for_rounding(order):
    basis = linalg.qr(uniform(order, order)).Q
    a = basis[:, 1:] @ basis[:, 1:].T
    assert_allclose(megaops.grad(lambda a: linalg.det(a))(a), np.outer(basis[:, 0], basis[:, 0]), atol=1e-12)


def test_gradients_that_do_not_exist_are_not_finite():
    with pytest.raises(linalg.LinAlgError, match="Singular"):
        megaops.grad(lambda a: linalg.slogdet(a)[1])(np.ones((2, 2)))
    assert not np.isfinite(megaops.grad(lambda a: linalg.eigh(a)[1][0, 1])(np.eye(2))[1, 0])
    assert_array_equal(megaops.grad(lambda a: linalg.eigh(a)[0].sum())(np.eye(2)), np.eye(2))
    assert_allclose(megaops.grad(lambda a: ops.SVD()(a)[1].sum())(np.eye(2)), np.eye(2))
