"""Folds constant scales and biases into the Conv, ConvTranspose or Gemm beside them."""

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.values import Array, constant_of
from onnxscope.engine.ops.common import is_float
from onnxscope.engine.passes.definition import graph_pass
from onnxscope.engine.passes.editor import Editor
from onnxscope.engine.passes.layers import LAYERS, Layer, per_channel_values
from onnxscope.engine.passes.matching import Decline, made_by, operand, operand_orders, require_private, sole_consumer
from onnxscope.engine.passes.runtime_fusions import require_unfused_scale
from onnxscope.engine.text.wording import format_shape


@graph_pass(
    "fold-affine", "standard", "Fold constant scales and biases into Conv, ConvTranspose or Gemm", removes_kernels=True
)
def fold_affine(editor: Editor) -> None:
    """c × (W·x + b) + d → (c × W)·x + (c × b + d), and W·(c × x) → (W × c)·x.

    c and d are constants with one value per channel. Div and Sub count as Mul and Add of 1/c and −d.
    """
    for node in editor.nodes("Add", "Sub", "Mul", "Div"):
        with editor.attempt(node), np.errstate(all="ignore"):
            if (parts := _variable_and_constant(node)) is not None:
                _fold_into_producer(editor, node, *parts)
    # Backwards, so that a run of scales goes in one by one.
    for node in reversed(list(editor.nodes("Mul", "Div"))):
        with editor.attempt(node), np.errstate(all="ignore"):
            if node.graph is not None and (parts := _variable_and_constant(node)) is not None:
                _fold_into_consumer(editor, node, *parts)


def _variable_and_constant(node: ir.Node) -> tuple[ir.Value, Array] | None:
    """Returns the node's variable operand and its constant of floats, if it has them."""
    for x, other in operand_orders(node):
        if (constant := constant_of(other)) is not None and is_float(constant.dtype):
            return x, constant
    return None


def _per_channel(node: ir.Node, constant: Array, layer: Layer, channels: int) -> Array:
    """Returns the node's constant as a factor or a shift for each channel, in float64."""
    if (values := per_channel_values(constant, layer.rank, 1, channels)) is None:
        raise Decline(f"its constant, of shape {format_shape(constant.shape)}, is not one value per channel")
    wide = values.astype(np.float64)
    if node.op_type == "Div":
        return 1 / wide
    if node.op_type == "Sub":
        return -wide
    return wide


def _fold_into_producer(editor: Editor, node: ir.Node, x: ir.Value, constant: Array) -> None:
    matmul = made_by(x, "MatMul")
    if matmul is not None and node.op_type == "Add":
        _make_gemm(editor, matmul, node, constant)
    if (producer := made_by(x, *LAYERS)) is None:
        return
    require_private(producer, [node])
    layer = Layer(editor, producer)
    values = _per_channel(node, constant, layer, layer.output_channels)
    channels = f"each of {producer.op_type}'s output channels"
    if node.op_type in ("Mul", "Div"):
        layer.fold_after(node, factor=values, shift=None, reason=f"it only scales {channels}")
    else:
        layer.fold_after(node, factor=None, shift=values, reason=f"it only shifts {channels}")


def _make_gemm(editor: Editor, matmul: ir.Node, add: ir.Node, constant: Array) -> None:
    """MatMul(A, B) + bias → Gemm(A, B, bias), where A is a matrix and B a constant one."""
    weight = constant_of(matmul.inputs[1])
    if weight is None or weight.ndim != 2 or editor.rank(matmul.inputs[0]) != 2:
        return
    if (bias := per_channel_values(constant, 2, 1, weight.shape[1])) is not None:
        require_private(matmul, [add])
        editor.replace([matmul, add], "Gemm", [*matmul.inputs, bias], {}, "a MatMul of matrices with a bias is Gemm")


def _fold_into_consumer(editor: Editor, node: ir.Node, x: ir.Value, constant: Array) -> None:
    consumer = sole_consumer(node.outputs[0], *LAYERS)
    if consumer is None or len(node.outputs[0].uses()) != 1 or operand(consumer) is not node.outputs[0]:
        return
    layer = Layer(editor, consumer)
    require_unfused_scale(node)
    shape = editor.shape(x)
    if constant.ndim and (shape is None or len(shape) != layer.rank):
        raise Decline("its constant may add axes to its input")
    if constant.size > 1 and (not shape or shape[1] != layer.input_channels or consumer.attributes.get_int("transA")):
        raise Decline(f"its constant is not known to line up with {consumer.op_type}'s input channels")
    factor = _per_channel(node, constant, layer, layer.input_channels)
    layer.fold_before(x, factor, f"it only scales each of {consumer.op_type}'s input channels")
