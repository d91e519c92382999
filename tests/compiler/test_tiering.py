"""Level 2 moves to machine code by itself, and no result changes when it does."""

import concurrent.futures
import os
import signal
import subprocess
import sys
import textwrap
import warnings

import numpy as np
import pytest

from megaops import llvm_support, to_static
from megaops.compiler.cpu.llvm import jit
from megaops.compiler.nests import writer
from megaops.trace.recorder import Recorder
from tests.support.control import noise
from tests.support.levels import ISAS, using_isa
from tests.support.tiers import bits_of, compiled, promoting_after


def straight(x, row):
    y = np.tanh(x[..., 1:] * row + 0.3) * x[..., :-1]
    return (
        y,
        (y * y).sum(axis=-1),
        (y * 3 + 1).sum(),
        (y - row).sum(axis=0),
        np.exp(y).mean(axis=-1),
        y.max(axis=-1),
    )


def recurrence(x):
    total = 0.0
    for value in x:
        total = 0.9 * total + np.sin(value)
    return total


def promoted(runner, inputs, program):
    program.patience = 1
    runner.run(inputs)
    return program.successor is not None


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("shape", [(5, 7), (700, 9), (300, 120), (3, 70, 45), (40, 701), (9, 5000)])
def test_the_tiers_give_the_same_bits(isa, dtype, shape):
    args = noise(0, *shape).astype(dtype), noise(1, shape[-1] - 1).astype(dtype)
    with using_isa(isa):
        runner, inputs, program = compiled(to_static(straight), *args)
        before = bits_of(runner.run(inputs))
        assert program.successor is None and promoted(runner, inputs, program)
        assert before == bits_of(runner.run(inputs)) == bits_of(to_static(straight, gopt_level=3)(*args))


def test_more_work_is_promoted_sooner():
    small, large = (compiled(to_static(straight), noise(0, n, 100), noise(1, 99))[2] for n in (2, 20_000))
    assert small.patience > 1000 and 0 < large.patience < 20


def test_a_check_still_fails_after_promotion():
    runner, inputs, program = compiled(
        to_static(lambda x, n: (x * 2 + 1) ** n * 3), *np.ones((2, 50_000), int)
    )
    assert promoted(runner, inputs, program)
    with pytest.raises(ValueError, match="negative"):
        runner.run((inputs[0], -inputs[1]))


@pytest.mark.parametrize("level", [0, 1])
def test_the_lower_levels_stay_as_they_are(level):
    for function, args in (straight, (noise(0, 9, 9), noise(1, 8))), (recurrence, (noise(0),)):
        assert compiled(to_static(function, gopt_level=level), *args)[2].promoter is None


def test_short_calls_add_up():
    with promoting_after(5000):
        runner, inputs, control = compiled(to_static(recurrence), noise(0))
        first = runner.run(inputs)
        assert not control.nests
        assert all(runner.run(inputs) == first for _ in range(100)) and control.nests


def test_threads_share_a_function_while_it_is_promoted():
    x, args = noise(0, 20_000), (noise(0, 300, 300), noise(1, 299))
    with promoting_after(100_000):
        static = to_static(recurrence)
        runner, inputs, program = compiled(to_static(straight), *args)
        program.patience = 20
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            found = [*pool.map(lambda _: bits_of([static(x), runner.run(inputs)]), range(80))]
    assert program.successor is not None and all(bits == found[0] for bits in found)


@pytest.mark.parametrize("level", [2, 3])
def test_a_failure_of_llvm_warns_once_and_changes_no_result(level, monkeypatch):
    def fail(*args, **kwargs):
        raise RuntimeError("no target")

    monkeypatch.setattr(llvm_support, "_has_failed", False)
    for module in (jit, writer):
        monkeypatch.setattr(module, "compile_module", fail)
    x = noise(0, 500)
    with promoting_after(10), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for n in (500, 400):
            assert to_static(recurrence, gopt_level=level)(x[:n]) == pytest.approx(recurrence(x[:n]))
            np.testing.assert_allclose(
                to_static(lambda x: (x * 2 + 1) * x - x, gopt_level=level)(x), 2 * x * x
            )
    assert [(w.category, "no target" in str(w.message)) for w in caught] == [(RuntimeWarning, True)]


def run_script(tmp_path, before, after, **environment):
    (path := tmp_path / "script.py").write_text(
        textwrap.dedent(
            f"""
            import os, sys
            import numpy as np
            {before}
            import megaops

            @megaops.to_static(fallback=False)
            def count(n):
                total = 0
                for i in range(n):
                    total = (total + i) % 1000
                return total

            def is_loaded():
                return "megaops.compiler.cpu.llvm.jit" in sys.modules

            def works_for_long():
                return count(np.int64(15_000_001)) == 0

            """
        )
        + textwrap.dedent(after)
    )
    environment = {name: value for name, value in os.environ.items() if "THREADS" not in name} | environment
    done = subprocess.run(
        [sys.executable, path], capture_output=True, text=True, env=environment, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stderr


def test_llvm_is_loaded_only_once_it_pays(tmp_path):
    script = """
        for _ in range(20):
            count(np.int64(500)), megaops.to_static(lambda x: x * x + 1)(np.ones(1000))
        assert "llvmlite" not in sys.modules
        assert works_for_long() and is_loaded()
    """
    assert not run_script(tmp_path, "", script)


def test_a_run_that_is_nearly_over_leaves_loading_to_the_next(tmp_path):
    script = """
        assert count(np.int64(2_000_001)) == 0 and "llvmlite" not in sys.modules
        assert count(np.int64(2_000_001)) == 0 and is_loaded()
    """
    assert not run_script(tmp_path, "", script)


@pytest.mark.parametrize(
    ("before", "environment", "warning"),
    [
        ("", {"MEGAOPS_JIT": "0"}, ""),
        ("sys.modules['llvmlite'] = None", {}, ""),
        ("import llvmlite; llvmlite.__version__ = '0.44.0'", {}, "llvmlite 0.45 or later, not 0.44.0"),
    ],
)
def test_without_llvm(tmp_path, before, environment, warning):
    errors = run_script(tmp_path, before, "assert works_for_long() and not is_loaded()", **environment)
    assert errors.count(warning) == 1 if warning else not errors


def test_a_forked_child_runs_and_compiles_machine_code(tmp_path):
    script = """
        assert works_for_long()
        if not (child := os.fork()):
            compiled = megaops.to_static(lambda x: (x * 2 + 1) * x - x, gopt_level=3)
            os._exit(0 if works_for_long() and (compiled(np.ones(99)) == 2).all() else 1)
        assert os.waitpid(child, 0)[1] == 0
    """
    run_script(tmp_path, "", script)


@pytest.mark.parametrize(
    ("environment", "count"),
    [({"OMP_NUM_THREADS": "5,2"}, 5), ({"OMP_NUM_THREADS": "5", "MEGAOPS_NUM_THREADS": "3"}, 3)],
)
@pytest.mark.parametrize("before", ["", "import threadpoolctl"])
def test_the_number_of_threads_follows_other_libraries_settings(tmp_path, before, environment, count):
    script = f"""
        from threadpoolctl import threadpool_limits
        with threadpool_limits(1):
            assert megaops.get_num_threads() == 1
        with threadpool_limits(1, "blas"):
            assert megaops.get_num_threads() == {count}
    """
    assert not run_script(tmp_path, before, script, **environment)


@pytest.mark.parametrize("place", ["tracing", "compiling"])
@pytest.mark.parametrize("has_named_parameters", [False, True])
def test_a_signal_handlers_error_is_not_taken_for_a_failure(place, has_named_parameters, monkeypatch):
    def handler(*args):
        raise TimeoutError

    def interrupted(*args, **kwargs):
        signal.raise_signal(signal.SIGUSR1)

    monkeypatch.setattr(
        *((Recorder, "emit") if place == "tracing" else (writer, "compile_module")), interrupted
    )
    before = signal.signal(
        signal.SIGUSR1, (lambda number, frame: handler()) if has_named_parameters else handler
    )
    try:
        with promoting_after(10), pytest.raises(TimeoutError):
            to_static(recurrence)(noise(0))
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert llvm_support.is_promising()
