"""Functions of a vector, one for each way in which a call can run. Each entry makes a new one."""

import numpy as np
import scipy.linalg
import scipy.ndimage

import megaops
from megaops import InputSpec, ops
from tests.saved_samples import settle
from tests.support.levels import LEVELS, compile_op
from tests.support.stress import Halve

HALVE = Halve()


class Refuse(ops.PyOpBase):
    def forward(self, x):
        raise KeyError("no")


def static(function, level=2):
    return megaops.to_static(function, gopt_level=level)


def selects(x):
    return ops.CondTake()(x, x > 0)[0].sum()


def halves_until_small(x):
    halves = [x * 1]
    while np.abs(x).max() > 0.2:
        x = x / 2
        halves.append(x)
    return np.stack(halves)


def smooths_in_a_loop(x):
    while x.std() > 0.5:
        x = scipy.ndimage.uniform_filter1d(x, 5)
    return x


def walks(x):
    rng, total = np.random.default_rng(0), 0.0
    for i in range(40):
        total += x[i % len(x)] * rng.normal()
    return total


def rowwise(x):
    out = np.empty(40)
    for i in range(40):
        out[i] = np.sin(x * i).sum()
    return out


def solves(x):
    factor = scipy.linalg.cho_factor(np.outer(x[:3], x[:3]) + np.eye(3))
    return scipy.linalg.cho_solve(factor, x[:3])


def fails_in_a_loop(x):
    for i in range(40):
        x = np.concatenate([x, x[:1]])
        if x[i] > -2 and i == 3:
            raise ValueError("on the fourth turn")
    return x


PLAIN = {
    "loop": settle,
    "growing_list": halves_until_small,
    "library_call_in_a_loop": smooths_in_a_loop,
    "draws_in_a_loop": walks,
    "independent_turns": rowwise,
    "scipy": solves,
    "mask": lambda x: np.sort(x[x > 0.3]) * 2,
}
SUBJECTS = {
    "op": lambda: ops.Elemwise("tanh"),
    "new_op_each_time": lambda: lambda x: ops.Elemwise("add")(x, 2.5),
    "compiled_op": lambda: compile_op(ops.Elemwise("exp"), 1, 2),
    "static": lambda: static(lambda x: {"y": np.exp(x), "total": x.sum()}),
    "highest_level": lambda: static(lambda x: np.tanh(x * x + 1) * x - 2, max(LEVELS)),
    "gradient": lambda: megaops.value_and_grad(lambda x: np.sin(x).sum()),
    "python_op": lambda: HALVE,
    "python_stage": lambda: static(lambda x: HALVE(x + 1) * x),
    "data_stage": lambda: megaops.to_static(selects, [InputSpec([None], "float64")]),
    "library_call": lambda: static(lambda x: np.unwrap(x + 1, period=2) * np.random.default_rng().random()),
    "draw": lambda: ops.Dropout(drop_prob=0.5),
    "converted": lambda: lambda x: ops.Elemwise("abs")(x.astype(">f8")),
    **{name: lambda function=function: static(function) for name, function in PLAIN.items()},
    "gradient_of_a_loop": lambda: megaops.grad(settle),
    "vmap_of_a_loop": lambda: static(lambda x: megaops.vmap(settle)(x.reshape(3, 3))),
}
FAILING = {
    "bad_index": lambda: static(lambda x: x[(x * 0 + 1e9).astype(int)]),
    "singular": lambda: static(lambda x: np.linalg.inv(x[:1, None] * 0)),
    "python_raises": lambda: static(lambda x, op=Refuse(): op(x + 1)),  # noqa: B008
    "bad_shapes": lambda: lambda x: ops.Elemwise("add")(x, x[:2]),
    "bad_dtype": lambda: lambda x: ops.Elemwise("add")(x, "text"),
    "untraceable": lambda: megaops.to_static(lambda x: {x.sum(): x}, fallback=False),
    "raises_in_a_loop": lambda: static(fails_in_a_loop),
}


def subject(name):
    if name in SUBJECTS:
        return SUBJECTS[name]()
    function = FAILING[name]()

    def call(x):
        try:
            function(x)
        except (IndexError, KeyError, TypeError, ValueError):
            return
        raise AssertionError("it did not fail")

    return call
