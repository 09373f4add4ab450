"""Norm: layer normalization or RMS normalization, at any opset. Its `axis` is negative."""

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.fused.declaration import FunctionBody, OptionalValue, fused_op
from onnxscope.engine.ops.normalization import standardize
from onnxscope.engine.ops.operators import per_element
from onnxscope.engine.records.operators import Kind


def _mean(body: FunctionBody, x: ir.Value, axes: list[int]) -> ir.Value:
    if body.opset < 18:
        return body.add("ReduceMean", x, axes=axes)
    return body.add("ReduceMean", x, body.add("Constant", value_ints=axes))


def _define(
    body: FunctionBody,
    x: ir.Value,
    scale: ir.Value,
    bias: OptionalValue = None,
    *,
    axis: int,
    epsilon: float,
    center: int,
) -> ir.Value:
    axes = list(range(axis, 0))
    centered = body.add("Sub", x, _mean(body, x, axes)) if center else x
    variance = _mean(body, body.add("Mul", centered, centered), axes)
    deviation = body.add("Sqrt", body.plus(variance, body.number(epsilon)))
    normalized = body.add("Div", centered, deviation)
    return body.plus(body.add("Mul", normalized, scale), bias)


@fused_op(
    "Norm",
    kind=Kind.NORMALIZATION,
    cost=per_element(7),
    definition=_define,
    description="`Norm(X, scale, bias?)` is layer normalization from `axis` on, or without `center` RMS normalization.",
    widen=True,
)
def norm(x: Array, scale: Array, bias: Array | None = None, *, axis: int, epsilon: float, center: int) -> Array:
    normalized, _, _ = standardize(x, axis, epsilon, bool(center))
    result = normalized * scale
    return np.asarray(result if bias is None else result + bias)
