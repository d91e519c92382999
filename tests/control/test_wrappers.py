"""`cond`, `while_loop`, `fori_loop` and `scan`, in a trace and outside one."""

import numpy as np
import pytest

import megaops
from megaops import InputSpec, ops, to_static
from tests.support.control import count_of, noise, same

WRAPPERS = ("cond", "while_loop", "fori_loop", "scan")
X = noise(0, 5, 3)


@pytest.fixture(params=["plain", "static", "open length"])
def run(request):
    def run(text, *args):
        namespace = {"np": np, **{name: getattr(megaops, name) for name in WRAPPERS}}
        function = eval(f"lambda x, n=None: {text}", namespace)
        if request.param == "plain":
            return function(*args)
        static = to_static(function, [InputSpec([None, 3], "f8")] if request.param != "static" else None)
        result = static(*args)
        assert count_of(ops.Loop, static) + count_of(ops.Branch, static) or not len(args[0])
        return result

    return run


@pytest.mark.parametrize("sign", [1, -1])
def test_cond(run, sign):
    found = run("cond(x[0, 0] > 0, lambda a, b: {'y': a + b}, lambda a, b: {'y': a * b}, x, 3.0)", X * sign)
    same(found, {"y": X + 3 if sign > 0 else -X * 3})
    same(run("cond(x[0, 0] > 0, np.sin, np.cos, operand=x)", X * sign), np.sin(X) if sign > 0 else np.cos(X))


@pytest.mark.parametrize(("limit", "turns"), [(0.01, 8), (99.0, 0)])
def test_while_loop(run, limit, turns):
    found = run("while_loop(lambda c: abs(c[1]).max() > n, lambda c: (c[0] + 1, c[1] / 2), (0, x))", X, limit)
    same(found, (turns, X / 2**turns))


@pytest.mark.parametrize("upper", [np.array(5), np.array(2), np.array(-1)])
def test_fori_loop(run, upper):
    found = run("fori_loop(2, n, lambda i, c: c + i * x[i], np.zeros(3))", X, upper)
    same(found, sum((i * X[i] for i in range(2, upper)), np.zeros(3)))


def test_the_first_value_is_not_written_to(run):
    x = X.copy()
    same(run("fori_loop(0, 3, lambda i, c: np.add(c, 1, out=c), x)", x), X + 3)
    same(x, X)


@pytest.mark.parametrize("rows", [5, 1, 0])
@pytest.mark.parametrize("reverse", [False, True])
def test_scan(run, rows, reverse):
    step = "lambda c, r: (c + r['a'], (c * r['b'], None))"
    text = f"scan({step}, np.ones(3), dict(a=x, b=x[:, 0]), None, {reverse})"
    order = slice(None, None, -1 if reverse else 1)
    sums = np.cumsum([np.ones(3), *X[:rows][order]], 0)
    same(run(text, X[:rows]), (sums[-1], (sums[:-1][order] * X[:rows, :1], None)))


def test_scan_with_only_a_length(run):
    same(run("scan(lambda c, _: (2 * c, c[0]), x[0], length=4)", X), (X[0] * 16, X[0, 0] * 2 ** np.arange(4)))


def test_they_nest(run):
    add_row = "lambda: scan(lambda s, v: (s + v, None), c, x[i])[0]"
    text = f"fori_loop(0, 5, lambda i, c: cond(x[i, 0] > 0, {add_row}, lambda: c), 0.0)"
    same(run(text, X), X[X[:, 0] > 0].sum())


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("cond(True, 1, np.sin, x)", TypeError, "true_fun must be a function"),
        ("cond(x > 0, np.sin, np.cos, x)", ValueError, "ambiguous"),
        ("fori_loop(0, 2.5, lambda i, c: c, x)", TypeError, "integer"),
        ("scan(lambda c, r: (c, r), 0)", ValueError, "or else a length"),
        ("scan(lambda c, r: (c, r), 0, (x.T, np.ones(4)))", ValueError, r"must agree.*\[3, 4\]"),
        ("scan(lambda c, r: (c, r), 0, x.sum())", ValueError, "an axis"),
        ("scan(lambda c, r: c, 0, x)", TypeError, "must return a pair"),
    ],
)
def test_bad_input(run, text, error, message):
    with pytest.raises(error, match=message):
        run(text, X)
