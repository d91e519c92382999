"""Attention with several heads, and the projections around it."""

from __future__ import annotations

from typing import Any

import numpy as np

from megaops import _opdef as ops
from megaops.compounds.definition import EVERY, checked, compound, only, shaped
from megaops.compounds.windows import zeros
from megaops.numpy_api.functions.common import counting
from megaops.trace.array import apply


def _has_mask(op: ops.MultiHeadAttn) -> bool:
    return op.tensor_combination_type.name in ("ONLY_MASK", "ALL")


def _count_inputs(op: ops.MultiHeadAttn) -> int:
    return 4 + _has_mask(op) + 2 * (op.tensor_combination_type.name in ("ONLY_BIASKV", "ALL"))


def _draws(op: ops.MultiHeadAttn) -> bool:
    return op.training and bool(op.attn_prob or op.out_prob)


def _dropped(op: ops.MultiHeadAttn, x: Any, chance: float) -> Any:
    return apply(ops.Dropout(chance, op.seed, op.handle), x) if op.training and chance else x


def _projections(op: ops.MultiHeadAttn, weights: Any) -> list[tuple[Any, Any]]:
    """The matrix and the bias for the queries, the keys, the values and the output. Either may be None."""
    rows = op.embeding_size, op.k_size, op.v_size, op.vproj_size or op.v_size * op.num_heads
    columns = op.qproj_size, op.kproj_size, op.vproj_size, op.oproj_size
    sizes = [m * n for m, n in zip(rows, columns, strict=True)]
    sizes += [n * has for n, has in zip(columns, (op.qbias, op.kbias, op.vbias, op.obias), strict=True)]
    weights, ends = shaped(np.ravel(weights), "the weights", sum(sizes)), np.cumsum(sizes).tolist()
    parts: list[Any] = [
        weights[end - size : end] if size else None for end, size in zip(ends, sizes, strict=True)
    ]
    return [
        (None if w is None else w.reshape(m, -1), b)
        for w, b, m in zip(parts[:4], parts[4:], rows, strict=True)
    ]


def _projected(x: Any, matrix: Any, bias: Any) -> Any:
    return x if matrix is None else x @ matrix if bias is None else x @ matrix + bias


def _in_heads(x: Any, count: int) -> Any:
    """As (N, heads, length, features)."""
    batch, length, features = x.shape
    x = checked(x, features % count == 0, f"a projection's size must be a multiple of the {count} heads")
    return x.reshape(batch, length, count, features // count).swapaxes(1, 2)


def _mask_for(op: ops.MultiHeadAttn, scores: Any, length: Any, mask: Any) -> Any:
    """What to add to the scores. `length` counts the keys that were given."""
    batch, heads, queries, keys = scores.shape
    if mask is None:
        is_later = (counting(keys) > counting(queries)[:, None]) & (counting(keys) < length)
        return np.where(is_later, np.array(-np.inf, scores.dtype), 0)
    if mask.ndim == 3:
        mask = shaped(mask, "the mask", batch * heads, queries, length).reshape(batch, heads, queries, length)
    else:
        mask = shaped(mask, "the mask", queries, length)
    return np.concatenate([mask, zeros((*mask.shape[:-1], keys - length), mask.dtype)], -1)


@compound(ops.MultiHeadAttn, inputs=_count_inputs, outputs=4, floats=EVERY, effects=_draws)
def attention(
    op: ops.MultiHeadAttn, queries: Any, keys: Any, values: Any, weights: Any, *rest: Any
) -> list[Any]:
    kind = only(op, "attn_mask_type", "NO_MASK", "DEFAULT_MASK", "USER_DEFINED_MASK")
    if op.input_order:
        raise ValueError(
            f"input_order must be 0, for the axes (batch, length, features), not {op.input_order}"
        )
    if kind != "DEFAULT_MASK" and _has_mask(op) != (kind == "USER_DEFINED_MASK"):
        raise ValueError(f"attn_mask_type {kind} does not go with {op.tensor_combination_type.name}")
    mask, further = (rest[0], rest[1:]) if _has_mask(op) else (None, rest)
    batch, count, _ = (queries := shaped(queries, "the queries", None, None, op.embeding_size)).shape
    length = (keys := shaped(keys, "the keys", batch, None, op.k_size)).shape[1]
    given, projections = (
        (queries, keys, shaped(values, "the values", batch, length, op.v_size)),
        _projections(op, weights),
    )
    parts: list[Any] = []
    for x, (matrix, bias), last in zip(given, projections, (None, *(further or (None, None))), strict=False):
        x = _projected(x, matrix, bias)
        row = batch, 1, x.shape[2]
        if last is not None:
            x = np.concatenate([x, np.broadcast_to(shaped(last, "bias_k and bias_v", 1, 1, row[2]), row)], 1)
        if op.add_zero_attn and parts:
            x = np.concatenate([x, zeros(row, x.dtype)], 1)
        # Without a projection, each head sees all of the features.
        parts.append(_in_heads(x, 1 if matrix is None else op.num_heads))
    q, k, v = parts
    scores = q @ k.mT * op.sm_scaler
    scores = np.broadcast_to(scores, (batch, op.num_heads, *scores.shape[2:]))
    shares = apply(
        ops.Softmax(), scores if kind == "NO_MASK" else scores + _mask_for(op, scores, length, mask)
    )
    mixed = (
        (_dropped(op, shares, op.attn_prob) @ v)
        .swapaxes(1, 2)
        .reshape(batch, count, op.num_heads * v.shape[3])
    )
    y = _dropped(op, _projected(mixed, *projections[3]), op.out_prob)
    y = shaped(y, "with reslink, the output", *queries.shape) + queries if op.reslink else y
    shares = shares.reshape(batch * op.num_heads, *shares.shape[2:])
    return [y, shares if op.need_weights else np.zeros(0, y.dtype), *[np.zeros(0, np.uint8)] * 2]
