"""What the static and the dynamic quantizer emit beyond the standard's operators."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops import activations, arithmetic, pooling  # noqa: F401  (they declare the float forms)
from onnxscope.engine.ops.common import Sizes, channels_first_order, channels_last_order
from onnxscope.engine.ops.composing import as_type, plus, reshape, scaled
from onnxscope.engine.ops.context import Composer, Context, Operand
from onnxscope.engine.ops.linear import matmul_flops
from onnxscope.engine.ops.microsoft.fused import mask_lengths
from onnxscope.engine.ops.operators import Trait, find_operator, per_element
from onnxscope.engine.ops.quantization import dequantize_linear, dynamic_quantize_linear
from onnxscope.engine.ops.recurrent import RECURRENT_ATTRIBUTES, Operands, recurrent_flops, run_lstm
from onnxscope.engine.ops.registry import MICROSOFT_DOMAIN, microsoft_composite, op
from onnxscope.engine.ops.windows import POOL_ATTRIBUTES, pool_window
from onnxscope.engine.records.operators import Kind


@microsoft_composite(
    "QuantizeLinear", kind=Kind.CAST, cost=per_element(1), traits=Trait.QUANTIZED | Trait.UNSAFE_IN_FLOAT16
)
def quantize(x: Operand, scale: Operand, zero: Operand = None, *, axis: int = 1, context: Composer) -> Operand:
    return context.apply("QuantizeLinear", x, scale, zero, axis=axis)


@microsoft_composite("DequantizeLinear", kind=Kind.CAST, cost=per_element(1), traits=Trait.UNSAFE_IN_FLOAT16)
def dequantize(x: Operand, scale: Operand, zero: Operand = None, *, axis: int = 1, context: Composer) -> Operand:
    return context.apply("DequantizeLinear", x, scale, zero, axis=axis)


def _dequantized(g: Composer, *operands: Operand) -> list[Operand]:
    """Dequantizes operands that come in threes: a tensor, its scale and its zero point."""
    return [g.apply("DequantizeLinear", *operands[start : start + 3]) for start in range(0, len(operands), 3)]


def _quantized(g: Composer, result: Operand, like: Operand, scale: Operand, zero: Operand = None) -> Operand:
    """Quantizes the result, to the type of `like` where there is no zero point."""
    return g.apply("QuantizeLinear", result, scale, np.zeros((), like.dtype) if zero is None else zero)


def _qlinear_form_of(name: str, attributes: frozenset[str]) -> Callable[[Callable[..., Operand]], object]:
    """The decorator for a standard operator's quantized form, which has its kind and its cost."""
    standard = find_operator(name)
    return microsoft_composite(
        f"QLinear{name}", kind=standard.kind, cost=standard.cost, traits=Trait.QUANTIZED, also=attributes
    )


def _register_elementwise(name: str, inputs: int, attributes: frozenset[str] = frozenset()) -> None:
    """Registers the QLinear form of an operator: dequantize its `inputs` tensors, apply it, and quantize."""

    @_qlinear_form_of(name, attributes)
    def elementwise(*operands: Operand, context: Composer, **options: Any) -> Operand:
        result = context.apply(name, *_dequantized(context, *operands[: 3 * inputs]), **options)
        return _quantized(context, result, operands[0], *operands[3 * inputs :])


def _counting_whole_windows(shape: Sizes, *, count_include_pad: int, **geometry: Any) -> dict[str, Any]:
    """The attributes of an AveragePool that always divides by the kernel's size, as the quantized one does."""
    window = pool_window(shape, **geometry).with_overhang_as_padding()
    return {
        "kernel_shape": window.kernel,
        "strides": window.strides,
        "dilations": window.dilations,
        "pads": [*window.pads_begin, *window.pads_end],
        "count_include_pad": count_include_pad,
    }


def _register_pool(name: str, attributes: frozenset[str] = frozenset()) -> None:
    """Registers the QLinear form of a pool, which may have its channels last."""

    @_qlinear_form_of(name, attributes)
    def pool(*operands: Operand, channels_last: int = 0, context: Composer, **geometry: Any) -> Operand:
        g = context
        rank = len(operands[0].shape)
        (x,) = _dequantized(g, *operands[:3])
        if channels_last:
            x = g.apply("Transpose", x, perm=channels_first_order(rank))
        if geometry.get("count_include_pad"):
            geometry = _counting_whole_windows(x.shape, **geometry)
        result = g.apply(name, x, **geometry)
        if channels_last:
            result = g.apply("Transpose", result, perm=channels_last_order(rank))
        return _quantized(g, result, operands[0], *operands[3:])


_register_elementwise("Add", 2)
_register_elementwise("Mul", 2)
_register_elementwise("Sigmoid", 1)
_register_elementwise("LeakyRelu", 1, frozenset({"alpha"}))
_register_pool("GlobalAveragePool")
_register_pool("AveragePool", POOL_ATTRIBUTES | {"count_include_pad"})


@microsoft_composite("QLinearSoftmax", kind=Kind.NORMALIZATION, cost=per_element(5), traits=Trait.QUANTIZED)
def qlinear_softmax(*operands: Operand, opset: int, axis: int = -1, context: Composer) -> Operand:
    g = context
    shape = operands[0].shape
    (x,) = _dequantized(g, *operands[:3])
    if opset < 13:
        x = reshape(g, x, math.prod(shape[:axis]), math.prod(shape[axis:]))
        axis = 1
    # ONNX Runtime cuts 1 into a whole number of steps.
    scale = g.apply("Reciprocal", g.apply("Floor", g.apply("Reciprocal", operands[3])))
    result = reshape(g, g.apply("Softmax", x, axis=axis), *shape)
    return _quantized(g, result, operands[0], scale, *operands[4:])


@microsoft_composite("QLinearConcat", kind=Kind.LAYOUT, cost=per_element(1), traits=Trait.QUANTIZED)
def qlinear_concat(scale: Operand, zero: Operand, *parts: Operand, axis: int, context: Composer) -> Operand:
    result = context.apply("Concat", *_dequantized(context, *parts), axis=axis)
    return _quantized(context, result, parts[0], scale, zero)


@microsoft_composite("QLinearWhere", kind=Kind.ELEMENTWISE, cost=per_element(1), traits=Trait.QUANTIZED)
def qlinear_where(condition: Operand, *operands: Operand, context: Composer) -> Operand:
    result = context.apply("Where", condition, *_dequantized(context, *operands[:6]))
    return _quantized(context, result, operands[0], *operands[6:])


@microsoft_composite("QGemm", kind=Kind.MATMUL, cost=matmul_flops, traits=Trait.QUANTIZED)
def quantized_gemm(
    a: Operand,
    a_scale: Operand,
    a_zero: Operand,
    b: Operand,
    b_scale: Operand,
    b_zero: Operand,
    bias: Operand = None,
    y_scale: Operand = None,
    y_zero: Operand = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    context: Composer,
) -> Operand:
    g = context
    if transA:
        a = g.apply("Transpose", a)
    if transB:
        b = g.apply("Transpose", b)
    sums = plus(g, g.apply("MatMulInteger", a, b, a_zero, b_zero), bias)
    result = g.apply("Mul", as_type(g, sums, a_scale.dtype), scaled(g, g.apply("Mul", a_scale, b_scale), alpha))
    return result if y_scale is None else _quantized(g, result, a, y_scale, y_zero)


@microsoft_composite("MatMulIntegerToFloat", kind=Kind.MATMUL, cost=matmul_flops, traits=Trait.QUANTIZED)
def matmul_integer_to_float(
    a: Operand,
    b: Operand,
    a_scale: Operand,
    b_scale: Operand,
    a_zero: Operand = None,
    b_zero: Operand = None,
    bias: Operand = None,
    *,
    context: Composer,
) -> Operand:
    g = context
    wide = np.dtype(np.float32)
    sums = as_type(g, g.apply("MatMulInteger", a, b, a_zero, b_zero), wide)
    result = g.apply("Mul", sums, g.apply("Mul", as_type(g, a_scale, wide), as_type(g, b_scale, wide)))
    return as_type(g, plus(g, result, bias), a_scale.dtype)


@microsoft_composite("QEmbedLayerNormalization", kind=Kind.NORMALIZATION, cost=per_element(9))
def quantized_embed_layer_normalization(
    tokens: Operand, segments: Operand, *operands: Operand, epsilon: float = 1e-12, context: Composer
) -> tuple[Operand, ...]:
    """EmbedLayerNormalization with quantized weights.

    Three tables, gamma and beta come first, then the mask, and then the scales and the zero points of those five.
    """
    g = context
    tables = operands[:5]
    mask = operands[5]
    scales = operands[6:11]
    zeros = operands[11:]

    def dequantized(index: int, rows: Operand = None) -> Operand:
        levels = tables[index] if rows is None else g.apply("Gather", tables[index], rows)
        return g.apply("DequantizeLinear", levels, scales[index], zeros[index])

    total = plus(g, dequantized(0, tokens), dequantized(1, np.arange(tokens.shape[1], dtype=np.int32)))
    if segments is not None:
        total = plus(g, total, dequantized(2, segments))
    result = g.apply("LayerNormalization", total, dequantized(3), dequantized(4), epsilon=epsilon)
    return result, mask_lengths(g, mask, tokens)


@op("DynamicQuantizeMatMul", kind=Kind.MATMUL, cost=matmul_flops, traits=Trait.QUANTIZED, domain=MICROSOFT_DOMAIN)
def dynamic_quantize_matmul(
    a: Array, b: Array, b_scale: Array, b_zero: Array | None = None, bias: Array | None = None, *, context: Context
) -> Array:
    levels, scale, zero = dynamic_quantize_linear(a)
    return np.asarray(matmul_integer_to_float(levels, b, scale, b_scale, zero, b_zero, bias, context=context))


@op(
    "DynamicQuantizeLSTM",
    kind=Kind.RECURRENT,
    cost=recurrent_flops,
    traits=Trait.QUANTIZED,
    domain=MICROSOFT_DOMAIN,
    also=RECURRENT_ATTRIBUTES | {"input_forget"},
)
def dynamic_quantize_lstm(x: Array, w: Array, r: Array, *others: Any, **options: Any) -> tuple[Array, ...]:
    """An LSTM with quantized, transposed weights. It quantizes its input once, and its state at every time step."""
    bias, lengths, initial_h, initial_c, peepholes, w_scale, w_zero, r_scale, r_zero = others

    def rounded(values: Array) -> Array:
        return dequantize_linear(*dynamic_quantize_linear(values))

    def dequantized(levels: Array, scale: Array, zero: Array) -> Array:
        scale, zero = (each.reshape(len(levels), -1, 1) for each in (scale, zero))
        return np.asarray((levels.mT.astype(np.float32) - zero) * scale)

    operands = Operands(rounded(x), dequantized(w, w_scale, w_zero), dequantized(r, r_scale, r_zero), bias, lengths)
    return run_lstm(operands, [initial_h, initial_c], peepholes, options, rounded)
