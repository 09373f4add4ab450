"""Replaces calls of the model's own functions with their bodies."""

from onnx_ir.passes.common import InlinePass

from onnxscope.engine.graph.identity import origins_of, set_origins
from onnxscope.engine.graph.values import ENGINE_DOMAIN, name_of
from onnxscope.engine.passes.definition import graph_pass
from onnxscope.engine.passes.editor import Editor

# Metadata survives inlining, where `meta` does not.
_CALLER = "onnxscope.caller"


@graph_pass("inline-functions", "standard", "Replace calls of local functions with their bodies", reveals_shapes=True)
def inline_functions(editor: Editor) -> None:
    """F(x) → the body of F, applied to x. The functions that define the engine's fused nodes stay."""
    model = editor.model
    functions = {key: function for key, function in model.functions.items() if function.domain != ENGINE_DOMAIN}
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
    InlinePass(lambda function: function.domain != ENGINE_DOMAIN)(model)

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
