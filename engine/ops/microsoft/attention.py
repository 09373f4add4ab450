"""Attention in ONNX Runtime's forms, and its rotary embedding."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from onnxscope.engine.ops.attention import attention_flops, attention_scores, past_length, weighted_values
from onnxscope.engine.ops.common import InvalidNodeError
from onnxscope.engine.ops.composing import as_type, join_heads, part, plus, reshape, split_heads, value_of
from onnxscope.engine.ops.context import Composer, Operand
from onnxscope.engine.ops.microsoft.quantized import matmul_integer_to_float
from onnxscope.engine.ops.operators import NodeShapes, Trait, per_element
from onnxscope.engine.ops.registry import microsoft_composite
from onnxscope.engine.records.operators import Kind

_SELF_ATTENTION_ATTRIBUTES = frozenset(
    {"num_heads", "scale", "mask_filter_value", "qkv_hidden_sizes", "unidirectional", "rotary_embedding_dim"}
)
_SELF_ATTENTION_DEFAULTS = {"do_rotary": 0, "past_present_share_buffer": 0}
_GROUP_QUERY_DEFAULTS = {
    "qk_output": 0,
    "k_quant_type": "NONE",
    "v_quant_type": "NONE",
    "kv_cache_bit_width": 0,
}


def _self_attention_flops(node: NodeShapes, past_index: int) -> int:
    """The FLOPs of the projection to Q, K and V, and of the attention itself."""
    batch, length, depth = node.inputs[0]
    projected_width = node.inputs[1][1]
    value_width = node.outputs[0][-1]
    query_width = (projected_width - value_width) // 2
    keys = length + past_length(node, past_index)
    return 2 * batch * length * (depth * projected_width + (query_width + value_width) * keys)


def _group_query_attention_flops(node: NodeShapes) -> int:
    # Its second result is the KV cache. One of a fixed capacity holds only as many keys as the total length says.
    capacity = node.outputs[1][2] if len(node.outputs) > 1 else node.outputs[0][1]
    keys = min(capacity, node.integer_input(6) or capacity)
    return 4 * node.output_size * keys


@microsoft_composite(
    "Attention",
    kind=Kind.ATTENTION,
    cost=partial(_self_attention_flops, past_index=4),
    also=_SELF_ATTENTION_ATTRIBUTES,
    only_default=_SELF_ATTENTION_DEFAULTS,
)
def attention(
    x: Operand,
    weights: Operand,
    bias: Operand = None,
    mask: Operand = None,
    past: Operand = None,
    attention_bias: Operand = None,
    shared_buffer_length: Operand = None,  # only past_present_share_buffer reads it
    *,
    context: Composer,
    **options: Any,
) -> tuple[Operand, ...]:
    projected = plus(context, context.apply("MatMul", x, weights), bias)
    return _self_attention(context, projected, mask, past, attention_bias, **options)


@microsoft_composite(
    "QAttention",
    kind=Kind.ATTENTION,
    cost=partial(_self_attention_flops, past_index=8),
    traits=Trait.QUANTIZED,
    also=_SELF_ATTENTION_ATTRIBUTES,
    only_default=_SELF_ATTENTION_DEFAULTS,
)
def quantized_attention(
    x: Operand,
    weights: Operand,
    bias: Operand,
    x_scale: Operand,
    weight_scale: Operand,
    mask: Operand = None,
    x_zero: Operand = None,
    weight_zero: Operand = None,
    past: Operand = None,
    *,
    context: Composer,
    **options: Any,
) -> tuple[Operand, ...]:
    projected = matmul_integer_to_float(x, weights, x_scale, weight_scale, x_zero, weight_zero, bias, context=context)
    return _self_attention(context, projected, mask, past, None, **options)


def _self_attention(
    g: Composer,
    projected: Operand,
    mask: Operand,
    past: Operand,
    attention_bias: Operand,
    *,
    num_heads: int,
    scale: float | None = None,
    mask_filter_value: float = -10000.0,
    qkv_hidden_sizes: Sequence[int] = (),
    unidirectional: int = 0,
    rotary_embedding_dim: int = 0,  # only do_rotary reads it
) -> tuple[Operand, ...]:
    """Attention on a tensor that holds Q, K and V side by side, and the present KV cache if the node has one."""
    q_width, k_width, v_width = qkv_hidden_sizes or [projected.shape[2] // 3] * 3
    v_start = q_width + k_width
    q = split_heads(g, part(g, projected, 2, 0, q_width), num_heads)
    k = split_heads(g, part(g, projected, 2, q_width, v_start), num_heads)
    v = split_heads(g, part(g, projected, 2, v_start, v_start + v_width), num_heads)
    if past is not None:
        # The KV cache is one tensor, with the keys first.
        k = g.apply("Concat", g.apply("Gather", past, np.array(0)), k, axis=2)
        v = g.apply("Concat", g.apply("Gather", past, np.array(1)), v, axis=2)

    first_query = k.shape[2] - q.shape[2] if unidirectional else None
    result = _attend(g, (q, k, v), mask, attention_bias, scale, mask_filter_value, first_query)
    if g.output_count == 1:
        return (result,)
    present = g.apply("Concat", reshape(g, k, 1, *k.shape), reshape(g, v, 1, *v.shape), axis=0)
    return result, present


@microsoft_composite("MultiHeadAttention", kind=Kind.ATTENTION, cost=partial(attention_flops, past_key_index=6))
def multi_head_attention(
    q: Operand,
    k: Operand = None,
    v: Operand = None,
    bias: Operand = None,
    mask: Operand = None,
    attention_bias: Operand = None,
    past_key: Operand = None,
    past_value: Operand = None,
    *others: Operand,
    num_heads: int,
    scale: float | None = None,
    mask_filter_value: float = -10000.0,
    unidirectional: int = 0,
    context: Composer,
) -> tuple[Operand, ...]:
    if v is None or any(each is not None for each in others):
        raise NotImplementedError("packed inputs and shared KV cache buffers are not supported")
    g = context
    width = q.shape[2]

    def as_heads(x: Operand, first_bias: int) -> Operand:
        # Keys and values that come split into heads have their bias already.
        if len(x.shape) == 4:
            return x
        own_bias = None if bias is None else part(g, bias, 0, first_bias, first_bias + x.shape[2])
        return split_heads(g, plus(g, x, own_bias), num_heads)

    q = as_heads(q, 0)
    k = as_heads(k, width)
    v = as_heads(v, 2 * width)
    cache_length = 0
    if past_key is not None:
        cache_length = past_key.shape[2]
        k = g.apply("Concat", past_key, k, axis=2)
        v = g.apply("Concat", past_value, v, axis=2)
    # The queries start where the new keys do, however many of those there are.
    first_query = cache_length if unidirectional else None
    return _attend(g, (q, k, v), mask, attention_bias, scale, mask_filter_value, first_query), k, v


def _attend(
    g: Composer,
    heads: Sequence[Operand],
    mask: Operand,
    bias: Operand,
    scale: float | None,
    penalty: float,
    first_query: int | None,
) -> Operand:
    """Attention on Q, K and V that are split into heads. A masked score gets `penalty` added.

    It is causal if there is a `first_query`, which is that query's position among the keys.
    """
    q, k, v = heads
    scores = plus(g, attention_scores(g, q, k, scale), bias)
    queries, keys = scores.shape[2:]
    if mask is not None:
        kept = _kept_keys(g, mask, q.shape[0], queries, keys)
        penalties = g.apply("Where", kept, np.zeros((), scores.dtype), np.array(penalty, scores.dtype))
        scores = plus(g, scores, penalties)
    if first_query is not None:
        earlier = np.tri(queries, keys, first_query, bool)
        earlier[-1:] = True  # ONNX Runtime hides no key from the last query.
        scores = g.apply("Where", earlier, scores, np.array(np.finfo(scores.dtype).min))
    result = weighted_values(g, g.apply("Softmax", scores), v)
    return join_heads(g, as_type(g, result, q.dtype))


def _kept_keys(g: Composer, mask: Operand, batch: int, queries: int, keys: int) -> Operand:
    """Which keys count. The mask holds either ones and zeros, or each sequence's end and then perhaps its start."""
    if len(mask.shape) in (2, 3):
        rows = queries if len(mask.shape) == 3 else 1
        return g.apply("Greater", reshape(g, mask, mask.shape[0], 1, rows, -1), np.zeros((), mask.dtype))
    # The longest form follows the ends with offsets, which only packed batches need.
    if mask.shape not in ((batch,), (2 * batch,), (3 * batch + 2,)):
        raise NotImplementedError(f"a mask of shape {list(mask.shape)} is not supported")
    bounds = reshape(g, mask, -1, 1, 1, 1)
    columns = np.arange(keys, dtype=mask.dtype)
    kept = g.apply("Less", columns, part(g, bounds, 0, 0, batch))
    if mask.shape != (2 * batch,):
        return kept
    return g.apply("And", kept, g.apply("GreaterOrEqual", columns, part(g, bounds, 0, batch, 2 * batch)))


@microsoft_composite(
    "GroupQueryAttention", kind=Kind.ATTENTION, cost=_group_query_attention_flops, only_default=_GROUP_QUERY_DEFAULTS
)
def group_query_attention(
    q: Operand,
    k: Operand,
    v: Operand,
    past_key: Operand,
    past_value: Operand,
    last_positions: Operand,
    total_length: Operand,
    cos: Operand = None,
    sin: Operand = None,
    rotary_positions: Operand = None,
    bias: Operand = None,
    sinks: Operand = None,
    key_scale: Operand = None,
    value_scale: Operand = None,
    q_norm: Operand = None,
    k_norm: Operand = None,
    query_lengths: Operand = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float | None = None,
    softcap: float = 0.0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = -1,
    causal: int = 1,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float | None = None,
    k_norm_epsilon: float | None = None,
    sliding_window_cache: int = 0,
    context: Composer,
) -> tuple[Operand, ...]:
    if any(each is not None for each in (key_scale, value_scale, query_lengths)):
        raise NotImplementedError("quantized KV caches and query_seqlens are not supported")
    if not causal and local_window_size >= 0:
        raise NotImplementedError("a local window is supported only where attention is causal")
    g = context
    batch, length, _ = q.shape
    if k is None:
        packed = split_heads(g, q, num_heads + 2 * kv_num_heads)
        v_start = num_heads + kv_num_heads
        q = part(g, packed, 1, 0, num_heads)
        k = part(g, packed, 1, num_heads, v_start)
        v = part(g, packed, 1, v_start, packed.shape[1])
    else:
        q = split_heads(g, q, num_heads)
        k = split_heads(g, k, kv_num_heads)
        v = split_heads(g, v, kv_num_heads)
    if k.shape[2] != length:
        raise NotImplementedError("keys of another length than the queries are not supported")
    if q_norm is not None:
        q = g.apply("RMSNormalization", q, q_norm, epsilon=q_norm_epsilon or qk_norm_epsilon)
    if k_norm is not None:
        k = g.apply("RMSNormalization", k, k_norm, epsilon=k_norm_epsilon or qk_norm_epsilon)

    ends = plus(g, reshape(g, last_positions, batch, 1, 1, 1), np.array(1))
    # A first prompt is padded at its end. Later tokens follow their own sequence's past.
    if sliding_window_cache:
        check_windowed_cache(past_key, local_window_size, bias)
        # The total length is not read where it need not be, so that one plan serves every step.
        is_first_prompt = rotary_positions is not None and value_of(g, total_length) == length
        starts = g.apply("Max", plus(g, ends, np.array(-length)), np.zeros((), ends.dtype))
        staged_rows = past_key.shape[2] + length
    else:
        total = value_of(g, total_length)
        is_first_prompt = total == length
        starts = np.zeros(ends.shape, np.int32) if is_first_prompt else plus(g, ends, np.array(-length))
        staged_rows = max(total, 0 if past_key is None else past_key.shape[2])
    positions = g.apply("Add", starts, np.arange(length, dtype=np.int32)[:, None])
    if do_rotary:
        if rotary_positions is None:
            angles = reshape(g, positions, batch, length)
        elif is_first_prompt:  # Every sequence counts on from the very first position.
            angles = part(g, reshape(g, rotary_positions, -1), 0, 0, 1)
        else:
            angles = rotary_positions
        options = {"interleaved": rotary_interleaved, "rotary_embedding_dim": 2 * cos.shape[1], "context": g}
        q = rotary_embedding(q, angles, cos, sin, **options)
        k = rotary_embedding(k, angles, cos, sin, **options)

    presents = None
    if sliding_window_cache:
        # From here on, positions count from the past's first row.
        capacity = past_key.shape[2]
        before = _evicted(g, starts, capacity, local_window_size)
        after = _evicted(g, ends, capacity, local_window_size)
        starts, ends, positions, after = (g.apply("Sub", x, before) for x in (starts, ends, positions, after))
        kept = plus(g, after, np.arange(capacity, dtype=np.int32))
        presents = _appended(g, past_key, k, starts, kept), _appended(g, past_value, v, starts, kept)
    columns = np.arange(staged_rows, dtype=np.int32)
    k = _appended(g, past_key, k, starts, columns)
    v = _appended(g, past_value, v, starts, columns)
    visible = g.apply("Less", columns, ends)
    if causal:
        visible = g.apply("And", visible, g.apply("LessOrEqual", columns, positions))
    if local_window_size >= 0:
        visible = g.apply("And", visible, g.apply("Greater", columns + np.int32(local_window_size), positions))
    if bias is not None:
        bias = g.apply("Pad", bias, np.array([0, len(columns) - bias.shape[3]]), None, np.array([3]))
        visible = g.apply("Where", visible, bias, np.array(-np.inf, bias.dtype))
    if sinks is None and smooth_softmax == 1:
        sinks = np.zeros(num_heads, q.dtype)
    attended = (k, v, visible) if sinks is None else _with_sinks(g, q, k, v, visible, sinks)
    return join_heads(g, g.apply("Attention", q, *attended, scale=scale, softcap=softcap)), *(presents or (k, v))


def check_windowed_cache(past: Operand, window: int, bias: Operand) -> None:
    """Refuses a node with `sliding_window_cache` whose cache cannot hold its window."""
    if window < 1:
        raise InvalidNodeError("sliding_window_cache needs a local_window_size")
    if past is None or past.shape[2] < window:
        raise InvalidNodeError(f"with sliding_window_cache, its past must have at least the window's {window} rows")
    if bias is not None:
        raise NotImplementedError("an attention bias is not supported with sliding_window_cache")


def _evicted(g: Composer, tokens: Operand, capacity: int, window: int) -> Operand:
    """How many of so many tokens have left a windowed cache. When it is full, it drops all that no window will need."""
    stride = np.array(capacity - window + 1, np.int32)
    rounded_up = g.apply("Max", plus(g, tokens, np.array(stride - 1 - capacity)), np.zeros((), np.int32))
    return g.apply("Mul", g.apply("Div", rounded_up, stride), stride)


def _with_sinks(g: Composer, q: Operand, k: Operand, v: Operand, mask: Operand, sinks: Operand) -> tuple[Operand, ...]:
    """K, V and the mask with one more position, whose value is zero and whose score is its head's sink."""
    if mask.dtype == np.bool_:
        mask = g.apply("Where", mask, np.zeros((), q.dtype), np.array(-np.inf, q.dtype))
    rows = q.shape[:3]
    mask = g.apply("Expand", mask, np.array([*rows, k.shape[2]]))
    scores = g.apply("Expand", reshape(g, as_type(g, sinks, mask.dtype), -1, 1, 1), np.array([*rows, 1]))
    zeros = np.zeros((*k.shape[:2], 1, k.shape[3]), k.dtype)
    return (
        g.apply("Concat", k, zeros, axis=2),
        g.apply("Concat", v, zeros, axis=2),
        g.apply("Concat", mask, scores, axis=3),
    )


def _appended(g: Composer, past: Operand, new: Operand, starts: Operand, columns: Operand) -> Operand:
    """The rows `columns` of a KV cache: each sequence's past up to its start, then its new rows, then zeros."""
    batch, heads, length, size = new.shape
    parts = [new, np.zeros((batch, heads, 1, size), new.dtype)]
    if past is not None:
        parts.insert(0, past)
    rows = g.apply("Concat", *parts, axis=2)
    count = rows.shape[2]
    zero_row = count - 1
    first_new_row = zero_row - length

    # Each position of the result picks one of those rows.
    new_rows = g.apply("Sub", columns, plus(g, starts, np.array(-first_new_row)))
    new_or_zero_rows = g.apply("Min", new_rows, np.array(zero_row, np.int32))
    chosen = g.apply("Where", g.apply("Less", columns, starts), columns, new_or_zero_rows)
    head_offsets = np.arange(batch * heads, dtype=np.int32).reshape(batch, heads, 1) * np.int32(count)
    indices = g.apply("Add", head_offsets, reshape(g, chosen, batch, 1, columns.shape[-1]))
    return g.apply("Gather", reshape(g, rows, batch * heads * count, size), indices)


@microsoft_composite(
    "RotaryEmbedding", kind=Kind.ELEMENTWISE, cost=per_element(3), only_default={"scale": 1.0, "is_packed_batching": 0}
)
def rotary_embedding(
    x: Operand,
    positions: Operand,
    cos: Operand,
    sin: Operand,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    context: Composer,
) -> Operand:
    if len(positions.shape) < 2:  # Only the first position is given.
        positions = plus(context, np.arange(x.shape[-2], dtype=np.int32)[None], positions)
    options = {"interleaved": interleaved, "rotary_embedding_dim": rotary_embedding_dim}
    heads = num_heads or x.shape[-1] // (2 * cos.shape[1])
    return context.apply("RotaryEmbedding", x, cos, sin, positions, num_heads=heads, **options)
