"""Random nests give the plain function's results in strips, in machine code, and shared among threads."""

import os

import numpy as np
import pytest

from megaops import to_static
from megaops.capture.control import loops
from tests.support.random_nests import Nest
from tests.support.tiers import always_sharing, promoting_after

FIRST = int(os.environ.get("MEGAOPS_TEST_FIRST_SEED", 0))
COUNT = int(os.environ.get("MEGAOPS_TEST_LOOP_PROGRAMS", 40))
BATCH = 10


def outcome(function, nest):
    arguments = nest.arguments()
    try:
        return [*function(*arguments), *arguments]
    except IndexError as error:
        return str(error).rpartition(": ")[2]


@pytest.mark.parametrize("first", range(FIRST, FIRST + COUNT, BATCH))
def test_no_difference_from_the_plain_function(first, tmp_path, monkeypatch):
    monkeypatch.setattr(loops, "MAX_UNROLLED_TURNS", -1)
    for seed in range(first, first + BATCH):
        function = (nest := Nest(seed)).load(tmp_path)
        expected = outcome(function, nest)
        for level, patience in (1, 0), (2, 1 + seed % 7 * 300), (3, 0):
            with always_sharing(), promoting_after(patience):
                found = outcome(to_static(function, gopt_level=level, fallback=False), nest)
            np.testing.assert_equal(found, expected, f"seed {seed}, level {level}:\n{nest.source}")
