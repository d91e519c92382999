"""Tensor ops, and a compiler for graphs of them, on NumPy arrays."""

from megaops import _opdef, ops, settings
from megaops._opdef import CompNode, apply
from megaops.compiler.runners import runner_for
from megaops.settings import get_num_threads, set_num_threads
from megaops.trace.input_spec import InputSpec
from megaops.trace.recorder import TraceError
from megaops.trace.static_function import to_static

__version__ = "0.1.0"
__all__ = [
    "CompNode",
    "InputSpec",
    "TraceError",
    "apply",
    "get_num_threads",
    "ops",
    "set_num_threads",
    "to_static",
]

_opdef.set_runner_factory(runner_for)
settings.read_environment()
