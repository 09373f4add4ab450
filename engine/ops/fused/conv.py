"""FusedConv: a convolution with its epilogue, with the channels first or last."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.convolution import conv, conv_flops
from onnxscope.engine.ops.fused.declaration import FunctionBody, OptionalValue, fused_op
from onnxscope.engine.ops.fused.epilogue import EPILOGUE_DESCRIPTION, apply_epilogue, with_epilogue
from onnxscope.engine.ops.windows import WINDOW_ATTRIBUTES
from onnxscope.engine.records.operators import Kind


def _define(
    body: FunctionBody, x: ir.Value, w: ir.Value, bias: OptionalValue, layout: str = "NCHW", **geometry: Any
) -> ir.Value:
    if layout == "NHWC":
        return body.add_channels_last("Conv", x, w, bias, **geometry)
    return body.add("Conv", x, w, bias, **geometry)


@fused_op(
    "FusedConv",
    kind=Kind.CONVOLUTION,
    cost=conv_flops,
    definition=with_epilogue(_define),
    description="`FusedConv(X, W, B?, residual?, slope?)` is Conv. With `layout` NHWC, all but W and B have their "
    "channels last." + EPILOGUE_DESCRIPTION,
    widen=True,
    also=WINDOW_ATTRIBUTES | {"group"},
)
def fused_conv(
    x: Array,
    w: Array,
    bias: Array | None = None,
    residual: Array | None = None,
    slope: Array | None = None,
    *,
    layout: str = "NCHW",
    activation: str = "",
    activation_params: Sequence[float] = (),
    **geometry: Any,
) -> Array:
    if layout == "NHWC":
        channels_first = conv(np.moveaxis(x, -1, 1), w, bias, **geometry)
        result = np.ascontiguousarray(np.moveaxis(channels_first, 1, -1))
    else:
        result = conv(x, w, bias, **geometry)
    return apply_epilogue(result, residual, slope, activation, activation_params)
