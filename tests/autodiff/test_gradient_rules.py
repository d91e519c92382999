"""Holds every gradient rule to finite differences, to second order, and pins the choices made at kinks."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import megaops
from megaops import _opdef as ops
from megaops.autodiff._generated_rules import RULES
from megaops.autodiff.rules import find_rule
from megaops.lowering import rule_for
from tests.support.gradient_samples import ELEMENTWISE, NUMPY_UFUNCS, STRUCTURAL, name_of
from tests.support.pitfalls import CASES
from tools import op_schema
from tools.backward_schema import load_schemas

STEP = 1e-6


def inner(xs, ys):
    return sum(np.sum(np.real(np.conj(x) * y)) for x, y in zip(xs, ys, strict=True))


def without_phases(u, s, vh):
    return [s, abs(u) ** 2, abs(vh) ** 2, u[..., 1:2] * vh[..., 1:2, :]]


def check_to_second_order(sample, open_lengths=False):
    """The weights of the results are variables too, since forward mode differentiates in them."""
    op, inputs = sample
    free = [i for i, x in enumerate(inputs) if isinstance(x, np.ndarray) and x.dtype.kind in "fc"]

    def results(xs):
        operands = [xs[free.index(i)] if i in free else x for i, x in enumerate(inputs)]
        found = [y for y in megaops.apply(op, *operands) if y.dtype.kind in "fc"]
        return without_phases(*found) if type(op) is ops.SVD and found[0].dtype.kind == "c" else found

    def slope(xs, weights, direction):
        return inner(megaops.grad(lambda xs: inner(results(xs), weights))(xs), direction)

    def random_like(arrays):
        parts = [rng.normal(size=(2, *x.shape)) for x in arrays]
        return [
            np.asarray(a + 1j * b if x.dtype.kind == "c" else a)
            for x, (a, b) in zip(arrays, parts, strict=True)
        ]

    def moved(arrays, direction, step):
        return [np.asarray(x + step * d) for x, d in zip(arrays, direction, strict=True)]

    rng = np.random.default_rng(0)
    xs = [inputs[i] for i in free]
    weights = random_like(results(xs))
    specs = [
        [megaops.InputSpec([n if n == 1 else None for n in x.shape], x.dtype) for x in arrays]
        for arrays in (xs, weights, xs)
    ]
    derivatives = megaops.value_and_grad(megaops.to_static(slope, specs if open_lengths else None), (0, 1))
    for _ in range(2):
        v, dx, dw = random_like(xs), random_like(xs), random_like(weights)
        first, (by_xs, by_weights) = derivatives(xs, weights, v)
        ahead, behind = (inner(results(moved(xs, v, h)), weights) for h in (STEP, -STEP))
        assert_allclose(first, (ahead - behind) / (2 * STEP), rtol=1e-6, atol=1e-6, equal_nan=False)
        ahead, behind = (derivatives(moved(xs, dx, h), moved(weights, dw, h), v)[0] for h in (STEP, -STEP))
        second = inner(by_xs, dx) + inner(by_weights, dw)
        assert_allclose(second, (ahead - behind) / (2 * STEP), rtol=1e-6, atol=1e-6, equal_nan=False)


@pytest.mark.parametrize("sample", ELEMENTWISE + STRUCTURAL, ids=name_of)
def test_rule_matches_finite_differences(sample):
    check_to_second_order(sample)


def made_complex(sample):
    """None unless the op takes it."""
    rng = np.random.default_rng(1)
    inputs = [
        np.asarray(x + 1j * rng.uniform(0.05, 0.3, x.shape))
        if isinstance(x, np.ndarray) and x.dtype.kind == "f"
        else x
        for x in sample.inputs
    ]
    try:
        megaops.apply(sample.op, *inputs)
    except TypeError:
        return None
    return sample._replace(inputs=inputs) if any(map(np.iscomplexobj, inputs)) else None


# Their second derivatives need digamma's, which SciPy has only for real numbers.
FIRST_ORDER_ONLY = ("Ufunc-gamma", "Ufunc-rgamma", "Ufunc-loggamma")
COMPLEX = [s for s in map(made_complex, ELEMENTWISE + STRUCTURAL) if s and name_of(s) != "Ufunc-psi"]


@pytest.mark.parametrize("sample", COMPLEX, ids=name_of)
def test_rule_on_complex_values(sample):
    if name_of(sample) in FIRST_ORDER_ONLY:
        megaops.check_grad(sample.op, *sample.inputs)
    else:
        check_to_second_order(sample)


def one_of_each(samples):
    return list({name_of(sample): sample for sample in reversed(samples)}.values())


# With an open length, these record a step for each doubling that it might have, so one stands for all.
LONG = ("Scan-subtract", "Scan-divide", "Scan-maximum", "Scan-logaddexp")


@pytest.mark.parametrize(
    "sample",
    [s for s in one_of_each(STRUCTURAL) if name_of(s) not in LONG]
    + [s for s in STRUCTURAL if type(s.op) is ops.MatrixMul][3::5]
    + [s for s in one_of_each(ELEMENTWISE) if name_of(s) in ("Ufunc-divide", "Ufunc-power", "Elemwise-CLIP")],
    ids=name_of,
)
def test_rule_with_open_lengths(sample):
    check_to_second_order(sample, open_lengths=True)


def test_everything_has_a_rule_or_a_reason():
    names = {op.name for op in op_schema.load_schema().ops}
    compound = {target.op for entry in load_schemas() if entry.kind == "compound" for target in entry.targets}
    assert all(rule_for(getattr(ops, name)()).expand for name in compound)
    names -= compound
    assert names - set(RULES) == {"PythonArithmetic"}
    assert {ufunc.__name__ for ufunc in NUMPY_UFUNCS} <= set(RULES["Ufunc"])
    for name in ("Elemwise", "Reduce"):
        assert set(getattr(ops, name).Mode.__members__) == set(RULES[name])
    for name in names - {"Ufunc", "PythonArithmetic", "Elemwise", "Reduce"}:
        assert None in RULES[name]


def test_every_rule_has_a_sample():
    rules = {rule for variants in RULES.values() for rule in variants.values() if callable(rule)}
    checked = {find_rule(sample.op) for sample in ELEMENTWISE + STRUCTURAL}
    # Finite differences need the same draw twice, so test_random_ops.py checks these two.
    checked |= {find_rule(ops.Dropout()), find_rule(ops.ShuffleRNG())}
    assert rules - checked == {
        find_rule(ops.StopGradient()),
        find_rule(ops.Unread()),
        find_rule(ops.FillLike()),
    }


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.grad])
def test_pitfall(name, level):
    case = CASES[name]
    function = megaops.to_static(case.fn, gopt_level=level)
    gradients = megaops.grad(function, tuple(range(len(case.args))))(*case.args)
    for found, expected in zip(gradients, case.grad, strict=True):
        assert_allclose(found, expected, rtol=case.rtol, strict=True)


def highest_at(x):
    y = x[:2].copy()
    np.maximum.at(y, [0, 0, 1], x[2:])
    return y


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (np.abs, [-2, 0, 3], [-1, 0, 1]),
        (lambda x: np.hypot(x, 0), [-2, 0], [-1, 0]),
        (lambda x: np.clip(x, 0, 1), [-1, 0, 0.5, 1, 2], [0, 0.5, 1, 0.5, 0]),
        (lambda x: ops.Elemwise("clip")(x, 0, 1), [-1, 0, 0.5, 1, 2], [0, 0.5, 1, 0.5, 0]),
        (ops.Elemwise("relu"), [-1, 0, 1], [0, 0, 1]),
        (lambda x: np.fmax(x, x[::-1]), [np.nan, 1, 2], [0, 1, 2]),
        (np.fmax.accumulate, [1, 3, np.nan, 2, 4], [1, 3, 0, 0, 1]),
        (np.nanmin, [1, np.nan, 1], [0.5, 0, 0.5]),
        (ops.Reduce("max", data_type="FLOAT_O16xC32"), [0.1, 0.100001], [0, 1]),
        (highest_at, [5, 1, 5, 5, 2], [1 / 3, 0, 1 / 3, 1 / 3, 1]),
        (lambda x: 0.0**x, [0.5, 2], [0, 0]),
        (lambda x: np.logaddexp(x, -np.inf), [-np.inf, 0, np.inf], [0.5, 1, 1]),
        (lambda x: special.xlogy(0, x), [0, 2], [0, 0]),
        (lambda x: np.fmod(1.0, x), [0.1], [-9]),
        (np.expm1, [-50], [np.exp(-50)]),
        (np.cumprod, [2, 0, 3, 0], [1, 8, 0, 0]),
        (lambda x: np.maximum(np.sqrt(x), 1), [0, 4], [np.nan, 0.25]),
        (lambda x: np.split(x, 2)[1] + ops.Split(0, 2)(x)[0], [1, 2], [1, 1]),
        (lambda x: np.modf(x)[1] + np.divmod(7.5, x)[0], [2], [0]),
        (lambda x: ops.LayerNorm(True, 1e-5, 1, 2)(x, x, x)[1], [1, 3], [0.5, 0.5]),
        (lambda x: np.prod(x) + ops.Reduce("mean")(x) + np.sum(np.cumprod(x)), [], []),
    ],
)
def test_gradient_at_an_awkward_point(function, x, expected):
    assert_allclose(megaops.grad(lambda x: np.sum(function(x)))(np.array(x, float)), expected, rtol=1e-14)


def test_third_derivative_of_a_product_of_zeros():
    def along(function, i):
        return lambda x: megaops.grad(function)(x)[i]

    for product in (np.prod, lambda x: np.cumprod(x)[-1]):
        assert_array_equal(megaops.grad(along(along(product, 0), 3))(np.array([0, 5.0, 0, 0])), [0, 0, 5, 0])


def test_half_precision_counts_do_not_overflow():
    x = np.ones(2**17, np.float16)
    for function in (np.max, ops.Reduce("mean")):
        assert_array_equal(megaops.grad(function)(x), np.full_like(x, 2.0**-17), strict=True)


def test_python_numbers_follow_the_rules_of_ufuncs():
    def function(a, x):
        return np.sum((a**2 / (1 + a) + abs(a)) * x**a)

    by_a, by_x = megaops.grad(function, (0, 1))(1.0, np.ones(2, np.float32))
    assert by_a == pytest.approx(3.5)
    assert_array_equal(by_x, np.full(2, 1.5, np.float32), strict=True)
    # The backward pass divides as NumPy does, although the operand is a Python number.
    assert megaops.grad(lambda a: np.log(a))(0.0) == np.inf


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (special.ellipe, "ellipe.*no gradient rule"),
        (lambda x: special.jv(x, 2.0), "jv.*only its second argument"),
        (lambda x: special.psi(x + 1j).real, "psi.*no rule for complex numbers"),
        (special.agm.accumulate, "agm.*no gradient rule"),
    ],
)
def test_a_missing_rule_is_named(function, message):
    with pytest.raises(TypeError, match=f"cannot differentiate.*{message}"):
        megaops.grad(lambda x: np.sum(function(x)))(np.array([2.0, 3.0]))


def test_a_ufunc_is_not_known_by_its_name_alone():
    assert special.cbrt.__name__ == np.cbrt.__name__
    assert isinstance(find_rule(ops.Ufunc(special.cbrt)), str)


def test_rules_do_not_import_scipy():
    code = (
        "import sys, megaops; megaops.grad(megaops.ops.Elemwise('erf'))(0.5);sys.exit('scipy' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
