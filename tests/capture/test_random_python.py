"""Random programs behind random Python, with the state changed between calls, against the plain function."""

import contextlib
import copy
import io
import os

import numpy as np
import pytest

from megaops import to_static
from tests.support.random_python import PRELUDE, random_program
from tests.support.static import assert_same

COUNT = int(os.environ.get("MEGAOPS_TEST_PROGRAMS", 200))
BATCH = 20


def story_of(path, changes, state, decorate):
    namespace = {"__name__": "random_python_program"}
    exec(compile(path.read_text(), str(path), "exec"), namespace)
    function, log, story = decorate(namespace["function"]), [], []
    for number, change in enumerate(changes):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            result = function(np.linspace(-1, 2, 4) + number, namespace["p0"], log)
        story.append(
            copy.deepcopy([result, printed.getvalue(), log, [eval(read, namespace) for read in state]])
        )
        exec(change, namespace)
    return story


@pytest.mark.filterwarnings("ignore:.*keeps being traced again")
@pytest.mark.parametrize("first", range(0, COUNT, BATCH))
def test_no_difference_from_the_plain_function(first, tmp_path):
    for seed in range(first, first + BATCH):
        source, changes, state = random_program(seed)
        (path := tmp_path / f"program_{seed}.py").write_text(PRELUDE + source)
        try:
            assert_same(*(story_of(path, changes, state, decorate) for decorate in (to_static, lambda f: f)))
        except Exception as error:
            raise AssertionError("\n".join([f"seed {seed}:", source, *changes])) from error
