"""Chooses between the user's gradient for an op and the schema's."""

from __future__ import annotations

from typing import Any

from megaops._opdef import OpDef, PyOpBase
from megaops.autodiff.rules import find_rule
from megaops.autodiff.state import gradient_state
from megaops.autodiff.user_rules.library_calls import no_gradient
from megaops.autodiff.user_rules.python_ops import PythonRule
from megaops.autodiff.user_rules.to_graph import GraphRule
from megaops.graph.custom_backward import CustomBackward
from megaops.python_ops.library_call import LibraryCall


def rule_for_gradient(op: OpDef) -> Any:
    """As `find_rule`."""
    user_rules = gradient_state().user_rules
    if type(op) is LibraryCall:
        raise no_gradient(op)
    if isinstance(op, PyOpBase):
        user_rules.setdefault(id(op), PythonRule(op))
    elif type(op) is CustomBackward:
        user_rules.setdefault(id(op), GraphRule(op))
    return user_rules.get(id(op)) or find_rule(op)
