"""FullyConnected: a matmul by a weight, with its bias and its epilogue."""

from collections.abc import Sequence

import onnx_ir as ir

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.fused.declaration import FunctionBody, OptionalValue, fused_op
from onnxscope.engine.ops.fused.epilogue import EPILOGUE_DESCRIPTION, apply_epilogue, with_epilogue
from onnxscope.engine.ops.linear import matmul, matmul_flops
from onnxscope.engine.records.operators import Kind


def _define(body: FunctionBody, a: ir.Value, w: ir.Value, bias: OptionalValue, transB: int = 0) -> ir.Value:
    if transB:
        w = body.add("Transpose", w, perm=[1, 0])
    return body.plus(body.add("MatMul", a, w), bias)


@fused_op(
    "FullyConnected",
    kind=Kind.MATMUL,
    cost=matmul_flops,
    definition=with_epilogue(_define),
    description="`FullyConnected(A, W, B?, residual?, slope?)` is A·W + B." + EPILOGUE_DESCRIPTION,
    widen=True,
)
def fully_connected(
    a: Array,
    w: Array,
    bias: Array | None = None,
    residual: Array | None = None,
    slope: Array | None = None,
    *,
    transB: int = 0,
    activation: str = "",
    activation_params: Sequence[float] = (),
) -> Array:
    result = matmul(a, w.T if transB else w)
    if bias is not None:
        result += bias
    return apply_epilogue(result, residual, slope, activation, activation_params)
