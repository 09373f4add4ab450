"""Fusion of MatMulInteger with its scaling back to floats, and with its epilogue."""

import onnx_ir as ir

from onnxscope.engine.graph.values import ENGINE_DOMAIN, Array, constant_of
from onnxscope.engine.passes.definition import graph_pass
from onnxscope.engine.passes.editor import Editor
from onnxscope.engine.passes.epilogue import EpilogueMatcher
from onnxscope.engine.passes.layers import per_channel_values
from onnxscope.engine.passes.matching import Decline, input_of, made_by, other_input, required_constant, sole_consumer


@graph_pass(
    "fuse-integer-matmul", "engine", "Fuse MatMulInteger with its scaling, bias and activation", removes_kernels=True
)
def fuse_integer_matmul(editor: Editor) -> None:
    """activation(Cast(MatMulInteger(A, B)) × scale + bias + residual) → IntegerFullyConnected.

    B is a constant matrix. A scale of the form a_scale × b_scale, with the second a constant, goes in as both.
    """
    matcher = EpilogueMatcher(editor)
    for node in editor.nodes("MatMulInteger"):
        with editor.attempt(node):
            _fuse(editor, matcher, node)


def _fuse(editor: Editor, matcher: EpilogueMatcher, node: ir.Node) -> None:
    weight = required_constant(node.inputs[1], "B")
    if weight.ndim != 2:
        raise Decline("B is not a matrix")
    cast, scaling = _match_dequantization(node)
    scales = _factors(other_input(scaling, cast.outputs[0]))
    rank = editor.rank(node.inputs[0]) or 1

    def as_bias(constant: Array) -> Array | None:
        return per_channel_values(constant, rank, rank - 1, weight.shape[1])

    epilogue = matcher.match([node, cast, scaling], as_bias)
    if editor.rank(scaling.outputs[0]) not in (None, rank) and epilogue.added_bias is not None:
        raise Decline("its scale adds axes")
    zero_points = [input_of(node, 2), input_of(node, 3)]
    inputs = [*node.inputs[:2], epilogue.added_bias, epilogue.residual, epilogue.slope, *zero_points, *scales]
    reason = "its sums are only scaled to floats"
    if epilogue.parts:
        reason += f", and feed only its {epilogue.describe()}"
    editor.replace(epilogue.nodes, "IntegerFullyConnected", inputs, epilogue.attributes, reason, domain=ENGINE_DOMAIN)


def _match_dequantization(matmul: ir.Node) -> tuple[ir.Node, ir.Node]:
    """Matches Mul(Cast(sums, to=float32), scale), and returns the Cast and the Mul."""
    cast = sole_consumer(matmul.outputs[0], "Cast")
    if cast is not None and cast.attributes.get_int("to") == ir.DataType.FLOAT:
        sums = cast.outputs[0]
        scaling = sole_consumer(sums, "Mul")
        if scaling is not None and other_input(scaling, sums) is not sums:
            return cast, scaling
    raise Decline("its sums do not go through just a Cast to float32 and a Mul")


def _factors(scale: ir.Value) -> list[ir.Value | None]:
    multiply = made_by(scale, "Mul")
    if multiply is not None and constant_of(multiply.inputs[1]) is not None:
        return list(multiply.inputs)
    return [scale]
