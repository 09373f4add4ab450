"""The definitions of the engine's operators: each as a function of standard nodes at the model's opset."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from onnxscope.engine.graph.values import DType
from onnxscope.engine.ops.fused import activation_attributes
from onnxscope.engine.ops.registry import ENGINE_DOMAIN

_FIRST_IR_WITH_OVERLOADS = 10


class _Body:
    def __init__(self, opset: int, dtype: DType) -> None:
        self.opset, self.dtype = opset, dtype
        self.nodes: list[ir.Node] = []

    def add(self, op: str, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
        node = ir.node(op, [value for value in inputs if value is not None], attributes)
        node.outputs[0].name = f"{op.lower()}_{len(self.nodes)}"
        self.nodes.append(node)
        return node.outputs[0]

    def finish(
        self, x: ir.Value, residual: ir.Value | None, slope: ir.Value | None, activation: str, values: Sequence[float]
    ) -> ir.Value:
        x = x if residual is None else self.add("Add", x, residual)
        if not activation:
            return x
        attributes = activation_attributes(activation, values)
        if activation == "SiLU":
            return self.add("Mul", x, self.add("Sigmoid", x))
        if activation == "HardSwish" and self.opset < 14:
            return self.add("Mul", x, self.add("HardSigmoid", x, alpha=1 / 6, beta=0.5))
        if activation == "GeluTanh":
            return self.add("Gelu", x, approximate="tanh")
        if activation == "Clip" and self.opset >= 11:
            bounds = [self.add("Constant", value=ir.tensor(np.array(bound, self.dtype))) for bound in values]
            return self.add("Clip", x, *bounds)
        return self.add(activation, x, slope, **attributes)


def _fused_conv(body: _Body, x: ir.Value, w: ir.Value, bias: ir.Value | None, **geometry: Any) -> ir.Value:
    return body.add("Conv", x, w, bias, **geometry)


def _fully_connected(body: _Body, a: ir.Value, w: ir.Value, bias: ir.Value | None, transB: int = 0) -> ir.Value:
    product = body.add("MatMul", a, body.add("Transpose", w, perm=[1, 0]) if transB else w)
    return product if bias is None else body.add("Add", product, bias)


_PRODUCTS: dict[str, Callable[..., ir.Value]] = {"FusedConv": _fused_conv, "FullyConnected": _fully_connected}


def expand(node: ir.Node, opset: int, overload: str) -> ir.Function:
    """The function for this one node: its attributes' values and its choice of inputs are built in."""
    formals = [ir.Value(name=f"input_{index}") for index in range(len(node.inputs))]
    given = [None if actual is None else formal for actual, formal in zip(node.inputs, formals, strict=True)]
    x, w, bias, residual, slope = (*given, None, None, None)[:5]
    attributes = {name: attribute.value for name, attribute in node.attributes.items()}
    activation, values = attributes.pop("activation", ""), attributes.pop("activation_params", ())
    body = _Body(opset, (node.outputs[0].dtype or ir.DataType.FLOAT).numpy())
    result = body.finish(_PRODUCTS[node.op_type](body, x, w, bias, **attributes), residual, slope, activation, values)
    graph = ir.Graph(formals, [result], nodes=body.nodes, opset_imports={"": opset})
    declared = [ir.Attr(name, attribute.type, None) for name, attribute in node.attributes.items()]
    return ir.Function(ENGINE_DOMAIN, node.op_type, overload, graph=graph, attributes=declared)


def with_definitions(model: ir.Model) -> ir.Model:
    """A copy that any runtime can run: each engine node calls a local function that defines it."""
    model = model.clone()
    for identifier in [identifier for identifier in model.functions if identifier[0] == ENGINE_DOMAIN]:
        del model.functions[identifier]
    overloads: dict[str, str] = {}
    for node in model.graph.all_nodes():
        if node.domain != ENGINE_DOMAIN:
            continue
        settings = {name: attribute.value for name, attribute in node.attributes.items()}
        form = repr((node.op_type, settings, [value is None for value in node.inputs], node.outputs[0].dtype))
        node.overload = overloads.setdefault(form, str(len(overloads)))
        if node.op_identifier() not in model.functions:
            model.functions[node.op_identifier()] = expand(node, model.opset_imports[""], node.overload)
        model.ir_version = max(model.ir_version, _FIRST_IR_WITH_OVERLOADS)
    return model


def without_engine_nodes(model: ir.Model) -> ir.Model:
    """The model with any engine nodes, as an earlier export for the engine has them, spelled out."""
    if ENGINE_DOMAIN not in model.opset_imports:
        return model
    inlined = InlinePass(lambda function: function.domain == ENGINE_DOMAIN)(with_definitions(model)).model
    del inlined.opset_imports[ENGINE_DOMAIN]
    return inlined
