"""The table that the generic tests of ops read. Every public op, and every Elemwise mode, has a row.

A sample is an op, its inputs and a reference. An input is `Data`, which is drawn afresh in each dtype,
or a literal such as an index. The reference uses only NumPy and SciPy. It sees floats as float64 or
complex128 and bools as int8, and its result is cast to the dtype that the row expects.
"""

from functools import partial

import numpy as np
from scipy import special

from megaops import ops
from tests.support import image_references
from tests.support.numpy_op_rows import NUMPY_OP_ROWS
from tests.support.rows import (
    ALL,
    NUMBERS,
    REALS,
    Bad,
    Data,
    Row,
    Sample,
    always,
    counting,
    data,
    floating,
    i32,
    real_floating,
    same,
    scalar,
    small,
)

DTYPES = [np.dtype(code) for code in "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()]


# Elemwise


def relu(x):
    return np.where(x > 0, x, 0)


def hard_sigmoid(x):
    return np.clip(x / 6 + 0.5, 0, 1)


def round_half_away(x):
    return np.copysign(np.floor(np.abs(x) + 0.5), x) if x.dtype.kind == "f" else x


def rounded_high_product(x, y):
    limits = np.iinfo(x.dtype)
    unit = limits.max + 1
    exact = np.frompyfunc(lambda a, b: min((int(a) * int(b) + unit // 2) // unit, limits.max), 2, 1)
    return np.array(exact(x, y), x.dtype)


def gelu_slope(x):
    return special.ndtr(x) + x * np.exp(-x * x / 2) / np.sqrt(2 * np.pi)


def fast_tanh_slope(x):
    above, below = x * (27 + x * x), 27 + 9 * x * x
    return ((27 + 3 * x * x) * below - above * 18 * x) / below**2


def mode(count, reference, kinds=ALL, result=same, span=(-4, 4)):
    return count, reference, kinds, result, span


def float_mode(count, reference, kinds=REALS, span=(-4, 4)):
    return mode(count, reference, kinds, floating, span)


MODES = {
    "ABS": mode(1, np.abs, result=lambda dtype: np.zeros((), dtype).real.dtype),
    "ABS_GRAD": mode(2, lambda x, dy: np.where(x > 0, dy, -dy), REALS),
    "ACOS": float_mode(1, np.arccos, ALL, (-1, 1)),
    "ACOSH": float_mode(1, np.arccosh, ALL, (1, 9)),
    "ACOSH_GRAD": float_mode(2, lambda x, dy: dy / np.sqrt(x * x - 1), span=(1.1, 9)),
    "ADD": mode(2, np.add),
    "AND": mode(2, np.logical_and, "b"),
    "ASIN": float_mode(1, np.arcsin, ALL, (-1, 1)),
    "ASINH": float_mode(1, np.arcsinh, ALL),
    "ASINH_GRAD": float_mode(2, lambda x, dy: dy / np.sqrt(x * x + 1)),
    "ATAN2": float_mode(2, np.arctan2),
    "ATANH": float_mode(1, np.arctanh, ALL, (-1, 1)),
    "ATANH_GRAD": float_mode(2, lambda x, dy: dy / (1 - x * x), span=(-0.9, 0.9)),
    "CEIL": mode(1, np.ceil, REALS),
    "CLIP": mode(3, np.clip, REALS),
    "COND_LEQ_MOV": mode(3, lambda x, y, z: (x <= y) * z, REALS),
    "COND_LT_MOV": mode(3, lambda x, y, z: (x < y) * z, REALS),
    "COS": float_mode(1, np.cos, ALL),
    "COSH": float_mode(1, np.cosh, ALL),
    "EQ": mode(2, np.equal),
    "ERF": float_mode(1, special.erf),
    "ERFC": float_mode(1, special.erfc),
    "ERFCINV": float_mode(1, special.erfcinv, span=(0, 2)),
    "ERFINV": float_mode(1, special.erfinv, span=(-1, 1)),
    "EXP": float_mode(1, np.exp, ALL),
    "EXPM1": float_mode(1, np.expm1, ALL),
    "FAST_TANH": float_mode(1, lambda x: x * (27 + x * x) / (27 + 9 * x * x)),
    "FAST_TANH_GRAD": float_mode(2, lambda x, dy: fast_tanh_slope(x) * dy),
    "FLOOR": mode(1, np.floor, REALS),
    "FLOOR_DIV": mode(2, np.floor_divide, REALS),
    "FUSE_ADD_H_SWISH": float_mode(2, lambda x, y: (x + y) * hard_sigmoid(x + y)),
    "FUSE_ADD_RELU": mode(2, lambda x, y: relu(x + y), REALS),
    "FUSE_ADD_SIGMOID": float_mode(2, lambda x, y: special.expit(x + y)),
    "FUSE_ADD_TANH": float_mode(2, lambda x, y: np.tanh(x + y), ALL, (-2, 2)),
    "FUSE_MUL_ADD3": mode(3, lambda a, b, c: a * b + c),
    "FUSE_MUL_ADD4": mode(4, lambda a, b, c, d: a * b + c * d),
    "GELU": float_mode(1, lambda x: x * special.ndtr(x)),
    "GELU_GRAD": float_mode(2, lambda x, dy: gelu_slope(x) * dy),
    "H_SWISH": float_mode(1, lambda x: x * hard_sigmoid(x)),
    "H_SWISH_GRAD": float_mode(2, lambda x, dy: (hard_sigmoid(x) + (np.abs(x) <= 3) * x / 6) * dy),
    "HSIGMOID": float_mode(1, hard_sigmoid),
    "HSIGMOID_GRAD": float_mode(2, lambda x, dy: (np.abs(x) < 3) * dy / 6),
    "ISINF": mode(1, np.isinf),
    "ISNAN": mode(1, np.isnan),
    "LEQ": mode(2, np.less_equal),
    "LOG": float_mode(1, np.log, ALL, (0, 9)),
    "LOG1P": float_mode(1, np.log1p, ALL, (-1, 9)),
    "LOG_SUM_EXP": float_mode(2, np.logaddexp),
    "LOGSIGMOID": float_mode(1, special.log_expit),
    "LT": mode(2, np.less),
    "MAX": mode(2, np.maximum),
    "MIN": mode(2, np.minimum),
    "MOD": mode(2, lambda x, y: np.fmod(x, y) if x.dtype.kind == "f" else x % y, REALS),
    "MUL": mode(2, np.multiply),
    "NEGATE": mode(1, np.negative, NUMBERS),
    "NEQ": mode(2, np.not_equal),
    "NOT": mode(1, np.logical_not, "b"),
    "OR": mode(2, np.logical_or, "b"),
    "POW": mode(2, np.power, ALL, lambda dtype: dtype if dtype.itemsize == 8 else floating(dtype), (0, 3)),
    "PRELU": mode(2, lambda x, slope: relu(x) + slope * np.minimum(x, 0), REALS),
    "PRELU_GRAD": mode(3, lambda x, dy, slope: np.where(x < 0, slope, 1) * dy, REALS),
    "RELU": mode(1, relu, REALS),
    "RELU6": mode(1, lambda x: np.clip(x, 0, 6), REALS, span=(-3, 9)),
    "RELU6_GRAD": mode(2, lambda x, dy: ((x > 0) & (x < 6)) * dy, REALS, span=(-3, 9)),
    "RMULH": mode(2, rounded_high_product, "iu", span=(-127, 127)),
    "ROUND": mode(1, round_half_away, REALS),
    "SHL": mode(2, np.left_shift, "iu", span=(-3, 70)),
    "SHR": mode(2, np.right_shift, "iu", span=(-9, 9)),
    "SIGMOID": float_mode(1, special.expit),
    "SIGMOID_GRAD": mode(2, lambda y, dy: (y - y * y) * dy, NUMBERS),
    "SIGN": mode(1, np.sign, NUMBERS),
    "SILU": float_mode(1, lambda x: x * special.expit(x)),
    "SILU_GRAD": float_mode(2, lambda x, dy: special.expit(x) * (1 + x * special.expit(-x)) * dy),
    "SIN": float_mode(1, np.sin, ALL),
    "SINH": float_mode(1, np.sinh, ALL),
    "SOFTPLUS": float_mode(1, lambda x: np.logaddexp(x, 0)),
    "SOFTPLUS_GRAD": float_mode(2, lambda x, dy: special.expit(x) * dy),
    "SQRT": float_mode(1, np.sqrt, ALL, (0, 9)),
    "SQUARE": mode(1, np.square),
    "SUB": mode(2, np.subtract, NUMBERS),
    "SWITCH_GT0": mode(2, lambda x, y: (x > 0) * y, REALS),
    "TAN": float_mode(1, np.tan, ALL),
    "TANH": float_mode(1, np.tanh, ALL),
    "TANH_GRAD": mode(2, lambda y, dy: (1 - y * y) * dy, NUMBERS),
    "TRUE_DIV": float_mode(2, np.divide, ALL),
    "XOR": mode(2, np.logical_xor, "b"),
}


def elemwise_row(name, count, reference, kinds, result, span):
    # 37 elements fill a few vectors of any width and leave a tail.
    shapes = [(3, 37), (37,), (3, 1), (3, 37)][:count]
    op = ops.Elemwise(name)
    bad = [Bad(op, [data(2)] * (count + 1), ValueError, f"not {count + 1}")]
    if count > 1 and "f" in kinds:
        bad.append(Bad(op, [data(2), *[data(3)] * (count - 1)], ValueError, "broadcast"))
    if "f" not in kinds:
        bad.append(Bad(op, [data(2)] * count, TypeError, "float32"))
    samples = [
        Sample(op, [Data(shape, *span) for shape in each], reference, result)
        for each in (shapes, [(0, 3)] * count, [()] * count)
    ]
    return Row(samples, bad, kinds)


# Reductions

FOLDS = {
    "SUM": (np.sum, counting),
    "SUM_SQR": (lambda x, **options: np.sum(x * x, **options), counting),
    "PRODUCT": (np.prod, counting),
    "MIN": (np.min, same),
    "MAX": (np.max, same),
    "MEAN": (np.mean, floating),
}


def reduce_row(name, fold, result):
    def sample(inputs, reference, **params):
        return Sample(ops.Reduce(name, **params), inputs, reference, result)

    x = Data((2, 3, 5), -1.5, 1.5)
    samples = [
        sample([Data((3, 37), -1.5, 1.5)], lambda x: fold(x, axis=1), axis=-1, keepdim=False),
        sample([x], lambda x: fold(x, axis=0, keepdims=True), axis=0),
        sample([x], fold),
        sample([x, i32(3, 1)], lambda x, _: fold(x, axis=(0, 2))[:, None]),
        sample([data(0, 3)], lambda x: fold(x, axis=1, keepdims=True), axis=1),
        sample([data()], fold),
    ]
    bad = [
        Bad(ops.Reduce(name, 3), [x], ValueError, "axis 3"),
        Bad(ops.Reduce(name), [x, i32(2, 1)], ValueError, "(2, 1)"),
        Bad(ops.Reduce(name), [x, i32(1, 1, 1, 1)], ValueError, "(1, 1, 1, 1)"),
        Bad(ops.Reduce(name), [x, data(2)], TypeError, "float32"),
        Bad(ops.Reduce(name, 0), [x, i32(1)], ValueError, "both"),
        Bad(ops.Reduce(name, data_type="QINT_I8xO32"), [x], ValueError, "QINT_I8xO32"),
        Bad(ops.Reduce(name, data_type="QUINT_I8xO32"), [x], ValueError, "QUINT_I8xO32"),
    ]
    if name in ("MIN", "MAX"):
        bad.append(Bad(ops.Reduce(name, 0), [data(0, 3)], ValueError, "empty"))
    elif name != "MEAN":
        samples.append(sample([data(0, 3)], lambda x: fold(x, axis=0, keepdims=True), axis=0))
    return Row(samples, bad)


def layer_norm(axes, eps):
    def reference(x, weight=1, bias=0):
        mean, scale = x.mean(axes, keepdims=True), (x.var(axes, keepdims=True) + eps) ** -0.5
        return (x - mean) * scale * weight + bias, mean.squeeze(axes), scale.squeeze(axes)

    return reference


def layer_norm_dtypes(dtype):
    return [floating(dtype), *[np.promote_types(floating(dtype), "f4")] * 2]


# Indexing


def encode(key):
    """The `items` and the bounds that stand for a NumPy index."""
    items, bounds = [], []
    for axis, part in enumerate(key):
        parts = (
            (part.start, part.stop, part.step, None) if isinstance(part, slice) else (None, None, None, part)
        )
        if any(value is not None for value in parts):
            items.append((axis, *(value is not None for value in parts)))
            bounds += [
                np.array(value, np.int64 if axis % 2 else np.int32) for value in parts if value is not None
            ]
    return items, bounds


BASIC_KEYS = [
    ((4, 5, 6), np.s_[1:3, :, ::-2]),
    ((4, 5, 6), np.s_[-1, 4:0:-1, 2]),
    ((4, 5, 6), np.s_[1, -2, 0]),
    ((4, 5, 6), np.s_[:, 3:3]),
    ((0, 5), np.s_[:, 2]),
    ((), ()),
]
ARRAY_KEYS = [
    ((4, 5, 6), ([3, -1, 0, 0],)),
    ((4, 5, 6), np.s_[:, [[0], [3]], [5, -6, 2]]),
    ((4, 5, 6), np.s_[[1, 0, 3], 1::2, [2, 0, -1]]),
    ((2, 3, 4, 5), np.s_[:, 1, :, [4, 0, 2]]),
    ((4, 5, 6), np.s_[1:, -2]),
    ((4, 5), np.s_[:, []]),
    ((), ()),
]


def read(key, x):
    return x[key]


def assign(key, x, value):
    x = x.copy()
    x[key] = value
    return x


def increment(key, x, value):
    x = x.copy()
    np.add.at(x, key, value)
    return x


def indexing_row(op_type, action, keys):
    def values(*shape):
        return [] if action is read else [data(*shape)]

    def sample(shape, key, value_shape):
        items, bounds = encode(key)
        arrays = [data(*shape), *values(*value_shape)]
        return Sample(op_type(items), arrays + bounds, lambda *inputs: action(key, *inputs[: len(arrays)]))

    def bad(items, bounds, error, text):
        return Bad(op_type(items), [data(4, 5), *values(), *bounds], error, text)

    samples = [sample(shape, key, np.empty(shape)[key].shape) for shape, key in keys]
    index, begin = (False, False, False, True), (True, False, False, False)
    errors = [
        bad([(0, *index)], [scalar(4)], IndexError, "4"),
        bad([(1, *index)], [scalar(-6)], IndexError, "-6"),
        bad([(1, *index)], [scalar(1 << 32, np.int64)], IndexError, "out of bounds"),
        bad([(1, *index)], [scalar((1 << 64) - 1, np.uint64)], IndexError, "out of bounds"),
        bad([(1, *index)], [1 << 63], IndexError, "out of bounds"),
        bad([(1, *index)], [-(10**30)], IndexError, "out of bounds"),
        bad([(0, *index)], [data()], TypeError, "float32"),
        bad([(0, *index)], [np.array(True)], TypeError, "bool"),
        bad([(0, *begin)], [data()], TypeError, "float32"),
        bad([(0, *begin)], [i32(1, 2)], ValueError, "one element"),
        bad([(0, *index)], [], ValueError, "input"),
        bad([(2, *index)], [scalar(0)], ValueError, "axis 2"),
        bad([(1, *index), (0, *index)], [scalar(0)] * 2, ValueError, "order"),
        bad([(0, True, False, False, True)], [scalar(0)] * 2, ValueError, "not both"),
        bad([(0, False, False, True, False)], [scalar(0)], ValueError, "zero"),
        Bad(op_type([(0, *index)]), [data(0, 5), *values(), scalar(0)], IndexError, "out of bounds"),
    ]
    if keys is ARRAY_KEYS:
        errors.append(bad([(0, *index)], [i32(0, 1, 9, 2)], IndexError, "9"))
        errors.append(bad([(0, *index), (1, *index)], [i32(0, 1), i32(0, 1, 2)], IndexError, "broadcast"))
    else:
        errors.append(bad([(0, *index)], [i32(0, 1)], ValueError, "one element"))
    if action is not read:
        samples += [sample(*keys[0], ()), sample(*keys[1], (1,))]
        errors.append(Bad(op_type([(0, *index)]), [data(4, 5), data(4), scalar(0)], ValueError, "(4,)"))
        errors.append(Bad(op_type([(0, *index)]), [data(4, 5), data(2, 5), scalar(0)], ValueError, "(2, 5)"))
    if action is increment:
        errors.append(Bad(op_type([(0, *index)]), [i32(1, 2), 0.5, scalar(0)], TypeError, "float"))
    return Row(samples, errors)


def subtensor_row():
    samples, bad, _ = indexing_row(ops.Subtensor, read, BASIC_KEYS)
    items, no_begin, unused = encode(np.s_[2, ::-1])[0], -(1 << 31), (1 << 31) - 1
    stated = ops.Subtensor(items, [(no_begin, unused, unused, 2), (no_begin, unused, -1, unused)])
    samples.append(Sample(stated, [data(4, 5)], lambda x: x[2, ::-1]))
    bad.append(Bad(stated, [data(2, 5)], IndexError, "index 2"))
    bad.append(Bad(ops.Subtensor(items, [(0, 1, 1, 0)]), [data(4, 5)], ValueError, "slice_items"))
    return Row(samples, bad)


# Products


def matmul_row(op_type, shapes):
    def factors(*pair):
        return [Data(shape, -2, 2) for shape in pair]

    samples = [Sample(op_type(), factors(*pair), np.matmul) for pair in shapes]
    both = op_type(transposeA=True, transposeB=True, dimA=3, dimB=2)
    samples.append(Sample(both, factors((2, 4, 3), (5, 4)), lambda a, b: a.mT @ b.T))
    square = [data(2, 2)] * 2
    bad = [
        Bad(op_type(), [data(2, 3), data(4, 2)], ValueError, "(2, 3)"),
        Bad(op_type(), [data(2, 2, 2), data(3, 2, 2)], ValueError, "broadcast"),
        Bad(op_type(), [data(), data(2, 2)], ValueError, "()"),
        Bad(op_type(dimA=3), square, ValueError, "dimA"),
        Bad(op_type(dimB=1), square, ValueError, "dimB"),
        *[
            Bad(op_type(format=name), square, ValueError, name)
            for name in ("MK4", "MK8", "MK4_DOT", "N32K4_DOT")
        ],
    ]
    return Row(samples, bad)


def copying_row(op):
    samples = [Sample(op, [data(*shape)], np.copy) for shape in [(3, 37), (0, 2), ()]]
    return Row(samples, [Bad(op, [data(2)] * 2, ValueError, "not 2")])


def convert(dtype):
    return lambda x: (x.real if dtype.kind in "iuf" else x).astype(dtype)


# Selection and order


def with_positions(dtype):
    return [dtype, np.dtype("i4")]


def selection_rows():
    def pick(axis):
        return lambda x, index: np.take_along_axis(x, np.expand_dims(index, axis), axis)

    def put(axis):
        def reference(x, index, value):
            x = x.copy()
            np.put_along_axis(x, np.expand_dims(index, axis), value, axis)
            return x

        return reference

    picks = [
        (1, data(3, 37), i32(36, 0, -2), data(3, 1)),
        (-2, data(2, 3, 2), np.array([[2, 0], [1, 1]]), data()),
        (0, data(4), scalar(3, np.uint8), data(1)),
        (1, data(0, 3), i32(), data(0, 1)),
    ]
    wrong = [
        ((1, 2), i32(0, 3), IndexError, "index 3"),
        ((1, 2), i32(-4, 0), IndexError, "index -4"),
        ((1, 2), i32(0), ValueError, "(1,)"),
        ((1, 2), data(2), TypeError, "float32"),
        ((1, 3), i32(0, 0), ValueError, "ndim is 3"),
        ((2, 2), i32(0, 0), ValueError, "axis 2"),
    ]
    masks = [
        np.arange(111).reshape(3, 37) % 3 == 1,
        np.zeros(4, bool),
        np.array(True),
        np.zeros((0, 2), bool),
    ]
    return {
        "IndexingOneHot": Row(
            [Sample(ops.IndexingOneHot(axis), [x, index], pick(axis)) for axis, x, index, _ in picks],
            [
                Bad(ops.IndexingOneHot(*params), [data(2, 3), index], *error)
                for params, index, *error in wrong
            ],
        ),
        "IndexingSetOneHot": Row(
            [Sample(ops.IndexingSetOneHot(axis), inputs, put(axis)) for axis, *inputs in picks],
            [
                Bad(ops.IndexingSetOneHot(1), [data(2, 3), i32(0, 0), data(2, 3)], ValueError, "(2, 3)"),
                *[
                    Bad(ops.IndexingSetOneHot(*params), [data(2, 3), index, data(2, 1)], *error)
                    for params, index, *error in wrong
                ],
            ],
        ),
        "CondTake": Row(
            [
                Sample(
                    ops.CondTake(),
                    [Data(mask.shape), mask],
                    lambda x, m: (x[m], np.flatnonzero(m)),
                    with_positions,
                )
                for mask in masks
            ],
            [
                Bad(ops.CondTake(), [data(2), i32(0, 1)], TypeError, "int32"),
                Bad(ops.CondTake(), [data(2, 3), np.ones(3, bool)], ValueError, "(3,)"),
            ],
        ),
    }


def ranked(x, k):
    """The k smallest of each row or the -k largest, and their positions. Equals keep their order."""
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    positions = np.argsort(ranks if k > 0 else -ranks, kind="stable")[..., : abs(k)]
    return np.take_along_axis(x, positions, -1), positions


def ordering_rows():
    def extreme_row(op_type, function):
        return Row(
            [
                Sample(
                    op_type(axis), [x], lambda x, axis=axis: function(x, axis, keepdims=True), always("i4")
                )
                for axis, x in [(-1, data(3, 37)), (0, data(4, 2, 3)), (1, data(0, 3))]
            ],
            [
                Bad(op_type(2), [data(2, 3)], ValueError, "axis 2"),
                Bad(op_type(), [data(0)], ValueError, "empty"),
            ],
        )

    def best(x, k):
        return ranked(x, k.item())

    return {
        "Argmax": extreme_row(ops.Argmax, np.argmax),
        "Argmin": extreme_row(ops.Argmin, np.argmin),
        "Argsort": Row(
            [
                Sample(ops.Argsort(order), [x], lambda x, k=k: ranked(x, k), with_positions)
                for order, k, x in [
                    ("ascending", 99, data(3, 37)),
                    ("descending", -99, data(2, 2, 9)),
                    ("descending", -99, data(2, 0)),
                ]
            ],
            [Bad(ops.Argsort(), [data()], ValueError, "shape ()")],
        ),
        "TopK": Row(
            [
                Sample(ops.TopK("value_idx_sorted"), [data(3, 37), i32(-5)], best, with_positions),
                Sample(ops.TopK("value_idx_sorted"), [data(5), scalar(9, np.int64)], best, with_positions),
                Sample(ops.TopK("value_idx_nosort"), [data(2, 5), i32(0)], best, with_positions),
                Sample(ops.TopK(), [data(2, 2, 13), i32(3)], lambda x, k: np.sort(x)[..., 2]),
            ],
            [
                Bad(ops.TopK(), [data(2, 3), i32(0)], ValueError, "k is 0"),
                Bad(ops.TopK(), [data(2, 0), i32(1)], ValueError, "(2, 0)"),
                Bad(ops.TopK(), [data(2, 3), i32(1, 1)], ValueError, "one element"),
                Bad(ops.TopK(), [data(2, 3), data(1)], TypeError, "float32"),
                Bad(ops.TopK(), [data(), i32(1)], ValueError, "shape ()"),
            ],
        ),
        "Cumsum": Row(
            [
                Sample(ops.Cumsum(-1, False), [Data((3, 17), -1, 1)], lambda x: x.cumsum(-1), counting),
                Sample(
                    ops.Cumsum(0, True, True), [data(4, 5)], lambda x: x[::-1].cumsum(0)[::-1] - x, counting
                ),
                Sample(ops.Cumsum(1), [data(2, 1)], np.zeros_like, counting),
                Sample(ops.Cumsum(1), [data(2, 0)], np.zeros_like, counting),
            ],
            [
                Bad(ops.Cumsum(), [data(3)], ValueError, "needs an axis"),
                Bad(ops.Cumsum(1), [data(3)], ValueError, "axis 1"),
            ],
        ),
    }


def padding(mode, *widths, value=0.0):
    offsets = {
        f"{side}_offset_dim{axis}": n
        for axis, pair in enumerate(widths)
        for side, n in zip(("front", "back"), pair, strict=True)
    }
    return ops.Padding(**offsets, padding_val=value, padding_mode=mode)


def growing_rows():
    def padded(mode, x, *widths):
        name = mode.replace("replicate", "edge")
        options = {"constant_values": 3} if mode == "constant" else {}
        return Sample(padding(mode, *widths, value=3), [x], lambda x: np.pad(x, widths, name, **options))

    def spaced(endpoint, end, count):
        def reference(start, stop, count):
            return np.linspace(start.item(), stop.item(), count.item(), endpoint)

        return Sample(
            ops.Linspace(endpoint),
            [end, end, count],
            reference,
            lambda dtype: np.promote_types(floating(dtype), "f4"),
        )

    return {
        "Padding": Row(
            [
                padded("constant", data(2, 37), (1, 0), (2, 3)),
                padded("constant", data(0, 2), (1, 1), (0, 0)),
                padded("replicate", data(2, 3), (0, 3), (2, 1)),
                padded("reflect", data(3, 1, 4), (7, 4), (1, 2), (3, 0)),
            ],
            [
                Bad(padding("constant", (0, 0), (0, 1)), [data(3)], ValueError, "axis 1"),
                Bad(padding("reflect", (1, 0)), [data(0)], ValueError, "empty"),
                Bad(padding("constant", (1, 0), value=np.nan), [i32(1)], OverflowError, "nan"),
                Bad(padding("constant", (1, 0), value=2.0**31), [i32(1)], OverflowError, "int32"),
            ],
        ),
        "Linspace": Row(
            [
                spaced(True, data(), scalar(37)),
                spaced(False, data(1), np.array([5])),
                spaced(True, data(), i32(1)),
                spaced(True, data(), i32(0)),
            ],
            [
                Bad(ops.Linspace(), [data(), data(), i32(-1)], ValueError, "negative"),
                Bad(ops.Linspace(), [data(), data(2), i32(3)], ValueError, "stop"),
                Bad(ops.Linspace(), [data(), data(), data()], TypeError, "float32"),
            ],
        ),
        "Eye": Row(
            [
                Sample(ops.Eye(k, dtype), [shape], lambda shape, k=k: np.eye(*shape, k=k), always(dtype))
                for k, dtype, shape in [
                    (0, "f4", i32(37)),
                    (-1, "?", np.array([4, 3])),
                    (5, "c16", i32(2, 3)),
                    (0, "i8", i32(0, 2)),
                ]
            ],
            [
                Bad(ops.Eye(), [i32(1, 2, 3)], ValueError, "not 3"),
                Bad(ops.Eye(), [i32(2, -1)], ValueError, "negative"),
                Bad(ops.Eye(), [data(1)], TypeError, "float32"),
            ],
        ),
    }


def linear_algebra_rows():
    def inverted(x):
        # Drawn integers could be singular, so the matrices are literals.
        return Sample(
            ops.MatrixInverse(), [x], lambda x: np.linalg.inv(x * np.float64(1)), always(floating(x.dtype))
        )

    def factor_dtypes(dtype):
        return [floating(dtype), real_floating(dtype), floating(dtype)]

    stack = np.array([[[2, 1, 0], [0, 3, 1], [1, 0, 2]], [[0, 1, 0], [1, 0, 0], [3, 0, 1]]])
    return {
        "MatrixInverse": Row(
            [
                inverted(x)
                for x in (
                    *(stack.astype(code) for code in "f4 f8 f2 ? i4 i8".split()),
                    (stack + 1j).astype("c8"),
                    np.ones((0, 2, 2)),
                    np.ones((2, 0, 0)),
                )
            ],
            [
                Bad(ops.MatrixInverse(), [np.ones((2, 2))], np.linalg.LinAlgError, "Singular"),
                Bad(ops.MatrixInverse(), [data(2, 3)], np.linalg.LinAlgError, "(2, 3)"),
                Bad(ops.MatrixInverse(), [data(2)], np.linalg.LinAlgError, "(2,)"),
            ],
        ),
        "SVD": Row(
            [
                Sample(ops.SVD(), [data(2, 3, 4)], lambda x: tuple(np.linalg.svd(x, False)), factor_dtypes),
                Sample(ops.SVD(True), [data(4, 2)], lambda x: tuple(np.linalg.svd(x)), factor_dtypes),
                Sample(ops.SVD(True, False), [data(5, 3)], np.linalg.svdvals, real_floating),
            ],
            [
                Bad(ops.SVD(), [np.full((3, 3), np.nan)], np.linalg.LinAlgError, "converge"),
                Bad(ops.SVD(), [data(2)], np.linalg.LinAlgError, "(2,)"),
            ],
        ),
    }


def image_sample(reference, op, *inputs, result=floating):
    return Sample(op, list(inputs), partial(reference, op), result)


def pooling_row(reference, calls, bad):
    samples = [
        image_sample(reference, op, *inputs, result=same if op.mode == "MAX" else floating)
        for op, *inputs in calls
    ]
    return Row(samples, bad, REALS)


def batch_norm_sample(op, shape, count):
    def dtypes(dtype):
        statistics = [np.promote_types(floating(dtype), "f4")] * (
            4 if count == 5 and op.fwd_mode == "TRAINING" else 2
        )
        return [*statistics, np.dtype("u1"), floating(dtype)]

    parameters = [small(*shape)] * 2 + [Data(shape, 1, 2)] * (count - 3)
    return image_sample(image_references.batch_norm, op, data(3, 2, 4, 5), *parameters, result=dtypes)


ROWS = {
    **{f"Elemwise-{name}": elemwise_row(name, *entry) for name, entry in MODES.items()},
    **{f"Reduce-{name}": reduce_row(name, *entry) for name, entry in FOLDS.items()},
    "Ufunc": Row(
        [
            Sample(ops.Ufunc(np.maximum), [data(3, 37), data(37)], np.maximum),
            Sample(ops.Ufunc(np.less), [data(3, 1), data(37)], np.less, always("?")),
            Sample(ops.Ufunc(np.add), [data(0, 2), data()], np.add),
            Sample(ops.Ufunc(np.multiply), [data(), data()], np.multiply),
        ],
        [
            Bad(ops.Ufunc(np.hypot), [data(2)], ValueError, "not 1"),
            Bad(ops.Ufunc(np.hypot), [data(2), data(3)], ValueError, "broadcast"),
            Bad(ops.Ufunc(np.invert), [data(2)], TypeError, "float32"),
            Bad(ops.Ufunc(np.power), [i32(2, 2), i32(1, -1)], ValueError, "negative"),
            Bad(ops.Ufunc(np.add), [np.zeros(2, np.uint8), 256], OverflowError, "uint8"),
        ],
    ),
    "Ufunc-two-outputs": Row(
        [
            Sample(
                ops.Ufunc(np.divmod),
                [data(3, 37), data(37)],
                np.divmod,
                lambda dtype: np.promote_types(dtype, "i1") if dtype.kind == "b" else dtype,
            )
        ],
        [Bad(ops.Ufunc(np.divmod), [1j, data(2)], TypeError, "complex")],
        REALS,
    ),
    "ElemwiseMultiType": Row(
        [
            Sample(ops.ElemwiseMultiType(name, "bool"), sample.inputs, sample.reference, always("?"))
            for name in ("EQ", "NEQ", "LT", "LEQ", "ISNAN", "ISINF")
            for sample in elemwise_row(name, *MODES[name]).samples[: 3 if name == "LT" else 1]
        ],
        [
            Bad(ops.ElemwiseMultiType("LT", "int32"), [data(2)] * 2, TypeError, "int32"),
            Bad(ops.ElemwiseMultiType("ISNAN"), [data(2)] * 2, ValueError, "not 2"),
            *[
                Bad(ops.ElemwiseMultiType(name, "bool"), [data(2)] * 2, ValueError, name)
                for name in ops.ElemwiseMultiType.Mode.__members__
                if name not in MODES
            ],
        ],
    ),
    "TypeCvt": Row(
        [
            *[Sample(ops.TypeCvt(to), [Data((3, 37), 0, 100)], convert(to), always(to)) for to in DTYPES],
            *[
                Sample(ops.TypeCvt("i2"), [x], convert(np.dtype("i2")), always("i2"))
                for x in (data(), data(0))
            ],
        ],
        [
            Bad(ops.TypeCvt(), [data(2)], TypeError, "None"),
            Bad(ops.TypeCvt("i1"), [128], OverflowError, "int8"),
        ],
    ),
    "Identity": copying_row(ops.Identity()),
    "Copy": copying_row(ops.Copy("cpu0")),
    "Softmax": Row(
        [
            Sample(ops.Softmax(), [data(3, 37)], lambda x: special.softmax(x, -1), floating),
            Sample(ops.Softmax(1), [data(2, 3, 5)], lambda x: special.softmax(x, 1), floating),
            Sample(ops.Softmax(), [data(3, 1)], np.ones_like, floating),
            Sample(ops.Softmax(), [data(3, 0)], np.ones_like, floating),
        ],
        [
            Bad(ops.Softmax(2), [data(2, 3)], ValueError, "axis 2"),
            Bad(ops.Softmax(), [data()], ValueError, "rank 0"),
        ],
        REALS,
    ),
    "LayerNorm": Row(
        [
            Sample(ops.LayerNorm(*params), inputs, layer_norm(axes, params[1]), layer_norm_dtypes)
            for params, inputs, axes in [
                ((True, 1e-5, 1, 37), [data(3, 37), data(37), data(37)], (1,)),
                ((True, 0.1, 2, 12), [data(2, 3, 4), data(3, 4), data(3, 4)], (1, 2)),
                # Zero strides make this row constant, and a tiny eps would magnify the mean's rounding.
                ((False, 0.5, 1, 20), [data(20)], (0,)),
                ((False, 1e-5, 1, 5), [data(0, 5)], (1,)),
                ((False, 0.25, 0, 1), [data()], ()),
            ]
        ],
        [
            Bad(ops.LayerNorm(True, 1e-5, 1, 3), [data(2, 3)], ValueError, "3 inputs"),
            Bad(ops.LayerNorm(True, 1e-5, 1, 3), [data(2, 3), data(2), data(3)], ValueError, "(2,)"),
            Bad(ops.LayerNorm(False, 1e-5, 1, 4), [data(2, 3)], ValueError, "normalized_size"),
            Bad(ops.LayerNorm(False, 1e-5, 3, 6), [data(2, 3)], ValueError, "normalized_dim"),
        ],
        REALS,
    ),
    "BatchNorm": Row(
        [
            batch_norm_sample(ops.BatchNorm("DIM_1C11", epsilon=0.5, avg_factor=0.25), (1, 2, 1, 1), 5),
            batch_norm_sample(ops.BatchNorm("DIM_111C", "INFERENCE"), (1, 1, 1, 5), 5),
            batch_norm_sample(ops.BatchNorm(epsilon=0.5), (1, 1, 4, 5), 3),
        ],
        [
            Bad(ops.BatchNorm(), [data(3)] * 3, ValueError, "4 axes"),
            Bad(ops.BatchNorm(), [data(1, 1, 2, 2)] * 4, ValueError, "3 or 5 inputs"),
            Bad(ops.BatchNorm(fwd_mode="INFERENCE"), [data(1, 1, 2, 2)] * 3, ValueError, "5 inputs"),
            Bad(ops.BatchNorm(), [data(2, 3, 4, 4), *[data(1, 3, 1, 1)] * 2], ValueError, "DIM_11HW"),
        ],
        REALS,
    ),
    "Convolution": Row(
        [
            image_sample(image_references.convolution, op, small(*x), small(*w))
            for op, x, w in [
                (ops.Convolution("CONVOLUTION", 1, 2, 2, 1, 1, 2), (2, 3, 5, 4), (5, 3, 3, 2)),
                (ops.Convolution(pad_h=1, sparse="GROUP", format="NHWC"), (2, 4, 3, 5), (5, 2, 2, 2, 1)),
                (ops.Convolution(), (0, 2, 3, 3), (4, 2, 1, 1)),
                (ops.Convolution(), (2, 0, 3, 3), (4, 0, 2, 2)),
            ]
        ],
        [
            Bad(ops.Convolution(), [data(3, 4, 4), data(2, 3, 1, 1)], ValueError, "4 axes"),
            Bad(ops.Convolution(), [data(1, 3, 4, 4), data(2, 5, 1, 1)], ValueError, "5 channels, not 3"),
            Bad(ops.Convolution(), [data(1, 3, 4, 4), data(2, 3, 1, 0)], ValueError, "at least 1"),
            Bad(ops.Convolution(dilate_w=2), [data(1, 3, 4, 4), data(2, 3, 3, 3)], ValueError, "width 5"),
            Bad(ops.Convolution(sparse="GROUP"), [data(1, 3, 4, 4), data(2, 3, 1, 1)], ValueError, "5 axes"),
            Bad(ops.Convolution(format="NCHW88"), [data(1, 1, 1, 1)] * 2, ValueError, "NCHW88"),
            Bad(ops.Convolution(pad_h=1 << 30, pad_w=1 << 30), [data(1, 1, 1, 1)] * 2, ValueError, "too big"),
        ],
        REALS,
    ),
    "ConvolutionBackwardData": Row(
        [
            image_sample(
                image_references.backward_data,
                ops.ConvolutionBackwardData(pad_h=1, stride_h=2, stride_w=3),
                *[small(2, 3, 3, 2), small(2, 2, 3, 2), i32(2, 3, 6, 7)],
            ),
            image_sample(
                partial(image_references.backward_data, shape=(1, 4, 3, 6)),
                ops.ConvolutionBackwardData(sparse="GROUP", format="NHWC", dtype="float16"),
                *[small(2, 1, 2, 2, 3), small(1, 3, 2, 2)],
                result=always("f2"),
            ),
        ],
        [
            Bad(ops.ConvolutionBackwardData(pad_h=pad), [data(2, 3, 2, 2), *rest], error, text)
            for pad, rest, error, text in [
                (0, [data(1, 3, 4, 4)], ValueError, "2 channels, not 3"),
                (3, [data(1, 2, 4, 4)], ValueError, "(-1, 5)"),
                (0, [data(1, 2, 4, 4), i32(1, 3, 6, 5)], ValueError, "dy has (1, 4, 4)"),
                (0, [data(1, 2, 4, 4), i32(1, 2, 5, 5)], ValueError, "3 channels, not 2"),
                (0, [data(1, 2, 4, 4), i32(5, 5)], ValueError, "4 axes"),
                (0, [data(1, 2, 4, 4), data(4)], TypeError, "integer"),
            ]
        ],
        REALS,
    ),
    "Pooling": pooling_row(
        image_references.pooling,
        [
            (ops.Pooling("MAX", 1, 1, 2, 1, 3, 2), data(2, 3, 5, 4)),
            (ops.Pooling("AVERAGE", 1, 0, format="NHWC"), data(1, 5, 4, 9)),
            (ops.Pooling("AVERAGE_COUNT_EXCLUDE_PADDING", 4, 1, 3, 2, 5, 4), data(2, 1, 5, 6)),
            (ops.Pooling(), data(0, 2, 4, 4)),
        ],
        [
            Bad(ops.Pooling(), [data(4, 4)], ValueError, "4 axes"),
            Bad(ops.Pooling(), [data(1, 1, 1, 4)], ValueError, "height 2"),
            Bad(ops.Pooling(pad_h=1), [data(1, 1, 0, 4)], ValueError, "at least 1"),
            Bad(ops.Pooling(pad_w=2), [data(1, 1, 4, 4)], ValueError, "padding"),
            Bad(ops.Pooling(format="CHWN4"), [data(1, 1, 4, 4)], ValueError, "CHWN4"),
        ],
    ),
    "AdaptivePooling": pooling_row(
        image_references.adaptive_pooling,
        [
            (ops.AdaptivePooling(), data(2, 3, 7, 5), i32(2, 3)),
            (ops.AdaptivePooling("AVERAGE", "NHWC", [1, 1]), data(2, 5, 6, 3)),
        ],
        [
            Bad(ops.AdaptivePooling(), [data(1, 1, 4, 4)], ValueError, "a height and a width"),
            Bad(ops.AdaptivePooling(shape=[0, 1]), [data(1, 1, 4, 4)], ValueError, "(0, 1)"),
            Bad(ops.AdaptivePooling(), [data(1, 1, 4, 4), i32(2, 5)], ValueError, "(2, 5)"),
        ],
    ),
    "GetVarShape": Row(
        [
            *[
                Sample(ops.GetVarShape(), [x], lambda x: i32(*x.shape), always("i4"))
                for x in (data(2, 0, 3), data())
            ],
            Sample(ops.GetVarShape(-2), [data(2, 3, 4)], lambda x: i32(3), always("i4")),
        ],
        [
            Bad(ops.GetVarShape(2), [data(2, 3)], ValueError, "axis 2"),
            Bad(ops.GetVarShape(), [np.empty((0, 1 << 31), bool)], OverflowError, "2147483648"),
        ],
    ),
    "Reshape": Row(
        [
            Sample(ops.Reshape(), [data(2, 3, 4), i32(4, 6)], np.reshape),
            Sample(ops.Reshape(1), [data(6, 4), np.array([3, -1, 2])], np.reshape),
            Sample(ops.Reshape(shape=[-1]), [data(3, 37)], np.ravel),
            Sample(ops.Reshape(shape=[3, 0]), [data(0, 2)], lambda x: x.reshape(3, 0)),
            Sample(ops.Reshape(), [data(1, 1)], np.squeeze),
            Sample(ops.Reshape(), [data(), i32(1, 1)], np.reshape),
        ],
        [
            Bad(ops.Reshape(), [data(6), i32(4, 2)], ValueError, "(4, 2)"),
            Bad(ops.Reshape(), [data(6), i32(-1, -1)], ValueError, "one length"),
            Bad(ops.Reshape(), [data(6), i32(-2, -3)], ValueError, "negative"),
            Bad(ops.Reshape(), [data(0), i32(0, -1)], ValueError, "(0, -1)"),
            Bad(ops.Reshape(), [data(6), data(2)], TypeError, "float32"),
            Bad(ops.Reshape(), [data(6), i32(2, 3)[None]], ValueError, "(1, 2)"),
            Bad(ops.Reshape(0, [2, 3]), [data(6)], ValueError, "-1"),
            Bad(ops.Reshape(2, [2, -1]), [data(6)], ValueError, "axis 2"),
            Bad(ops.Reshape(shape=[6]), [data(6), i32(6)], ValueError, "both"),
            Bad(ops.Reshape(shape=[1] * 65), [data()], ValueError, "65"),
        ],
    ),
    "Broadcast": Row(
        [
            Sample(ops.Broadcast(), [data(3, 1), i32(2, 3, 37)], np.broadcast_to),
            Sample(ops.Broadcast([2, 3]), [data()], lambda x: np.broadcast_to(x, (2, 3))),
            Sample(ops.Broadcast(), [data(1, 2), np.array([0, 2])], np.broadcast_to),
        ],
        [
            Bad(ops.Broadcast([3]), [data(2)], ValueError, "(3,)"),
            Bad(ops.Broadcast([2]), [data(1, 2)], ValueError, "(1, 2)"),
            Bad(ops.Broadcast([-1]), [data(1)], ValueError, "negative"),
            Bad(ops.Broadcast(), [data(), np.array([1 << 40, 1 << 40])], ValueError, "too big"),
        ],
    ),
    "Dimshuffle": Row(
        [
            Sample(ops.Dimshuffle([2, 0, 1]), [data(2, 3, 37)], lambda x: x.transpose(2, 0, 1)),
            Sample(ops.Dimshuffle([2, -1, 0]), [data(2, 1, 4)], lambda x: x[:, 0].T[:, None]),
            Sample(ops.Dimshuffle([1, 0]), [data(0, 3)], np.transpose),
            Sample(ops.Dimshuffle([-1]), [data()], np.ravel),
        ],
        [
            Bad(ops.Dimshuffle([0, 0]), [data(2, 2)], ValueError, "[0, 0]"),
            Bad(ops.Dimshuffle([0, 2]), [data(2, 1)], ValueError, "[0, 2]"),
            Bad(ops.Dimshuffle([-2, 1]), [data(2, 2)], ValueError, "[-2, 1]"),
            Bad(ops.Dimshuffle([0]), [data(2, 2)], ValueError, "length 1"),
        ],
    ),
    "AddAxis": Row(
        [
            Sample(ops.AddAxis([2, 0]), [data(2, 3)], lambda x: x[None, :, :, None]),
            Sample(ops.AddAxis([-1]), [data(0)], lambda x: x[:, None]),
            Sample(ops.AddAxis([0]), [data()], np.ravel),
        ],
        [Bad(ops.AddAxis([3]), [data(2, 3)], ValueError, "axis 3")],
    ),
    "RemoveAxis": Row(
        [
            Sample(ops.RemoveAxis([0, 1]), [data(1, 2, 1, 4)], np.squeeze),
            Sample(ops.RemoveAxis([-1]), [data(0, 1)], np.squeeze),
            Sample(ops.RemoveAxis([0]), [data(1)], np.squeeze),
        ],
        [
            Bad(ops.RemoveAxis([0]), [data(2, 1)], ValueError, "length 1"),
            Bad(ops.RemoveAxis([1, 1]), [data(2, 1)], ValueError, "axis 1"),
        ],
    ),
    "Concat": Row(
        [
            Sample(ops.Concat(-1), [data(3, 2), data(3, 0), data(3, 37)], lambda *xs: np.hstack(xs)),
            Sample(ops.Concat(), [data(2, 3), data(1, 3)], lambda *xs: np.vstack(xs)),
            Sample(ops.Concat(), [data(2, 0), data(1, 0)], lambda *xs: np.vstack(xs)),
            Sample(ops.Concat(), [data(4)], np.copy),
        ],
        [
            Bad(ops.Concat(), [], ValueError, "at least 1"),
            Bad(ops.Concat(), [data(2, 3), data(2, 4)], ValueError, "(2, 4)"),
            Bad(ops.Concat(), [data(2, 3), data(3)], ValueError, "(3,)"),
            Bad(ops.Concat(), [data(), data(1, 1)], ValueError, "(1, 1)"),
            Bad(ops.Concat(-3), [data(2, 3)], ValueError, "axis -3"),
        ],
    ),
    "Split": Row(
        [
            Sample(ops.Split(1, 3), [data(2, 37)], lambda x: tuple(np.array_split(x, 3, 1))),
            Sample(ops.Split(0, 3), [data(2)], lambda x: tuple(np.array_split(x, 3))),
            Sample(
                ops.Split(-2), [data(5, 2), i32(2), scalar(0), i32(3)], lambda x, *_: (x[:2], x[:0], x[2:])
            ),
        ],
        [
            Bad(ops.Split(1, 2), [data(4)], ValueError, "axis 1"),
            Bad(ops.Split(), [data(4)], ValueError, "at least 2"),
            Bad(ops.Split(), [data(4), i32(1), i32(2)], ValueError, "[1, 2]"),
            Bad(ops.Split(), [data(4), i32(5), i32(-1)], ValueError, "[5, -1]"),
            Bad(ops.Split(), [data(4), i32(2, 2)], ValueError, "one element"),
        ],
    ),
    "Subtensor": subtensor_row(),
    "SetSubtensor": indexing_row(ops.SetSubtensor, assign, BASIC_KEYS),
    "IncrSubtensor": indexing_row(ops.IncrSubtensor, increment, BASIC_KEYS),
    "IndexingMultiAxisVec": indexing_row(ops.IndexingMultiAxisVec, read, ARRAY_KEYS),
    "IndexingSetMultiAxisVec": indexing_row(ops.IndexingSetMultiAxisVec, assign, ARRAY_KEYS),
    "IndexingIncrMultiAxisVec": indexing_row(ops.IndexingIncrMultiAxisVec, increment, ARRAY_KEYS),
    **selection_rows(),
    **ordering_rows(),
    **growing_rows(),
    **linear_algebra_rows(),
    **NUMPY_OP_ROWS,
    "MatrixMul": matmul_row(
        ops.MatrixMul,
        [
            ((3, 7), (7, 19)),
            ((2, 3, 4), (4, 5)),
            ((4,), (4, 5)),
            ((3, 4), (4,)),
            ((4,), (4,)),
            ((3, 0), (0, 2)),
        ],
    ),
    "BatchedMatrixMul": matmul_row(
        ops.BatchedMatrixMul,
        [((2, 3, 7), (2, 7, 5)), ((2, 1, 3, 4), (3, 4, 2)), ((4,), (2, 4, 3)), ((0, 3, 4), (0, 4, 2))],
    ),
    "Dot": Row(
        [Sample(ops.Dot(), [Data((n,), -2, 2)] * 2, np.dot) for n in (37, 5, 1, 0)],
        [
            Bad(ops.Dot(), [data(3), data(1)], ValueError, "(1,)"),
            Bad(ops.Dot(), [data(2, 2), data(2, 2)], ValueError, "(2, 2)"),
        ],
    ),
}


def draw(inputs, dtype, seed=0):
    rng = np.random.default_rng(seed)
    return [x.draw(np.dtype(dtype), rng) if isinstance(x, Data) else x for x in inputs]


def expected_outputs(sample, inputs, dtype):
    dtypes = sample.result(dtype)
    first = dtypes[0] if isinstance(dtypes, list) else dtypes
    if dtype.kind == "c":
        wide = np.complex128
    elif "f" in (dtype.kind, first.kind):
        wide = np.float64
    else:
        wide = np.int8 if dtype.kind == "b" else dtype
    pairs = zip(inputs, sample.inputs, strict=True)
    with np.errstate(all="ignore"):
        results = sample.reference(*[x.astype(wide) if isinstance(spec, Data) else x for x, spec in pairs])
        results = results if isinstance(results, tuple) else (results,)
        dtypes = dtypes if isinstance(dtypes, list) else [dtypes] * len(results)
        return [np.asarray(result).astype(to) for result, to in zip(results, dtypes, strict=True)]


def assert_matches(outputs, expected, how):
    """Samples are of order 1, so floats may be off by a few roundings at that scale or at their own."""
    for output, wanted in zip(outputs, expected, strict=True):
        assert (output.shape, output.dtype) == (wanted.shape, wanted.dtype), how
        if output.tobytes() == wanted.tobytes():
            continue
        if wanted.dtype.kind not in "fc":
            np.testing.assert_array_equal(output, wanted, err_msg=how)
            continue
        # float16 is computed in float32 and rounded once.
        tolerance = float(np.finfo(wanted.dtype).eps) * (1 if wanted.dtype == np.float16 else 16)
        if not np.allclose(output, wanted, tolerance, tolerance, equal_nan=True):
            np.testing.assert_allclose(output, wanted, tolerance, tolerance, err_msg=how)
