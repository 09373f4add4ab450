"""The fused attention node and ONNX's Attention: as flash attention, or as two GEMMs around a softmax."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onnxscope.engine.gpu.builder import Builder, Parameter, kernel, same_type
from onnxscope.engine.gpu.kernels.attention_problem import Attention, Masking, Matrices, transposed_result
from onnxscope.engine.gpu.kernels.epilogue import Epilogue
from onnxscope.engine.gpu.kernels.flash_attention import blockings, flash_attention
from onnxscope.engine.gpu.kernels.gemm import Gemm, multiply
from onnxscope.engine.gpu.kernels.rows import dispatch_rows
from onnxscope.engine.gpu.tensors import FLOAT32, Tensor, merge_axes
from onnxscope.engine.graph.values import ENGINE_DOMAIN, DType
from onnxscope.engine.ops.attention import attention as composed_attention
from onnxscope.engine.ops.common import InvalidNodeError
from onnxscope.engine.ops.composing import split_heads

_GEMMS = "GEMMs"
# With so few queries, as in decoding, a block of flash attention would be mostly idle, and the scores are few anyway.
_MAX_QUERIES_FOR_GEMMS = 8
# Where flash attention compiles slowly, the GEMMs are the default while one tensor of scores is no larger than this.
_MAX_SHORT_SCORE_BYTES = 4 * 2**20


@kernel("FusedAttention", domain=ENGINE_DOMAIN)
def fused_attention(
    k: Builder,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    mask: Tensor | None = None,
    *,
    scale: float,
    q_perm: list[int],
    k_perm: list[int],
    v_perm: list[int],
    perm: list[int],
    masking: str = "add",
    fill: float = 0.0,
    nan_to_zero: int = 0,
) -> Tensor:
    """softmax(scale · Q·K + mask) · V, where each operand and the result is transposed by its `perm`."""
    k.require_float(queries)
    same_type(queries, keys, values)
    masks = Masking(
        mask=None if mask is None else Matrices.of(_with_rank(mask, len(perm))),
        mode=masking,
        fill=fill,
        zeroed_rows="all" if nan_to_zero else "none",
    )
    operands = Matrices.of(queries, q_perm), Matrices.of(keys, k_perm), Matrices.of(values, v_perm)
    return attend(k, Attention(*operands, perm, scale, masks))


@kernel("Attention", since=23)
def standard_attention(
    k: Builder,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    key_lengths: Tensor | None = None,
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
) -> tuple[Tensor | None, ...]:
    """Query heads that share a key head form an axis of their own, along which K and V broadcast."""
    k.require_float(queries, keys, values)
    if k.wants_output(3) or not queries.size or (mask is not None and not mask.size):
        # The scores are a result of the node, or there is nothing to attend with.
        operands = queries, keys, values, mask, past_key, past_value, key_lengths
        return composed_attention(*operands, context=k, **k.call.attributes)
    is_packed = queries.ndim == 3
    heads, key_heads = (q_num_heads, kv_num_heads) if is_packed else (queries.shape[1], keys.shape[1])
    if key_heads < 1 or heads < 1 or heads % key_heads:
        raise InvalidNodeError(f"{heads} query heads cannot share {key_heads} key heads")
    if is_packed and (past_key is not None or k.wants_output(1) or k.wants_output(2)):
        keys = split_heads(k, keys, key_heads)
        values = split_heads(k, values, key_heads)
    past = 0
    if past_key is not None:
        past = past_key.shape[2]
        keys = k.apply("Concat", past_key, keys, axis=2)
        values = k.apply("Concat", past_value, values, axis=2)

    q = grouped_heads(queries, heads, key_heads)
    masking = Masking(
        softcap, first_position=past, before=left_window_size, after=0 if is_causal else right_window_size
    )
    if mask is not None:
        masking = with_mask(k, masking, mask, key_heads)
    if key_lengths is not None:
        lengths = Matrices.of(key_lengths.view(key_lengths.size, 1, 1, 1, 1))
        masking = replace(masking, lengths=lengths, first_position=past - q.shape[-2])
    if mask is not None or key_lengths is not None or max(masking.before, masking.after) >= 0:
        masking = replace(masking, zeroed_rows="empty")
    attention = Attention(
        q,
        grouped_heads(keys, key_heads, key_heads).transposed(),
        grouped_heads(values, key_heads, key_heads),
        order=[0, 3, 1, 2, 4] if is_packed else [0, 1, 2, 3, 4],
        scale=scale or 1 / math.sqrt(q.shape[-1]),
        masking=masking,
    )
    result = attend(k, attention)
    batch = result.shape[0]
    if is_packed:
        return result.view(batch, attention.queries, heads * attention.width), keys, values, None
    return result.view(batch, heads, attention.queries, attention.width), keys, values, None


def _with_rank(x: Tensor, rank: int) -> Tensor:
    return x.view(*[1] * (rank - x.ndim), *x.shape)


def grouped_heads(x: Tensor, heads: int, groups: int) -> Matrices:
    """Sees [batch, heads, length, size] or [batch, length, heads × size] as [batch, groups, members, length, size]."""
    if x.ndim == 3:
        batch, length, hidden = x.shape
        return Matrices.of(x.view(batch, length, groups, heads // groups, hidden // heads), [0, 2, 3, 1, 4])
    return Matrices.of(x.view(x.shape[0], groups, heads // groups, *x.shape[2:]))


def with_mask(k: Builder, masking: Masking, mask: Tensor, key_heads: int) -> Masking:
    """Adds a boolean or an additive mask of Attention. Keys beyond its end are hidden."""
    k.computed_type(mask.dtype)
    if mask.ndim:
        masking = replace(masking, key_limit=mask.shape[-1])
    mask = _with_rank(mask, 4)
    heads = mask.shape[1]
    grouped = grouped_heads(mask, heads, min(heads, key_heads))
    return replace(masking, mask=grouped, mode="keep" if mask.dtype == np.bool_ else "add", fill=-math.inf)


def attend(k: Builder, attention: Attention, avoids_split_sums: bool = False) -> Tensor:
    """Runs an attention in the variant that suits its sizes and the device.

    With `avoids_split_sums`, a card takes flash attention even for few queries, whose GEMMs would need split-K.
    """
    flash = blockings(k, attention) if attention.flops and attention.depth and attention.width else {}
    score_bytes = math.prod(attention.score_shape) * FLOAT32.itemsize
    # On a CPU, only the variant that works in registers is faster than the GEMMs.
    flash_is_slow = k.capabilities.software and (k.capabilities.quirks.loads_lane_by_lane or "registers" not in flash)
    is_short = score_bytes <= _MAX_SHORT_SCORE_BYTES
    has_few_queries = attention.queries <= _MAX_QUERIES_FOR_GEMMS
    if avoids_split_sums and not k.capabilities.software:
        has_few_queries = False
    if flash and score_bytes > k.capabilities.binding_bytes:
        usable = [*flash]
    elif (flash_is_slow and is_short) or has_few_queries:
        usable = [_GEMMS, *flash]
    else:
        usable = [*flash, _GEMMS]
    sizes = (attention.q.tensor.dtype.name, *attention.score_shape, attention.depth, attention.width)
    variant = k.choose("attention", sizes, usable)
    if variant == _GEMMS:
        return _with_gemms(k, attention)
    return flash_attention(k, attention, flash[variant], variant)


def _with_gemms(k: Builder, attention: Attention) -> Tensor:
    """Stores the scores and the weights. Both GEMMs read and write through strides."""
    *batch, queries, keys = attention.score_shape
    q = attention.q.broadcast((*batch, queries, attention.depth))
    key_columns = attention.k.broadcast((*batch, attention.depth, keys))
    scoring = _strided_gemm(q, key_columns, range(len(q.shape)), FLOAT32)
    scores = multiply(k, scoring, Epilogue("sum * p.factor", parameters={"factor": float(attention.scale)}))
    weights = k.new(scores.shape, FLOAT32)
    parameters, settings = attention.shader_arguments()
    inputs = {"x": scores, **attention.mask_inputs()}
    layout = (math.prod(batch) * queries, keys, 1)
    dispatch_rows(k, "attention_softmax", inputs, {"y": weights}, layout, parameters, sweeps=3, **settings)
    mixing = _strided_gemm(Matrices.of(weights), attention.v, attention.order, attention.q.tensor.dtype)
    return multiply(k, mixing, Epilogue())


def _strided_gemm(a: Matrices, b: Matrices, order: Sequence[int], dtype: DType) -> Gemm:
    """Describes the GEMM a·b over a's batch, whose result is stored transposed by `order`."""
    *batch, m, depth = a.shape
    n = b.shape[-1]
    shape, y_strides = transposed_result((*batch, m, n), order)
    batch_strides = [a.batch_strides(len(batch)), b.batch_strides(len(batch)), y_strides[:-2]]
    sizes, steps = merge_axes(tuple(batch), batch_strides)
    parameters: dict[str, Parameter] = {
        "size": sizes, "a_batch": steps[0], "b_batch": steps[1], "y_batch": steps[2], "b_matrix_stride": 1,
        "a_m_stride": a.strides[-2], "a_k_stride": a.strides[-1],
        "b_k_stride": b.strides[-2], "b_n_stride": b.strides[-1],
        "y_m_stride": y_strides[-2], "y_n_stride": y_strides[-1], "columns_per_batch": 0,
    }  # fmt: skip
    return Gemm(
        template="matmul",
        a=a.tensor,
        b=b.tensor.view(1, 1, b.tensor.size),
        b_transposed=False,
        batches=math.prod(batch),
        m=m,
        k=depth,
        n=n,
        shape=shape,
        column_axis=order.index(len(order) - 1),
        dtype=dtype,
        parameters=parameters,
        settings={"batch_rank": len(sizes)},
        strided=True,
    )
