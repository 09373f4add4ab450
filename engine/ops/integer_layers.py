"""The integer layers that the GPU runs in the place of a QDQ model's float ones. No model holds these operators."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.convolution import conv_flops
from onnxscope.engine.ops.fused.epilogue import apply_epilogue
from onnxscope.engine.ops.linear import matmul_flops
from onnxscope.engine.ops.operators import Trait
from onnxscope.engine.ops.quantization import conv_integer, matmul_integer, quantize_linear
from onnxscope.engine.ops.registry import op
from onnxscope.engine.ops.windows import WINDOW_ATTRIBUTES
from onnxscope.engine.records.operators import Kind

PLAN_DOMAIN = "onnxscope.plan"


@op(
    "IntegerConv",
    domain=PLAN_DOMAIN,
    kind=Kind.CONVOLUTION,
    cost=conv_flops,
    traits=Trait.QUANTIZED,
    also=WINDOW_ATTRIBUTES | {"group"},
)
def integer_conv(
    x: Array,
    w: Array,
    x_zero: Array,
    w_zero: Array,
    *after: Array,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **geometry: Any,
) -> Array:
    return _finished(conv_integer(x, w, x_zero, w_zero, **geometry), activation, activation_params, *after)


@op("IntegerMatMul", domain=PLAN_DOMAIN, kind=Kind.MATMUL, cost=matmul_flops, traits=Trait.QUANTIZED)
def integer_matmul(
    a: Array,
    b: Array,
    a_zero: Array,
    b_zero: Array,
    *after: Array,
    activation: str = "",
    activation_params: Sequence[float] = (),
) -> Array:
    return _finished(matmul_integer(a, b, a_zero, b_zero), activation, activation_params, *after)


def _finished(
    sums: Array,
    activation: str,
    activation_params: Sequence[float],
    scale: Array,
    bias: Array | None = None,
    residual: Array | None = None,
    slope: Array | None = None,
    y_scale: Array | None = None,
    y_zero: Array | None = None,
) -> Array:
    """activation(sums × scale + bias + residual), quantized if there is a `y_scale`. All operands broadcast."""
    result = np.asarray(sums.astype(np.float32) * scale)
    if bias is not None:
        result = result + bias
    result = apply_epilogue(result, residual, slope, activation, activation_params)
    return result if y_scale is None else quantize_linear(result, y_scale, y_zero)
