"""Threads that share a function, and processes that fork, spawn or exit meanwhile."""

import copy
import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.stats

import megaops
from megaops import ops
from tests.saved_samples import settle
from tests.stress.subjects import HALVE, PLAIN
from tests.support.control import noise, same
from tests.support.finite_differences import numeric_jacobian
from tests.support.levels import LEVELS
from tests.support.stress import run_script
from tests.support.tiers import promoting_after


def on_eight_threads(work):
    barrier, before = threading.Barrier(8), sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda number: (barrier.wait(), work(number)), range(8)))
    finally:
        sys.setswitchinterval(before)


def staged(x):
    y = HALVE(np.tanh(x) * x + 1)
    return ops.CondTake()(y, y > 0.7)[0].sum() + np.sort(y)


def test_threads_share_a_function_from_its_first_call(level):
    static = megaops.to_static(staged, gopt_level=level)

    def use(number):
        x = np.linspace(0, number, 40_000)
        for _ in range(3):
            np.testing.assert_allclose(static(x), staged(x), rtol=1e-12)

    on_eight_threads(use)
    assert static.get_traced_count() == 1


@pytest.mark.filterwarnings("ignore:.*keeps being traced again")
@pytest.mark.parametrize("name", PLAIN)
def test_threads_go_through_first_calls_new_lengths_and_a_change_of_tier(name):
    function, static = PLAIN[name], megaops.to_static(PLAIN[name])
    arrays = [noise(n, 9 + n % 6) for n in range(24)]
    expected = [*map(function, arrays)]

    def use(number):
        for n in range(number, number + 48):
            same(static(arrays[n % 24]), expected[n % 24])

    with promoting_after(5000):
        on_eight_threads(use)


def test_threads_go_through_a_gradient_of_a_loop_and_its_change_of_tier():
    gradient, x = megaops.grad(settle), noise(0, 3)
    expected = numeric_jacobian(settle, [x])
    with promoting_after(20_000):
        on_eight_threads(
            lambda _: [np.testing.assert_allclose(gradient(x), expected, 1e-5) for _ in range(40)]
        )


def test_threads_change_an_op_and_a_global_while_others_use_them():
    op, x, scale = ops.Dimshuffle([0, 1]), np.arange(4.0).reshape(2, 2), np.ones(2)
    static = megaops.to_static(lambda x: x * scale)

    def use(number):
        nonlocal scale
        for turn in range(2000):
            if number < 2:
                scale, op.scope = np.ones(2), f"turn {turn}"
                if turn % 100 == 0:
                    op.pattern = [number, 1 - number]
            else:
                assert op(x)[0, 1] in (1, 2) and static(x)[1, 1] == 3 and repr(op).startswith("Dimshuffle")
                assert copy.copy(op) in {ops.Dimshuffle([0, 1]), ops.Dimshuffle([1, 0])}

    on_eight_threads(use)


def test_the_gil_stays_as_the_interpreter_has_it():
    script = """
        import sys, numpy as np, megaops

        megaops.ops.SubgraphBuilder("b"), megaops.to_static(lambda x: x * x + 1, gopt_level=3)(np.ones(99))
        print(int(not getattr(sys, "_is_gil_enabled", lambda: True)()))
    """
    assert int(run_script(script)) == (sysconfig.get_config_var("Py_GIL_DISABLED") or 0)


def test_threads_meet_the_lazy_names_together():
    script = """
        import io, pickle, sys, threading, numpy as np, megaops
        from concurrent.futures import ThreadPoolExecutor

        sys.setswitchinterval(1e-5)
        x, barrier = np.ones(3), threading.Barrier(8)
        uses = [
            lambda: megaops.to_static(np.sum, gopt_level=int(sys.argv[1]))(x),
            lambda: megaops.grad(np.sum)(x),
            lambda: megaops.custom_vjp(np.sum),
            lambda: megaops.primitive.Primitive("p"),
            lambda: megaops.py_func(np.sin, x, megaops.InputSpec([3], "float64")),
            lambda: megaops.save(megaops.ops.Elemwise("abs"), io.BytesIO()),
            lambda: megaops.explain(np.sum, x),
            lambda: megaops.distributed.Shard(0),
        ]
        print(len([*ThreadPoolExecutor(8).map(lambda use: (barrier.wait(), use()), uses)]))
    """
    assert run_script(script, str(max(LEVELS))) == "8"


def test_fork_during_an_import_a_trace_a_compilation_and_a_run():
    script = """
        import faulthandler, os, sys, threading, time, numpy as np, megaops

        x, level, parent = np.ones(1 << 18), int(sys.argv[1]), os.getpid()

        def fork_while(work, in_child, times):
            done = threading.Event()

            def repeat():
                while not done.is_set():
                    work()

            thread = threading.Thread(target=repeat)
            thread.start()
            for _ in range(times):
                time.sleep(0.01)
                if not (child := os.fork()):
                    faulthandler.dump_traceback_later(60, exit=True)
                    os._exit(not in_child())
                print(os.waitpid(child, 0)[1], end="")
            done.set()
            thread.join()

        fork_while(lambda: megaops.grad, lambda: megaops.grad(np.sum)(x)[0] == 1, 1)

        def slow_to_trace(x):
            time.sleep(0.2 * (os.getpid() == parent))
            return np.sin(x).sum()

        static = megaops.to_static(slow_to_trace)
        for _ in range(2):
            fork_while(lambda: static(x), lambda: np.isclose(static(x), np.sin(x).sum()), 2)

        def compile_anew():
            getattr(sys.modules.get("megaops.compiler.cpu.llvm.jit"), "_cache", {}).clear()
            return megaops.to_static(lambda x: np.tanh(x * x - 1) * x + x, gopt_level=level)(x)[0] == 1

        fork_while(compile_anew, compile_anew, 5)
    """
    assert run_script(script, str(max(LEVELS))) == "0" * 10


def test_fork_during_loops_library_calls_and_draws():
    script = """
        import faulthandler, os, threading, time, numpy as np, megaops
        from tests.stress.subjects import PLAIN
        from tests.support.tiers import always_sharing, promoting_after

        x, done = np.linspace(-1, 1, 900), threading.Event()
        functions = [function for name, function in PLAIN.items() if name != "scipy"]  # it would be in LAPACK
        statics = [*map(megaops.to_static, functions)]

        def all_agree():
            return all(np.allclose(ours(x), theirs(x)) for ours, theirs in zip(statics, functions))

        def repeat():
            while not done.is_set():
                assert all_agree()

        with always_sharing(), promoting_after(1000):
            (thread := threading.Thread(target=repeat)).start()
            for _ in range(4):
                time.sleep(0.1)
                if not (child := os.fork()):
                    faulthandler.dump_traceback_later(60, exit=True)
                    os._exit(not all_agree())
                print(os.waitpid(child, 0)[1], end="")
            done.set()
            thread.join()
    """
    assert run_script(script) == "0" * 4


def test_spawn():
    script = """
        import multiprocessing, numpy as np, megaops

        static, x = megaops.to_static(np.sum), np.ones(1 << 20)
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(static(x), pool.apply(static, [x]), pool.apply(static.concrete_program.op, [x]))
    """
    assert run_script(script).split() == ["1048576.0"] * 3


def test_exit_with_work_in_flight():
    script = """
        import sys, threading, time, numpy as np, megaops

        class SlowToGo:
            def __del__(self, sleep=time.sleep):
                sleep(0.3)

        def repeat(function, argument):
            while True:
                function(argument)

        def compile_anew(x):
            getattr(sys.modules.get("megaops.compiler.cpu.llvm.jit"), "_cache", {}).clear()
            megaops.to_static(lambda x: np.tanh(x * x - 1) * x, gopt_level=int(sys.argv[1]))(x)

        megaops.set_num_threads(3)
        compile_anew(np.ones(1 << 16))
        for job in (
            (megaops.to_static(lambda x: np.sin(x).sum()), np.broadcast_to(np.ones(999), (1 << 30, 999))),
            (megaops.to_static(np.argsort), np.sin(np.arange(3e6))),
            (compile_anew, np.ones(1 << 16)),
        ):
            threading.Thread(target=repeat, args=job, daemon=True).start()
        time.sleep(0.5)
        sys.held = SlowToGo()
        print("leaving")
    """
    assert run_script(script, str(max(LEVELS))) == "leaving"


@pytest.fixture
def drawing_thread():
    done = threading.Event()

    def draw():
        while not done.wait(0.001):
            np.random.random()

    thread = threading.Thread(target=draw)
    thread.start()
    yield
    done.set()
    thread.join()


def test_draws_on_another_thread_do_not_fail_a_trace(drawing_thread):
    def function(x):
        threading.Event().wait(0.05)
        return x + 1

    assert megaops.to_static(function)(np.ones(1)) == 2


def test_a_hidden_draw_is_not_frozen_among_threads(drawing_thread):
    static = megaops.to_static(lambda x: x + scipy.stats.norm.rvs())
    assert static(np.ones(1)) != static(np.ones(1))
