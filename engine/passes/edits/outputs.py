"""Chooses a model's inputs and outputs: cutting it, and adding, dropping and reordering outputs."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated

import onnx_ir as ir

from onnxscope.engine.graph.shapes import Fact
from onnxscope.engine.graph.values import declared_shape, is_used, name_of, stored_tensor
from onnxscope.engine.passes.definition import Option
from onnxscope.engine.passes.edits.declarations import to_ir_type
from onnxscope.engine.passes.edits.definition import graph_edit
from onnxscope.engine.passes.edits.editor import ModelEditor
from onnxscope.engine.passes.matching import Decline
from onnxscope.engine.text.wording import listed


@graph_edit("add-outputs", "keeps", "Make tensors outputs, after the present ones")
def add_outputs(editor: ModelEditor, *, tensors: tuple[str, ...]) -> None:
    values = _in_main_graph(editor, tensors)
    for value in values:
        if value not in editor.model.graph.outputs:
            _declare(editor, value, as_input=False)
            editor.model.graph.outputs.append(value)
            editor.log((), (), (), f"'{value.name}' is now an output")


@graph_edit("drop-outputs", "keeps", "Drop outputs, and all that only they need")
def drop_outputs(editor: ModelEditor, *, outputs: tuple[str, ...]) -> None:
    dropped = [editor.output(name) for name in outputs]
    kept = [value for value in editor.model.graph.outputs if value not in dropped]
    if not kept:
        raise Decline("a model needs at least one output")
    _set_interface(editor, [], kept)


@graph_edit("cut", "keeps", "Keep the part between these inputs and outputs")
def cut(
    editor: ModelEditor,
    *,
    inputs: Annotated[tuple[str, ...], Option("All inputs, in order. By default, those that are still needed.")] = (),
    outputs: Annotated[tuple[str, ...], Option("All outputs, in order. By default, the present ones.")] = (),
) -> None:
    """With only the present inputs or outputs, it changes their order."""
    new_outputs = _in_main_graph(editor, outputs) or list(editor.model.graph.outputs)
    _set_interface(editor, _in_main_graph(editor, inputs), new_outputs)


def _set_interface(editor: ModelEditor, inputs: Sequence[ir.Value], outputs: Sequence[ir.Value]) -> None:
    graph = editor.model.graph
    old_inputs = list(graph.inputs)
    used_inputs = [value for value in old_inputs if is_used(value)]
    if list(outputs) != list(graph.outputs):
        for value in outputs:
            if value not in graph.outputs:
                _declare(editor, value, as_input=False)
        graph.outputs.clear()
        graph.outputs.extend(outputs)
        editor.log((), (), (), f"the outputs are now {_quoted(outputs)}")
    new_inputs = [value if value in old_inputs else _as_input(editor, value) for value in inputs]
    graph.inputs.extend(value for value in new_inputs if value not in old_inputs)
    editor.remove_unneeded()
    if not inputs:
        new_inputs = [value for value in old_inputs if is_used(value) or value not in used_inputs]
    if missing := [value for value in old_inputs if is_used(value) and value not in new_inputs]:
        raise Decline(f"the outputs also depend on {_quoted(missing)}, which must then be among the inputs")
    if idle := [value for value in new_inputs if not is_used(value) and value not in old_inputs]:
        raise Decline(f"no output depends on {_quoted(idle)}")
    graph.inputs.clear()
    graph.inputs.extend(new_inputs)
    if new_inputs != old_inputs:
        editor.log((), (), (), f"the inputs are now {_quoted(new_inputs) or 'none'}")


def _in_main_graph(editor: ModelEditor, names: Sequence[str]) -> list[ir.Value]:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise Decline(f"'{repeated[0]}' is named twice")
    values = [editor.tensor(name) for name in names]
    for value in values:
        if value.graph is not editor.model.graph:
            raise Decline(f"'{value.name}' lies in a subgraph, from which only its node's outputs lead")
    return values


def _as_input(editor: ModelEditor, value: ir.Value) -> ir.Value:
    """A new input that takes the place and the name of a result or a weight."""
    _declare(editor, value, as_input=True)
    name = name_of(value)
    new = ir.Value(name=name, type=value.type, shape=value.shape, doc_string=value.doc_string)
    value.replace_all_uses_with(new, replace_graph_outputs=True)
    # Its node stays if another of its results is needed.
    value.name = editor.fresh_value_name(f"{name}_unused")
    # What was proven of the tensors after it may have come from the part that is cut off.
    editor.infer_again_from(new)
    return new


def _declare(editor: ModelEditor, value: ir.Value, *, as_input: bool) -> None:
    """Gives a value the type and the rank that each input and output must have. Dynamic dimensions stay so."""
    if value.is_graph_input():
        return
    if (tensor := stored_tensor(value)) is not None:
        value.type = ir.TensorType(tensor.dtype)
        value.shape = ir.Shape(tensor.shape.numpy())
        return
    fact = editor.facts.get(name_of(value), Fact())
    value.type = to_ir_type(fact.type) or value.type or to_ir_type(fact.likely_type)
    if value.type is None:
        raise Decline(f"the type of '{value.name}' cannot be inferred, and the model does not declare it")
    if not isinstance(value.type, ir.TensorType):
        value.shape = None
        return
    shape = declared_shape(value) if fact.likely_shape is None else fact.likely_shape
    if shape is None:
        role = "an input" if as_input else "an output"
        raise Decline(f"the rank of '{value.name}' cannot be inferred, and ONNX requires one of {role}")
    if not as_input:
        # Nothing checks an output's sizes when the model runs, so only proven ones are declared.
        proven = fact.shape or (None,) * len(shape)
        shape = tuple(sure if isinstance(dim, int) else dim for dim, sure in zip(shape, proven, strict=True))
    value.shape = ir.Shape(shape)


def _quoted(values: Sequence[ir.Value]) -> str:
    return listed([f"'{value.name}'" for value in values], 12)
