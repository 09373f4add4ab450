"""Restores the meaning of the nodes that ONNX's version converter changes without a word."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.values import Array, attribute_values, constant_of, is_op, name_of, to_tensor
from onnxscope.engine.passes.editor import Editor
from onnxscope.engine.passes.matching import graph_of, operand
from onnxscope.engine.records.errors import UnsupportedError


def repair_conversion(editor: Editor, converted: ir.Graph, version: int) -> None:
    """Repairs the graph that the converter made for this opset. The editor still holds the model as it was."""
    for node in list(converted.all_nodes()):
        if is_op(node, "Softmax", "LogSoftmax") and version < 13 <= editor.opset:
            _normalize_one_axis(editor, node)
        elif is_op(node, "Resize") and editor.opset == 10 < version:
            _round_up_when_shrinking(editor, node)
        elif is_op(node, "GroupNormalization") and editor.opset < 21 <= version:
            _scale_each_channel(editor, node)


def _normalize_one_axis(editor: Editor, node: ir.Node) -> None:
    """Softmax(x, axis) → Transpose(Softmax(Transpose(x), last)). Before opset 13, it takes all axes from `axis` on."""
    axis = node.attributes.get_int("axis", -1)
    rank = editor.rank(node.inputs[0])
    if rank is None:
        if axis != -1:
            raise UnsupportedError(f"'{node.name}' ({node.op_type}) needs opset 13, since its input's rank is unknown.")
        return
    last = rank - 1
    node.attributes["axis"] = ir.AttrInt64("axis", last)
    if axis % rank == last:
        return
    order = list(range(rank))
    order[axis], order[last] = order[last], order[axis]
    swapped = _add_before(editor, node, "Transpose", [operand(node)], perm=order)
    normalized = _add_before(editor, node, node.op_type, [swapped], axis=last)
    # The node itself swaps back, so that its result keeps its name and its readers.
    node.op_type = "Transpose"
    node.attributes.clear()
    node.attributes["perm"] = ir.AttrInt64s("perm", order)
    node.replace_input_with(0, normalized)


def _round_up_when_shrinking(editor: Editor, node: ir.Node) -> None:
    """Opset 10's nearest neighbour rounds up along an axis that shrinks. The converter has every axis round down."""
    if node.attributes.get_string("mode", "nearest") != "nearest":
        return
    scales = constant_of(node.inputs[2])
    if scales is None:
        editor.notes.append(f"'{node.name}' computes its scales. With one below 1, it now picks other pixels.")
    elif scales.max() <= 1:
        node.attributes["nearest_mode"] = ir.AttrString("nearest_mode", "ceil")
    elif scales.min() < 1:
        shrinking = _constant(editor, node, np.minimum(scales, 1))
        attributes = attribute_values(node) | {"nearest_mode": "ceil"}
        node.replace_input_with(0, _add_before(editor, node, "Resize", [*node.inputs[:2], shrinking], **attributes))
        node.replace_input_with(2, _constant(editor, node, np.maximum(scales, 1)))


def _scale_each_channel(editor: Editor, node: ir.Node) -> None:
    """GroupNormalization has a scale and a bias for each group, and from opset 21 on for each channel."""
    shape = editor.shape(node.inputs[0]) or ()
    channels = shape[1] if len(shape) > 1 else None
    if not isinstance(channels, int):
        raise UnsupportedError(f"'{node.name}' ({node.op_type}) cannot go to opset 21 with unknown channels.")
    groups = node.attributes.get_int("num_groups", 1)
    for index in (1, 2):
        if editor.shape(node.inputs[index]) != (channels,):
            group_of_channel = _constant(editor, node, np.arange(channels, dtype=np.int64) * groups // channels)
            node.replace_input_with(index, _add_before(editor, node, "Gather", [node.inputs[index], group_of_channel]))


def _constant(editor: Editor, reader: ir.Node, array: Array) -> ir.Value:
    return _add_before(editor, reader, "Constant", [], value=to_tensor(array))


def _add_before(
    editor: Editor, reader: ir.Node, op: str, inputs: Sequence[ir.Value | None], **attributes: Any
) -> ir.Value:
    """Adds a node, and returns its result. Unlike a Patch, it logs no rewrite of its own."""
    node = ir.node(op, inputs, attributes, name=editor.fresh_node_name(f"{name_of(reader)}/{op}"))
    node.outputs[0].name = editor.fresh_value_name(f"{node.name}.out")
    graph_of(reader).insert_before(reader, node)
    return node.outputs[0]
