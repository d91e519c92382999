"""What a turn logs for its gradient, against a search of every choice."""

import itertools

import numpy as np
import pytest

from megaops._opdef import Ufunc
from megaops.compiler.control.recomputation import steps_to_repeat
from megaops.graph.slicing import free_variables
from megaops.graph.subgraph import Step


@pytest.mark.parametrize("seed", range(200))
def test_no_choice_of_cheap_steps_logs_less(seed):
    rng = np.random.default_rng(seed)
    steps = [
        Step(
            Ufunc(np.add if rng.random() < 0.85 else np.hypot),
            (*rng.integers(max(y - 6, 0), y, 2).tolist(),),
            (y,),
        )
        for y in range(5, 14)
    ]
    read = rng.choice(14, rng.integers(1, 7), replace=False).tolist()

    def logged(repeated):
        return len({*free_variables(repeated, read)} - {0})

    cheap = [step for step in steps if step.op.ufunc is np.add]
    least = min(logged(some) for n in range(len(cheap) + 1) for some in itertools.combinations(cheap, n))
    chosen = steps_to_repeat(steps, read, {0}, range(5), {})
    assert logged(chosen) == least and all(step in cheap for step in chosen)
