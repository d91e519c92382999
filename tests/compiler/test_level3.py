"""What is particular to compiled loops. Every test that sweeps levels covers level 3 too."""

import gc
import itertools
import subprocess
import sys

import numpy as np
import pytest

import megaops
from megaops import ops
from megaops.compiler.cpu.llvm import ir, jit
from tests.support.levels import ISAS, using_isa

SPECIAL = [0.0, -0.0, 1.0, -2.5, 1e-40, 3e38, np.inf, -np.inf, np.nan]


@pytest.fixture
def modules(monkeypatch):
    """The text of each module that is compiled, starting from an empty cache."""
    written = []
    monkeypatch.setattr(jit, "_cache", type(jit._cache)())
    monkeypatch.setattr(
        jit, "write_module", lambda runs: written.append(ir.write_module(runs)) or written[-1]
    )
    return written


def on_floats(a, b):
    picked = np.where((a < b) ^ ~(a >= 1) | np.isnan(b) & (a != b), np.maximum(a, b), np.minimum(a, b))
    mixed = (a > b).astype(a.dtype) + np.copysign(np.sqrt(np.abs(a)), b)
    return picked, a * b + a, (a - b) / b, -np.square(a), np.reciprocal(b), mixed, (a == b) | (a <= b)


def on_integers(a, b):
    wide = a.astype(np.int64) * b
    return (
        a * b + a - b,
        np.maximum(-a, ~b) & (a | b) ^ np.minimum(a, b),
        wide.astype(np.int32),
        wide / 2,
        a < b,
    )


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
def test_compiled_arithmetic_has_numpys_bits(modules, isa, dtype):
    is_float = dtype.startswith("float")
    values = SPECIAL if is_float else [0, 1, -1, 7, np.iinfo(dtype).min, np.iinfo(dtype).max]
    a, b = np.tile(np.array(list(itertools.product(values, values)), dtype).T, 37)
    function = on_floats if is_float else on_integers
    with using_isa(isa), np.errstate(all="ignore"):
        results = megaops.to_static(function, gopt_level=3)(a, b)
        for found, expected in zip(results, function(a, b), strict=True):
            np.testing.assert_array_equal(found, expected, strict=True)
            # Between zeros of both signs, NumPy's maximum depends on the processor.
            settled = (expected == expected) & ((a != 0) | (b != 0))
            np.testing.assert_array_equal(np.signbit(found[settled]), np.signbit(expected[settled]))
    assert modules


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["exp", "tanh", "log", "erf"])
def test_compiled_maths_has_the_bits_of_the_runtimes(modules, isa, dtype, name):
    rng, size = np.random.default_rng(0), np.dtype(dtype).itemsize
    any_bits = np.frombuffer(rng.bytes(50_000 * size), dtype)
    parts = [SPECIAL, any_bits, rng.normal(0, 3, 50_000), rng.uniform(-760, 720, 50_000), SPECIAL * 2]
    with using_isa(isa), np.errstate(all="ignore"):
        x = np.concatenate(parts, dtype=dtype)
        found, expected = (
            megaops.to_static(lambda x: -ops.Elemwise(name)(x), gopt_level=level)(x) for level in (3, 2)
        )
    np.testing.assert_array_equal(found, expected, strict=True)
    np.testing.assert_array_equal(np.signbit(found[found == 0]), np.signbit(expected[found == 0]))
    assert bool(modules) == (dtype == "float32" or name in ("exp", "tanh"))


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("shape", [(700, 9), (300, 17), (3, 70, 45), (40, 701), (9, 5000)])
def test_compiled_loops_walk_rows_that_are_apart_or_repeated(isa, shape):
    def function(x, row, column):
        y = x[..., 1:] * row + column
        x[..., ::-1, :-1] -= y[..., ::-1, :] * 2
        return y > 0, (y * y).sum(axis=-1), (y * 3).sum(), (y - row).sum(axis=-2), (y * column).max(axis=-1)

    rng = np.random.default_rng(0)
    args = [rng.integers(-4, 5, s).astype("f4") for s in (shape, shape[-1] - 1, (shape[-2], 1))]
    for level in (2, 3):
        given, reference = [x.copy() for x in args], [x.copy() for x in args]
        with using_isa(isa):
            found = megaops.to_static(function, gopt_level=level)(*given)
        np.testing.assert_equal([found, given], [function(*reference), reference])


def centred_squares(x):
    centred = x - x.mean(axis=1, keepdims=True)
    return (centred * centred * 2 + 1).sum(axis=1)


def test_a_new_shape_compiles_no_new_code(modules):
    function = megaops.to_static(centred_squares, gopt_level=3)
    for shape in [(100, 300), (171, 517), (33, 4001)]:
        x = np.random.default_rng(0).standard_normal(shape, np.float32)
        np.testing.assert_allclose(function(x), centred_squares(x.astype(float)), rtol=1e-6)
    assert len(modules) == 1


def test_a_compiled_float32_sum_does_not_drift():
    x = np.full(3_000_001, 0.1, np.float32)
    total = megaops.to_static(lambda x: np.sum(x * 3 + 1), gopt_level=3)(x)
    np.testing.assert_allclose(total, np.sum(x * 3 + 1, dtype=float), rtol=np.finfo(np.float32).eps)


def test_names_stay_out_of_the_code(modules):
    name = 'marker" } define void @'
    builder = ops.SubgraphBuilder(name)
    x = [builder.input()]
    for _ in range(6):
        x = builder.apply(ops.Elemwise("mul", scope=name), [*x, builder.apply_const(3.0)])
    builder.outputs(x)
    assert (builder.compile(3)(np.ones(99)) == 729).all()
    assert modules and "marker" not in "".join(modules)


def test_code_outlives_the_cache(modules, monkeypatch):
    monkeypatch.setattr(jit, "_MAX_CACHED_BODIES", 0)
    function, x = megaops.to_static(lambda x: ((x + 1) * x - 3) * x + 2, gopt_level=3), np.arange(50.0)
    function(x)
    gc.collect()
    assert modules and not jit._cache
    np.testing.assert_array_equal(function(x), ((x + 1) * x - 3) * x + 2)


def test_a_run_with_many_operands_and_results():
    def mix(xs):
        return [a * b + c for a, b, c in zip(xs, xs[1:], xs[2:], strict=False)], sum(x * x for x in xs)

    xs = list(np.random.default_rng(0).standard_normal((90, 400)))
    np.testing.assert_equal(megaops.to_static(mix, gopt_level=3)(xs), mix(xs))


def test_level_3_without_llvmlite_names_the_extra():
    code = """
import sys, megaops
megaops.to_static(lambda x: x + 1)(1.5)
assert "llvmlite" not in sys.modules
sys.modules["llvmlite"] = None
megaops.to_static(abs, gopt_level=3)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "ImportError" in done.stderr.splitlines()[-1] and "'jit' extra" in done.stderr
