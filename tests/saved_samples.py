"""What the tests of saving save, and their helpers. Files in tests/data name the Python ops here."""

import collections
import dataclasses
import enum
import io
import json
import zipfile

import numpy as np
import scipy.stats

import megaops
from megaops import InputSpec, ops, primitive

Pair = collections.namedtuple("Pair", "low high")


@dataclasses.dataclass
class Batch:
    x: np.ndarray
    weight: float = 1.0

    def weighted(self):
        return self.x * self.weight


class Side(enum.Enum):
    LEFT = 1
    RIGHT = 2


class Scale(ops.PyOpBase):
    def __init__(self, factor, **notes):
        self.factor = factor
        vars(self).update(notes)

    def forward(self, x):
        return x * self.factor

    def backward(self, inputs, outputs, grads):
        return (grads[0] * self.factor,)


class Shift(primitive.PrimitiveWithInfer):
    @primitive.prim_attr_register
    def __init__(self, amount):
        tag = primitive.sig_dtype.T
        self.set_signatures(
            [primitive.make_sig("x", dtype=tag), primitive.make_sig("y", default=1.0, dtype=tag)]
        )

    def vm_impl(self, x, y):
        return x + y * self.amount

    def get_bprop(self):
        return lambda x, y, out, dout: (dout, None)


def cube(x):
    return x**3


def cube_gradient(x, y, g):
    return 3 * x**2 * g


def doubled(gradients):
    return tuple(2 * g for g in gradients)


def halved(cell_id, arriving, leaving):
    return tuple(g / 2 for g in leaving)


def negated(g):
    return -g


def with_python_ops(x):
    """Its value is 2 * sin(x**3) + 4, and the hooks turn its gradient's sign and double it."""
    y = megaops.py_func(cube, x, InputSpec(x.shape, x.dtype), cube_gradient)
    y = primitive.backward_hook(np.sin, halved, "sine")(y)
    y = primitive.InsertGradientOf(negated)(primitive.HookBackward(doubled)(y))
    return Shift(4.0).register_hook(doubled)(Scale(np.array(2.0))(y))


class Model:
    def __init__(self):
        self.layers = [{"w": np.arange(6.0).reshape(3, 2) / 10}]
        self.bias = np.array([0.5, -0.5])
        self.bias.flags.writeable = False
        self.total, self.mean, self.steps = np.zeros(2), np.zeros(2), 0

    def step(self, x, rate=0.5, *, mode="tanh"):
        y = x @ self.layers[0]["w"] + self.bias
        y = np.tanh(y) if mode == "tanh" and rate > 0 else y
        self.steps += 1
        self.total += y.sum(axis=0)
        self.mean = (1 - rate) * self.mean + rate * y.mean(axis=0)
        return {"y": y, "range": Pair(y.min(), y.max()), "rows": x.shape[0], "note": (None, "done")}


def static_step(model):
    return megaops.to_static(model.step, [InputSpec([None, 3], "float64")])


def nested_op():
    """Gives `hypot(f(f(x)) @ [[1], [2]], 2)`, where `f(x)` is `tanh(x + [1, -1])`, and `x[1:]`."""
    inner = ops.SubgraphBuilder("inner")
    total = inner.apply(ops.Elemwise("add", scope="shift"), [inner.input(), inner.apply_const([1.0, -1.0])])
    inner.outputs(inner.apply(ops.Elemwise("tanh"), total))
    outer = ops.SubgraphBuilder("outer")
    x = outer.input()
    y = outer.apply(inner.compile(1), outer.apply(inner.get(), [x]))
    product = ops.MatrixMul(strategy=ops.MatrixMul.Strategy.PROFILE | ops.MatrixMul.Strategy.OPTIMIZED)
    y = outer.apply(product, [*y, outer.apply_const([[1.0], [2.0]])])
    rest = outer.apply(ops.Subtensor([(0, True, False, False, False)]), [x, outer.apply_const(1)])
    outer.outputs([*outer.apply(ops.Ufunc(np.hypot), [*y, outer.apply_const(2.0)]), *rest])
    outer.outputs_has_grad([True, False])
    return outer.compile(2)


@megaops.to_static(input_spec=[InputSpec([None], "float64")])
def softplus(x):
    return np.log1p(np.exp(x))


def energy(x):
    return np.sum(np.sin(x) * x)


def axpy(a, x, y):
    return a * x + y


@megaops.custom_vjp
def steep_square(x):
    return x * x


def steep_square_forward(x):
    return x * x, x


def steep_square_backward(x, g):
    return (7 * x * g,)


steep_square.defvjp(steep_square_forward, steep_square_backward)


def settle(x):
    """It has a loop, a branch, a list that grows and an error."""
    if x[0] < -9:
        raise ValueError("too low")
    states = []
    for i in range(40):
        x = np.sin(x) if x[i % 3] > 0.5 else 1.1 * x + 0.1
        states.append(x)
    return (np.array(states) ** 2).sum()


def spread(x):
    return scipy.stats.iqr(x * x) + x


def saved(subject):
    file = io.BytesIO()
    megaops.save(subject, file)
    return file.getvalue()


def load_bytes(data, **options):
    return megaops.load(io.BytesIO(data), **options)


def reloaded(subject, **options):
    return load_bytes(saved(subject), **options)


def members_of(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(members, method=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)
    return file.getvalue()


def edited(data, edit):
    """The file after `edit` has changed its document in place."""
    members = members_of(data)
    document = json.loads(members["megaops.json"])
    edit(document)
    return zipped({**members, "megaops.json": json.dumps(document)})
