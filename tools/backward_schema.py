"""Loads and checks gradient schemas, whose format docs/backward-schema.md describes.

An entry states little. What it leaves out is derived: attributes from ops.yaml, and the backward's
arguments and outputs from its formulas. What it does state is checked against those.
"""

from __future__ import annotations

import ast
import keyword
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tools import op_schema, strict_yaml
from tools.backward_formulas import RESERVED, Formula, Vocabulary, parse_formula
from tools.strict_yaml import Entry, Place

SCHEMA_PATH = op_schema.SCHEMA_PATH.with_name("backward.yaml")

_TARGET = re.compile(r"(\w+)(?:\(([\w.]+)\))?")
_ATTRIBUTE = re.compile(r"(\S.*?) (\w+)(?: ?= ?(.+))?")
_OUTPUT = re.compile(r"(\w+)(?:\[(.*)\])?")
_KINDS = ("composite", "invoke", "compound", "zero", "no_gradient")
_DETAILS = ("forward", "args", "outputs", "let", "no_need_buffer", "inplace", "keep_dtype")


@dataclass(frozen=True)
class Target:
    """An op, or its use with one ufunc or mode."""

    op: str
    variant: str | None

    def __str__(self) -> str:
        return f"{self.op}({self.variant})" if self.variant else self.op


@dataclass
class Backward:
    targets: list[Target]
    place: Place
    kind: str  # One of _KINDS.
    reason: str = ""
    # The forward's signature. Those in `lists` stand for all the remaining arrays.
    inputs: list[str] = field(default_factory=list)
    results: list[str] = field(default_factory=list)
    lists: set[str] = field(default_factory=set)
    # The Python source of each attribute's value.
    attributes: dict[str, str] = field(default_factory=dict)
    # The inputs that get a gradient, with the size of each that is a list.
    outputs: dict[str, Formula | None] = field(default_factory=dict)
    lets: dict[str, Formula] = field(default_factory=dict)
    # By input for `composite`. `invoke` has one, under its own name.
    formulas: dict[str, Formula] = field(default_factory=dict)
    promoted: list[str] = field(default_factory=list)
    inplace: dict[str, str] = field(default_factory=dict)

    @property
    def gradients(self) -> list[str]:
        """The names of the incoming gradients."""
        return ["g" if name == "out" else f"g_{name}" for name in self.results]

    @property
    def expressions(self) -> list[Formula]:
        return [*self.lets.values(), *self.formulas.values(), *filter(None, self.outputs.values())]

    def reads(self, formula: Formula) -> set[str]:
        """The names in a formula, and in the `let`s behind it."""
        return formula.names.union(*(self.reads(self.lets[n]) for n in formula.names if n in self.lets))


def load_schemas(paths: Sequence[Path] = (SCHEMA_PATH,)) -> list[Backward]:
    """Return the checked entries, or raise SchemaError with the file, entry and reason."""
    ops = {op.name: op for op in op_schema.load_schema().ops}
    places: dict[Target, Place] = {}
    found = []
    for root in map(strict_yaml.load, paths):
        for key, place in root.places.items():
            targets = [_read_target(text.strip(), place, ops) for text in key.split(",")]
            for target in targets:
                if first := places.get(target):
                    raise place.error(f"duplicate entry for {target}, first at {first.file}:{first.line}")
                places[target] = place
            found.append((targets, root.entry(key)))
    variants = [target.variant or "" for target in places if target.op == "Ufunc"]
    vocabulary = Vocabulary(ops, {v.removeprefix("special.") for v in variants if v.startswith("special.")})
    return [_read_entry(targets, entry, vocabulary) for targets, entry in found]


def _read_target(text: str, place: Place, ops: dict[str, op_schema.Op]) -> Target:
    match = _TARGET.fullmatch(text)
    if not match:
        raise place.error(f"expected an op, as in Softmax, Ufunc(add) or Elemwise(RELU), not {text!r}")
    name, variant = match.groups()
    if name not in ops:
        raise place.error(f"unknown op {name}")
    if name == "PythonArithmetic":
        raise place.error("PythonArithmetic uses the entries of Ufunc")
    if variant:
        parameters = {parameter.name: parameter for parameter in ops[name].parameters}
        if "ufunc" in parameters:
            known = isinstance(getattr(np, variant, None), np.ufunc) or variant.startswith("special.")
        else:
            enum = parameters["mode"].enum if "mode" in parameters else None
            known = enum is not None and variant in enum.members
        if not known:
            raise place.error(f"{name} has no ufunc or mode {variant}")
        if (own_name := getattr(getattr(np, variant, None), "__name__", variant)) != variant:
            raise place.error(f"{variant} is an alias; write {own_name}")
    return Target(name, variant)


def _read_entry(targets: list[Target], entry: Entry, vocabulary: Vocabulary) -> Backward:
    entry.check_keys((), _KINDS + _DETAILS)
    kinds = [kind for kind in _KINDS if kind in entry]
    if len(kinds) != 1:
        problem = f"both {kinds[0]} and {kinds[1]}" if kinds else "no gradients"
        raise entry.place.error(f"has {problem}; expected exactly one of {', '.join(_KINDS)}")
    backward = Backward(targets, entry.place, kinds[0])
    if backward.kind in ("compound", "zero", "no_gradient"):
        entry.check_keys((backward.kind,))
        backward.reason = entry.text(backward.kind)
        return backward
    _read_forward(backward, entry, vocabulary)
    visible = _read_args(backward, entry, vocabulary)
    _read_formulas(backward, entry, vocabulary, visible)
    _read_outputs(backward, entry, vocabulary, visible)
    _check_buffers(backward, entry)
    kept = _names(entry, "keep_dtype", backward.inputs, "a forward input")
    if any(target.op in ("Ufunc", "Elemwise") for target in targets):
        backward.promoted = [name for name in backward.inputs if name not in kept]
        backward.promoted += [name for name in backward.results if name == "out"]
    return backward


def _texts(entry: Entry, key: str) -> list[str]:
    items = entry.get(key, [])
    if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
        raise entry.places[key].error(f"must be a list of names, not {items!r}")
    return items


def _names(entry: Entry, key: str, allowed: Sequence[str], description: str) -> list[str]:
    for name in _texts(entry, key):
        if name not in allowed:
            raise entry.places[key].error(
                f"{name} is not {description}; expected one of {', '.join(allowed)}"
            )
    return _texts(entry, key)


def _check_new_name(name: str, taken: Sequence[str], place: Place, vocabulary: Vocabulary) -> None:
    if not re.fullmatch("[a-z][A-Za-z0-9_]*", name) or keyword.iskeyword(name):
        raise place.error(f"expected a name that starts in lower case, not {name!r}")
    if name in taken or name in RESERVED or name in vocabulary.helpers:
        raise place.error(f"the name {name} is taken")


def _read_forward(backward: Backward, entry: Entry, vocabulary: Vocabulary) -> None:
    place = entry.places.get("forward", entry.place)
    inputs, arrow, results = entry.text("forward", "x").partition("->")
    for text, names in ((inputs, backward.inputs), (results if arrow else "out", backward.results)):
        for item in map(str.strip, text.split(",")):
            if names and names[-1] in backward.lists:
                raise place.error(f"the list {names[-1]} must come last")
            name = item.removeprefix("*")
            _check_new_name(name, ["g", *backward.inputs, *backward.results], place, vocabulary)
            names.append(name)
            if name != item:
                backward.lists.add(name)
    for target in backward.targets:
        ufunc = getattr(np, target.variant or "", None) if target.op == "Ufunc" else None
        if ufunc and (ufunc.nin, ufunc.nout) != (len(backward.inputs), len(backward.results)):
            raise place.error(f"{target} has {ufunc.nin} inputs and {ufunc.nout} outputs; name each")


def _type_name(parameter: op_schema.Parameter) -> str:
    if parameter.kind == "tuple_list":
        return f"list[tuple[{', '.join(parameter.columns)}]]"
    return parameter.enum.key if parameter.enum else op_schema.LIST_TYPES.get(parameter.kind, parameter.kind)


def _read_args(backward: Backward, entry: Entry, vocabulary: Vocabulary) -> list[str]:
    """Returns the names that formulas may use."""
    arrays = backward.inputs + backward.results + backward.gradients
    signatures = [{p.name: _type_name(p) for p in vocabulary.ops[t.op].parameters} for t in backward.targets]
    shared = {
        name: kind for name, kind in signatures[0].items() if all(s.get(name) == kind for s in signatures)
    }
    if "args" not in entry:
        backward.attributes = {name: f"op.{name}" for name in shared if name not in arrays}
        return [*arrays, *backward.attributes]
    place, visible = entry.places["args"], []
    for text in _texts(entry, "args"):
        match = _ATTRIBUTE.fullmatch(text)
        if not match:
            if text not in arrays:
                raise place.error(
                    f"{text} is not a forward input, a forward output or an output's gradient; "
                    f"expected one of {', '.join(arrays)}"
                )
            visible.append(text)
            continue
        kind, name, default = match.groups()
        _check_new_name(name, [*arrays, *backward.attributes], place, vocabulary)
        if shared.get(name) == kind:
            backward.attributes[name] = f"op.{name}"
        elif default is None:
            theirs = ", ".join(f"{kind} {name}" for name, kind in shared.items()) or "none"
            raise place.error(f"the attribute '{text}' has no default, and is not the forward's: {theirs}")
        else:
            try:
                backward.attributes[name] = repr(ast.literal_eval(default))
            except (ValueError, SyntaxError):
                raise place.error(f"the default of {name} must be a Python literal, not {default}") from None
    return [*visible, *backward.attributes]


def _read_formulas(backward: Backward, entry: Entry, vocabulary: Vocabulary, visible: list[str]) -> None:
    lets = entry.entry("let")
    for name, place in lets.places.items():
        _check_new_name(name, [*visible, *backward.inputs, *backward.results], place, vocabulary)
        backward.lets[name] = parse_formula(lets.text(name), place, [*visible, *backward.lets], vocabulary)
    holder = entry.entry("composite") if backward.kind == "composite" else entry
    for name in holder if backward.kind == "composite" else ["invoke"]:
        place = holder.places[name]
        formula = parse_formula(holder.text(name), place, [*visible, *backward.lets], vocabulary)
        if backward.kind == "invoke" and not formula.is_call_of_op:
            raise place.error('must be one call of an op, as in Elemwise("gelu_grad")(x, g)')
        backward.formulas[name] = formula


def _read_outputs(backward: Backward, entry: Entry, vocabulary: Vocabulary, visible: list[str]) -> None:
    derived = list(backward.formulas) if backward.kind == "composite" else backward.inputs[:1]
    texts = _texts(entry, "outputs") if "outputs" in entry else derived
    place = entry.places.get("outputs", entry.places[backward.kind])
    if not texts:
        raise place.error("has no gradients; give at least one, or say why under zero or no_gradient")
    if len(texts) > len(backward.inputs):
        raise place.error(f"has {len(texts)} gradients, more than the {len(backward.inputs)} forward inputs")
    for text in texts:
        match = _OUTPUT.fullmatch(text)
        name, size = match.groups() if match else (text, None)
        if name not in backward.inputs or name in backward.outputs:
            raise place.error(f"expected each of {', '.join(backward.inputs)} at most once, not {name}")
        if name in backward.lists and not size:
            raise place.error(f'the list {name} has no size; write outputs: ["{name}[len({name})]"]')
        if name not in backward.lists and size is not None:
            raise place.error(f"{name} is not a list, so it takes no size")
        backward.outputs[name] = parse_formula(size, place, visible, vocabulary) if size else None
    if backward.kind == "composite" and set(backward.outputs) != set(derived):
        raise place.error(f"must be the inputs that have a formula: {', '.join(derived)}")
    if backward.kind == "invoke" and backward.lists.intersection(list(backward.outputs)[:-1]):
        raise place.error("a list must come last")


def _check_buffers(backward: Backward, entry: Entry) -> None:
    for name in _names(entry, "no_need_buffer", backward.inputs + backward.results, "a forward array"):
        for formula in backward.expressions:
            if name in formula.values:
                raise formula.place.error(f"reads the values of {name}, which is listed in no_need_buffer")
    inplace = entry.entry("inplace")
    for name, place in inplace.places.items():
        source = inplace.text(name)
        if name not in backward.outputs:
            raise place.error(f"{name} has no gradient; expected one of {', '.join(backward.outputs)}")
        formula = backward.formulas.get(name) or backward.formulas["invoke"]
        if source not in backward.gradients or source not in backward.reads(formula):
            raise place.error(f"{source} is not an incoming gradient that the formula of {name} reads")
        if source in backward.inplace.values():
            raise place.error(f"only one gradient can reuse the buffer of {source}")
        backward.inplace[name] = source
