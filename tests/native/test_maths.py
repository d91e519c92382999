"""The maths loops of each instruction set, against references in a wider type."""

import ctypes
import ctypes.util
import platform

import numpy as np
import pytest
import scipy.special

import megaops
from megaops import _native
from megaops.compiler.cpu.inner_loops import elementwise_loop, own_loop
from tests.native.harness import assert_same_bits, call, check_layouts, edge_values, find_loop
from tests.support.levels import ISAS, using_isa
from tests.support.tiers import always_sharing

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

MAX_ULPS = 4
OURS = ["exp.f4", "exp.f8", "tanh.f4", "tanh.f8", "log.f4", "erf.f4"]
ALWAYS = {*OURS, *(f"{name}.{t}" for name in ("erf", "erfc", "erfinv", "erfcinv") for t in ("f4", "f8"))}
FUNCTIONS = """exp exp2 expm1 log log2 log10 log1p sin cos tan tanh sinh cosh arcsin arccos arctan arcsinh
    arccosh arctanh cbrt arctan2 hypot power erf erfc""".split()
LIBM = ctypes.CDLL(ctypes.util.find_library("m"))


class LongDouble(ctypes.c_longdouble):
    """ctypes rounds a c_longdouble result to a Python float, but leaves a subclass alone."""


def wide(name, *inputs):
    """The function in long double."""
    inputs = [x.astype(np.longdouble) for x in inputs]
    if hasattr(np, name):
        return getattr(np, name)(*inputs)
    function = ctypes.CFUNCTYPE(LongDouble, ctypes.c_longdouble)((f"{name}l", LIBM))
    return np.frombuffer(b"".join(bytes(function(float(x))) for x in inputs[0]), np.longdouble)


def arguments(dtype, rng, count):
    """Values of all magnitudes, with many near 1, near multiples of pi / 2 and where exp overflows."""
    info = np.finfo(dtype)
    spread = [rng.uniform(-limit, limit, count) for limit in (1, 5, 30, 1.2 * np.log(float(info.max)))]
    small = 2 ** rng.uniform(-info.nmant - 2, 0, count)
    near = [x * rng.choice([-1, 1], count) for x in (small, 1 / small, 1 + small, 1 - small)]
    turns = np.rint(2 ** rng.uniform(0, 24, count)) * (np.pi / 2)
    anything = np.frombuffer(rng.bytes(count * info.bits // 8), dtype)
    return rng.permutation(np.concatenate([*spread, *near, turns, anything]).astype(dtype))


def errors_in_ulps(actual, exact):
    """Infinite where a NaN, an infinity or the sign of a zero is wrong."""
    rounded = exact.astype(actual.dtype)
    below_max = np.nextafter(np.finfo(actual.dtype).max, 0)
    errors = np.abs(actual - exact) / np.spacing(np.minimum(np.abs(rounded), below_max))
    same = (actual == rounded) & (np.signbit(actual) == np.signbit(rounded))
    same |= np.isnan(actual) & np.isnan(rounded)
    return np.where(
        np.isfinite(rounded) & np.isfinite(actual) & (exact != 0), errors, np.where(same, 0, np.inf)
    )


def assert_accurate(actual, exact, inputs):
    errors = errors_in_ulps(actual, exact)
    worst = errors.argmax()
    assert errors[worst] <= MAX_ULPS, f"{actual[worst]} for {exact[worst]} at {[x[worst] for x in inputs]}"


def check_function(name, dtype, loops):
    rng = np.random.default_rng(8)
    edges = np.meshgrid(*[edge_values(dtype)] * (getattr(np, name).nin if hasattr(np, name) else 1))
    inputs = [np.append(x, arguments(dtype, rng, 1500)) for x in edges]
    exact = wide(name, *inputs)
    for loop in loops:
        assert_accurate(call(loop, inputs, np.empty_like(inputs[0])), exact, inputs)

        # An element's bits depend neither on its place nor on its neighbours.
        def backwards(*operands, loop=loop):
            padded = [np.append(x[::-1], np.full(64, 0.75, dtype)) for x in operands]
            return call(loop, padded, np.empty_like(padded[0]))[: len(operands[0])][::-1].copy()

        check_layouts(loop, inputs, backwards)
        order = np.argsort(np.abs(inputs[0]))
        in_order = call(loop, [x[order] for x in inputs], np.empty_like(inputs[0]))
        assert_same_bits(in_order, backwards(*inputs)[order])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_accuracy_and_layouts(name, dtype):
    loops = [loop for isa in ISAS if (loop := find_loop(f"{name}.{dtype}", isa))]
    if not loops:
        pytest.skip("NumPy's loop serves here")
    check_function(name, dtype, loops)


def use_libmvec(wanted):
    own_loop.cache_clear()
    elementwise_loop.cache_clear()
    return _native.use_libmvec(wanted)


@pytest.fixture
def without_libmvec():
    assert use_libmvec(False) is False
    yield
    use_libmvec(True)


@pytest.mark.parametrize("isa", ISAS)
def test_what_remains_without_libmvec(without_libmvec, isa):
    names = [f"{name}.{dtype}" for name in [*FUNCTIONS, "erfinv", "erfcinv"] for dtype in ("f4", "f8")]
    assert {name for name in [*names, "exp.c8", "exp.c16"] if find_loop(name, isa)} == ALWAYS


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_programs_take_numpys_loops_without_libmvec(without_libmvec, dtype, level):
    ufuncs = [getattr(np, name) for name in FUNCTIONS if f"{name}.{dtype}" not in ALWAYS]

    def each_function(x, y):
        return [ufunc(*(x * 2, y)[: ufunc.nin]) + y for ufunc in ufuncs]

    x, y = np.random.default_rng(0).uniform(0.1, 0.9, (2, 1001)).astype(dtype)
    found = megaops.to_static(each_function, gopt_level=level)(x, y)
    for ufunc, actual, expected in zip(ufuncs, found, each_function(x, y), strict=True):
        assert_same_bits(actual, expected, ufunc.__name__)


@pytest.mark.parametrize("name", ["erf.f8", "erfc.f4", "erfc.f8"])
def test_scalar_error_functions(without_libmvec, name):
    check_function(*name.split("."), [find_loop(name, "baseline")])


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("name", ["tanh.f4", "tanh.f8", "erf.f4"])
def test_sigmoids_reach_one_and_never_pass_it(isa, name):
    x = np.linspace(2, 25, 100_000, dtype=name[-2:])
    out = call(find_loop(name, isa), [x], np.empty_like(x))
    assert out.max() == out[-1] == 1


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("name", ["erfinv", "erfcinv"])
def test_inverse_error_functions(name, dtype):
    loop = find_loop(f"{name}.{dtype}", "baseline")
    low, high, sign = (-1, 1, 1) if name == "erfinv" else (0, 2, -1)
    y = np.append(arguments(dtype, np.random.default_rng(9), 3000), edge_values(dtype))
    y = np.append(y, 2 - y[:3000])
    y = y[(y > low) & (y < high) & (y != low + 1)]
    x = call(loop, [y], np.empty_like(y))

    # One step of Newton's method in long double. Each form keeps the residual's digits in its range.
    target, root = y.astype(np.longdouble), x.astype(np.longdouble)
    if name == "erfinv":
        centre, tail = target, 1 - np.abs(target)
    else:
        centre, tail = 1 - target, np.minimum(target, 2 - target)
    residual = np.where(tail > 0.5, wide("erf", x) - centre, np.sign(centre) * (tail - wide("erfc", abs(x))))
    assert_accurate(x, root - residual * np.exp(root * root) * np.sqrt(np.pi) / 2, [y])

    ends = np.array([low, high, low + 1, low - 0.5, high + 0.5, np.inf, -np.inf, np.nan], dtype)
    expected = np.array([-sign * np.inf, sign * np.inf, 0, *[np.nan] * 5], dtype)
    assert_same_bits(call(loop, [ends], np.empty_like(ends)), expected)


def exact_cases(dtype):
    whole = np.arange(1, 60, dtype=dtype)
    bases, exponents = np.meshgrid(np.arange(-10, 11, dtype=dtype), np.arange(8, dtype=dtype))
    decades = np.arange(-30, 31)
    yield np.cbrt, [np.array([27, -8, 0.125, 1000, 64] * 4, dtype)], [3, -2, 0.5, 10, 4] * 4
    yield np.log10, [np.array([float(f"1e{n}") for n in decades], dtype)], decades
    yield np.log2, [np.ldexp(whole * 0 + 1, whole.astype(int) - 30)], whole - 30
    yield np.exp2, [whole], np.ldexp(whole * 0 + 1, whole.astype(int))
    yield np.power, [bases, exponents], bases.astype(int) ** exponents.astype(int)
    yield np.hypot, [3 * whole, 4 * whole], 5 * whole
    yield np.arctan2, [whole * 0, -whole], np.full_like(whole, np.pi)


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_exact_results_are_exact(isa, dtype):
    for function, args, expected in exact_cases(dtype):
        with using_isa(isa):
            found = megaops.ops.Ufunc(function)(*args)
        # Where NumPy's loop serves, its answer is the one to give. On Arm, it misses the cube root of 27.
        wanted = expected if find_loop(f"{function.__name__}.{dtype}", isa) else function(*args)
        np.testing.assert_array_equal(found, wanted, function.__name__)


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_sine_and_cosine_stay_within_one(isa, dtype):
    near = np.geomspace(1e-10, 1e-2, 100_000)
    with using_isa(isa):
        for function, peak in (np.sin, np.pi / 2), (np.cos, 0), (np.cos, np.pi):
            assert abs(megaops.ops.Ufunc(function)((peak - near).astype(dtype))).max() == 1


def test_workers_follow_the_callers_rounding():
    upward = {"x86_64": 0x800}.get(platform.machine(), 0x400000)
    x, add = np.ones(1 << 22), megaops.to_static(lambda x: x + 1e-30)
    with always_sharing():
        assert (add(x) == 1).all()
        assert LIBM.fesetround(upward) == 0
        try:
            rounded_up = add(x)
        finally:
            LIBM.fesetround(0)
        assert (rounded_up > 1).all() and (add(x) == 1).all()


def test_scipy_is_not_blamed_for_earlier_flags():
    def squashed(x):
        total = 0.0
        for value in x:
            total += scipy.special.expit(np.where(value > 0, np.sqrt(value), 0.0))
        return total, scipy.special.expit(np.where(x > 0, np.sqrt(x), 0.0))

    with scipy.special.errstate(all="raise"):
        total, each = megaops.to_static(squashed)(np.full(50, -1.0))
    assert total == 25 and (each == 0.5).all()


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("dtype", ["c8", "c16"])
@pytest.mark.parametrize("function", [np.exp, np.sign])
def test_functions_of_complex_numbers(isa, dtype, function):
    real = np.finfo(dtype)
    parts = np.concatenate(
        [edge_values(real.dtype), [709.9, -720, 88.9], np.random.default_rng(0).normal(0, 9, 99)]
    )
    z = np.stack(np.meshgrid(parts, parts), -1).astype(real.dtype).view(dtype).ravel()
    with using_isa(isa):
        op = megaops.ops.Ufunc(function)
        found, expected = op(z), function(z.astype("c16")).astype(dtype)
        assert_same_bits(op(z[::-3]).view(real.dtype), found[::-3].copy().view(real.dtype))
    tolerance = MAX_ULPS * real.eps
    np.testing.assert_allclose(
        found.view(real.dtype), expected.view(real.dtype), tolerance, tolerance * real.tiny
    )
