"""No call of the extension modules may crash the interpreter. `make sanitize` sees quieter damage too."""

import copy
import gc
import operator
import pickle
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import megaops
from megaops import _native, _opdef, ops
from megaops._native import MISSING, BuildCode, GuardCode
from tests.support.hostile_values import (
    Liar,
    Sabotage,
    assault,
    attempt,
    hostile_values,
    meddler,
    recording,
    sabotage,
    uninitialised,
)

X = np.arange(3.0)
OP_TYPES = [getattr(_opdef, name) for name in _opdef.__all__]
ENUMS = {kind for op in OP_TYPES for kind in vars(op).values() if hasattr(kind, "__members__")}
INVALID = {"expected_exception": SystemError, "match": "invalid program"}


@pytest.fixture(autouse=True)
def everything_still_works():
    yield
    assert_array_equal(ops.Elemwise("add")(X, X), 2 * X)
    assert_array_equal(megaops.to_static(lambda x: x * x)(X), X * X)


def use(thing):
    for action in (repr, hash, copy.copy, copy.deepcopy, pickle.dumps, lambda op: op == copy.copy(op)):
        attempt(action, thing)


def subclass_of(kind):
    return type("Subclass", (kind,), {"__init__": lambda self: None})


# Ops


@pytest.mark.parametrize("kind", OP_TYPES[1:], ids=lambda kind: kind.__name__)
def test_op_parameters(kind):
    values = hostile_values()
    for op in (uninitialised(kind), subclass_of(kind)()):
        use(op)
        attempt(op, X)
        attempt(ops.SubgraphBuilder("b").apply, op, [])
    op = uninitialised(kind)
    for name in (*kind._fields, "scope"):
        assert isinstance(attempt(delattr, op, name), TypeError)
        for value in values:
            attempt(op.__init__, **{name: value})
            before = op.__getstate__()
            if isinstance(attempt(setattr, op, name, value), Exception):
                assert op.__getstate__() == before
            else:
                use(op)
    for value in values:
        attempt(operator.eq, op, value)
        attempt(kind, value)
        attempt(kind.__new__, value)


@pytest.mark.parametrize("kind", OP_TYPES[2:], ids=lambda kind: kind.__name__)
def test_a_parameter_that_changes_its_op(kind):
    op = subclass_of(kind)()

    def change():
        op.scope = "scope " * 20 + str(id(op))
        type(op).__name__ = "Renamed" * 20 + str(id(op))
        attempt(kind.__init__, op)

    for name in kind._fields:
        for value in (meddler(change), meddler(change, str, "?"), [meddler(change)], [[meddler(change)] * 5]):
            attempt(setattr, op, name, value)
            attempt(kind.__init__, op, **{name: value})
    with pytest.raises(TypeError, match=r"^Renamed.*has no parameter"):
        change()
        kind.__init__(op, **{meddler(change, str, "unknown"): 1})


def test_a_list_that_shrinks_while_it_is_read():
    axes = [0, 1, 2]
    op = ops.Dimshuffle([1, 0])
    axes[0] = meddler(axes.clear)
    with pytest.raises(IndexError):
        op.pattern = axes
    assert op.pattern == [1, 0]


def test_ops_cannot_take_each_others_layout():
    op = subclass_of(ops.Elemwise)()
    for other in OP_TYPES:
        if other is not ops.Elemwise:
            assert isinstance(attempt(setattr, op, "__class__", subclass_of(other)), TypeError)
            assert isinstance(attempt(other.__new__, type(op)), TypeError)
    assert isinstance(attempt(object.__new__, ops.Elemwise), TypeError)
    both = type("Both", (ops.PyOpBase, ops.Elemwise), {})()
    use(both)
    attempt(both, X)


@pytest.mark.parametrize("kind", sorted(ENUMS, key=repr), ids=lambda kind: kind.__qualname__)
def test_enums(kind):
    member = next(iter(kind.__members__.values()))
    assert assault(kind, member, then=use)
    assert isinstance(attempt(object.__new__, kind), TypeError)
    assert isinstance(attempt(subclass_of, kind), TypeError)
    for value in hostile_values():
        for operation in (operator.eq, operator.or_, operator.and_, operator.contains):
            attempt(operation, member, value)
        attempt(operator.or_, value, member)


def test_comp_node():
    assert assault(megaops.CompNode, "cpu0", then=use)
    assault(operator.eq, megaops.CompNode(), "cpu0")
    assert isinstance(attempt(object.__new__, megaops.CompNode), TypeError)


class Doubling(ops.PyOpBase):
    def forward(self, x):
        return 2 * x


def test_applying():
    assert assault(_opdef.apply, ops.Elemwise("add"), X, X)
    assert assault(Doubling(), X)
    assault(ops.PyOpBase().infer, X)
    assert assault(ops.PyOpBase, "scope", then=use)
    for value in hostile_values():
        attempt(ops.PyOpBase.__getattribute__, Doubling(), value)
        attempt(ops.PyOpBase().forward, value)


def test_hooks_of_the_op_module():
    assert assault(lambda log: _opdef.log_reads(_opdef.log_reads(log)), [])
    factory = _opdef.set_runner_factory(len)
    try:
        assert assault(_opdef.set_runner_factory, len)
        for value in hostile_values():
            _opdef.set_runner_factory(lambda op, value=value: value)
            attempt(ops.Copy(), X)
            _opdef.set_runner_factory(lambda op, value=value: lambda x: value)
            attempt(ops.Copy(), X)
        _opdef.set_runner_factory(lambda op: op)
        with pytest.raises(RecursionError):
            ops.Copy()(X)
    finally:
        _opdef.set_runner_factory(factory)


# The builder


def builder_with_input():
    builder = uninitialised(subclass_of(ops.SubgraphBuilder))
    builder.outputs([builder.input()])
    return builder


@pytest.mark.parametrize(
    ("method", "valid"),
    [
        ("__init__", ["name"]),
        ("apply_const", [1.0, "float32", "cpu0"]),
        ("apply", [ops.Elemwise("add"), [1, 1], 1]),
        ("apply", [Doubling(), [1], 1]),
        ("outputs", [[1]]),
        ("outputs_has_grad", [[True]]),
        ("compile", [2]),
    ],
)
def test_builder(method, valid):
    def call(*arguments):
        builder = builder_with_input()
        getattr(ops.SubgraphBuilder, method)(builder, *arguments)
        return builder

    assert assault(call, *valid, depth=2, then=lambda builder: (use(builder), attempt(builder.get)))


def test_a_variable_that_resets_its_builder():
    builder = builder_with_input()
    with pytest.raises(ValueError, match="unknown variable 1"):
        builder.apply(ops.Copy(), [meddler(lambda: ops.SubgraphBuilder.__init__(builder, "again"))])


# Settings and look-ups


@pytest.fixture
def settings_restored():
    isa, threads = _native.get_isa(), _native.get_threads()
    yield
    _native.set_isa(isa)
    _native.set_threads(threads)
    _native.cap_this_thread(0)
    _native.use_libmvec(True)


def trace_and_stop(change):
    _native.count_interceptions(change)
    _native.count_interceptions(-change)


@pytest.mark.parametrize(
    "call",
    [
        (_native.set_isa, "baseline"),
        (_native.set_threads, 1),
        (_native.cap_this_thread, 1),
        (_native.use_libmvec, True),
        (trace_and_stop, 1),
        (_native.find_loop, "add.f4", "baseline"),
        (_native.find_fold, "add.f4.f8", "baseline"),
        (_native.find_copy, 4, "baseline"),
        (_native.find_routine, "gather", "baseline"),
        (_native.find_array_function, "sort", X.dtype),
        (_native.find_ufunc_loop, np.add, (X.dtype,) * 3),
    ],
    ids=lambda call: call[0].__name__,
)
def test_functions(settings_restored, call):
    assert assault(*call, depth=2)


# The call path


def test_classes_need_their_arguments():
    for kind in (_native.Program, _native.Runner, _native.Stage, _native.Callback, _native.Entry):
        assert isinstance(attempt(uninitialised, kind), TypeError)
        assert isinstance(attempt(object.__new__, kind), TypeError)
        assert isinstance(attempt(subclass_of, kind), TypeError)


@pytest.fixture
def program(monkeypatch):
    """The arguments of a Program with a sweep, a constant and a routine."""
    with recording(monkeypatch, "Program") as calls:
        megaops.to_static(lambda x: np.cumsum(np.exp(x) * np.arange(3.0) + x))(X)
    return calls[-1]


def test_making_a_program(program):
    # It holds addresses, which nothing can check, so a spoilt one is not run.
    assert assault(_native.Program, *program, depth=9)


@pytest.mark.parametrize(
    "output",
    [((3,), None, 24), ((2,), X.dtype, 24), ((3,), np.dtype(object), 24), (Liar([3] * 500), X.dtype, 24)],
)
def test_an_output_must_be_the_memory_that_was_checked(program, output):
    with pytest.raises((TypeError, SystemError)):
        _native.Program(*program[:2], [output], *program[3:])


def runner_of(program):
    return _native.Runner(SimpleNamespace(specialise=lambda signature: program, call_slowly=lambda *args: ()))


def test_runner():
    assault(_native.Runner, None, then=lambda runner: attempt(runner, X))
    runner = runner_of(lambda values: values)
    assault(runner, X, 1.0)
    assert assault(runner.run, (X,), depth=2)
    assert assault(runner.program_for, (X,), depth=2)
    assault(runner_of, len, then=lambda runner: runner(X))


def test_a_dtype_from_another_package_is_refused():
    scaled = np._core._multiarray_umath._get_sfloat_dtype()(2.0)
    assert runner_of(len).run((X.astype(scaled),)) is None


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_argument_that_changes_while_its_call_is_compiled(monkeypatch):
    with recording(monkeypatch, "Program") as calls:
        ops.Elemwise("negate")(np.zeros(1000))
    x, replacement = np.zeros(1000), np.ones(1000)

    def specialise(signature):
        x.__setstate__(replacement.__reduce__()[2])
        return _native.Program(*calls[-1])

    assert_array_equal(_native.Runner(SimpleNamespace(specialise=specialise))(x)[0], -replacement)
    replacement = np.ones(2)
    with pytest.raises(RuntimeError, match="changed while its call was being compiled"):
        _native.Runner(SimpleNamespace(specialise=specialise))(x)


def test_callback():
    owner = SimpleNamespace(check=lambda returned: [returned], annotate=lambda error: None)
    echo = SimpleNamespace(forward=lambda x: x)
    valid = (echo, ((X.dtype, (3,)),), owner, True)
    assert assault(_native.Callback, *valid, depth=4, then=lambda call: (call(X), call(np.empty(3, "V0"))))
    assault(_native.Callback(*valid), X)
    assert assault(_native.Callback(*valid).run, (X,), depth=2)
    with pytest.raises(**INVALID):
        _native.Callback(echo, ((np.dtype("V0"), (3,)),), owner, True)


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize("function", [None, lambda x: (x,)], ids=["shape", "function"])
def test_stage(program, function):
    last = runner_of(_native.Program(*program))
    carried = () if function else (0,)
    valid = (runner_of(lambda values: ()), (1,), ((1, int),), carried, (0,), function, lambda _: last, 0, max)
    assert_allclose(_native.Stage(*valid)((X,))[0], np.cumsum(np.exp(X) * X + X))
    assert assault(_native.Stage, *valid, depth=3, then=lambda stage: stage.advance((X,)))
    assert assault(_native.Stage(*valid).advance, (X,), depth=2)
    for value in hostile_values():
        with pytest.raises(TypeError):
            _native.Stage(*valid[:6], lambda _, value=value: value, 0, max)((X,))


def test_a_long_chain_of_stages_is_freed_on_a_small_stack():
    chain = [None]
    for _ in range(20_000):
        owner = SimpleNamespace(
            specialise=lambda signature: _native.Stage(chain.pop(), (), (), (), (), *[0] * 4)
        )
        runner = _native.Runner(owner)
        runner.program_for(())
        chain.append(runner)
    del runner
    before = threading.stack_size(1 << 19)
    try:
        thread = threading.Thread(target=chain.clear)
        thread.start()
    finally:
        threading.stack_size(before)
    thread.join()
    assert not chain


GUARDS = (
    (GuardCode.FETCH_ITEM, 0, -1, 0, None),
    (GuardCode.FETCH_CONSTANT, 0, -1, np.ones(3), None),
    (GuardCode.FETCH_ATTRIBUTE, 3, -1, "shape", None),
    (GuardCode.FETCH_GLOBAL, 0, -1, "name", {"name": 1}),
    (GuardCode.FETCH_CELL, 0, -1, (lambda x: lambda: x)(1).__closure__[0], None),
    (GuardCode.FETCH_CALL, 6, 7, max, None),
    (GuardCode.EXPECT_IS, 8, -1, 1, None),
    (GuardCode.EXPECT_TYPE, 5, -1, tuple, None),
    (GuardCode.EXPECT_EQUAL, 5, -1, (3,), None),
    (GuardCode.EXPECT_LENGTH, 0, 1, None, None),
    (GuardCode.EXPECT_KEYS, 1, -1, (), None),
    (GuardCode.EXPECT_ARRAY, 3, -1, X.dtype, (3,)),
    (GuardCode.EXPECT_NUMBER, 6, -1, int, None),
    (GuardCode.EXPECT_SAME, 6, 7, None, None),
    (GuardCode.EXPECT_DISTINCT, 3, -1, (3, 4), None),
    (GuardCode.EXPECT_APART, 3, 1, (3, 4), np.shares_memory),
)
PARTS = ((BuildCode.BUILD_SCALAR, 0), (BuildCode.BUILD_NUMBER, 0), (BuildCode.BUILD_REGISTER, 5))
ENTRY = (
    GUARDS,
    (3,),
    runner_of(lambda values: (np.array(7),)),
    None,
    (BuildCode.BUILD_CALL, list, PARTS),
    ((2, "total", (BuildCode.BUILD_OUTPUT, 0)),),
    None,
)


def entry_with(*guards, template=(BuildCode.BUILD_CONSTANT, "passed")):
    return _native.Entry(guards, (), ENTRY[2], None, template, (), None)


def test_entry():
    assert {guard[0] for guard in GUARDS} == set(GuardCode)
    entry, call = _native.Entry(*ENTRY), ((X,), {}, SimpleNamespace())
    assert entry.run(*call) == [7, 7, (3,)]
    assert assault(_native.Entry, *ENTRY, depth=4, then=lambda entry: entry.run(*call))
    assert assault(entry.run, *call, depth=2)
    assert assault(entry.match, *call, depth=2)
    for value in hostile_values():
        runner = runner_of(lambda values, value=value: (value,))
        attempt(_native.Entry(*ENTRY[:2], runner, *ENTRY[3:]).run, *call)


def test_a_container_with_more_or_fewer_keys_than_it_says():
    entry = entry_with((GuardCode.EXPECT_KEYS, 2, -1, (1,), None))
    assert entry.run((), {}, Liar([1])) == "passed"
    assert entry.run((), {}, Liar([1] * 500)) is MISSING
    assert entry.run((), {}, Liar()) is MISSING


def test_deep_nesting_is_not_followed_off_the_stack():
    key, value, template = (), (), (BuildCode.BUILD_CONSTANT, 0)
    for _ in range(300_000):
        key, value, template = (key,), (value,), (BuildCode.BUILD_TUPLE, None, (template,))
    assert entry_with((GuardCode.EXPECT_EQUAL, 2, -1, key, None)).run((), {}, value) is MISSING
    with pytest.raises(RecursionError):
        entry_with(template=template).run((), {}, None)


def test_dispatcher():
    for name in ("_entries", "_names", "_defaults", "_positional_only", "_instance_ref"):
        for value in hostile_values():
            for dispatcher in (_native.Dispatcher(), megaops.to_static(lambda x, y=1: x + y)):
                attempt(setattr, dispatcher, name, value)
                attempt(dispatcher, X)
    assert assault(_native.Dispatcher()._remember, entry_with())
    assert assault(_native.Dispatcher()._bind, (X,), {})
    blank = uninitialised(type(megaops.to_static(abs)))
    use(blank)
    assert isinstance(attempt(blank, X), Exception)


def test_a_keyword_that_changes_the_parameters():
    dispatcher = _native.Dispatcher()
    keywords = {meddler(lambda: setattr(dispatcher, "_defaults", ()), str, "a"): 1}
    dispatcher._names, dispatcher._defaults = tuple("abcdef"), tuple(range(6))
    with pytest.raises(IndexError):
        dispatcher._bind((), keywords)


@pytest.mark.filterwarnings("ignore:.*keeps being traced again")
def test_arguments_of_a_static_function():
    assert assault(megaops.to_static(lambda x, options: x + 1), X, [2], depth=2)


def test_an_argument_that_drops_the_trace_being_matched():
    function = megaops.to_static(lambda x, options: x * len(options))

    class Key(str):
        __hash__ = str.__hash__

        def __eq__(self, other):
            if armed:
                function._entries = ()
                options.clear()
                gc.collect(0)
                armed.pop()()
            return True

    for action in (sabotage, lambda: None):
        armed, options = [], {Key("a"): 1, Key("b"): 2}
        assert_array_equal(function(X, options), 2 * X)
        armed, options = [action], {Key("a"): 1, Key("b"): 2}
        result = attempt(function, X, options)
        assert not armed
        assert isinstance(result, Sabotage) or np.array_equal(result, X * len(options))
