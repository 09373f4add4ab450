"""Fixes the inputs' dynamic dimensions at the sizes that the model runs with."""

import onnx_ir as ir

from onnxscope.engine.graph.values import declared_shape, name_of
from onnxscope.engine.passes.definition import graph_pass
from onnxscope.engine.passes.editor import Editor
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
    """An input of shape [batch, 3] → [1, 3], if it is run with a batch of 1."""
    for value in editor.model.graph.inputs:
        shape = editor.input_shapes.get(name_of(value))
        if shape is not None and isinstance(value.type, ir.TensorType) and shape != declared_shape(value):
            editor.begin()
            value.shape = ir.Shape(shape)
            editor.log((), (), (), f"the input '{value.name}' is fixed at {format_shape(shape)}")
    if editor.rewrites:
        editor.notes.append("The model no longer takes other shapes.")
