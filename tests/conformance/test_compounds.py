"""The compound ops against results recorded from MegEngine, and on those inputs in every other way."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import megaops
from megaops import InputSpec, ops
from tests.support.levels import assert_fresh, compile_op

DATA = Path(__file__).parent
CATALOG, CASES = (json.loads((DATA / f"compound_{name}.json").read_text()) for name in ("catalog", "cases"))
with np.load(DATA / "compound_arrays.npz") as archive:
    ARRAYS = dict(archive)
LAST_OF_EACH = [*{case["op"]: case for case in CASES}.values()]
FIRST_OF_EACH = [*{case["op"]: case for case in CASES[::-1]}.values()]


def over(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case["id"])


def op_and_inputs(case):
    return getattr(ops, case["op"])(**case["params"]), [ARRAYS[key] for key in case["inputs"]]


def assert_as_recorded(found, keys):
    for array, key in zip(found, keys, strict=True):
        if key is not None and array.dtype.kind == "f":
            assert_allclose(array, ARRAYS[key], rtol=1e-4, atol=1e-5, strict=True)
        elif key is not None:
            assert_array_equal(array, ARRAYS[key], strict=True)


def as_tuple(outputs):
    return outputs if isinstance(outputs, tuple) else (outputs,)


@pytest.mark.parametrize("name", CATALOG)
def test_parameters_and_enums_are_megengines(name):
    kind, recorded = getattr(ops, name), CATALOG[name]
    defaults = {field: getattr(kind(), field) for field in kind._fields}
    assert [*defaults.items()] == [*recorded["params"].items()]
    assert {key: [*getattr(kind, key).__members__] for key in recorded["enums"]} == recorded["enums"]


def test_the_manual_lists_the_ops_that_are_left_out():
    missing = [
        name
        for name in json.loads((DATA / "catalog.json").read_text())["other_ops"]
        if name not in ops.__all__
    ]
    manual = (DATA.parent.parent / "docs" / "coming-from.md").read_text()
    assert len(missing) == 10 and all(f"`{name}`" in manual for name in missing)


@over(CASES)
def test_results(case):
    op, inputs = op_and_inputs(case)
    outputs = megaops.apply(op, *inputs)
    assert_as_recorded(outputs, case["outputs"])
    assert_fresh(outputs, inputs)
    if "grad" in case:
        outputs, pullback = megaops.vjp(op, *inputs)
        seeds = tuple(key and ARRAYS[key] for key in case["grad"]["douts"])
        assert_as_recorded(
            pullback(seeds if isinstance(outputs, tuple) else seeds[0]), case["grad"]["dinputs"]
        )


@over(FIRST_OF_EACH)
def test_other_levels_and_constant_inputs(case):
    op, inputs = op_and_inputs(case)
    assert_as_recorded(megaops.apply(compile_op(op, len(inputs), 0), *inputs), case["outputs"])
    constants = dict(enumerate(inputs[1:], 1))
    assert_as_recorded(megaops.apply(compile_op(op, len(inputs), 3, constants), inputs[0]), case["outputs"])


def open_specs(inputs):
    return [InputSpec([None] * x.ndim, x.dtype) for x in inputs]


@over(CASES)
def test_inference(case):
    op, inputs = op_and_inputs(case)
    exact = op.infer(*(x if x.dtype.kind == "i" else InputSpec.from_numpy(x) for x in inputs))
    specs = map(InputSpec.from_numpy, inputs) if case["op"] == "Fill" else open_specs(inputs)
    for spec, loose, key in zip(exact, op.infer(*specs), case["outputs"], strict=True):
        assert key is None or spec == InputSpec.from_numpy(ARRAYS[key])
        assert loose.dtype == spec.dtype and all(
            m in (None, n) for m, n in zip(loose.shape, spec.shape, strict=True)
        )


def weighted_sum(op):
    def total(*inputs):
        outputs = [y for y in as_tuple(op(*inputs)) if y.dtype.kind == "f"]
        return sum((np.sin(np.arange(y.size)).reshape(y.shape) * y).sum() for y in outputs)

    return total


# These have no derivative, or pass one through their rounding on purpose.
_NOT_SMOOTH = ("Fill", "NMSKeep", "FakeQuant", "TQT", "LSQ", "AssertEqual", "CheckNonFinite")
SMOOTH = [
    case
    for case in CASES
    if (case in LAST_OF_EACH or case in FIRST_OF_EACH or case["op"] in ("RNN", "LSTM", "Correlation"))
    and case["op"] not in _NOT_SMOOTH
    and ARRAYS[case["inputs"][0]].dtype.kind == "f"
]


@over(SMOOTH)
def test_gradients_with_open_lengths_match_finite_differences(case):
    (op, inputs), rng = op_and_inputs(case), np.random.default_rng(0)
    if hasattr(op, "dtype"):
        op.dtype = None
    # Moved a little, so that no place is exactly on a pixel. A region's first number is its image.
    fixed = [x.dtype.kind != "f" or ("ROI" in case["op"] and n == 1) for n, x in enumerate(inputs)]
    inputs = [x if it else x + rng.uniform(-1e-3, 1e-3, x.shape) for x, it in zip(inputs, fixed, strict=True)]
    moved, total = [n for n, it in enumerate(fixed) if not it], weighted_sum(op)
    gradients = megaops.grad(megaops.to_static(total, open_specs(inputs)), moved)(*inputs)
    for position, gradient in zip(moved, gradients, strict=True):
        step = 1e-7 * rng.standard_normal(gradient.shape)
        ahead, behind = (
            total(*[x + sign * step if n == position else x for n, x in enumerate(inputs)])
            for sign in (1, -1)
        )
        assert_allclose((gradient * step).sum() * 1e7, (ahead - behind) * 5e6, rtol=1e-5, atol=1e-6)


@over(LAST_OF_EACH)
def test_lengths_that_only_a_run_knows(case):
    """Inside a branch, a slice by data has such lengths."""
    op, inputs = op_and_inputs(case)

    def hidden(count, *arrays):
        hiding = lambda x: x[(slice(count),) * x.ndim] if x.dtype.kind == "f" else x  # noqa: E731
        return megaops.cond(count > 0, *[lambda: op(*map(hiding, arrays))] * 2)

    found = megaops.to_static(hidden, fallback=False)(np.array(1000), *inputs)
    assert_as_recorded([*map(np.asarray, as_tuple(found))], case["outputs"])


@over(FIRST_OF_EACH)
def test_mapped_over_the_first_input(case):
    op, (x, *rest) = op_and_inputs(case)
    for found, key in zip(
        as_tuple(megaops.vmap(lambda x: op(x, *rest))(np.stack([x, x]))), case["outputs"], strict=True
    ):
        assert_as_recorded(found, [key, key])


@over(FIRST_OF_EACH)
def test_an_input_of_another_rank_is_refused_or_harmless(case):
    """It must not reach an error of ours that is about something else."""
    op, inputs = op_and_inputs(case)
    op.scope, refused = "layer", 0
    for position, x in enumerate(inputs):
        for other in x[None, None], x.ravel()[:0]:
            try:
                op.infer(*[other if n == position else item for n, item in enumerate(inputs)])
            except (ValueError, IndexError) as error:
                assert str(error).startswith(case["op"]) and "'layer'" in str(error)
                refused += 1
    takes_any = ("FillLike", "FastpathCopy", "Borrow", "CheckNonFinite")
    assert refused or case["op"] in takes_any
