"""Replaces sequences whose items are known with those items."""

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.values import constant_of, name_of
from onnxscope.engine.ops import sequences
from onnxscope.engine.passes.definition import graph_pass
from onnxscope.engine.passes.disputed import require_undisputed
from onnxscope.engine.passes.editor import Editor
from onnxscope.engine.passes.growth import NAME_SUFFIX_BYTES
from onnxscope.engine.passes.matching import Decline, input_of, made_by, operand, required_constant


@graph_pass(
    "remove-sequences", "standard", "Replace sequences with their items", reveals_shapes=True, removes_kernels=True
)
def remove_sequences(editor: Editor) -> None:
    """SequenceAt(SequenceConstruct(a, b), 1) → b, and likewise for the other sequence operators.

    Each node that makes a sequence of known items first becomes a SequenceConstruct.
    """
    for node in editor.nodes(
        "SplitToSequence", "SequenceInsert", "SequenceErase", "SequenceAt", "SequenceLength", "ConcatFromSequence"
    ):
        with editor.attempt(node):
            try:
                if node.op_type == "SplitToSequence":
                    _split(editor, node)
                else:
                    _resolve(editor, node)
            except (IndexError, ValueError) as error:
                raise Decline(f"it cannot run: {error}") from error


def _split(editor: Editor, node: ir.Node) -> None:
    """SplitToSequence(x) → SequenceConstruct(Split(x)), if the number of parts is fixed."""
    require_undisputed(editor, node)
    x = operand(node)
    axis = node.attributes.get_int("axis", 0)
    given = input_of(node, 1)
    split = None if given is None else required_constant(given, "its split")
    shape = editor.shape(x)
    if split is not None and split.ndim:
        total: int | str | None = int(split.sum())
    else:
        total = shape[axis] if shape else None
    if not isinstance(total, int) or not total:
        raise Decline("the number of its parts is not known")
    if node.outputs[0].is_graph_output():
        raise Decline("the sequence is a graph output")
    sizes = sequences.sequence_sizes(total, split)

    squeezes = split is None and not node.attributes.get_int("keepdims", 1)
    # Each part is named twice and has a size. Its Squeeze names four more things, and brings a weight.
    names_per_part = 8 if squeezes else 2
    editor.budget.spend(len(sizes) * names_per_part * (len(name_of(node)) + NAME_SUFFIX_BYTES))

    patch = editor.patch(node)
    if editor.opset >= 13:
        splitter = patch.node("Split", [x, np.array(sizes, np.int64)], {"axis": axis}, outputs=len(sizes))
    else:
        splitter = patch.node("Split", [x], {"axis": axis, "split": sizes}, outputs=len(sizes))
    parts = list(splitter.outputs)
    if squeezes:
        parts = [patch.with_axes("Squeeze", part, [axis]) for part in parts]
    patch.commit({node.outputs[0]: patch.add("SequenceConstruct", *parts)}, f"it always has {len(sizes)} parts")


def _resolve(editor: Editor, node: ir.Node) -> None:
    """Applies a sequence operator to the items of the SequenceConstruct that it reads."""
    if (source := made_by(operand(node), "SequenceConstruct", "SequenceEmpty")) is None:
        raise Decline("the sequence's items are not known")
    items = [item for item in source.inputs if item]
    reason = "the sequence's items are known"
    position = input_of(node, 2 if node.op_type == "SequenceInsert" else 1)
    if position is not None and constant_of(position) is None:
        raise Decline("its position is not a constant")
    if node.op_type == "SequenceAt":
        editor.substitute(node, [sequences.sequence_at(items, required_constant(position, "its position"))], reason)
    elif node.op_type == "SequenceLength":
        editor.substitute(node, [sequences.sequence_length(items)], reason)
    elif node.op_type == "SequenceInsert":
        longer = sequences.sequence_insert(items, operand(node, 1), constant_of(position))
        editor.replace([node], "SequenceConstruct", longer, {}, reason)
    elif node.op_type == "SequenceErase" and len(items) > 1:
        editor.replace([node], "SequenceConstruct", sequences.sequence_erase(items, constant_of(position)), {}, reason)
    elif node.op_type == "ConcatFromSequence" and items:
        axis = node.attributes.get_int("axis", 0)
        stacks = node.attributes.get_int("new_axis", 0)
        if stacks:
            # Each item's Unsqueeze names four more things, and brings a weight.
            editor.budget.spend(len(items) * 6 * (len(name_of(node)) + NAME_SUFFIX_BYTES))
        patch = editor.patch(node)
        if stacks:
            items = [patch.with_axes("Unsqueeze", item, [axis]) for item in items]
        patch.commit({node.outputs[0]: patch.add("Concat", *items, axis=axis)}, reason)
