"""Fixes the inputs' dynamic dimensions at the sizes that the model runs with."""

import onnx_ir as ir

from onnxscope.engine.graph.shapes import infer_shapes
from onnxscope.engine.graph.values import constant_of, declared_shape, is_op, name_of
from onnxscope.engine.ops.operators import kind_of
from onnxscope.engine.passes.definition import graph_pass
from onnxscope.engine.passes.editor import Editor
from onnxscope.engine.passes.fold_constants import fold_constant_nodes
from onnxscope.engine.passes.fold_shapes import fold_shape_arithmetic
from onnxscope.engine.records.operators import Kind
from onnxscope.engine.text.wording import format_shape


@graph_pass(
    "freeze-shapes",
    "standard",
    "Fix dynamic dimensions at their current sizes",
    default=False,
    reveals_shapes=True,
    freezes_shapes=True,
)
def freeze_shapes(editor: Editor) -> None:
    """An input of shape [batch, 3] → [1, 3], if it is run with a batch of 1.

    An If that these sizes decide gives way to its branch. The other branch may be invalid at them, as a Squeeze of
    an axis of 5 is, and ONNX Runtime would refuse the file for it.
    """
    for value in editor.model.graph.inputs:
        shape = editor.input_shapes.get(name_of(value))
        if shape is not None and isinstance(value.type, ir.TensorType) and shape != declared_shape(value):
            editor.begin()
            value.shape = ir.Shape(shape)
            editor.log((), (), (), f"the input '{value.name}' is fixed at {format_shape(shape)}")
    if editor.rewrites:
        take_decided_branches(editor)
        editor.notes.append("The model no longer takes other shapes.")


def take_decided_branches(editor: Editor) -> None:
    """Folds each If whose condition follows from sizes alone. That can reveal the sizes which decide the next."""
    while nodes := _branches_on_sizes(editor):
        before = len(editor.rewrites)
        editor.facts = dict(infer_shapes(editor.model, editor.facts))
        fold_shape_arithmetic(editor, nodes)
        fold_constant_nodes(editor, nodes)
        if len(editor.rewrites) == before:
            return


def _branches_on_sizes(editor: Editor) -> set[ir.Node]:
    """The If nodes whose conditions are computed from shapes and constants, with the nodes that compute those."""
    on_sizes: set[ir.Node] = set()

    def is_known(value: ir.Value | None) -> bool:
        return value is None or constant_of(value) is not None or value.producer() in on_sizes

    waiting = []
    for node in editor.nodes():
        if is_op(node, "If"):
            if is_known(node.inputs[0]):
                waiting.append(node)
        elif kind_of(node) is Kind.SHAPE or all(map(is_known, node.inputs)):
            on_sizes.add(node)
    found: set[ir.Node] = set()
    while waiting:
        node = waiting.pop()
        found.add(node)
        waiting += [each for each in node.predecessors() if each in on_sizes and each not in found]
    return found
