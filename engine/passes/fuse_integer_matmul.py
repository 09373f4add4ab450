"""Fuses MatMulInteger with the scaling back to floats, and with what follows that."""

import onnx_ir as ir

from onnxscope.engine.graph.values import ENGINE_DOMAIN, constant_of
from onnxscope.engine.passes.definition import graph_pass
from onnxscope.engine.passes.editor import Editor
from onnxscope.engine.passes.epilogue import TailMatcher
from onnxscope.engine.passes.layers import per_channel_values
from onnxscope.engine.passes.matching import Decline, input_of, made_by, other_input, required_constant, sole_consumer


@graph_pass(
    "fuse-integer-matmul", "engine", "Fuse MatMulInteger with its scaling, bias and activation", removes_kernels=True
)
def fuse_integer_matmul(editor: Editor) -> None:
    matcher = TailMatcher(editor)
    for node in editor.nodes("MatMulInteger"):
        with editor.attempt(node):
            _fuse(editor, matcher, node)


def _fuse(editor: Editor, matcher: TailMatcher, node: ir.Node) -> None:
    weight = required_constant(node.inputs[1], "B")
    if weight.ndim != 2:
        raise Decline("B is not a matrix")
    cast = sole_consumer(node.outputs[0], "Cast")
    scaling = (
        sole_consumer(cast.outputs[0], "Mul") if cast and cast.attributes.get_int("to") == ir.DataType.FLOAT else None
    )
    if cast is None or scaling is None or (scale := other_input(scaling, cast.outputs[0])) is cast.outputs[0]:
        raise Decline("its sums do not go through just a Cast to float32 and a Mul")
    scales: list[ir.Value | None] = [scale]
    if (product := made_by(scale, "Mul")) is not None and constant_of(product.inputs[1]) is not None:
        scales = list(product.inputs)
    rank = editor.rank(node.inputs[0]) or 1
    tail = matcher.match([node, cast, scaling], lambda bias: per_channel_values(bias, rank, rank - 1, weight.shape[1]))
    if editor.rank(scaling.outputs[0]) not in (None, rank) and tail.added_bias is not None:
        raise Decline("its scale adds axes")
    inputs = [
        *node.inputs[:2],
        tail.added_bias,
        tail.residual,
        tail.slope,
        input_of(node, 2),
        input_of(node, 3),
        *scales,
    ]
    reason = "its sums are only scaled to floats" + (f", and feed only its {tail.describe()}" if tail.parts else "")
    editor.replace(tail.nodes, "IntegerFullyConnected", inputs, tail.attributes, reason, domain=ENGINE_DOMAIN)
