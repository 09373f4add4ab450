"""GroupQueryAttention: one dispatch prepares the heads and the KV cache, and up to three attend."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from onnxscope.engine.gpu.builder import Builder, NotOnGpu, kernel, same_type
from onnxscope.engine.gpu.kernels.attention import attend, grouped_heads, with_mask
from onnxscope.engine.gpu.kernels.attention_problem import Attention, Masking, Matrices
from onnxscope.engine.gpu.kernels.decode_attention import CacheView, decode_scores, decode_values
from onnxscope.engine.gpu.kernels.group_query_heads import Role, Rotation, Sequences, prepare_heads
from onnxscope.engine.gpu.tensors import INT32, Tensor
from onnxscope.engine.ops.common import InvalidNodeError
from onnxscope.engine.ops.microsoft.attention import check_windowed_cache
from onnxscope.engine.ops.microsoft.attention import group_query_attention as composed_attention
from onnxscope.engine.ops.registry import MICROSOFT_DOMAIN
from onnxscope.engine.records.profile import FallbackCause


@kernel("GroupQueryAttention", domain=MICROSOFT_DOMAIN)
def group_query_attention(
    k: Builder,
    q: Tensor,
    keys: Tensor | None,
    values: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last: Tensor,
    total_length: Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    positions: Tensor | None = None,
    bias: Tensor | None = None,
    sinks: Tensor | None = None,
    key_scale: Tensor | None = None,
    value_scale: Tensor | None = None,
    q_norm: Tensor | None = None,
    k_norm: Tensor | None = None,
    query_lengths: Tensor | None = None,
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
) -> tuple[Any, ...]:
    """A KV cache that lies in a decoder's own buffers grows in place, and `total_length` is then not read."""
    k.require_float(q, keys, values, past_key, past_value, cos, sin, bias, sinks, q_norm, k_norm)
    is_state = past_key is not None and past_key.storage.state is not None
    is_in_place = is_state and not sliding_window_cache
    is_unsupported = any(each is not None for each in (key_scale, value_scale, query_lengths))
    if is_unsupported or (not causal and local_window_size >= 0) or (keys is not None and keys.shape[1] != q.shape[1]):
        raise NotOnGpu(FallbackCause.UNSUPPORTED_ARGUMENT, "its kernel lacks this combination of inputs")

    def composed() -> tuple[Any, ...]:
        operands = (q, keys, values, past_key, past_value, last, total_length, cos, sin, positions, bias, sinks)
        return composed_attention(*operands, None, None, q_norm, k_norm, context=k, **k.call.attributes)

    if not q.size:
        return composed()

    batch, length, _ = q.shape
    sources, size = _sources(q, keys, values, num_heads, kv_num_heads)
    dtype = same_type(q, keys, values, past_key, past_value)
    past = _past_length(past_key, past_value, (batch, kv_num_heads, size))
    total = past if is_state else int(k.value(total_length).item())
    _check_sizes(last, batch, length, total)
    _check_weights(size, num_heads, q_norm, k_norm, sinks)
    if bias is not None and (bias.ndim != 4 or bias.shape[3] < total):
        raise InvalidNodeError(f"its bias must have 4 axes and {total} columns")
    rotation = _rotation(cos, sin, positions, rotary_interleaved, q, size) if do_rotary else None
    sequences = Sequences(last, total == length and not is_state, max(total, past), past, rotation)
    is_decoding = length == 1 and size % 4 == 0
    if sliding_window_cache:
        check_windowed_cache(past_key, local_window_size, bias)
        # The kernels cover what generating does: a first prompt, and then single tokens, in a cache without slack.
        if past != local_window_size or not (is_decoding or sequences.is_first_prompt):
            return composed()
        windowed = replace(sequences, capacity=past, is_windowed=True)
        # A prompt attends to all its own keys, of which the cache then keeps the last.
        sequences = windowed if is_decoding else replace(sequences, capacity=length)

    def present(stored: Tensor | None) -> Tensor:
        if is_in_place and stored is not None:
            return stored
        return k.new((batch, kv_num_heads, sequences.capacity, size), dtype)

    queries = k.new((batch, num_heads, length, size), dtype)
    key_cache = present(past_key)
    value_cache = present(past_value)
    query_role = Role("q", *sources[0], queries, None, q_norm, q_norm_epsilon or qk_norm_epsilon)
    cache_roles = [
        Role("k", *sources[1], key_cache, past_key, k_norm, k_norm_epsilon or qk_norm_epsilon),
        Role("v", *sources[2], value_cache, past_value),
    ]
    prepare_heads(k, query_role, cache_roles[0], cache_roles[1], sequences)
    if sliding_window_cache and not is_decoding:
        shape = (batch, kv_num_heads, past, size)
        cache_roles = [replace(role, result=k.new(shape, dtype), past=None) for role in cache_roles]
        prepare_heads(k, None, cache_roles[0], cache_roles[1], windowed)

    scale = scale or 1 / math.sqrt(size)
    if sinks is None and smooth_softmax == 1:
        sinks = Tensor.of(np.zeros(num_heads, np.float32))
    if is_decoding:
        view = CacheView(key_cache, last, num_heads, local_window_size, None if is_state else total)
        scores = decode_scores(k, queries, view, scale, softcap=softcap, bias=bias)
        result = decode_values(k, scores, replace(view, cache=value_cache), "empty", sinks)
    elif is_in_place:
        raise NotOnGpu(
            FallbackCause.UNSUPPORTED_ARGUMENT, "it takes one token, with heads of a multiple of 4, in place"
        )
    else:
        masking = _masking(sequences, length, bool(causal), local_window_size)
        masking = replace(masking, softcap=softcap)
        if bias is not None:
            masking = with_mask(k, masking, bias, kv_num_heads)
        if sinks is not None:
            masking = replace(masking, sinks=Matrices.of(sinks.view(1, kv_num_heads, num_heads // kv_num_heads, 1, 1)))
        attention = Attention(
            grouped_heads(queries, num_heads, kv_num_heads),
            grouped_heads(key_cache, kv_num_heads, kv_num_heads).transposed(),
            grouped_heads(value_cache, kv_num_heads, kv_num_heads),
            order=[0, 3, 1, 2, 4],
            scale=scale,
            masking=masking,
        )
        result = attend(k, attention, avoids_split_sums=True)
    return result.view(batch, length, num_heads * size), *(role.result for role in cache_roles)


def _masking(sequences: Sequences, length: int, causal: bool, window: int) -> Masking:
    """Hides the keys past each sequence's last, and those outside a query's window."""
    last = sequences.last
    return Masking(
        lengths=Matrices.of(last.view(last.size, 1, 1, 1, 1)),
        uncounted_keys=1,
        lengths_move_queries=not sequences.is_first_prompt,
        first_position=0 if sequences.is_first_prompt else -length,
        key_limit=0 if window == 0 else sequences.capacity,
        before=window - 1,
        after=0 if causal else -1,
        zeroed_rows="empty",
    )


def _sources(
    q: Tensor, keys: Tensor | None, values: Tensor | None, heads: int, key_heads: int
) -> tuple[list[tuple[Tensor, int]], int]:
    """The tensor and the first column of Q, K and V, and the size of a head."""
    if key_heads < 1 or heads < 1 or heads % key_heads:
        raise InvalidNodeError(f"{heads} query heads cannot share {key_heads} key heads")
    batch, length, width = q.shape
    if keys is None or values is None:
        size, rest = divmod(width, heads + 2 * key_heads)
        sources = [(q, 0), (q, heads * size), (q, (heads + key_heads) * size)]
        is_valid = not rest
    else:
        size, rest = divmod(width, heads)
        sources = [(q, 0), (keys, 0), (values, 0)]
        is_valid = not rest and keys.shape == values.shape == (batch, length, key_heads * size)
    if not is_valid:
        raise InvalidNodeError(f"its inputs do not divide into {heads} query heads and {key_heads} key heads")
    return sources, size


def _past_length(past_key: Tensor | None, past_value: Tensor | None, sizes: tuple[int, int, int]) -> int:
    if past_key is None or past_value is None:
        return 0
    batch, heads, size = sizes
    past = past_key.shape[2]
    if not past_key.shape == past_value.shape == (batch, heads, past, size):
        raise InvalidNodeError(f"its KV cache must have the shape [{batch}, {heads}, length, {size}]")
    return past


def _check_sizes(last: Tensor, batch: int, length: int, total: int) -> None:
    if last.dtype != INT32 or last.size != batch:
        raise InvalidNodeError("seqlens_k must have one int32 for each sequence")
    if total < length:
        raise InvalidNodeError(f"the total length {total} is less than the {length} new tokens")


def _check_weights(size: int, heads: int, q_norm: Tensor | None, k_norm: Tensor | None, sinks: Tensor | None) -> None:
    if any(norm is not None and norm.size != size for norm in (q_norm, k_norm)):
        raise InvalidNodeError(f"the norms of Q and K must have {size} weights")
    if sinks is not None and sinks.size != heads:
        raise InvalidNodeError("it must have one sink for each head")


def _rotation(
    cos: Tensor | None, sin: Tensor | None, positions: Tensor | None, interleaved: int, q: Tensor, size: int
) -> Rotation:
    if cos is None or sin is None or cos.shape != sin.shape or cos.ndim != 2 or 2 * cos.shape[1] > size:
        raise InvalidNodeError(f"rotary embedding needs two tables of the same shape, with up to {size // 2} columns")
    if positions is not None and positions.size != 1:
        np.broadcast_shapes(positions.shape, q.shape[:2])  # Raises unless each token has a position.
    return Rotation(cos, sin, positions, bool(interleaved))
