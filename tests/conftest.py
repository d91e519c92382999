import pytest

pytest.register_assert_rewrite("tests.support")


def pytest_generate_tests(metafunc):
    """A test that takes `level` runs at each optimisation level, unless it says which."""
    marks = metafunc.definition.iter_markers("parametrize")
    if "level" in metafunc.fixturenames and not any("level" in mark.args[0] for mark in marks):
        # Imported late, so that the tests of the C runtime need no built extension.
        from tests.support.levels import LEVELS

        metafunc.parametrize("level", LEVELS, ids="level{}".format)
