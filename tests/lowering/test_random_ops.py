"""What the random ops draw, and that no way of running them changes, repeats or skips a draw."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import megaops
from megaops import ops
from tests.support.finite_differences import assert_close, numeric_jacobian
from tests.support.layouts import LAYOUTS
from tests.support.levels import assert_fresh, compile_op, using_threads
from tests.support.random_samples import DRAWS, X

N = 20_000


@pytest.fixture(autouse=True)
def seeded():
    ops.set_global_rng_seed(7)


@pytest.mark.parametrize(("op", "inputs", "reference"), DRAWS, ids=[type(s[0]).__name__ for s in DRAWS])
def test_every_way_of_running_gives_numpys_draws(op, inputs, reference, level):
    ways = [
        (op, inputs),
        *((op, [*map(arrange, inputs)]) for name, arrange in LAYOUTS.items() if name != "zero strides"),
        (compile_op(op, len(inputs), level), inputs),
        (compile_op(op, len(inputs), level, dict(enumerate(inputs))), []),
        (megaops.to_static(lambda *xs: op(*xs), gopt_level=level), inputs),
        (megaops.to_static(lambda: op(*[x.copy() for x in inputs]), gopt_level=level), []),
    ]
    rng = np.random.default_rng(7)
    for function, args in ways * 2:
        found = function(*args)
        found = found if isinstance(found, tuple) else (found,)
        if function is op:
            assert_fresh(found, args)
        for output, expected in zip(found, reference(rng), strict=True):
            assert_allclose(output, expected, rtol=1e-14, strict=True)


def test_draws_are_not_merged_dropped_or_reordered(level):
    def function(x):
        first, _, third = (ops.UniformRNG()((3,)) for _ in range(3))
        return third - x, first + first

    static, rng = megaops.to_static(function, gopt_level=level), np.random.default_rng(7)
    for _ in range(2):
        first, _, third = rng.random((3, 3), "f4")
        assert_array_equal(static(X[0]), (third - X[0], 2 * first))
    assert static.get_traced_count() == 1


def test_draws_do_not_depend_on_the_thread_count(level):
    x, found = np.ones((600, 500), "f4"), []
    for threads in (1, 3):
        with using_threads(threads):
            ops.set_global_rng_seed(1)
            noisy = megaops.to_static(
                lambda x: ops.Dropout(0.5)(x + ops.GaussianRNG()(x.shape))[0], None, level
            )
            found.append(noisy(x))
    rng = np.random.default_rng(1)
    expected = (x + rng.standard_normal(x.shape, "f4")) * 2 * (rng.random(x.shape, "f4") >= 0.5)
    assert_array_equal(found, [expected, expected])


def test_shapes_may_be_open_or_drawn():
    def function(x):
        count = ops.PermutationRNG()(x.shape[0])[0]
        return ops.ShuffleRNG()(x)[0], ops.UniformRNG()(count + 1)

    static, rng = megaops.to_static(function, [megaops.InputSpec([None, 3])]), np.random.default_rng(7)
    for n in (4, 2, 3, 4):
        count = rng.permutation(n)[0]
        shuffled, drawn = static(X[:n])
        assert_array_equal(shuffled, rng.permutation(X[:n]))
        assert_array_equal(drawn, rng.random(count + 1, "f4"))
    assert static.get_traced_count() == 1


@pytest.mark.parametrize(
    ("op", "inputs", "shape", "dtype"),
    [
        (ops.UniformRNG(), [()], (), "f4"),
        (ops.GaussianRNG(dtype="f2"), [(2, 0)], (2, 0), "f2"),
        (ops.GammaRNG(), [2.0, 3], (), "f8"),
        (ops.GammaRNG(), [2, X], X.shape, "f4"),
        (ops.BetaRNG(), [np.float16(2), 1], (), "f2"),
        (ops.PoissonRNG(), [np.float16([3, 0])], (2,), "f2"),
        (ops.PoissonRNG(), [np.int32([3])], (1,), "f4"),
        (ops.PoissonRNG(), [X[:0]], (0, 3), "f4"),
        (ops.PermutationRNG(dtype="u1"), [256], (256,), "u1"),
        (ops.PermutationRNG(dtype="f2"), [0], (0,), "f2"),
        (ops.ShuffleRNG(), [np.ones((0, 2), bool)], (0, 2), "?"),
        (ops.ShuffleRNG(), [np.ones((2, 0), ">c8")], (2, 0), "c8"),
        (ops.Dropout(0.5), [1.5], (), "f8"),
        (ops.Dropout(0.5), [X.astype("f2")], X.shape, "f2"),
    ],
)
def test_scalars_empty_arrays_and_dtypes(op, inputs, shape, dtype):
    for found in (megaops.apply(op, *inputs), megaops.to_static(lambda *xs: megaops.apply(op, *xs))(*inputs)):
        assert (found[0].shape, found[0].dtype) == (shape, dtype)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_continuous_distributions_fit(dtype):
    def full(value):
        return np.full(N, value, dtype)

    for drawn, distribution in [
        (ops.UniformRNG(dtype=dtype)(N), stats.uniform()),
        (ops.GaussianRNG(mean=-2, std=3, dtype=dtype)(N), stats.norm(-2, 3)),
        (ops.GammaRNG()(full(0.5), full(2)), stats.gamma(0.5, scale=2)),
        (ops.GammaRNG()(full(9), 0.25), stats.gamma(9, scale=0.25)),
        (ops.BetaRNG()(full(0.5), full(3)), stats.beta(0.5, 3)),
    ]:
        assert drawn.dtype == dtype
        assert stats.kstest(drawn.astype("f8"), distribution.cdf).pvalue > 1e-3, distribution.dist.name


def test_discrete_distributions_fit():
    for rate in (0.5, 40):
        edges = np.unique([-1, *stats.poisson.ppf(np.linspace(0.05, 0.95, 10), rate), np.inf])
        counts, _ = np.histogram(ops.PoissonRNG()(np.full(N, rate, "f4")), edges + 0.5)
        assert stats.chisquare(counts, N * np.diff(stats.poisson.cdf(edges, rate))).pvalue > 1e-3
    for draw in (lambda: ops.PermutationRNG()(3), lambda: ops.ShuffleRNG()(np.arange(3))[0]):
        orders, counts = np.unique([draw() for _ in range(1200)], axis=0, return_counts=True)
        assert len(orders) == 6 and stats.chisquare(counts).pvalue > 1e-3
    assert stats.binomtest(int(ops.Dropout(0.3)(np.ones(N))[1].sum()), N, 0.7).pvalue > 1e-3


def test_uniform_draws_reach_neither_end():
    drawn = ops.UniformRNG(dtype="f2")(N * 5)
    assert (drawn.min(), drawn.max()) == (2.0**-12, 1 - 2.0**-11)


def test_dropout_zeroes_what_is_not_finite_and_at_0_keeps_everything():
    x = np.tile([np.inf, np.nan], 20)
    y, mask = ops.Dropout(0.5)(x)
    assert 0 < mask.sum() < x.size
    assert_array_equal(y, np.where(mask, x, 0))
    assert_array_equal(ops.Dropout()(X)[0], X)


@pytest.mark.parametrize(
    ("op", "inputs", "error", "text"),
    [
        (ops.UniformRNG(dtype="i4"), [3], TypeError, "dtype must be float16.*not int32"),
        (ops.UniformRNG(dtype=None), [3], TypeError, "not None"),
        (ops.UniformRNG(), [(2, -1)], ValueError, "negative"),
        (ops.UniformRNG(), [(2**40, 2**40)], ValueError, "too big"),
        (ops.GaussianRNG(), [X[0]], TypeError, "must be an integer"),
        (ops.GaussianRNG(std=-1), [3], ValueError, "std must be at least 0 and finite, not -1"),
        (ops.GaussianRNG(mean=np.nan), [3], ValueError, "mean must be finite"),
        (ops.GammaRNG(), [[1, -2.0], 1], ValueError, "shape parameter must be at least 0.*not -2"),
        (ops.GammaRNG(), [X, np.inf], ValueError, "scale must be.*finite, not inf"),
        (ops.GammaRNG(), [X, X.T], ValueError, "broadcast"),
        (ops.BetaRNG(), [0, X], ValueError, "alpha must be above 0"),
        (ops.BetaRNG(), [X, np.nan], ValueError, "beta must be.*not nan"),
        (ops.BetaRNG(), [X, 1j], TypeError, "must be real"),
        (ops.PoissonRNG(), [-X], ValueError, "rate must be at least 0"),
        (ops.PoissonRNG(), [1e19], ValueError, "below 9e"),
        (ops.PermutationRNG(), [-1], ValueError, "negative"),
        (ops.PermutationRNG(), [(2, 3)], ValueError, "one element"),
        (ops.PermutationRNG(dtype=bool), [2], TypeError, "an integer or a float"),
        (ops.PermutationRNG(dtype="i1"), [129], OverflowError, "int8"),
        (ops.PermutationRNG(dtype="f2"), [2050], OverflowError, "float16"),
        (ops.ShuffleRNG(), [np.empty((2**31 + 1, 0))], OverflowError, "int32"),
        (ops.Dropout(1), [X], ValueError, "drop_prob must be at least 0 and below 1, not 1"),
        (ops.Dropout(np.nan), [X], ValueError, "drop_prob"),
        (ops.Dropout(0.5), [np.arange(3)], TypeError, "float array, not int64"),
    ],
)
def test_bad_input_is_refused_and_draws_nothing(op, inputs, error, text):
    with pytest.raises(error, match=f"{type(op).__name__}.*{text}"):
        op(*inputs)
    assert_array_equal(ops.UniformRNG()(3), np.random.default_rng(7).random(3, "f4"))


def loss(x):
    return np.sum(np.sin(ops.Dropout(0.4)(ops.ShuffleRNG()(x * x)[0])[0]) * X)


def reseeded(function):
    def call(*args):
        ops.set_global_rng_seed(7)
        return function(*args)

    return call


@pytest.mark.parametrize("spec", [None, [megaops.InputSpec([None, None], "f8")]])
def test_gradients_match_finite_differences_of_one_draw(spec, level):
    x, gradient = X.astype("f8"), megaops.grad(megaops.to_static(loss, spec, level))
    assert_close(reseeded(gradient)(x), numeric_jacobian(reseeded(loss), [x]))
    assert_close(reseeded(megaops.hessian(loss))(x), numeric_jacobian(reseeded(gradient), [x]))
    assert_close(reseeded(megaops.jvp)(loss, [x], [x])[1], np.sum(reseeded(gradient)(x) * x))


def test_a_gradient_draws_once_for_each_call(level):
    gradient = megaops.grad(megaops.to_static(lambda x: ops.Dropout(0.5)(x)[0].sum(), gopt_level=level))
    for kept in np.random.default_rng(7).random((3, *X.shape), "f4") >= 0.5:
        assert_array_equal(gradient(X), np.float32(2) * kept, strict=True)


def test_a_pullback_reuses_the_draw(level):
    (_, mask), through_dropout = megaops.vjp(compile_op(ops.Dropout(0.5), 1, level), X)
    (_, rows), through_shuffle = megaops.vjp(compile_op(ops.ShuffleRNG(), 1, level), X)
    for _ in range(2):
        assert_array_equal(through_dropout((X, None))[0], 2 * X * mask)
        assert_array_equal(through_shuffle((X, None))[0][rows], X)
    rng = np.random.default_rng(7)
    assert_array_equal(mask, rng.random(X.shape, "f4") >= 0.5)
    assert_array_equal(rows, rng.permutation(4))
    assert_array_equal(ops.UniformRNG()(3), rng.random(3, "f4"))


def test_noise_is_a_constant_to_the_gradient_but_a_parameter_is_refused():
    found = megaops.grad(lambda x: np.sum(x * ops.GaussianRNG()(x.shape)))(X)
    assert_array_equal(found, np.random.default_rng(7).standard_normal(X.shape, "f4"))
    with pytest.raises(TypeError, match=r"cannot differentiate GammaRNG.*rejection sampling"):
        megaops.grad(lambda x: ops.GammaRNG()(x, 1).sum())(X)
