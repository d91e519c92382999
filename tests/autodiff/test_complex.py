"""The gradient by z = x + iy is df/dx + i df/dy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import megaops
from megaops import check_grad, grad, jacobian, jvp, vjp, vmap
from tests.support.against_numpy import cases
from tests.support.finite_differences import numeric_jacobian, uniform

Z = uniform(4) + 1j * uniform(4, seed=1)


def test_the_gradient_points_uphill():
    assert grad(lambda z: abs(z) ** 2)(3 + 4j) == 6 + 8j
    assert_allclose(
        grad(lambda z: np.sum(z.imag * 2 + z.real))(Z.astype("c8")), np.full(4, 1 + 2j, "c8"), strict=True
    )


def test_pullbacks_are_adjoint_to_tangents():
    def function(z):
        return np.sin(z) * z.conj()[::-1]

    tangent, weights = Z[::-1] ** 2, np.exp(Z)
    pushed, (pulled,) = jvp(function, [Z], [tangent])[1], vjp(function, Z)[1](weights)
    assert_allclose(pushed, (function(Z + 1e-6 * tangent) - function(Z - 1e-6 * tangent)) / 2e-6, atol=1e-8)
    assert np.vdot(weights, pushed).real == pytest.approx(np.vdot(pulled, tangent).real)


def test_jacobians_with_one_complex_side():
    def waves(x):
        return np.fft.fft(np.exp(1j * x))

    assert_allclose(jacobian(waves)(Z.real), numeric_jacobian(waves, [Z.real]), atol=1e-8)
    assert_allclose(jacobian(abs)(Z), np.diag(Z / abs(Z)))
    with pytest.raises(TypeError, match="complex results by complex arguments"):
        jacobian(np.exp)(Z)


def propagated(z):
    for _ in range(40):
        z = np.fft.ifft(np.fft.fft(z * np.exp(0.1j * abs(z) ** 2)) * np.exp(0.2j * np.arange(4)))
        if z[0].real > 0:
            z[1] = z[1].conjugate()
    return z


def with_parts_written(z):
    z = z.copy()
    z.imag[:2] = z.real[2:] ** 2
    z.real = np.angle(z)
    return z


@cases(
    [
        propagated,
        with_parts_written,
        lambda z: (np.var(z), np.linalg.norm(z), np.vdot(z, z**2), np.nan_to_num(z), np.einsum("i,j", z, z)),
        lambda z: complex(z[0].real, z[1].imag) ** 2 + abs(complex(z[2])),
        lambda z: vmap(lambda w: np.log(w) * z[0])(z),
    ]
)
def test_against_differences(function):
    check_grad(function, Z)


def test_a_custom_gradient_has_the_users_convention():
    square = megaops.custom_vjp(lambda z: z * z)
    square.defvjp(lambda z: (z * z, z), lambda z, g: (g * np.conj(2 * z),))
    check_grad(lambda z: np.sin(square(z * (1 + 2j))), Z)
    assert_allclose(jvp(square, [Z], [Z**3])[1], 2 * Z**4)


@pytest.mark.parametrize("imaginary", [0, 1j])
@pytest.mark.parametrize("upper", [False, True])
def test_a_large_cholesky_factor(imaginary, upper):
    def loss(a):
        return np.sum(np.linalg.cholesky(a, upper=upper) * weights).real

    x, weights, direction = (
        uniform(2, 515, 515, seed=n) + imaginary * uniform(2, 515, 515, seed=9 - n) for n in range(3)
    )
    a = x @ x.conj().mT / 515 + np.eye(515)
    slope = (loss(a + 1e-5 * direction) - loss(a - 1e-5 * direction)) / 2e-5
    assert np.vdot(grad(loss)(a), direction).real == pytest.approx(slope, 1e-5)


def test_a_python_float_times_a_python_complex():
    def response(tau):
        return abs(1 / (1 + 2j * tau)) ** 2 + np.exp(-1j * tau).real + (1 - tau * 1j).imag

    slope = grad(response)
    for tau in 0.5, 2.0:
        assert slope(tau) == pytest.approx(-8 * tau / (1 + 4 * tau**2) ** 2 - np.sin(tau) - 1)
