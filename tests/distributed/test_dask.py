"""Static functions over Dask arrays, on the synchronous scheduler. An unexpected warning is a failure."""

import pickle
import random
import statistics
import subprocess
import sys
import threading
import time
import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.ndimage
import scipy.special
import xarray
from dask.base import tokenize
from numpy.testing import assert_allclose, assert_array_equal

import megaops
from megaops import InputSpec, TraceError, ops, to_static
from megaops.distributed import DistributedInputSpec, ProcessMesh, Replicate, Shard, axes, graphs
from megaops.trace.trees import leaves
from tests.support import ROOT
from tests.support.sharded import check_random_program
from tests.support.stress import run_script
from tools import dask_counts

pytestmark = pytest.mark.filterwarnings("error")

RNG = np.random.default_rng(0)
X, W = RNG.normal(size=(300, 6)), RNG.normal(size=(6, 4))
LABELS = RNG.integers(0, 4, 300)
ROWS = (120, 0, 1, 79, 100)
CHUNKINGS = {"rows": (ROWS, 6), "columns": (300, (1, 3, 2)), "grid": (ROWS, (4, 2))}


@pytest.fixture(autouse=True)
def synchronous():
    with dask.config.set(scheduler="synchronous"):
        yield


def rows(x=X):
    return da.from_array(x, (ROWS, *x.shape[1:]))


def never_computed(shape=(300, 6), chunks=100):
    def fail(block):
        raise AssertionError("it was computed")

    return da.zeros(shape, chunks=chunks).map_blocks(fail, meta=np.empty((0,) * len(shape)))


def check(results, expected, tolerance=1e-11):
    results = leaves(results)
    for result, computed, value in zip(results, dask.compute(*results), leaves(expected), strict=True):
        assert isinstance(result, da.Array) and result.dtype == value.dtype
        assert_allclose(computed, value, tolerance, tolerance, strict=True)
        for index in np.ndindex(result.numblocks if result.ndim and not np.isnan(result.size) else 0):
            assert result.blocks[index].compute().shape == result.blocks[index].shape


def partition_count(*arrays):
    return len({name for x in arrays for name in x.dask.layers if name.startswith("megaops-stage")})


@pytest.mark.parametrize("smooth", [False, True])
@pytest.mark.parametrize("batch", range(3))
def test_random_programs_under_random_chunkings(batch, smooth):
    for seed in range(batch * 40, batch * 40 + (20 if smooth else 40)):
        check_random_program(seed, smooth)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


ON_ANY_CHUNKS = {
    "standardise": lambda x: (x - x.mean(0)) / x.std(0),
    "lengths": lambda x: x.sum() / len(x) + x.size * x / x.shape[1],
    "numpy operands": lambda x: x * X + np.arange(300)[:, None] - np.linspace(0, 1, 6),
    "softmax": softmax,
    "products": lambda x: (x @ W, x.T @ x, x @ x.T, x @ W[:, 0], X[:, 0] @ x),
    "views": lambda x: x.T[None, :, None] * np.ones((2, 1, 3, 1)),
    "broadcast": lambda x: np.broadcast_to(x.max(0), x.shape) + np.zeros_like(x),
    "folds": lambda x: (x.min(), (x > 2).any(0), (x > 0).sum(1), np.prod(1 + x / 99), np.logaddexp.reduce(x)),
    "stack": lambda x: np.stack([x, -x], 1),
    "python numbers": lambda x: x.astype("f4") * (len(x) / 7),
}


@pytest.mark.parametrize("chunks", CHUNKINGS.values(), ids=CHUNKINGS)
@pytest.mark.parametrize("function", ON_ANY_CHUNKS.values(), ids=ON_ANY_CHUNKS)
def test_sharding_is_carried_along_any_axis(function, chunks):
    check(to_static(function)(da.from_array(X, chunks)), function(X))


def assigned(x):
    y = x.copy()
    y[:, 1:3] = x[:, :2] * 2
    y[np.arange(len(x)), LABELS] = x[:, 5]
    return y


def counted(x):
    totals = W.copy()
    np.add.at(totals, (x[:, 0] > 0).astype(int), x[:, :4])
    return totals


ON_ROWS = {
    "slices": lambda x: x[:, 1:] - x[:, :-1] + x[:, 0, None],
    "reshapes": lambda x: (x.reshape(-1, 2, 3).sum(1), x.reshape(-1, 2), x.ravel() * X.ravel()),
    "concatenate": lambda x: np.concatenate([x, np.ones((len(x), 1)), X], 1),
    "along rows": lambda x: (np.sort(x), x.cumsum(1), x.argmax(1)),
    "table": lambda x: np.take(W, (x > 0).astype(int), 0),
    "columns": lambda x: x[:, [4, 0, 0]],
    "one from each row": lambda x: (x[np.arange(len(x)), LABELS], np.take_along_axis(x, np.argsort(x), 1)),
    "assignment": assigned,
    "add at": counted,
}


@pytest.mark.parametrize("function", ON_ROWS.values(), ids=ON_ROWS)
def test_rows_stay_apart(function):
    check(to_static(function)(rows()), function(X))


@pytest.mark.parametrize("chunks", CHUNKINGS.values(), ids=CHUNKINGS)
def test_catalogued_ops(chunks):
    def function(x):
        modes = ("sum", "sum_sqr", "min", "max", "mean")
        folds = [ops.Reduce(mode, axis)(x) for mode in modes for axis in (0, -1)]
        to_shapes = [ops.Reduce("mean")(x, np.array(shape)) for shape in ([6], [300, 1], [1])]
        column = ops.Reduce("sum", 1, keepdim=False)(x)
        return folds, to_shapes, ops.Softmax(0)(x), ops.Dot()(column, column), ops.GetVarShape()(x)

    check(to_static(function)(da.from_array(X, chunks)), function(X))


def test_ops_on_a_sharded_batch():
    def function(x):
        images, matrices = x[:, None, None] * W.T, x[:, None] * x[..., None] + np.eye(6)
        return [
            [op(x) for op in (ops.Argmax(1), ops.Argmin(-1), ops.Cumsum(1), ops.Argsort(), ops.Softmax())],
            [ops.TopK()(x, 2), ops.LayerNorm(normalized_size=6)(x, X[0], X[1]), ops.Split(1, 2)(x)],
            [op(matrices) for op in (ops.MatrixInverse(), ops.SVD(compute_uv=False), ops.Cholesky())],
            [np.linalg.det(matrices), np.linalg.eigvalsh(matrices)],
            [ops.Convolution()(images, W.reshape(4, 1, 2, 3)), ops.Pooling()(images)],
            ops.AdaptivePooling(shape=[2, 3])(images),
        ]

    check(to_static(function)(rows()), function(X))


def test_draws_on_other_threads_neither_fail_a_trace_nor_hide_its_own():
    """Dask's event loops draw from `random` at any time."""
    done = threading.Event()

    def draw():
        while not done.wait(0.001):
            random.random()

    thread = threading.Thread(target=draw)
    thread.start()
    try:
        assert_array_equal(to_static(lambda x: time.sleep(0.1) or x + 1)(X), X + 1)
        noisy = to_static(lambda x: x + statistics.NormalDist().samples(1)[0])
        assert (noisy(X) != noisy(X)).all()
    finally:
        done.set()
        thread.join()


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda x: np.sort(x * 2, 0) + x, "Sort"),
        (lambda x: x.cumsum(0), "Scan"),
        (lambda x: x[1:] - x[:-1], "Subtensor"),
        (lambda x: x[np.arange(299, -1, -1), LABELS], "IndexingMultiAxisVec"),
        (lambda x: np.concatenate([x, X]), "Concat"),
        (lambda x: x.reshape(4, -1), "Reshape"),
        (lambda x: (x[x > 0], x - x[x > 0].mean()), "Nonzero|Indexing"),
    ],
)
def test_an_op_that_needs_an_axis_whole_says_so(function, name):
    with pytest.warns(UserWarning, match=rf"({name}).* at .*test_dask.py:\d+ needs axis 0"):
        results = to_static(function)(rows())
    check(results, function(X))


def test_an_op_without_a_rule_gets_whole_inputs(monkeypatch):
    monkeypatch.delitem(axes._RULES, ops.Ufunc)
    with pytest.warns(UserWarning, match=r"Ufunc\(tanh\).* needs axis 0 and 1"):
        result = to_static(np.tanh)(da.from_array(X, CHUNKINGS["grid"]))
    assert result.npartitions == 1
    check(result, np.tanh(X))


def test_arguments_may_be_nested_and_chunked_differently():
    def function(pair, *, extra):
        return {"sum": pair[0] * pair[1] + extra["row"], "note": "kept"}

    result = to_static(function)([rows(), da.from_array(X, (77, 5))], extra={"row": da.from_array(X[0], 2)})
    assert result["note"] == "kept"
    check(result["sum"], X * X + X[0])


def test_empty_arrays():
    x = np.zeros((6, 0))
    function = to_static(lambda x: (x + 1, x.sum(1), x.sum(0)))
    check(function(da.from_array(x, (2, 1))), (x, np.zeros(6), np.zeros(0)))


def cross_entropy(parameters, x, labels):
    hidden = np.tanh(x @ parameters["w"] + parameters["table"][labels])
    return -np.mean(np.log(softmax(hidden))[np.arange(len(x)), labels]) + 0.1 * np.sum(parameters["w"] ** 2)


@pytest.mark.parametrize("open_lengths", [False, True])
def test_a_gradient_is_one_pass_over_the_rows(open_lengths):
    specs = [{}, InputSpec([None, 6], "f8"), InputSpec([None], "i8")] if open_lengths else None
    step, parameters = megaops.value_and_grad(to_static(cross_entropy, specs)), {"w": W, "table": W[:4] / 3}
    results = step(parameters, rows(), LABELS)
    check(results, step(parameters, X, LABELS))
    assert partition_count(*leaves(results)) == 3  # the penalty, the chunks, and their totals


def test_gradients_of_stacks_and_second_derivatives():
    stack = X.reshape(100, 3, 6)
    gradient = megaops.grad(lambda w, x: np.sqrt(np.mean(np.tanh(x @ w) ** 2)), (0, 1))
    check(gradient(W, da.from_array(stack, ((33, 60, 7), 3, 6))), gradient(W, stack))
    check(megaops.hessian(lambda w, x: np.sum((x @ w) ** 2))(W[:, 0], rows()), 2 * X.T @ X)


def test_vjp_and_jvp_stay_lazy():
    def function(w, x):
        return np.tanh(x @ w * 0.5)

    value, pullback = megaops.vjp(function, W, rows())
    expected, expected_pullback = megaops.vjp(function, W, X)
    check((value, pullback(value)), (expected, expected_pullback(expected)))
    check(megaops.jvp(function, (W, rows()), (W, rows())), megaops.jvp(function, (W, X), (W, X)))


def test_nothing_is_computed_or_allocated_at_the_global_size():
    x = never_computed((10**10, 100), (10**9, 100))
    function = megaops.grad(lambda x: np.mean(x) + np.sum(np.zeros_like(x)))
    tracemalloc.start()
    try:
        gradient = function(x)
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()
    assert gradient.chunks == x.chunks
    check(megaops.grad(np.mean)(rows()), np.full_like(X, 1 / X.size))


def test_sums_are_as_accurate_as_on_one_machine():
    total = to_static(lambda x: x.sum())
    large_then_small = np.array([2**24, *[1] * 200], "f4")
    assert total(da.from_array(large_then_small, 1)).compute() == 2**24 + 200
    cancelling = np.array([60000, 60000, -60000, -59968], "f2")
    check(total(da.from_array(cancelling, 2)), np.float16(32))
    check(to_static(lambda x: x @ np.ones(4, "f2"))(da.from_array(cancelling, 2)), np.float16(32))


def test_task_counts():
    x = da.from_array(np.ones((640, 3)), (10, 3))
    total = to_static(lambda x: np.sum(np.exp(x) * x + 1))(x)
    assert dask_counts.count(total)[0] == 64 + 8 + 1
    assert max(map(len, total.dask.get_all_dependencies().values())) == graphs.FAN_IN
    # exp(x) is made again, not kept: only sums and their total pass between tasks.
    tasks, moved = dask_counts.count(to_static(lambda x: np.max(np.exp(x) - np.exp(x).mean(0), 0))(x))
    assert (tasks, moved) == (2 * (64 + 8 + 1), (64 + 8 + 64 + 64 + 8) * 3 * 8)


def test_a_long_loop_does_not_repeat_its_history():
    def function(x):
        for _ in range(40):
            x = np.tanh(x - x.mean())
        return x

    result = to_static(function)(rows())
    check(result, function(X))
    assert len(pickle.dumps(result)) < 400_000


def test_the_manual_has_todays_counts():
    def ours(table):
        return [line.split("|")[:4] for line in table.splitlines() if line[:2] == "| " and line[2].isdigit()]

    assert ours((ROOT / "docs/dask.md").read_text()) == ours(dask_counts.table())


class Model:
    def __init__(self, w):
        self.w = w

    @to_static
    def forward(self, x):
        return x @ self.w

    @to_static
    def update(self, x):
        self.w = self.w + x.sum()


def test_keys_follow_everything_that_is_read():
    model, offset = Model(W.copy()), np.ones(4)
    function = to_static(lambda x, scale: model.forward(x) * scale + offset)
    first, token = function(rows(), 2.0), tokenize(model.forward)
    assert first.name == function(rows(), 2.0).name and token == tokenize(model.forward)
    model.w[0] = 0
    second = function(rows(), 2.0)
    offset += 1
    results = [first, second, function(rows(), 2.0), function(rows(), 3.0)]
    check(results, [X @ W * 2 + 1, X @ model.w * 2 + 1, X @ model.w * 2 + 2, X @ model.w * 3 + 2])
    assert token != tokenize(model.forward) and function.get_traced_count() == 1


def test_closures_tokenize_by_their_contents():
    def scaled(by):
        return to_static(lambda x: x * by)

    used = scaled(np.ones(6))
    used(X)
    assert tokenize(used, ensure_deterministic=True) == tokenize(scaled(np.ones(6))) != tokenize(scaled(X[0]))


def test_tokens_are_the_same_in_another_process():
    script = """if True:
        import numpy as np, dask.array as da, dask.base, megaops
        f = megaops.to_static(lambda x: np.tanh(x - x.mean(0)))
        op = f.get_concrete_program(np.ones((9, 3))).op
        tokens = map(dask.base.tokenize, (f, op, megaops.ops.Elemwise("add"), megaops.ops.Elemwise("mul")))
        print(f(da.ones((9, 3), chunks=2)).name, *tokens)
    """
    first, second = (subprocess.check_output([sys.executable, "-c", script]).split() for _ in range(2))
    assert first == second and len(set(first)) == 5


def test_a_dask_array_in_a_closure_or_attribute_is_an_input():
    table, model = rows(), Model(da.from_array(W, 2))
    function = to_static(lambda w: table @ w)
    check([function(W), model.forward(X)], [X @ W] * 2)
    table = never_computed()
    assert function(W).chunks == ((100,) * 3, (4,))
    table = X
    assert type(function(W)) is np.ndarray


def test_numpy_and_dask_calls_do_not_share_a_trace():
    function = to_static(lambda x: x.sum(), [InputSpec([None, 6], "f8")])
    for x in (X, X[:9]):
        assert type(function(x)) is np.float64
        check(function(da.from_array(x, 4)), x.sum())
    assert function.get_traced_count() == 2
    with pytest.raises(ValueError, match="'x' must have shape"):
        function(never_computed((4, 5)))


def test_writes_are_refused():
    def increment(x, y):
        x += y

    for args in ((never_computed(), 1.0), (X.copy(), never_computed())):
        with pytest.raises(TraceError, match=r"`x` is written to.* Dask"):
            to_static(increment)(*args)
    model = Model(W)
    with pytest.raises(TraceError, match=r"`self.w` is written to.* Dask"):
        model.update(never_computed())


def halved_until_small(x):
    while x.max() > 1:
        x = x / 2
    return x


def test_loops_and_branches_that_need_no_values_and_compiled_library_calls():
    def function(x, count):
        for turn in range(count):
            x = scipy.special.softmax(x, axis=1) + turn if turn % 2 else scipy.special.expit(x)
        x = megaops.fori_loop(0, 3, lambda i, y: y * (i + 1), x)
        return megaops.scan(lambda total, column: (total + column, column * total), x[:, 0], x.T)

    check(to_static(function)(rows(), 40), function(X, 40))


class Cube(ops.PyOpBase):
    def forward(self, x):
        return x**3


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: Cube()(x), "Cube must run once"),
        (lambda x: x + ops.UniformRNG()(np.array([6])), "UniformRNG must run once"),
        (lambda x: ops.NMSKeep(0.5, 2)(x[None, :, :4]), "NMSKeep has a loop"),
        (lambda x: x + da.ones(6), "made during the trace"),
        (lambda x: x if x.sum() > 0 else -x, "branch on the values of Dask arrays"),
        (halved_until_small, "loop or branch on the values of Dask arrays"),
        (lambda x: megaops.cond(x.sum() > 0, np.sin, np.cos, x), "branch on the values of Dask arrays"),
        (lambda x: megaops.while_loop(lambda y: y.max() > 1, np.sqrt, x), "loop.* Dask arrays"),
        (lambda x: megaops.vmap(np.sum)(x), "vmap cannot be used with Dask arrays"),
        (lambda x: scipy.ndimage.gaussian_filter(x, 1), "gaussian_filter must run once"),
        (lambda x: x + np.random.default_rng().normal(size=6), "must run once"),
    ],
)
def test_what_tasks_cannot_do_is_refused(function, message):
    with pytest.raises(TraceError, match=message):
        to_static(function)(never_computed())


def test_what_would_have_to_be_computed_is_refused():
    x, function = never_computed(), to_static(lambda x: x + 1)
    with pytest.raises(TraceError, match=r"`x`.*compute_chunk_sizes"):
        function(x[x > 0])
    function(xarray.DataArray(X))
    with pytest.raises(TraceError, match=r"`x`: this DataArray"):
        function(xarray.DataArray(x))
    with pytest.raises(TraceError, match="masked"):
        function(da.ma.masked_less(rows(), 0))


def test_blocks_that_are_not_as_declared_are_refused():
    with pytest.raises(TypeError, match="block of a Dask array' must be float32, not float64"):
        to_static(lambda x: x + 1)(rows().map_blocks(np.negative, dtype="f4")).compute()


MESH = ProcessMesh([[0, 1, 2], [3, 4, 5]], ["a", "b"])


@pytest.mark.parametrize(
    ("placements", "chunks"),
    [
        ([Shard(0), Replicate()], ((4, 3), (5,))),
        ([Shard(-1), Shard(0)], ((3, 2, 2), (3, 2))),
        ([Shard(0), Shard(0)], ((2, 1, 1, 1, 1, 1), (5,))),
        (None, ((7,), (5,))),
    ],
)
def test_a_distributed_spec_chunks_its_argument(placements, chunks):
    spec, x = DistributedInputSpec([7, 5], "f8", mesh=MESH, placements=placements), X[:7, :5]
    assert spec.local_shape == tuple(map(max, chunks))
    function = to_static(lambda x: x - x.mean(), [spec])
    for argument in (x, x.tolist(), da.from_array(x, 2)):
        assert function(argument).chunks == chunks
        check(function(argument), x - x.mean())
    check(megaops.grad(to_static(lambda x: (x * x).sum(), [spec]))(x), 2 * x)


def test_distributed_specs_are_values():
    spec = DistributedInputSpec([None, 4], "f8", "x", False, MESH, [Shard(0), Shard(1)])
    assert spec.local_shape == (None, 2) and spec.batch(3).placements == (Shard(1), Shard(2))
    assert spec.unbatch().placements == (Replicate(), Shard(0))
    assert {spec} == {pickle.loads(pickle.dumps(spec)), spec.batch(3).unbatch(), eval(repr(spec))}
    assert spec != InputSpec([None, 4], "f8", "x") != spec
    function = to_static(lambda x: x + 1)
    assert function.get_concrete_program(spec).outputs[0].shape == (None, 4)
    assert_array_equal(function(W), W + 1, strict=True)
    assert type(function(W)) is np.ndarray


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: ProcessMesh(3), TypeError, "list"),
        (lambda: ProcessMesh([]), ValueError, "empty"),
        (lambda: ProcessMesh([[0], [1, 2]]), ValueError, "one length"),
        (lambda: ProcessMesh([0, 0]), ValueError, "distinct"),
        (lambda: ProcessMesh([0.5]), TypeError, "ints"),
        (lambda: ProcessMesh([0, 1], ["a", "b"]), ValueError, "dim_names"),
        (lambda: Shard("a"), TypeError, "int"),
        (lambda: DistributedInputSpec([4]), TypeError, "ProcessMesh"),
        (lambda: DistributedInputSpec([4], mesh=MESH, placements=[0, 1]), TypeError, "Shard"),
        (lambda: DistributedInputSpec([4], mesh=MESH, placements=[Shard(0)]), ValueError, "2 placements"),
        (lambda: DistributedInputSpec([4], mesh=MESH, placements=[Shard(1)] * 2), ValueError, "axis 1"),
    ],
)
def test_bad_specs(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_with_query_planning():
    script = """
        import dask
        dask.config.set({"array.query-planning": True, "scheduler": "synchronous"})
        import dask.array as da, numpy as np, megaops
        from tests.support.sharded import check_random_program

        for seed in range(40):
            check_random_program(seed, smooth=seed % 4 == 0)
        x, centre = np.arange(24.0).reshape(8, 3), megaops.to_static(lambda x: x - x.mean(0))
        twice = centre(centre(da.from_array(x, 2).rechunk(3)[1:] * 2) + 1) + 1
        np.testing.assert_allclose(twice.persist().compute(), 2 * (x[1:] - x[1:].mean(0)) + 1)
        print(type(twice.expr).__name__)
    """
    assert run_script(script) == "Elemwise"


def test_dask_is_optional():
    script = """if True:
        import sys, numpy, megaops
        megaops.to_static(lambda x: x + 1)(numpy.ones(2))
        assert "dask" not in sys.modules
        sys.modules["dask"] = None
        megaops.distributed
    """
    error = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "ImportError: megaops.distributed needs Dask" in error and "'dask' extra" in error
