"""Random programs give the plain function's results, rolled and unrolled, at zero, one and many turns."""

import copy
import os
from unittest import mock

import numpy as np
import pytest

from megaops import TraceError, to_static
from megaops.capture.control import loops
from tests.support.random_loops import Program

FIRST = int(os.environ.get("MEGAOPS_TEST_FIRST_SEED", 0))
COUNT = int(os.environ.get("MEGAOPS_TEST_LOOP_PROGRAMS", 60))
BATCH = 10
# The most turns that are unrolled, and the numbers of turns to try. A count from data is rolled either way.
WAYS = {"rolled": (-1, (0, 1, 40, 2, 7)), "unrolled": (1000, (0, 1, 3))}


def outcome(function, arguments):
    """After an error, a compiled function may not have made all its writes."""
    arguments = copy.deepcopy(arguments)
    try:
        return [np.asarray(x).tolist() for x in (*function(*arguments), *arguments)]
    except TraceError:
        raise
    except Exception as error:
        return type(error).__name__, error.args


def check_program(program, folder):
    function = program.load(folder)["function"]
    for way, (limit, counts) in WAYS.items():
        levels = (2, 3) if way == "rolled" else (2,)
        statics = [to_static(function, gopt_level=level, fallback=False) for level in levels]
        with mock.patch.object(loops, "MAX_UNROLLED_TURNS", limit):
            for turns in counts:
                arguments = program.arguments(turns)
                expected = outcome(function, arguments)
                for static in statics:
                    assert outcome(static, arguments) == expected, f"{way}, {turns} turns"


@pytest.mark.parametrize("first", range(FIRST, FIRST + COUNT, BATCH))
def test_no_difference_from_the_plain_function(first, tmp_path):
    for seed in range(first, first + BATCH):
        program = Program(seed, is_tangled=seed % 3 == 0)
        try:
            check_program(program, tmp_path)
        except Exception as error:
            if not (type(error) is TraceError and seed % 3 == 0):
                raise AssertionError(f"seed {seed}:\n{program.source}") from error
