"""Finds the nodes that can be quantized: those with a constant float32 weight."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.values import Array, constant_of, is_op, name_of, stored_tensor
from onnxscope.engine.passes.editor import Editor, Patch
from onnxscope.engine.passes.keep_lists import kept_nodes
from onnxscope.engine.passes.matching import Decline, input_of, made_by, operand, other_input, sole_consumer

MATMULS = ("MatMul", "Gemm")
LAYER_OPS = ("Conv", *MATMULS, "Gather")
KEPT = "it is on the list to keep in float32"
# A smaller table is more likely a list of sizes or offsets than an embedding.
_MIN_TABLE_SIZE = 1024
_SAMPLED_ROWS = 128


@dataclass(frozen=True)
class Layer:
    """A Conv, a matmul or an embedding's Gather, with its weight."""

    node: ir.Node
    weight: ir.Value  # as stored, before any Transpose. Tied layers share it
    is_transposed: bool  # whether the stored matrix has a column, and not a row, for each output channel
    has_shared_weight: bool  # before any rewrite took one of its readers away

    @property
    def name(self) -> str:
        return name_of(self.node)

    @property
    def rows(self) -> Array:
        """The weight with the output channels, or a table's entries, on its first axis."""
        array = constant_of(self.weight)
        assert array is not None
        return array.T if self.is_transposed else array

    @property
    def row_stride(self) -> int:
        return max(len(self.rows) // _SAMPLED_ROWS, 1)

    @property
    def sampled_rows(self) -> Array:
        """Enough of the rows to estimate the rounding noise from, in float64."""
        return self.rows[:: self.row_stride].astype(np.float64)

    @property
    def is_conv(self) -> bool:
        return is_op(self.node, "Conv")

    @property
    def is_table(self) -> bool:
        return is_op(self.node, "Gather")

    @property
    def source(self) -> ir.Value:
        """The input that is no weight."""
        return operand(self.node, 1 if self.is_table else 0)

    def for_each_weight(self, channels: Array) -> Array:
        """Spreads one figure for each input channel over [output channels, channels of a group], or broadcasts it."""
        groups = self.node.attributes.get_int("group", 1) or 1
        if groups == 1:
            return channels[None]
        return np.repeat(channels.reshape(groups, -1), len(self.rows) // groups, axis=0)


def as_layer(node: ir.Node) -> Layer | None:
    """The node as a layer, if it has a float32 weight of the right rank."""
    if not is_op(node, *LAYER_OPS):
        return None
    weight = input_of(node, 0 if is_op(node, "Gather") else 1)
    is_transposed = is_op(node, *MATMULS) and not node.attributes.get_int("transB", 0)
    is_shared = weight is not None and len(weight.uses()) > 1
    transpose = made_by(weight, "Transpose")
    if (
        transpose is not None
        and not is_op(node, "Conv")
        and list(transpose.attributes.get_ints("perm", [1, 0])) == [1, 0]
    ):
        weight = transpose.inputs[0]
        is_transposed = not is_transposed
    tensor = None if weight is None else stored_tensor(weight)
    if weight is None or tensor is None or tensor.dtype != ir.DataType.FLOAT or not tensor.size:
        return None
    if not is_op(node, "Conv") and len(tensor.shape) != 2:
        return None
    axis = node.attributes.get_int("axis", 0)
    if is_op(node, "Gather") and (axis != 0 or tensor.size < _MIN_TABLE_SIZE):
        return None
    return Layer(node, weight, is_transposed, is_shared or len(weight.uses()) > 1)


def layers_in(model: ir.Model) -> list[Layer]:
    """The model's layers in running order, with those of its subgraphs."""
    return [layer for node in model.graph.all_nodes() if (layer := as_layer(node))]


def layers_to_quantize(
    editor: Editor, pass_name: str, op_types: tuple[str, ...], keep: tuple[str, ...]
) -> Iterator[Layer]:
    """Yields the layers of these operators, and logs those that are kept or that no pass can take."""
    kept = kept_nodes(editor, keep, f"{pass_name}.keep")
    for layer in layers_in(editor.model):
        if not is_op(layer.node, *op_types):
            continue
        if layer.node in kept:
            editor.decline(layer.node, KEPT)
        elif reason := obstacle(layer):
            editor.decline(layer.node, reason)
        else:
            yield layer


def obstacle(layer: Layer) -> str | None:
    """Why no pass can quantize a layer, if so."""
    attributes = layer.node.attributes
    if attributes.get_int("transA", 0):
        return "it transposes its input"
    if attributes.get_float("alpha", 1.0) != 1 or attributes.get_float("beta", 1.0) != 1:
        return "its alpha or beta is not 1"
    return None


def require_finite(scales: Array) -> None:
    """Declines a weight whose scales show that it holds NaN or an infinity."""
    if not np.isfinite(scales).all():
        raise Decline("its weight has values that are not finite")


def bias_after(layer: Layer) -> tuple[ir.Node, Array] | None:
    """The Add that follows a MatMul, with its constant, if that has one value for each output channel."""
    result = layer.node.outputs[0]
    add = sole_consumer(result, "Add") if is_op(layer.node, "MatMul") else None
    bias = None if add is None else constant_of(other_input(add, result))
    if add is None or bias is None or bias.shape != (len(layer.rows),):
        return None
    return add, bias


def finish_matmul(patch: Patch, layer: Layer, product: ir.Value, shift: Array | None, reason: str) -> None:
    """Puts a quantized product in the place of a MatMul or a Gemm, and takes `shift` off its bias if it has one."""
    node = layer.node
    if (bias := input_of(node, 2)) is not None:
        constant = constant_of(bias)
        if shift is not None and constant is not None:
            product = patch.add("Add", product, (constant - shift).astype(np.float32))
        else:
            product = patch.add("Add", product, bias)
    elif shift is not None and (found := bias_after(layer)):
        node, constant = found
        product = patch.node("Add", [product, (constant - shift).astype(np.float32)], {}, like=node).outputs[0]
    patch.commit({node.outputs[0]: product}, reason)
