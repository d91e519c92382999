"""Seeds and handles, in one thread, in several, and in other processes."""

import pickle
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import megaops
from megaops import ops
from tests.support.levels import compile_op


def draw(handle=0, seed=0, count=4):
    return ops.UniformRNG(seed, "f8", handle)(count)


def test_streams_are_independent_and_restart_from_a_seed():
    ops.set_global_rng_seed(2**64 - 1)
    first, second = ops.new_rng_handle("cpu0", 5), ops.new_rng_handle(megaops.CompNode("xpux"), np.uint8(5))
    for expected in np.random.default_rng(5).random((2, 4)):
        assert_array_equal([draw(first), draw(second, seed=5)], [expected, expected])
    assert ops.get_global_rng_seed() == 2**64 - 1
    for _ in range(2):
        assert_array_equal(draw(seed=2**64 - 1), np.random.default_rng(2**64 - 1).random(4))
        ops.set_global_rng_seed(2**64 - 1)
    assert ops.get_rng_handle_compnode(second) == ops.get_rng_handle_compnode(0) == megaops.CompNode("cpu0")


def test_a_seed_must_be_that_of_the_handle_on_every_call():
    with pytest.raises(ValueError, match=r"UniformRNG: the seed must be 0 or 5, that of handle \d+, not 6"):
        draw(ops.new_rng_handle("cpu0", 5), seed=6)
    ops.set_global_rng_seed(1)
    draw(seed=1)
    ops.set_global_rng_seed(2)
    with pytest.raises(ValueError, match="must be 0 or 2"):
        draw(seed=1)


@pytest.mark.parametrize(
    ("seed", "error"),
    [(-1, ValueError), (2**64, ValueError), (1.0, TypeError), (None, TypeError), (True, TypeError)],
)
def test_a_bad_seed_changes_nothing(seed, error):
    ops.set_global_rng_seed(3)
    for function in (ops.set_global_rng_seed, lambda seed: ops.new_rng_handle("cpu0", seed)):
        with pytest.raises(error, match="the seed must be"):
            function(seed)
    assert ops.get_global_rng_seed() == 3


def test_bad_handles_and_devices():
    with pytest.raises(ValueError, match="CPU"):
        ops.new_rng_handle("gpu0", 1)
    with pytest.raises(ValueError, match="global stream"):
        ops.delete_rng_handle(0)
    with pytest.raises(TypeError, match="handle must be an int, not str"):
        ops.delete_rng_handle("0")
    for function in (draw, ops.delete_rng_handle, ops.get_rng_handle_compnode):
        with pytest.raises(ValueError, match="1 is not an RNG handle"):
            function(1)


def test_a_deleted_handle_stays_dead_even_in_a_compiled_op():
    handle = ops.new_rng_handle("cpu0", 1)
    compiled = compile_op(ops.UniformRNG(handle=handle, scope="noise"), 1, 2)
    compiled(3)
    ops.delete_rng_handle(handle)
    assert ops.new_rng_handle("cpu0", 1) != handle
    with pytest.raises(ValueError, match=r"UniformRNG.*noise.*has been deleted"):
        compiled(3)
    for function in (ops.delete_rng_handle, ops.get_rng_handle_compnode):
        with pytest.raises(ValueError, match="has been deleted"):
            function(handle)


def test_a_static_function_follows_its_handle_and_the_global_seed():
    static = megaops.to_static(lambda handle: (draw(handle), draw(seed=ops.get_global_rng_seed())))
    for seed in (1, 2):
        ops.set_global_rng_seed(seed)
        expected = np.random.default_rng(seed).random(4)
        assert_array_equal(static(ops.new_rng_handle("cpu0", seed)), [expected, expected])
        ops.set_global_rng_seed(seed)
        assert_array_equal(static(0), np.random.default_rng(seed).random((2, 4)))


def test_seeding_inside_a_trace_is_refused():
    for function in (lambda: ops.set_global_rng_seed(1), lambda: ops.new_rng_handle("cpu0", 1)):
        with pytest.raises(megaops.TraceError, match="only while tracing"):
            megaops.to_static(function, fallback=False)()


def test_threads_share_out_a_stream_until_it_is_deleted():
    handle, under_way = ops.new_rng_handle("cpu0", 9), threading.Barrier(4, timeout=60)

    def drain():
        drawn = [draw(handle, count=5000) for _ in range(5)]
        under_way.wait()
        with pytest.raises(ValueError, match="has been deleted"):
            while True:
                drawn.append(draw(handle, count=5000))
        return drawn

    with ThreadPoolExecutor(3) as pool:
        futures = [pool.submit(drain) for _ in range(3)]
        try:
            under_way.wait()
        finally:
            ops.delete_rng_handle(handle)
    drawn = [block.tobytes() for future in futures for block in future.result()]
    expected = np.random.default_rng(9).random((len(drawn), 5000))
    assert sorted(drawn) == sorted(block.tobytes() for block in expected)


PRELUDE = """
import multiprocessing, pickle, sys, threading
from megaops import ops

def draw(handle=0, count=4):
    return ops.UniformRNG(handle=handle)(count).tolist()

def in_child(function):
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(False)
    context.Process(target=lambda: sender.send(function()), daemon=True).start()
    assert receiver.poll(30)
    return receiver.recv()
"""


def run(code, given=b""):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code)]
    done = subprocess.run(command, input=given, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


def test_a_forked_child_reseeds_only_what_was_not_seeded():
    run("""
        handle, seed = ops.new_rng_handle("cpu0", 1), ops.get_global_rng_seed()
        assert "numpy.random" not in sys.modules
        first = draw()
        assert len({str(x) for x in (in_child(draw), in_child(draw), draw())}) == 3
        assert in_child(ops.get_global_rng_seed) != seed
        ops.set_global_rng_seed(seed)
        assert in_child(draw) == draw() == first
        draw(handle)
        assert in_child(lambda: draw(handle)) == draw(handle)
        assert in_child(lambda: ops.new_rng_handle("cpu0", 1)) != ops.new_rng_handle("cpu0", 1)
    """)


def test_forking_while_another_thread_draws():
    run("""
        handle, stop = ops.new_rng_handle("cpu0", 1), threading.Event()
        op = ops.GaussianRNG(handle=handle)
        op(200_000), draw(handle)

        def keep_drawing():
            while not stop.is_set():
                op(200_000)

        thread = threading.Thread(target=keep_drawing, daemon=True)
        thread.start()
        assert all(len(in_child(lambda: draw(handle))) == 4 for _ in range(5))
        stop.set()
        thread.join()
    """)


def test_a_pickled_handle_works_here_and_is_refused_elsewhere():
    op = ops.UniformRNG(dtype="f8", handle=ops.new_rng_handle("cpu0", 1))
    pickled = pickle.dumps(compile_op(op, 1, 2))
    assert_array_equal([op(4), pickle.loads(pickled)(4)], np.random.default_rng(1).random((2, 4)))
    code = """
        handles = [ops.new_rng_handle("cpu0", 1) for _ in range(1000)]
        try:
            pickle.load(sys.stdin.buffer)(4)
        except ValueError as error:
            print(error)
    """
    assert "not an RNG handle of this process" in run(code, pickled)
