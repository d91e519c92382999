"""Bad input raises the right error, which names the op and its scope, and leaves the op working."""

import copy

import numpy as np
import pytest

import megaops
from megaops import ops
from tests.support.levels import LEVELS, compile_op
from tests.support.numpy_op_rows import NUMPY_OP_ROWS
from tests.support.op_table import DTYPES, ROWS, assert_matches, draw, expected_outputs

SCOPE = "encoder.block3"


def scoped(op):
    op = copy.copy(op)
    op.scope = SCOPE
    return op


def assert_refused(error, words, call, *args):
    with pytest.raises(error) as caught:
        call(*args)
    for word in words:
        assert word in str(caught.value)


def compile_and_apply(op, level, inputs):
    # A wrong count is refused by the builder, and the rest by the call.
    return megaops.apply(compile_op(op, len(inputs), level), *inputs)


@pytest.mark.parametrize("name", ROWS)
def test_bad_calls(name):
    for bad in ROWS[name].bad:
        op, inputs = scoped(bad.op), draw(bad.inputs, "f4")
        words = [type(op).__name__, SCOPE, bad.text]
        # Twice, since a failure must not leave a program in the cache.
        for _ in range(2):
            assert_refused(bad.error, words, op, *inputs)
        for level in LEVELS:
            assert_refused(bad.error, words, compile_and_apply, op, level, inputs)


@pytest.mark.parametrize("name", ROWS)
def test_op_works_after_refusing_dtypes_and_counts(name):
    row = ROWS[name]
    sample = row.samples[0]
    op = scoped(sample.op)
    words = [type(op).__name__, SCOPE]
    for dtype in DTYPES:
        if dtype.kind not in row.kinds:
            assert_refused(TypeError, [*words, dtype.name], op, *draw(sample.inputs, dtype))
    dtype = next(dtype for dtype in DTYPES if dtype.kind == row.kinds[-1])
    inputs = draw(sample.inputs, dtype)
    assert_refused(TypeError, [*words, "object"], op, inputs[0].astype(object), *inputs[1:])
    assert_refused(ValueError, words, op)
    assert_matches(megaops.apply(op, *inputs), expected_outputs(sample, inputs, dtype), name)


@pytest.mark.parametrize(
    "op_type", [ops.IndexingMultiAxisVec, ops.IndexingSetMultiAxisVec, ops.IndexingIncrMultiAxisVec]
)
@pytest.mark.parametrize("count", [3, 100_000])
def test_program_works_after_an_index_out_of_bounds(op_type, count, level):
    x, indices = np.zeros((count, 4), np.float32), np.arange(count)
    arrays = [x] if op_type is ops.IndexingMultiAxisVec else [x, 1.0]
    op = compile_op(op_type([(0, False, False, False, True)], scope=SCOPE), len(arrays) + 1, level)
    for wrong in (count, -count - 1, np.iinfo(np.int64).min, np.iinfo(np.int64).max):
        assert_refused(
            IndexError, [op_type.__name__, SCOPE, str(wrong)], op, *arrays, np.r_[indices[1:], wrong]
        )
        np.testing.assert_array_equal(op(*arrays, indices), x + (len(arrays) - 1), strict=True)
    assert not x.any()


def test_program_works_after_a_bad_shape(level):
    op, x = compile_op(ops.Reshape(scope=SCOPE), 2, level), np.arange(6)
    assert_refused(ValueError, ["Reshape", SCOPE, "one_step"], op, x, np.array([4, 2]))
    np.testing.assert_array_equal(op(x, np.array([3, 2])), x.reshape(3, 2), strict=True)


def in_a_loop(op, inputs):
    """The outputs of the second of two turns."""
    builder = ops.SubgraphBuilder("body")
    _, *operands = (builder.input() for _ in range(1 + len(inputs)))
    builder.outputs([builder.apply_const(np.array(True)), *builder.apply(op, operands)])
    return [y[1] for y in megaops.apply(ops.Loop(builder.get(), 0), 2, True, *inputs)[1:]]


@pytest.mark.parametrize("name", NUMPY_OP_ROWS)
def test_a_loop_refuses_the_same_calls(name):
    # A loop's body has a compiler of its own, with its own words for some errors.
    for bad in ROWS[name].bad:
        with pytest.raises(ValueError if issubclass(bad.error, ValueError) else bad.error):
            in_a_loop(bad.op, draw(bad.inputs, "f4"))
    dtype = np.dtype("f4" if "f" in ROWS[name].kinds else "c8")
    for sample in ROWS[name].samples:
        inputs = draw(sample.inputs, dtype)
        assert_matches(in_a_loop(sample.op, inputs), expected_outputs(sample, inputs, dtype), name)
