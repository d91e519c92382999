"""The generated op reference is current, complete and true to the schemas."""

import re

from megaops import _opdef
from tools import generate_op_reference

TEXT = generate_op_reference.render()
SECTIONS = dict(re.findall(r"^### (\S+)\n(.*?)(?=^##|\Z)", TEXT, re.DOTALL | re.MULTILINE))


def test_the_page_is_current():
    assert generate_op_reference.PAGE.read_text() == TEXT, "run python -m tools.generate_op_reference"


def test_it_has_each_public_op_with_its_parameters_in_order():
    assert {name for name in SECTIONS if "." not in name} == set(_opdef.PUBLIC_OPS)
    for name in _opdef.PUBLIC_OPS:
        listed = re.findall(r"^\| `(\w+)` \|", SECTIONS[name], re.MULTILINE)
        assert tuple(listed) == getattr(_opdef, name)._fields
        assert all(f"**{label}:** " in SECTIONS[name] for label in ("Inputs", "Outputs", "Gradient"))


def test_links_within_the_page_lead_to_headings():
    assert set(re.findall(r"\]\(#(\w+)\)", TEXT)) == {name.lower().replace(".", "") for name in SECTIONS}


def test_it_says_which_inputs_get_a_gradient():
    assert "**Gradient:** For every input." in SECTIONS["Dot"]
    assert "For `x`, `values`, of the inputs `(x, values, *bounds)`." in SECTIONS["SetSubtensor"]
    assert "None: it gives counts." in SECTIONS["PoissonRNG"]
    assert "`special.expn`. For `x`, of the inputs `(n, x)`." in SECTIONS["Ufunc"]
