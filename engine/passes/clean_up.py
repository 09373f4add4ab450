"""Dead-code elimination, and the removal of nodes that change nothing."""

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.values import constant_of, is_op, is_used, numpy_dtype
from onnxscope.engine.passes.definition import graph_pass
from onnxscope.engine.passes.editor import Editor
from onnxscope.engine.passes.matching import input_of, operand_orders
from onnxscope.engine.passes.norm_regions import separates_cast_from_norm

# The operand that leaves the other as it is.
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "Pow": 1}


@graph_pass("clean-up", "standard", "Eliminate identities, no-ops and dead code", removes_kernels=True)
def clean_up(editor: Editor) -> None:
    """f(x) → x wherever f is the identity. Then every node goes that no output depends on."""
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
    """x + 0, x − 0, x × 1, x / 1 and x¹ → x."""
    neutral = _NEUTRAL[node.op_type]
    for x, other in operand_orders(node):
        if editor.scalar(other, x) == neutral:
            editor.substitute(node, [x], f"{node.op_type} with {neutral} changes nothing")
            return


def _drop_empty_parts(editor: Editor, node: ir.Node) -> None:
    """Concat(a, empty, b) → Concat(a, b), and Concat(a) → a."""
    axis = node.attributes.get_int("axis", 0)
    shapes = [editor.shape(value) for value in node.inputs]
    parts = [x for x, shape in zip(node.inputs, shapes, strict=True) if not shape or shape[axis % len(shape)] != 0]
    if len(parts) == 1:
        editor.substitute(node, parts, "only one of its parts holds anything")
    elif 0 < len(parts) < len(node.inputs):
        editor.replace([node], "Concat", parts, node.attributes, "some of its parts are empty")


def _why_it_does_nothing(editor: Editor, node: ir.Node) -> str | None:
    """Returns the reason for which the node gives its first input unchanged, if it does."""
    dtype = editor.dtype(input_of(node, 0))
    match node.op_type:
        case "Identity":
            return "Identity passes its input on"
        case "Dropout" if not any(map(is_used, node.outputs[1:])) and _is_all(input_of(node, 2), 0, if_absent=True):
            return "Dropout does nothing outside training"
        case "Cast" if dtype and dtype == numpy_dtype(node.attributes.get_int("to", 0)).name:
            return f"its input is {dtype} already"
        case "CastLike" if dtype and dtype == editor.dtype(node.inputs[1]):
            return f"its input is {dtype} already"
        case "Transpose" if _moves_no_axis(node):
            return "its permutation moves no axis"
        case "Sum" if separates_cast_from_norm(node):
            return None
        case "Sum" | "Max" | "Min" | "Mean" | "Split" if len(node.inputs) == len(node.outputs) == 1:
            return f"{node.op_type} of a single part is that part"
        case "Pad" if _is_all(input_of(node, 1), 0) or not any(node.attributes.get_ints("pads", [1])):
            return "its pads are all zero"
        case "Tile" if _is_all(input_of(node, 1), 1):
            return "it repeats nothing"
        case "Reshape" | "Flatten" | "Expand" if _keeps_shape(editor, node):
            return "its output has its input's shape"
        case "Slice" if _takes_everything(editor, node):
            return "it takes all of its input"
    return None


def _is_all(value: ir.Value | None, wanted: int, if_absent: bool = False) -> bool:
    """Whether the value is a constant whose elements all equal `wanted`."""
    if value is None:
        return if_absent
    array = constant_of(value)
    return array is not None and bool(np.all(array == wanted))


def _moves_no_axis(transpose: ir.Node) -> bool:
    order = list(transpose.attributes.get_ints("perm", ()))
    return bool(order) and order == list(range(len(order)))


def _takes_everything(editor: Editor, node: ir.Node) -> bool:
    """Whether a Slice is x[0:], or has steps of 1 and keeps its input's shape."""
    if not _is_all(input_of(node, 4), 1, if_absent=True):
        return False
    is_unbounded = _is_all(input_of(node, 1), 0) and _is_all(input_of(node, 2), np.iinfo(np.int64).max)
    return is_unbounded or _keeps_shape(editor, node)


def _keeps_shape(editor: Editor, node: ir.Node) -> bool:
    shape = editor.shape(node.inputs[0])
    return shape is not None and None not in shape and shape == editor.shape(node.outputs[0])
