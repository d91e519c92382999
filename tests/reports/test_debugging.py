"""`disabled`, `debug_nans`, `check` and `check_grad`."""

import contextvars
import threading

import numpy as np
import pytest
from scipy import ndimage

import megaops
from megaops import FallbackWarning, ops, to_static
from tests.support.static import assert_same, same_story
from tests.support.stress import run_script

X = np.array([-1.0, 0.0, 2.0])
pytestmark = pytest.mark.filterwarnings("ignore:.*encountered in")


def test_disabled_runs_the_function_itself_on_this_thread():
    static = to_static(lambda x: {True: x, False: -x}[x.sum() > 0], fallback=False)
    other = to_static(lambda x: x * 2)
    with megaops.disabled():
        assert static(X) is X and static.get_traced_count() == 0
        assert_same(megaops.grad(lambda x: other(x).sum())(X), np.full(3, 2.0))
        thread = threading.Thread(target=contextvars.Context().run, args=[other, X])
        thread.start()
        thread.join()
    assert other.get_traced_count() == 1
    with pytest.raises(megaops.TraceError):
        static(X)


def test_disabled_by_the_environment():
    script = """
        import os
        os.environ["MEGAOPS_DISABLE"] = "1"
        import megaops, numpy as np
        static = megaops.to_static(lambda x: x * 2)
        print(static(np.ones(1)), static.get_traced_count())
    """
    assert run_script(script) == "[2.] 0"


def loss(x):
    y = x * 2
    z = np.log(y + 1)
    return np.sum(z * z)


def test_the_line_that_makes_a_nan():
    static = to_static(loss)
    assert np.isnan(static(X))
    with megaops.debug_nans():
        assert_same(static(X + 2), loss(X + 2))
        with pytest.raises(FloatingPointError, match=r"(?s)log made a NaN.*forward.*z = np.log"):
            static(X)
        assert np.isnan(static(X * np.nan))
        with pytest.raises(FloatingPointError):
            ops.Elemwise("log")(X)
    assert np.isnan(static(X))


def test_a_nan_in_the_backward_pass():
    def function(x):
        length = np.sqrt(x * x)
        return length.sum()

    with megaops.debug_nans(), pytest.raises(FloatingPointError, match=r"(?s)backward.*length = np.sqrt"):
        megaops.grad(function)(X)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.where(x > 0, np.sqrt(x) * 2, 0.0),
        lambda x: np.sqrt(x)[x >= 0].sum(),
        lambda x: np.sqrt(x)[1:],
        lambda x: np.nan_to_num(np.sqrt(x)),
        lambda x: np.nansum(np.sqrt(x)),
        lambda x: np.where(x > 0, np.sqrt(x), np.nan),
        lambda x: x.astype("f4") * (float(x[2]) + 1),
    ],
)
def test_a_nan_that_is_discarded_or_meant(function):
    with megaops.debug_nans():
        assert_same(to_static(function)(X), function(X))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (np.sqrt(x) > 1).sum(),
        lambda x: np.where(x < 1, np.sqrt(x), 0.0),
        lambda x: np.sqrt(x, out=x).shape,
        lambda x: ndimage.generic_filter(x, lambda v: np.log(v[0]), 1),
    ],
)
def test_a_nan_that_matters(function):
    with megaops.debug_nans(), pytest.raises(FloatingPointError):
        to_static(function)(X.copy())


def test_looking_for_nans_repeats_no_effect():
    def function(x, rng):
        x += 1
        print(x.sum())
        return x + rng.random(3)

    with megaops.debug_nans():
        same_story(lambda: (function, X.copy(), np.random.default_rng(0)))


def test_nans_in_a_function_that_fell_back():
    static = to_static(lambda x: {True: np.sqrt(x), False: x}[x.sum() > 0])
    with (
        megaops.debug_nans(),
        pytest.warns(FallbackWarning),
        pytest.raises(FloatingPointError, match="sqrt"),
    ):
        static(X)


class Drifting:
    def __init__(self):
        self.total, self.rng, self.log = np.zeros(3), np.random.default_rng(0), []

    @to_static
    def step(self, x):
        x *= 2
        self.total += x + self.rng.random(3) + np.random.rand()
        self.log.append(self.total.sum())
        return {"total": self.total}


def test_check_passes_and_changes_nothing():
    model, x = Drifting(), X.copy()
    megaops.check(model.step, x)
    megaops.check(loss, x=np.linspace(0, 1, 10_000, dtype="f4"))
    assert_same((model, x), (Drifting(), X))


def test_checks_copy_the_arrays_beside_an_argument_that_cannot_be_copied():
    def shifted(x, xp):
        x += 1
        return xp.sum(x * x)

    x = X.copy()
    megaops.check(shifted, x, np)
    megaops.check_grad(shifted, x, np)
    assert_same(x, X)


class Wrong(ops.PyOpBase):
    """It stands for a fault of the compiler's."""

    def forward(self, x):
        return x + [0, 0, 1e-3] * np.array(not megaops.modes.is_disabled.get())


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: {"y": [Wrong()(x)]}, r"the result\['y'\]\[0\]\[2\] is 2.001, not 2.0 \(1 of 3"),
        (lambda x: np.copyto(x, Wrong()(x)), r"x\[2\] is 2.001"),
        (lambda x: x[(Wrong()(x) * 1e4 - x * 1e4).astype(int)], "raises IndexError.*it returns"),
    ],
)
def test_check_says_what_differs(function, message):
    with pytest.raises(AssertionError, match=message):
        megaops.check(function, X)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_check_grad_passes(dtype):
    x, rng = np.array([0.5, 1.0, 2.0], dtype), np.random.default_rng(0)
    megaops.check_grad(loss, x)
    megaops.check_grad(to_static(loss), x * 1e4)
    megaops.check_grad(
        lambda n, p: [np.tanh(p["w"] @ x) ** n, p["b"] * x],
        2,
        {"w": np.outer(np.arange(20) / 40, x).astype(dtype), "b": 0.0},
        argnums=1,
    )
    megaops.check_grad(lambda a, b: np.sum(rng.normal(a, b) ** 2), x, x, argnums=(0, 1))


@pytest.mark.parametrize(
    ("size", "place"), [(3, r"argument 0\[1\] it is"), (100, "along a random direction")]
)
def test_check_grad_says_what_differs(size, place):
    square = megaops.custom_vjp(lambda x: x * x)
    square.defvjp(lambda x: (x * x, x), lambda x, g: (2.01 * x * g,))
    with pytest.raises(AssertionError, match=place):
        megaops.check_grad(lambda x: square(x).sum(), np.arange(float(size)))
