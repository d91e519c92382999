"""Convolution, pooling and BatchNorm as plain NumPy loops over the taps. Each takes the op first."""

import numpy as np


def nchw(op, x):
    return np.moveaxis(x, -1, -3) if op.format == "NHWC" else x


def in_format(op, x):
    return np.moveaxis(x, -3, -1) if op.format == "NHWC" else x


def grouped_filter(op, w):
    """As (G, O, C, KH, KW), in the order in which it is applied."""
    w = nchw(op, w if op.sparse == "GROUP" else w[None])
    return w[..., ::-1, ::-1] if op.mode == "CONVOLUTION" else w


def padded(op, x, value=0):
    return np.pad(x, [(0, 0), (0, 0), (op.pad_h,) * 2, (op.pad_w,) * 2], constant_values=value)


def taps(image, size, strides, dilations=(1, 1)):
    """For each tap, a view of the elements that it meets."""
    height, width = (n - (k - 1) * d for n, k, d in zip(image.shape[2:], size, dilations, strict=True))
    for i, j in np.ndindex(*size):
        yield (
            (i, j),
            image[:, :, i * dilations[0] :, j * dilations[1] :][
                :, :, : height : strides[0], : width : strides[1]
            ],
        )


def filter_taps(op, image, w):
    return taps(image, w.shape[3:], (op.stride_h, op.stride_w), (op.dilate_h, op.dilate_w))


def split(x, groups):
    return x.reshape(len(x), groups, x.shape[1] // groups, *x.shape[2:])


def merged(x):
    return x.reshape(len(x), x.shape[1] * x.shape[2], *x.shape[3:])


def convolution(op, x, w):
    w = grouped_filter(op, w)
    terms = (
        np.einsum("ngchw,goc->ngohw", split(seen, len(w)), w[..., i, j])
        for (i, j), seen in filter_taps(op, padded(op, nchw(op, x)), w)
    )
    return in_format(op, merged(sum(terms)))


def backward_data(op, w, dy, shape):
    w, dy, zeros = grouped_filter(op, w), nchw(op, dy), nchw(op, np.zeros(shape, dy.dtype))
    dx = padded(op, zeros)
    for (i, j), seen in filter_taps(op, dx, w):
        seen += merged(np.einsum("ngohw,goc->ngchw", split(dy, len(w)), w[..., i, j]))
    return in_format(op, dx[:, :, op.pad_h :, op.pad_w :][:, :, : zeros.shape[2], : zeros.shape[3]])


def backward_filter(op, x, dy, shape):
    dw = np.zeros(shape, x.dtype)
    w = grouped_filter(op, dw)
    for (i, j), seen in filter_taps(op, padded(op, nchw(op, x)), w):
        w[..., i, j] = np.einsum("ngchw,ngohw->goc", split(seen, len(w)), split(nchw(op, dy), len(w)))
    return dw


def pooling(op, x):
    def windows(image, padding):
        size, strides = (op.window_h, op.window_w), (op.stride_h, op.stride_w)
        return np.array([seen for _, seen in taps(padded(op, image, padding), size, strides)])

    x = nchw(op, x)
    if op.mode == "MAX":
        return in_format(op, windows(x, x.min(initial=0)).max(axis=0))
    return in_format(
        op, windows(x, 0).sum(axis=0) / windows(np.ones_like(x), op.mode == "AVERAGE").sum(axis=0)
    )


def adaptive_pooling(op, x, size=None):
    x, (rows, cols) = nchw(op, x), op.shape if size is None else size
    (height, width), y = x.shape[2:], np.zeros((*x.shape[:2], rows, cols), x.dtype)
    for i, j in np.ndindex(rows, cols):
        window = x[
            :,
            :,
            height // rows * i : height - height // rows * (rows - 1 - i),
            width // cols * j : width - width // cols * (cols - 1 - j),
        ]
        y[:, :, i, j] = (np.max if op.mode == "MAX" else np.mean)(window, axis=(2, 3))
    return in_format(op, y)


def batch_norm(op, x, weight, shift, *running):
    axes = {"DIM_11HW": (0, 1), "DIM_1CHW": 0, "DIM_1C11": (0, 2, 3), "DIM_111C": (0, 1, 2)}[
        op.param_dim.name
    ]
    mean, variance, updated = x.mean(axes, keepdims=True), x.var(axes, keepdims=True), []
    if op.fwd_mode == "INFERENCE":
        mean, variance = running
    elif running:
        batch = mean, x.var(axes, keepdims=True, ddof=1)
        updated = [old + op.avg_factor * (new - old) for old, new in zip(running, batch, strict=True)]
    deviation = np.sqrt(variance + op.epsilon)
    return *updated, mean, 1 / deviation, np.zeros(0), (x - mean) / deviation * weight + shift


def pairs(**values):
    """An op's parameters for both sides, from a pair for each."""
    return {
        f"{name}_{side}": int(n) for name, pair in values.items() for side, n in zip("hw", pair, strict=True)
    }
