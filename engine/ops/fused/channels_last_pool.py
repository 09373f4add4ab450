"""ChannelsLastPool: MaxPool or AveragePool on a tensor with its channels last."""

from typing import Any

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.common import widened
from onnxscope.engine.ops.context import Context
from onnxscope.engine.ops.fused.declaration import FunctionBody, fused_op
from onnxscope.engine.ops.pooling import average_pool, pool_flops
from onnxscope.engine.ops.windows import POOL_ATTRIBUTES
from onnxscope.engine.records.operators import Kind

CHANNELS_LAST_POOL_ATTRIBUTES = POOL_ATTRIBUTES | {"count_include_pad", "storage_order"}


def _define(body: FunctionBody, x: ir.Value, *, pool: str, **geometry: Any) -> ir.Value:
    return body.add_channels_last(pool, x, **geometry)


@fused_op(
    "ChannelsLastPool",
    kind=Kind.POOLING,
    cost=pool_flops,
    definition=_define,
    description="`ChannelsLastPool(X)` is the operator that `pool` names, on a tensor with its channels last.",
    also=CHANNELS_LAST_POOL_ATTRIBUTES,
)
def channels_last_pool(x: Array, *, pool: str, context: Context, **geometry: Any) -> Array:
    channels_first = np.moveaxis(x, -1, 1)
    if pool == "AveragePool":
        # Its divisor depends on the model's opset, which `context.apply` would not pass on.
        pooled = average_pool(widened(channels_first), context=context, **geometry)
    else:
        pooled = context.apply(pool, channels_first, **geometry)
    return np.ascontiguousarray(np.moveaxis(pooled, 1, -1), x.dtype)
