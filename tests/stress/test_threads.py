"""Threads that share a function, and processes that fork, spawn or exit meanwhile."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.stats

import megaops
from megaops import ops
from tests.support.levels import LEVELS
from tests.support.stress import Halve, run_script

HALVE = Halve()


def staged(x):
    y = HALVE(np.tanh(x) * x + 1)
    return ops.CondTake()(y, y > 0.7)[0].sum() + np.sort(y)


def test_threads_share_a_function_from_its_first_call(level):
    static, barrier = megaops.to_static(staged, gopt_level=level), threading.Barrier(8)

    def use(number):
        x = np.linspace(0, number, 40_000)
        barrier.wait()
        for _ in range(3):
            np.testing.assert_allclose(static(x), staged(x), rtol=1e-12)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(use, range(8)))
    assert static.get_traced_count() == 1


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
