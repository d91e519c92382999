"""Public names and signatures stay for good. `python -m tests.test_public_api` pins new ones."""

import enum
import inspect
from pathlib import Path

import numpy as np

import megaops
from megaops import distributed, onnx, ops, primitive

PINNED = Path(__file__).parent / "data" / "public_api.txt"


def signature_of(function):
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return ""
    parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"]
    return str(signature.replace(parameters=parameters, return_annotation=signature.empty))


def members_of(name, value, only=None):
    """Those that megaops itself defines. Python's own differ between its versions."""
    kind = value if isinstance(value, type) else type(value)
    own = {key for base in kind.__mro__ if base.__module__.startswith("megaops") for key in vars(base)}
    if issubclass(kind, enum.Enum):
        own = set(kind.__members__)
    for key in only or sorted(own.union(() if value is kind else vars(value))):
        if not key.startswith("_"):
            member = getattr(value, key)
            yield f"{name}.{key}{signature_of(member) if inspect.isroutine(member) else ''}"


def public_api():
    for module in (megaops, ops, primitive, distributed, onnx):
        for key in sorted(module.__all__):
            name, value = f"{module.__name__}.{key}", getattr(module, key)
            is_plain = isinstance(value, type) and issubclass(value, (enum.Enum, Exception))
            yield name + ("" if is_plain or not callable(value) else signature_of(value))
            if not inspect.isroutine(value) and not inspect.ismodule(value):
                yield from members_of(name, value)
    static, x = megaops.to_static(lambda x: -x), np.ones(2)
    report = megaops.profile(static, x)
    static(x)
    yield from members_of("static function", static)
    yield from members_of("concrete program", static.concrete_program)
    yield from members_of("report", report)
    # The rest of these two is internal.
    spec = [
        "args_name",
        "args_to_input_spec",
        "dygraph_function",
        "flat_input_spec",
        "input_spec",
        "unified_args_and_kwargs",
    ]
    yield from members_of("function spec", static.function_spec, spec)
    yield from members_of(
        "kernel", report.kernels[0], ["ops", "passes", "reasons", "scopes", "seconds", "tiles"]
    )


def test_names_and_signatures_are_as_pinned():
    assert list(public_api()) == PINNED.read_text().splitlines()


def test_every_public_name_is_documented():
    for module in (megaops, ops, primitive, distributed, onnx):
        for name in module.__all__:
            assert getattr(module, name).__doc__, name


if __name__ == "__main__":
    PINNED.write_text("\n".join(public_api()) + "\n")
