"""The small gated operators around linear attention and mixtures of experts."""

import math

from onnxscope.engine.ops.common import InvalidNodeError
from onnxscope.engine.ops.composing import as_type, as_wide, plus, reshape
from onnxscope.engine.ops.context import Composer, Operand
from onnxscope.engine.ops.operators import per_element
from onnxscope.engine.ops.registry import microsoft_composite
from onnxscope.engine.records.operators import Kind


@microsoft_composite("LinearAttentionGate", kind=Kind.ACTIVATION, cost=per_element(4))
def linear_attention_gate(
    a: Operand, bias: Operand, scale: Operand, b: Operand = None, *, context: Composer
) -> tuple[Operand, Operand]:
    """The decay, scale · softplus(a + bias), and beta, sigmoid(b)."""
    g = context
    if b is None and g.wants_output(1):
        raise InvalidNodeError("its second output needs its fourth input")
    decay = g.apply("Mul", g.apply("Softplus", plus(g, as_wide(g, a), bias)), scale)
    return as_type(g, decay, a.dtype), None if b is None else g.apply("Sigmoid", b)


@microsoft_composite("GatedRMSNorm", kind=Kind.NORMALIZATION, cost=per_element(6))
def gated_rms_norm(
    x: Operand, scale: Operand, gate: Operand, *, activation: str = "silu", epsilon: float = 1e-5, context: Composer
) -> Operand:
    """An RMS norm of each run of as many elements as the scale has, times the activated gate."""
    g = context
    if activation not in ("silu", "swish", "sigmoid"):
        raise NotImplementedError(f"the activation '{activation}' is not supported")
    (size,) = scale.shape
    if x.shape[-1] % size or gate.shape != x.shape:
        raise InvalidNodeError("its scale's length must divide the last axis, and its gate must have its input's shape")
    runs = reshape(g, as_wide(g, x), math.prod(x.shape) // size, size)
    normal = reshape(g, g.apply("RMSNormalization", runs, as_wide(g, scale), epsilon=epsilon), *x.shape)
    opened = g.apply("Sigmoid" if activation == "sigmoid" else "Swish", as_wide(g, gate))
    return as_type(g, g.apply("Mul", normal, opened), x.dtype)


@microsoft_composite("GatedAdd", kind=Kind.ELEMENTWISE, cost=per_element(2))
def gated_add(x: Operand, y: Operand, gate: Operand, gate_weight: Operand = None, *, context: Composer) -> Operand:
    """x + y · gate, with one gate for each row."""
    if gate_weight is not None:
        raise NotImplementedError("a gate that is projected by gate_weight is not supported")
    if y.shape != x.shape or gate.shape != (*x.shape[:-1], 1):
        raise InvalidNodeError("it needs two inputs of one shape, and one gate for each of their rows")
    return context.apply("Add", x, context.apply("Mul", y, gate))
