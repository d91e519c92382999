"""What to ask MegEngine."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

_rng = np.random.default_rng(0)
BORDERS = ("REPLICATE", "REFLECT", "REFLECT_101", "WRAP", "CONSTANT")
SLIDING = {"pad_h": 1, "pad_w": 2, "stride_h": 2, "dilate_w": 2}


class Case(NamedTuple):
    op: str
    params: dict[str, Any]
    inputs: list[np.ndarray]
    # The inputs whose gradients are recorded, from those of the first `seeded` outputs.
    differentiated: Sequence[int] = ()
    # The outputs that are scratch memory.
    unspecified: Sequence[int] = ()
    seeded: int = 1


def f32(*shape: int, low: float = -1, high: float = 1) -> np.ndarray:
    return _rng.uniform(low, high, shape).astype("float32")


def u8(*shape: int) -> np.ndarray:
    return _rng.integers(0, 256, shape, "uint8")


def i32(*values: Any) -> np.ndarray:
    return np.array(values, "int32")


def floats(*values: Any) -> np.ndarray:
    return np.array(values, "float32")


def arranging() -> Iterator[Case]:
    device = {"comp_node": "cpu0"}
    yield Case("Fill", {"value": 2.5, "dtype": "float32", **device}, [i32(2, 3)])
    yield Case("Fill", {"value": -2.7, "dtype": "int32", **device}, [i32(4)])
    yield Case("FillLike", {"value": 2.5, **device}, [f32(2, 3)])
    yield Case("FillLike", {"value": 7.0, **device}, [u8(3)])
    for axis in (0, 2, -1):
        yield Case("Stack", {"axis": axis, **device}, [f32(2, 3), f32(2, 3)], (0, 1))
    for k, shape in itertools.product((0, 2, -1), [(3,), (3, 4)]):
        yield Case("Diag", {"k": k}, [f32(*shape)], (0,))
    for indexing in ("xy", "ij"):
        yield Case("MeshGrid", {"indexing": indexing}, [f32(2), f32(3), f32(4)])
    yield Case("MaskedFill", {"value": 9.0}, [f32(2, 3), f32(2, 3) > 0])
    yield Case("MaskedFill", {"value": 9.0}, [f32(3, 3, 2), np.array([True, False, True])])
    yield Case("PixelShuffle", {"factor": 2}, [f32(2, 8, 2, 3)], (0,))
    yield Case("PixelShuffle", {"factor": 3}, [f32(9, 2, 1)], (0,))
    yield Case("PixelShuffleBackward", {"factor": 2}, [f32(2, 2, 4, 6)])
    yield Case("ParamPackSplit", {"offsets": [0, 1, 4, 10], "shapes": [[1], [2, 3]]}, [f32(10)])
    yield Case("ParamPackConcat", {"offsets": [0, 1, 1, 7]}, [f32(1), f32(2, 3), i32(0, 1, 1, 7)])
    yield Case("FastpathCopy", {}, [f32(3)], (0,))
    yield Case("Borrow", device, [f32(3)])
    index, rest = [False, False, False, True], [True, False, False, False]
    items = {"items": [(0, *index), (1, *rest), (2, *index)]}
    for prefix, picks in (
        ("", [i32(2, 0), i32(1), i32(3, -1, 0)]),
        ("Batched", [i32(1), i32([3, 0], [1, 2], [0, -1])]),
    ):
        items = {"items": items["items"][bool(prefix) :]}
        shape = (3, 2, 2) if prefix else (2, 2, 3)
        yield Case(f"{prefix}MeshIndexing", items, [f32(3, 3, 5), *picks], (0,))
        for verb in ("Set", "Incr"):
            yield Case(f"{prefix}{verb}MeshIndexing", items, [f32(3, 3, 5), f32(*shape), *picks], (0, 1))


def training() -> Iterator[Case]:
    yield Case("AssertEqual", {}, [floats(1, 200), floats(1, 200.01), floats(5e-5)])
    yield Case("CheckNonFinite", {"scale": 0.5}, [f32(3), f32(2, 2)])
    yield Case("CheckNonFinite", {"scale": 0.5}, [f32(3), floats(1, np.inf)])
    yield Case("InplaceAdd", {}, [f32(2, 3), f32(2, 3), floats(0.5), floats(2)])
    for decay, correct, adapt in (0.01, True, False), (0.0, False, False), (0.0, True, True):
        params = {"beta_1": 0.9, "beta_2": 0.99, "step": 3.0, "lr": 0.1, "eps": 1e-6, "weight_decay": decay}
        params.update(bias_correction=correct, always_adapt=adapt)
        yield Case("LAMBUpdate", params, [f32(2, 3), f32(2, 3, low=0), np.rint(3 * f32(2, 3)), f32(2, 3)])
    limits, x = {"qmin": -4, "qmax": 3}, f32(2, 3, 4, low=-2, high=2)
    yield Case("FakeQuant", limits, [x, floats(0.3), floats(1)], (0,))
    yield Case("FakeQuant", limits, [floats(0.25, -0.25, 0.75, 1.25), floats(0.5), floats(0)])
    yield Case("TQT", limits, [x, floats(-1.7)], (0, 1))
    yield Case("LSQ", limits, [x, floats(0.3), floats(0), floats(0.5)], (0, 1))
    yield Case("LSQ", limits, [x, floats(0.3), floats(1), floats(0.5)], (0,))


def normalising() -> Iterator[Case]:
    x = f32(2, 4, 3, 2)
    yield Case("GroupNorm", {"group": 2}, [x, f32(4), f32(4)], (0, 1, 2))
    yield Case("GroupNorm", {"group": 2, "affine": False, "eps": 0.1}, [x], (0,))
    yield Case("InstanceNorm", {}, [x, f32(4), f32(4)], (0, 1, 2))
    yield Case("InstanceNorm", {"affine": False, "eps": 0.1}, [x], (0,))
    yield Case("GeneralNorm", {"axis_start": 1, "axis_end": 3}, [x, f32(4, 3), f32(4, 3)], (0, 1, 2))
    yield Case("GeneralNorm", {"axis_end": 1, "affine": False, "eps": 0.1}, [x], (0,))
    yield Case("LRN", {"n": 3, "alpha": 0.5}, [x], (0,))
    yield Case("LRN", {"k": 1.0, "alpha": 0.3, "beta": 1.5}, [x], (0,))
    mean, scale = x.mean((0, 2, 3), keepdims=True), (x.var((0, 2, 3), keepdims=True) + 1e-4) ** -0.5
    inputs = [x, f32(*x.shape), mean, scale.astype("float32"), f32(1, 4, 1, 1), u8(0)]
    yield Case("BatchNormBackward", {"param_dim": "DIM_1C11"}, inputs)


def sliding() -> Iterator[Case]:
    x, window = f32(2, 4, 5, 4), {**SLIDING, "window_w": 2}
    yield Case("Images2Neibs", window, [x], (0,))
    yield Case("SlidingWindowTranspose", {"out_h": 5, "out_w": 4, **window}, [f32(2, 2, 3, 6, 3, 2)], (0,))
    for mode in ("IDENTITY", "RELU", "SIGMOID", "H_SWISH"):
        params = {"nonlineMode": mode, "dtype": "float32", **SLIDING}
        yield Case("ConvBias", params, [x, f32(3, 4, 3, 2), f32(1, 3, 1, 1)])
    yield Case("ConvBias", {"dtype": "float32", "sparse": "GROUP"}, [x, f32(2, 3, 2, 3, 2)])
    volume = {"pad_d": 1, "stride_d": 2, "pad_w": 1, "dilate_h": 2}
    extra: dict[str, Any]
    for extra, shape in ({}, (3, 4)), ({"sparse": "GROUP", "dilate_d": 2, "stride_w": 2}, (2, 2, 2)):
        w = f32(*shape, 3, 2, 2)
        yield Case("Convolution3D", {**volume, **extra}, [f32(2, 4, 5, 4, 3), w], (0, 1))
        yield Case("Convolution3DBackwardData", {**volume, **extra}, [w, f32(2, 3 + bool(extra), 2, 2, 3)])
    yield Case("GroupLocal", {"pad_h": 1, "stride_h": 2}, [x, f32(2, 3, 3, 2, 3, 2, 3)], (0, 1))
    for extra, shape, groups in ({}, (3, 4), 1), ({"sparse": "GROUP"}, (2, 2, 2), 2), ({}, (2, 4), 2):
        inputs = [x, f32(*shape, 3, 2), f32(2, 12 * groups, 3, 6, low=-2, high=2), f32(2, 6 * groups, 3, 6)]
        yield Case("DeformableConv", {**SLIDING, **extra}, inputs, (0, 1, 2, 3))
    regions = [_rng.integers(0, 2, shape, "int32") for shape in [(2, 5, 4), (2, 5, 6)]]
    w, params = f32(2, 3, 2, 3, 2), {"sparse": "GROUP", **SLIDING, "stride_h": 1}
    yield Case("RegionRestrictedConvolution", params, [x, w, *regions], (0, 1))
    yield Case("RegionRestrictedConvolutionBackwardData", params, [w, f32(2, 6, 5, 6), *regions])
    pair = [f32(2, 3, 6, 7), f32(2, 3, 6, 7)]
    yield Case("Correlation", {}, pair, (1,))
    yield Case(
        "Correlation", {"kernel_size": 3, "max_displacement": 2, "stride2": 2, "pad_size": 3}, pair, (1,)
    )
    yield Case("Correlation", {"stride1": 2, "pad_size": 1, "is_multiply": False}, pair, (1,))


def resampling() -> Iterator[Case]:
    planar, packed = f32(2, 2, 5, 6), f32(2, 5, 6, 3)
    for size, mode in itertools.product(
        [i32(8, 7), i32(3, 4), i32(3, 9)], ("NEAREST", "LINEAR", "AREA", "CUBIC", "LANCZOS4")
    ):
        yield Case("Resize", {"imode": mode}, [packed, size])
        if mode in ("NEAREST", "LINEAR", "CUBIC"):
            yield Case("Resize", {"imode": mode, "format": "NCHW"}, [planar, size], (0,))
    yield Case("Resize", {"format": "NCHW", "imode": "NEAREST"}, [u8(1, 2, 4, 4), i32(7, 3)])
    for align in (False, True):
        yield Case(
            "Resize3D", {"format": "NCDHW", "align_corners": align}, [f32(1, 2, 3, 4, 2), i32(5, 3, 1)]
        )
    places = f32(2, 3, 4, 2, low=-8, high=14)
    near = np.eye(3, dtype="float32") + f32(2, 3, 3) * floats([0.5, 0.5, 3], [0.5, 0.5, 3], [0.03, 0.03, 0])
    exact = floats(
        [[1, 0.25, -1.5625], [0.125, 0.75, 0.5625], [0, 0, 1]], [[0.5, 0, 2.25], [0, 1.25, -2.125], [0, 0, 1]]
    )
    for border, mode in itertools.product(BORDERS, ("LINEAR", "NEAREST")):
        differentiated = (0, 1) if mode == "LINEAR" else ()
        params = {"imode": mode, "border_type": border, "scalar": 0.5, "format": "NCHW"}
        yield Case("Remap", params, [planar, places], differentiated)
        # MegEngine has only the linear warps for NCHW.
        x, layout, matrices = (planar, "NCHW", near) if mode == "LINEAR" else (packed, "NHWC", exact)
        params = {"imode": mode, "border_val": 0.5, "format": layout}
        yield Case("WarpPerspective", {**params, "bmode": border}, [x, matrices, i32(4, 7)], differentiated)
        yield Case("WarpAffine", {**params, "border_mode": border}, [x, matrices[:, :2], i32(4, 7)])
    yield Case("Remap", {}, [packed, places])
    yield Case("Remap", {}, [u8(2, 5, 6, 3), places])
    yield Case("WarpPerspective", {}, [planar, near[[0, 1, 1]], i32(1, 0, 1), i32(4, 7)], (0, 1))
    yield Case("WarpPerspective", {}, [u8(2, 2, 5, 6), near, i32(4, 7)])
    for mode in ("LINEAR", "CUBIC", "LANCZOS4"):
        yield Case(
            "WarpAffine",
            {"imode": mode, "border_mode": "CONSTANT", "border_val": 0.5},
            [packed, exact[:, :2], i32(4, 7)],
        )
        yield Case("WarpPerspective", {"imode": mode, "format": "NHWC"}, [packed, exact, i32(4, 7)])
    yield Case("WarpPerspectiveBackwardData", {}, [near, f32(2, 2, 4, 7), planar])
    yield Case("WarpPerspectiveBackwardMat", {}, [planar, near, f32(2, 2, 4, 7)])


def detecting() -> Iterator[Case]:
    x = f32(2, 4, 7, 8)
    rois = floats([0, 1.2, 0.7, 11.3, 9.1], [1, -3.3, 2.2, 19.4, 15.8], [1, 4.6, 4.4, 5.2, 4.9])
    for mode in ("MAX", "AVERAGE"):
        for offset in (0.0, 0.5):
            params = {"mode": mode, "spatial_scale": 0.5, "offset": offset, "sample_width": 3}
            yield Case(
                "ROIAlign",
                {**params, "pooled_height": 2, "pooled_width": 3},
                [x, rois],
                (0,),
                (1,) * (mode != "MAX"),
            )
        yield Case(
            "ROIPooling", {"mode": mode, "scale": 0.5}, [x, rois, i32(2, 3)], (0,), (1,) * (mode != "MAX")
        )
    params = {
        "spatial_scale": 0.5,
        "trans_std": 0.2,
        "pooled_h": 2,
        "pooled_w": 3,
        "part_size": 2,
        "sample_per_part": 2,
    }
    yield Case("DeformablePSROIPooling", params, [x, rois, f32(3, 2, 2, 3)], (0,))
    yield Case("DeformablePSROIPooling", {**params, "no_trans": False}, [x, rois, f32(3, 2, 2, 3)], (0, 2))
    corners = f32(1, 20, 2, low=0, high=4)
    boxes = np.concatenate([corners, corners + f32(1, 20, 2, low=2, high=5)], 2)
    for threshold, most in (0.3, 20), (0.5, 4):
        yield Case("NMSKeep", {"iou_thresh": threshold, "max_output": most}, [boxes])


def colours() -> Iterator[Case]:
    for mode, channels in {
        **dict.fromkeys(["RGB2GRAY", "RGB2YUV", "YUV2RGB", "RGB2BGR", "BGR2GRAY", "BGR2RGB"], 3),
        **dict.fromkeys(["RGBA2RGB", "RGBA2BGR", "RGBA2GRAY"], 4),
        "GRAY2RGB": 1,
    }.items():
        yield Case("CvtColor", {"mode": mode}, [u8(2, 4, 5, channels)])
        if channels < 4 and mode not in ("RGB2BGR", "BGR2RGB"):
            yield Case("CvtColor", {"mode": mode}, [f32(1, 2, 3, channels, low=0)])
    targets = ("YUV2GRAY", "YUV2RGB", "YUV2BGR", "BT601_YUV2RGB", "BT601_YUV2BGR")
    names = [f"{target}_{planes}" for target in targets for planes in ("NV21", "NV12", "YV12", "YU12")]
    frame = u8(2, 6, 8, 1)
    for mode in (*names, "YCrCb2RGB", "YCrCb2BGR"):
        yield Case("CvtColor", {"mode": mode}, [frame])


def sequences() -> Iterator[Case]:
    for mode in ("IDENTITY", "RELU", "TANH"):
        inputs = [f32(2, 3), f32(4, 3), f32(1, 4), f32(2, 4), f32(4, 4), f32(1, 4)]
        yield Case("RNNCell", {"nonlineMode": mode}, inputs, (0, 1, 3, 4))
    inputs = [f32(2, 3), f32(8, 3), f32(1, 8), f32(2, 2), f32(8, 2), f32(1, 8), f32(2, 2)]
    yield Case("LSTMCell", {}, inputs)
    for layers, both, bias in (1, False, True), (2, True, True), (2, False, False):
        params = {"num_layers": layers, "bidirectional": both, "bias": bias, "hidden_size": 2}
        count, directions = layers * (1 + both), 1 + both
        width = directions * 3 + (count - directions) * 2 * directions + count * (2 + 2 * bias)
        x, h, c = f32(4, 3, 3), f32(count, 3, 2), f32(count, 3, 2)
        mode = "RELU" if layers == 1 else "TANH"
        yield Case(
            "RNN",
            {**params, "nonlineMode": mode},
            [x, h, f32(2, width)],
            range(3 * (layers == 1)),
            (2,),
            seeded=2,
        )
        yield Case("LSTM", params, [x, h, c, f32(8, width)], (), (3,))
    yield Case("RNN", {**params, "dropout": 0.5}, [x, h, f32(2, width)], (), (2,))
    sizes = {
        "num_heads": 2,
        "embeding_size": 4,
        "k_size": 3,
        "v_size": 5,
        "sm_scaler": 0.7,
        "need_weights": True,
    }
    sizes.update(qproj_size=4, kproj_size=4, vproj_size=6, oproj_size=3)
    biases = dict.fromkeys(["qbias", "kbias", "vbias", "obias"], True)
    qkv = [f32(2, 3, 4), f32(2, 5, 3), f32(2, 5, 5)]
    yield Case("MultiHeadAttn", sizes, [*qkv, f32(76)], range(4), (2, 3))
    yield Case("MultiHeadAttn", {**sizes, **biases}, [*qkv, f32(93)], range(4), (2, 3))
    masked = {**sizes, "tensor_combination_type": "ONLY_MASK", "attn_mask_type": "USER_DEFINED_MASK"}
    for shape in (3, 5), (4, 3, 5):
        yield Case("MultiHeadAttn", masked, [*qkv, f32(76), f32(*shape)], range(4), (2, 3))
    yield Case(
        "MultiHeadAttn", {**sizes, "need_weights": False, "training": False}, [*qkv, f32(76)], (), (1, 2, 3)
    )
    plain = {"num_heads": 2, "embeding_size": 4, "k_size": 4, "v_size": 5, "need_weights": True}
    yield Case("MultiHeadAttn", plain, [qkv[0], f32(2, 5, 4), qkv[2], f32(0)], (), (2, 3))


def all_cases() -> Iterator[Case]:
    for family in arranging, training, normalising, sliding, resampling, detecting, colours, sequences:
        yield from family()
