"""A loop inside a compound op."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from megaops.trace.array import lift, variable_of, wrap
from megaops.trace.bodies import add_loop


def loop(count: Any, body: Callable[..., Sequence[Any]], firsts: Sequence[Any]) -> list[Any]:
    """As `ops.Loop`, with `body(turn, *carried)` on traced arrays. Gives the results but for the turns."""
    starts = [variable_of(lift(x)) for x in firsts]

    def on_variables(*variables: Any) -> list[Any]:
        return [*map(variable_of, body(*map(wrap, variables)))]

    results = add_loop(
        variable_of(count), variable_of(np.array(True)), starts, [x.node for x in starts], on_variables
    )
    return [*map(wrap, results[1:])]
