"""Removes nodes that do nothing, and nodes that nothing needs."""

import onnx_ir as ir

from onnxscope.engine.graph.values import constant_of, is_op, is_used, numpy_dtype
from onnxscope.engine.passes.editor import Editor, input_of


def clean_up(editor: Editor) -> None:
    for node in editor.nodes("Identity", "Dropout", "Cast", "CastLike", "Transpose", "Concat"):
        if reason := _why_it_does_nothing(editor, node):
            with editor.attempt(node):
                editor.bypass(node, reason)
    # Backwards, so that one sweep removes whole chains.
    for node in reversed(list(editor.nodes())):
        if node.graph is not None and not is_op(node, "Constant") and not any(map(is_used, node.outputs)):
            editor.remove(node, "no output of the graph depends on it")


def _why_it_does_nothing(editor: Editor, node: ir.Node) -> str | None:
    dtype = editor.dtype(node.inputs[0])
    match node.op_type:
        case "Identity":
            return "Identity passes its input on"
        case "Dropout" if not any(map(is_used, node.outputs[1:])) and _is_off(input_of(node, 2)):
            return "Dropout does nothing outside training"
        case "Cast" if dtype and dtype == numpy_dtype(node.attributes.get_int("to", 0)).name:
            return f"its input is {dtype} already"
        case "CastLike" if dtype and dtype == editor.dtype(node.inputs[1]):
            return f"its input is {dtype} already"
        case "Transpose" if (order := node.attributes.get_ints("perm")) and list(order) == list(range(len(order))):
            return "its permutation moves no axis"
        case "Concat" if len(node.inputs) == 1:
            return "it joins a single tensor"
    return None


def _is_off(flag: ir.Value | None) -> bool:
    return flag is None or ((value := constant_of(flag)) is not None and not value.any())
