"""What was saved once loads for good. The files in tests/data/version_1 are never written again.

After adding an op, a parameter or an enum member, pin it with `python -m tests.files.test_format_promise`.
"""

import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import megaops
from megaops.files.values import OP_TYPES
from tests import saved_samples as samples
from tests.saved_samples import Model, nested_op
from tests.support import DATA
from tests.support.finite_differences import numeric_jacobian

PINNED = DATA / "saved_names.txt"
X = np.linspace(-1, 2, 12).reshape(4, 3)
RECORDED = json.loads((DATA / "version_1" / "expected.json").read_text())


def names_in_the_schema():
    names = set()
    for name, kind in OP_TYPES.items():
        names |= {name, *(f"{name}.{field}" for field in kind._fields)}
        for enum_name, enum in vars(kind).items():
            names |= {f"{name}.{enum_name}.{member}" for member in getattr(enum, "__members__", ())}
    return names


def test_no_op_parameter_or_member_is_renamed():
    assert not set(PINNED.read_text().split()) - names_in_the_schema(), "saved files hold these names"


def test_every_name_is_pinned():
    assert not names_in_the_schema() - set(PINNED.read_text().split()), f"run python -m {__name__}"


def read(name, **options):
    path = DATA / "version_1" / name
    return pickle.loads(path.read_bytes()) if path.suffix == ".pickle" else megaops.load(path, **options)


@pytest.mark.parametrize("name", ["op.megaops", "op.pickle"])
def test_an_op_of_version_1(name):
    op, x = read(name), X[:, :2]
    assert op == nested_op()
    y, rest = op(x)
    assert_allclose(y, RECORDED["op"])
    assert_allclose(y, np.hypot(np.tanh(np.tanh(x + np.array([1, -1])) + np.array([1, -1])) @ [[1], [2]], 2))
    assert_array_equal(rest, x[1:])


@pytest.mark.parametrize("name", ["method.megaops", "method.pickle"])
def test_a_method_of_version_1(name):
    step, plain = read(name), Model()
    found, expected = step(X, 0.25), plain.step(X, 0.25)
    assert_allclose(found["y"], RECORDED["method"])
    assert_allclose(found["range"], expected["range"])
    assert (found["rows"], found["note"], step.numbers["steps"]) == (4, (None, "done"), 1)
    assert_allclose([step.buffers["total"], step.buffers["mean"]], [plain.total, plain.mean])
    gradient = megaops.grad(lambda x: step(x)["y"].sum())(X)
    assert_allclose(gradient, (1 - expected["y"] ** 2) @ plain.layers[0]["w"].T)
    with pytest.raises(ValueError, match="rate"):
        step(X, -1.0)


def test_python_ops_of_version_1():
    function, x = read("python_ops.megaops", allow_import=True), X[0]
    assert_allclose(function(x), RECORDED["python_ops"])
    for gradient in (megaops.grad(lambda x: function(x).sum()), read("gradient.megaops", allow_import=True)):
        assert_allclose(gradient(x), -12 * np.cos(x**3) * x**2)


@pytest.mark.parametrize("name", ["decorated.megaops", "decorated.pickle"])
def test_a_decorated_function_of_version_1(name):
    assert_allclose(read(name)(X[0]), np.logaddexp(0, X[0]))
    assert read("decorated.pickle") is samples.softplus


def test_a_static_method_of_version_1():
    assert_allclose(read("bound_method.pickle")(X, 0.25)["y"], RECORDED["method"])


def test_derivatives_of_version_1():
    x = X[0]
    value, gradient = read("gradient.pickle")(x)
    assert_allclose(value, samples.energy(x))
    for found in (gradient, read("pullback.pickle")(1.0)[0]):
        assert_allclose(found, np.cos(x) * x + np.sin(x))


@pytest.mark.parametrize("name", ["traced_op.megaops", "traced_op.pickle"])
def test_a_traced_op_of_version_1(name):
    op, x = read(name), X[0]
    assert_allclose(op(x), np.sum(np.logaddexp(0, x) ** 2))
    assert_allclose(megaops.grad(op)(x), 7 * np.logaddexp(0, x) / (1 + np.exp(-x)))


@pytest.mark.parametrize("name", ["primitive.megaops", "primitive.pickle"])
def test_a_primitive_with_signatures_of_version_1(name):
    op, x = read(name, allow_import=True), X[0].astype("float32")
    # The signatures give both inputs one dtype.
    assert_array_equal(op(x, np.array([1, 2, 3], "int8")), x + np.float32([4, 8, 12]), strict=True)


def test_decorators_of_version_1():
    square, absolute, sine = read("decorators.pickle")
    assert square is samples.steep_square and absolute(-2) == 2
    assert_allclose(megaops.grad(lambda x: sine(x).sum())(X), np.cos(X) / 2)
    assert_allclose(read("to_static.pickle")(samples.energy)(X), samples.energy(X))


def test_what_a_loaded_function_gave_in_version_1():
    plain = Model()
    expected, found = plain.step(X, 0.25), read("loaded_result.pickle")
    assert_allclose([found["range"].low, found["range"].high], expected["range"])
    parameters, buffers, numbers = read("loaded_state.pickle")
    assert_array_equal(parameters["bias"], plain.bias)
    assert_allclose(buffers["total"], plain.total)
    assert dict(numbers) == {"steps": 1}


@pytest.mark.parametrize("suffix", ["megaops", "pickle"])
def test_control_flow_of_version_1(suffix):
    loop, gradients = read(f"loop.{suffix}"), read(f"mapped_gradient.{suffix}")
    assert_allclose([*map(loop, X)], [*map(samples.settle, X)])
    assert_allclose(gradients(X), [numeric_jacobian(samples.settle, [x]) for x in X], 1e-5)
    with pytest.raises(ValueError, match="too low"):
        loop(X[0] - 10)


def test_a_library_call_of_version_1():
    assert_allclose(read("library_call.megaops", allow_import=True)(X), samples.spread(X))


def test_descriptions_of_version_1():
    assert read("function_spec.pickle").flat_input_spec == [megaops.InputSpec([None], "float64")]
    program = read("concrete_program.pickle")
    assert [spec.name for spec in program.inputs] == ["a", "x", "y"]
    assert_allclose(program.op(2.0, X[0], X[1]), 2 * X[0] + X[1])
    report = read("profile.pickle")
    assert "sin" in report.kernels[0].ops and str(report).startswith("energy at level 2: 1 kernel")


if __name__ == "__main__":
    PINNED.write_text("\n".join(sorted({*PINNED.read_text().split(), *names_in_the_schema()})) + "\n")
