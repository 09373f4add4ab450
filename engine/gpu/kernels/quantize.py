"""Conversions between floats and quantized integers."""

import re
from typing import Any

import numpy as np

from onnxscope.engine.gpu.builder import Builder, NotOnGpu, kernel
from onnxscope.engine.gpu.kernels.map import map_elements
from onnxscope.engine.gpu.kernels.quantization_range import quantization_range
from onnxscope.engine.gpu.tensors import Tensor
from onnxscope.engine.graph.values import DType, numpy_dtype
from onnxscope.engine.ops.common import axis_in
from onnxscope.engine.records.profile import FallbackCause

_UINT8 = np.dtype(np.uint8)


def _spread(k: Builder, x: Tensor, axis: int, block_size: int, **given: Tensor | None) -> dict[str, Tensor]:
    """The scale and any zero point, shaped to broadcast against x."""

    def spread(parameter: Tensor) -> Any:
        if parameter.size == 1 and not block_size:
            return parameter.view()
        along = axis_in(axis, x.ndim)
        if block_size:
            return k.apply("Gather", parameter, np.arange(x.shape[along], dtype=np.int32) // block_size, axis=along)
        return parameter.view(x.shape[along], *[1] * (x.ndim - 1 - along))

    return {name: spread(parameter) for name, parameter in given.items() if parameter is not None}


def _map(k: Builder, expression: str, dtype: DType, operands: dict[str, Tensor]) -> Tensor:
    """`map_elements`, with a single constant "scale" or "zero" as a parameter, so that a chain needs few bindings."""
    operands = dict(operands)
    parameters = {}
    for name in ("scale", "zero"):
        operand = operands.get(name)
        if operand is not None and operand.constant is not None and not operand.ndim:
            parameters[name] = float(operand.constant.item())
            expression = re.sub(rf"\b{name}\b", f"p.{name}", expression)
            del operands[name]
    return map_elements(k, expression, dtype, operands, **parameters)


def rounded(k: Builder, steps: str, dtype: DType, operands: dict[str, Tensor]) -> Tensor:
    """Rounds the WGSL expression `steps`, adds the operand "zero" if there is one, and saturates to `dtype`."""
    value = k.computed_type(dtype)
    if dtype.kind not in "iu":
        raise NotOnGpu(FallbackCause.UNSUPPORTED_TYPE, f"its kernel does not quantize to {dtype}")
    limits = np.iinfo(dtype)
    offset = " + f32(zero)" if "zero" in operands else ""
    return _map(k, f"{value}(clamp(round({steps}){offset}, {limits.min}.0, {limits.max}.0))", dtype, operands)


@kernel("QuantizeLinear")
def quantize_linear(
    k: Builder,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
) -> Tensor:
    k.require_float(scale)
    dtype = numpy_dtype(output_dtype) if output_dtype else _UINT8
    if zero is not None:
        dtype = zero.dtype
    # The quotient has the scale's precision.
    steps = "round_to_f16(divide(f32(x), scale))" if scale.dtype == np.float16 else "rounded_quotient(f32(x), scale)"
    return rounded(k, steps, dtype, {"x": x, **_spread(k, x, axis, block_size, scale=scale, zero=zero)})


@kernel("DequantizeLinear")
def dequantize_linear(
    k: Builder,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    operands = {"x": x, **_spread(k, x, axis, block_size, scale=scale, zero=zero)}
    expression = "f32(x) * scale" if zero is None else "opaque(f32(x) - f32(zero)) * scale"
    return _map(k, expression, numpy_dtype(output_dtype) if output_dtype else scale.dtype, operands)


@kernel("DynamicQuantizeLinear")
def dynamic_quantize_linear(k: Builder, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    k.require_float(x)
    scale, zero = quantization_range(k, x)
    return quantize_linear(k, x, scale, zero), scale, zero
