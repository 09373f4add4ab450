"""Fixes the inputs' dynamic dimensions at the sizes that the model runs with."""

import onnx_ir as ir

from onnxscope.engine.graph.shapes import Facts
from onnxscope.engine.graph.values import declared_shape, name_of
from onnxscope.engine.passes.editor import Editor
from onnxscope.engine.records.text import format_shape


def freeze_shapes(editor: Editor) -> None:
    for value in editor.model.graph.inputs:
        shape = editor.input_shapes.get(name_of(value))
        if shape is not None and isinstance(value.type, ir.TensorType) and shape != declared_shape(value):
            editor.begin()
            value.shape = ir.Shape(shape)
            editor.log((), (), (), f"the input '{value.name}' is fixed at {format_shape(shape)}")
    if editor.rewrites:
        editor.notes.append("The model no longer takes other shapes.")


def with_frozen_annotations(model: ir.Model, facts: Facts) -> ir.Model:
    """A copy for export, whose outputs declare the sizes that later passes have shown to be fixed."""
    model = model.clone()
    for value in (value for node in model.graph.all_nodes() for value in node.outputs):
        if (old := declared_shape(value)) is not None:
            fact = facts.get(name_of(value))
            new = fact.shape if fact and fact.shape and len(fact.shape) == len(old) else old
            value.shape = ir.Shape([now if isinstance(now, int) else was for was, now in zip(old, new, strict=True)])
    return model
