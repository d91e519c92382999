"""InputSpec, open lengths, the function spec and concrete programs."""

import pickle
import typing

import numpy as np
import pytest

from megaops import InputSpec, TraceError, to_static
from tests.support.static import agrees, assert_same, ramp

ROWS = InputSpec([None, 3], "float64")
VECTOR = InputSpec([None], "float64")


def test_specs_are_values():
    spec = InputSpec.from_numpy(ramp(2, 3), "x")
    assert (spec.shape, spec.dtype, spec.name, spec.stop_gradient) == ((2, 3), np.float64, "x", False)
    assert spec.batch(-1).shape == (None, 2, 3) and spec.unbatch().shape == (3,) and spec.shape == (2, 3)
    assert pickle.loads(pickle.dumps(spec)) == spec == eval(repr(spec))
    assert InputSpec([]).dtype == np.float32


@pytest.mark.parametrize(
    ("error", "make"),
    [
        (TypeError, lambda: InputSpec(3)),
        (TypeError, lambda: InputSpec([1.5])),
        (ValueError, lambda: InputSpec([-2])),
        (TypeError, lambda: InputSpec([1], "U3")),
        (ValueError, lambda: InputSpec([]).unbatch()),
        (TypeError, lambda: to_static(lambda x: x, ROWS)),
        (ValueError, lambda: to_static(lambda x: x, [ROWS, ROWS])),
        (ValueError, lambda: to_static(lambda x: x, [ROWS])()),
        (TypeError, lambda: to_static(lambda x: x, [[ROWS]])({"a": ramp(1, 3)})),
        (ValueError, lambda: to_static(lambda x: x, [[ROWS, ROWS]])([ramp(1, 3)])),
        (ValueError, lambda: to_static(lambda x: x).concrete_program),
    ],
)
def test_bad_specs(error, make):
    with pytest.raises(error):
        make()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.sum(0) / x.shape[0] + len(x),
        lambda x: x[: x.shape[0] // 2],
        lambda x: x.reshape(x.shape[0] * 3) + np.arange(x.size),
        lambda x: np.ones((x.shape[0], 1), "float32") * x.shape[0],
        lambda x: (x.shape, isinstance(x.shape[0], int)),
    ],
)
def test_one_trace_serves_every_length(function, level):
    f = to_static(function, [ROWS], level)
    for n in (4, 1, 0, 7):
        with np.errstate(all="ignore"):
            agrees(f, ramp(n, 3))
    assert f.get_traced_count() == 1


def test_an_open_length_cannot_steer():
    with pytest.raises(TraceError, match="open length"):
        to_static(lambda x: list(x), [ROWS], fallback=False)(ramp(2, 3))


def test_a_call_that_contradicts_its_spec():
    f = agrees(to_static(lambda data: data["k"] * 2, [{"k": ROWS}]), {"k": ramp(2, 3)})
    with pytest.raises(ValueError, match=r"data\['k'\].*shape"):
        f({"k": ramp(2, 4)})
    with pytest.raises(TypeError, match=r"data\['k'\].*float64"):
        f({"k": ramp(2, 3, dtype="float32")})


def test_specs_that_share_a_name_are_one_input():
    spec, x = InputSpec([None], "float64", "v"), ramp(3)
    f = agrees(to_static(lambda a, b: a * b, [spec, spec]), x, x)
    assert [given.name for given in f.concrete_program.inputs] == ["v"]
    with pytest.raises(ValueError, match="same array"):
        f(x, ramp(3))


@pytest.mark.parametrize("first", [VECTOR, InputSpec([3], "float64"), None])
def test_one_array_for_two_specs(first):
    f, x = to_static(lambda a, b: a - 2 * b, [first, VECTOR]), ramp(3)
    agrees(f, x, x)
    agrees(f, x, -x)


def test_names_and_constants():
    f = to_static(lambda x, inputs, table, n: x * n, [ROWS, [ROWS, VECTOR], {"k": ROWS}, 3])
    program = f.concrete_program
    assert [spec.name for spec in program.inputs] == ["x", "inputs_0", "inputs_1", "k"]
    assert [spec.shape for spec in program.outputs] == [(None, 3)]
    assert f.function_spec.args_name == ["x", "inputs", "table", "n"]
    assert f.function_spec.flat_input_spec == [ROWS, ROWS, VECTOR, ROWS, 3]
    assert f.get_concrete_program(n=3).op is program.op


def test_specs_inside_a_named_tuple_with_methods():
    class Batch(typing.NamedTuple):
        x: np.ndarray

        def total(self):
            return self.x.sum(0)

    program = to_static(lambda batch: batch.total()).get_concrete_program(Batch(ROWS))
    assert_same(program.op(ramp(5, 3)), ramp(5, 3).sum(0))


def test_the_function_spec_arranges_arguments():
    spec = to_static(lambda x, y, k=2, **more: x, [ROWS]).function_spec
    assert spec.unified_args_and_kwargs([1], {"y": 5, "z": 6}) == ((1, 5, 2), {"z": 6})
    args, _ = spec.args_to_input_spec([ramp(2, 3), ramp(4), 2], {})
    assert args == (InputSpec([None, 3], "float64", "x"), InputSpec([4], "float64", "y"), 2)


def test_a_concrete_op_is_pure_and_checks_its_inputs():
    def f(x):
        x[0] = 0
        return x * 2

    op, x = to_static(f).get_concrete_program(ROWS).op, ramp(2, 3)
    result, written = op(x)
    assert_same(x, ramp(2, 3))
    assert_same((result, written), (f(x), x))
    for call in (op, to_static(lambda x: op(x))):
        with pytest.raises(ValueError, match="shape"):
            call(ramp(2, 4))
        with pytest.raises(TypeError, match="float64"):
            call(ramp(2, 3, dtype="int32"))
