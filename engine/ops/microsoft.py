"""The com.microsoft operators that ONNX Runtime's optimizer and quantizer leave in models."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.attention import attention_scores, weighted_values
from onnxscope.engine.ops.composing import as_type, as_wide, join_heads, part, plus, reshape, scaled, split_heads
from onnxscope.engine.ops.context import Composer, Operand
from onnxscope.engine.ops.registry import MICROSOFT_DOMAIN, op
from onnxscope.engine.ops.windows import WINDOW_ATTRIBUTES

_composite = partial(op, domain=MICROSOFT_DOMAIN, composite=True)


def _activated(g: Composer, x: Operand, activation: str, parameters: Sequence[float | None]) -> Operand:
    if activation == "Clip":
        return g.apply("Clip", x, *(np.array(bound, x.dtype) for bound in parameters))
    names = ("alpha", "gamma") if activation == "Selu" else ("alpha", "beta")
    attributes = {name: value for name, value in zip(names, parameters, strict=False) if value is not None}
    return g.apply(activation, x, **attributes) if activation else x


@_composite("FusedConv", also=WINDOW_ATTRIBUTES | {"group"})
def fused_conv(
    x: Operand,
    w: Operand,
    bias: Operand = None,
    residual: Operand = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    context: Composer,
    **geometry: Any,
) -> Operand:
    result = plus(context, context.apply("Conv", x, w, bias, **geometry), residual)
    return _activated(context, result, activation, activation_params)


@_composite("FusedGemm", also=frozenset({"alpha", "beta", "transA", "transB"}))
def fused_gemm(
    *operands: Operand,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    context: Composer,
    **options: Any,
) -> Operand:
    parameters = (activation_alpha, activation_gamma if activation == "Selu" else activation_beta)
    return _activated(context, context.apply("Gemm", *operands, **options), activation, parameters)


@_composite("FusedMatMul")
def fused_matmul(
    a: Operand,
    b: Operand,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
    context: Composer,
) -> Operand:
    def arranged(x: Operand, transposed: int, batch_moved: int) -> Operand:
        order = list(range(len(x.shape)))
        if batch_moved:
            order = [*order[1:-1], 0, order[-1]]
        if transposed:
            order[-2:] = order[-2:][::-1]
        return context.apply("Transpose", x, perm=order)

    product = context.apply("MatMul", arranged(a, transA, transBatchA), arranged(b, transB, transBatchB))
    return scaled(context, product, alpha)


@_composite("Gelu", "BiasGelu")
def bias_gelu(x: Operand, bias: Operand = None, *, context: Composer) -> Operand:
    return context.apply("Gelu", plus(context, x, bias))


@_composite("FastGelu")
def fast_gelu(x: Operand, bias: Operand = None, *, context: Composer) -> Operand:
    return context.apply("Gelu", plus(context, x, bias), approximate="tanh")


@_composite("QuickGelu")
def quick_gelu(x: Operand, *, alpha: float = 1.702, context: Composer) -> Operand:
    return context.apply("Swish", x, alpha=alpha)


def _skip_outputs(g: Composer, result: Operand, total: Operand, epsilon: float, center: bool) -> tuple[Operand, ...]:
    """The result, the mean, the inverse deviation and the sum, as far as the node has them."""
    if not any(g.wants_output(index) for index in (1, 2)):
        return result, None, None, total
    last, wide = np.array([-1]), as_wide(g, total)
    mean = scaled(g, g.apply("ReduceMean", wide, last), int(center))
    centered = g.apply("Sub", wide, mean)
    variance = g.apply("ReduceMean", g.apply("Mul", centered, centered), last)
    return result, mean, g.apply("Reciprocal", g.apply("Sqrt", plus(g, variance, np.array(epsilon)))), total


@_composite("SkipLayerNormalization")
def skip_layer_normalization(
    x: Operand,
    skip: Operand,
    gamma: Operand,
    beta: Operand = None,
    bias: Operand = None,
    *,
    epsilon: float = 1e-12,
    context: Composer,
) -> tuple[Operand, ...]:
    total = plus(context, plus(context, x, skip), bias)
    result = context.apply("LayerNormalization", total, gamma, beta, epsilon=epsilon)
    return _skip_outputs(context, result, total, epsilon, center=True)


@_composite("SkipSimplifiedLayerNormalization")
def skip_simplified_layer_normalization(
    x: Operand, skip: Operand, gamma: Operand, bias: Operand = None, *, epsilon: float = 1e-12, context: Composer
) -> tuple[Operand, ...]:
    total = plus(context, plus(context, x, skip), bias)
    result = context.apply("RMSNormalization", total, gamma, epsilon=epsilon)
    return _skip_outputs(context, result, total, epsilon, center=False)


@_composite("Attention")
def attention(
    x: Operand,
    weights: Operand,
    bias: Operand = None,
    mask: Operand = None,
    past: Operand = None,
    attention_bias: Operand = None,
    *,
    num_heads: int,
    scale: float | None = None,
    mask_filter_value: float = -10000.0,
    qkv_hidden_sizes: Sequence[int] = (),
    unidirectional: int = 0,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
    context: Composer,
) -> tuple[Operand, ...]:
    if do_rotary or past_present_share_buffer:
        raise NotImplementedError("do_rotary and past_present_share_buffer are not supported")
    g = context
    projected = plus(g, g.apply("MatMul", x, weights), bias)
    bounds = np.cumsum([0, *(qkv_hidden_sizes or [weights.shape[1] // 3] * 3)]).tolist()
    q, k, v = (split_heads(g, part(g, projected, 2, *bounds[at : at + 2]), num_heads) for at in range(3))
    if past is not None:
        k, v = (g.apply("Concat", g.apply("Gather", past, np.array(at)), new, axis=2) for at, new in enumerate((k, v)))

    scores = plus(g, attention_scores(g, q, k, scale), attention_bias)
    queries, keys = scores.shape[2:]
    if mask is not None:
        penalties = (np.array(value, scores.dtype) for value in (0, mask_filter_value))
        scores = plus(g, scores, g.apply("Where", _kept_keys(g, mask, x.shape[0], queries, keys), *penalties))
    if unidirectional:
        earlier = np.tri(queries, keys, keys - queries, bool)
        scores = g.apply("Where", earlier, scores, np.array(np.finfo(scores.dtype).min))
    result = join_heads(g, as_type(g, weighted_values(g, g.apply("Softmax", scores), v), x.dtype))
    if g.output_count == 1:
        return (result,)
    return result, g.apply("Concat", *(reshape(g, each, 1, *each.shape) for each in (k, v)), axis=0)


def _kept_keys(g: Composer, mask: Operand, batch: int, queries: int, keys: int) -> Operand:
    """The mask is either one of ones and zeros, or each sequence's end, then optionally its start."""
    if len(mask.shape) in (2, 3):
        rows = queries if len(mask.shape) == 3 else 1
        return g.apply("Greater", reshape(g, mask, mask.shape[0], 1, rows, -1), np.zeros((), mask.dtype))
    if mask.shape not in ((batch,), (2 * batch,)):
        raise NotImplementedError(f"a mask of shape {list(mask.shape)} is not supported")
    bounds, columns = reshape(g, mask, -1, 1, 1, 1), np.arange(keys, dtype=mask.dtype)
    kept = g.apply("Less", columns, part(g, bounds, 0, 0, batch))
    if mask.shape == (batch,):
        return kept
    return g.apply("And", kept, g.apply("GreaterOrEqual", columns, part(g, bounds, 0, batch, 2 * batch)))


def unpack_bits(packed: Array, bits: int) -> Array:
    """Splits each byte of the last axis into values of `bits` bits, lowest first."""
    if bits not in (2, 4, 8):
        raise NotImplementedError(f"{bits}-bit weights are not supported")
    values = (packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)) & ((1 << bits) - 1)
    return np.asarray(values).reshape(*packed.shape[:-1], -1)


def block_zero_points(zero_points: Array | None, columns: int, blocks: int, bits: int) -> Array:
    if zero_points is None:
        return np.full((columns, blocks), 1 << (bits - 1), np.float32)
    stored = zero_points.reshape(columns, -1)
    return (unpack_bits(stored, bits) if stored.dtype == np.uint8 else stored)[:, :blocks].astype(np.float32)


@op("MatMulNBits", domain=MICROSOFT_DOMAIN, widen=True)
def matmul_n_bits(
    a: Array,
    b: Array,
    scales: Array,
    zero_points: Array | None = None,
    groups: Array | None = None,
    bias: Array | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Array:
    blocks = -(-K // block_size)
    block_of = np.arange(K) // block_size if groups is None else groups[:K]
    steps = unpack_bits(b.reshape(N, -1), bits)[:, :K] - block_zero_points(zero_points, N, blocks, bits)[:, block_of]
    result = a @ (steps * scales.reshape(N, blocks)[:, block_of]).T
    return np.asarray(result if bias is None else result + bias)
