"""FlexAttention: attention whose scores and probabilities pass through subgraphs of the model's own."""

import math
from functools import cache, partial

import numpy as np
import onnx

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.attention import attention_flops
from onnxscope.engine.ops.common import InvalidNodeError
from onnxscope.engine.ops.context import Context
from onnxscope.engine.ops.program import Call, Program
from onnxscope.engine.ops.registry import op
from onnxscope.engine.records.operators import Kind


@op("FlexAttention", domain="ai.onnx.preview", kind=Kind.ATTENTION, cost=partial(attention_flops, past_key_index=3))
def flex_attention(
    query: Array,
    key: Array,
    value: Array,
    *,
    scale: float | None = None,
    softmax_precision: int | None = None,
    score_mod: Program | None = None,
    prob_mod: Program | None = None,
    context: Context,
) -> Array:
    """prob_mod(Softmax(score_mod(Q · Kᵀ · scale))) · V, on [batch, heads, length, size]."""
    if any(each.ndim != 4 for each in (query, key, value)):
        raise InvalidNodeError("its inputs must have four axes")
    if not key.shape[1] or query.shape[1] % key.shape[1]:
        raise InvalidNodeError("its query heads must be a multiple of its key and value heads")
    precision = np.promote_types(query.dtype, np.float32)
    if softmax_precision is not None:
        precision = onnx.helper.tensor_dtype_to_np_dtype(softmax_precision)
    if scale is None:
        scale = 1 / math.sqrt(query.shape[-1])
    group = query.shape[1] // key.shape[1]
    keys = np.repeat(key, group, axis=1).astype(precision)
    values = np.repeat(value, group, axis=1).astype(precision)

    def compute(part: str, op_type: str, *operands: Array) -> Array:
        if not context.call.bodies:
            return np.asarray(context.apply(op_type, *operands))
        # A profile has no row for a node with subgraphs, so each part of its own work runs as a node.
        program = _one_node(f"{context.call.name}::{part}", op_type, len(operands), context.call.origins)
        return np.asarray(context.run(program, operands)[0])

    products = compute("scores", "MatMul", query.astype(precision), keys.swapaxes(2, 3))
    scores = _modified((products * scale).astype(precision), score_mod, context)
    probabilities = _modified(compute("probabilities", "Softmax", scores), prob_mod, context)
    return compute("result", "MatMul", probabilities, values).astype(query.dtype)


@cache
def _one_node(name: str, op_type: str, input_count: int, origins: tuple[str, ...]) -> Program:
    """A program of one standard operator. It is the same object in each run, so that a backend keeps its plan."""
    inputs = tuple(f"{name}:{index}" for index in range(input_count))
    call = Call(name, op_type, "", {"": 21}, inputs, (name,), {}, origins)
    return Program(inputs, (name,), (call,), {})


def _modified(tensor: Array, modifier: Program | None, context: Context) -> Array:
    if modifier is None:
        return tensor
    if len(modifier.inputs) != 1 or len(modifier.outputs) != 1:
        raise InvalidNodeError("each of its subgraphs must take one tensor and give one")
    result = context.run(modifier, [tensor])[0]
    if not isinstance(result, np.ndarray) or result.shape != tensor.shape:
        raise InvalidNodeError("each of its subgraphs must keep its tensor's shape")
    return result
