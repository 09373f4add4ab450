"""Folds constant scales and biases into the Conv, ConvTranspose or Gemm beside them."""

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.values import Array, constant_of
from onnxscope.engine.ops.common import is_float
from onnxscope.engine.passes.definition import graph_pass
from onnxscope.engine.passes.editor import Editor
from onnxscope.engine.passes.layers import LAYERS, Layer, per_channel_values
from onnxscope.engine.passes.matching import Decline, made_by, operand, operand_orders, require_private, sole_consumer
from onnxscope.engine.text.wording import format_shape


@graph_pass(
    "fold-affine", "standard", "Fold constant scales and biases into Conv, ConvTranspose or Gemm", removes_kernels=True
)
def fold_affine(editor: Editor) -> None:
    for node in editor.nodes("Add", "Sub", "Mul", "Div"):
        with editor.attempt(node), np.errstate(all="ignore"):
            if (parts := _split(node)) is not None:
                _fold_into_producer(editor, node, *parts)
    # Backwards, so that a run of scales goes in one by one.
    for node in reversed(list(editor.nodes("Mul", "Div"))):
        with editor.attempt(node), np.errstate(all="ignore"):
            if node.graph is not None and (parts := _split(node)) is not None:
                _fold_into_consumer(editor, node, *parts)


def _split(node: ir.Node) -> tuple[ir.Value, Array] | None:
    """The variable operand and the constant."""
    for x, other in operand_orders(node):
        if (constant := constant_of(other)) is not None and is_float(constant.dtype):
            return x, constant
    return None


def _per_channel(node: ir.Node, constant: Array, layer: Layer, channels: int) -> Array:
    if (values := per_channel_values(constant, layer.rank, 1, channels)) is None:
        raise Decline(f"its constant, of shape {format_shape(constant.shape)}, is not one value per channel")
    wide = values.astype(np.float64)
    return 1 / wide if node.op_type == "Div" else -wide if node.op_type == "Sub" else wide


def _fold_into_producer(editor: Editor, node: ir.Node, x: ir.Value, constant: Array) -> None:
    if (product := made_by(x, "MatMul")) is not None and node.op_type == "Add":
        _make_gemm(editor, product, node, constant)
    if (producer := made_by(x, *LAYERS)) is None:
        return
    require_private(producer, [node])
    layer = Layer(editor, producer)
    values, scales = _per_channel(node, constant, layer, layer.outputs), node.op_type in ("Mul", "Div")
    reason = f"it only {'scales' if scales else 'shifts'} each of {producer.op_type}'s output channels"
    layer.fold_after(node, values if scales else None, None if scales else values, reason)


def _make_gemm(editor: Editor, product: ir.Node, add: ir.Node, constant: Array) -> None:
    weight = constant_of(product.inputs[1])
    if weight is None or weight.ndim != 2 or editor.rank(product.inputs[0]) != 2:
        return
    if (bias := per_channel_values(constant, 2, 1, weight.shape[1])) is not None:
        require_private(product, [add])
        editor.replace([product, add], "Gemm", [*product.inputs, bias], {}, "a product of matrices with a bias is Gemm")


def _fold_into_consumer(editor: Editor, node: ir.Node, x: ir.Value, constant: Array) -> None:
    consumer = sole_consumer(node.outputs[0], *LAYERS)
    if consumer is None or [value is node.outputs[0] for value in consumer.inputs].count(True) != 1:
        return
    if operand(consumer) is not node.outputs[0]:
        return
    layer, shape = Layer(editor, consumer), editor.shape(x)
    if constant.ndim and (shape is None or len(shape) != layer.rank):
        raise Decline("its constant may add axes to its input")
    if constant.size > 1 and (not shape or shape[1] != layer.inputs or consumer.attributes.get_int("transA")):
        raise Decline(f"its constant is not known to line up with {consumer.op_type}'s input channels")
    factor = _per_channel(node, constant, layer, layer.inputs)
    layer.fold_before(x, factor, f"it only scales each of {consumer.op_type}'s input channels")
