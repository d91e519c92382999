"""Loads ONNX models as ops. See docs/onnx.md.

This package uses only the public names of megaops, as any other importer would.
"""

try:
    import onnx as _onnx  # noqa: F401
except ImportError as error:
    raise ImportError("megaops.onnx needs the onnx package: install megaops with its `onnx` extra") from error

from megaops.onnx.backend import Backend
from megaops.onnx.loading import load

__all__ = ["Backend", "load"]
