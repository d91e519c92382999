"""Ops in files and in pickles."""

import io
import json
import os
import pickle
import subprocess
import sys
import threading
import tracemalloc
import zipfile

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import megaops
from examples import minilm
from megaops import FormatError, InputSpec, grad, ops, primitive, to_static
from megaops.__main__ import main
from megaops.files.values import DTYPES, OP_TYPES
from tests import saved_samples as samples
from tests.saved_samples import Scale, load_bytes, members_of, nested_op, reloaded, saved, zipped
from tests.support import ROOT
from tests.support.downloads import downloaded
from tools.bench.suites import loading

X = np.linspace(-1, 1, 6).reshape(3, 2)
both_ways = pytest.mark.parametrize("clone", [reloaded, lambda op: pickle.loads(pickle.dumps(op))])


def holding(*constants):
    builder = ops.SubgraphBuilder("constants")
    builder.outputs([builder.apply_const(value) for value in constants])
    return builder.get()


def chain(*steps):
    builder = ops.SubgraphBuilder("chain")
    variables = [builder.input()]
    for op in steps:
        variables = builder.apply(op, variables)
    builder.outputs(variables)
    return builder.compile()


@both_ways
def test_a_graph_keeps_everything(clone):
    op = nested_op()
    op.scope = "whole \ud800\n"
    loaded = clone(op)
    assert (loaded, str(loaded), loaded.scope, loaded.gopt_level) == (op, str(op), op.scope, 2)
    assert "scope='shift'" in str(loaded._graph.steps[0].op)
    assert_array_equal(loaded(X)[0], op(X)[0])
    assert not grad(lambda x: loaded(x)[1].sum())(X).any()


@pytest.mark.parametrize("kind", OP_TYPES.values(), ids=OP_TYPES)
def test_every_op_of_the_schema(kind):
    op = kind(**({"ufunc": np.add} if "ufunc" in kind._fields else {}), scope="here")
    assert repr(reloaded(op)) == repr(op)
    for name in kind._fields:
        for member in getattr(type(getattr(op, name)), "__members__", {}).values():
            setattr(op, name, member)
            assert reloaded(op) == op


@both_ways
def test_awkward_parameters_and_constants(clone):
    for op in (
        ops.LayerNorm(eps=float("nan")),
        ops.LayerNorm(eps=-0.0),
        ops.MatrixMul(strategy=0),
        ops.Copy("cpu0"),
        ops.Ufunc(scipy.special.erf),
        holding(1, 1.0, -0.0, 0.0, float("-inf"), float("nan"), 1j, 10**30, np.float32(1), np.zeros((0, 3))),
        holding(*(np.arange(3).astype(dtype) for dtype in DTYPES.values()), np.arange(3, dtype=np.longlong)),
    ):
        assert clone(op) == op


def test_every_ufunc_is_found_again():
    for module in (np, scipy.special):
        for ufunc in vars(module).values():
            if isinstance(ufunc, np.ufunc) and ufunc.signature is None:
                assert reloaded(ops.Ufunc(ufunc)).ufunc is ufunc
    with pytest.raises(TypeError, match=r"not in numpy or scipy\.special"):
        saved(ops.Ufunc(np.frompyfunc(abs, 1, 1)))


@both_ways
def test_long_and_deep_graphs(clone):
    long = chain(*[ops.Elemwise("negate")] * 100_000)
    deep = chain(ops.Elemwise("negate"))
    for _ in range(99):
        deep = chain(deep)
    assert clone(long) == long
    assert_array_equal(clone(deep)(X), -X)


@pytest.mark.parametrize("dump", [saved, *(lambda op, p=p: pickle.dumps(op, p) for p in (2, 4, 5))])
def test_equal_graphs_give_equal_bytes_and_repeats_are_stored_once(dump):
    def layer():
        builder = ops.SubgraphBuilder("layer")
        weights = builder.apply_const(np.arange(10_000.0))
        builder.outputs(builder.apply(ops.Elemwise("add"), [builder.input(), weights]))
        return builder.get()

    shared, separate = chain(*[layer()] * 8), chain(*(layer() for _ in range(8)))
    assert (
        dump(shared) == dump(separate) == dump(reloaded(shared)) == dump(pickle.loads(pickle.dumps(shared)))
    )
    assert len(dump(separate)) < 100_000
    assert len({id(step.op._graph) for step in reloaded(separate)._graph.steps}) == 1


def test_pickles_with_buffers_out_of_band():
    buffers = []
    data = pickle.dumps(nested_op(), 5, buffer_callback=buffers.append)
    assert buffers and pickle.loads(data, buffers=buffers) == nested_op()


def test_pickles_hold_python_ops_as_objects():
    scale = Scale(2.0, anything={1, 2})
    op, twin = pickle.loads(pickle.dumps((chain(scale, scale), scale)))
    twin.factor = 3.0
    assert_array_equal(op(X), X * 3 * 3)
    hooked = pickle.dumps(chain(primitive.backward_hook(ops.Elemwise("sin"), samples.halved)))
    assert b"megaops.custom" not in hooked
    assert_allclose(grad(lambda x: pickle.loads(hooked)(x).sum())(X), np.cos(X) / 2)


def test_python_ops_load_only_on_request(monkeypatch):
    static = to_static(samples.with_python_ops, [InputSpec([3, 2], "float64")])
    data, gradient = saved(static), saved(grad(lambda x: static(x).sum()).get_concrete_program(X).op)
    assert b"megaops.custom" not in data + gradient and b'"_' not in members_of(data)["megaops.json"]
    loaded = load_bytes(data, allow_import=True)
    assert_allclose(loaded(X), 2 * np.sin(X**3) + 4)
    expected = -2 * 2 * np.cos(X**3) * 3 * X**2
    assert_allclose(grad(lambda x: loaded(x).sum())(X), expected)
    assert_allclose(load_bytes(gradient, allow_import=True)(X), expected)
    monkeypatch.delitem(sys.modules, samples.__name__)
    for file in (data, gradient):
        with pytest.raises(FormatError, match="allow_import=True"):
            load_bytes(file)
    assert samples.__name__ not in sys.modules


class Cached(ops.PyOpBase):
    __slots__ = ("lock", "size")

    def __getstate__(self):
        return {"size": self.size}

    def __setstate__(self, state):
        self.size, self.lock = state["size"], threading.Lock()


def test_the_attributes_of_python_ops():
    notes = {
        "json": {"a": [1, None, True, "b"], 2: (1.5, float("inf"))},
        "dtype": np.dtype("int8"),
        "spec": InputSpec([None, 2], name="s"),
        "members": [samples.Side.LEFT, ops.Elemwise.Mode.ADD, primitive.PrimType.user_custom],
        "function": samples.cube,
        "inner": ops.Softmax(0),
        "scalar": np.float16(0.1),
    }
    scale = Scale(np.asfortranarray(X).astype(">f8"), **notes)
    scale.scope = "scaled"
    first, second, third = (
        step.op for step in reloaded(chain(scale, scale, Scale(X)), allow_import=True)._graph.steps
    )
    assert first is second is not third and first.scope == "scaled"
    assert_array_equal(vars(first).pop("factor"), X)
    assert vars(first) == notes and third.factor.flags.writeable
    cached = Cached()
    cached.__setstate__({"size": 3})
    cached = reloaded(cached, allow_import=True)
    assert cached.size == 3 and not cached.lock.locked()
    assert reloaded(samples.Shift(2.0), allow_import=True).get_attr_dict() == {"amount": 2.0}


def test_what_could_not_be_loaded_is_refused_when_saving(tmp_path):
    class Local(ops.PyOpBase):
        pass

    def impostor(x):
        return x

    impostor.__module__, impostor.__qualname__ = samples.__name__, "cube"
    looped = Scale(1)
    looped.factor = [looped]
    for subject, message in [
        (Local(), "Local cannot be found again"),
        (Scale(lambda: 0), "attribute 'factor'.*cannot be found again"),
        (Scale(impostor), "cube cannot be found again"),
        (Scale(threading.Lock()), "attribute 'factor'.*lock cannot be stored"),
        (Scale(np.array([None])), "array of object"),
        (looped, "holds itself"),
        (np.sin, "an op or a static function"),
    ]:
        with pytest.raises(TypeError, match=message):
            megaops.save(subject, tmp_path / "file")
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("failure", [OSError("the disk is full"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file(failure, tmp_path, monkeypatch):
    def fail(*args, **kwargs):
        raise failure

    path = tmp_path / "model"
    megaops.save(ops.Softmax(), path)
    monkeypatch.setattr(np.lib.format, "write_array", fail)
    with pytest.raises(type(failure)):
        megaops.save(nested_op(), path)
    assert os.listdir(tmp_path) == ["model"] and megaops.load(path) == ops.Softmax()


def test_paths_and_files(tmp_path):
    path, link = tmp_path / ("m" * 250), tmp_path / "link"
    megaops.save(ops.Softmax(), os.fsencode(path))
    path.chmod(0o640)
    link.symlink_to(path)
    megaops.save(nested_op(), str(link))
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o640 and megaops.load(path) == nested_op()
    with pytest.raises(FileNotFoundError, match="model"):
        megaops.save(ops.Softmax(), tmp_path / "nowhere" / "model")
    with pytest.raises(TypeError, match="binary file"):
        megaops.load(io.StringIO())
    source, sink = os.pipe()
    with open(sink, "wb") as file:
        megaops.save(nested_op(), file)
    with open(source, "rb") as file:
        assert megaops.load(file) == nested_op()


@pytest.mark.parametrize("folder", ["", "./", "my model/", "a\\b\\"])
def test_a_file_that_was_zipped_again(folder):
    op = holding(np.arange(100_000.0), np.eye(3, dtype=bool))
    members = members_of(saved(op))
    members["megaops.json"] = "\ufeff" + json.dumps(json.loads(members["megaops.json"]), indent=2)
    swapped = io.BytesIO()
    np.save(swapped, np.arange(100_000.0).astype(">f8"))
    members["arrays/0.npy"] = swapped.getvalue()
    members = {folder + name: members[name] for name in reversed(members)}
    extras = [f"{folder}arrays/", f"{folder}.DS_Store", f"__MACOSX/{folder}._megaops.json"]
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        assert load_bytes(zipped({**dict.fromkeys(extras, b""), **members}, method)) == op


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_loading_allocates_each_array_once(method, tmp_path):
    weights = np.random.default_rng(0).integers(0, 9, 1 << 20)
    (tmp_path / "file").write_bytes(zipped(members_of(saved(holding(weights))), method))
    tracemalloc.start()
    try:
        loaded = megaops.load(tmp_path / "file")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1.2 * weights.nbytes
    assert_array_equal(loaded(), weights)


def test_the_command_describes_a_file(tmp_path, capsys):
    model, path = samples.Model(), str(tmp_path / "file")
    megaops.save(samples.static_step(model), path)
    main([path])
    text = capsys.readouterr().out
    for line in ("step(x, rate=0.5, *, mode='tanh')", "x: float64[None, 3]", "buffer total", "at level 2"):
        assert line in text
    megaops.save(chain(Scale(2.0)), path)
    main([path])
    assert "needs allow_import=True for: tests.saved_samples.Scale" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="1"):
        main([__file__])
    assert "not a megaops file" in capsys.readouterr().err


ONLY_NUMPY = """
import sys

class Gate:
    def find_spec(self, name, path=None, target=None):
        if name.partition(".")[0] not in {"numpy", "megaops", *sys.stdlib_module_names}:
            raise ModuleNotFoundError(name, name=name)

sys.meta_path.insert(0, Gate())
import numpy as np
import megaops

assert "megaops.files" not in sys.modules
"""


def run_with_only_numpy(code, folder):
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    subprocess.run([sys.executable, "-c", ONLY_NUMPY + code], cwd=folder, env=environment, check=True)


def test_minilm_in_a_fresh_process_at_new_lengths(tmp_path):
    encoder, tokenizer = (
        minilm.build_encoder(*downloaded(minilm.load_model)),
        downloaded(minilm.load_tokenizer),
    )
    encoder(*minilm.tokenize(tokenizer, ["Hello."]))
    megaops.save(encoder, tmp_path / "op")
    specs = [InputSpec([None, None], "int64")] * 2
    megaops.save(to_static(lambda ids, mask: encoder(ids, mask), specs), tmp_path / "function")
    batches = [minilm.tokenize(tokenizer, texts) for texts in ([minilm.QUERY], minilm.SENTENCES)]
    np.savez(tmp_path / "tokens.npz", *batches)
    run_with_only_numpy(
        "models = megaops.load('op'), megaops.load('function')\n"
        "batches = np.load('tokens.npz').values()\n"
        "np.savez('vectors.npz', *([model(*batch) for model in models] for batch in batches))",
        tmp_path,
    )
    with np.load(tmp_path / "vectors.npz") as vectors:
        for (from_op, from_function), batch in zip(vectors.values(), batches, strict=True):
            assert_array_equal(from_op, encoder(*batch))
            assert_allclose(from_function, from_op, rtol=0, atol=1e-6)


def test_what_stays_behind_in_another_process(tmp_path):
    handle = ops.new_rng_handle("cpu0", 1)
    megaops.save(ops.UniformRNG(handle=handle), tmp_path / "own")
    ops.delete_rng_handle(handle)
    megaops.save(ops.UniformRNG(), tmp_path / "global")
    megaops.save(ops.Ufunc(scipy.special.erf), tmp_path / "erf")
    run_with_only_numpy(
        "from unittest import TestCase\n"
        "megaops.ops.new_rng_handle('cpu0', 1)\n"
        "assert megaops.load('global')([3]).shape == (3,)\n"
        "TestCase().assertRaisesRegex(ValueError, 'another process', megaops.load('own'), [3])\n"
        "TestCase().assertRaisesRegex(ImportError, 'needs SciPy', megaops.load, 'erf')",
        tmp_path,
    )


@pytest.mark.parametrize("engine", loading.ENGINES)
def test_the_benchmark_runs(engine):
    case = loading.CASES["many_small"]
    case.check(case.prepare(engine)())
