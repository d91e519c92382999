"""Parses one formula of a gradient schema, and checks each name in it without running anything."""

from __future__ import annotations

import ast
import functools
import math
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tools.op_schema import Op
from tools.strict_yaml import Place

_HELPERS = Path(__file__).resolve().parent.parent / "megaops" / "autodiff" / "helpers"
_BUILTINS = ("abs", "bool", "len")
_MODULES = ("math", "np", "special")
_FREE_OF_VALUES = ("shape", "ndim", "size", "dtype")
_NOT_FORMULAS = (ast.Lambda, ast.NamedExpr, ast.comprehension, ast.Await, ast.Yield, ast.YieldFrom)
# Generated functions use these names for themselves.
RESERVED = (*_BUILTINS, *_MODULES, "op", "inputs", "outputs", "gradients", "wanted", "found", "any", "apply")


class Helper(NamedTuple):
    module: str
    # The positions of the parameters that read no values.
    shaped: tuple[int, ...] = ()


@functools.cache
def find_helpers() -> dict[str, Helper]:
    """Reads the source, since the package cannot be imported before it is built."""
    helpers = dict.fromkeys(("Masked", "Added", "conjugated"), Helper("megaops.autodiff.cotangents"))
    helpers["cast"] = Helper("megaops.trace.array")
    for path in sorted(_HELPERS.glob("[!_]*.py")):
        for node in ast.parse(path.read_bytes()).body:
            if isinstance(node, ast.FunctionDef) and not node.name.startswith("_"):
                types = [ast.unparse(arg.annotation) if arg.annotation else "" for arg in node.args.args]
                shaped = tuple(i for i, text in enumerate(types) if text in ("Shaped", "Sequence[Shaped]"))
                helpers[node.name] = Helper(f"megaops.autodiff.helpers.{path.stem}", shaped)
    return helpers


@dataclass(frozen=True)
class Vocabulary:
    ops: dict[str, Op]
    # The build has no SciPy. Its functions that have an entry are also the ones that differentiate again.
    special: Collection[str]

    @property
    def helpers(self) -> dict[str, Helper]:
        return find_helpers()


@dataclass(frozen=True)
class Formula:
    tree: ast.expr
    place: Place
    names: set[str]
    # The names of which more than the shape and dtype is read.
    values: set[str]
    is_call_of_op: bool

    def __str__(self) -> str:
        return ast.unparse(self.tree)


def _callee(node: ast.AST) -> str:
    return node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else ""


def parse_formula(text: str, place: Place, visible: Collection[str], vocabulary: Vocabulary) -> Formula:
    try:
        tree = ast.parse(text, mode="eval").body
    except SyntaxError as error:
        raise place.error(f"{text!r} is not a Python expression: {error.msg}") from None
    known = {*visible, *vocabulary.ops, *vocabulary.helpers, *_BUILTINS, *_MODULES, "op"}
    names: list[ast.Name] = []
    measured: list[ast.AST] = []
    for node in ast.walk(tree):
        callee = _callee(node)
        if isinstance(node, _NOT_FORMULAS):
            raise place.error("a formula cannot define names; use let, or a helper function")
        if isinstance(node, ast.Name):
            if node.id not in known:
                kind = "op" if node.id[0].isupper() else "name"
                raise place.error(f"unknown {kind} {node.id}; the arguments are {', '.join(visible)}")
            names.append(node)
        elif isinstance(node, ast.Attribute):
            _check_member(node, place, vocabulary)
            measured += [node.value] if node.attr in _FREE_OF_VALUES else []
        elif isinstance(node, ast.Call) and callee in vocabulary.ops:
            _check_op(node, vocabulary.ops[callee], place)
        elif isinstance(node, ast.Call) and (callee == "len" or callee in vocabulary.helpers):
            shaped = (0,) if callee == "len" else vocabulary.helpers[callee].shaped
            measured += [arg for position, arg in enumerate(node.args) if position in shaped]
    values = {name.id for name in names if name not in measured}
    is_call_of_op = isinstance(tree, ast.Call) and _callee(tree.func) in vocabulary.ops
    return Formula(tree, place, {name.id for name in names}, values, is_call_of_op)


def _check_member(node: ast.Attribute, place: Place, vocabulary: Vocabulary) -> None:
    module = node.value.id if isinstance(node.value, ast.Name) else ""
    if module == "special" and node.attr not in vocabulary.special:
        raise place.error(f"unknown name special.{node.attr}; it needs an entry of its own")
    if module in ("np", "math") and not hasattr(np if module == "np" else math, node.attr):
        raise place.error(f"unknown name {module}.{node.attr}")


def _check_op(call: ast.Call, op: Op, place: Place) -> None:
    parameters = {parameter.name: parameter for parameter in op.parameters}
    if len(call.args) > len(parameters):
        raise place.error(f"{op.name} takes {len(parameters)} attributes, not {len(call.args)}")
    for name, value in [
        *zip(parameters, call.args, strict=False),
        *((k.arg, k.value) for k in call.keywords),
    ]:
        if name not in parameters:
            raise place.error(f"unknown name {name}; the attributes of {op.name} are {', '.join(parameters)}")
        if (enum := parameters[name].enum) and isinstance(value, ast.Constant):
            if str(value.value).upper() not in map(str.upper, enum.members):
                raise place.error(f"unknown op {op.name}({value.value!r})")
