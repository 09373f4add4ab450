"""IntegerFullyConnected: an 8-bit matmul whose sums are scaled to floats, with its bias and its epilogue."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.fused.declaration import FunctionBody, OptionalValue, fused_op
from onnxscope.engine.ops.fused.epilogue import EPILOGUE_DESCRIPTION, apply_epilogue, with_epilogue
from onnxscope.engine.ops.linear import matmul_flops
from onnxscope.engine.ops.operators import Trait
from onnxscope.engine.ops.quantization import matmul_integer
from onnxscope.engine.records.operators import Kind


def _define(
    body: FunctionBody,
    a: ir.Value,
    w: ir.Value,
    bias: OptionalValue,
    a_zero: OptionalValue,
    w_zero: OptionalValue,
    a_scale: ir.Value,
    w_scale: OptionalValue = None,
) -> ir.Value:
    sums = body.add("Cast", body.add("MatMulInteger", a, w, a_zero, w_zero), to=ir.DataType.FLOAT)
    scale = a_scale if w_scale is None else body.add("Mul", a_scale, w_scale)
    return body.plus(body.add("Mul", sums, scale), bias)


@fused_op(
    "IntegerFullyConnected",
    kind=Kind.MATMUL,
    traits=Trait.QUANTIZED,
    cost=matmul_flops,
    definition=with_epilogue(_define),
    description="`IntegerFullyConnected(A, W, B?, residual?, slope?, a_zero?, w_zero?, a_scale, w_scale?)` scales "
    "the sums of MatMulInteger and adds B." + EPILOGUE_DESCRIPTION,
)
def integer_fully_connected(
    a: Array,
    w: Array,
    bias: Array | None,
    residual: Array | None,
    slope: Array | None,
    a_zero: Array | None,
    w_zero: Array | None,
    a_scale: Array,
    w_scale: Array | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
) -> Array:
    scale = a_scale if w_scale is None else a_scale * w_scale
    result = matmul_integer(a, w, a_zero, w_zero).astype(np.float32) * scale
    if bias is not None:
        result = result + bias
    return apply_epilogue(result, residual, slope, activation, activation_params)
