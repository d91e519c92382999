"""Finds an op's gradient rule, in the table that the build generates from megaops/schema/backward.yaml."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from megaops._opdef import OpDef
from megaops.autodiff._generated_rules import RULES


def _name_in_schema(ufunc: np.ufunc) -> str | None:
    """Names are not unique, so the ufunc must be the very one that NumPy or SciPy has under its name."""
    name = ufunc.__name__
    if getattr(np, name, None) is ufunc:
        return name
    for module in ("scipy.special", "scipy.special._ufuncs"):
        if getattr(sys.modules.get(module), name, None) is ufunc:
            return f"special.{name.lstrip('_')}"
    return None


def _variant(op: Any) -> str | None:
    if hasattr(op, "ufunc"):
        return _name_in_schema(op.ufunc)
    return getattr(getattr(op, "mode", None), "name", None)


def find_rule(op: OpDef) -> Any:
    """A function `(op, inputs, outputs, gradients, wanted)` with a result for each input, or why not."""
    for base in type(op).__mro__:
        name = "Ufunc" if base.__name__ == "PythonArithmetic" else base.__name__
        if base.__module__ == OpDef.__module__ and name in RULES:
            variants = RULES[name]
            return variants.get(_variant(op)) or variants.get(None, "it has no gradient rule")
    return "it has no gradient rule"
