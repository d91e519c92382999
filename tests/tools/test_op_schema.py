"""The generator: what it reads from a schema, what it refuses, and what it writes."""

import ast
import inspect

import pytest

from megaops import _opdef
from tools.generate_ops import main
from tools.op_schema import load_schema
from tools.op_stub import render_stub
from tools.op_tables import render_tables

SCHEMA = """\
enums:
  Side:
    doc: Which end.
    members: [LEFT, RIGHT]
ops:
  Shift:
    doc: Shifts.
    params:
      side: {type: Side, default: LEFT, doc: "The end."}
      count: {type: int, default: 1, min: 0, doc: "How far."}
    inputs: One array.
    outputs: One array.
"""
COUNT = "type: int, default: 1, min: 0"
MANY_PARAMETERS = "".join(f"      p{i}: {{type: int, doc: d}}\n" for i in range(31))


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "ops.yaml"
    path.write_text(SCHEMA)
    return path


REFUSALS = [
    ("  Shift:", "  Shift: {}\n  Shift:", "7: ops.Shift: duplicate key, first given on line 6"),
    ("min: 0", "min: 0, min: 1", "10: ops.Shift.params.count.min: duplicate key"),
    ("RIGHT]", "ON]", "4: enums.Side.members: YAML reads ON as bool; put it in quotes"),
    ("RIGHT]", "NULL]", "4: enums.Side.members: YAML reads NULL as null"),
    ("count:", "no:", "10: ops.Shift.params: YAML reads no as bool"),
    ("default: 1", "default: 010", "10: ops.Shift.params.count.default: YAML reads 010 as int"),
    ("default: 1", "default: 1:30", "10: ops.Shift.params.count.default: YAML reads 1:30 as int"),
    ("Shifts.", "2020-01-01", "7: ops.Shift.doc: YAML reads 2020-01-01 as timestamp"),
    ('"How far."', "How far, at most", "10: ops.Shift.params.count.at most: has no value"),
    ("RIGHT]", "&a RIGHT, *a]", "4: enums.Side.members: aliases are not supported"),
    ("count:", "7:", "10: ops.Shift.params.7: a key must be text, not 7"),
    ("    doc: Shifts.", "\tdoc: Shifts.", "7: not valid YAML"),
    (SCHEMA, "", "1: top level: must be a mapping"),
    ("ops:", "opz:", "5: opz: unknown key; expected one of ops, enums"),
    ("    inputs: One array.\n", "", "6: ops.Shift: the key 'inputs' is missing"),
    ("Shifts.", "3", "7: ops.Shift.doc: must be text, not 3"),
    ("Shifts.", '" "', "7: ops.Shift.doc: must be text, not ' '"),
    ("Shifts.", "Shifts.\n    internal: 1", "8: ops.Shift.internal: must be true or false, not 1"),
    ("ops:", "ops:\n  Bad: 3", "6: ops.Bad: must be a mapping, not 3"),
    ("Shift:", "shift:", "6: ops.shift: a name must match"),
    ("Shift:", "OpDef:", "6: ops.OpDef: the name 'OpDef' is reserved"),
    ("count:", "scope:", "10: ops.Shift.params.scope: the name 'scope' is reserved"),
    ("count:", "lambda:", "10: ops.Shift.params.lambda: the name 'lambda' is reserved"),
    ("RIGHT", "R" * 128, "4: enums.Side.members: a name may have 127 characters, not 128"),
    ("RIGHT", "Left", "4: enums.Side.members: duplicate member Left"),
    ("[LEFT, RIGHT]", "[]", "4: enums.Side.members: must be a list of one or more names"),
    (
        "RIGHT]",
        "A, B, C, D, E, F, G, H]\n    bit_combined: true",
        "4: enums.Side.members: a bit-combined enum may",
    ),
    ("Side, default: LEFT", "int", "2: enums.Side: no op uses this enum"),
    ("    params:\n", "    params:\n" + MANY_PARAMETERS, "8: ops.Shift.params: an op may have 32 parameters"),
    ("type: int", "type: integer", "10: ops.Shift.params.count.type: unknown type 'integer'"),
    (COUNT, "type: int", "10: ops.Shift.params.count: needs a default"),
    (COUNT, "type: bool, min: 0", "10: ops.Shift.params.count.min: only int and list[int] take bounds"),
    ("min: 0", "min: 0.5", "10: ops.Shift.params.count.min: must be an int"),
    ("min: 0", "min: 3, max: 2", "10: ops.Shift.params.count: min 3 is above max 2"),
    ("default: LEFT", "default: UP", "9: ops.Shift.params.side.default: must be a member of Side, not 'UP'"),
    *(
        (COUNT, entry, f"10: ops.Shift.params.count.default: must be {expected}")
        for entry, expected in [
            ("type: int, default: -1, min: 0", "an int from 0 to"),
            ("type: int, default: true", "an int"),
            ("type: uint64, default: 18446744073709551616", "an int from 0 to 18446744073709551615"),
            ("type: float, default: 1e-5", "a finite float written with a point"),
            ("type: bool, default: 0", "true or false"),
            ("type: dtype, default: float128", "null or the name of a supported dtype"),
            ("type: comp_node, default: gpu0", "null"),
            ("type: ufunc, default: null", "left out"),
            ('type: "list[int]", default: [1]', "[]"),
        ]
    ),
]


@pytest.mark.parametrize(("old", "new", "message"), REFUSALS, ids=[row[2] for row in REFUSALS])
def test_a_bad_entry_is_refused_with_file_entry_and_reason(path, capsys, old, new, message):
    path.write_text(SCHEMA.replace(old, new))
    tables = path.with_name("tables.c")
    assert main([str(path), "--tables", str(tables)]) == 1
    assert capsys.readouterr().err.startswith(f"{path}:{message}")
    assert not tables.exists()


def test_two_enums_cannot_share_a_name_in_one_op(path, capsys):
    text = SCHEMA.replace("ops:", "  Other: {name: Side, doc: d, members: [A]}\nops:")
    path.write_text(text.replace(COUNT, "type: Other, default: A"))
    assert main([str(path)]) == 1
    assert "ops.Shift.params.count: Side and Other would both be Shift.Side" in capsys.readouterr().err


def test_an_unreadable_file_is_refused(path, capsys):
    path.write_bytes(SCHEMA.replace("Shifts", "D\xe9cale").encode("latin-1"))
    assert main([str(path)]) == 1
    assert f"{path}: not UTF-8 text" in capsys.readouterr().err
    path.unlink()
    assert main([str(path)]) == 1
    assert f"{path}: cannot be read" in capsys.readouterr().err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_read_the_same(path, encoding):
    expected = load_schema(path)
    path.write_bytes(SCHEMA.replace("\n", "\r\n").encode(encoding))
    assert load_schema(path) == expected


def test_an_internal_op_is_marked(path):
    path.write_text(SCHEMA + "    internal: true\n")
    assert ".internal = 1" in render_tables(load_schema(path))
    assert [op.name for op in load_schema().ops if not op.internal] == _opdef.PUBLIC_OPS


def test_awkward_text_is_escaped(path):
    doc = 'A """quoted""" \\n \xd72??/'
    path.write_text(SCHEMA.replace("Shifts.", doc), encoding="utf-8")
    schema = load_schema(path)
    assert ast.get_docstring(ast.parse(render_stub(schema)).body[-1]).startswith(doc)
    assert r"A \042\042\042quoted\042\042\042 \134n \303\2272\077\077/" in render_tables(schema)


def test_unchanged_outputs_are_not_written_again(path):
    outputs = path.with_name("tables.c"), path.with_name("stub.pyi")
    arguments = [str(path), "--tables", str(outputs[0]), "--stub", str(outputs[1])]
    assert main(arguments) == 0
    written = [output.stat().st_mtime_ns for output in outputs]
    assert main(arguments) == 0
    assert [output.stat().st_mtime_ns for output in outputs] == written


def test_the_stub_agrees_with_the_compiled_types():
    schema = load_schema()
    classes = {
        node.name: node for node in ast.parse(render_stub(schema)).body if isinstance(node, ast.ClassDef)
    }
    for op in schema.ops:
        stub = classes[op.name].body[-1].args
        compiled = inspect.signature(getattr(_opdef, op.name)).parameters
        assert [argument.arg for argument in stub.args] == ["self", *compiled]
        defaults = [p.default for p in compiled.values() if p.default is not p.empty]
        assert [ast.literal_eval(default) for default in stub.defaults] == defaults


@pytest.mark.parametrize("spelling", ["true", "True", "TRUE"])
def test_true_may_be_capitalised(path, spelling):
    path.write_text(f"{SCHEMA}    internal: {spelling}\n")
    assert load_schema(path).ops[0].internal is True
