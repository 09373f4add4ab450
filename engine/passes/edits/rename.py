"""Renames tensors and nodes."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Annotated, Literal

import onnx_ir as ir

from onnxscope.engine.graph.identity import forget_name_in_file
from onnxscope.engine.graph.values import name_of
from onnxscope.engine.passes.definition import Option
from onnxscope.engine.passes.edits.definition import graph_edit
from onnxscope.engine.passes.edits.editor import ModelEditor, no_such
from onnxscope.engine.passes.edits.interface import Counterpart
from onnxscope.engine.passes.matching import Decline


@graph_edit("rename", "keeps", "Rename inputs, outputs, tensors or nodes")
def rename(
    editor: ModelEditor,
    *,
    old: Annotated[tuple[str, ...], Option("The present names.")],
    new: Annotated[tuple[str, ...], Option("The new names, in the same order.")],
    what: Annotated[
        Literal["any", "tensor", "node"], Option("With 'any', a name is a node's only if no tensor has it.")
    ] = "any",
) -> None:
    """All names change at once, so two can be swapped."""
    if len(old) != len(new) or not old:
        raise Decline("each name needs one new name, which cannot be empty")
    if repeated := [name for name, count in Counter(old).items() if count > 1]:
        raise Decline(f"'{repeated[0]}' is renamed twice")
    tensors = editor.tensors()
    nodes = {name_of(node): node for node in editor.nodes()}
    tensor_names: dict[str, str] = {}
    node_names: dict[str, str] = {}
    for name, wanted in zip(old, new, strict=True):
        if what == "tensor" or (what == "any" and name in tensors):
            tensor_names[name_of(editor.tensor(name))] = wanted
        elif what == "node" or name in nodes or "::" in name:
            node_names[name_of(editor.node(name))] = wanted
        else:
            raise no_such("tensor or node", name, {*tensors, *nodes})
    _require_unique("tensor", tensor_names, tensors)
    _require_unique("node", node_names, nodes)
    _rename_tensors(editor, {tensors[name]: wanted for name, wanted in tensor_names.items() if name != wanted})
    for name, wanted in node_names.items():
        if name != wanted:
            nodes[name].name = wanted
            forget_name_in_file(nodes[name])
            editor.log((), (), (), f"the node '{name}' is now '{wanted}'")


def _require_unique(what: str, renamed: Mapping[str, str], names: Collection[str]) -> None:
    counts = Counter(renamed.get(name, name) for name in names)
    for wanted in renamed.values():
        if counts[wanted] > 1:
            raise Decline(f"two {what}s would be named '{wanted}'")
        if not wanted.isprintable():
            raise Decline(f"the name {wanted!r} has a character that cannot be printed")


def _rename_tensors(editor: ModelEditor, wanted: Mapping[ir.Value, str]) -> None:
    old_names = {value: name_of(value) for value in wanted}
    # A graph refuses two weights of one name, even for a moment.
    for value in wanted:
        editor.rename_value(value, editor.fresh_value_name("\0"))
    for value, name in wanted.items():
        editor.rename_value(value, name)
        editor.interface.inputs[name] = Counterpart(old_names[value])
        editor.interface.outputs[name] = Counterpart(old_names[value])
        nodes = [*filter(None, [value.producer()]), *value.consumers()]
        editor.log((), (), nodes, f"the tensor '{old_names[value]}' is now '{name}'")
