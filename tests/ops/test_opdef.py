"""Op types as objects: construction, checked attributes, equality, copying and the call path."""

import copy
import gc
import inspect
import json
import math
import pickle
import pydoc
import re
import sys
import weakref

import numpy as np
import pytest
import scipy.special

from megaops import _opdef, ops
from megaops._opdef import CompNode
from tests.support import DATA

# The parameters and enums of each op, as recorded from MegEngine 1.13.0.
RECORDED = json.loads((DATA / "megengine_signatures.json").read_text())
CATALOGUED = [name for name in _opdef.PUBLIC_OPS if name in RECORDED]

SAMPLES = [
    ops.Identity(scope="outer/inner"),
    ops.Elemwise("add", "s"),
    ops.Reduce("max", -1, keepdim=False),
    ops.TypeCvt(np.uint16),
    ops.Concat(1, "xpux"),
    ops.Reshape(1, [2, -1]),
    ops.Subtensor([(0, True, False, False, False)], [(1, 2, 3, 4)]),
    ops.MatrixMul(True, strategy=0),
    ops.BatchedMatrixMul(strategy=13, workspace_limit=5),
    ops.LayerNorm(eps=math.nan),
    ops.LayerNorm(eps=-math.inf),
    ops.LayerNorm(eps=-0.0),
    ops.Ufunc(np.hypot),
    ops.Ufunc(scipy.special.erf, scope="it's"),
]


class Custom(ops.OpDef):
    __slots__ = ("__dict__", "size", "unset")

    def __init__(self, size):
        self.size = size


class NamedSoftmax(ops.Softmax):
    __slots__ = ("__dict__", "size")

    def __init__(self, size):
        super().__init__(axis=2)
        self.size = size


class Index:
    def __init__(self, compute):
        self.compute = compute

    def __index__(self):
        return self.compute()


def fail(*args):
    raise ZeroDivisionError


# Construction


@pytest.mark.parametrize("name", CATALOGUED)
def test_parameters_defaults_and_enums_are_the_recorded_ones(name):
    op_type, recorded = getattr(ops, name), RECORDED[name]
    names = tuple(parameter["name"] for parameter in recorded["params"])
    assert op_type._fields == names
    assert tuple(inspect.signature(op_type).parameters) == (*names, "scope")
    for parameter in recorded["params"]:
        assert getattr(op_type(), parameter["name"]) == parameter["default"]
    for enum_name, enum in recorded["enums"].items():
        enum_type = getattr(op_type, enum_name)
        assert [(key, m.value) for key, m in enum_type.__members__.items()] == list(enum["members"].items())
        assert hasattr(enum_type, "__int__") == enum["bit_combined"]


@pytest.mark.parametrize("name", _opdef.PUBLIC_OPS)
def test_each_type_is_public_and_documented(name):
    op_type = getattr(ops, name)
    assert name in ops.__all__
    assert issubclass(op_type, ops.OpDef)
    assert (op_type.__module__, op_type.__qualname__) == ("megaops.ops", name)
    # From Python 3.13, help() spreads a long signature over several lines.
    help_text = re.sub(r"[\s|]", "", pydoc.plain(pydoc.render_doc(op_type)))
    assert f"{name}{inspect.signature(op_type)}".replace(" ", "") in help_text
    assert all(getattr(op_type, field).__doc__ for field in op_type._fields)


def test_arguments_go_by_position_or_keyword():
    op = ops.Reduce("min", 1, "default", False, "here")
    assert op == ops.Reduce(keepdim=False, axis=1, mode=ops.Reduce.Mode.MIN)
    assert (op.mode.name, op.axis, op.keepdim, op.scope) == ("MIN", 1, False, "here")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ops.OpDef(), "OpDef is abstract"),
        (lambda: ops.Softmax(1, "s", 2), "Softmax: takes at most 2 arguments, counting the scope, not 3"),
        (lambda: ops.Softmax(1, axis=2), "Softmax: parameter 'axis' was given twice"),
        (lambda: ops.Softmax(axes=2), "Softmax: has no parameter 'axes'; it takes ('axis',) and 'scope'"),
        (lambda: ops.Softmax(scope=None), "Softmax: parameter 'scope' must be a str, not NoneType"),
        (lambda: ops.Ufunc(), "Ufunc: parameter 'ufunc' is required"),
        (lambda: ops.OpDef.__new__(ops.Softmax), "not safe"),
        (lambda: setattr(ops.Softmax, "axis", 1), "immutable type"),
    ],
)
def test_bad_construction(make, message):
    with pytest.raises(TypeError, match=re.escape(message)):
        make()


# Attributes


@pytest.mark.parametrize(
    ("op_type", "field", "value", "expected"),
    [
        (ops.Softmax, "axis", np.int8(-3), -3),
        (ops.Softmax, "axis", np.array(2), 2),
        (ops.Softmax, "axis", -(2**63), -(2**63)),
        (ops.Softmax, "axis", 2**63 - 1, 2**63 - 1),
        (ops.MatrixMul, "workspace_limit", np.uint64(2**64 - 1), 2**64 - 1),
        (ops.LayerNorm, "eps", 2, 2.0),
        (ops.LayerNorm, "eps", np.float32(0.5), 0.5),
        (ops.LayerNorm, "affine", np.False_, False),
        (ops.TypeCvt, "dtype", "f2", np.dtype("float16")),
        (ops.TypeCvt, "dtype", complex, np.dtype("complex128")),
        (ops.TypeCvt, "dtype", np.longlong, np.dtype("int64")),
        (ops.TypeCvt, "dtype", None, None),
        (ops.Copy, "comp_node", "cpu3", CompNode("cpu0")),
        (ops.Copy, "comp_node", None, None),
        (ops.Reshape, "shape", np.arange(2), [0, 1]),
        (ops.Reshape, "shape", range(2), [0, 1]),
        (ops.SetSubtensor, "items", ([1, np.True_, False, False, False],), [(1, True, False, False, False)]),
        (ops.Dot, "scope", np.str_("s"), "s"),
    ],
)
def test_values_read_back_in_one_form(op_type, field, value, expected):
    op = op_type()
    setattr(op, field, value)
    for read in getattr(op, field), getattr(op_type(**{field: value}), field):
        assert (type(read), repr(read)) == (type(expected), repr(expected))


REFUSALS = [
    (ops.Softmax, "axis", 1.0, TypeError, " must be an int, not float"),
    (ops.Softmax, "axis", True, TypeError, " must be an int, not bool"),
    (ops.Softmax, "axis", np.arange(2), TypeError, " must be an int, not numpy.ndarray"),
    (ops.Softmax, "axis", ops.MatrixMul.Strategy.PROFILE, TypeError, " must be an int"),
    (ops.Softmax, "axis", 2**63, ValueError, f" must be from {-(2**63)} to {2**63 - 1}, not {2**63}"),
    (ops.Split, "nsections", -1, ValueError, f" must be from 0 to {2**63 - 1}, not -1"),
    (
        ops.Split,
        "nsections",
        2**20000,
        ValueError,
        f" must be from 0 to {2**63 - 1}, not an int of 20001 bits",
    ),
    (ops.MatrixMul, "workspace_limit", -1, ValueError, f" must be from 0 to {2**64 - 1}, not -1"),
    (ops.MatrixMul, "workspace_limit", 2**64, ValueError, " must be from 0"),
    (
        ops.MatrixMul,
        "strategy",
        16,
        ValueError,
        " must be within the bits of MatrixMul.Strategy, 0 to 15, not 16",
    ),
    (
        ops.MatrixMul,
        "strategy",
        1.0,
        TypeError,
        " must be a member of MatrixMul.Strategy, its name or an int",
    ),
    (ops.Elemwise, "mode", 16, TypeError, " must be a member of Elemwise.Mode or its name, not int"),
    (
        ops.Elemwise,
        "mode",
        "tahn",
        ValueError,
        " must name a member of Elemwise.Mode, not 'tahn'; did you mean",
    ),
    (ops.LayerNorm, "eps", "1", TypeError, " must be a float, not str"),
    (ops.LayerNorm, "eps", np.complex64(1), TypeError, " must be a float"),
    (ops.LayerNorm, "eps", 10**400, ValueError, " must be a float, not an int too large"),
    (ops.LayerNorm, "affine", 1, TypeError, " must be a bool, not int"),
    (ops.TypeCvt, "dtype", "float33", TypeError, " must be a dtype or None, not 'float33'"),
    (ops.TypeCvt, "dtype", 3, TypeError, " must be a dtype or None, not int"),
    (ops.TypeCvt, "dtype", object, TypeError, " must be bool, an integer dtype"),
    (ops.TypeCvt, "dtype", "m8[s]", TypeError, " must be bool, an integer dtype"),
    (ops.TypeCvt, "dtype", np.dtype("f4").newbyteorder(), TypeError, " must be bool, an integer dtype"),
    (ops.Copy, "comp_node", "gpu0", ValueError, " must be 'cpu', 'cpuN', 'cpux' or 'xpux', not 'gpu0'"),
    (ops.Copy, "comp_node", 0, TypeError, " must be a CompNode or a str, not int"),
    (ops.Reshape, "shape", 3, TypeError, " must be a sequence, not int"),
    (ops.Reshape, "shape", {1, 2}, TypeError, " must be a sequence, not set"),
    (ops.Reshape, "shape", b"ab", TypeError, " must be a sequence, not bytes"),
    (ops.Reshape, "shape", np.array(3), TypeError, " must be a sequence"),
    (ops.Reshape, "shape", [1, 2.0], TypeError, "[1] must be an int, not float"),
    (ops.Reshape, "shape", range(10**12), ValueError, " must have at most 1024 items"),
    (ops.Reshape, "shape", range(10**30), ValueError, " must have at most 1024 items"),
    (ops.Subtensor, "items", [(0, True)], ValueError, "[0] must have 5 items, not 2"),
    (ops.Subtensor, "items", [(0, True, "no", True, True)], TypeError, "[0][2] must be a bool, not str"),
    (ops.Subtensor, "items", [0], TypeError, "[0] must be a sequence, not int"),
]


@pytest.mark.parametrize(
    ("op_type", "field", "value", "error", "reason"), REFUSALS, ids=[row[1] for row in REFUSALS]
)
def test_a_refusal_names_op_scope_and_parameter_and_changes_nothing(op_type, field, value, error, reason):
    message = re.escape(f"{op_type.__name__} in scope 'here': parameter '{field}'{reason}")
    op = op_type(scope="here")
    with pytest.raises(error, match=message):
        setattr(op, field, value)
    with pytest.raises(error, match=message):
        op.__init__(**{field: value}, scope="here")
    assert repr(op) == repr(op_type(scope="here"))


def test_a_refused_init_keeps_the_arguments_before_the_bad_one_out():
    op = ops.Reduce("max", scope="old")
    with pytest.raises(TypeError):
        op.__init__("min", "bad", scope="new")
    assert (op.mode, op.scope) == ("max", "old")


def test_only_elementwise_ufuncs_are_taken():
    with pytest.raises(TypeError, match="must be a NumPy ufunc, not builtin_function_or_method"):
        ops.Ufunc(math.sin)
    with pytest.raises(ValueError, match="must be an elementwise ufunc, not matmul"):
        ops.Ufunc(np.matmul)


@pytest.mark.parametrize("attribute", ["mode", "scope"])
def test_attributes_cannot_be_deleted(attribute):
    with pytest.raises(TypeError, match=r"^Cannot delete the attribute$"):
        delattr(ops.Elemwise(), attribute)


def test_lists_are_not_shared_with_the_caller():
    shape = [1, 2]
    op = ops.Broadcast(shape)
    shape.append(3)
    op.shape.append(4)
    assert op.shape == [1, 2]


def test_comp_node():
    nodes = [CompNode(name) for name in ("cpu", "cpu0", "cpu12", "cpux", "xpux", CompNode("cpu"))]
    assert set(nodes) == {pickle.loads(pickle.dumps(nodes[0]))}
    assert (str(nodes[0]), repr(nodes[0])) == ("cpu0", "CompNode('cpu0')")
    assert nodes[0] == "xpux"
    assert nodes[0] != "gpu0"
    for name in "gpu0", "", "cp", "cpu-1", "cpu0\0", "cpuxx":
        with pytest.raises(ValueError, match="megaops runs on CPUs"):
            CompNode(name)


# Equality, repr and copies


def test_equality_goes_by_type_and_parameters():
    for i, op in enumerate(SAMPLES):
        assert [other == op for other in SAMPLES] == [j == i for j in range(len(SAMPLES))]
        assert [other != op for other in SAMPLES] == [j != i for j in range(len(SAMPLES))]
    assert ops.MatrixMul() != ops.BatchedMatrixMul()
    assert ops.LayerNorm(eps=0.0) != ops.LayerNorm(eps=-0.0)
    assert len({ops.LayerNorm(eps=math.nan), ops.LayerNorm(eps=-math.nan, scope="other")}) == 1
    assert len({ops.TypeCvt(np.longlong), ops.TypeCvt("int64")}) == 1
    assert ops.TypeCvt(None) != ops.TypeCvt("float64")
    assert (ops.Dot() == 3) is False
    with pytest.raises(TypeError):
        sorted([ops.Dot(), ops.Dot()])


def test_equality_and_hash_follow_setters():
    op, target = ops.Reshape(), ops.Reshape(shape=[10**10, 2])
    before = hash(op)
    op.shape = (10**10, 2)
    assert op == target
    assert hash(op) == hash(target) != before


@pytest.mark.parametrize("op", SAMPLES, ids=repr)
def test_repr_pickle_and_copy_rebuild_the_op(op):
    twins = [eval(repr(op), {**vars(ops), "np": np, "scipy": scipy}), copy.copy(op), copy.deepcopy(op)]
    twins += [pickle.loads(pickle.dumps(op, protocol)) for protocol in range(pickle.HIGHEST_PROTOCOL + 1)]
    for twin in twins:
        assert twin is not op
        assert (twin, hash(twin), twin.scope) == (op, hash(op), op.scope)


def test_repr():
    assert repr(ops.Elemwise("add", "s")) == "Elemwise(mode=Elemwise.Mode.ADD, scope='s')"
    assert repr(ops.Ufunc(np.hypot)) == "Ufunc(ufunc=np.hypot)"
    assert repr(ops.Ufunc(scipy.special.erf)) == "Ufunc(ufunc=scipy.special.erf)"


def test_a_pickle_that_lacks_a_parameter_gets_its_default():
    older = b"ccopyreg\n__newobj__\n(cmegaops.ops\nReduce\ntR(N(Vaxis\nI1\nVscope\nVs\ndtb."
    assert repr(pickle.loads(older)) == repr(ops.Reduce(axis=1, scope="s"))


# Subclasses and unusual objects


@pytest.mark.parametrize("subclass", [Custom, NamedSoftmax])
@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda op: pickle.loads(pickle.dumps(op))])
def test_subclasses_keep_their_own_state(subclass, duplicate):
    op = subclass(3)
    op.scope, op.note = "s", "n"
    twin = duplicate(op)
    assert (type(twin), twin.size, twin.scope, vars(twin)) == (subclass, 3, "s", {"note": "n"})
    assert vars(twin) is not vars(op)
    # Only built-in ops have parameters to compare.
    assert (twin == op) == (subclass is NamedSoftmax)


def test_a_subclass_differs_from_its_base():
    assert NamedSoftmax(1) != ops.Softmax(2)
    assert repr(NamedSoftmax(1)) == "NamedSoftmax(axis=2)"


def test_ops_whose_init_never_ran():
    assert ops.Reduce.__new__(ops.Reduce) == ops.Reduce()
    assert Custom.__new__(Custom).scope == ""
    blank = ops.Ufunc.__new__(ops.Ufunc)
    assert len({blank, copy.copy(blank), copy.deepcopy(blank), ops.Ufunc(np.add)}) == 2
    assert repr(blank) == "Ufunc()"
    with pytest.raises(AttributeError, match="__init__ never ran"):
        _ = blank.ufunc


def test_overridden_methods_of_a_value_are_never_used():
    methods = dict.fromkeys(["__eq__", "__hash__", "__repr__", "__str__", "upper"], fail)
    odd_int, odd_str = type("OddInt", (int,), methods), type("OddStr", (str,), methods)
    op = ops.Reduce(odd_str("max"), odd_int(1), scope=odd_str("s"))
    assert {op: repr(op)} == {ops.Reduce("max", 1): repr(ops.Reduce("max", 1, scope="s"))}


def test_a_value_may_raise_or_change_things_while_it_converts():
    op = ops.Reshape(scope="".join(["fir", "st"]))
    with pytest.raises(ZeroDivisionError):
        op.axis = Index(fail)
    with pytest.raises(ValueError, match="in scope 'first'"):
        op.axis = Index(lambda: op.__init__(scope="second") or 2**70)
    shape = [Index(lambda: shape.clear() or 1), 2]
    with pytest.raises(IndexError):
        op.shape = shape
    assert op == ops.Reshape()


def test_nothing_leaks_references():
    scope, ufunc = "".join(["sc", "ope"]), np.frompyfunc(abs, 1, 1)
    watched = scope, ufunc, ops.Ufunc, ops.Reduce.Mode.MAX
    gc.collect()
    before = [sys.getrefcount(item) for item in watched]
    for _ in range(20):
        repr(copy.copy(ops.Ufunc(ufunc, scope)).__reduce__())
        pickle.dumps(ops.Reduce("max", scope=scope))
        with pytest.raises(TypeError):
            ops.Reduce("max", ufunc, scope=scope)
    gc.collect()
    assert [sys.getrefcount(item) for item in watched] == before


# Calling


@pytest.fixture
def use_factory():
    original = _opdef.set_runner_factory(fail)
    yield _opdef.set_runner_factory
    _opdef.set_runner_factory(original or fail)


@pytest.mark.parametrize("make", [ops.Dot, lambda: Custom(1), lambda: NamedSoftmax(1)])
def test_a_call_unwraps_one_output_and_apply_does_not(use_factory, make):
    use_factory(lambda op: lambda *inputs: inputs)
    op = make()
    assert (op(), op(1), op(1, 2), op.__call__(1)) == ((), 1, (1, 2), 1)
    assert (_opdef.apply(op), _opdef.apply(op, 1)) == ((), (1,))
    with pytest.raises(TypeError, match="takes its inputs by position"):
        op(x=1)


def test_bad_calls(use_factory):
    with pytest.raises(TypeError, match="apply: parameter 'op' is missing"):
        _opdef.apply()
    with pytest.raises(TypeError, match="must be an OpDef, not type"):
        _opdef.apply(ops.Dot, 1)
    with pytest.raises(TypeError, match="must be callable, not int"):
        use_factory(3)
    op = ops.Dot()
    with pytest.raises(ZeroDivisionError):
        op()
    use_factory(lambda op: list)
    with pytest.raises(TypeError, match="must return a tuple, not list"):
        op()


def test_the_runner_is_kept_until_the_op_changes(use_factory):
    seen = []
    use_factory(lambda op: seen.append(repr(op)) or tuple)
    op = ops.Softmax(0)
    for change in int, lambda: setattr(op, "axis", 1), lambda: setattr(op, "scope", "s"), op.__init__:
        change()
        op()
        _opdef.apply(op)
    assert seen == ["Softmax(axis=0)", "Softmax(axis=1)", "Softmax(axis=1, scope='s')", "Softmax(axis=-1)"]


def test_a_runner_made_during_a_change_is_not_kept(use_factory):
    def factory(op):
        axis, op.axis = op.axis, 5
        return lambda: (axis,)

    use_factory(factory)
    op = ops.Softmax(0)
    assert (op(), op()) == (0, 5)


@pytest.mark.parametrize("make", [ops.Dot, lambda: Custom(1), lambda: NamedSoftmax(1)])
def test_a_cycle_through_the_runner_is_collected(use_factory, make):
    use_factory(lambda op: lambda: (op,))
    reference = weakref.ref(make()())
    gc.collect()
    assert reference() is None
