"""Matmuls and convolutions of quantized tensors."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onnxscope.engine.gpu.builder import Builder, NotOnGpu, kernel
from onnxscope.engine.gpu.kernels.conv import convolve
from onnxscope.engine.gpu.kernels.epilogue import Epilogue
from onnxscope.engine.gpu.kernels.gemm import Gemm, multiply
from onnxscope.engine.gpu.kernels.gemm_int8 import packed_conv, packed_matmul
from onnxscope.engine.gpu.kernels.map import map_elements
from onnxscope.engine.gpu.kernels.matmul import matmul_gemm
from onnxscope.engine.gpu.kernels.quantize import dynamic_quantize_linear, quantize_linear, rounded
from onnxscope.engine.gpu.tensors import FLOAT32, INT32, Tensor
from onnxscope.engine.graph.values import ENGINE_DOMAIN
from onnxscope.engine.ops.integer_layers import PLAN_DOMAIN
from onnxscope.engine.ops.registry import MICROSOFT_DOMAIN
from onnxscope.engine.ops.windows import WINDOW_ATTRIBUTES
from onnxscope.engine.records.profile import FallbackCause


def _centered(k: Builder, x: Tensor, zero: Tensor | None) -> Tensor:
    """x − zero as a signed type; a weight in the narrowest that holds it."""
    if x.dtype.kind not in "iu":
        raise NotOnGpu(FallbackCause.UNSUPPORTED_TYPE, f"its kernel does not take {x.dtype}")
    if zero is None or (zero.constant is not None and not zero.constant.any()):
        if x.dtype.kind == "i":
            return x
        zero = Tensor.of(np.zeros((), x.dtype))
    if x.constant is None or zero.constant is None:
        return map_elements(k, "i32(x) - i32(zero)", INT32, {"x": x, "zero": zero})
    centered = x.constant.astype(np.int16) - zero.constant
    fits = centered.min(initial=0) >= -128 and centered.max(initial=0) < 128
    return Tensor.of(centered.astype(np.int8) if fits else centered, x.storage.label)


def _per_row(parameter: Tensor | None) -> Tensor | None:
    """A scale or a zero point of A, shaped to broadcast along its rows if it has one for each."""
    if parameter is not None and parameter.ndim == 1 and parameter.size > 1:
        return parameter.view(parameter.size, 1)
    return parameter


def _per_channel(parameter: Tensor | None, trailing: int) -> Tensor | None:
    """A parameter, shaped to broadcast along the axis that has `trailing` others after it."""
    return None if parameter is None else parameter.view(parameter.size, *[1] * trailing)


@kernel("MatMulInteger")
def matmul_integer(
    k: Builder, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    return multiply(k, _integer_gemm(k, a, b, a_zero, b_zero), Epilogue())


def _integer_gemm(k: Builder, a: Tensor, b: Tensor, a_zero: Tensor | None, b_zero: Tensor | None) -> Gemm:
    """Describes (a − a_zero) · (b − b_zero). A single zero point of A is subtracted as A is loaded."""
    if (packed := packed_matmul(k, a, b, a_zero, b_zero)) is not None:
        return packed
    if a_zero is not None and a_zero.size == 1 and a.dtype.kind in "iu":
        return replace(matmul_gemm(a, _centered(k, b, b_zero), INT32), a_zero=a_zero)
    return matmul_gemm(_centered(k, a, _per_row(a_zero)), _centered(k, b, b_zero), INT32)


@kernel("IntegerFullyConnected", domain=ENGINE_DOMAIN)
def integer_fully_connected(
    k: Builder,
    a: Tensor,
    w: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    slope: Tensor | None,
    a_zero: Tensor | None,
    w_zero: Tensor | None,
    a_scale: Tensor,
    w_scale: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
) -> Tensor:
    """An integer GEMM whose epilogue dequantizes the sums before the bias, residual and activation."""
    scales = {"a_scale": a_scale}
    if w_scale is not None:
        scales["w_scale"] = w_scale
    epilogue = _dequantizing(Epilogue.fused(bias, residual, slope, activation, activation_params), scales)
    return multiply(k, _integer_gemm(k, a, w, a_zero, w_zero), epilogue, FLOAT32)


def _dequantizing(epilogue: Epilogue, scales: dict[str, Tensor]) -> Epilogue:
    """The epilogue for integer sums, which it first multiplies by the scales."""
    total = epilogue.total.replace("sum", f"f32(sum) * ({' * '.join(scales)})")
    return replace(epilogue, total=total, operands={**epilogue.operands, **scales})


@kernel("DynamicQuantizeMatMul", domain=MICROSOFT_DOMAIN)
def dynamic_quantize_matmul(
    k: Builder, a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    steps, scale, zero = dynamic_quantize_linear(k, a)
    return integer_fully_connected(k, steps, b, bias, None, None, zero, b_zero, scale, b_scale)


@kernel("ConvInteger", also=WINDOW_ATTRIBUTES | {"group"})
def conv_integer(
    k: Builder, x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None, **options: Any
) -> Tensor:
    if (packed := packed_conv(k, x, w, x_zero, w_zero, **options)) is not None:
        return multiply(k, packed, Epilogue())
    return _widened_conv(k, x, w, x_zero, w_zero, options)


def _widened_conv(
    k: Builder, x: Tensor, w: Tensor, x_zero: Tensor | None, w_zero: Tensor | None, options: dict[str, Any]
) -> Tensor:
    """The integer sums of a convolution, computed on 32-bit values."""
    weights = _centered(k, w, _per_channel(w_zero, w.ndim - 1))
    return convolve(k, _centered(k, x, x_zero), weights, INT32, Epilogue(), **options)


@kernel("IntegerConv", domain=PLAN_DOMAIN, also=WINDOW_ATTRIBUTES | {"group"})
def integer_conv(
    k: Builder, *operands: Tensor, activation: str = "", activation_params: Sequence[float] = (), **options: Any
) -> Tensor:
    x, w, x_zero, w_zero, *after = operands
    packed = packed_conv(k, x, w, x_zero, w_zero, **options)
    sums = packed or _widened_conv(k, x, w, x_zero, w_zero, options)
    return _finished(k, sums, activation, activation_params, *after)


@kernel("IntegerMatMul", domain=PLAN_DOMAIN)
def integer_matmul(
    k: Builder, *operands: Tensor, activation: str = "", activation_params: Sequence[float] = ()
) -> Tensor:
    a, b, a_zero, b_zero, *after = operands
    return _finished(k, _integer_gemm(k, a, b, a_zero, b_zero), activation, activation_params, *after)


def _finished(
    k: Builder,
    sums: Gemm | Tensor,
    activation: str,
    activation_params: Sequence[float],
    scale: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    slope: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
) -> Tensor:
    """Runs an integer layer's epilogue, with the GEMM if that is still to come, and quantizes if there is a `y_scale`.

    Quantizing takes a dispatch of its own, which writes whole words. A GEMM's threads would have to share them.
    """
    epilogue = _dequantizing(Epilogue.fused(bias, residual, slope, activation, activation_params), {"scale": scale})
    result = multiply(k, sums, epilogue, FLOAT32) if isinstance(sums, Gemm) else epilogue.apply(k, sums, FLOAT32)
    return result if y_scale is None else quantize_linear(k, result, y_scale, y_zero)


def _requantized(k: Builder, zero: Tensor, **operands: Tensor | None) -> Tensor:
    """Quantizes integer sums, with any bias, from their operands' scales to the output's."""
    given = {name: tensor for name, tensor in operands.items() if tensor is not None}
    total = "total + bias" if "bias" in given else "total"
    steps = f"f32({total}) * divide(a_scale * b_scale, y_scale)"
    return rounded(k, steps, zero.dtype, {**given, "zero": zero})


@kernel("QLinearMatMul")
def qlinear_matmul(k: Builder, *operands: Tensor) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = operands
    total = matmul_integer(k, a, b, a_zero, b_zero)
    return _requantized(k, y_zero, total=total, a_scale=_per_row(a_scale), b_scale=b_scale, y_scale=y_scale)


@kernel("QLinearConv", also=WINDOW_ATTRIBUTES | {"group"})
def qlinear_conv(k: Builder, *operands: Tensor, **options: Any) -> Tensor:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, *rest = operands
    total = conv_integer(k, x, w, x_zero, w_zero, **options)
    b_scale = _per_channel(w_scale, x.ndim - 2)
    bias = _per_channel(rest[0], x.ndim - 2) if rest else None
    return _requantized(k, y_zero, total=total, bias=bias, a_scale=x_scale, b_scale=b_scale, y_scale=y_scale)
