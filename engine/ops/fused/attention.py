"""FusedAttention: softmax(Q·K × scale, masked)·V, with each tensor transposed by its own permutation.

`masking` says what the mask is: a term to "add", or booleans that say which scores to "keep" or to "drop".
"""

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.activations import softmax
from onnxscope.engine.ops.fused.declaration import FunctionBody, OptionalValue, fused_op
from onnxscope.engine.ops.operators import NodeShapes
from onnxscope.engine.records.operators import Kind


def _flops(node: NodeShapes) -> int:
    """The FLOPs of Q·K and of weights·V."""
    k, v = node.inputs[1:3]
    depth, keys = (k[axis] for axis in node.attributes["k_perm"][-2:])
    value_width = v[node.attributes["v_perm"][-1]]
    queries = node.output_size // max(value_width, 1)  # of all heads and sequences
    return int(2 * queries * keys * (depth + value_width))


def _define(
    body: FunctionBody,
    q: ir.Value,
    k: ir.Value,
    v: ir.Value,
    mask: OptionalValue = None,
    *,
    scale: float,
    q_perm: list[int],
    k_perm: list[int],
    v_perm: list[int],
    perm: list[int],
    masking: str = "add",
    fill: float = 0.0,
    nan_to_zero: int = 0,
) -> ir.Value:
    q = body.add("Transpose", q, perm=q_perm)
    k = body.add("Transpose", k, perm=k_perm)
    v = body.add("Transpose", v, perm=v_perm)
    scores = body.add("MatMul", body.times(q, scale), k)
    if mask is None or masking == "add":
        scores = body.plus(scores, mask)
    elif masking == "keep":
        scores = body.add("Where", mask, scores, body.number(fill))
    else:
        scores = body.add("Where", mask, body.number(fill), scores)
    weights = body.add("Softmax", scores, axis=len(perm) - 1)
    if nan_to_zero:
        weights = body.add("Where", body.add("IsNaN", weights), body.number(0), weights)
    return body.add("Transpose", body.add("MatMul", weights, v), perm=perm)


@fused_op(
    "FusedAttention",
    kind=Kind.ATTENTION,
    cost=_flops,
    definition=_define,
    description="`FusedAttention(Q, K, V, mask?)` is softmax(Q·K × `scale`, masked)·V, with each tensor transposed "
    "by its `perm`.",
    widen=True,
)
def fused_attention(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None = None,
    *,
    scale: float,
    q_perm: list[int],
    k_perm: list[int],
    v_perm: list[int],
    perm: list[int],
    masking: str = "add",
    fill: float = 0.0,
    nan_to_zero: int = 0,
) -> Array:
    scores = q.transpose(q_perm) @ k.transpose(k_perm) * scale
    if mask is not None and masking == "add":
        scores = scores + mask
    elif mask is not None:
        scores = np.where(mask, scores, fill) if masking == "keep" else np.where(mask, fill, scores)
    weights = softmax(scores)
    if nan_to_zero:
        weights[np.isnan(weights)] = 0
    return np.ascontiguousarray((weights @ v.transpose(v_perm)).transpose(perm))
