"""Replaces calls of the model's own functions with their bodies."""

from collections import Counter
from collections.abc import Sequence
from functools import cache

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from onnxscope.engine.graph.identity import origins_of, set_origins
from onnxscope.engine.graph.values import ENGINE_DOMAIN, name_of
from onnxscope.engine.passes.definition import graph_pass
from onnxscope.engine.passes.editor import Editor
from onnxscope.engine.passes.growth import NAME_SUFFIX_BYTES, annotation_bytes, description_bytes, node_bytes
from onnxscope.engine.passes.matching import Decline

_Functions = dict[ir.OperatorIdentifier, ir.Function]

# Metadata survives inlining, where `meta` does not.
_CALLER = "onnxscope.caller"


@graph_pass("inline-functions", "standard", "Replace calls of local functions with their bodies", reveals_shapes=True)
def inline_functions(editor: Editor) -> None:
    """F(x) → the body of F, applied to x. The functions that define the engine's fused nodes stay.

    Each call gets a copy of the body, so a function stays too if the file has no room for its copies.
    """
    functions = own_functions(editor.model)
    calls = [node for node in editor.nodes() if node.op_identifier() in functions]
    growth = _growth_by_function(functions, calls)
    for key in sorted(growth, key=growth.__getitem__):
        try:
            editor.budget.spend(growth[key])
        except Decline as reason:
            del functions[key]
            for call in (each for each in calls if each.op_identifier() == key):
                editor.decline(call, str(reason))
    inline(editor, functions)


def own_functions(model: ir.Model) -> _Functions:
    """The model's functions, without those that define the engine's fused nodes."""
    return {key: function for key, function in model.functions.items() if function.domain != ENGINE_DOMAIN}


def _growth_by_function(functions: _Functions, calls: Sequence[ir.Node]) -> dict[ir.OperatorIdentifier, int]:
    """Estimates how many bytes the copies of each function's body add, if all functions are inlined."""
    growth = {key: -sum(map(node_bytes, function)) for key, function in functions.items()}

    @cache
    def copies_made_by(key: ir.OperatorIdentifier) -> Counter[ir.OperatorIdentifier]:
        copies = Counter([key])
        for node in functions[key].all_nodes():
            if node.op_identifier() in functions:
                copies += copies_made_by(node.op_identifier())
        return copies

    for call in calls:
        growth[call.op_identifier()] -= node_bytes(call)
        for key, count in copies_made_by(call.op_identifier()).items():
            growth[key] += count * _copy_bytes(functions[key], call)
    return growth


def _copy_bytes(function: ir.Function, call: ir.Node) -> int:
    """Estimates the size of one copy of the body, whose nodes are named after the call and share its metadata."""
    total = sum(map(node_bytes, function))
    for node in function.all_nodes():
        annotations = [size for size in map(annotation_bytes, node.outputs) if size]
        names = 1 + len(node.inputs) + len(node.outputs) + len(annotations)
        total += names * (len(name_of(call)) + NAME_SUFFIX_BYTES) + sum(annotations) + description_bytes(call)
    return total


def inline(editor: Editor, functions: _Functions) -> None:
    """Inlines the calls of these functions, as one rewrite."""
    model = editor.model
    calls = {name_of(node): node for node in editor.nodes() if node.op_identifier() in functions}
    versions = dict(model.opset_imports)
    for function in functions.values():
        for domain, version in function.opset_imports.items():
            if versions.setdefault(domain, version) != version:
                reason = f"the function {function.name} uses another version of {domain or 'ai.onnx'} than the model"
                for call in calls.values():
                    editor.decline(call, reason)
                return
    if not calls:
        return
    editor.begin()
    editor.fresh_value_name("")  # Gathers the names in use before inlining adds any.
    before = set(editor.nodes())
    kept_names = {name_of(value) for call in calls.values() for value in call.outputs}
    for name, call in calls.items():
        call.metadata_props[_CALLER] = name
    InlinePass(lambda function: function.identifier() in functions)(model)

    added = [node for node in editor.nodes() if node not in before]
    caller = next(iter(calls))
    for node in added:
        caller = node.metadata_props.pop(_CALLER, caller)
        node.name = editor.fresh_node_name(f"{caller}/{node.op_type}")
        set_origins(node, origins_of(calls[caller]))
        for value in node.outputs:
            if value.name and value.name not in kept_names:
                value.name = editor.fresh_value_name(f"{node.name}.out")
    editor.log(calls.values(), added, (), "a function's body means the same in the place of its call")
