"""The scientific functions of NumPy and SciPy against the libraries' own results, and their gradients.

Each case must compile whole for float64. With another dtype it may be left to its library, but must agree.
"""

import inspect
import warnings

import numpy as np
import pytest

import megaops
from megaops.numpy_api import dispatch
from tests.support.expressions import ORDERS, arrays_in, cases, check, function_of
from tests.support.levels import LEVELS
from tests.support.static import called_in

FOURIER = [
    *cases(
        """
        np.fft.F(v), np.fft.F(x, 6, 1), np.fft.F(m, 3, 0, "ortho"), np.fft.F(m, norm="forward"), np.fft.F(e)
        scipy.fft.F(v), scipy.fft.F(x=m, n=7, axis=0, norm="ortho", workers=2)
        """,
        *"fft ifft rfft irfft hfft ihfft".split(),
    ),
    *cases(
        """
        np.fft.F(x), np.fft.F(x, (5, 4), (2, 0), "ortho"), np.fft.F(m, (-1, 7), (0, 1))
        scipy.fft.F(x), scipy.fft.F(x, (3, 6)), scipy.fft.F(x, axes=(1, 0), norm="forward", overwrite_x=False)
        """,
        *"fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn".split(),
    ),
    *cases("np.fft.F(x), np.fft.F(x, 2), scipy.fft.F(x, axes=[0, 1])", "fftshift", "ifftshift"),
    *cases("np.fft.F(5, s), np.fft.F(4, d=s), scipy.fft.F(6, s)", "fftfreq", "rfftfreq"),
    *(
        f"scipy.fft.{name}(m, {kind}), scipy.fft.{name}(m, {kind}, 6, 0, 'ortho'), "
        f"scipy.fft.{name}(v, {kind}, 2, norm='forward', orthogonalize=True)"
        for name in ("dct", "idct")
        for kind in (1, 2, 3, 4)
    ),
    "scipy.fft.dctn(x, norm='ortho'), scipy.fft.idctn(x, 3, (2, 6)), scipy.fft.dct(m[:, :1])",
    "np.fft.fft2(big)[:2, :3] / 300, np.fft.irfft(np.fft.rfft(big.real, axis=0), axis=0)[:2, :3]",
]
LINEAR_ALGEBRA = cases("""
    la.qr(m), la.qr(p), la.qr(x, "r"), la.qr(m, "complete"), la.qr(p, "complete")[1], la.qr(e)
    la.pinv(m), la.pinv(x, 0.3), la.pinv(q, hermitian=True), la.pinv(p, rtol=None), la.pinv(e)
    la.lstsq(p, v), la.lstsq(m, q), la.lstsq(p, m.T, rcond=0.6), la.lstsq(d, q[0], rcond=-1)
    la.matrix_rank(x), la.matrix_rank(m, 3)
    la.matrix_rank(p[:, [0, 1, 0]]), la.matrix_rank(d, hermitian=True)
    la.cond(x), la.cond(d, -2), la.cond(d, 1), la.cond(d, "fro"), la.cond(d * 0, np.inf) > 0
    la.tensorinv(d.reshape(4, 2, 2), 1), la.tensorsolve(d.reshape(2, 2, 2, 2), q[:2, :2], (0, 3))
    sl.cholesky(d), sl.cholesky(d, True, check_finite=False), sl.cho_factor(d), sl.cho_factor(d, lower=True)
    sl.cho_solve(sl.cho_factor(d), m), sl.cho_solve((sl.cholesky(d, lower=True), True), q[0])
    sl.solve_triangular(d, m), sl.solve_triangular(d, q[0], "T", True)
    sl.solve_triangular(d, m, 2, unit_diagonal=True)
    sl.solve_triangular(big[:, :70] / 8 + 9 * np.eye(70), big[:, :67], lower=True)[-2:, -2:]
    sl.solve(d, m), sl.solve(d, q[0], assume_a="pos"), sl.solve(d, m, True, assume_a="pos")
    sl.solve(d + q, m, assume_a="sym"), sl.solve(d, m, lower=True, assume_a="her")
    sl.solve(d.real, m.real, transposed=True)
    sl.solve_banded((1, 1), m[:3] + [[0], [9], [0]], v), sl.solve_banded((2, 1), m + [[0], [9], [0], [0]], p)
    sl.inv(d), sl.det(d), sl.det(x[:, :, :4], check_finite=False)
    sl.eigh(q), sl.eigh(q, lower=False, driver="evd")
    sl.eigh(q, eigvals_only=True), sl.eigvalsh(q, lower=False)
    sl.eigh(q, d), sl.eigh(q, d, eigvals_only=True, lower=False)
    sl.expm(q), sl.expm(q / 1000), sl.expm(x[:, :, :4] * [[[0.1]], [[1]], [[2]]] / 2)
    [sl.expm(big[:20, :20] * scale)[:2, :2] for scale in (1e-4, 1e-2, 0.2)]
""")
STATISTICS = [
    *cases(
        """
        np.F(x, 0.3), np.F(m, [0, 0.25, 1], 1), np.F(x, u, (0, 2), keepdims=True), np.F(s, 0.5)
        """,
        *"quantile percentile nanquantile nanpercentile".split(),
    ),
    *(
        f"np.quantile(m, [0, 0.1, 0.25, 0.375, 0.5, 0.625, 0.7, 1], 0, method={method!r})"
        for method in """inverted_cdf averaged_inverted_cdf closest_observation interpolated_inverted_cdf
        hazen weibull median_unbiased normal_unbiased lower higher midpoint nearest""".split()
    ),
    *cases("""
        np.quantile(n, 0.5, 0), np.nanquantile(n, [0.4, 0.6], 1)
        np.nanmedian(n, 0), np.nanmedian(x, keepdims=True)
        np.cov(m), np.cov(v), np.cov(v, g, bias=True)
        np.cov(p, rowvar=False, ddof=2), np.cov(m, v, dtype=complex)
        np.cov(m, fweights=i[0] + 1), np.cov(m, aweights=u), np.cov(m, fweights=i[1] + 1, aweights=u)
        np.corrcoef(m), np.corrcoef(v, g), np.corrcoef(p, rowvar=False), np.corrcoef(v)
        np.histogram(big)[0], np.histogram(m, 3, (-1, 2))
        np.histogram(x, g), np.histogram(s), np.histogram(i, 3)
        np.histogram(m, 4, (-2, 2), True), np.histogram(x, g, weights=x * 2), np.histogram_bin_edges(m, 3)
        np.histogram2d(v, g, 3), np.histogram2d(m[0], m[1], g)
        np.histogram2d(v, g, (2, 3), [[-4, 4]] * 2, True, u)
        np.histogramdd(p, 2), np.histogramdd([v, g], [g, 3], weights=u)
        np.digitize(m, g), np.digitize(n, g[::-1]), np.digitize(g, g, True), np.digitize(g, g[::-1], True)
        sp.logsumexp(x), sp.logsumexp(x, (0, 2), keepdims=True), sp.logsumexp(s), sp.logsumexp(m * 300, 1)
        sp.logsumexp(m, 1, u), sp.logsumexp(m, 0, v, return_sign=True), sp.logsumexp(m, b=i * 1.0)
        sp.softmax(x), sp.softmax(m, 0), sp.log_softmax(x, axis=(0, 1)), sp.log_softmax(m * 300, 1)
        sp.logsumexp(n, 0), sp.softmax(n, 0), sp.log_softmax(n[2:], 0)
        sp.polygamma(i, u), sp.zeta(u + 2), sp.zeta(3, u), sp.multigammaln(u + 2, 3), sp.sinc(m / 9)
    """),
    *(
        f"scipy.spatial.distance.cdist(m, x[0], {name!r}), scipy.spatial.distance.pdist(m, metric={name!r})"
        for name in ("euclidean", "sqeuclidean", "cityblock", "cosine")
    ),
]
SHAPES = {
    **dict.fromkeys(
        "cauchy expon gumbel_l gumbel_r halfcauchy halfnorm laplace logistic norm uniform".split(), ""
    ),
    **dict.fromkeys("chi2 gamma gennorm invgamma lognorm pareto t vonmises weibull_min".split(), "u * 4, "),
    "beta": "u * 3, 2.5, ",
    "truncnorm": "u - 1.4, u + 2, ",
    "wrapcauchy": "u, ",
}
COUNTS = {
    "bernoulli": "u",
    "betabinom": "3, u, 2.5",
    "binom": "2, u",
    "geom": "u",
    "nbinom": "u * 5, u",
    "poisson": "u",
}
DISTRIBUTIONS = [
    *(
        f"st.{name}.logpdf(m, {own}), st.{name}.pdf(m, {own}loc=s, scale=u * 3), "
        f"st.{name}({own}-1, 4).logpdf(m)"
        for name, own in SHAPES.items()
    ),
    *(f"st.{name}.logpmf(i, {own}), st.{name}({own}, loc=1).pmf(i)" for name, own in COUNTS.items()),
    *cases("""
        st.norm.cdf(m, s, u), st.norm.logcdf(m * 20)
        st.norm(scale=u).sf(m), st.norm.logsf(m), st.norm.ppf(u, s, 2)
        st.norm.logpdf(n, 0, v), st.gamma.logpdf(n, v)
        st.poisson.logpmf(n[0], v), st.norm.ppf(n), st.expon.pdf(n)
        st.t.logpdf(m, np.inf), st.truncnorm.logpdf(m + 11, 9, np.inf)
        st.gamma.logpdf(i * 1.0, 1), st.norm.pdf(e)
        st.multivariate_normal.logpdf(m.T, q[0], d), st.multivariate_normal(q[1], u[:4]).pdf(q[0])
        st.multivariate_normal.logpdf(v, cov=u[0]), st.multivariate_normal.logpdf(x[..., :4], cov=d)
        st.dirichlet.logpdf(u / u.sum(), u * 3), st.dirichlet(u * 2).pdf(np.outer(u[:4], u) / 5)
        st.multinomial.logpmf(i, i.sum(1), u / u.sum()), st.multinomial(i[0].sum(), u / u.sum()).pmf(i)
    """),
]
SETS = cases("""
    np.unique(m), np.unique(i * s > 0), np.unique(i, True, True, True), np.unique(v, return_counts=True)
    np.unique(n, return_inverse=True, return_counts=True), np.unique(n, equal_nan=False)
    np.unique(i % 2, True, True, True, 1), np.unique(x, axis=0), np.unique(v, axis=0)
    np.sort(np.unique_values(m)), np.unique_counts(m), np.unique_inverse(i), np.unique_all(m)
    np.isin(m, m[0]), np.isin(big, x, invert=True).sum()
    np.isin(n, np.tile(n, 2)), np.isin(i, [1, 2]), np.isin(s, e)
    np.union1d(m, v), np.intersect1d(m, m[1]), np.intersect1d(i, i[0], return_indices=True)
    np.setdiff1d(m, m[0]), np.setdiff1d(g, g[:2], True), np.setxor1d(m, np.append(m[0], v))
    np.lexsort((m, i)), np.lexsort(i), np.lexsort((m, i), 0), np.sort_complex(m)
    np.trim_zeros(np.pad(v, 2)), np.trim_zeros(np.pad(v, 2), "b"), np.trim_zeros(v * 0)
    np.searchsorted(np.sort(n, None), n)
    np.searchsorted(np.sort(n, None), n, "right"), np.searchsorted(e[:, 0], v)
""")
OTHERS = [
    *cases("""
        np.interp(m, g, v), np.interp(s, g, v, -1, s)
        np.interp(m, v[:1], g[:1]), np.interp(m, v, g, period=2.5)
        np.interp(g, g, v), np.interp(n, g, n[2]), np.interp(g, g, n[3]), np.interp(e, g, v)
        np.unwrap(m * 2), np.unwrap(m, axis=0, period=2.5), np.unwrap(v, 4.0)
        np.gradient(m, g, axis=1), np.gradient(m, 2.0, g, edge_order=2), np.gradient(v, g)
        scipy.integrate.trapezoid(m, g), scipy.integrate.trapezoid(y=m, dx=s, axis=0)
        scipy.integrate.cumulative_trapezoid(m, g)
        scipy.integrate.cumulative_trapezoid(m, dx=s, axis=0, initial=0)
        np.polyadd(v, q[0]), np.polysub(s, v), np.polymul(v, q[0]), np.polymul(np.pad(v, 1), g)
        np.polyder(v), np.polyder(v, 2), np.polyint(v), np.polyint(v, 2, s), np.poly(v)
        np.vander(v), np.vander(v, 3, True), np.vander(v, 1)
        np.polyfit(g, v, 2), np.polyfit(g, p, 1, w=u, cov=True), np.polyfit(g, v, 1, full=True)[:4]
        np.polyfit(g, v, 2, cov="unscaled")
        np.i0(m * 9), np.kaiser(6, s), np.sinc(m / 9), np.logspace(s, 1, 4), np.logspace(0, v, 3, False, 2.0)
        np.geomspace(u, 9, 4), np.geomspace(-u[0], -5, 3, False)
        np.choose(i, m), np.choose(i + 2, [m, s, 1], mode="wrap"), i.choose(v, s, mode="clip")
        np.piecewise(m, [m < 0, m > 1], [np.sin, lambda y: y - y.mean(), 2]), np.piecewise(v, v > 0, [np.exp])
        np.isreal(m), np.iscomplex(m), np.array_equiv(m, m[:1])
        np.asarray_chkfinite(m), np.require(m, "f8", "C")
        np.resize(m, (3, 9)), np.resize(v, 2), np.resize(e, 2), np.repeat(m, i[0], 1), np.repeat(m, i.ravel())
        np.ravel_multi_index(i[:2], (4, 5)), np.ravel_multi_index((i, 1), (3, 3), "wrap", "F")
        np.unravel_index(i, (2, 3)), np.unravel_index(i[0, 0], (3, 2), "F"), m[np.ix_(i[0], v > 0)]
        np.triu_indices_from(m, 1), np.tril_indices_from(m), np.diag_indices_from(q)
        np.packbits(m > 0), np.packbits(i, 0, "little")
        np.unpackbits(i.astype("u1"), 1, -3), np.unpackbits(i.astype("u1"), count=170)
        np.apply_along_axis(np.cumsum, 1, x), np.apply_along_axis(lambda y, a: np.outer(y, y) * a, 0, m, s)
        np.apply_along_axis(np.sum, 0, v), np.apply_over_axes(np.sum, x, [0, 2])
        np.vectorize(lambda a, b: a * b + 1)(m, s), np.vectorize(lambda a, k: (a, -a * k), excluded=[1])(v, 2)
        np.lib.stride_tricks.as_strided(y := m.copy(), (3, 2, 4), (y.strides[0], 0, y.itemsize))
        x[:, i[0], ..., i[1]], x[:, 1, ..., i[0]], x[None, [0, 1], ..., [1, 2], :]
        np.convolve(big[0], big[1, :40])[:9], np.lib.stride_tricks.sliding_window_view(big, (9, 3))[3, :2, 0]
    """),
    *(
        f"np.pad(m, ((1, 7), (6, 2)), {options})"
        for options in (
            *(
                f"{mode!r}{rest}"
                for mode in ("mean", "median", "maximum", "minimum")
                for rest in ("", ", stat_length=2")
            ),
            *(f"{mode!r}, reflect_type='odd'" for mode in ("reflect", "symmetric")),
            "'linear_ramp'",
            "'linear_ramp', end_values=(1, 3)",
        )
    ),
    "np.pad(m, 1, 'empty')[1:-1, 1:-1]",
]
CASES = [*FOURIER, *LINEAR_ALGEBRA, *STATISTICS, *DISTRIBUTIONS, *SETS, *OTHERS]
# These ask Python whether all the eigenvalues are real.
EIGENVALUES = ["la.eig(q), la.eigvals(q)", "la.eig(d), la.eigvals(x[:, :, :4])"]


def arguments_for(names, dtype):
    return [arrays_in(dtype)[name] for name in names]


@pytest.mark.parametrize("expression", CASES + EIGENVALUES, ids=str)
def test_matches_its_library(expression):
    function, names = function_of(expression)
    for turn, dtype in enumerate(("f8", "f4", "i8", "c16", "u2"), len(expression)):
        level, layout = LEVELS[turn % len(LEVELS)], ORDERS[turn % len(ORDERS)]
        try:
            assert (
                check(function, arguments_for(names, dtype), level, layout=layout, slack=20) or dtype != "f8"
            )
        except BaseException as error:
            raise AssertionError(f"with dtype {dtype} in layout {layout}") from error
    called = called_in(megaops.to_static(function), *arguments_for(names, "f8"))
    assert not called or (expression in EIGENVALUES and all(name.startswith("bool") for name in called))


# Differences cannot be taken at the NaN of `n`, or of a result that jumps where the arguments lie.
SMOOTH = [
    expression
    for expression in CASES + EIGENVALUES
    if "n" not in function_of(expression)[1] and "np.interp(g" not in expression
]


@pytest.mark.parametrize("expression", SMOOTH, ids=str)
def test_gradient(expression):
    function, names = function_of(expression)
    args, rng = arguments_for(names, "f8"), np.random.default_rng(0)
    moves = [rng.normal(size=x.shape) if np.asarray(x).dtype.kind == "f" else 0 for x in args]
    free = tuple(n for n, move in enumerate(moves) if type(move) is not int)

    def total(*args):
        parts = [y for y in flattened(function(*args)) if np.asarray(y).dtype.kind in "fc"]
        finite = [np.where(np.isfinite(y), y, 0).reshape(-1) for y in parts]
        return sum((np.sum((y * np.exp(1j * np.arange(y.size))).real) for y in finite), np.float64(0))

    def at(step):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return total(
                *(
                    x + step * move if n in free else x
                    for n, (x, move) in enumerate(zip(args, moves, strict=True))
                )
            )

    gradients = megaops.grad(total, free)(*args)
    found = sum(np.sum(g * moves[n]) for n, g in zip(free, gradients, strict=True))
    np.testing.assert_allclose(found, (at(1e-6) - at(-1e-6)) / 2e-6, rtol=1e-5, atol=1e-6)


def flattened(results):
    return (
        [y for part in results for y in flattened(part)] if isinstance(results, (tuple, list)) else [results]
    )


@pytest.mark.parametrize(
    "expression",
    cases("""
        np.fft.fft(v, 0)
        np.fft.fft(v, norm="unit")
        np.fft.rfft(v * 1j)
        np.fft.irfft(v[:1])
        scipy.fft.dct(v, 5)
        scipy.fft.fftn(m, axes=(0, 0))
        la.qr(v)
        la.eig(m)
        la.eigvals(n[:, :4])
        la.lstsq(m, v)
        sl.cholesky(q)
        sl.cholesky(n[:, :4])
        sl.cho_solve(sl.cho_factor(d), n)
        sl.solve(d * 0, m)
        sl.solve(d, v)
        sl.solve_triangular(d * 0, m)
        sl.solve_banded((1, 1), m[:3] * 0, v)
        sl.solve_banded((1, 1), m, v)
        sl.eigh(q, -d)
        sl.expm(m)
        st.gamma.logpdf(m)
        st.norm(s, 1, 2)
        st.dirichlet.logpdf(u, u)
        st.multivariate_normal.logpdf(q, cov=-d)
        scipy.spatial.distance.cdist(m, p)
        scipy.integrate.cumulative_trapezoid(m, initial=1)
        np.quantile(m, v)
        np.quantile(m, 0.5, method="none")
        np.histogram(n)
        np.histogram(m, v)
        np.digitize(m, v)
        np.interp(m, g, v[1:])
        np.cov(m, aweights=v)
        np.choose(i, [m, m])
        np.unravel_index(i, (1, 2))
        np.repeat(v, i[0] - 2)
        np.asarray_chkfinite(n)
        np.geomspace(s * 0, 1)
    """),
)
def test_raises_as_its_library_does(expression):
    function, names = function_of(expression)
    assert not check(function, arguments_for(names, "f8"), LEVELS[-1])


@pytest.mark.parametrize(
    "expression",
    cases("""
        np.histogram(v.astype("f4") * 16 + 1e8, 40), np.histogram_bin_edges(v * 0 + 1e17, 4)
        np.histogram2d(v.astype("f4") * 16 + 1e8, g.astype("f4"), (40, 2))[0]
        np.histogramdd([v * 0 + 1e17], 4)[0]
        np.histogramdd([v + 1e8], 40, [np.float32([1e8 - 16, 1e8 + 16])])[0]
        np.nanmedian((v * 100 + 5e4).astype("f2"))
        np.argmax(m, keepdims=np._NoValue)
        np.setxor1d(v[v > 99], v[v > 99])
        m.flat == m[0, 1], m.flat != m[0, 1], m.flat == m.T.flat
    """),
)
def test_matches_its_library_at_the_limits(expression):
    function, names = function_of(expression)
    assert check(function, arguments_for(names, "f8"), LEVELS[-1]) or "np.histogram(" in expression


NOT_COMPILED = {
    "it takes only lengths or constants, so it runs while tracing": """
        bartlett blackman hamming hanning diag_indices tril_indices triu_indices mask_indices fromfunction
        einsum_path promote_types issubdtype isdtype mintypecode typename
    """,
    "the dtype of its result depends on the values": "real_if_close roots min_scalar_type",
    "it drops the terms of a remainder that are merely near zero": "polydiv",
    "it takes Python's objects, bytes or files": """
        fromiter frompyfunc frombuffer from_dlpack fromfile fromregex fromstring genfromtxt load loadtxt
        save savetxt savez savez_compressed
    """,
    "it gives text": """
        array2string array_repr array_str base_repr binary_repr
        format_float_positional format_float_scientific
    """,
    "it is for dates": "busday_count busday_offset is_busday datetime_as_string datetime_data",
    "it gives a np.matrix": "asmatrix bmat",
    "it asks where an array lies": "isfortran may_share_memory shares_memory nested_iters",
    "it is a deprecated name, which warns": "row_stack in1d trapz",
    "it is about NumPy itself": """
        get_include get_printoptions set_printoptions printoptions getbufsize setbufsize geterr seterr
        geterrcall seterrcall info show_config show_runtime test
    """,
}


def test_every_function_of_numpy_is_compiled_or_has_its_reason():
    megaops.to_static(np.sin)(np.ones(1))  # fills the tables
    missing = {
        name
        for module in (np, np.linalg, np.fft)
        for name in module.__all__
        if callable(function := getattr(module, name))
        and not (inspect.isclass(function) or isinstance(function, np.ufunc))
        if function not in dispatch.FUNCTIONS and function not in dispatch.SUBSTITUTES
    }
    excused = {name for names in NOT_COMPILED.values() for name in names.split() if hasattr(np, name)}
    assert missing == excused
