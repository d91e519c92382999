"""SubgraphBuilder, the ops that it makes, and the process-wide settings."""

import copy
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import megaops
from megaops import ops
from tests.support.levels import ISAS, assert_fresh

X = np.linspace(-2, 2, 6, dtype=np.float32).reshape(2, 3)


def shifted(shift=1, mode="tanh", name="shifted", scope="", dtype="float32"):
    builder = ops.SubgraphBuilder(name)
    x = builder.input()
    total = builder.apply(ops.Elemwise("add", scope=scope), [x, builder.apply_const(shift, dtype, "cpu0")], 1)
    builder.outputs(builder.apply(ops.Elemwise(mode), total))
    return builder


@pytest.fixture(params=["get", 0, 1, 2])
def finish(request):
    return lambda builder: builder.get() if request.param == "get" else builder.compile(request.param)


def test_variables_count_from_one():
    builder = ops.SubgraphBuilder("counting")
    assert [builder.input(), builder.apply_const(1), builder.input()] == [1, 2, 3]
    assert list(builder.apply(ops.Split(0, 2), [3])) == [4, 5]


def test_results_are_op_defs():
    plain, fast = shifted().get(), shifted().compile()
    assert type(plain) is ops.SubgraphOp and type(fast) is ops.CompiledOp
    assert isinstance(plain, ops.OpDef) and isinstance(fast, ops.OpDef)
    assert fast == shifted().compile(gopt_level=2)
    assert_array_equal(plain(X), shifted().compile(0)(X))


def test_one_op_takes_any_shape_and_dtype(finish):
    op = finish(shifted())
    for x in (X, X.T, X.astype(np.float64), X[0, 0], X[:0], X.reshape(1, 2, 3).astype(np.int16), X):
        (y,) = megaops.apply(op, x)
        assert_allclose(y, np.tanh(x + np.float32(1)), rtol=1e-6, strict=True)


def test_inputs_may_come_between_steps(finish):
    builder = ops.SubgraphBuilder("late")
    (negated,) = builder.apply(ops.Elemwise("negate"), [builder.input()])
    builder.outputs(builder.apply(ops.Elemwise("sub"), [negated, builder.input()]))
    assert_array_equal(finish(builder)(X, X[0]), -X - X[0])


def test_inputs_constants_and_repeats_come_out_as_new_arrays(finish):
    builder = ops.SubgraphBuilder("aliases")
    x, constant = builder.input(), builder.apply_const([1, 2], "int8")
    (y,) = builder.apply(ops.Elemwise("negate"), [x])
    builder.outputs([x, constant, y, y])
    op = finish(builder)
    for _ in range(2):
        outputs = op(X)
        assert_fresh(outputs, [X])
        for output, expected in zip(outputs, [X, np.int8([1, 2]), -X, -X], strict=True):
            assert_array_equal(output, expected, strict=True)
            output[...] = 0


def test_a_constant_is_copied(finish):
    shift = np.ones(3, np.float32)
    builder = shifted(shift, "negate")
    shift[:] = 9
    assert_array_equal(finish(builder)(X), -(X + 1))


def test_a_number_without_a_dtype_is_weak(finish):
    x = X.astype(np.float16)
    assert_array_equal(finish(shifted(0.5, "negate", dtype=None))(x), -(x + 0.5), strict=True)


@pytest.mark.parametrize("clone", [ops.SubgraphBuilder, copy.copy, copy.deepcopy])
def test_a_copied_builder_goes_its_own_way(clone):
    original = shifted()
    other = clone(original)
    assert other.get() == original.get()
    other.outputs(other.apply(ops.Elemwise("mul"), [1, other.input()]))
    assert original.get() == shifted().get()
    assert original.input() == 5
    assert_array_equal(other.get()(X, X), X * X)


def test_results_are_snapshots(finish):
    builder, step = ops.SubgraphBuilder("snapshot"), ops.Elemwise("negate")
    y = builder.apply(step, [builder.input()])
    step.mode = "exp"
    builder.outputs(y)
    op = finish(builder)
    step.mode = "sin"
    builder.input()
    builder.outputs(builder.apply(step, y))
    assert_array_equal(op(X), -X)


def test_subgraphs_nest(finish, level):
    inner, builder = finish(shifted()), ops.SubgraphBuilder("twice")
    builder.outputs(builder.apply(inner, builder.apply(inner, [builder.input()])))
    outer = builder.compile(level)
    for op in (outer, pickle.loads(pickle.dumps(outer))):
        assert op == outer
        assert_allclose(op(X), np.tanh(np.tanh(X + 1) + 1), rtol=1e-6)


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda op: pickle.loads(pickle.dumps(op))])
def test_pickles_and_copies_keep_everything(finish, clone):
    builder = shifted([1, 2, 3], scope="inner")
    builder.outputs_has_grad([False])
    op = finish(builder)
    op.scope = "outer"
    expected = op(X)
    other = clone(op)
    assert (other, hash(other), str(other), other.scope) == (op, hash(op), str(op), "outer")
    assert_array_equal(other(X), expected)


def test_equality_ignores_names_and_scopes(finish):
    a, b = finish(shifted(np.nan)), finish(shifted(np.nan, name="other", scope="elsewhere"))
    assert a == b and (a != b) is False and hash(a) == hash(b)


def test_structure_and_level_tell_ops_apart():
    stopped = shifted()
    stopped.outputs_has_grad([False])
    builders = [shifted(shift) for shift in (1, [1], 0.0, -0.0)]
    builders += [shifted(mode="exp"), shifted(dtype="float64"), shifted(dtype=None), stopped]
    different = [op for b in builders for op in (b.get(), b.compile(0), b.compile(1), b.compile(2))]
    assert all(different.count(op) == 1 for op in different)
    assert len(set(different)) == len(different)
    assert different[0] != 3
    with pytest.raises(TypeError):
        sorted(different)


def test_str_lists_the_graph(finish):
    text = str(finish(shifted(scope="bias")))
    places = [text.index(word) for word in ("shifted", "float32", "ADD", "bias", "TANH")]
    assert places == sorted(places)


ADD = ops.Elemwise("add")
MISTAKES = {
    "unknown variable": (ValueError, "99", lambda b: b.apply(ADD, [1, 99])),
    "variable zero": (ValueError, "variable 0", lambda b: b.apply(ADD, [0, 1])),
    "negative variable": (ValueError, "-1", lambda b: b.apply(ADD, [-1, 1])),
    "unknown output": (ValueError, "99", lambda b: b.outputs([99])),
    "input count": (ValueError, "ADD.*shifted", lambda b: b.apply(ADD, [1])),
    "nested input count": (ValueError, "shifted", lambda b: b.apply(b.get(), [1, 1])),
    "output count": (ValueError, "nr_outputs", lambda b: b.apply(ADD, [1, 1], 2)),
    "flag count": (ValueError, "2", lambda b: b.outputs_has_grad([True, True])),
    "not an op": (TypeError, "OpDef", lambda b: b.apply("add", [1, 1])),
    "not a variable": (TypeError, "float", lambda b: b.apply(ADD, [1, 1.0])),
    "string constant": (TypeError, "shifted", lambda b: b.apply_const("one")),
    "device": (ValueError, "CPU", lambda b: b.apply_const(1, "float32", "gpu0")),
    "high level": (ValueError, "4", lambda b: b.compile(4)),
    "negative level": (ValueError, "-1", lambda b: b.compile(-1)),
    "level type": (TypeError, "str", lambda b: b.compile("2")),
    "name": (TypeError, "int", lambda b: ops.SubgraphBuilder(3)),
    "no outputs": (ValueError, "outputs", lambda b: ops.SubgraphBuilder("empty").get()),
}


@pytest.mark.parametrize(("error", "words", "mistake"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_refused_at_once_and_changes_nothing(error, words, mistake):
    builder = shifted()
    with pytest.raises(error, match=words):
        mistake(builder)
    assert builder.get() == shifted().get()
    assert builder.input() == 5


def test_a_bad_call_names_op_scope_and_subgraph(finish):
    op = finish(shifted([1, 2, 3], scope="bias"))
    with pytest.raises(ValueError) as caught:
        op(X.T)
    assert all(word in str(caught.value) for word in ("Elemwise", "bias", "shifted", "(3, 2)"))
    for arguments in [(), (X, X)]:
        with pytest.raises(ValueError, match="shifted"):
            op(*arguments)
    assert_allclose(op(X), np.tanh(X + np.float32([1, 2, 3])), rtol=1e-6)


@pytest.mark.parametrize(("count", "error"), [(0, ValueError), (-1, ValueError), (1.5, TypeError)])
def test_a_bad_thread_count_changes_nothing(count, error):
    before = megaops.get_num_threads()
    with pytest.raises(error, match="threads"):
        megaops.set_num_threads(count)
    assert megaops.get_num_threads() == before


def run_module(**variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MEGAOPS_")}
    command = [sys.executable, "-m", "megaops"]
    return subprocess.run(command, env=environment | variables, capture_output=True, text=True, timeout=60)


def test_the_module_prints_the_version_and_the_best_instruction_set():
    done = run_module()
    assert done.returncode == 0, done.stderr
    assert f"megaops {megaops.__version__}" in done.stdout
    assert f"instruction set: {ISAS[-1]} " in done.stdout


@pytest.mark.parametrize("cap", ["baseline", "avx2", "avx512"])
def test_the_environment_sets_threads_and_caps_the_instruction_set(cap):
    done = run_module(MEGAOPS_ISA=cap, MEGAOPS_NUM_THREADS="3")
    assert f"instruction set: {cap if cap in ISAS else ISAS[-1]} " in done.stdout, done.stderr
    assert "threads: 3\n" in done.stdout


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("MEGAOPS_ISA", "mmx"),
        ("MEGAOPS_JIT", "maybe"),
        ("MEGAOPS_NUM_THREADS", "0"),
        ("MEGAOPS_NUM_THREADS", "many"),
    ],
)
def test_a_bad_environment_variable_is_named(name, value):
    done = run_module(**{name: value})
    message = done.stderr.splitlines()[-1]
    assert done.returncode and name in message and repr(value) in message
