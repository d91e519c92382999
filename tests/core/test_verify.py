"""The verifier finds each kind of malformed node, and every test's programs go through it."""

import numpy as np
import pytest

import megaops
from megaops import core
from megaops.core.node import FLOAT32, FLOAT64, append_new
from megaops.core.verify import format_nodes, verify_nodes
from tests.support import verifier


def listed(build):
    nodes = []
    append_new([build(core.placeholder((3, 4), FLOAT32, position=0))], nodes, "a test")
    return nodes


BUILDERS = {
    "const": lambda x: core.const(np.ones(2)),
    "map": lambda x: x * x,
    "view": lambda x: core.flip(x, 1),
    "reshape": lambda x: core.reshape(x, (12,)),
    "reduce": lambda x: core.reduce(np.maximum, x, [1]),
    "concat": lambda x: core.concat([x, x], 0),
    "update": lambda x: core.update(x, [1, slice(None)], core.along(x, 0, 0)),
    "routine": lambda x: core.sort(x, 1),
}


def test_the_listing():
    assert format_nodes(listed(lambda x: core.reduce(np.add, np.exp(x), [1]))).splitlines() == [
        "%0 = input 0 : float32[3, 4]",
        "%1 = map exp (%0) : float32[3, 4]",
        "%2 = reduce add (%1) : float32[3, 1]",
    ]


@pytest.mark.parametrize("kind", BUILDERS)
@pytest.mark.parametrize("damage", ["shape", "dtype", "attr"])
def test_a_damaged_node_is_found(kind, damage):
    nodes = listed(BUILDERS[kind])
    verify_nodes(nodes)
    node = nodes[-1]
    assert node.kind == kind
    if damage == "attr":
        node.attr = "nonsense"
    elif damage == "shape":
        node.shape = (*node.shape[:-1], 5)
    else:
        node.dtype = np.dtype("int8")
    with pytest.raises(ValueError, match=f"from a test, is not a well-formed {kind}"):
        verify_nodes(nodes)


def test_the_order_is_checked():
    nodes = listed(lambda x: core.cast(x, FLOAT64))
    with pytest.raises(ValueError, match="before one of its arguments"):
        verify_nodes(nodes[::-1])
    with pytest.raises(ValueError, match="listed twice"):
        verify_nodes(nodes * 2)


def test_the_tests_verify_after_each_pass(monkeypatch):
    watching = verifier.Verifier()
    monkeypatch.setattr(verifier, "Verifier", lambda other: watching)
    megaops.to_static(lambda x: -x)(np.ones(3))
    assert (
        watching.passes
        == "lower merge_updates simplify insert_copies choose_materialized fuse lay_out tile emit".split()
    )
