# mypy: warn-unused-ignores
"""Mistakes that mypy must go on finding. If a seam loses its type, its comment is reported as unused."""

import megaops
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


def decorated_signatures() -> list[object]:
    @megaops.to_static
    def scaled(x: float, *, factor: int = 1) -> float:
        return x * factor

    class Model:
        @megaops.to_static(gopt_level=1)
        def forward(self, x: float) -> float:
            return x

    return [
        scaled(1.0, factor=2).hex(),
        scaled(1.0, facter=2),  # type: ignore[call-arg]
        scaled(1.0).upper(),  # type: ignore[attr-defined]
        Model().forward(1.0).hex(),
        Model().forward("x"),  # type: ignore[arg-type]
        megaops.grad(scaled)(1.0, factor=2),
        megaops.value_and_grad(scaled)(1.0, 2),  # type: ignore[call-arg]
    ]
