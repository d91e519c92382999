"""Tensor ops, and a compiler for graphs of them, on NumPy arrays."""

import importlib
from types import ModuleType

from megaops import _opdef, ops, settings
from megaops._opdef import CompNode, apply
from megaops.autodiff.custom_vjp import custom_vjp
from megaops.autodiff.transforms import grad, hessian, jacobian, jvp, stop_gradient, value_and_grad, vjp
from megaops.custom.py_func import py_func
from megaops.graph.input_spec import InputSpec
from megaops.runners import runner_for
from megaops.settings import get_num_threads, set_num_threads
from megaops.trace.recorder import TraceError
from megaops.trace.static_function import to_static

__version__ = "0.1.0"
__all__ = [
    "CompNode",
    "InputSpec",
    "TraceError",
    "apply",
    "custom_vjp",
    "get_num_threads",
    "grad",
    "hessian",
    "jacobian",
    "jvp",
    "ops",
    "primitive",
    "py_func",
    "set_num_threads",
    "stop_gradient",
    "to_static",
    "value_and_grad",
    "vjp",
]


def __getattr__(name: str) -> ModuleType:
    """Most programs need none of these, so they are imported when they are first used."""
    if name in ("primitive",):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


_opdef.set_runner_factory(runner_for)
settings.read_environment()
