"""megaops.primitive: attributes, inference, folding, signatures, registries and hooks."""

import collections
import copy
import types

import numpy as np
import pytest

import megaops
from megaops import InputSpec, TraceError, grad, ops, to_static
from megaops.primitive import (
    HookBackward,
    InsertGradientOf,
    Primitive,
    PrimitiveWithCheck,
    PrimitiveWithInfer,
    PrimType,
    backward_hook,
    bprop_getters,
    constexpr,
    make_sig,
    prim_attr_register,
    sig_dtype,
    sig_rw,
    vm_impl_registry,
)
from tests.support.levels import compile_op

X = np.array([0.5, -1.0, 2.0])


class Power(PrimitiveWithInfer):
    @prim_attr_register
    def __init__(self, exponent, sign=1):
        pass

    def vm_impl(self, x):
        return self.sign * x**self.exponent

    def get_bprop(self):
        n = self.exponent
        return lambda x, out, dout: (self.sign * n * x ** (n - 1) * dout,)


class Add(PrimitiveWithCheck):
    def check_shape(self, a, b):
        if len(a) > 2:
            raise ValueError("too many axes")

    def vm_impl(self, a, b):
        return a + b

    def get_bprop(self):
        return lambda a, b, out, dout: (dout, dout)


def test_attributes():
    op = Power(2)
    assert isinstance(op, ops.PyOpBase) and op.name == "Power" and op.prim_type is PrimType.py_infer_shape
    assert op.add_prim_attr("tags", ["a"]).get_attr_dict() == {"exponent": 2, "sign": 1, "tags": ["a"]}
    clone = copy.copy(op.set_prim_instance_name("first"))
    clone.add_prim_attr("exponent", 3).add_prim_attr("new", 0).tags.append("b")
    assert repr(op) == "Power 'first'(exponent=2, sign=1, tags=['a'])"
    assert (op(X)[2], clone(X)[2]) == (4, 8)
    with pytest.raises(TypeError, match="cannot be a module"):
        op.add_prim_attr("library", np)
    with pytest.raises(ValueError, match="would hide"):
        op.add_prim_attr("infer", 1)


def test_changes_reach_every_cached_program(level):
    op = Power(2)
    built = compile_op(op, 1, level)
    made_inside = to_static(grad(lambda x: Power(op.exponent, sign=-1)(x).sum()), gopt_level=level)
    gradient = to_static(grad(lambda x: built(x).sum()), gopt_level=level)
    for n in (2, 3, 4):
        op.add_prim_attr("exponent", n)
        np.testing.assert_allclose([built(X), megaops.apply(op, X)[0]], [X**n] * 2)
        np.testing.assert_allclose([gradient(X), -made_inside(X)], [n * X ** (n - 1)] * 2)
    np.testing.assert_allclose(megaops.hessian(lambda x: op(x).sum())(X), np.diag(12 * X**2))


def test_several_outputs():
    class MinMax(PrimitiveWithInfer):
        def infer_shape(self, shape):
            return (), ()

        def infer_dtype(self, dtype):
            return dtype, dtype

        def vm_impl(self, x):
            return x.min(), x.max()

        def get_bprop(self):
            return lambda x, out, dout: (x == out[0]) * dout[0] + (x == out[1]) * dout[1]

    assert MinMax()(X) == (-1, 2)
    assert grad(lambda x: MinMax()(x)[1] * 3)(X).tolist() == [0, 0, 3]


@pytest.mark.parametrize(
    ("shape", "dtype", "error", "message"),
    [
        ("wide", "f8", TypeError, "infer_shape must give a shape for output 0, not 'wide'"),
        ([-4], "f8", ValueError, "infer_shape must give a shape"),
        ([3], "text", TypeError, "infer_dtype must give a dtype for output 0, not 'text'"),
        (([3], [3]), "f8", ValueError, "infer_shape gives 2 outputs, but infer_dtype gives 1"),
        ([4], "f8", ValueError, r"vm_impl: output 0 must have shape \(4,\), not \(3,\)"),
        ([3], "f4", TypeError, "vm_impl: output 0 must be float32, not float64"),
    ],
)
def test_wrong_inference_is_named(shape, dtype, error, message):
    op = Power(2)
    op.infer_shape, op.infer_dtype = lambda _: shape, lambda _: dtype
    for run in (op, compile_op(op, 1, 2), to_static(lambda x: op(x))):
        with pytest.raises(error, match=f"Power: {message}"):
            run(X)


def test_checks_only_validate():
    op, column = Add(), np.ones((2, 1), "f4")
    for run in (op, compile_op(op, 2, 2), to_static(op)):
        assert run(column, X).shape == (2, 3) and run(column, 2.0).dtype == np.float32
        with pytest.raises(ValueError, match="too many axes"):
            run(column[None], X)
    op.infer_shape = lambda a, b: (2, 3)
    assert op.set_prim_type(PrimType.py_infer_shape)(column[None][0], X.astype("f4")).shape == (2, 3)
    op.infer_shape = lambda a, b: a
    assert op(column[None], column).shape == (1, 2, 1)


def test_infer_value_folds():
    seen = []

    class Times(Power):
        def infer_value(self, x):
            seen.append(x)
            return None if x is None else x * self.exponent

        def vm_impl(self, x):
            return -x

    op = Times(2)
    static = to_static(lambda x: (x[: int(op(np.array(1)))], op(x)))
    built = compile_op(op, 1, 2, {0: X})
    for op.exponent in (2, 3):
        np.testing.assert_array_equal(static(X)[0], X[: op.exponent])
        np.testing.assert_array_equal([static(X)[1], built(), op(X)], [-X, X * op.exponent, X * op.exponent])
    assert any(value is None for value in seen)


def test_constant_primitives_and_inputs():
    calls = []

    class Size(Primitive):
        def vm_impl(self, shape):
            calls.append(shape)
            return np.prod(shape)

    class Roll(PrimitiveWithInfer):
        def vm_impl(self, x, shift):
            return np.roll(x, shift)

    size, roll = Size("Size").set_const_prim(True), Roll().set_const_input_indexes([1])
    static = to_static(lambda x: np.ones(size(x.shape)))
    assert static(np.ones((2, 3))).shape == static(np.ones((2, 3))).shape == (6,) and len(calls) == 1
    assert size((2, 5)) == 10
    rolled = to_static(lambda x, shift: roll(x, shift), fallback=False)
    assert [rolled(X, 1)[0], rolled(X, 2)[0], compile_op(roll, 2, 2, {1: 1})(X)[0]] == [2, -1, 2]
    with pytest.raises(TraceError, match="input 0 of Size must be a constant"):
        to_static(lambda x: size(x), fallback=False)(X)
    with pytest.raises(TraceError, match="input 1 of Roll must be a constant"):
        rolled(X, np.array(1))
    with pytest.raises(TypeError, match="input 1 must be a constant"):
        compile_op(roll, 2, 2)


def test_constexpr():
    calls, padding = [], [1]

    @constexpr
    def padded(shape):
        calls.append(shape)
        return tuple(n + padding[0] for n in shape)

    static = to_static(lambda x: np.ones(padded(x.shape)))
    assert static(X).shape == static(X).shape == (4,) and calls == [(3,)]
    padding[0] = 2
    assert static(X).shape == padded((3,)) == (5,)
    with pytest.raises(TraceError, match="constexpr padded takes only constants"):
        to_static(lambda x: padded(x), fallback=False)(X)


def test_constexpr_takes_a_named_tuple():
    Pair = collections.namedtuple("Pair", "first second")
    first = constexpr(lambda pair: pair.first)
    static = to_static(lambda x, n: x * first(Pair(n, 0)), fallback=False)
    assert [static(X, n)[2] for n in (1.0, 2.0)] == [2, 4]


def test_constexpr_follows_its_instance_and_settings():
    class Settings:
        shared = 1

        def get(self):
            return self.own

    settings, module = Settings(), types.ModuleType("settings")
    settings.own = module.value = 1
    own, others = constexpr(settings.get), constexpr(lambda: Settings.shared * module.value)
    static = to_static(lambda x: x * own() * others(), fallback=False)
    found = [static(X)[2]]
    for owner, name in (settings, "own"), (Settings, "shared"), (module, "value"):
        setattr(owner, name, 2)
        found.append(static(X)[2])
    assert found == [2, 4, 8, 16]


def test_registries():
    op = Primitive("registered in a test").add_prim_attr("factor", 2.0)
    with pytest.raises(NotImplementedError, match=r"vm_impl_registry.register\('registered in a test'\)"):
        op(X)

    @vm_impl_registry.register("registered in a test")
    def implementation(self):
        factor = self.factor
        return lambda x: x * factor

    gradient = grad(lambda x: op(x).sum())
    with pytest.raises(TypeError, match="define its get_bprop"):
        gradient(X)
    bprop_getters.register(op.name)(lambda self: lambda x, out, dout: dout * self.factor)
    for op.factor in (2.0, 3.0):
        assert op(X)[2] == 2 * op.factor and gradient(X)[0] == op.factor
    bprop_getters.register(op.name)(lambda self: lambda x, out, dout: (-dout,))
    assert gradient(X)[0] == -1

    class Base(Primitive):
        pass

    class Derived(Base):
        pass

    vm_impl_registry.register(Base)(lambda self: np.negative)
    assert Derived()(X)[0] == -0.5


def test_signatures_name_default_and_promote():
    op = Add().set_signatures([make_sig("a", dtype=sig_dtype.T), make_sig("b", default=1, dtype=sig_dtype.T)])
    op.vm_impl = lambda a, b: a + b if a.dtype == b.dtype else None
    small = X.astype("f4")
    for run in (op, to_static(lambda *args, **kwargs: op(*args, **kwargs))):
        assert run(small).dtype == np.float32 and run(b=X, a=small).tolist() == [1, -2, 4]
        for args, kwargs, message in [
            ((), {}, "missing"),
            ((X,), {"a": X}, "two values"),
            ((X,), {"c": X}, "no"),
        ]:
            with pytest.raises(TypeError, match=message):
                run(*args, **kwargs)
    assert compile_op(op, 2, 2)(np.arange(3), small).dtype == np.float64
    assert [g.dtype for g in grad(lambda a, b: op(a, b).sum(), (0, 1))(small, X)] == ["f4", "f8"]


@pytest.mark.parametrize(
    "vm_impl", [np.add, lambda x, v: np.add(x, v, out=x), lambda x, v: np.add(x, v, out=x).sum()]
)
def test_written_inputs(vm_impl):
    op = Add().set_signatures([make_sig("x", sig_rw.RW_WRITE, dtype=sig_dtype.T), sig_dtype.T])
    op.vm_impl = vm_impl
    op.set_prim_type(PrimType.py_infer_shape).infer_shape = lambda *_: np.shape(vm_impl(X.copy(), X))
    for run in (op, lambda *args: megaops.apply(op, *args)[0], to_static(lambda x, v: op(x, v))):
        x = np.ones(3, "f4")
        result = run(x, 2)
        assert x.tolist() == [3] * 3 and result.sum() == 9 and not np.shares_memory(result, x)
        with pytest.raises(TypeError, match="cannot be promoted from float32 to float64"):
            run(x, X)
        with pytest.raises(ValueError, match="read-only"):
            run(np.broadcast_to(x, 3), 2)
    with pytest.raises(TypeError, match="which a subgraph cannot do"):
        compile_op(op, 2, 2)

    def through_the_write(v):
        x = np.zeros(3)
        op(x, v)
        return (x * X).sum()

    if op.infer_shape():
        np.testing.assert_array_equal(grad(through_the_write)(X), X)
    else:
        with pytest.raises(TypeError, match="return it as output 0"):
            grad(through_the_write)(X)


def test_hook_backward(level):
    seen = []
    watch, double = HookBackward(seen.append), HookBackward(lambda grads: 2 * grads[0], "double")
    built = compile_op(double, 1, level)

    def f(x):
        return (built(watch(HookBackward(lambda grads: seen.append(grads))(x))) * X).sum()

    assert to_static(f, gopt_level=level)(X) == f(X) == 5.25 and not seen
    gradient = to_static(grad(f), gopt_level=level)
    _, pullback = megaops.vjp(f, X)
    for _ in range(2):
        np.testing.assert_array_equal([gradient(X), pullback(1.0)[0]], [2 * X] * 2)
    np.testing.assert_array_equal(seen, [(2 * X,)] * 8)
    assert gradient.get_traced_count() == 1
    for double.fn, error, message in [
        (lambda grads: grads[0][:1], ValueError, r"gradient 0 must have shape \(3,\), not \(1,\)"),
        (lambda grads: grads[0].astype("f4"), TypeError, "gradient 0 must be float64, not float32"),
        (lambda grads: grads * 2, ValueError, "must return 1 gradient, not 2"),
        (lambda grads: "text", TypeError, "None or a tuple of arrays, not str"),
    ]:
        with pytest.raises(error, match=f"HookBackward 'double'.*{message}"):
            gradient(X)


def test_register_hook():
    op = Power(2)
    gradient = grad(lambda x: op(x).sum())
    assert gradient(X)[2] == 4
    op.register_hook(lambda grads: grads[0] + 1).register_hook(lambda grads: (grads[0] * 10,))
    assert gradient(X)[2] == 80


def test_insert_gradient_of_is_traced():
    limit = 1.0
    clip = InsertGradientOf(lambda g: np.clip(g, -limit, limit))
    gradient = grad(lambda x: (clip(x) * X).sum())
    assert gradient(X).tolist() == [0.5, -1, 1]
    limit = 0.5
    assert gradient(X).tolist() == [0.5, -0.5, 0.5]
    assert "Call" not in str(gradient.concrete_program.op)

    def masked(x):
        return (InsertGradientOf(lambda g: g * (x > 0))(x) ** 2).sum()

    assert grad(masked)(X).tolist() == [1, 0, 4]
    assert np.diag(megaops.hessian(masked)(X)).tolist() == [2, 0, 2]


def test_backward_hook(level):
    seen = []

    def hook(cell_id, grad_input, grad_output):
        seen.append((cell_id, grad_input, grad_output))
        return (grad_output[0] * 10, grad_output[1]) if cell_id == "replace" else None

    function, op = (
        backward_hook(lambda a, b: a * b, hook, "replace"),
        backward_hook(ops.Elemwise("mul"), hook),
    )
    built = compile_op(op, 2, level)
    for run, factor in [(function, 10), (op, 1), (built, 1)]:
        np.testing.assert_array_equal(run(X, X), X * X)
        gradients = to_static(grad(lambda a, b, run=run: 3 * run(a, b).sum(), (0, 1)), gopt_level=level)(
            X, X + 1
        )
        np.testing.assert_array_equal(gradients, [factor * 3 * (X + 1), 3 * X])
        _, arriving, leaving = seen.pop()
        np.testing.assert_array_equal([*arriving, *leaving], [[3] * 3, 3 * (X + 1), 3 * X])
        assert not seen

    # As in a first layer, only what the function closes over is differentiated.
    assert grad(lambda w: backward_hook(lambda x: x @ w, hook)(X))(X).tolist() == list(X) and len(seen) == 1


def test_open_lengths():
    op, seen = Power(2), []
    static = to_static(lambda x: HookBackward(seen.append)(Add()(op(x), x)).sum(), [InputSpec([None], "f8")])
    gradient = grad(static)
    for x in (X, np.arange(5.0)):
        np.testing.assert_array_equal(gradient(x), 2 * x + 1)
    assert gradient.get_traced_count() == 1 and len(seen) == 2


@pytest.mark.parametrize("shift", [1, np.int32(1), np.array(1), (1,)])
def test_a_bprop_gets_the_values_of_constant_inputs(shift):
    class Shift(PrimitiveWithInfer):
        def vm_impl(self, x, shift):
            return np.roll(x, shift)

        def get_bprop(self):
            return lambda x, shift, out, dout: (np.roll(dout, -int(np.sum(shift))), None)

    if isinstance(shift, np.ndarray):
        shift.flags.writeable = False
    op = Shift("Shift").set_const_input_indexes([1])
    assert megaops.grad(lambda x: op(x, shift)[0])(np.zeros(3)).tolist() == [0, 0, 1]


def test_a_class_may_list_its_signatures():
    class Promoting(Add):
        __mindspore_signature__ = (sig_dtype.T, make_sig("b", default=0.5, dtype=sig_dtype.T))

    assert Promoting().name == "Promoting" and Promoting()(np.arange(2)).tolist() == [0.5, 1.5]
