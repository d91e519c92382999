"""What test_libraries.py cannot say in an expression: objects, writes, and the user's functions."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

import megaops
from megaops import check_grad, grad, to_static, vmap
from megaops.trace.trees import leaves
from tests.support.against_numpy import assert_agrees, cases
from tests.support.control import noise
from tests.support.levels import ISAS, using_isa
from tests.support.static import called_in

KINDS = [getattr(sparse, f"{form}_{kind}") for form in ("csr", "csc", "coo") for kind in ("array", "matrix")]


def compiles_whole(function, *args):
    static = to_static(function)
    for found, expected in zip(static(*args), function(*args), strict=True):
        assert_allclose(
            found, expected, rtol=1e-5 if expected.dtype.char in "fF" else 1e-11, atol=1e-12, strict=True
        )
    assert not called_in(static, *args)
    return static


def scattered(rows, columns, dtype="f8"):
    return (noise(0, rows, columns) * (noise(1, rows, columns) > 0.8)).astype(dtype)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", ["f4", "f8", "c16", "i8"])
def test_sparse_products(kind, dtype):
    def products(a, x, y):
        return a @ x, a @ x[:, 0], a.dot(x[:, 1:2]), y @ a, y[0] @ a, a.T @ y.T

    a, x, y = kind(scattered(30, 20, dtype)), noise(2, 20, 3), noise(3, 2, 30)
    static = compiles_whole(products, a, x, y)
    a.data *= 2
    assert_allclose(static(a, x, y)[0], a @ x)
    check_grad(lambda x, y: products(a, x, y), x, y, argnums=(0, 1))


def test_a_large_sparse_product_with_wide_indices():
    a, x = sparse.csr_array(scattered(3000, 500)), noise(2, 4, 500)
    a.indices, a.indptr = a.indices.astype(np.int64), a.indptr.astype(np.int64)
    compiles_whole(lambda x: (a @ x[0], a @ x.T, (a @ x[0]) @ a), x)
    assert_allclose(vmap(lambda row: a @ row)(x), x @ a.T)


def test_only_a_sparse_matrix_multiplies_by_star():
    x = noise(2, 20)
    compiles_whole(lambda a, x: [a * x], sparse.csr_matrix(scattered(30, 20)), x)
    a = sparse.csr_array(scattered(30, 20))
    assert_array_equal(to_static(lambda x: (a * x).toarray())(x), a.toarray() * x)


@pytest.mark.parametrize("kind", KINDS[::2])
def test_a_damaged_sparse_matrix_is_an_error(kind):
    a, product = kind(scattered(30, 20)), to_static(lambda a, x: a @ x, fallback=False)
    product(a, np.ones(20))
    getattr(a, "col" if kind is sparse.coo_array else "indices")[3] = 99
    with pytest.raises(ValueError, match=r"damaged.*99"):
        product(a, np.ones(20))


def test_a_frozen_distribution_from_outside_is_read_in_each_call():
    def densities(x, prior, joint):
        return prior.logpdf(x), joint.logpdf(x)

    x, joint = noise(0, 3), stats.multivariate_normal(np.ones(3), np.diag([1.0, 2, 3]))
    static = compiles_whole(densities, x, stats.norm(1, scale=2), joint)
    for prior in stats.norm(0.5, scale=3), stats.laplace(1, scale=2), stats.t(3), stats.rayleigh(-9):
        assert_allclose(static(x, prior, joint)[0], prior.logpdf(x))


def test_a_frozen_distribution_is_made_if_more_is_asked_of_it():
    def described(mean, x):
        frozen = stats.norm(mean, 2)
        return frozen.logpdf(x).sum(), (frozen.var(), frozen)

    (value, (variance, frozen)), slope = megaops.value_and_grad(described, has_aux=True)(1.0, np.array([3.0]))
    assert (value, variance, frozen.mean(), slope) == pytest.approx((stats.norm.logpdf(3, 1, 2), 4, 1, 0.5))


def test_a_frozen_normal_keeps_the_covariance_that_it_was_made_with():
    def inside(x, cov):
        frozen = stats.multivariate_normal(x[::-1], cov := cov * 2)
        cov *= 4
        return (frozen.logpdf(x),)

    x, cov = np.array([1.0, 0]), np.array([[2.0, 1], [1, 3]])
    compiles_whole(inside, x, cov)
    outside = stats.multivariate_normal([0, 1], cov)
    cov *= 4
    static = compiles_whole(lambda x: (outside.logpdf(x),), x)
    assert_allclose(grad(lambda x: outside.logpdf(x))(x), np.linalg.solve(cov / 4, [0, 1] - x))
    for singular in np.diag([1, 1e-14]), np.ones((2, 2)):
        outside = stats.multivariate_normal([0, 0], singular, allow_singular=True)
        assert_allclose(static(x)[0], outside.logpdf(x))


def test_a_nearly_singular_covariance_is_an_error():
    with pytest.raises(np.linalg.LinAlgError):
        to_static(lambda x: stats.multivariate_normal.logpdf(x, None, np.diag(x)))(np.array([1e6, 1e-5]))


@pytest.mark.parametrize("dtype", ["f4", "f8", "c16"])
def test_the_exponential_of_a_stiff_chain_keeps_its_slow_decay(dtype):
    fast = 1 / np.finfo(dtype).eps
    found = to_static(lambda a: scipy.linalg.expm(a))(np.array([[-fast, 0], [fast, -1]], dtype))
    assert_allclose(found, np.array([[0, 0], [fast / (fast - 1), 1]]) / np.e, 100 / fast)


def scaled(matrix):
    matrix *= 2


def filled_in(matrix):
    matrix[0, 0] = 7


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("change", [scaled, filled_in])
def test_falling_back_shows_a_sparse_matrix_as_it_was_before_each_change(change):
    def function(x, matrix):
        before = matrix @ x + matrix.data.sum()
        change(matrix)
        return {x[0]: before + 100 * (matrix @ x)}[x[0]]

    static, x = to_static(function), np.ones(2)
    ours, theirs = (sparse.csr_array([[0.0, 2], [3, 4]]) for _ in range(2))
    with pytest.warns(megaops.FallbackWarning):
        assert_array_equal(static(x, ours), function(x, theirs))
    assert_array_equal(static(x, ours), function(x, theirs))


def test_a_column_is_an_array_to_scipy():
    table = pd.DataFrame({"y": noise(0, 9)})
    assert grad(lambda mean: stats.norm.logpdf(table["y"], mean).sum())(0.0) == pytest.approx(
        table["y"].sum()
    )


def test_an_argument_that_is_not_compiled_goes_to_the_library():
    def weighted(x):
        return scipy.spatial.distance.cdist(x, x, w=np.arange(3.0))

    x = noise(0, 4, 3)
    assert_array_equal(to_static(weighted)(x), weighted(x))
    with pytest.raises(TypeError, match=r"cannot differentiate scipy\.spatial\.distance\.cdist"):
        grad(lambda x: weighted(x).sum())(x)


def test_an_error_leaves_the_function_usable():
    factor = to_static(lambda a: scipy.linalg.cholesky(a), fallback=False)
    for a, error in (-np.eye(3), np.linalg.LinAlgError), (np.full((3, 3), np.inf), ValueError):
        with pytest.raises(error):
            factor(a)
        assert_array_equal(factor(4 * np.eye(3)), 2 * np.eye(3))


def test_the_dtype_of_eigenvalues_follows_their_values():
    static = to_static(np.linalg.eigvals, fallback=False)
    for a in [np.diag([1.0, 2]), np.array([[0.0, -1], [1, 0]])] * 2:
        assert_allclose(static(a), np.linalg.eigvals(a), strict=True)


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("dtype", ["f4", "f8", "c8", "c16"])
@pytest.mark.parametrize("order", [3, 30, 150])
def test_triangular_systems(isa, dtype, order):
    a = noise(0, order, order) * (1 + 1j * (dtype[0] == "c")) / order + np.eye(order)
    a, b = (x if dtype[0] == "c" else x.real for x in (a, noise(1, order, 141)))
    a, b = a.astype(dtype), b.astype(dtype)
    for lower in (False, True):
        with using_isa(isa):
            x = to_static(lambda a, b, lower: scipy.linalg.solve_triangular(a, b, lower=lower))(a, b, lower)
        assert_allclose((np.tril if lower else np.triu)(a) @ x, b, atol=100 * np.finfo(dtype).eps)


def evolved(rates, y, diagonals):
    for _ in range(40):
        spectrum = np.fft.rfft(scipy.linalg.expm(rates) @ y)
        y = scipy.linalg.solve_banded((1, 1), diagonals, np.fft.irfft(spectrum * [1, 1j, 0.5]))
        y = y - 0.1 * scipy.special.softmax(y) + 0.01 * stats.t.logpdf(y, 3)
    return np.sum(np.interp(y, np.arange(-9.0, 9), np.sin(np.arange(18))))


def test_in_loops_maps_and_pickles():
    args = noise(0, 4, 4) / 9, noise(1, 4), np.array([[0.1] * 4, [1.2] * 4, [-0.2] * 4])
    static = compiles_whole(lambda *args: [evolved(*args)], *args)
    check_grad(evolved, *args, argnums=(0, 1, 2))
    starts = noise(2, 3, 4)
    assert_allclose(
        vmap(evolved, (None, 0, None))(args[0], starts, args[2]),
        [evolved(args[0], y, args[2]) for y in starts],
    )
    op = static.get_concrete_program(*args).op
    assert_allclose(pickle.loads(pickle.dumps(op))(*args), evolved(*args))


def ramp(x, slope):
    return slope * x if x > 0 else np.sin(x)


RAMP = np.vectorize(ramp)


def test_vectorize_compiles_branches_and_has_gradients():
    x = noise(0, 5, 50)
    compiles_whole(lambda x, slope: [RAMP(x, slope=slope)], x, 2.0)
    assert grad(lambda slope: np.vectorize(lambda v: ramp(v, slope))(x).sum())(2.0) == pytest.approx(
        x[x > 0].sum()
    )


@cases([lambda v: v if v > 0 else 0, lambda v: max(v, 0)])
def test_vectorize_takes_the_dtype_of_its_first_result(function):
    static = to_static(lambda x: np.vectorize(function)(x))
    for x in np.array([-1, 2.5]), np.array([2.5, -1]):
        assert_array_equal(static(x), np.vectorize(function)(x), strict=True)


def test_a_mapped_function_has_its_effects_in_order(capsys):
    def shown(row):
        print(row[0])
        return row.sum()

    assert_array_equal(to_static(lambda x: np.apply_along_axis(shown, 1, x))(np.eye(2)), [1, 1])
    assert capsys.readouterr().out == "1.0\n0.0\n"


def set_attribute(name, value):
    def change(x):
        y = x * (1 + 1j)
        row = y[0]
        setattr(y, name, value)
        y[0] += 1
        return y, row

    return change


def fresh_array(x):
    y = np.ndarray(x.shape, dtype=np.float32)
    y[...] = x
    return y


def write_through_strides(x):
    np.lib.stride_tricks.as_strided(x, (3,), (x.strides[0] + x.strides[1],))[1:] = -1


def write_around_ellipsis(x):
    x[None][:, [0, 1], ..., [2, 3]] = x[:2, :1] * 9


@pytest.mark.parametrize(
    "function",
    [
        *(set_attribute(name, np.arange(4.0)) for name in ("real", "imag", "flat")),
        set_attribute("shape", (2, -1)),
        fresh_array,
        write_through_strides,
        write_around_ellipsis,
        lambda x: np.putmask(x, x > 4, [1.5, 2.5, 3.5, 4.5, 5.5]),
        lambda x: np.place(x, x % 2 > 0, x[0, :3] - 7),
    ],
)
def test_writes(function):
    x = np.arange(12.0).reshape(3, 4)
    assert_agrees(function, [x])
    assert not called_in(to_static(function), x)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i8", "u8"])
@pytest.mark.parametrize("key", [0, slice(1), [0]], ids=str)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_scalar_that_does_not_fit_raises_or_wraps_as_in_numpy(dtype, key):
    def store(x, values, is_python):
        x[key] = values[0].item() if is_python else values[0]

    static = to_static(store, fallback=False)
    for value in 127.9, -128.9, -0.5, 300.0, -1.0, np.nan, np.inf, 2.0**63, -(2.0**63), 300, -1:
        for is_python in (False, True):
            ours, theirs = ([np.zeros(1, dtype), np.array([value]), is_python] for _ in range(2))
            try:
                store(*theirs)
            except (OverflowError, ValueError) as error:
                with pytest.raises(type(error)):
                    static(*ours)
            else:
                static(*ours)
                # C leaves a float that is out of range open.
                limits = np.iinfo(dtype)
                if type(value) is int or limits.min - 1 < value < limits.max + 1:
                    assert ours[0] == theirs[0]


def test_unbuffered_add_rounds_after_each_value():
    assert_agrees(lambda x, i: np.add.at(x, i, 1), [np.zeros(1, "f2"), np.zeros(3000, int)])


def test_python_compares_an_int_with_a_float_exactly():
    compare = to_static(
        lambda n, x: [(int(n[0]) < float(x[0]), float(x[0]) < int(n[0]), int(n[0]) == float(x[0]))]
    )
    for n in 2**53 + 1, 2**53, -(2**53) - 1, 2**63 - 1, -(2**63), 3:
        for x in float(n), np.nan, -np.inf, 2.5:
            assert compare(np.array([n]), np.array([x])) == [(n < x, x < n, n == x)]


@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_power_of_one_half_is_numpys():
    x = np.array([4, -np.inf, -0.0, -1])
    static = to_static(lambda x, p: (np.power(x, 0.5), x ** p[0]))
    for found, expected in zip(
        static(x, np.array([0.5])), (np.power(x, 0.5), x ** np.float64(0.5)), strict=True
    ):
        assert_array_equal(found, expected)
        assert np.signbit(found[2]) == np.signbit(expected[2])


@pytest.mark.filterwarnings("ignore::RuntimeWarning:numpy", "ignore:Mean of empty slice")
@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.histogram(x[x > 9], 4),
        lambda x: np.histogram(x[x > 9].astype(int), 3),
        lambda x: (np.nanmedian(x[x > 9]), np.nanquantile(x[x > 9], 0.3)),
        lambda x: np.nanmedian((x[:3] * 1.5e37).astype("f4")),
    ],
)
def test_statistics_of_a_selection_that_may_be_empty(function):
    static = megaops.to_static(function)
    for x in (np.array([10.0, 21, 14, 1, 12]), np.arange(5.0)):
        for ours, theirs in zip(leaves(static(x)), leaves(function(x)), strict=True):
            np.testing.assert_allclose(ours, theirs, strict=True)


def test_a_real_transform_along_one_axis_twice():
    x = np.arange(18.0).reshape(3, 6)
    found = megaops.to_static(lambda x: np.fft.rfftn(x, axes=(1, 1)))(x)
    np.testing.assert_allclose(found, np.fft.rfftn(x, axes=(1, 1)), strict=True)


def test_flat_goes_on_from_where_it_was_left():
    def function(x):
        items = x.flat
        return next(iter(items)), sum(items)

    with pytest.warns(megaops.FallbackWarning, match="where it was left"):
        assert megaops.to_static(function)(np.arange(1.0, 4)) == (1, 5)
