"""Tensor ops, and a compiler for graphs of them, on NumPy arrays."""

from megaops import _opdef, ops, settings
from megaops._opdef import CompNode, apply
from megaops.compiler.runners import runner_for
from megaops.settings import get_num_threads, set_num_threads

__version__ = "0.1.0"
__all__ = ["CompNode", "apply", "get_num_threads", "ops", "set_num_threads"]

_opdef.set_runner_factory(runner_for)
settings.read_environment()
