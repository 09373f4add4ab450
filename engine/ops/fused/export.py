"""Writes the fused operators' definitions into a model, so that any runtime can run it."""

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from onnxscope.engine.graph.values import ENGINE_DOMAIN, attribute_values
from onnxscope.engine.ops.fused.declaration import FUSED_OPERATORS, FunctionBody

_FIRST_IR_WITH_OVERLOADS = 10


def _function_for(node: ir.Node, opset: int) -> ir.Function:
    """The function that defines this one node. Its attributes' values and its choice of inputs are built in."""
    formals = [ir.Value(name=f"input_{index}") for index in range(len(node.inputs))]
    given = [None if actual is None else formal for actual, formal in zip(node.inputs, formals, strict=True)]
    dtype = node.outputs[0].dtype or ir.DataType.FLOAT
    body = FunctionBody(opset, dtype.numpy())
    result = FUSED_OPERATORS[node.op_type].definition(body, *given, **attribute_values(node))
    graph = ir.Graph(formals, [result], nodes=body.nodes, opset_imports={"": opset})
    declared = [ir.Attr(name, attribute.type, None) for name, attribute in node.attributes.items()]
    return ir.Function(ENGINE_DOMAIN, node.op_type, node.overload, graph=graph, attributes=declared)


def with_definitions(model: ir.Model) -> ir.Model:
    """A copy of the model in which each fused node calls a local function that defines it."""
    model = model.clone()
    for identifier, function in list(model.functions.items()):
        if function.domain == ENGINE_DOMAIN:
            del model.functions[identifier]
    overloads: dict[str, str] = {}
    for node in model.graph.all_nodes():
        if node.domain != ENGINE_DOMAIN:
            continue
        # Nodes that agree in all that a function has built in share one.
        gaps = [value is None for value in node.inputs]
        form = repr((node.op_type, attribute_values(node), gaps, node.outputs[0].dtype))
        node.overload = overloads.setdefault(form, str(len(overloads)))
        if node.op_identifier() not in model.functions:
            model.functions[node.op_identifier()] = _function_for(node, model.opset_imports[""])
        model.ir_version = max(model.ir_version, _FIRST_IR_WITH_OVERLOADS)
    return model


def without_engine_nodes(model: ir.Model) -> ir.Model:
    """The model with its fused nodes decomposed into standard ones. An earlier export for the engine has such nodes."""
    if ENGINE_DOMAIN not in model.opset_imports:
        return model
    inline_fused_nodes = InlinePass(lambda function: function.domain == ENGINE_DOMAIN)
    inlined = inline_fused_nodes(with_definitions(model)).model
    del inlined.opset_imports[ENGINE_DOMAIN]
    return inlined
