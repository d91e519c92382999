import gc
import sys

import pytest

pytest.register_assert_rewrite("tests.support")


def pytest_addoption(parser):
    parser.addoption("--forbid-skips", action="store_true", help="fail a test that would be skipped")


@pytest.fixture(autouse=True, scope="module")
def without_walking_old_objects():
    """The tests, and the caches that they fill, live to the end. Each full collection would walk them."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000, 20)


def _without_skip(report, config):
    if report.skipped and not hasattr(report, "wasxfail") and config.getoption("forbid_skips"):
        report.outcome, report.longrepr = "failed", f"--forbid-skips: {report.longrepr[-1]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _without_skip((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _without_skip((yield), collector.config)


@pytest.fixture(autouse=True, scope="session")
def verifying_each_pass():
    if "megaops" in sys.modules:  # the tests of the C runtime need no built extension
        from megaops.compiler import stages
        from tests.support.verifier import compile_verified

        stages.compile_nodes = compile_verified


def pytest_generate_tests(metafunc):
    """A test that takes `level` runs at each optimisation level, unless it says which."""
    marks = metafunc.definition.iter_markers("parametrize")
    if "level" in metafunc.fixturenames and not any("level" in mark.args[0] for mark in marks):
        # Imported late, so that the tests of the C runtime need no built extension.
        from tests.support.levels import LEVELS

        metafunc.parametrize("level", LEVELS, ids="level{}".format)
