"""Tensor ops, and a compiler for graphs of them, on NumPy arrays."""

import importlib
from typing import TYPE_CHECKING, Any

from megaops import _opdef, locks, old_names, ops, settings, thread_limits
from megaops._opdef import CompNode, apply
from megaops._version import __version__ as __version__
from megaops.graph.input_spec import InputSpec
from megaops.modes import debug_nans, disabled
from megaops.runners import runner_for
from megaops.settings import get_gradient_memory, get_num_threads, set_gradient_memory, set_num_threads
from megaops.trace.refusals import FallbackWarning, TraceError

if TYPE_CHECKING:
    from megaops import distributed as distributed
    from megaops import onnx as onnx
    from megaops import primitive
    from megaops.autodiff.custom_vjp import custom_vjp
    from megaops.autodiff.transforms import grad, hessian, jacobian, jvp, stop_gradient, value_and_grad, vjp
    from megaops.batching.vmap import vmap
    from megaops.capture.control.wrappers import cond, fori_loop, scan, while_loop
    from megaops.custom.py_func import py_func
    from megaops.files.errors import FormatError
    from megaops.files.saving import load, save
    from megaops.reports.checks import check, check_grad
    from megaops.reports.report import explain, profile
    from megaops.static.function import to_static

__all__ = [
    "CompNode",
    "FallbackWarning",
    "FormatError",
    "InputSpec",
    "TraceError",
    "apply",
    "check",
    "check_grad",
    "cond",
    "custom_vjp",
    "debug_nans",
    "disabled",
    "explain",
    "fori_loop",
    "get_gradient_memory",
    "get_num_threads",
    "grad",
    "hessian",
    "jacobian",
    "jvp",
    "load",
    "ops",
    "primitive",
    "profile",
    "py_func",
    "save",
    "scan",
    "set_gradient_memory",
    "set_num_threads",
    "stop_gradient",
    "to_static",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]

# Many programs need none of these, so they are imported when they are first used.
_LAZY_MODULES = ("distributed", "onnx", "primitive")
_LAZY_NAMES = {
    "autodiff.custom_vjp": ("custom_vjp",),
    "autodiff.transforms": ("grad", "hessian", "jacobian", "jvp", "stop_gradient", "value_and_grad", "vjp"),
    "batching.vmap": ("vmap",),
    "capture.control.wrappers": ("cond", "fori_loop", "scan", "while_loop"),
    "custom.py_func": ("py_func",),
    "files.errors": ("FormatError",),
    "files.saving": ("load", "save"),
    "reports.checks": ("check", "check_grad"),
    "reports.report": ("explain", "profile"),
    "static.function": ("to_static",),
}


def _load(module: str) -> Any:
    with locks.loading:
        return importlib.import_module(f"{__name__}.{module}")


def __getattr__(name: str) -> Any:
    if name in _LAZY_MODULES:
        return _load(name)
    for module, names in _LAZY_NAMES.items():
        if name in names:
            return globals().setdefault(name, getattr(_load(module), name))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


_opdef.set_runner_factory(runner_for)
old_names.install()
thread_limits.install()
settings.read_environment()
