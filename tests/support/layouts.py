"""The same values, laid out in memory in each way that an input may be."""

import numpy as np


def sliced(x):
    every_other = (*[slice(1, None, 2)] * x.ndim, ...)
    view = np.ones([2 * n + 1 for n in x.shape], x.dtype)[every_other]
    view[...] = x
    return view


def negative_strides(x):
    backwards = (*[slice(None, None, -1)] * x.ndim, ...)
    return x[backwards].copy()[backwards]


def zero_strides(x):
    return np.broadcast_to(x[:1], x.shape) if x.ndim else x


def unaligned(x):
    view = np.ndarray(x.shape, x.dtype, np.zeros(x.nbytes + 1, np.uint8), offset=1)
    view[...] = x
    return view


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


LAYOUTS = {
    "Fortran": lambda x: x.copy("F"),
    "sliced": sliced,
    "negative strides": negative_strides,
    "zero strides": zero_strides,
    "swapped bytes": lambda x: x.astype(x.dtype.newbyteorder()),
    "unaligned": unaligned,
    "read-only": read_only,
}
