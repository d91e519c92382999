# mypy: warn-unused-ignores
"""Mistakes that mypy must go on finding. If a seam loses its type, its comment is reported as unused."""

from megaops.compiler.stages import Specialiser
from megaops.core import Node
from megaops.trace.array import Traced
from megaops.trace.recorder import Recorder


def misspellings(x: Traced, recorder: Recorder, node: Node, specialiser: Specialiser) -> list[object]:
    assert x._number and node.origin and specialiser.observer
    return [
        x.shap,  # type: ignore[attr-defined]
        (x + 1).sum()._storag,  # type: ignore[attr-defined]
        x._number.valu,  # type: ignore[attr-defined]
        recorder.environment.guard,  # type: ignore[attr-defined]
        recorder.current_scope.step,  # type: ignore[attr-defined]
        node.routine.length,  # type: ignore[attr-defined]
        node.origin.sorce,  # type: ignore[union-attr]
        specialiser.observer.after,  # type: ignore[attr-defined]
    ]
