"""Removes nodes that do nothing, and nodes that nothing needs."""

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.values import constant_of, is_op, is_used, numpy_dtype
from onnxscope.engine.passes.definition import graph_pass
from onnxscope.engine.passes.editor import Editor
from onnxscope.engine.passes.matching import input_of, operand_orders

# The operand that leaves the other as it is.
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "Pow": 1}


@graph_pass("clean-up", "standard", "Eliminate identities, no-ops and dead code", removes_kernels=True)
def clean_up(editor: Editor) -> None:
    for node in editor.nodes():
        with editor.attempt(node):
            if is_op(node, *_NEUTRAL):
                _drop_neutral_operand(editor, node)
            elif is_op(node, "Concat"):
                _drop_empty_parts(editor, node)
            elif not node.domain and (reason := _why_it_does_nothing(editor, node)):
                editor.bypass(node, reason)
    for node in reversed(list(editor.nodes())):
        if node.graph is not None and not is_op(node, "Constant") and not any(map(is_used, node.outputs)):
            editor.substitute(node, (), "no output of the graph depends on it")


def _drop_neutral_operand(editor: Editor, node: ir.Node) -> None:
    neutral = _NEUTRAL[node.op_type]
    for x, other in operand_orders(node):
        if editor.scalar(other, x) == neutral:
            editor.substitute(node, [x], f"{node.op_type} with {neutral} changes nothing")
            return


def _drop_empty_parts(editor: Editor, node: ir.Node) -> None:
    axis = node.attributes.get_int("axis", 0)
    shapes = [editor.shape(value) for value in node.inputs]
    parts = [x for x, shape in zip(node.inputs, shapes, strict=True) if not shape or shape[axis % len(shape)] != 0]
    if len(parts) == 1:
        editor.substitute(node, parts, "only one of its parts holds anything")
    elif 0 < len(parts) < len(node.inputs):
        editor.replace([node], "Concat", parts, node.attributes, "some of its parts are empty")


def _why_it_does_nothing(editor: Editor, node: ir.Node) -> str | None:
    x = input_of(node, 0)
    match node.op_type:
        case "Identity":
            return "Identity passes its input on"
        case "Dropout" if not any(map(is_used, node.outputs[1:])) and _is_all(input_of(node, 2), 0, default=True):
            return "Dropout does nothing outside training"
        case "Cast" if (dtype := editor.dtype(x)) and dtype == numpy_dtype(node.attributes.get_int("to", 0)).name:
            return f"its input is {dtype} already"
        case "CastLike" if (dtype := editor.dtype(x)) and dtype == editor.dtype(node.inputs[1]):
            return f"its input is {dtype} already"
        case "Transpose" if (order := node.attributes.get_ints("perm")) and list(order) == list(range(len(order))):
            return "its permutation moves no axis"
        case "Sum" | "Max" | "Min" | "Mean" | "Split" if len(node.inputs) == len(node.outputs) == 1:
            return f"{node.op_type} of a single part is that part"
        case "Pad" if _is_all(input_of(node, 1), 0) or not any(node.attributes.get_ints("pads", [1])):
            return "its pads are all zero"
        case "Tile" if _is_all(input_of(node, 1), 1):
            return "it repeats nothing"
        case "Reshape" | "Flatten" | "Expand" if _keeps_shape(editor, node):
            return "its output has its input's shape"
        case "Slice" if _keeps_shape(editor, node) and _is_all(input_of(node, 4), 1, default=True):
            return "it takes all of its input"
    return None


def _is_all(value: ir.Value | None, wanted: int, default: bool = False) -> bool:
    return default if value is None else (array := constant_of(value)) is not None and bool(np.all(array == wanted))


def _keeps_shape(editor: Editor, node: ir.Node) -> bool:
    shape = editor.shape(node.inputs[0])
    return shape is not None and None not in shape and shape == editor.shape(node.outputs[0])
