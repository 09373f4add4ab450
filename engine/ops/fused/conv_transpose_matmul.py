"""ConvTransposeMatMul: a transposed convolution with its epilogue, which the GPU computes as a GEMM."""

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.convolution import conv_transpose, conv_transpose_flops
from onnxscope.engine.ops.fused.declaration import FunctionBody, OptionalValue, fused_op
from onnxscope.engine.ops.fused.epilogue import EPILOGUE_DESCRIPTION, apply_epilogue, with_epilogue
from onnxscope.engine.ops.windows import TRANSPOSED_ATTRIBUTES
from onnxscope.engine.records.operators import Kind


def _define(body: FunctionBody, *inputs: OptionalValue, **geometry: Any) -> ir.Value:
    return body.add("ConvTranspose", *inputs, **geometry)


@fused_op(
    "ConvTransposeMatMul",
    kind=Kind.CONVOLUTION,
    cost=conv_transpose_flops,
    definition=with_epilogue(_define),
    description="`ConvTransposeMatMul(X, W, B?, residual?, slope?)` is ConvTranspose, computed as a GEMM and a "
    "gathering sum." + EPILOGUE_DESCRIPTION,
    widen=True,
    also=TRANSPOSED_ATTRIBUTES | {"group"},
)
def conv_transpose_matmul(
    x: Array,
    w: Array,
    bias: Array | None = None,
    residual: Array | None = None,
    slope: Array | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **geometry: Any,
) -> Array:
    return apply_epilogue(conv_transpose(x, w, bias, **geometry), residual, slope, activation, activation_params)
