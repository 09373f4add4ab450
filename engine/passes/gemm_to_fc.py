"""Fusion of Gemm, and of MatMul with an epilogue, into the fully connected node."""

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.values import ENGINE_DOMAIN, Array, constant_of
from onnxscope.engine.ops.common import is_float
from onnxscope.engine.passes.definition import graph_pass
from onnxscope.engine.passes.editor import Editor
from onnxscope.engine.passes.epilogue import EpilogueMatcher
from onnxscope.engine.passes.layers import per_channel_values
from onnxscope.engine.passes.matching import Decline, input_of, required_constant
from onnxscope.engine.text.wording import format_shape


@graph_pass(
    "gemm-to-fc", "engine", "Turn Gemm, and MatMul with a bias, into a fully connected node", removes_kernels=True
)
def gemm_to_fc(editor: Editor) -> None:
    """activation(alpha × A·B + beta × C + bias + residual) → FullyConnected(A, alpha × B, beta × C + bias, residual).

    B is a constant matrix, and C and the bias are constants with one value per column.
    """
    matcher = EpilogueMatcher(editor)
    for node in editor.nodes("Gemm", "MatMul"):
        # A matmul of two activations is not worth logging as a skipped rewrite.
        if node.op_type == "Gemm" or constant_of(node.inputs[1]) is not None:
            with editor.attempt(node):
                _convert(editor, matcher, node)


def _convert(editor: Editor, matcher: EpilogueMatcher, node: ir.Node) -> None:
    a, b, c = (input_of(node, index) for index in range(3))
    weight = required_constant(b, "B")
    if node.attributes.get_int("transA", 0):
        raise Decline("A is transposed")
    if weight.ndim != 2:
        raise Decline(f"B has the shape {format_shape(weight.shape)}, and is not a matrix")
    if not is_float(weight.dtype):
        raise Decline(f"it multiplies {weight.dtype}, not floats")
    transposed = node.attributes.get_int("transB", 0)
    columns = weight.shape[0 if transposed else 1]
    # Where the rank is unknown, the lowest possible one decides which biases leave it unchanged.
    lowest_rank = 2 if node.op_type == "Gemm" and editor.opset < 29 else 1
    rank = editor.rank(a) or lowest_rank

    def as_bias(constant: Array) -> Array | None:
        return per_channel_values(constant, rank, rank - 1, columns)

    alpha = node.attributes.get_float("alpha", 1.0)
    beta = node.attributes.get_float("beta", 1.0)
    bias = None
    if c is not None and beta != 0:
        given = required_constant(c, f"C, of {_shape_text(editor, c)},")
        if (bias := as_bias(given)) is None:
            raise Decline(f"C has the shape {format_shape(given.shape)}, which is not one value per column")
        bias = _scaled(bias, beta, "beta")
    scaled_weight = _scaled(weight, alpha, "alpha")

    epilogue = matcher.match([node], as_bias)
    if node.op_type == "MatMul" and not epilogue.parts:
        return
    bias = epilogue.bias_with(bias)
    inputs = [a, b if alpha == 1 else scaled_weight, bias, epilogue.residual, epilogue.slope]
    attributes = {"transB": 1} if transposed else {}
    reason = f"B is a constant {format_shape(weight.shape)} matrix"
    if bias is not None:
        reason += ", and the bias has one value per column"
    if epilogue.parts:
        reason += f"; its output feeds only its {epilogue.describe()}"
    attributes |= epilogue.attributes
    editor.replace(epilogue.nodes, "FullyConnected", inputs, attributes, reason, domain=ENGINE_DOMAIN)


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
