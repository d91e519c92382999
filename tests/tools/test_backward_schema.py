"""The gradient schema's checks, the code generated from it, and its promises about memory."""

import functools
import tracemalloc
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import megaops
from megaops import ops
from megaops.autodiff import _generated_rules, rules
from tests.support.tiers import emitted_programs
from tools import op_schema
from tools.backward_schema import load_schemas
from tools.generate_gradients import main, render_module

MULTIPLY = "Ufunc(multiply):\n  forward: x, y\n  "
CONCAT = 'Concat:\n  forward: "*xs"\n  invoke: Split(axis)(g, *lengths_in(g, xs, axis))\n  '
SOFTMAX = "Softmax:\n  composite: {x: g * out}\n  "

REFUSALS = [
    (SOFTMAX + "args: [g, out, z]", "z is not a forward input, a forward output or an output's gradient"),
    (SOFTMAX + "args: [g, out, g_x]", "g_x is not a forward input"),
    (SOFTMAX + "args: [g, out, int dim]", "'int dim' has no default, and is not the forward's: int axis"),
    (SOFTMAX + "args: [g, out, float axis]", "'float axis' has no default"),
    (SOFTMAX + "args: [g, out, int dim = axis]", "must be a Python literal"),
    (SOFTMAX + "args: [g]", "unknown name out"),
    (SOFTMAX + "args: g", "must be a list of names"),
    ("Softmax:\n  forward: x", "has no gradients"),
    ("Softmax:\n  composite: {}", "has no gradients"),
    ("Softmax:\n  composite: {x: g, y: g}", "2 gradients, more than the 1 forward inputs"),
    (MULTIPLY + "composite: {z: g}", "expected each of x, y at most once, not z"),
    (MULTIPLY + "composite: {x: g}\n  outputs: [y]", "must be the inputs that have a formula"),
    (CONCAT, "the list xs has no size"),
    (CONCAT + "outputs: [xs]", "the list xs has no size"),
    (CONCAT + 'outputs: ["xs[len(ys)]"]', "unknown name ys"),
    (SOFTMAX + 'outputs: ["x[2]"]', "x is not a list"),
    (MULTIPLY + "composite: {x: g * z}", "unknown name z"),
    (MULTIPLY + "composite: {x: np.sine(g)}", "unknown name np.sine"),
    (MULTIPLY + "composite: {x: special.j0(g)}", "unknown name special.j0"),
    (MULTIPLY + "invoke: Softmin()(g)", "unknown op Softmin"),
    (MULTIPLY + 'invoke: Elemwise("rellu")(g)', "unknown op Elemwise('rellu')"),
    (MULTIPLY + "invoke: Softmax(dim=0)(g)", "unknown name dim"),
    (MULTIPLY + "invoke: g * y", "must be one call of an op"),
    (MULTIPLY + "composite: {x: g *}", "is not a Python expression"),
    (MULTIPLY + "composite:\n    x: (z := g)", "cannot define names"),
    (MULTIPLY + "composite: {x: g * y}\n  no_need_buffer: [y]", "reads the values of y"),
    (MULTIPLY + "let: {z: 2 * y}\n  composite: {x: g * z}\n  no_need_buffer: [y]", "reads the values of y"),
    (MULTIPLY + "composite:\n    x: spread(y, x)\n  no_need_buffer: [x, y]", "reads the values of y"),
    (SOFTMAX + "no_need_buffer: [z]", "z is not a forward array"),
    (SOFTMAX + "inplace: {x: out}", "out is not an incoming gradient"),
    (MULTIPLY + "composite: {x: g}\n  inplace: {y: g}", "y has no gradient"),
    (MULTIPLY + "composite: {x: g, y: g}\n  inplace: {x: g, y: g}", "only one gradient can reuse"),
    (SOFTMAX + "\n" + SOFTMAX, "duplicate key"),
    ("Softmax, Dot, Softmax:\n  zero: it is flat", "duplicate entry for Softmax"),
    (SOFTMAX + "zero: it is flat", "has both composite and zero"),
    (SOFTMAX + "in_place: {x: g}", "unknown key"),
    (SOFTMAX + "let: {g: out}", "the name g is taken"),
    (SOFTMAX + 'forward: "*xs, x"', "the list xs must come last"),
    ("Softmin:\n  zero: it is flat", "unknown op Softmin"),
    ("Elemwise(RELLU):\n  zero: it is flat", "Elemwise has no ufunc or mode RELLU"),
    ("Ufunc(abs):\n  zero: it is flat", "write absolute"),
    ("Ufunc(add):\n  composite: {x: g}", "has 2 inputs and 1 outputs"),
]


@pytest.fixture(autouse=True, scope="module")
def reading_the_ops_once():
    with mock.patch.object(op_schema, "load_schema", functools.cache(op_schema.load_schema)):
        yield


def write(folder, *texts):
    paths = [folder / f"part{number}.yaml" for number in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    return [str(path) for path in paths]


@pytest.mark.parametrize(("text", "reason"), REFUSALS, ids=[reason for _, reason in REFUSALS])
def test_refusal_names_file_entry_and_reason(text, reason, tmp_path, capsys):
    (path,), output = write(tmp_path, text), tmp_path / "rules.py"
    assert main([path, "--output", str(output)]) == 1
    message = capsys.readouterr().err
    assert message.startswith(f"{path}:") and f": {text.partition(':')[0]}" in message and reason in message
    assert not output.exists()


def test_duplicate_across_files(tmp_path, capsys):
    first, second = write(tmp_path, SOFTMAX, "Dot, Softmax:\n  zero: it is flat")
    assert main([first, second]) == 1
    assert (
        capsys.readouterr().err
        == f"{second}:1: Dot, Softmax: duplicate entry for Softmax, first at {first}:1\n"
    )


def test_help(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--help"])
    assert "--output" in capsys.readouterr().out


def test_the_built_module_is_up_to_date():
    assert Path(_generated_rules.__file__).read_text() == render_module(load_schemas())


def use_schemas(texts, folder, monkeypatch):
    output, module = folder / "rules.py", {}
    assert main([*write(folder, *texts), "--output", str(output)]) == 0
    exec(output.read_text(), module)
    monkeypatch.setattr(rules, "RULES", module["RULES"])


def test_several_files_make_one_module(tmp_path, monkeypatch):
    softmax = "Softmax:\n  args: [g, int axis, float scale = 2.5]\n  composite: {x: g * axis * scale}"
    dot = (
        "Dot:\n  forward: a, b\n  let:\n    never: refuse(op, 'unwanted')\n  composite: {a: g * b, b: never}"
    )
    use_schemas([softmax, dot], tmp_path, monkeypatch)
    gradient = megaops.grad(lambda x: ops.Dot()(ops.Softmax(-1)(x), np.array([1.0, 2.0])))(np.ones(2))
    assert_array_equal(gradient, [-2.5, -5.0])


def test_the_size_of_a_list_is_enforced(tmp_path, monkeypatch):
    use_schemas([CONCAT + 'outputs: ["xs[len(xs) + 1]"]'], tmp_path, monkeypatch)
    with pytest.raises(ValueError, match="the rule of Concat must give 3 gradients, not 2"):
        megaops.vjp(ops.Concat(), np.ones(1), np.ones(2))


def bytes_held_by_pullback(function, x):
    megaops.vjp(function, x)
    tracemalloc.start()
    try:
        _, pullback = megaops.vjp(function, x)
        return tracemalloc.get_traced_memory()[0], pullback
    finally:
        tracemalloc.stop()


def test_a_no_need_buffer_input_is_released():
    x = np.ones((100, 100))
    released, pullback = bytes_held_by_pullback(lambda x: np.concatenate([x + 1, x[1:]]).reshape(-1).sum(), x)
    kept, _ = bytes_held_by_pullback(lambda x: np.sin(x + 1).sum(), x)
    assert released < x.nbytes / 4 and kept >= x.nbytes
    assert pullback(1.0)[0].sum() == 19900


@pytest.mark.parametrize("level", [1, 2])
def test_inplace_gradients_share_one_buffer(level):
    def function(x):
        y = x + 1
        for row in range(6):
            y[row] = 3.0
            y[row + 6] += 1.0
        return np.sum(y * x[0])

    def gradient(x):
        return megaops.vjp(function, x)[1](1.0)[0]

    x = np.ones((256, 256))
    with emitted_programs() as emitted:
        found = megaops.to_static(gradient, gopt_level=level)(x)
    assert_array_equal(found[:, 0], [18 + 18 + 2 * 244] + [0] * 5 + [1] * 250)
    summary, _ = emitted[-1]
    assert summary.arena_bytes < 2.5 * x.nbytes
