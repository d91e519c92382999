"""Inputs at which each gradient rule is checked. They keep clear of kinks, but not of zeros in products."""

from typing import NamedTuple

import numpy as np
from scipy import special

from megaops import _opdef as ops
from megaops.lowering import rule_for

RNG = np.random.default_rng(4)


class Sample(NamedTuple):
    op: ops.OpDef
    # Float arrays are differentiated, and anything else is a constant.
    inputs: tuple


def sample(op, *inputs):
    return Sample(op, inputs)


def name_of(sample):
    op = sample.op
    variant = op.ufunc.__name__ if hasattr(op, "ufunc") else op.mode.name if hasattr(op, "mode") else ""
    return f"{type(op).__name__}-{variant}".rstrip("-")


def real(*shape, low=-2.0, high=2.0):
    return np.asarray(RNG.uniform(low, high, shape))


def with_zeros(*shape):
    x = real(*shape)
    x.flat[[1, 5, 6, 7]] = 0
    return x


DOMAINS = {
    name: bounds
    for bounds, names in {
        (0.3, 3): "sqrt log log2 log10 log1p power float_power pow betaln xlogy beta poch gammainc gammaincc",
        (0.4, 2): "entr rel_entr kl_div xlog1py exp1 expi spence y0 y1 k0 k1 k0e k1e hyp1f1 loggamma",
        (0.2, 2): "boxcox boxcox1p",
        (0.15, 0.85): "ndtri betainc hyp2f1 binom",
        (0.1, 0.9): "arcsin arccos arctanh asin acos atanh atanh_grad erfinv erfcinv logit",
        (1.2, 3): "arccosh acosh acosh_grad",
        (-8, 8): "relu6 relu6_grad hsigmoid hsigmoid_grad h_swish h_swish_grad",
    }.items()
    for name in names.split()
}
SPECIAL = """
    erf erfc erfcx erfi erfinv erfcinv dawsn expit logit log_expit ndtr log_ndtr ndtri exp2 exp10 expm1 log1p
    gamma rgamma gammaln loggamma gammasgn digamma beta betaln poch binom gammainc gammaincc betainc
    hyp1f1 hyp2f1 xlogy xlog1py entr rel_entr kl_div exp1 expi spence sici fresnel airy
    j0 j1 y0 y1 i0 i1 k0 k1 i0e i1e k0e k1e boxcox boxcox1p owens_t
""".split()
NUMPY_UFUNCS = sorted(
    {u for u in vars(np).values() if isinstance(u, np.ufunc) and u.signature is None},
    key=lambda u: u.__name__,
)


def operands(name, count):
    shapes = [(3, 7), (7,), (3, 1), ()][:count]
    low, high = DOMAINS.get(name.lower(), (-2, 2))
    return [real(*shape, low=low, high=high) for shape in shapes]


def elementwise_samples():
    for ufunc in [*NUMPY_UFUNCS, *(getattr(special, name) for name in SPECIAL)]:
        if "d" * ufunc.nin + "->d" in [types[: ufunc.nin + 3] for types in ufunc.types]:
            yield sample(ops.Ufunc(ufunc), *operands(ufunc.__name__, ufunc.nin))
    for name in ops.Elemwise.Mode.__members__:
        if name not in ("NOT", "AND", "OR", "XOR", "SHL", "SHR", "RMULH"):
            op = ops.Elemwise(name)
            yield sample(op, *operands(name, rule_for(op).inputs(op)))
    yield sample(ops.Ufunc(np.ldexp), real(3), np.array([-2, 0, 5]))
    yield sample(ops.Ufunc(np.heaviside), np.array([-1, 0, 2]), real(3))
    yield sample(ops.Ufunc(special._ufuncs._zeta), real(4, low=1.5, high=4), real(4, low=0.3))
    yield sample(ops.Ufunc(special._ufuncs._riemann_zeta), np.array([-1.5, 0.4, 1.6, 5]))
    yield sample(ops.Ufunc(special.expn), np.array([[0], [1], [3]]), real(4, low=0.3))
    yield sample(ops.Ufunc(special.wofz), real(4) + 1j * real(4, low=0))
    yield sample(ops.Ufunc(special.rgamma), np.array([-2.0, -1, 0, 1, 2]))
    for bessel in special.jv, special.yv, special.iv, special.kv:
        yield sample(ops.Ufunc(bessel), 1.5, real(4, low=0.5))
    for ufunc in special.j1, special.i1:
        yield sample(ops.Ufunc(ufunc), np.zeros(2))
    yield sample(ops.Ufunc(special.log_ndtr), np.array([-30.0, -1.0, 0.0, 2.0, 50.0]))
    yield sample(ops.Ufunc(np.logaddexp), np.ones(2), np.ones(2))
    yield sample(ops.Ufunc(np.power), np.array([[-1.5], [0.0], [2.0]]), np.arange(4, dtype=np.uint8))
    yield sample(ops.Ufunc(np.power), real(3, low=0.3), np.array([0.0, 1.0, 2.0]))
    yield sample(ops.Ufunc(np.power), 2, real(3))
    for exponent in (0, 1, 2, 3, -2):
        yield sample(ops.Ufunc(np.power), np.array([-1.5, 0.0 if exponent >= 0 else 0.5, 2.0]), exponent)


def image_samples():
    x, channel = real(3, 2, 5, 6), (1, 2, 1, 1)
    parameters = real(*channel), real(*channel), real(*channel), real(*channel, low=0.5)
    yield sample(ops.BatchNorm("DIM_1C11", avg_factor=0.3), x, *parameters)
    yield sample(ops.BatchNorm("DIM_1C11", "INFERENCE"), x, *parameters)
    yield sample(ops.BatchNorm(epsilon=0.1), x, real(1, 1, 5, 6), real(1, 1, 5, 6))
    sliding = ("CROSS_CORRELATION", 1, 2, 2, 3, 1, 2)
    w, dy = real(4, 2, 3, 2), real(3, 4, 3, 3)
    yield sample(ops.Convolution(*sliding), x, w)
    yield sample(ops.Convolution("CONVOLUTION", sparse="GROUP", format="NHWC"), x, real(3, 2, 2, 3, 2))
    yield sample(ops.ConvolutionBackwardData(*sliding), w, dy)
    yield sample(ops.ConvolutionBackwardData(*sliding), w, dy, x.shape)
    yield sample(ops.ConvolutionBackwardFilter(*sliding), x, dy, w.shape)
    for mode in ops.Pooling.Mode.__members__:
        yield sample(ops.Pooling(mode, 1, 1, 2, 1, 3, 2), x)
    yield sample(ops.AdaptivePooling("MAX"), x, (2, 4))
    yield sample(ops.AdaptivePooling("AVERAGE", "NHWC", [1, 2]), x)
    yield sample(ops.PoolingDerivative("AVERAGE"), x, real(3, 2, 2, 3), real(*x.shape))


def reduction_samples():
    for name in "add multiply maximum minimum fmax fmin logaddexp logaddexp2 hypot".split():
        yield sample(ops.Fold(getattr(np, name), [0, 2]), real(2, 3, 2))
    for name in "add subtract multiply divide maximum logaddexp floor_divide".split():
        yield sample(ops.Scan(getattr(np, name), 1), real(2, 6))
    for mode in ops.Reduce.Mode.__members__:
        yield sample(ops.Reduce(mode), real(2, 3))
        yield sample(ops.Reduce(mode, -2, keepdim=False), real(2, 3, 2))
        yield sample(ops.Reduce(mode), real(2, 3, 4), (3, 1))
    yield sample(ops.Fold(np.multiply, [1]), with_zeros(3, 4))
    yield sample(ops.Scan(np.multiply, -1), with_zeros(3, 4))
    yield sample(ops.Scan(np.multiply, 0), real(1))
    yield sample(ops.Softmax(0), real(3, 4))
    yield sample(ops.LayerNorm(True, 1e-3, 2, 6), real(4, 2, 3), real(2, 3), real(2, 3))
    yield sample(ops.LayerNorm(False, 1e-3, 1, 3), real(4, 3))
    yield from image_samples()
    yield sample(ops.Sort(-2), real(2, 4, 3))
    yield sample(ops.Sort(0), real(5, 2), 1, 2)


def shape_samples():
    for op in (ops.Identity(), ops.Copy(), ops.TypeCvt("float64"), ops.Expect("x", [-1, 3], "float64")):
        yield sample(op, real(2, 3))
    yield sample(ops.Where(), real(2, 3) > 0, real(3), real(2, 1))
    yield sample(ops.Require(), real(3), np.ones((2, 3), bool))
    yield sample(ops.RequireInRange(), real(3), np.ones((2, 3), bool))
    yield sample(ops.Reshape(0), real(2, 3), (-1, 2))
    yield sample(ops.Broadcast([2, 3, 4]), real(3, 1))
    yield sample(ops.Dimshuffle([3, -1, 0, 2]), real(2, 1, 3, 4))
    yield sample(ops.AddAxis([0, 2]), real(2, 3))
    yield sample(ops.RemoveAxis([0, 1]), real(1, 2, 1))
    yield sample(ops.Concat(-1), real(2, 3), np.ones((2, 2), int), real(2, 1))
    yield sample(ops.Split(1, 2), real(2, 5))
    yield sample(ops.Split(0), real(5), 2, 0, 3)
    yield sample(ops.Windows(-2, 3), real(5, 2))
    yield sample(ops.Correlate(), real(5), real(3), -2, 7)
    yield sample(ops.Correlate(), real(3), real(4), 1, 3)
    for shape in (5, 2, 3), (2, 2, 4), (3, 1, 1):
        yield sample(ops.OverlapAdd(0), real(*shape))
    for imaginary in (False, True):
        yield sample(ops.ComplexPart(imaginary), real(3) + 1j * real(3))
    yield sample(ops.TypeCvt("complex128"), real(3))


def fourier_samples():
    for points in (1, 4, 5):
        yield sample(ops.Fourier("RFFT", 1), real(2, points, 2), points, real())
        for mode, length in ("FFT", points), ("IFFT", points), ("IRFFT", points // 2 + 1):
            yield sample(ops.Fourier(mode, 0), real(length, 2) + 1j * real(length, 2), points, 0.7)


def indexing_samples():
    sliced = [(0, False, False, False, True), (1, True, False, True, False)]
    yield sample(ops.Subtensor(sliced), real(3, 5), -1, 3, -2)
    stated = [(2147483647, 2147483647, 2147483647, 1), (-2147483648, 2147483647, -2, 2147483647)]
    yield sample(ops.Subtensor(sliced, stated), real(3, 5))
    for op in (ops.SetSubtensor, ops.IncrSubtensor):
        yield sample(op(sliced), real(3, 5), real(2), -1, 3, -2)
        yield sample(op(sliced), real(3, 5), real(1, 1), 0, 1, 1)
    apart = [(0, False, False, False, True), (2, False, False, False, True)]
    repeating = np.array([1, 2, -1, 1, 1]), np.array([0, 1, 1, 0, 0])
    yield sample(ops.IndexingMultiAxisVec(apart), real(3, 2, 2), *repeating)
    names = "add subtract multiply divide maximum minimum fmax fmin logaddexp".split()
    writes = [ops.UfuncAt(getattr(np, name), apart) for name in names]
    for op in (ops.IndexingSetMultiAxisVec(apart), ops.IndexingIncrMultiAxisVec(apart), *writes):
        yield sample(op, real(3, 2, 2), real(5, 2), *repeating)
    yield sample(ops.IndexingSetMultiAxisVec(apart), real(3, 2, 2), real(2), *repeating)
    yield sample(ops.UfuncAt(np.multiply, apart), real(3, 2, 2), with_zeros(5, 2), *repeating)


def ordering_samples():
    index = np.array([[2, 0], [-1, 1]], np.int32)
    yield sample(ops.IndexingOneHot(-2), real(2, 3, 2), index)
    yield sample(ops.IndexingSetOneHot(1), real(2, 3, 2), index, real(2, 1, 2))
    yield sample(ops.IndexingSetOneHot(1), real(2, 3, 2), index, real(2))
    yield sample(ops.CondTake(), real(2, 2), index > 0)
    for order in ops.Argsort.Order.__members__:
        yield sample(ops.Argsort(order), real(2, 5))
    for mode in ops.TopK.Mode.__members__:
        yield sample(ops.TopK(mode), real(2, 9), -2)
    yield sample(ops.Cumsum(0), real(4, 2))
    yield sample(ops.Cumsum(-1, False, True), real(2, 4))
    for mode in ("reflect", "replicate", "constant"):
        offsets = {"front_offset_dim0": 4, "front_offset_dim1": 1, "back_offset_dim1": 2}
        yield sample(ops.Padding(**offsets, padding_val=2, padding_mode=mode), real(2, 3))
    yield sample(ops.Linspace(), real(), real(1), 5)
    yield sample(ops.Linspace(False), real(1, 1), real(), 3)


def linear_algebra_samples():
    def definite(*batch):
        return real(*batch, 3, 3, low=-0.5, high=0.5) + np.diag([2.0, 4.0, 6.0])

    yield sample(ops.MatrixInverse(), definite(2))
    yield sample(ops.Solve(), definite(2, 1), real(3, 3, 2))
    yield sample(ops.LogDeterminant(), -definite(2))
    # Of full rank, and lacking one, two and three.
    ranks = np.stack([np.eye(3), *(real(3, rank) @ real(rank, 3) for rank in (3, 2, 1, 0))])
    yield sample(ops.Determinant(), ranks)
    yield sample(ops.Determinant(), real(1, 1))
    yield sample(ops.Cofactors(), definite(2))
    for upper in (False, True):
        yield sample(ops.Cholesky(upper), definite(2))
        yield sample(ops.Eigh(upper), definite(2))
        yield sample(ops.Eigh(upper, vectors=False), definite())
    for shape in [(2, 4, 2), (2, 4), (3, 3)]:
        yield sample(ops.SVD(), real(*shape))
    yield sample(ops.SVD(compute_uv=False), real(2, 3, 2))
    # One further column is unique but for its sign.
    yield sample(ops.SVD(True), real(3, 2))
    yield sample(ops.SVD(True), real(2, 3))
    for upper, unit, order in (False, False, 3), (True, True, 3), (True, False, 6), (False, True, 6):
        yield sample(
            ops.TriangularSolve(upper, unit), real(2, order, order) + 4 * np.eye(order), real(order, 2)
        )
    for lower, upper in (1, 1), (2, 1), (0, 2):
        diagonals = real(lower + upper + 1, 5) + 5 * np.eye(lower + upper + 1, 1, -upper)
        yield sample(ops.BandedSolve(lower, upper), diagonals, real(5, 2))
    for shape in [(2, 4, 2), (2, 4), (3, 3)]:
        yield sample(ops.QR(), real(*shape))
        yield sample(ops.PseudoInverse(), real(*shape), 1e-15)
        yield sample(ops.LeastSquares(), real(*shape[-2:]), real(shape[-2], 2), 1e-15)
    yield sample(ops.PseudoInverse(), real(4, 3, low=-0.2, high=0.2) + np.eye(4, 3) * [5, 3, 1], 0.4)
    turning = real(3, 3, low=-0.3, high=0.3) + np.array([[1, -2, 0], [1, 1, 0], [0, 0, 4]])
    for matrix in definite(2), turning:
        yield sample(ops.Eig(), matrix)
        yield sample(ops.Eig(vectors=False), matrix)


def product_samples():
    def operand(shape, transposed):
        return real(*shape).swapaxes(-1, -2).copy() if transposed and len(shape) > 1 else real(*shape)

    for a in [(3,), (2, 3), (5, 2, 3)]:
        for b in [(3,), (3, 4), (5, 3, 4)]:
            for flags in [(False, False), (False, True), (True, False), (True, True)]:
                yield sample(ops.MatrixMul(*flags), operand(a, flags[0]), operand(b, flags[1]))
    yield sample(ops.BatchedMatrixMul(), real(2, 1, 2, 3), real(3, 3, 2))
    yield sample(ops.Dot(), real(3), real(3))
    starts, others, lines = np.array([0, 2, 2, 5]), np.array([2, 0, 1, 1, 0]), np.array([0, 0, 2, 2, 2])
    for form, rows, columns in ("CSR", starts, others), ("CSC", others, starts), ("COO", lines, others):
        yield sample(ops.SparseProduct(form), real(5), rows, columns, real(3, 2), 3)


ELEMENTWISE = list(elementwise_samples())
STRUCTURAL = [*reduction_samples(), *shape_samples(), *indexing_samples(), *product_samples()]
STRUCTURAL += [*ordering_samples(), *linear_algebra_samples(), *fourier_samples()]
