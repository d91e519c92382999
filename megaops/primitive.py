"""Defines ops in the manner of MindSpore's primitives. See docs/python-ops.md."""

from megaops.custom.constexpr import constexpr
from megaops.custom.hooks import HookBackward, InsertGradientOf, backward_hook
from megaops.custom.primitives import (
    Primitive,
    PrimitiveWithCheck,
    PrimitiveWithInfer,
    PrimType,
    prim_attr_register,
)
from megaops.custom.registries import bprop_getters, vm_impl_registry
from megaops.custom.signatures import make_sig, sig_dtype, sig_rw

__all__ = [
    "HookBackward",
    "InsertGradientOf",
    "PrimType",
    "Primitive",
    "PrimitiveWithCheck",
    "PrimitiveWithInfer",
    "backward_hook",
    "bprop_getters",
    "constexpr",
    "make_sig",
    "prim_attr_register",
    "sig_dtype",
    "sig_rw",
    "vm_impl_registry",
]
