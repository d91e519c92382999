"""The ops: small objects that name a computation and hold its parameters.

    add = ops.Elemwise("add")
    y = add(a, b)

The built-in types are made from megaops/schema/ops.yaml when the package is built.
"""

from typing import TYPE_CHECKING, Any

from megaops import _opdef, locks
from megaops._builder import SubgraphBuilder as SubgraphBuilder
from megaops._opdef import *  # noqa: F403
from megaops.graph.control import Branch as Branch
from megaops.graph.control import Loop as Loop
from megaops.graph.control import Map as Map
from megaops.graph.subgraph_op import CompiledOp as CompiledOp
from megaops.graph.subgraph_op import SubgraphOp as SubgraphOp
from megaops.ops._rng_handles import delete_rng_handle as delete_rng_handle
from megaops.ops._rng_handles import get_global_rng_seed as get_global_rng_seed
from megaops.ops._rng_handles import get_rng_handle_compnode as get_rng_handle_compnode
from megaops.ops._rng_handles import new_rng_handle as new_rng_handle
from megaops.ops._rng_handles import set_global_rng_seed as set_global_rng_seed

if TYPE_CHECKING:
    from megaops.custom.py_func import PyFunc as PyFunc


def _load_py_func(name: str) -> Any:
    """It brings the tracer with it, which many programs do without."""
    if name != "PyFunc":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with locks.loading:
        from megaops.custom.py_func import PyFunc

    return globals().setdefault(name, PyFunc)


# Type checkers cannot follow a computed __all__. Without one, they export what is imported above.
if not TYPE_CHECKING:
    __getattr__ = _load_py_func
    __all__ = ["CompiledOp", "OpDef", "PyOpBase", "SubgraphBuilder", "SubgraphOp", *_opdef.PUBLIC_OPS]  # noqa: F405
    __all__ += [
        "Branch",
        "Loop",
        "Map",
        "PyFunc",
        "delete_rng_handle",
        "get_global_rng_seed",
        "get_rng_handle_compnode",
        "new_rng_handle",
        "set_global_rng_seed",
    ]
