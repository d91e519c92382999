"""Whole programs give the plain function's results, output and state. Only control by values falls back."""

import pytest

from megaops import FallbackWarning
from tests.programs.fields import COMPILED, STEERED_BY_VALUES
from tests.support.static import same_story


@pytest.mark.parametrize("make", COMPILED)
def test_it_compiles(make):
    assert same_story(make, calls=8).get_traced_count() <= 5


@pytest.mark.parametrize("make", STEERED_BY_VALUES)
def test_it_falls_back(make):
    with pytest.warns(FallbackWarning, match="branching"):
        same_story(make)
