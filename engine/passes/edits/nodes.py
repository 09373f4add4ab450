"""Removes, rewires and inserts nodes."""

import json
from typing import Annotated

import numpy as np
import onnx
import onnx_ir as ir

from onnxscope.engine.graph.values import is_used, name_of, stored_tensor, to_tensor
from onnxscope.engine.passes.definition import Option
from onnxscope.engine.passes.editor import remove_dead
from onnxscope.engine.passes.edits.attributes import parse_attribute, schema_of
from onnxscope.engine.passes.edits.definition import graph_edit
from onnxscope.engine.passes.edits.editor import ModelEditor
from onnxscope.engine.passes.edits.element_types import converted
from onnxscope.engine.passes.matching import Decline

_FIRST_DATA_INPUT = -1
_MAX_INPUTS = 2**16


@graph_edit("remove", "changes", "Remove nodes, and let what read each one read its input")
def remove(
    editor: ModelEditor,
    *,
    nodes: tuple[str, ...],
    input: Annotated[
        int, Option("Which input to pass on, from 0. With -1, the first that is no weight.", minimum=_FIRST_DATA_INPUT)
    ] = _FIRST_DATA_INPUT,
) -> None:
    """f(Op(x, …)) → f(x). A model's output keeps its name."""
    for node in [editor.node(name) for name in nodes]:
        # One may have gone already, with the only node that read it.
        if node.graph is not None:
            _bypass(editor, node, input)


def _bypass(editor: ModelEditor, node: ir.Node, position: int) -> None:
    used = [value for value in node.outputs if is_used(value)]
    if not used:
        editor.log(remove_dead([node])[::-1], (), (), "nothing read it")
        return
    if len(used) > 1:
        raise Decline(f"both '{used[0].name}' and '{used[1].name}' of '{node.name}' are read. Rewire one of them first")
    if position == _FIRST_DATA_INPUT:
        given = [value for value in node.inputs if value is not None]
        sources = [value for value in given if stored_tensor(value) is None] or given
    else:
        sources = [value for value in node.inputs[position : position + 1] if value is not None]
    if not sources:
        raise Decline(f"'{node.name}' has no such input to pass on")
    (old,) = used
    name = name_of(old)
    readers = old.consumers()
    is_output = old.is_graph_output()
    editor.patch(node).commit({old: sources[0]}, f"'{sources[0].name}' takes the place of '{name}'")
    for reader in readers:
        editor.infer_again_after(reader)
    if is_output:
        editor.infer_again_from(editor.tensor(name))


@graph_edit("rewire", "changes", "Let a node read another tensor")
def rewire(
    editor: ModelEditor,
    *,
    node: str,
    input: Annotated[int, Option("Which of its inputs, from 0.", minimum=0, maximum=_MAX_INPUTS)],
    tensor: Annotated[str, Option("Without one, an optional input is left out.")] = "",
) -> None:
    target = editor.node(node)
    new = editor.tensor(tensor) if tensor else None
    old = target.inputs[input] if input < len(target.inputs) else None
    if new is old:
        return
    if input >= len(target.inputs):
        if schema_of(editor, target.op_type, target.domain) is None:
            raise Decline(f"'{node}' has no input {input}. They count from 0")
        target.resize_inputs(input + 1)
    target.replace_input_with(input, new)
    while target.inputs and target.inputs[-1] is None:
        target.resize_inputs(len(target.inputs) - 1)
    editor.infer_again_after(target)
    editor.log((), (), [target], f"its input {input} is now {_quoted(new)}, not {_quoted(old)}")


def _quoted(value: ir.Value | None) -> str:
    return "left out" if value is None else f"'{value.name}'"


@graph_edit("insert", "changes", "Insert a node after a tensor")
def insert(
    editor: ModelEditor,
    *,
    op: Annotated[str, Option("A standard operator.")],
    after: Annotated[str, Option("The tensor that is its first input.")],
    inputs: Annotated[tuple[str, ...], Option("Its further inputs: tensors, or constants such as 0.5 or [0,1].")] = (),
    attributes: Annotated[tuple[str, ...], Option("Each as KEY=VALUE.")] = (),
    before: Annotated[
        str, Option("The one node that is to read its result. By default, all that read the tensor.")
    ] = "",
    name: str = "",
) -> None:
    """f(x) → f(Op(x, …)). If x is a model's output, the new result takes its name."""
    value = editor.tensor(after)
    schema = schema_of(editor, op, "")
    if schema is None or schema.deprecated:
        raise Decline(f"opset {editor.opset} has no operator '{op}'")
    if name and any(node.name == name for node in editor.nodes()):
        raise Decline(f"two nodes would be named '{name}'")
    readers = [use for use in value.uses() if not before or use.node is editor.node(before)]
    takes_output = value.is_graph_output() and not before
    if not readers and not takes_output:
        raise Decline(f"'{before}' does not read '{after}'" if before else f"nothing reads '{after}'")
    if takes_output and value.is_graph_input():
        raise Decline(f"'{after}' is both an input and an output, and cannot keep its name as both")
    further = [_operand(editor, value, schema, at, text) for at, text in enumerate(inputs, 1)]
    node = editor.new_node(op, [value, *further], {}, name=f"{after}/{op}", outputs=max(schema.min_output, 1))
    node.name = name or node.name
    for text in attributes:
        key, sign, content = text.partition("=")
        if not sign:
            raise Decline(f"the attribute '{text}' is not of the form KEY=VALUE")
        node.attributes[key.strip()] = parse_attribute(editor, node, key.strip(), content)
    result = node.outputs[0]
    for reader, position in readers:
        reader.replace_input_with(position, result)
        editor.infer_again_after(reader)
    if takes_output:
        old_fact = editor.facts.get(after)
        editor.rename_value(value, editor.fresh_value_name(f"{after}_before_{op}"))
        editor.take_over_output(value, result, after)
        if old_fact is not None:
            editor.facts[after] = old_fact
        editor.infer_again_from(result)
    editor.log((), [node], (use.node for use in readers), f"{op} follows '{after}'")


def _operand(editor: ModelEditor, first: ir.Value, schema: onnx.defs.OpSchema, position: int, text: str) -> ir.Value:
    """A tensor by its name, or else a new weight, in the first input's type if the operator wants them alike."""
    if text in editor.tensors():
        return editor.tensor(text)
    try:
        array = np.array(json.loads(text))
    except (ValueError, RecursionError):
        return editor.tensor(text)
    if array.dtype.kind not in "bif":
        raise Decline(f"the constant {text} must hold only numbers")
    formal = schema.inputs[min(position, len(schema.inputs) - 1)] if schema.inputs else None
    dtype = editor.dtype(first)
    if formal is not None and dtype and formal.type_str == schema.inputs[0].type_str:
        array = converted(array, np.dtype(dtype), f"The input {formal.name} of {schema.name}")
    elif array.dtype.kind == "f" or (formal is not None and "tensor(int64)" not in formal.types):
        array = array if array.dtype.kind == "b" else array.astype(np.float32)
    tensor = to_tensor(array)
    name = editor.fresh_value_name(f"{first.name}/{schema.name}.{position}")
    weight = ir.val(name, tensor.dtype, array.shape, const_value=tensor)
    editor.model.graph.register_initializer(weight)
    return weight
