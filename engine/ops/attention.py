"""Attention and rotary embeddings, composed of simpler operators."""

import math
from functools import partial

import numpy as np

from onnxscope.engine.ops.common import InvalidNodeError
from onnxscope.engine.ops.composing import as_type, as_wide, join_heads, part, plus, reshape, scaled, split_heads
from onnxscope.engine.ops.context import Composer, Operand
from onnxscope.engine.ops.operators import NodeShapes, per_element
from onnxscope.engine.ops.registry import op
from onnxscope.engine.records.operators import Kind


def past_length(node: NodeShapes, index: int) -> int:
    """The number of positions in the KV cache that is input `index`, or 0 without one."""
    has_cache = len(node.inputs) > index and node.inputs[index]
    return node.inputs[index][-2] if has_cache else 0


def attention_flops(node: NodeShapes, past_key_index: int) -> int:
    """The FLOPs of Q·K and of weights·V, for a node whose first two inputs are Q and K."""
    keys = node.inputs[1][-2] + past_length(node, past_key_index)
    return 2 * (math.prod(node.inputs[0]) + node.output_size) * keys


def attention_scores(g: Composer, q: Operand, k: Operand, scale: float | None) -> Operand:
    """Q·Kᵀ × scale, in float32 at least, where it cannot overflow. Query heads share key heads in groups."""
    batch, heads, length, size = q.shape
    grouped = reshape(g, as_wide(g, q), batch, k.shape[1], heads // k.shape[1] * length, size)
    keys = g.apply("Transpose", as_wide(g, k), perm=[0, 1, 3, 2])
    scores = g.apply("MatMul", scaled(g, grouped, scale or 1 / math.sqrt(size)), keys)
    return reshape(g, scores, batch, heads, length, k.shape[2])


def weighted_values(g: Composer, weights: Operand, v: Operand) -> Operand:
    """weights·V, where query heads share value heads in groups."""
    batch, heads, length, total = weights.shape
    grouped = reshape(g, weights, batch, v.shape[1], heads // v.shape[1] * length, total)
    return reshape(g, g.apply("MatMul", grouped, as_type(g, v, weights.dtype)), batch, heads, length, v.shape[3])


@op("Attention", kind=Kind.ATTENTION, cost=partial(attention_flops, past_key_index=4), since=23, composite=True)
def attention(
    q: Operand,
    k: Operand,
    v: Operand,
    mask: Operand = None,
    past_key: Operand = None,
    past_value: Operand = None,
    key_lengths: Operand = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int | None = None,
    left_window_size: int = -1,
    right_window_size: int = -1,
    context: Composer,
) -> tuple[Operand, ...]:
    g = context
    is_packed = len(q.shape) == 3
    if is_packed:
        q = split_heads(g, q, q_num_heads)
        k = split_heads(g, k, kv_num_heads)
        v = split_heads(g, v, kv_num_heads)
    past = 0
    if past_key is not None:
        past = past_key.shape[2]
        k = g.apply("Concat", past_key, k, axis=2)
        v = g.apply("Concat", past_value, v, axis=2)

    raw = attention_scores(g, q, k, scale)
    capped = raw
    if softcap:
        capped = scaled(g, g.apply("Tanh", scaled(g, raw, 1 / softcap)), softcap)
    visible = _visible(g, raw, past, key_lengths, left_window_size, 0 if is_causal else right_window_size)
    biased = capped
    for each in (mask, *visible):
        if each is not None:
            biased = _masked(g, biased, each)
    weights = g.apply("Softmax", biased)
    if biased is not capped:
        # A query that sees no key gets zeros, not NaN.
        sees_nothing = g.apply("IsInf", g.apply("ReduceMax", biased, np.array([-1])), detect_positive=0)
        weights = g.apply("Where", sees_nothing, np.zeros((), weights.dtype), weights)

    result = as_type(g, weighted_values(g, weights, v), q.dtype)
    if is_packed:
        result = join_heads(g, result)
    if g.output_count < 4:
        return result, k, v
    stages = (raw, capped, biased, weights)
    if qk_matmul_output_mode not in range(len(stages)):
        raise InvalidNodeError("qk_matmul_output_mode must be 0, 1, 2 or 3")
    return result, k, v, as_type(g, stages[qk_matmul_output_mode], q.dtype)


def _visible(g: Composer, scores: Operand, past: int, key_lengths: Operand, left: int, right: int) -> list[Operand]:
    """Boolean masks for the padding and for the window around each query."""
    queries, keys = scores.shape[2:]
    columns = np.arange(keys, dtype=np.int32)
    masks = []
    positions: Operand = np.arange(queries, dtype=np.int32)[:, None] + np.int32(past)
    if key_lengths is not None:
        lengths = reshape(g, as_type(g, key_lengths, columns.dtype), -1, 1, 1, 1)
        masks.append(g.apply("Less", columns, lengths))
        positions = g.apply("Add", positions - np.int32(queries), lengths)
    if right >= 0:
        masks.append(g.apply("LessOrEqual", columns - np.int32(right), positions))
    if left >= 0:
        masks.append(g.apply("GreaterOrEqual", columns + np.int32(left), positions))
    return masks


def _masked(g: Composer, scores: Operand, mask: Operand) -> Operand:
    """The scores under a boolean or an additive mask. Keys beyond the end of the mask are hidden."""
    is_boolean = mask.dtype == np.bool_
    missing = scores.shape[-1] - mask.shape[-1] if mask.shape else 0
    if missing > 0:
        fill = np.array(False if is_boolean else -np.inf, mask.dtype)
        mask = g.apply("Pad", mask, np.array([0, missing]), fill, np.array([-1]))
    if is_boolean:
        return g.apply("Where", mask, scores, np.array(-np.inf, scores.dtype))
    return plus(g, scores, mask)


@op("RotaryEmbedding", kind=Kind.ELEMENTWISE, cost=per_element(3), since=23, composite=True)
def rotary_embedding(
    x: Operand,
    cos: Operand,
    sin: Operand,
    positions: Operand = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    context: Composer,
) -> Operand:
    g = context
    is_packed = len(x.shape) == 3
    heads = reshape(g, x, *x.shape[:2], num_heads, x.shape[2] // num_heads) if is_packed else x
    size = heads.shape[3]
    rotated = rotary_embedding_dim or size
    half = rotated // 2

    def per_head(cache: Operand) -> Operand:
        rows = cache if positions is None else g.apply("Gather", cache, positions)
        return g.apply("Unsqueeze", part(g, rows, 2, 0, half), np.array([2 if is_packed else 1]))

    cos = per_head(cos)
    sin = per_head(sin)
    if interleaved:
        first = part(g, heads, 3, 0, rotated, step=2)
        second = part(g, heads, 3, 1, rotated, step=2)
    else:
        first = part(g, heads, 3, 0, half)
        second = part(g, heads, 3, half, rotated)
    parts = [
        g.apply("Sub", g.apply("Mul", cos, first), g.apply("Mul", sin, second)),
        g.apply("Add", g.apply("Mul", sin, first), g.apply("Mul", cos, second)),
    ]
    if interleaved:
        pairs = g.apply("Concat", *(reshape(g, each, *each.shape, 1) for each in parts), axis=4)
        parts = [reshape(g, pairs, *heads.shape[:3], rotated)]
    if rotated < size:
        parts.append(part(g, heads, 3, rotated, size))
    return reshape(g, g.apply("Concat", *parts, axis=3), *x.shape)
