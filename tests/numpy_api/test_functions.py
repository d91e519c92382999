"""Traced arithmetic against NumPy: reductions, ordering, elementwise functions, products and ufuncs.

A case is an expression over the arrays of `arrays_in`. It runs once on real arrays, and what happens there,
value or error, is what the traced function must do.
"""

import inspect

import numpy as np
import pytest

import megaops
from tests.support.expressions import DTYPES, ORDERS, arrays_in, assert_same, cases, check, function_of
from tests.support.levels import LEVELS
from tests.support.static import called_in
from tools import generate_function_table

REDUCTIONS = [
    *cases(
        "np.F(x), np.F(n, 1), np.F(x, axis=(0, -1), keepdims=True), np.F(s), np.F(m, ())",
        *"sum prod max min amax amin any all mean var std ptp count_nonzero median average".split(),
        *"nansum nanprod nanmax nanmin nanmean nanvar nanstd".split(),
    ),
    *cases("x.F(-2), m.T.F(keepdims=True), np.F(k)", *"sum prod max min any all mean var std".split()),
    *cases("np.F(e, 0), np.F(e, 1)", *"sum prod any all mean var nanmean median".split()),
    *cases(
        "np.F(n, 1, where=w), np.F(x, where=w[0])", *"sum prod any all mean var nansum nanmean nanstd".split()
    ),
    *cases(
        "np.F(m, 0, initial=1), np.F(e, 0, initial=k), np.F(m, where=w, initial=s)",
        "sum",
        "prod",
        "max",
        "min",
    ),
    *cases("np.F(m, 0, dtype=np.complex128), np.F(m, 0, out=v)", "sum", "mean"),
    *cases("np.F(n, 0, ddof=1), np.F(m, correction=k), np.F(v, ddof=7)", "var", "std", "nanvar", "nanstd"),
    *cases(
        "np.F(x), np.F(n, 0), np.F(x, -1), np.F(x, 1), np.F(p, 0), np.F(s), np.F(e, 0), np.F(m, 1, 'c16')",
        *"cumsum cumprod nancumsum nancumprod".split(),
    ),
    *cases(
        "np.F.reduce(m), np.F.reduce(m[:1]), np.F.reduce(v, initial=1)\n"
        "np.F.accumulate(m), np.F.accumulate(m, 1)",
        *"add subtract divide maximum fmin logical_xor bitwise_and hypot gcd logaddexp".split(),
    ),
    *cases("""
        np.sum(big, 1), np.max(big, 1), np.mean(big), np.cumsum(big > 0, 0), big.T.cumprod(0)[:3]
        np.var(m, 1, mean=np.mean(m, 1, keepdims=True))
        np.average(x, (2, 1), 1 + abs(m.T), True), np.average(m, weights=w, keepdims=True)
        np.average(m, 0, None, True), np.trapezoid(x, m * 1.0)
        np.add.outer(m, v), np.multiply.outer(k, v), np.less.outer(v, [0, 1]), m.cumsum(0, out=n)
        np.diff(x), np.diff(m, 2, 0), np.diff(v, 7), np.diff(m, prepend=0, append=m), np.diff(v, 0)
        np.ediff1d(m), np.ediff1d(v, to_end=v[:2], to_begin=s)
        np.gradient(m), np.gradient(v, k), np.gradient(x, 0.5, 2, axis=(0, 2), edge_order=2)
        np.trapezoid(m), np.trapezoid(m, dx=k, axis=0), np.trapezoid(m.T, v * 1.0, axis=0)
        [np.linalg.norm(m, order, 1) for order in (None, 0, 1, 2, 3, -1.5, np.inf, -np.inf)]
        [np.linalg.norm(x, order, (2, 0), True) for order in (None, "fro", 1, -1, np.inf, -np.inf)]
        np.linalg.norm(x), np.linalg.vector_norm(x, axis=(0, 1), ord=1), np.linalg.matrix_norm(x)
    """),
]
if hasattr(np, "cumulative_sum"):
    REDUCTIONS += cases("np.F(v), np.F(m, axis=1, include_initial=True)", "cumulative_sum", "cumulative_prod")

ORDERING = [
    *cases(
        "np.F(x), np.F(n, 0), np.F(x, 1, keepdims=True), np.F(m, keepdims=True)\n"
        "np.F(s), np.F(e, 1), np.F(big, 0)",
        *"argmax argmin nanargmax nanargmin".split(),
    ),
    *cases("""
        x.argmax(-1), x[..., ::-1].argmin(-1)
        np.sort(x), np.sort(n, 0), np.sort(n, None), np.sort(x, 1, stable=True), np.sort(e), np.sort(big, 0)
        np.argsort(n, stable=True), x.argsort(0, "stable"), np.argsort(big, None, stable=True), np.argsort(s)
        np.argsort(big, 0, stable=True), np.sort(big), np.median(big, 1)
        m.sort(0), x[1].sort()
    """),
]

ELEMENTWISE = cases("""
    np.where(w, m, 0), np.where(m, k, 1.5), np.where(w, v, np.float32(1)), np.where([True] * 5, v, [1] * 5)
    np.where(w)
    np.select([w, m == 0], [m, v], False), np.select([w], [k], 0.5), np.select([w, w[0]], [True, v], s)
    np.clip(m, 0, 1), np.clip(m, v, None), m.clip(max=k), np.clip(m, 0.5, 2), np.clip(k, v, 1)
    m.clip(v, s, out=n), np.isclose(m, k), np.isclose(k, m)
    np.round(n), np.around(m, 0), s.round()
    np.round(n, 1), m.round(-1), np.round(m, k)
    np.real(n), n.imag, s.real, np.imag(s), n.conj(), m.conjugate(), np.angle(m), np.angle(m, deg=True)
    np.copyto(n.real, m.real), np.copyto(x.real[0], 1, casting="unsafe")
    np.nan_to_num(n), np.nan_to_num(n, nan=k, posinf=9, neginf=-9), np.nan_to_num(s)
    np.nan_to_num(n, copy=False)
    np.isclose(n, n), np.isclose(n, n, equal_nan=True), np.isclose(m, v, 0.5, 1)
    np.allclose(m, m), np.allclose(n, n)
    np.array_equal(m, m), np.array_equal(m, v), np.array_equal(n, n, True)
    np.isposinf(n), np.isneginf(n)
    np.fix(m)
    np.sinc(m), np.sinc(k), np.sinc(np.float32(0) * v)
    np.polyval(v, m), np.polyval([1, 2, 3], v), np.polyval(v, k)
""")

PRODUCTS = cases("""
    m @ p, x @ v, v @ p, v @ v, x @ p, q @ x, np.matmul(m, [1.0] * 5), np.linalg.matmul(w, p), e.T @ e
    np.matmul(q, m, out=n), np.matmul(m, p, dtype="c16")
    np.dot(m, p), v.dot(v), np.dot(q, x), np.dot(q[0], x), np.dot(x, v), np.dot(k, m), np.dot(s, s)
    np.vdot(m, m), np.inner(x, m), np.inner(v, v), np.inner(k, v), np.outer(m, v), np.linalg.outer(v, v)
    np.vecdot(x, v), np.vecdot(m, q[:, :1], axis=0), np.linalg.vecdot(m, m), np.vecdot(m, m, keepdims=True)
    np.kron(m, p), np.kron(v, m), np.kron(k, v)
    np.cross(p, p[0]), np.cross(p.T, p[::-1], axisa=0, axisc=0), np.linalg.cross(x, x[::-1], axis=0)
    np.tensordot(x, m), np.tensordot(x, p, 1), np.tensordot(v, m, 0), np.tensordot(x, x, ((2, 0), (2, 0)))
    np.tensordot(m, m), np.linalg.tensordot(x, q, axes=(1, 0))
    [np.linalg.matrix_power(q, power) for power in (0, 1, 2, 5)]
    np.linalg.multi_dot([q, m, p]), np.linalg.multi_dot([v, p, p.T, v]), np.linalg.multi_dot([m, p])
    np.einsum("ij,jk->ik", m, p), np.einsum("ij,jk", m, p), np.einsum("ba,Ab", p, m), np.einsum("i,i", v, v)
    np.einsum("ii", q), np.einsum("ii->i", q), np.einsum("ijk->kj", x), np.einsum("ji", m), np.einsum("", s)
    np.einsum("...j,j", x, v), np.einsum("...i,...i->...", x, m), np.einsum("i...->...", x)
    np.einsum(",i", k, v), np.einsum("ij,ij->i", m, m, dtype="c16")
    np.einsum("bij,bkj->bik", x, x), np.einsum("ijk,jl->li", x, q), np.einsum("i,j->ji", v, q[0])
    np.einsum("ij,jk,kl,l->i", q, m, p, p[0], optimize=True), np.einsum("ii,ij,ij->j", q, m, m)
    np.einsum(x, [..., 0], p, [0, 27], [27, ...]), np.einsum(m, [1, 0])
    np.einsum("ij,jk->ik", m[:, [0]], p), np.einsum("ij,ij->ij", m[:1], m), np.einsum("ij,ik", e, e)
    np.einsum("ij->j", m, out=v), np.copyto(np.einsum("ij->ji", n)[0], q[0])
""")
if hasattr(np, "matvec"):
    PRODUCTS.append("np.matvec(x, v), np.vecmat(q[0], x)")

CASES = [*REDUCTIONS, *ORDERING, *ELEMENTWISE, *PRODUCTS]


@pytest.mark.parametrize("expression", CASES)
def test_matches_numpy(expression):
    function, names = function_of(expression)
    ran = []
    for turn, dtype in enumerate(DTYPES, len(expression)):
        try:
            ran.append(
                check(
                    function,
                    [arrays_in(dtype)[name] for name in names],
                    LEVELS[turn % len(LEVELS)],
                    layout=ORDERS[turn % len(ORDERS)],
                )
            )
        except BaseException as error:
            raise AssertionError(f"with dtype {dtype}") from error
    assert any(ran)


@pytest.mark.parametrize("expression", CASES)
def test_matches_numpy_with_open_lengths(expression):
    function, names = function_of(expression.replace("np.polyval(v,", "np.polyval(v[[0, 1]],"))
    arguments = [
        arrays_in("i8" if "gcd" in expression or "bitwise" in expression else "f8")[name] for name in names
    ]
    spec = [megaops.InputSpec([None] * x.ndim, x.dtype) for x in arguments if isinstance(x, np.ndarray)]
    assert check(function, arguments, LEVELS[-1], spec)


BAD_CALLS = cases("""
    np.max(e, 0)
    np.max(m, where=w)
    np.sum(m, 2)
    np.sum(m, (0, 0))
    np.sum(v, where=w)
    np.sum(m, where=m)
    np.sum(m, 0, out=n)
    np.mean(s, 0)
    np.var(m, ddof=1, correction=1)
    np.nanmean(m, dtype=int)
    np.subtract.reduce(m, None)
    np.subtract.reduce(e)
    np.add.accumulate(s)
    np.argmax(e, 0)
    np.nanargmax(n[:1], 0)
    np.sort(s)
    np.sort(v, kind="bubble")
    np.average(m, weights=0 * m)
    np.average(m, weights=v)
    np.diff(s)
    np.gradient(v[:1])
    np.linalg.norm(v, "fro")
    np.linalg.norm(x, 1)
    np.where(w, m)
    np.select([m], [m])
    m @ m
    m @ s
    np.dot(m, m)
    np.vecdot(m, v[:1])
    np.tensordot(m, m.T)
    np.cross(m, m)
    np.linalg.matrix_power(m, 1)
    np.einsum("ii", m)
    np.einsum("ij,jk", m, m)
    np.einsum("ij->k", m)
    np.einsum("i", m)
    np.einsum("...j->j", m)
    np.einsum("i,i", v, v, dtype="f4")
""")


@pytest.mark.parametrize("expression", BAD_CALLS)
def test_raises_as_numpy_does(expression):
    function, names = function_of(expression)
    arguments = [arrays_in("f8")[name] for name in names]
    assert not check(function, arguments, LEVELS[-1])


@pytest.mark.parametrize(
    "expression",
    ["np.max(e, 0)", "np.tensordot(m, m.T)", "np.cross(m, m)", "np.einsum('ii', m)"],
)
def test_checks_open_lengths_in_the_call(expression):
    function, (name,) = function_of(expression)
    x = arrays_in("f8")[name]
    assert not check(function, [x], LEVELS[-1], [megaops.InputSpec([None] * x.ndim, x.dtype)])


@pytest.mark.parametrize(
    "expression",
    [
        "np.searchsorted(v, v * 1j)",
        "np.subtract.reduce(m, where=w, initial=0)",
        "np.matmul(q, q, axes=[(1, 0)] * 3)",
    ],
)
def test_what_is_not_implemented_is_left_to_numpy(expression):
    function, names = function_of(expression)
    static, args = megaops.to_static(function), [arrays_in("f8")[name] for name in names]
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(static(*args), function(*args), strict=True)
    assert len(called_in(static, *args)) == 1


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_cumsum_has_numpys_bits(dtype, axis):
    x = np.random.default_rng(1).normal(size=(300, 700)).astype(dtype)
    np.testing.assert_array_equal(megaops.to_static(lambda x: np.cumsum(x, axis))(x), np.cumsum(x, axis))


@pytest.mark.parametrize("dtype", ["?", "u1", "i4", "i8"])
@pytest.mark.parametrize("name", ["add", "multiply", "maximum", "fmin", "bitwise_xor", "logical_or"])
def test_folds_and_scans_of_many_tiles(name, dtype):
    ufunc, x = getattr(np, name), np.random.default_rng(1).integers(-99, 99, (300, 1000)).astype(dtype)

    def folds(x):
        methods = (ufunc.reduce, ufunc.accumulate)
        return [method(y, axis, y.dtype) for method in methods for y in (x, x.T[::-1]) for axis in (0, 1)]

    assert check(folds, [x if name != "logical_or" else x > 97], LEVELS[-1])


def test_gradient_refuses_an_open_length_that_is_too_short():
    gradient = megaops.to_static(lambda x: np.gradient(x), input_spec=[megaops.InputSpec([None], "f8")])
    with pytest.raises(IndexError):
        gradient(np.ones(1))


def test_clips_integers_to_python_ints_that_they_cannot_hold():
    x, clip = np.array([0, 100, 255], "u1"), megaops.to_static(lambda x, low, high: np.clip(x, low, high))
    assert_same(clip(x, -5, 300), x)
    assert_same(clip(x, 5, 200), np.array([5, 100, 200], "u1"))


def test_writing_one_part_of_a_complex_array_keeps_the_bits_of_both():
    special = np.array([0.0, -0.0, 1.5, -1.5, np.inf, -np.inf, np.nan])
    z = np.zeros((7, 7), complex)
    z.real = special[:, None]
    expected = z.copy()
    expected.imag = special
    megaops.to_static(lambda z, values: np.copyto(z.imag, values))(z, special)
    np.testing.assert_array_equal(z.view(float), expected.view(float))
    zeros = expected.view(float) == 0
    np.testing.assert_array_equal(np.signbit(z.view(float))[zeros], np.signbit(expected.view(float))[zeros])


def ufuncs_of(module):
    found = {value for _, value in inspect.getmembers(module, lambda value: isinstance(value, np.ufunc))}
    return sorted((ufunc for ufunc in found if ufunc.signature is None), key=lambda ufunc: ufunc.__name__)


def check_ufunc(ufunc):
    """Runs the loop with the most float64 inputs, among those on plain numbers."""
    loops = [types.partition("->")[0] for types in ufunc.types if not set(types) & set("OMmgG")]
    codes = max(loops, key=lambda codes: (codes.count("d"), codes.count("l")))
    values = np.random.default_rng(2).uniform(0.1, 3, (ufunc.nin, 6))
    arguments = [row.astype(code) for row, code in zip(values, codes, strict=True)]
    assert check(lambda *args: ufunc(*args), arguments, LEVELS[-1]), ufunc


@pytest.mark.parametrize("ufunc", [f for f in ufuncs_of(np) if f is not np.isnat], ids=lambda f: f.__name__)
def test_numpy_ufunc(ufunc):
    check_ufunc(ufunc)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:floating point number truncated")
def test_scipy_ufuncs():
    for ufunc in ufuncs_of(pytest.importorskip("scipy.special")):
        check_ufunc(ufunc)


@pytest.mark.parametrize(
    "expression",
    cases("""
        np.add(m, v, out=n), np.negative(s, v), np.multiply(x, k, x)
        np.add(m, 1, out=n, where=w), np.sqrt(abs(v), out=m, where=w[0], casting="unsafe")
        np.add(m, v, dtype="f4"), np.multiply(k, m, dtype="c8"), np.add(m, 0.5, dtype="i4", casting="unsafe")
        np.divmod(m, 2, out=(n, None)), np.modf(m, out=(m, n), where=w)
    """),
)
def test_ufunc_options(expression):
    function, names = function_of(expression)
    ran = [
        check(function, [arrays_in(dtype)[name] for name in names], level)
        for dtype in ("i1", "f4", "f8")
        for level in LEVELS
    ]
    assert any(ran)


def test_the_table_of_functions_is_current():
    assert generate_function_table.PAGE.read_text() == generate_function_table.render(), (
        "run python -m tools.generate_function_table"
    )
