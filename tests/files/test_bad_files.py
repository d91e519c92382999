"""Whatever is wrong with a file, loading says so with FormatError."""

import contextlib
import copy
import io
import json
import pickle
import random
import signal
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from megaops import FormatError, ops
from megaops.graph.subgraph import inner_graphs
from megaops.lowering.verify import check_graph
from tests.saved_samples import Model, edited, load_bytes, members_of, nested_op, saved, static_step, zipped
from tests.support import ROOT

MODEL = Model()
OP, FUNCTION = saved(nested_op()), saved(static_step(MODEL))
SAMPLES = ROOT / "tests/data/version_1"
LOOP, MAPPED_GRADIENT = ((SAMPLES / f"{name}.megaops").read_bytes() for name in ("loop", "mapped_gradient"))
FILES = OP, FUNCTION, LOOP, MAPPED_GRADIENT
repeatable = settings(max_examples=300, deadline=None, database=None)


def assert_refused(data, message):
    """And without much memory."""
    tracemalloc.start()
    try:
        with pytest.raises(FormatError, match=message):
            load_bytes(data)
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()


def npy(array, **options):
    file = io.BytesIO()
    np.save(file, array, **options)
    return file.getvalue()


def with_member(name, contents, method=zipfile.ZIP_STORED):
    return zipped({**members_of(OP), name: contents}, method)


def with_value(data, path, value):
    def edit(node):
        for key in path[:-1]:
            node = node[key]
        node[path[-1]] = value

    return edited(data, edit)


def test_truncated_foreign_and_newer_files():
    assert issubclass(FormatError, ValueError) and pickle.loads(pickle.dumps(FormatError)) is FormatError
    for length in range(0, len(OP), 37):
        assert_refused(OP[:length], "truncated")
    for data in (b"some text", npy(1), zipped({"a.npy": npy(1)}), with_member("megaops.json", "[]")):
        assert_refused(data, "not a megaops file")
    assert_refused(with_value(OP, ["version"], 2), "newer megaops.*version 2")
    with pytest.raises(FormatError, match="newer megaops"):
        pickle.loads(pickle.dumps(nested_op()).replace(b'"version":1', b'"version":2'))


def test_a_changed_byte_in_an_array():
    data = saved(large_constant())
    for offset in (1000, len(data) // 2):
        assert_refused(data[:offset] + bytes([data[offset] ^ 1]) + data[offset + 1 :], "damaged.*checksum")


def large_constant():
    builder = ops.SubgraphBuilder("large")
    builder.outputs([builder.apply_const(np.arange(5000.0))])
    return builder.get()


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ([0, "op"], "Future", "unknown op 'Future'.*newer"),
        ([0, "op"], "OpDef", "unknown op"),
        ([0, "parameters", "future"], 1, "unknown parameter of Elemwise"),
        ([0, "parameters", "mode"], {"member": ["Elemwise.Mode", "FUTURE"]}, "unknown member"),
        ([0, "parameters", "mode"], {"ufunc": ["os", "getcwd"]}, "must be from numpy or scipy"),
        ([0, "parameters", "mode"], {"ufunc": ["numpy", "load"]}, "unknown ufunc"),
        ([0, "parameters", "mode"], {"import": ["os", "getcwd"]}, "unknown kind of value"),
        ([2, "steps", 0, 0], 2, "no definition 2"),
        ([2, "steps", 0, 1], [0, 3], "unknown variable 3"),
        ([2, "steps", 0, 1], [0, -1], "unknown variable -1"),
        ([2, "steps", 0, 1], [0], "takes 2 inputs"),
        ([2, "steps", 0, 2], [2, 3], "has 1 outputs"),
        ([2, "steps", 0, 2], [0], "must be variable 2"),
        ([2, "has_grad"], [], "one bool"),
        ([2, "constants", 0], "text", "must be an array or a number"),
        ([2, "inputs"], 10**12, "limit"),
    ],
)
def test_graphs_are_checked(path, value, message):
    assert_refused(with_value(OP, ["definitions", *path], value), message)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (["call", "values", 1, "source"], ["attribute", "__class__", 0]),
        (["call", "values", 1, "source"], ["call", "eval", 0]),
        (["call", "result"], {"record": ["A", [["x=print()", 1]]]}),
        (["call", "result"], {"output": [99, "array"]}),
        (["call", "inputs"], []),
        (["state", "__dict__"], 1),
    ],
)
def test_functions_are_checked(path, value):
    assert_refused(with_value(FUNCTION, ["function", *path], value), "damaged")


def test_arrays_that_lie():
    huge = npy(np.zeros(2)).replace(b"(2,), }" + b" " * 9, b"(9000000000,), }")
    pickled = npy(np.array([None, None]), allow_pickle=True)
    for contents in (
        huge,
        pickled,
        npy(np.zeros(2))[:-1],
        npy(np.zeros(2)) + b"0",
        b"\x93NUMPY\x02\0\xff\xff\xff\x7f",
    ):
        assert_refused(with_member("arrays/0.npy", contents), "damaged")
    assert_refused(
        with_value(with_member("arrays/0.npy", huge), ["arrays", 0, "shape"], [9 * 10**9]), "limit"
    )
    assert_refused(with_value(OP, ["arrays", 0, "shape"], [-(10**9)]), "damaged")


def test_bombs():
    deflated = zipfile.ZIP_DEFLATED
    assert_refused(with_member("megaops.json", b" " * (30 << 20), deflated), "limit.*would expand")
    assert_refused(with_member("arrays/0.npy", npy(np.zeros(4 << 20)), deflated), "damaged")
    assert_refused(with_member("megaops.json", "[" * 100_000), "limit.*nested")
    assert_refused(zipped(members_of(OP), zipfile.ZIP_BZIP2), "other than by deflate")
    understated = bytearray(zipped({"megaops.json": b" " * (30 << 20)}, deflated))
    struct.pack_into("<I", understated, understated.rindex(b"PK\x01\x02") + 24, 100)
    assert_refused(bytes(understated), "damaged")
    bracketed = ops.Softmax(scope='\\"' + "[" * 1000 + "\\")
    assert load_bytes(saved(bracketed)).scope == bracketed.scope


@pytest.mark.parametrize(("copies", "message"), [(1, "limit.*deep"), (2, "limit.*steps")])
def test_nesting_is_bounded(copies, message):
    def nest(document):
        definitions = document["definitions"]
        for _ in range(200):
            steps = [[len(definitions) - 1, [n], [n + 1]] for n in range(copies)]
            graph = {"subgraph": "", "inputs": 1, "constants": [], "steps": steps}
            definitions.append({**graph, "outputs": [copies], "has_grad": [True]})
            definitions.append({"op": "SubgraphOp", "graph": len(definitions) - 1})

    assert_refused(edited(saved(ops.Softmax()), nest), message)


def load_or_refuse(data):
    try:
        loaded = load_bytes(data)
    except FormatError:
        return None
    pending = [loaded if isinstance(loaded, ops.OpDef) else loaded._saved.op]
    while pending:
        for graph in inner_graphs(pending.pop()):
            check_graph(graph)
            pending += [step.op for step in graph.steps]
    return loaded


def spliced(data, contents):
    for _ in range(data.draw(st.integers(1, 3))):
        start = data.draw(st.integers(0, len(contents)))
        patch = data.draw(st.binary(max_size=4))
        length = data.draw(st.sampled_from([len(patch), len(patch), 0, 50]))
        contents = contents[:start] + patch + contents[start + length :]
    return contents


@seed(1)
@repeatable
@given(st.sampled_from([OP, zipped(members_of(OP), zipfile.ZIP_DEFLATED)]), st.data())
def test_damaged_bytes_never_give_another_op(file, data):
    assert load_or_refuse(spliced(data, file)) in (None, nested_op())


@seed(2)
@repeatable
@given(st.sampled_from(FILES), st.data())
def test_damaged_members(file, data):
    members = members_of(file)
    name = data.draw(st.sampled_from(sorted(members)))
    load_or_refuse(zipped({**members, name: spliced(data, members[name])}))


def places_in(node):
    keys = node if type(node) is dict else range(len(node)) if type(node) is list else ()
    return [place for key in keys for place in [(node, key), *places_in(node[key])]]


@seed(3)
@repeatable
@given(st.sampled_from(FILES), st.data())
def test_damaged_documents(file, data):
    members = members_of(file)
    document = json.loads(members["megaops.json"])
    places = places_in(document)
    any_place = st.integers(0, len(places) - 1).map(places.__getitem__)
    node, key = data.draw(any_place)
    if data.draw(st.booleans()):
        borrowed = any_place.map(lambda place: copy.deepcopy(place[0][place[1]]))
        node[key] = data.draw(st.integers(-2, 30) | st.integers() | st.floats() | st.none() | borrowed)
    else:
        del node[key]
    load_or_refuse(zipped({**members, "megaops.json": json.dumps(document)}))


class RanOn(BaseException):
    """A damaged loop may be a sound one that never ends."""


def stop(*_):
    raise RanOn


def with_a_number_changed(file, rng):
    def edit(document):
        node, key = rng.choice([(a, b) for a, b in places_in(document["definitions"]) if type(a[b]) is int])
        node[key] = rng.choice([node[key] - 1, node[key] + 1, rng.randint(-2, 12)])

    return edited(file, edit)


@pytest.mark.parametrize(("file", "shape"), [(LOOP, 3), (MAPPED_GRADIENT, (2, 3))], ids=["loop", "gradient"])
def test_damaged_loops_that_still_load_run_or_raise(file, shape, count=200):
    rng, previous, run_count = random.Random(4), signal.signal(signal.SIGVTALRM, stop), 0
    try:
        for _ in range(count):
            if (loaded := load_or_refuse(with_a_number_changed(file, rng))) is not None:
                run_count += 1
                with contextlib.suppress(ArithmeticError, IndexError, TypeError, ValueError, RanOn):
                    signal.setitimer(signal.ITIMER_VIRTUAL, 2)
                    loaded(np.full(shape, 0.25))
                signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    assert run_count > count // 20
