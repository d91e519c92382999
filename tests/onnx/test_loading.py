"""Small models in ONNX's text form, against ONNX Runtime; and files that are not as they should be."""

import io
import pickle

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper, numpy_helper

import megaops
from megaops import InputSpec
from megaops.onnx import Backend, load
from tests.support.finite_differences import assert_close, numeric_jacobian, uniform
from tools.bench.onnx_models import onnx_runtime


def parsed(text, opset=18):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}, "own": 1]> {text}')


def rows(n):
    return uniform(n, 4, seed=n).astype("f4")


def on_rows(body, opset=18, more=""):
    model = parsed(f"model (float[n, 4] x) => (float[] y) {{ {body} }} {more}", opset)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return model


def dense():
    model = on_rows("h = MatMul(x, w) y = Tanh(h)")
    model.graph.initializer.append(numpy_helper.from_array(rows(4), "w"))
    return model


DIFFERENTIABLE = {
    "dense": dense(),
    "if": on_rows("""
        total = ReduceSum<keepdims=0>(x)  zero = Constant<value_float=0.0>()  is_up = Greater(total, zero)
        y = If(is_up) <then_branch = up () => (float[n, 4] a) { a = Sin(x) },
                       else_branch = down () => (float[n, 4] b) { b = Mul(x, total) }>"""),
    "loop until small": on_rows("""
        go = Constant<value = bool {1}>()  limit = Constant<value_float=0.2>()
        last, y = Loop("", go, x) <
          body = turn (int64 i, bool on, float[n, 4] a) => (bool more, float[n, 4] b, float peak) {
            squares = Mul(a, a)  b = Mul(squares, limit)  peak = ReduceMax<keepdims=0>(b)
            tiny = Constant<value_float=0.001>()  more = Greater(peak, tiny) }>"""),
    "loop that grows": on_rows("""
        count = Constant<value_int=3>()
        y = Loop(count, "", x) <body = turn (int64 i, bool on, float[m, 4] a) => (bool more, float[k, 4] b) {
            more = Identity(on)  c = Cos(a)  b = Concat<axis=0>(c, x) }>"""),
    "scan backwards": on_rows("""
        first = Constant<value_floats=[1.0, 2.0, 3.0, 4.0]>()
        last, y = Scan(first, x) <num_scan_inputs=1, scan_input_directions=[1], scan_output_axes=[1],
            body = turn (float[4] a, float[4] row) => (float[4] b, float[4] out) {
                s = Add(a, row)  b = Tanh(s)  out = Mul(b, row) }>"""),
    "loop that appends": on_rows("""
        rows = SplitToSequence<keepdims=0>(x)  count = SequenceLength(rows)  zero = Constant<value_int=0>()
        first = SequenceAt(rows, zero)  some = SequenceConstruct(first)  none = SequenceEmpty()
        all, last, few = Loop(count, "", some, first, none) <
          body = turn (int64 i, bool on, seq(float[4]) a, float[4] b, seq(float[4]) c)
              => (bool more, seq(float[4]) d, float[4] e, seq(float[4]) f) {
            more = Identity(on)  row = SequenceAt(rows, i)  e = Mul(b, row)
            half = SequenceInsert(a, e)  d = SequenceInsert(half, b)  f = SequenceInsert(c, row) }>
        wide = ConcatFromSequence<axis=-1, new_axis=1>(all)  flat = ConcatFromSequence<axis=0>(few)
        each = Constant<value_ints=[4, -1]>()  folded = Reshape(flat, each)
        y = Concat<axis=1>(wide, folded)"""),
    "shape arithmetic": on_rows("""
        n = Shape<end=1>(x)  rest = Constant<value_ints=[2, -1]>()  shape = Concat<axis=0>(n, rest)
        r = Reshape(x, shape)  t = Transpose<perm=[2, 0, 1]>(r)  y = Softmax<axis=1>(t)"""),
    "own function": on_rows(
        "a = own.Leak<slope=0.5>(x)  y = own.Leak<slope=0.25>(a)",
        more="""<domain: "own", opset_import: ["": 18]>
            Leak <slope> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }""",
    ),
    "opset 7": on_rows(
        """a = Unsqueeze<axes=[1]>(x)  b = Pad<pads=[0, 1, 0, 0, 0, 2], value=0.5>(a)  c = Softmax(b)
        d = Slice<starts=[1], ends=[100], axes=[2]>(c)  e = Clip<min=0.03, max=0.2>(d)
        y = ReduceSum<axes=[1]>(e)""",
        7,
    ),
    "opset 10": on_rows(
        """k = Constant<value = int64[1] {3}>()  a, places = TopK(x, k)
        b, c = Split<axis=1, split=[1, 2]>(a)  d = Squeeze<axes=[1]>(b)  e = Transpose(c)  y = Mul(d, e)""",
        10,
    ),
}
OTHERS = {
    "data decides a length": on_rows("""
        zero = Constant<value_float=0.0>()  is_up = Greater(x, zero)  places = NonZero(is_up)
        pairs = Transpose(places)  y = GatherND(x, pairs)"""),
    "sequence": on_rows("""
        columns = SplitToSequence<axis=1>(x)  one = Constant<value_int=1>()
        fewer = SequenceErase(columns, one)  y = ConcatFromSequence<axis=0>(fewer)"""),
}


@pytest.mark.parametrize("name", DIFFERENTIABLE | OTHERS)
def test_one_op_serves_every_length(name, level):
    model = (DIFFERENTIABLE | OTHERS)[name]
    op, reference = load(model, gopt_level=level), onnx_runtime(model)
    assert op.gopt_level == level and op.graph.specs == (InputSpec((None, 4), "float32", "x"),)
    for n in (3, 1, 8, 2, 5, 7, 4, 6, 20, 11, 1):
        assert_allclose(op(rows(n)), reference(rows(n)), 1e-5, 1e-6, strict=True)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_a_model_is_an_op_like_any_other(name, tmp_path):
    op, x, reference = load(DIFFERENTIABLE[name]), rows(3), onnx_runtime(DIFFERENTIABLE[name])
    direction = uniform(3, 4, seed=9).astype("f4")
    slopes = (reference(x + 1e-3 * direction) - reference(x - 1e-3 * direction)) / 2e-3
    assert_allclose(np.tensordot(megaops.jacobian(op)(x), direction), slopes, 1e-2, 5e-4)
    megaops.save(op, tmp_path / "op")
    for same in (
        megaops.load(tmp_path / "op"),
        pickle.loads(pickle.dumps(op)),
        megaops.to_static(lambda x: op(x)),
    ):
        assert_allclose(same(x), reference(x), 1e-5, 1e-6)
    assert str(megaops.explain(op, x)).startswith("model at level 2")


def test_gradients_of_weights_that_are_inputs():
    op = load(
        parsed("model (double[n, 3] x, double[3, 2] w) => (double[n, 2] y) { y = Gemm<alpha=2.0>(x, w) }")
    )
    x, w = uniform(4, 3), uniform(3, 2, seed=1)
    assert_close(megaops.jacobian(op, 1)(x, w), numeric_jacobian(lambda w: 2 * x @ w, [w]))


def test_reports_and_errors_name_the_models_nodes_and_inputs():
    model = dense()
    model.graph.node[1].name = "/layer/activation"
    op = load(model)
    assert "/layer/activation" in str(megaops.explain(op, rows(2)))
    with pytest.raises(ValueError, match="'x' must"):
        op(rows(3).T)


def on_signal(node, dtype, x, *others):
    model = parsed(f"model ({dtype}[1, 1, n] x) => ({dtype}[a, b, c] y) {{ y = {node} }}", 19)
    model.graph.initializer.extend(map(numpy_helper.from_array, others, "pq"))
    return load(model)(x[None, None]), onnx_runtime(model)(x[None, None])


@pytest.mark.parametrize(
    ("node", "x"),
    [
        ("Relu(x)", np.float32([np.nan, -1, 2])),
        ("ReduceMax(x)", np.float32([])),
        ("ReduceLogSumExp(x)", np.float32([])),
        ("LogSoftmax(x)", np.float32([])),
        ("Mean(x, x)", np.float16([60_000, 1])),
        ("Softmax(x)", np.zeros(70_000, "f2")),
        ("AveragePool<kernel_shape=[1000]>(x)", np.full(1000, 100, "f2")),
        ("LpPool<kernel_shape=[4]>(x)", np.full(4, 200, "f2")),
    ],
)
def test_edges_of_the_range(node, x):
    assert_allclose(*on_signal(node, {"f": "float", "e": "float16"}[x.dtype.char], x), 1e-3, strict=True)


@pytest.mark.parametrize(("dtype", "end"), [("int16", 30_000), ("int32", 2_000_000_000)])
def test_a_range_that_is_wider_than_its_dtype_can_say(dtype, end):
    op = load(parsed(f"model ({dtype} a, {dtype} b, {dtype} c) => ({dtype}[n] y) {{ y = Range(a, b, c) }}"))
    for bounds in (-end, end, end // 2), (end, -end, -end // 2):
        found = op(*(np.array(n, dtype) for n in bounds))
        assert_array_equal(found, np.array(range(*bounds), dtype), strict=True)


def test_nearest_resizing_picks_the_right_pixel():
    node, x = (
        'Resize<nearest_mode="floor", coordinate_transformation_mode="asymmetric">',
        np.arange(28, dtype="f4"),
    )
    for scale in 0.6, 0.8, 1.1, 1.2, 1.7, 3:
        assert_array_equal(*on_signal(f'{node}(x, "", p)', "float", x, np.float32([1, 1, scale])))
    for size in range(1, 60):
        found, _ = on_signal(f'{node}(x, "", "", p)', "float", x, np.array([1, 1, size]))
        assert_array_equal(found[0, 0], np.arange(size) * 28 // size)


# Files


def test_each_kind_of_source(tmp_path):
    onnx.save(model := dense(), path := tmp_path / "modèle 1.onnx")
    for source in path, str(path), path.read_bytes(), io.BytesIO(path.read_bytes()):
        assert load(source) == load(model)
    with path.open() as text, pytest.raises(TypeError, match="'rb'"):
        load(text)
    with pytest.raises(FileNotFoundError):
        load(tmp_path / "absent.onnx")
    with pytest.raises(TypeError, match="not GraphProto"):
        load(model.graph)


@pytest.fixture
def with_external_data(tmp_path):
    (path := tmp_path / "folder" / "model.onnx").parent.mkdir()
    onnx.save(dense(), path, save_as_external_data=True, location="weights", size_threshold=0)
    return path


def test_external_data(with_external_data):
    assert load(with_external_data) == load(dense())
    with pytest.raises(ValueError, match=r"'w'.*by its path"):
        load(with_external_data.read_bytes())


@pytest.mark.parametrize("how", ["parent", "absolute", "link", "absent", "short"])
def test_external_data_must_be_whole_and_in_the_folder(how, with_external_data, tmp_path):
    model, inside = (
        onnx.load(with_external_data, load_external_data=False),
        with_external_data.with_name("weights"),
    )
    outside = inside.rename(tmp_path / "weights")
    if how == "link":
        inside.symlink_to(outside)
    if how == "short":
        inside.write_bytes(outside.read_bytes()[:-4])
    location = {"parent": "../weights", "absolute": str(outside)}.get(how, "weights")
    model.graph.initializer[0].external_data[0].value = location
    with_external_data.write_bytes(model.SerializeToString())
    with pytest.raises(ValueError, match=r"external data.*model's folder"):
        load(with_external_data)


@pytest.mark.parametrize("contents", [b"", b"version https://git-lfs", dense().SerializeToString()[:60]])
def test_a_file_that_is_no_model(contents, tmp_path):
    (tmp_path / "model.onnx").write_bytes(contents)
    with pytest.raises(ValueError, match="damaged, or is not an ONNX model"):
        load(tmp_path / "model.onnx")


@pytest.mark.parametrize("name", ["dense", "if", "scan backwards", "own function", "opset 7"])
def test_changed_bytes_give_an_op_or_a_value_error(name):
    whole, rng, refusals = DIFFERENTIABLE[name].SerializeToString(), np.random.default_rng(0), 0
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[rng.integers(len(whole))] = rng.integers(256)
        try:
            assert isinstance(load(bytes(damaged)), megaops.ops.CompiledOp)
        except ValueError:
            refusals += 1
    assert refusals > 100


def test_all_that_is_unsupported_is_listed():
    model = parsed(
        """model (string[2] s, bfloat16[2] x, bool c) => (float[2] y) {
            a = StringNormalizer(s)  b = own.Secret(x)
            y = If(c) <then_branch = yes () => (float[2] p) { p = Multinomial(a) },
                       else_branch = no () => (float[2] q) { q = Cast<to=17>(b) }> }""",
        99,
    )
    with pytest.raises(ValueError) as error:
        load(model)
    for name in (
        "StringNormalizer",
        "own.Secret",
        "Multinomial",
        "STRING",
        "BFLOAT16",
        "FLOAT8E4M3FN",
        "opset 99",
    ):
        assert name in str(error.value)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (on_rows("y = Add(x, z)"), "Add node.*'z'"),
        (on_rows("y = Add(x)"), "Add node.*1 inputs"),
        (on_rows("y = Softmax<side=1>(x)"), "Softmax node.*'side'"),
        (on_rows("y = Softmax<axis=2>(x)"), "Softmax node.*axis"),
        (on_rows("y = Cast<to=7>(x)"), "'y' is said to be float32"),
        (
            on_rows(
                "y = own.F(x)", more='<domain: "own", opset_import: ["own": 1]> F (x) => (y) { y = own.F(x) }'
            ),
            "deep",
        ),
    ],
)
def test_a_model_that_makes_no_sense(model, words):
    with pytest.raises(ValueError, match=words) as error:
        load(model)
    assert error.type is ValueError


# The backend


def test_backend():
    x, model = rows(2), dense()
    assert issubclass(Backend, onnx.backend.base.Backend) and Backend.is_compatible(model)
    for inputs in [x], x, {"x": x}:
        assert_allclose(Backend.run_model(model, inputs)["y"], np.tanh(x @ rows(4)), 1e-5)
    assert_array_equal(Backend.run_node(helper.make_node("Max", ["a", "b"], ["c"]), [x, -x]).c, abs(x))
    assert not Backend.supports_device("CUDA")
    with pytest.raises(ValueError, match="must be 'CPU'"):
        Backend.prepare(model, "CUDA:0")
    with pytest.raises(ValueError, match=r"takes the inputs \['x'\]"):
        Backend.run_model(model, {"z": x})
