"""Random programs give NumPy's results, and leave NumPy's values in their arguments, at every level."""

import pytest

from megaops.compiler import stages
from tests.support.program_checks import SETTINGS, check, check_gradient, for_seeds, patched, showing
from tests.support.random_programs import generate


@pytest.mark.parametrize("setting", SETTINGS)
def test_random_programs_match_numpy(setting):
    lengths, constants, count = SETTINGS[setting]

    def test(number):
        with patched(constants), showing(generate(number, lengths)) as program:
            check(program)

    for_seeds(count, test)


@pytest.mark.parametrize("setting", ["small", "small-tiled", "medium-tiled"])
def test_smooth_programs_and_their_gradients_match_numpy(setting):
    lengths, constants, _ = SETTINGS[setting]

    def test(number):
        with patched(constants), showing(generate(number, lengths, smooth=True)) as program:
            check_gradient(program)

    for_seeds(30, test)


@pytest.mark.parametrize("max_live", [2, 32])
@pytest.mark.parametrize("smooth", [False, True])
def test_programs_cut_into_stages_match_numpy(smooth, max_live):
    def test(number):
        program = generate(number, smooth=smooth).with_cuts()
        with patched([(stages, "_MAX_LIVE", max_live)]), showing(program):
            (check_gradient if smooth else check)(program)

    for_seeds(15 if smooth else 80, test)
