"""Replays the results recorded from MegEngine, directly and at each level."""

import json
from pathlib import Path

import numpy as np
import pytest

import megaops
from megaops import ops
from tests.support.levels import LEVELS, assert_fresh, compile_op

DATA = Path(__file__).parent
CATALOG, CASES, GRAPH_LIST = (
    json.loads((DATA / f"{name}.json").read_text()) for name in ("catalog", "cases", "graphs")
)
GRAPHS = {graph["id"]: graph for graph in GRAPH_LIST}
with np.load(DATA / "arrays.npz") as archive:
    ARRAYS = dict(archive)
for array in ARRAYS.values():
    array.flags.writeable = False


def build(graph):
    builder = ops.SubgraphBuilder(graph["id"])
    for step in graph["steps"]:
        if step["kind"] == "input":
            builder.input()
        elif step["kind"] == "const":
            builder.apply_const(ARRAYS[step["value"]])
        elif step["op"] == "Subgraph":
            builder.apply(build(GRAPHS[step["params"]["graph"]]).get(), step["inputs"], step["nr_outputs"])
        else:
            builder.apply(getattr(ops, step["op"])(**step["params"]), step["inputs"], step["nr_outputs"])
    builder.outputs(graph["outputs"])
    builder.outputs_has_grad(graph["outputs_has_grad"])
    return builder


def check(op, inputs, keys, how):
    outputs = megaops.apply(op, *inputs)
    assert_fresh(outputs, inputs)
    for output, key in zip(outputs, keys, strict=True):
        if key is None:
            continue
        if output.dtype.kind == "f":
            np.testing.assert_allclose(output, ARRAYS[key], rtol=1e-4, atol=1e-5, err_msg=how, strict=True)
        else:
            np.testing.assert_array_equal(output, ARRAYS[key], err_msg=how, strict=True)


def test_every_catalogued_op_exists():
    assert [name for name in CATALOG["ops"] if not hasattr(ops, name)] == []


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_case(case):
    op = getattr(ops, case["op"])(**case["params"])
    inputs = [ARRAYS[key] for key in case["inputs"]]
    check(op, inputs, case["outputs"], "directly")
    for level in LEVELS:
        check(compile_op(op, len(inputs), level), inputs, case["outputs"], f"at level {level}")
        on_constants = compile_op(op, len(inputs), level, dict(enumerate(inputs)))
        check(on_constants, [], case["outputs"], f"on constants at level {level}")


@pytest.mark.parametrize("graph", GRAPH_LIST, ids=lambda graph: graph["id"])
def test_graph(graph):
    builder = build(graph)
    inputs = [ARRAYS[key] for key in graph["inputs"]]
    check(builder.get(), inputs, graph["results"], "through get()")
    for level in LEVELS:
        check(builder.compile(level), inputs, graph["results"], f"at level {level}")


def check_gradients(op, inputs, recorded, how):
    outputs, pullback = megaops.vjp(op, *inputs)
    seeds = tuple(None if key is None else ARRAYS[key] for key in recorded["douts"])
    gradients = pullback(seeds if isinstance(outputs, tuple) else seeds[0])
    for gradient, key in zip(gradients, recorded["dinputs"], strict=True):
        if key is not None:
            np.testing.assert_allclose(gradient, ARRAYS[key], rtol=1e-4, atol=1e-5, err_msg=how, strict=True)


@pytest.mark.parametrize("case", [c for c in CASES if "grad" in c], ids=lambda case: case["id"])
def test_gradient_of_case(case):
    op = getattr(ops, case["op"])(**case["params"])
    inputs = [ARRAYS[key] for key in case["inputs"]]
    for level in LEVELS:
        check_gradients(compile_op(op, len(inputs), level), inputs, case["grad"], f"at level {level}")


@pytest.mark.parametrize("graph", [g for g in GRAPH_LIST if "grad" in g], ids=lambda graph: graph["id"])
def test_gradient_of_graph(graph):
    builder = build(graph)
    inputs = [ARRAYS[key] for key in graph["inputs"]]
    for level in LEVELS:
        check_gradients(builder.compile(level), inputs, graph["grad"], f"at level {level}")
