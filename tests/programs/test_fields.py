"""Whole programs give the plain function's results, output and state."""

import pytest

from tests.programs.fields import PROGRAMS
from tests.support.static import same_story


@pytest.mark.parametrize("make", PROGRAMS)
def test_it_compiles(make):
    assert same_story(make, calls=8).get_traced_count() <= 5
