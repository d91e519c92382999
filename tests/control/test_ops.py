"""`ops.Loop` and `ops.Branch`: in the builder, in reports, and in files."""

import copy
import pickle

import numpy as np
import pytest

import megaops
from megaops import FormatError, ops, to_static
from tests.control.test_errors import solve
from tests.control.test_meaning import NATIVE
from tests.saved_samples import edited, load_bytes, reloaded, saved
from tests.support.control import noise, same


def built(name, input_count, make, level=None):
    b = ops.SubgraphBuilder(name)

    def step(op, *operands):
        variables = [x if isinstance(x, int) else b.apply_const(x) for x in operands]
        return b.apply(ops.Elemwise(op) if type(op) is str else op, variables)

    b.outputs(make(step, *(b.input() for _ in range(input_count))))
    return b.get() if level is None else b.compile(level)


def halving(step, turn, x, limit):
    (half,) = step("mul", x, 0.5)
    (total,) = step(ops.Reduce("sum"), half)
    return [*step("lt", limit, total), half, total, turn]


LOOP = ops.Loop(built("halving", 3, halving), carried=1)
BRANCH = ops.Branch(*(built(mode, 1, lambda step, x, mode=mode: step(mode, x)) for mode in ("sin", "cos")))
TURNING = built("turning", 2, lambda step, turn, x: [*step("lt", 0.0, 1.0), *step(ops.Dimshuffle([1, 0]), x)])


@pytest.mark.parametrize("size", [3, 100])
@pytest.mark.parametrize(("count", "go", "turns"), [(-1, True, 5), (2, True, 2), (0, True, 0), (9, False, 0)])
def test_a_loop(level, size, count, go, turns):
    op, x = built("outer", 4, lambda step, *given: step(LOOP, *given), level), np.full(size, 32 / size)
    found = op(np.array(count), np.array(go), x, np.array(1.5))
    sums = 32 / 2.0 ** np.arange(1, turns + 1)
    same(
        [found[0], found[1], found[2].ravel(), found[3]],
        [np.array(turns), x / 2**turns, sums, np.arange(turns)],
    )


def test_a_branch(level):
    op, x = built("outer", 2, lambda step, *given: step(BRANCH, *given), level), noise(0)
    same((op(np.array(True), x), op(np.array([0.0]), x), BRANCH(1, x)), (np.sin(x), np.cos(x), np.sin(x)))


def test_they_are_values():
    for op in (LOOP, BRANCH):
        for other in (copy.copy(op), copy.deepcopy(op), pickle.loads(pickle.dumps(op)), reloaded(op)):
            assert other == op and hash(other) == hash(op) and str(other) == str(op)
    assert LOOP != ops.Loop(LOOP.body, 0) and BRANCH != ops.Branch(BRANCH.no, BRANCH.yes) != LOOP
    assert repr(LOOP) == "Loop('halving', carried=1)" and "COS" in str(BRANCH)


@pytest.mark.parametrize(
    ("use", "error", "message"),
    [
        (lambda: ops.Loop(np.sin), TypeError, "must come from SubgraphBuilder"),
        (lambda: ops.Loop(LOOP.body, 3), ValueError, "carries 3"),
        (lambda: ops.Branch(LOOP.body, BRANCH.no), ValueError, "must match"),
        (lambda: LOOP(1, True, noise(0)), ValueError, "4 inputs"),
        (lambda: LOOP(1.5, True, noise(0), 1.0), TypeError, "one integer"),
        (lambda: LOOP(1, True, np.arange(3), 1.0), TypeError, "one dtype"),
        (lambda: BRANCH(np.ones(2), noise(0)), ValueError, "one element"),
        (lambda: ops.Loop(TURNING)(2, True, np.ones(3)), ValueError, "Dimshuffle.*distinct axes"),
        (lambda: ops.Branch(TURNING, TURNING)(True, 0, np.ones(3)), ValueError, "Dimshuffle.*distinct axes"),
    ],
)
def test_bad_input(use, error, message):
    with pytest.raises(error, match=message):
        use()


@pytest.mark.parametrize("function", NATIVE)
def test_a_function_is_saved_and_pickled(function):
    static = to_static(function)
    static(noise(0), noise(9))
    loaded = reloaded(static)
    for other in (loaded, pickle.loads(pickle.dumps(loaded))):
        ours, theirs = (noise(1), noise(8)), (noise(1), noise(8))
        same((other(*ours), ours), (function(*theirs), theirs))


@pytest.mark.parametrize("how", ["constant", "formatted", "own"])
def test_a_saved_function_raises_the_users_error(how):
    static = to_static(solve)
    static(np.ones(2), how)
    loaded = reloaded(static, allow_import=how != "constant")
    with pytest.raises((ValueError, RuntimeError, ArithmeticError), match=r"diverged|step 7"):
        loaded(np.full(2, 1.1), how)


def test_a_loaded_body_is_checked_and_counted():
    def unknown_variable(document):
        next(x for x in document["definitions"] if "subgraph" in x)["outputs"][0] = 99

    def doubled_again_and_again(document):
        definitions = document["definitions"]
        for _ in range(30):
            steps = [[len(definitions) - 1, [0, 0], [1]]]
            definitions.append(
                {
                    "subgraph": "g",
                    "inputs": 1,
                    "constants": [],
                    "steps": steps,
                    "outputs": [1],
                    "has_grad": [True],
                }
            )
            definitions.append({"op": "Branch", "yes": len(definitions) - 1, "no": len(definitions) - 1})

    def any_class(document):
        document["definitions"].append({"op": "Raise", "error": "SystemExit", "args": []})

    for change, message in (
        (unknown_variable, "unknown variable"),
        (doubled_again_and_again, "limit"),
        (any_class, "SystemExit"),
    ):
        with pytest.raises(FormatError, match=message):
            load_bytes(edited(saved(BRANCH), change))


def relax(u, tolerance):
    change = u.max()
    while change > tolerance:
        new = u.copy()
        new[1:-1] = (u[2:] + u[:-2]) / 2
        change = np.abs(new - u).max()
        for _ in range(2):
            if change > 1:
                new = new / 2
        u = new
    return u


def test_explain_shows_each_loop_and_why_one_is_unrolled():
    report = megaops.explain(relax, noise(0), 1e-2)
    lines = str(report).splitlines()
    assert (
        lines[1].endswith("while change > tolerance:")
        and "launch" in lines[2]
        and lines[3].startswith("  branch at")
    )
    assert "unrolled: it is short" in str(report) and report.kernels
    assert str(pickle.loads(pickle.dumps(report))) == str(report) and "control code" in report.to_dot()


def test_profile_goes_by_line_inside_a_body():
    def function(x, a):
        for i in range(200):
            x[i % 3] += 1
            a = np.tanh(a @ a)
        return a

    x, first = np.zeros(3), function.__code__.co_firstlineno
    report = megaops.profile(function, x, noise(0, 60, 60))
    assert {line - first for _, line in report.by_line} >= {2, 3} and not x.any()
    assert sum(report.by_line.values()) <= report.seconds * 1.001


def test_dask_arrays_are_refused_by_name():
    import dask.array as da

    with pytest.raises(megaops.TraceError, match="Branch cannot be used with Dask"):
        to_static(lambda x: BRANCH(x[0] > 0, x))(da.ones(4, chunks=2))
    with pytest.raises(megaops.TraceError, match="Dask"):
        to_static(relax)(da.ones(4, chunks=2), 0.1)
