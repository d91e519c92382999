"""What keeps common idioms from being slow, pinned by counts and bytes, and the sweep that times them."""

import ctypes
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import megaops
from megaops import to_static
from megaops.compiler.cpu.llvm import writer
from megaops.numpy_api import dispatch
from tests.support.control import agrees, noise, same
from tests.support.levels import ISAS, using_isa
from tests.support.stress import lines_run, run_script
from tests.support.tiers import always_sharing, emitted_programs
from tools.bench.sweep import __main__ as sweep
from tools.bench.sweep import idioms
from tools.bench.sweep.arguments import FORMS
from tools.bench.sweep.functions import FUNCTIONS


def test_the_sweep_has_every_compiled_function():
    to_static(np.sum)(np.ones(2))
    used = {name for function in FUNCTIONS.values() for name in function.__code__.co_names}
    spaces = np, np.linalg, np.fft, np.lib.stride_tricks
    covered = {id(getattr(space, name, None)) for space in spaces for name in used}
    assert sorted(function.__name__ for function in dispatch.FUNCTIONS if id(function) not in covered) == []


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("part", range(4))
@pytest.mark.filterwarnings(
    "ignore::RuntimeWarning:numpy", "ignore::RuntimeWarning:tools", "ignore::DeprecationWarning"
)
def test_the_sweeps_functions_agree_while_lengths_change(form, part):
    for case in [*sweep.cases(["small"], [form])][part::4]:
        static, case.maker.n = to_static(case.function, fallback=False), 100
        try:
            case.function(*case.make_arguments())
        except (TypeError, AttributeError):
            continue
        for case.maker.n in (100, 400, 900, 1600, 2500, 3600, 4900) if form == "float64" else (100,):
            sweep.check(case, static)


@pytest.mark.parametrize("name", idioms.IDIOMS)
def test_the_idioms_agree(name):
    case = next(case for case in sweep.cases(["idiom"], []) if case.name == name)
    static = to_static(case.function)
    for _ in range(7):
        sweep.check(case, static)


def shorten(x):
    for _ in [None] * (len(x) - 1):
        x = x[1:]
        x[:1] += 1


def write_rows(x):
    for row in [*x]:
        row += 1


@pytest.mark.parametrize(
    ("function", "make"),
    [
        (idioms.descend, lambda n: [{k: np.ones(40) for k in range(n)} for _ in "ab"]),
        (lambda xs: np.stack([x[1:] * 2 for x in xs]), lambda n: [[np.ones(40) for _ in range(n)]]),
        (shorten, lambda n: [np.ones(n)]),
        (write_rows, lambda n: [np.ones((n, 40))]),
    ],
)
def test_compiling_takes_linear_work(function, make):
    agrees(function, [make(5)])
    product = str(Path(megaops.__file__).parent)
    few, many = (lines_run(lambda n=n: to_static(function)(*make(n)), product) for n in (60, 240))
    assert many < 4.5 * few


def test_slices_of_slices():
    rng = np.random.default_rng(0)
    for _ in range(150):
        ends = [None, *range(-9, 10)]
        cuts = [slice(*rng.choice(ends, 2), rng.choice([1, 1, 2, -1, -2])) for _ in range(3)]

        def function(x, cuts=cuts):
            view = x[cuts[0]][cuts[1]][cuts[2]]
            view += 100
            return view * 1

        agrees(function, [[np.arange(12.0)]])


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (idioms.place, (10, 10)),
        (idioms.accumulate_rows, (200, 5000)),
        (lambda x: sum(x * np.arange(5000.0) + k for k in [*range(200)]), (5000,)),
    ],
)
def test_constants_are_not_hoarded(function, shape):
    to_static(function)(x := noise(0, *shape))
    tracemalloc.start()
    try:
        same((static := to_static(function))(x), function(x))
        assert tracemalloc.get_traced_memory()[0] < 2 << 20 and static.get_traced_count() == 1
    finally:
        tracemalloc.stop()


def test_constants_that_are_nearly_the_same_stay_apart():
    def function(x):
        return [x * np.where(np.arange(5000) == k, 9.0, np.arange(5000)) for k in (1, 2, 1)]

    agrees(function, [[noise(0, 5000)]])


def test_two_products_read_their_matrix_once():
    args = noise(0, 900, 1000), noise(1, 1000), noise(2, 900)
    with emitted_programs() as emitted:
        agrees(lambda a, x, y: (a @ x, y @ a), [args])
    _, kernels = emitted[-1]
    passes = [kernel for kernel in kernels if any(x.work >= 900_000 for x in kernel.tasks)]
    assert len(passes) == 1 and passes[0].tile_count > 8


@pytest.mark.parametrize(
    "function",
    [
        lambda a: a * 2 + 1,
        lambda a: np.where(a > 0, a, a[0]).T,
        lambda a: np.concatenate([a, a + 1], 1),
        lambda a: a.sum(1),
        lambda a: a[::2, 1:] - a.mean(),
    ],
)
@pytest.mark.parametrize("order", [(2, 1, 0), (1, 2, 0)])
def test_results_follow_the_arguments_order_in_memory(function, order, level):
    a = noise(0, 4, 5, 6).transpose(order)
    same(found := to_static(function, gopt_level=level)(a), expected := function(a))
    assert found.strides == expected.strides and found.flags.owndata


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_stores_that_bypass_the_cache(isa, dtype, monkeypatch):
    def function(x, y):
        y[1:] = x[1:] * 3 + 1
        return (z := x * x + 2), (z - x)[3:] * 2, x > 0

    monkeypatch.setattr(writer, "_STREAMED_BYTES", 0)
    with using_isa(isa):
        calls = [[noise(seed, n).astype(dtype)[1:] for seed in (0, 1)] for n in (6000, 400_003)]
        agrees(function, calls, to_static(function, gopt_level=3))


def ufunc_from(loop):
    """A ufunc from one float64 to another, as another library would make it, and what it needs kept."""
    pointer, capsule = ctypes.c_void_p, np._core._multiarray_umath._UFUNC_API
    unwrap = ctypes.PYFUNCTYPE(ctypes.POINTER(pointer), ctypes.py_object, pointer)
    table = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)
    make = ctypes.PYFUNCTYPE(
        ctypes.py_object, *[pointer] * 3, *[ctypes.c_int] * 4, *[pointer] * 2, ctypes.c_int
    )
    callback = ctypes.CFUNCTYPE(None, *[pointer] * 4)(loop)
    kept = (pointer * 1)(ctypes.cast(callback, pointer)), (pointer * 1)(), bytes([np.dtype("f8").num] * 2)
    return make(table[1])(*kept, 1, 1, 1, -1, b"foreign", None, 0), (callback, kept)


@pytest.mark.parametrize("in_a_loop", [False, True])
def test_a_foreign_ufunc_stays_on_one_thread(in_a_loop):
    threads = set()
    foreign, _kept = ufunc_from(lambda *_: threads.add(threading.get_ident()))

    def function(a, out):
        for i in range(len(a)) if in_a_loop else [...]:
            out[i] = foreign(np.sin(a[i]))

    with always_sharing():
        to_static(function)(np.ones((200, 5000)), np.ones((200, 5000)))
    assert threads == {threading.get_ident()}


@pytest.mark.skipif(not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="no huge pages")
@pytest.mark.parametrize("setting", ["0", "1"])
def test_huge_pages_follow_numpys_setting(setting, monkeypatch):
    monkeypatch.setenv("NUMPY_MADVISE_HUGEPAGE", setting)
    script = """
        import numpy as np, megaops
        result = megaops.to_static(lambda x: x + x[:, None])(np.ones(2000))
        print(int(" hg" in open("/proc/self/smaps").read()))
    """
    assert run_script(script) == setting
