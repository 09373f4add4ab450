"""Convolutions, matmuls, activations and norms, fused with their neighbours."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxscope.engine.ops.composing import as_wide, plus, scaled
from onnxscope.engine.ops.context import Composer, Operand
from onnxscope.engine.ops.convolution import conv_flops
from onnxscope.engine.ops.linear import matmul_flops
from onnxscope.engine.ops.operators import Trait, per_element
from onnxscope.engine.ops.registry import microsoft_composite
from onnxscope.engine.ops.windows import WINDOW_ATTRIBUTES
from onnxscope.engine.records.operators import Kind


def _activated(g: Composer, x: Operand, activation: str, parameters: Sequence[float | None]) -> Operand:
    """x after the activation that a fused node names, if it names one."""
    if activation == "Clip":
        return g.apply("Clip", x, *(np.array(bound, x.dtype) for bound in parameters))
    names = ("alpha", "gamma") if activation == "Selu" else ("alpha", "beta")
    attributes = {name: value for name, value in zip(names, parameters, strict=False) if value is not None}
    return g.apply(activation, x, **attributes) if activation else x


@microsoft_composite("FusedConv", kind=Kind.CONVOLUTION, cost=conv_flops, also=WINDOW_ATTRIBUTES | {"group"})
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


@microsoft_composite(
    "FusedGemm", kind=Kind.MATMUL, cost=matmul_flops, also=frozenset({"alpha", "beta", "transA", "transB"})
)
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


@microsoft_composite("FusedMatMul", kind=Kind.MATMUL, cost=matmul_flops)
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

    result = context.apply("MatMul", arranged(a, transA, transBatchA), arranged(b, transB, transBatchB))
    return scaled(context, result, alpha)


@microsoft_composite(
    "Gelu", "BiasGelu", kind=Kind.ACTIVATION, cost=per_element(1), traits=Trait.ELEMENTWISE_IN_FIRST_INPUT
)
def bias_gelu(x: Operand, bias: Operand = None, *, context: Composer) -> Operand:
    return context.apply("Gelu", plus(context, x, bias))


@microsoft_composite("FastGelu", kind=Kind.ACTIVATION, cost=per_element(1), traits=Trait.ELEMENTWISE_IN_FIRST_INPUT)
def fast_gelu(x: Operand, bias: Operand = None, *, context: Composer) -> Operand:
    return context.apply("Gelu", plus(context, x, bias), approximate="tanh")


@microsoft_composite("QuickGelu", kind=Kind.ACTIVATION, cost=per_element(1), traits=Trait.ELEMENTWISE_IN_FIRST_INPUT)
def quick_gelu(x: Operand, *, alpha: float = 1.702, context: Composer) -> Operand:
    return context.apply("Swish", x, alpha=alpha)


def _skip_outputs(g: Composer, result: Operand, total: Operand, epsilon: float, center: bool) -> tuple[Operand, ...]:
    """The result, the mean, the inverse deviation and the sum, as far as the node has them."""
    if not any(g.wants_output(index) for index in (1, 2)):
        return result, None, None, total
    last = np.array([-1])
    wide = as_wide(g, total)
    mean = g.apply("ReduceMean", wide, last)
    if not center:
        mean = scaled(g, mean, 0)
    centered = g.apply("Sub", wide, mean)
    variance = g.apply("ReduceMean", g.apply("Mul", centered, centered), last)
    deviation = g.apply("Sqrt", plus(g, variance, np.array(epsilon)))
    return result, mean, g.apply("Reciprocal", deviation), total


@microsoft_composite("SkipLayerNormalization", kind=Kind.NORMALIZATION, cost=per_element(8))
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


@microsoft_composite("SkipSimplifiedLayerNormalization", kind=Kind.NORMALIZATION, cost=per_element(5))
def skip_simplified_layer_normalization(
    x: Operand, skip: Operand, gamma: Operand, bias: Operand = None, *, epsilon: float = 1e-12, context: Composer
) -> tuple[Operand, ...]:
    total = plus(context, plus(context, x, skip), bias)
    result = context.apply("RMSNormalization", total, gamma, epsilon=epsilon)
    return _skip_outputs(context, result, total, epsilon, center=False)


@microsoft_composite("EmbedLayerNormalization", kind=Kind.NORMALIZATION, cost=per_element(9))
def embed_layer_normalization(
    tokens: Operand,
    segments: Operand,
    token_table: Operand,
    position_table: Operand,
    segment_table: Operand,
    gamma: Operand,
    beta: Operand,
    mask: Operand = None,
    positions: Operand = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
    context: Composer,
) -> tuple[Operand, ...]:
    """The result, the length of each sequence, and the sum of the embeddings."""
    g = context
    positions = np.arange(tokens.shape[1], dtype=np.int32) if positions is None else positions
    total = plus(g, g.apply("Gather", token_table, tokens), g.apply("Gather", position_table, positions))
    if segments is not None:
        total = plus(g, total, g.apply("Gather", segment_table, segments))
    result = g.apply("LayerNormalization", total, gamma, beta, epsilon=epsilon)
    return result, mask_lengths(g, mask, tokens), total


def mask_lengths(g: Composer, mask: Operand, tokens: Operand) -> Operand:
    """The number of tokens that the mask keeps in each sequence, or zeros without a mask."""
    kept = np.zeros(tokens.shape, np.int32) if mask is None else mask
    return g.apply("ReduceSum", kept, np.array([1]), keepdims=0)
