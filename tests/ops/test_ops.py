"""Runs each row of the op table through every dtype, layout, level and instruction set.

The tests after those pin what a table of ordinary samples cannot: promotion, and extreme values.
"""

import itertools

import numpy as np
import pytest
from scipy import special

import megaops
from megaops import core, ops
from megaops.lowering import Context, count_outputs, rule_for
from tests.support.layouts import LAYOUTS
from tests.support.levels import ISAS, LEVELS, assert_fresh, compile_op, using_isa
from tests.support.op_table import DTYPES, MODES, ROWS, Data, assert_matches, draw, encode, expected_outputs
from tests.support.random_samples import DRAWS

BACK_ENDS = list(itertools.product(LEVELS, ISAS))


def arranged(sample, dtype, layout):
    pairs = zip(draw(sample.inputs, dtype), sample.inputs, strict=True)
    # Zero strides change values, which only drawn data can afford.
    return [
        LAYOUTS[layout](x) if isinstance(spec, Data) or layout != "zero strides" else x for x, spec in pairs
    ]


def dtypes_of(row):
    return [dtype for dtype in DTYPES if dtype.kind in row.kinds]


def usual_dtype(row):
    return np.dtype("f4") if "f" in row.kinds else dtypes_of(row)[0]


def check_calls(sample, calls, back_ends=BACK_ENDS):
    """`calls` holds a label, the dtype of the data, and the inputs."""
    expected = [expected_outputs(sample, inputs, dtype) for _, dtype, inputs in calls]
    for level, isa in back_ends:
        with using_isa(isa):
            op = compile_op(sample.op, len(sample.inputs), level)
            for (label, dtype, inputs), wanted in zip(calls, expected, strict=True):
                how = f"{sample.op} on {label} {dtype} {[x.shape for x in inputs]}, level {level}, {isa}"
                before = [x.tobytes() for x in inputs]
                outputs = megaops.apply(op, *inputs)
                assert_matches(outputs, wanted, how)
                assert_fresh(outputs, inputs)
                assert [x.tobytes() for x in inputs] == before, how


def test_every_op_and_mode_has_a_row():
    tested = [sample.op for row in ROWS.values() for sample in row.samples] + [op for op, _, _ in DRAWS]
    public = {getattr(ops, name) for name in ops.__all__}
    op_types = {kind for kind in public if isinstance(kind, type) and issubclass(kind, ops.OpDef)}
    holding_graphs = ops.SubgraphOp, ops.CompiledOp, ops.Loop, ops.Branch, ops.Map
    left = {
        kind
        for kind in op_types - {type(op) for op in tested} - {ops.OpDef}
        if not rule_for(kind.__new__(kind)).expand
    }
    assert left == {ops.PyOpBase, ops.PyFunc, *holding_graphs}
    for op_type in (ops.Elemwise, ops.Reduce):
        assert {op.mode.name for op in tested if type(op) is op_type} == set(op_type.Mode.__members__)
    assert all(row.samples and row.bad for row in ROWS.values())


@pytest.mark.parametrize("name", ROWS)
def test_dtypes(name):
    row = ROWS[name]
    for i, sample in enumerate(row.samples):
        # A mode's later samples differ only in being empty or 0-d.
        dtypes = [usual_dtype(row)] if i and name.startswith("Elemwise-") else dtypes_of(row)
        check_calls(sample, [("C", dtype, draw(sample.inputs, dtype)) for dtype in dtypes])


@pytest.mark.parametrize("name", ROWS)
def test_layouts(name):
    row = ROWS[name]
    dtypes = dtypes_of(row)
    for sample in row.samples[: 1 if name.startswith("Elemwise-") else None]:
        calls = [(layout, dtype, arranged(sample, dtype, layout)) for layout in LAYOUTS for dtype in dtypes]
        check_calls(sample, calls, BACK_ENDS[-1:])
        # To save time, the other back ends see each layout in only one dtype.
        diagonal = [calls[i * len(dtypes) + (2 * i + len(name)) % len(dtypes)] for i in range(len(LAYOUTS))]
        check_calls(sample, diagonal, BACK_ENDS[:-1])


def literals(sample):
    return {i: x for i, x in enumerate(sample.inputs) if not isinstance(x, Data)}


@pytest.mark.parametrize("name", [name for name, row in ROWS.items() if any(map(literals, row.samples))])
def test_shapes_and_indices_as_constants(name, level):
    dtype = usual_dtype(ROWS[name])
    for sample in ROWS[name].samples:
        inputs, constants = draw(sample.inputs, dtype), literals(sample)
        op = compile_op(sample.op, len(inputs), level, constants)
        outputs = megaops.apply(op, *[x for i, x in enumerate(inputs) if i not in constants])
        assert_matches(outputs, expected_outputs(sample, inputs, dtype), repr(sample.op))


def infer(op, *nodes):
    results = rule_for(op).lower(op, Context(), *nodes)
    results = [results] if isinstance(results, core.Node) else results
    assert len(results) == count_outputs(op, len(nodes))
    return results


@pytest.mark.parametrize("name", ROWS)
def test_inference_with_open_lengths_agrees_with_a_run(name):
    rng = np.random.default_rng(0)
    for sample in ROWS[name].samples:
        inputs = draw(sample.inputs, usual_dtype(ROWS[name]))
        outputs = megaops.apply(sample.op, *inputs)
        for share_open, known in itertools.product((0, 0.5, 0.5, 1), (True, False)):
            nodes = [
                core.placeholder(
                    tuple(core.Dim() if rng.random() < share_open else n for n in x.shape), x.dtype
                )
                if isinstance(spec, Data)
                else (core.const(x) if known else core.placeholder(x.shape, x.dtype))
                for x, spec in zip(inputs, sample.inputs, strict=True)
            ]
            for node, output in zip(infer(sample.op, *nodes), outputs, strict=True):
                assert node.dtype == output.dtype
                assert core.unify(node.shape, output.shape) is not None, (sample.op, nodes)
                if known and not share_open:
                    assert node.shape == output.shape


def test_inference_keeps_what_is_known_of_open_lengths():
    n, float32 = core.Dim(), np.dtype("f4")
    x = core.placeholder((n, 4, 6), float32)
    (shape,) = infer(ops.GetVarShape(), x)
    assert infer(ops.Broadcast(), core.placeholder((6,), float32), shape)[0].shape == x.shape
    assert infer(ops.Reshape(), x, core.const([n, -1]))[0].shape == (n, 24)
    assert infer(ops.Reduce("mean", 0), x)[0].shape == (1, 4, 6)
    assert infer(ops.Softmax(0), x)[0].shape == x.shape
    assert [y.shape for y in infer(ops.Split(2, 2), x)] == [(n, 4, 3)] * 2
    assert infer(ops.MatrixMul(), x, core.placeholder((6, 2), float32))[0].shape == (n, 4, 2)


@pytest.mark.parametrize("op_type", [ops.Subtensor, ops.SetSubtensor, ops.IndexingIncrMultiAxisVec])
def test_an_index_is_not_needed_while_compiling(op_type):
    class NoStages(Context):
        def _depends_on_data(self, x):
            raise AssertionError(f"the rule asked for the value of {x}")

    op = op_type(encode(np.s_[:, 0])[0])
    x, index = core.placeholder((4, 5), np.dtype("f4")), core.placeholder((), np.dtype("i4"))
    value = [] if op_type is ops.Subtensor else [core.const(1.0)]
    assert rule_for(op).lower(op, NoStages(), x, *value, index).shape == ((4, 5) if value else (4,))


def run(op, level, *inputs):
    return compile_op(op, len(inputs), level)(*inputs)


def assert_equal(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize(
    ("mode", "operands", "dtype"),
    [
        ("ADD", ["i4", "f4"], "f4"),
        ("ADD", ["i4", "f2"], "f2"),
        ("ADD", ["i1", "u1"], "i2"),
        ("ADD", ["?", "u1"], "u1"),
        ("ADD", ["i4", "c8"], "c8"),
        ("ADD", ["i8", "f4"], "f8"),
        ("ADD", ["i4", "f8"], "f8"),
        ("ADD", ["i8", "u8"], "f8"),
        ("ADD", ["u1", 2], "u1"),
        ("ADD", ["?", 2], "i4"),
        ("ADD", ["i4", 2.5], "f4"),
        ("ADD", ["i8", 2.5], "f8"),
        ("ADD", [2.5, "f2"], "f2"),
        ("ADD", ["f4", 2j], "c8"),
        ("ADD", ["f4", 10**30], "f4"),
        ("ADD", [2, 3], "i8"),
        ("ADD", [2, 2.5], "f8"),
        ("TRUE_DIV", ["u1", 300], "f4"),
        ("TRUE_DIV", ["i8", "i4"], "f8"),
        ("POW", ["i4", 2], "f4"),
        ("POW", ["i8", 2], "i8"),
        ("LT", ["u1", 300], "u1"),
        ("LT", [-1, "u8"], "u8"),
        ("CLIP", ["i4", 0, 0.5], "f4"),
    ],
)
def test_promotion(mode, operands, dtype, level):
    inputs = [np.ones(3, x) if isinstance(x, str) else x for x in operands]
    expected = MODES[mode][1](*[np.full((), x) * 1.0 if np.isscalar(x) else x * 1.0 for x in inputs])
    assert_equal(run(ops.Elemwise(mode), level, *inputs), np.asarray(expected).astype(dtype))


@pytest.mark.parametrize("function", [np.add, np.true_divide, np.hypot, np.less, np.ldexp, special.xlogy])
def test_ufunc_has_numpys_type_rules(function):
    operands = [*(np.array([1, 2], code) for code in ("?", "u1", "i4", "i8", "f2", "f4")), 3, 0.5]
    for pair in itertools.product(operands, repeat=2):
        try:
            expected = np.asarray(function(*pair))
        except TypeError:
            with pytest.raises(TypeError, match="Ufunc"):
                ops.Ufunc(function)(*pair)
        else:
            assert_matches([ops.Ufunc(function)(*pair)], [expected], repr(pair))


def test_64_bit_integers_compare_exactly(level):
    signed, unsigned = np.array([-1, 2**62 + 1]), np.array([2**64 - 1, 2**62], np.uint64)
    assert_equal(run(ops.ElemwiseMultiType("EQ"), level, signed, unsigned), np.array([False, False]))


@pytest.mark.parametrize(
    ("data_type", "dtype"), [("FLOAT_IO16xC32", "f2"), ("FLOAT_O16xC32", "f2"), ("FLOAT_O32xC32", "f4")]
)
def test_reduce_data_type(data_type, dtype, level):
    # The sum is past float16's range, but the mean is not.
    x = np.full(4000, 100, np.float16)
    assert_equal(run(ops.Reduce("mean", data_type=data_type), level, x), np.array(100, dtype))


EXTREMES = [0.0, 1e-30, 1e-8, 0.49999997, 0.5, 2.5, 3, 6, 11, 30, 80, 200, 1e4, 8388609, 1e20, 3e38]


@pytest.mark.parametrize(
    ("mode", "at_minus_infinity", "at_infinity"),
    [
        ("SIGMOID", 0, 1),
        ("SILU", 0, np.inf),
        ("GELU", 0, np.inf),
        ("SOFTPLUS", 0, np.inf),
        ("LOGSIGMOID", -np.inf, 0),
        ("H_SWISH", 0, np.inf),
        ("HSIGMOID", 0, 1),
        ("FAST_TANH", -np.inf, np.inf),
        ("ROUND", -np.inf, np.inf),
        ("SILU_GRAD", 0, 1),
        ("GELU_GRAD", 0, 1),
        ("SOFTPLUS_GRAD", 0, 1),
        ("H_SWISH_GRAD", 0, 1),
        ("FAST_TANH_GRAD", 1 / 9, 1 / 9),
        ("ASINH_GRAD", 0, 0),
    ],
)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_formulas_at_extremes(mode, at_minus_infinity, at_infinity, dtype):
    count, reference = MODES[mode][:2]
    finite = np.array([*EXTREMES, *(-x for x in EXTREMES)], dtype)
    x = np.concatenate([finite, np.array([-np.inf, np.inf, np.nan], dtype)])
    dy = [1.0] * (count - 1)
    expected = [*reference(finite.astype("f8"), *dy), at_minus_infinity, at_infinity, np.nan]
    # In the normal distribution's tail, rounding the argument alone costs about x^2 ulps.
    ulps = 1000 if mode.startswith("GELU") else 16
    limits = np.finfo(dtype)
    # The slope of FAST_TANH is a square that touches zero at 3.
    floor = limits.eps**2 if mode == "FAST_TANH_GRAD" else limits.tiny
    for level, isa in BACK_ENDS:
        with using_isa(isa):
            np.testing.assert_allclose(
                run(ops.Elemwise(mode), level, x, *dy), expected, ulps * limits.eps, floor
            )


@pytest.mark.parametrize("mode", ["MAX", "MIN", "LOG_SUM_EXP", "NEQ", "ISNAN", "ISINF"])
def test_nan_and_infinity(mode, level):
    count, reference = MODES[mode][:2]
    values = np.array([np.nan, -np.inf, np.inf, -3e38, 3e38, 0], np.float32)
    inputs = [values[:, None], values][:count]
    with np.errstate(all="ignore"):
        expected = reference(*inputs).astype(np.float32)
    assert_matches([run(ops.Elemwise(mode), level, *inputs)], [expected], mode)


@pytest.mark.parametrize("mode", ["RMULH", "FLOOR_DIV", "MOD"])
@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype.kind in "iu"], ids=str)
def test_integers_over_their_whole_range(mode, dtype, level):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    edges = np.array([low, low + 1, max(low, -1), 0, 1, high // 2 + 1, high], dtype)
    values = np.concatenate([edges, np.random.default_rng(0).integers(low, high, 20, dtype)])
    with np.errstate(all="ignore"):
        expected = MODES[mode][1](values[:, None], values)
    assert_equal(run(ops.Elemwise(mode), level, values[:, None], values), expected)


def test_softmax_of_large_and_masked_scores(level):
    x = np.array([[1e30, 1e30, 0], [-np.inf, 5, -1e10]], np.float32)
    assert_equal(run(ops.Softmax(), level, x), np.array([[0.5, 0.5, 0], [0, 1, 0]], np.float32))


def test_layer_norm_far_from_zero(level):
    x = np.tile(np.array([9999, 10001], np.float32), (2, 32))
    y, mean, scale = run(ops.LayerNorm(False, 0.0, 1, 64), level, x)
    assert_equal(y, x - 10000)
    assert_equal(mean, np.full(2, 10000, np.float32))
    assert_equal(scale, np.ones(2, np.float32))


def test_mean_of_nothing_is_nan(level):
    assert_equal(run(ops.Reduce("mean"), level, np.zeros(0, np.float32)), np.array(np.nan, np.float32))


def test_python_integers_as_bounds(level):
    x = np.arange(12).reshape(3, 4)
    op = ops.Subtensor(encode(np.s_[0:0, 0])[0])
    assert_equal(run(op, level, x, -(10**30), 10**30, -1), x[:, -1])


def test_assigned_values_are_cast_and_may_have_extra_axes(level):
    x, op = np.zeros((2, 3), np.int16), ops.SetSubtensor(encode((0,))[0])
    assert_equal(run(op, level, x, np.full((1, 1, 3), 2.75), 1), np.array([[0] * 3, [2] * 3], np.int16))
