"""Turns Gemm, and MatMul with a bias, into the fully connected node where the shapes allow it."""

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.values import ENGINE_DOMAIN, Array, constant_of
from onnxscope.engine.ops.common import is_float
from onnxscope.engine.passes.definition import graph_pass
from onnxscope.engine.passes.editor import Editor
from onnxscope.engine.passes.epilogue import TailMatcher
from onnxscope.engine.passes.layers import per_channel_values
from onnxscope.engine.passes.matching import Decline, input_of, required_constant
from onnxscope.engine.text.wording import format_shape


@graph_pass(
    "gemm-to-fc", "engine", "Turn Gemm, and MatMul with a bias, into a fully connected node", removes_kernels=True
)
def gemm_to_fc(editor: Editor) -> None:
    matcher = TailMatcher(editor)
    for node in editor.nodes("Gemm", "MatMul"):
        # A product of two activations is no near miss.
        if node.op_type == "Gemm" or constant_of(node.inputs[1]) is not None:
            with editor.attempt(node):
                _convert(editor, matcher, node)


def _convert(editor: Editor, matcher: TailMatcher, node: ir.Node) -> None:
    a, b, c = (input_of(node, index) for index in range(3))
    weight, transposed = required_constant(b, "B"), node.attributes.get_int("transB", 0)
    if node.attributes.get_int("transA", 0):
        raise Decline("A is transposed")
    if weight.ndim != 2:
        raise Decline(f"B has the shape {format_shape(weight.shape)}, and is not a matrix")
    if not is_float(weight.dtype):
        raise Decline(f"it multiplies {weight.dtype}, not floats")
    columns, a_shape = weight.shape[0 if transposed else 1], editor.shape(a)
    # Where the rank is unknown, the lowest possible one decides which biases leave it unchanged.
    rank = len(a_shape) if a_shape else 2 if node.op_type == "Gemm" and editor.opset < 29 else 1

    def as_bias(constant: Array) -> Array | None:
        return per_channel_values(constant, rank, rank - 1, columns)

    alpha, beta = (node.attributes.get_float(name, 1.0) for name in ("alpha", "beta"))
    bias = None
    if c is not None and beta != 0:
        given = required_constant(c, f"C, of {_shape_text(editor, c)},")
        if (bias := as_bias(given)) is None:
            raise Decline(f"C has the shape {format_shape(given.shape)}, which is not one value per column")
        bias = _scaled(bias, beta, "beta")
    scaled_weight = _scaled(weight, alpha, "alpha")

    tail = matcher.match([node], as_bias)
    if node.op_type == "MatMul" and not tail.parts:
        return
    bias = tail.bias_with(bias)
    inputs = [a, b if alpha == 1 else scaled_weight, bias, tail.residual, tail.slope]
    reason = f"B is a constant {format_shape(weight.shape)} matrix"
    reason += "" if bias is None else ", and the bias has one value per column"
    reason += f"; its output feeds only its {tail.describe()}" if tail.parts else ""
    attributes = ({"transB": 1} if transposed else {}) | tail.attributes
    editor.replace(tail.nodes, "FullyConnected", inputs, attributes, reason, domain=ENGINE_DOMAIN)


def _shape_text(editor: Editor, value: ir.Value) -> str:
    shape = editor.shape(value)
    return "unknown shape" if shape is None else f"shape {format_shape(shape)}"


def _scaled(constant: Array, factor: float, name: str) -> Array:
    if factor == 1:
        return constant
    with np.errstate(all="ignore"):
        scaled = (constant.astype(np.float64) * factor).astype(constant.dtype)
    if np.any(np.isfinite(scaled) != np.isfinite(constant)):
        raise Decline(f"folding {name} into the constant would overflow {constant.dtype}")
    return scaled
