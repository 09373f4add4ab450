"""Linear quantization, and matmuls and convolutions of quantized tensors."""

from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
import onnx

from onnxscope.engine.graph.values import Array, DType, numpy_dtype
from onnxscope.engine.ops.casts import convert
from onnxscope.engine.ops.common import InvalidNodeError, axis_in, is_float, per_channel, widened
from onnxscope.engine.ops.convolution import conv, conv_flops
from onnxscope.engine.ops.linear import matmul, matmul_flops
from onnxscope.engine.ops.operators import Trait, per_element
from onnxscope.engine.ops.registry import op
from onnxscope.engine.ops.windows import WINDOW_ATTRIBUTES
from onnxscope.engine.records.operators import Kind


def _broadcastable(parameter: Array, x: Array, axis: int, block_size: int) -> Array:
    """A scale or zero point, shaped to broadcast against x."""
    if parameter.size == 1 and not block_size:
        return parameter.reshape(())
    axis = axis_in(axis, x.ndim)
    if block_size:
        if parameter.ndim != x.ndim:
            raise InvalidNodeError("a blocked scale or zero point must have the input's rank")
        return parameter.take(np.arange(x.shape[axis]) // block_size, axis)
    if parameter.size != x.shape[axis]:
        raise InvalidNodeError(f"a scale or zero point along axis {axis} must have {x.shape[axis]} elements")
    return parameter.reshape(x.shape[axis], *[1] * (x.ndim - 1 - axis))


def _saturated(values: Array, dtype: DType) -> Array:
    """Whole numbers as an integer type, clamped to that type's range. NaN becomes the lowest, as in ONNX Runtime."""
    limits = ml_dtypes.iinfo(dtype)
    return np.asarray(np.minimum(np.fmax(values, limits.min), limits.max)).astype(np.int64).astype(dtype)


@op("QuantizeLinear", kind=Kind.CAST, cost=per_element(1), traits=Trait.QUANTIZED | Trait.UNSAFE_IN_FLOAT16)
def quantize_linear(
    x: Array,
    scale: Array,
    zero: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Array:
    dtype = numpy_dtype(output_dtype or onnx.TensorProto.UINT8) if zero is None else zero.dtype
    if precision:
        working_type = numpy_dtype(precision)
    elif scale.itemsize > 1:
        working_type = scale.dtype
    else:
        working_type = np.dtype(np.float32)
    divisor = convert(_broadcastable(scale, x, axis, block_size), working_type)
    levels = widened(np.asarray(convert(x, working_type) / divisor))
    offset = 0 if zero is None else _broadcastable(zero, x, axis, block_size).astype(np.float32)
    if is_float(dtype):
        return convert(np.asarray(levels + offset if np.any(offset) else levels), dtype, saturate)
    return _saturated(np.rint(levels) + offset, dtype)


@op("DequantizeLinear", kind=Kind.CAST, cost=per_element(1), traits=Trait.UNSAFE_IN_FLOAT16)
def dequantize_linear(
    x: Array, scale: Array, zero: Array | None = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Array:
    levels = x.astype(np.float32)
    if zero is not None:
        levels = levels - _broadcastable(zero, x, axis, block_size).astype(np.float32)
    result = levels * _broadcastable(scale, x, axis, block_size).astype(np.float32)
    return np.asarray(result).astype(numpy_dtype(output_dtype) if output_dtype else scale.dtype)


@op("DynamicQuantizeLinear", kind=Kind.CAST, cost=per_element(1), traits=Trait.QUANTIZED | Trait.UNSAFE_IN_FLOAT16)
def dynamic_quantize_linear(x: Array) -> tuple[Array, Array, Array]:
    low = x.min(initial=0)
    high = x.max(initial=0)
    scale = np.asarray((high - low) / 255 if high > low else 1, np.float32)
    zero = _saturated(np.rint(-low / scale), np.dtype(np.uint8))
    return quantize_linear(x, scale, zero), scale, zero


def _centered(x: Array, zero: Array | None) -> Array:
    """x minus its zero point, in float64, where sums of 8-bit products are exact and BLAS is available."""
    return x.astype(np.float64) - (0 if zero is None else zero.astype(np.float64))


def _per_row(parameter: Array) -> Array:
    """A scale or zero point of a matmul's first operand, shaped to broadcast along its rows."""
    return parameter[:, None] if parameter.ndim == 1 and parameter.size > 1 else parameter


@op("MatMulInteger", kind=Kind.MATMUL, cost=matmul_flops, traits=Trait.QUANTIZED)
def matmul_integer(a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None) -> Array:
    if a_zero is not None:
        a_zero = _per_row(a_zero)
    sums = matmul(_centered(a, a_zero), _centered(b, b_zero))
    return sums.astype(np.int64).astype(np.int32)


@op("ConvInteger", kind=Kind.CONVOLUTION, cost=conv_flops, traits=Trait.QUANTIZED, also=WINDOW_ATTRIBUTES | {"group"})
def conv_integer(x: Array, w: Array, x_zero: Array | None = None, w_zero: Array | None = None, **options: Any) -> Array:
    w_zero = None if w_zero is None else per_channel(w_zero, w.ndim + 1)
    return conv(_centered(x, x_zero), _centered(w, w_zero), **options).astype(np.int64).astype(np.int32)


def _requantized(total: Array, factor: Array, zero: Array) -> Array:
    """A layer's integer sums, scaled and rounded to the type of the output's zero point."""
    levels = total.astype(np.float32) * factor
    if is_float(zero.dtype):
        return convert(levels + zero.astype(np.float32), zero.dtype)
    return _saturated(np.rint(levels) + zero, zero.dtype)


@op("QLinearMatMul", kind=Kind.MATMUL, cost=matmul_flops, traits=Trait.QUANTIZED)
def qlinear_matmul(
    a: Array, a_scale: Array, a_zero: Array, b: Array, b_scale: Array, b_zero: Array, y_scale: Array, y_zero: Array
) -> Array:
    total = matmul(_centered(a, _per_row(a_zero)), _centered(b, b_zero))
    return _requantized(total, widened(_per_row(a_scale)) * widened(b_scale) / widened(y_scale), y_zero)


@op(
    "QLinearConv",
    kind=Kind.CONVOLUTION,
    cost=partial(conv_flops, weight_index=3),
    traits=Trait.QUANTIZED,
    also=WINDOW_ATTRIBUTES | {"group"},
)
def qlinear_conv(
    x: Array,
    x_scale: Array,
    x_zero: Array,
    w: Array,
    w_scale: Array,
    w_zero: Array,
    y_scale: Array,
    y_zero: Array,
    bias: Array | None = None,
    **options: Any,
) -> Array:
    total = conv_integer(x, w, x_zero, w_zero, **options)
    if bias is not None:
        total = total + per_channel(bias, x.ndim)
    return _requantized(total, x_scale * per_channel(w_scale, x.ndim) / y_scale, y_zero)
