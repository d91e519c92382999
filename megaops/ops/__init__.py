"""The ops: small objects that name a computation and hold its parameters.

    add = ops.Elemwise("add")
    y = add(a, b)

The built-in types are made from megaops/schema/ops.yaml when the package is built.
"""

from typing import TYPE_CHECKING

from megaops import _opdef
from megaops._builder import SubgraphBuilder as SubgraphBuilder
from megaops._opdef import *  # noqa: F403
from megaops.graph.subgraph_op import CompiledOp as CompiledOp
from megaops.graph.subgraph_op import SubgraphOp as SubgraphOp

# Type checkers cannot follow a computed __all__. Without one, they export what is imported above.
if not TYPE_CHECKING:
    __all__ = ["CompiledOp", "OpDef", "PyOpBase", "SubgraphBuilder", "SubgraphOp", *_opdef.PUBLIC_OPS]  # noqa: F405
