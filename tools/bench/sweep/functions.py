"""A use of each compiled function of NumPy. One that gives a view or a shape has its result used."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

_TABLE = """
arange: np.arange(len(x)) * x
array: np.array(x)
asanyarray: np.asanyarray(x) + 1
asarray: np.asarray(x, np.float32) + 1
asarray_chkfinite: np.asarray_chkfinite(x) + 1
ascontiguousarray: np.ascontiguousarray(a.T) + 1
asfortranarray: np.asfortranarray(a) + 1
astype: np.astype(x, np.int32)
eye: np.eye(len(a)) + a
full: np.full(x.shape, x[0])
full_like: np.full_like(x, x[0])
geomspace: np.geomspace(positive[0], 9, len(positive))
identity: np.identity(len(a)) - a
indices: np.indices(a.shape) * a
linspace: np.linspace(x[0], 9, len(x))
logspace: np.logspace(x[0], 2, len(x))
meshgrid: np.meshgrid(row, grid)
ones: np.ones(x.shape) + x
ones_like: np.ones_like(x)
require: np.require(a, requirements="C") + 1
tri: np.tri(len(a)) * a
zeros: np.zeros(x.shape) + x
zeros_like: np.zeros_like(x)
broadcast_shapes: np.ones(np.broadcast_shapes(a.shape, row.shape)) * row
can_cast: x * np.can_cast(x.dtype, float)
common_type: x.astype(np.common_type(x)) + 1
copy: np.copy(a)
copyto: np.copyto(x, y, where=mask)
iscomplexobj: x + np.iscomplexobj(x)
isrealobj: x + np.isrealobj(x)
isscalar: x + np.isscalar(x)
iterable: x + np.iterable(x)
ndim: x + np.ndim(x)
result_type: x.astype(np.result_type(x, y)) + y
shape: x * np.shape(x)[0]
size: x * np.size(x)
atleast_1d: np.atleast_1d(x) + 1
atleast_2d: np.atleast_2d(x) + 1
atleast_3d: np.atleast_3d(a) + 1
broadcast_arrays: np.add(*np.broadcast_arrays(a, row))
broadcast_to: np.broadcast_to(row, a.shape) + a
expand_dims: np.expand_dims(row, 1) + a
flip: np.flip(x) + 1
fliplr: np.fliplr(a) + 1
flipud: np.flipud(a) + 1
lib.stride_tricks.as_strided: np.lib.stride_tricks.as_strided(c := x + 1, (len(c) - 2, 3), c.strides * 2) + 1
linalg.matrix_transpose: np.linalg.matrix_transpose(cube) + 1
matrix_transpose: np.matrix_transpose(a) + b
moveaxis: np.moveaxis(cube, 0, -1) + 1
permute_dims: np.permute_dims(cube, (1, 0, 2)) + 1
ravel: np.ravel(a) + 1
reshape: np.reshape(x, (-1, 5)) + few
rollaxis: np.rollaxis(cube, 2) + 1
rot90: np.rot90(a) + 1
squeeze: np.squeeze(a[None]) + 1
swapaxes: np.swapaxes(cube, 0, 2) + 1
transpose: np.transpose(a) + 1
append: np.append(x, few)
array_split: [part.sum() for part in np.array_split(x, 3)]
block: np.block([[a, b], [b, a]])
column_stack: np.column_stack([x, y])
concat: np.concat([a, b], axis=1)
concatenate: np.concatenate([x, y])
delete: np.delete(a, 1, 1)
diagonal: np.diagonal(a) + 1
dsplit: np.add(*np.dsplit(cube[..., :4], 2))
dstack: np.dstack([a, b])
hsplit: np.add(*np.hsplit(a, 2))
hstack: np.hstack([tall, tall])
insert: np.insert(x, 3, few)
lib.stride_tricks.sliding_window_view: np.lib.stride_tricks.sliding_window_view(x, 7).max(1)
linalg.diagonal: np.linalg.diagonal(cube) + 1
pad: np.pad(a, 2)
pad/reflect: np.pad(a, 2, "reflect")
pad/wrap: np.pad(x, 2, "wrap")
repeat: np.repeat(x, 3)
repeat/counts: np.repeat(x, labels % 3)
resize: np.resize(row, x.shape)
roll: np.roll(a, 1, 1)
split: np.add(*np.split(x, 2))
stack: np.stack([x, y])
tile: np.tile(x, 2)
unstack: np.add(*np.unstack(tall, axis=1)[:2])
vsplit: np.add(*np.vsplit(a, 2))
vstack: np.vstack([a, b])
argwhere: np.argwhere(a > 1)
bincount: np.bincount(labels)
bincount/weights: np.bincount(labels, x)
compress: np.compress(mask, x)
diag: np.diag(row)
diagflat: np.diagflat(row)
extract: np.extract(x > 1, x)
fill_diagonal: np.fill_diagonal(a, row)
flatnonzero: np.flatnonzero(x > 1)
linalg.trace: np.linalg.trace(cube)
nonzero: np.nonzero(a > 0)
place: np.place(x, mask, few)
put: np.put(x, picks, y)
put_along_axis: np.put_along_axis(a, places[:, None], row[:, None], 1)
putmask: np.putmask(x, mask, y)
take: np.take(x, picks)
take/rows: np.take(tall, picks[: len(tall)] // 6, 0)
take/columns: np.take(a, places, 1)
take_along_axis: np.take_along_axis(a, labels.reshape(a.shape), 1)
trace: np.trace(a)
tril: np.tril(a)
triu: np.triu(a, 1)
diag_indices_from: a[np.diag_indices_from(a)]
ix_: a[np.ix_(places, places)]
packbits: np.packbits(mask)
ravel_multi_index: np.ravel_multi_index((labels, labels[::-1]), (999, 999))
tril_indices_from: a[np.tril_indices_from(a)]
triu_indices_from: a[np.triu_indices_from(a)]
unpackbits: np.unpackbits(octets)
unravel_index: np.unravel_index(picks, a.shape)
allclose: np.allclose(x, y)
around: np.around(x, 2)
array_equal: np.array_equal(x, y)
array_equiv: np.array_equiv(a, row)
choose: np.choose(labels % 3, [x, y, positive])
clip: np.clip(x, -1, 1)
fix: np.fix(x)
i0: np.i0(x)
isclose: np.isclose(x, y)
iscomplex: np.iscomplex(z)
isneginf: np.isneginf(x)
isposinf: np.isposinf(x)
isreal: np.isreal(z)
kaiser: np.kaiser(len(x), x[0])
nan_to_num: np.nan_to_num(x)
piecewise: np.piecewise(x, [x < 0], [np.negative, np.square])
round: np.round(x)
select: np.select([x < -1, x > 1], [y, positive], 0)
sinc: np.sinc(x)
where: np.where(mask, x, y)
angle: np.angle(z)
imag: np.imag(z) + 1
real: np.real(z) + 1
all: np.all(x > -99)
amax: np.amax(a, 0)
amin: np.amin(a, 1)
any: np.any(mask)
count_nonzero: np.count_nonzero(x)
cumprod: np.cumprod(tall, 1)
cumsum: np.cumsum(x)
cumsum/columns: np.cumsum(a, 0)
cumulative_prod: np.cumulative_prod(cube, axis=1)
cumulative_sum: np.cumulative_sum(a, axis=1, include_initial=True)
max: np.max(x)
min: np.min(tall, 1)
minmax: np.minmax(x)
nancumprod: np.nancumprod(tall, 1)
nancumsum: np.nancumsum(x)
nanmax: np.nanmax(x)
nanmin: np.nanmin(a, 0)
nanprod: np.nanprod(tall, 1)
nansum: np.nansum(x)
prod: np.prod(tall, 1)
ptp: np.ptp(x)
sum: np.sum(x)
sum/columns: np.sum(tall, 0)
average: np.average(x, weights=positive)
corrcoef: np.corrcoef(a)
cov: np.cov(tall.T)
digitize: np.digitize(x, grid)
histogram: np.histogram(x, 20)
histogram2d: np.histogram2d(x, y, 8)
histogram_bin_edges: np.histogram_bin_edges(x, 20)
histogramdd: np.histogramdd(points, 4)[0]
mean: np.mean(a, 0)
nanmean: np.nanmean(x)
nanmedian: np.nanmedian(x)
nanpercentile: np.nanpercentile(x, 90)
nanquantile: np.nanquantile(a, 0.3, 1)
nanstd: np.nanstd(x)
nanvar: np.nanvar(a, 0)
percentile: np.percentile(x, [5, 95])
quantile: np.quantile(a, 0.3, 0)
std: np.std(x)
var: np.var(a, 1)
diff: np.diff(x)
ediff1d: np.ediff1d(x)
gradient: np.gradient(a)
interp: np.interp(x, np.linspace(-2, 2, len(row)), row)
trapezoid: np.trapezoid(x, rising)
unwrap: np.unwrap(x)
argmax: np.argmax(x)
argmin: np.argmin(tall, 1)
argmin/columns: np.argmin(a, 0)
argpartition: np.sort(x[np.argpartition(x, 10)[:10]])
argsort: x[np.argsort(x)]
argsort/stable: np.argsort(x, kind="stable")
argsort/rows: np.take_along_axis(a, np.argsort(a), 1)
median: np.median(x)
median/rows: np.median(a, 1)
nanargmax: np.nanargmax(x)
nanargmin: np.nanargmin(a, 1)
partition: np.partition(x, 10)[10]
searchsorted: np.searchsorted(rising, positive)
searchsorted/few: np.searchsorted(rising, few)
sort: np.sort(x)
sort/columns: np.sort(a, 0)
sort/short: np.sort(tall)
top_k: np.top_k(x, 10)[0]
intersect1d: np.intersect1d(labels, picks)
isin: np.isin(labels, places)
isin/floats: np.isin(x, few)
lexsort: np.lexsort((x, labels))
setdiff1d: np.setdiff1d(picks, labels)
setxor1d: np.setxor1d(picks, labels)
sort_complex: np.sort_complex(z)
trim_zeros: np.trim_zeros(x) + 1
union1d: np.union1d(x, y)
unique: np.unique(x)
unique/labels: np.unique(labels)
unique_all: np.unique_all(labels)
unique_counts: np.unique_counts(labels)
unique_inverse: np.unique_inverse(x)
unique_values: np.sort(np.unique_values(picks))
poly: np.poly(few)
polyadd: np.polyadd(x, few)
polyder: np.polyder(x)
polyfit: np.polyfit(x, y, 3)
polyint: np.polyint(x)
polymul: np.polymul(positive, [1, 2, 3])
polysub: np.polysub(x, few)
polyval: np.polyval(few, x)
vander: np.vander(x, 4)
fft.fft: np.fft.fft(z)
fft.fft2: np.fft.fft2(a)
fft.fftfreq: np.fft.fftfreq(len(x), positive[0])
fft.fftn: np.fft.fftn(cube)
fft.fftshift: np.fft.fftshift(a)
fft.hfft: np.fft.hfft(z, len(z))
fft.ifft: np.fft.ifft(a)
fft.ifft2: np.fft.ifft2(a)
fft.ifftn: np.fft.ifftn(a)
fft.ifftshift: np.fft.ifftshift(x)
fft.ihfft: np.fft.ihfft(x)
fft.irfft: np.fft.irfft(z, len(z))
fft.irfft2: np.fft.irfft2(a, a.shape)
fft.irfftn: np.fft.irfftn(a, a.shape, (0, 1))
fft.rfft: np.fft.rfft(x)
fft.rfft2: np.fft.rfft2(a)
fft.rfftfreq: np.fft.rfftfreq(len(x), positive[0])
fft.rfftn: np.fft.rfftn(cube)
convolve: np.convolve(x, few)
convolve/long: np.convolve(x, row, "same")
correlate: np.correlate(row, row, "full")
cross: np.cross(points, points[::-1])
dot: np.dot(x, y)
einsum: np.einsum("ij,ij->i", a, b)
einsum/stacks: np.einsum("nij,nkj->nik", cube, cube)
inner: np.inner(a, row)
kron: np.kron(a, tall[:2, :2])
linalg.cross: np.linalg.cross(points, few[:3])
linalg.matmul: np.linalg.matmul(cube, cube.mT)
linalg.matrix_power: np.linalg.matrix_power(regular, 3)
linalg.multi_dot: np.linalg.multi_dot([a, b, row])
linalg.outer: np.linalg.outer(x, few)
linalg.tensordot: np.linalg.tensordot(a, b)
linalg.vecdot: np.linalg.vecdot(a, b, axis=0)
matmul: np.matmul(regular, definite)
matmul/gram: tall.T @ tall
matmul/square_gram: regular.T @ regular
matmul/tall: tall @ tall[:5]
matvec: np.matvec(a, row)
outer: np.outer(row, grid)
tensordot: np.tensordot(cube, few, 1)
vdot: np.vdot(z, x)
vecdot: np.vecdot(tall, tall)
vecmat: np.vecmat(row, a)
linalg.cholesky: np.linalg.cholesky(definite)
linalg.cond: np.linalg.cond(regular)
linalg.det: np.linalg.det(regular / 9)
linalg.eig: np.sort(abs(np.linalg.eig(regular)[0]))
linalg.eigh: np.linalg.eigh(definite)[0]
linalg.eigvals: np.sort(abs(np.linalg.eigvals(regular)))
linalg.eigvalsh: np.linalg.eigvalsh(definite)
linalg.inv: np.linalg.inv(regular)
linalg.inv/stacks: np.linalg.inv(cube[..., :4] + 99 * np.eye(4))
linalg.lstsq: np.linalg.lstsq(tall[:, 1:], tall[:, 0])[0]
linalg.matrix_rank: np.linalg.matrix_rank(regular)
linalg.pinv: np.linalg.pinv(tall)
linalg.qr: np.linalg.qr(regular)
linalg.slogdet: np.linalg.slogdet(regular)
linalg.solve: np.linalg.solve(regular, definite[0])
linalg.svd: abs(np.linalg.svd(tall, False)[0])
linalg.svdvals: np.linalg.svdvals(regular)
linalg.tensorinv: np.linalg.tensorinv(regular, 1)
linalg.tensorsolve: np.linalg.tensorsolve(regular, definite[0])
linalg.matrix_norm: np.linalg.matrix_norm(cube)
linalg.norm: np.linalg.norm(x)
linalg.vector_norm: np.linalg.vector_norm(points, axis=1)
apply_along_axis: np.apply_along_axis(np.ptp, 1, a)
apply_over_axes: np.apply_over_axes(np.sum, cube, [0, 2])
add/accumulate: np.maximum.accumulate(x)
add/at: np.maximum.at(row, labels, x)
add/outer: np.subtract.outer(row, grid)
add/reduce: np.logical_xor.reduce(mask)
multiply/complex: z * z
absolute/complex: abs(z)
power/cube: x**3
"""
_ARGUMENTS = (
    "x y z positive rising few grid a b row tall points cube regular definite mask picks places labels octets"
)
_WITHIN_ONE = ("arccos", "arcsin", "arctanh")


def _function_of(expression: str) -> Callable[..., Any]:
    names = eval(f"lambda: ({expression})").__code__.co_names
    return eval(f"lambda {', '.join(name for name in _ARGUMENTS.split() if name in names)}: ({expression})")


def _uses_of_ufuncs() -> dict[str, str]:
    ufuncs = {function for _, function in inspect.getmembers(np, lambda x: isinstance(x, np.ufunc))}
    uses = {}
    for function in sorted((x for x in ufuncs if x.signature is None), key=lambda x: x.__name__):
        name = function.__name__
        operands = "x, positive" if function.nin == 2 else "positive"
        if name in _WITHIN_ONE or "power" in name:
            operands = "positive, few[0] % 2" if function.nin == 2 else "x / 99"
        elif name == "ldexp" or name.endswith("shift"):
            operands = "x, octets % 9"
        uses[name] = f"np.{name}({operands})"
    del uses["isnat"]
    return uses


_EXPRESSIONS = _uses_of_ufuncs() | dict(line.split(": ", 1) for line in _TABLE.strip().splitlines())
FUNCTIONS = {name: _function_of(expression) for name, expression in _EXPRESSIONS.items()}
