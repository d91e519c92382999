"""explain and profile."""

import json
import shutil
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

import megaops
from megaops import InputSpec, explain, ops, profile, py_func, to_static

X = np.random.default_rng(0).normal(size=(512, 256))
HOSTILE = '"] <b>&amp;</b> \\N {a|b}\n\x00 \ud800 é'


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def centred(x):
    y = np.tanh(x)
    return y - y.mean()


def scoped(name="two layers", first="first", second="second"):
    inner = ops.SubgraphBuilder("inner")
    inner.outputs(inner.apply(ops.Reduce("sum", 0, scope="total"), [inner.input()]))
    nested = inner.get()
    nested.scope = second
    builder = ops.SubgraphBuilder(name)
    builder.outputs(
        builder.apply(nested, builder.apply(ops.Elemwise("tanh", scope=first), [builder.input()]))
    )
    return builder.compile(2)


def test_lists_what_each_kernel_fused():
    report = explain(to_static(softmax), X)
    (kernel,) = report.kernels
    assert kernel.ops[1:3] == ["subtract", "exp"] and len(kernel.ops) == 5
    assert kernel.passes == 3 and kernel.tiles > 1 and not kernel.reasons and kernel.seconds is None
    assert str(report).startswith("softmax at level 2: 1 kernel, 0 bytes of temporaries")
    unfused = explain(to_static(softmax, gopt_level=1), X)
    assert len(unfused.kernels) >= 5 and unfused.kernels[0].reasons == ["fusion starts at level 2"]
    assert unfused.temporary_bytes >= X.nbytes


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (centred, "must finish before it is used"),
        (lambda x: (y := np.exp(x[:256])) + y.T, "cannot work on the same tiles"),
        (lambda x: np.exp(x.astype("c16")) @ x.T, "BLAS"),
        (lambda x: py_func(np.sin, x + 1, InputSpec(x.shape, x.dtype)) * 2, "py_func(sin) runs in Python"),
        (lambda x: np.exp(x[x > 0]), "depends on data"),
    ],
)
def test_says_why_fusion_stopped(function, reason):
    report = explain(function, X)
    assert len(report.kernels) > 1 and reason in str(report)


def test_takes_ops_specs_and_keywords():
    assert explain(ops.Elemwise("add"), X, 1).kernels[0].ops == ["Elemwise(ADD)"]
    assert len(explain(scoped(), InputSpec([4, 4])).kernels) >= 1
    assert len(explain(to_static(softmax, [InputSpec([512, 256])])).kernels) == 1
    assert len(explain(to_static(softmax), x=X).kernels) == 1
    assert explain(megaops.grad(lambda x: np.sin(x).sum()), X).kernels[0].ops == ["cos"]
    with pytest.raises(ValueError, match="pass an array"):
        explain(to_static(softmax, [InputSpec([None, 4])]))
    with pytest.raises(ValueError, match="takes 2 inputs"):
        explain(ops.Elemwise("add"), X)
    with pytest.raises(TypeError, match="an op or a static function"):
        explain("softmax", X)


def test_changes_nothing():
    calls = []

    class Model:
        count = 0

        @to_static
        def step(self, x):
            self.count += 1
            x += 1
            return py_func(lambda a: calls.append(1) or a, x * 2, InputSpec(x.shape, x.dtype)).sum()

    model, x = Model(), X.copy()
    explain(model.step, x)
    assert not calls
    assert "py_func" in str(profile(model.step, x)) and calls == [1]
    assert model.count == 0 and (x == X).all()


def test_times_add_up_by_kernel_and_by_line(level):
    report = profile(to_static(centred, gopt_level=level), X)
    assert all(kernel.seconds > 0 for kernel in report.kernels)
    for times in (
        [kernel.seconds for kernel in report.kernels],
        report.by_scope.values(),
        report.by_line.values(),
    ):
        assert sum(times) == pytest.approx(report.seconds)
    first = centred.__code__.co_firstlineno
    assert set(report.by_line) == {(__file__, first + 1), (__file__, first + 2)}
    assert "y = np.tanh(x)" in str(report)


def test_scopes_nest_also_inside_a_trace(tmp_path):
    op = scoped()
    for subject in (op, to_static(lambda x: op(x))):
        report = profile(subject, X)
        assert set(report.by_scope) == {"first", "second/total"} and "second/total" in str(report)
    report.to_chrome_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["dur"] for event in events] == pytest.approx(
        [kernel.seconds * 1e6 for kernel in report.kernels]
    )


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz's dot")
def test_names_stay_text_in_a_picture():
    report = profile(scoped(HOSTILE, HOSTILE), X)
    texts = [element.text for element in ElementTree.fromstring(report._repr_svg_()).iterfind(".//{*}text")]
    assert texts.count('"] <b>&amp;</b> \\N {a|b}\\n\\x00 \\ud800 é') == 3


def test_names_stay_text_in_a_trace_file(tmp_path):
    report = profile(scoped(HOSTILE, HOSTILE), X)
    report.to_chrome_trace(tmp_path / "trace.json")
    assert HOSTILE in json.loads((tmp_path / "trace.json").read_text())["traceEvents"][0]["args"]["scopes"]


def test_without_graphviz_the_text_shows(monkeypatch):
    report = explain(softmax, X)
    monkeypatch.setenv("PATH", "")
    assert report._repr_svg_() is None
    monkeypatch.setitem(sys.modules, "graphviz", None)
    assert report._repr_svg_() is None and "kernel 0" in repr(report) and "cluster_after" in report.to_dot()
