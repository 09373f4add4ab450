"""The definitions of the engine's operators: each as a function of standard nodes at the model's opset."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from onnxscope.engine.graph.values import ENGINE_DOMAIN, DType, attribute_values, without_trailing_gaps
from onnxscope.engine.ops.common import channels_first_order, channels_last_order
from onnxscope.engine.ops.fused import activation_attributes, run_chain

_FIRST_IR_WITH_OVERLOADS = 10


_Input = ir.Value | None


class _Body:
    def __init__(self, opset: int, dtype: DType) -> None:
        self.opset, self.dtype = opset, dtype
        self.nodes: list[ir.Node] = []

    def add(self, op: str, *inputs: _Input, **attributes: Any) -> ir.Value:
        node = ir.node(op, without_trailing_gaps(inputs), attributes)
        node.outputs[0].name = f"{op.lower()}_{len(self.nodes)}"
        self.nodes.append(node)
        return node.outputs[0]

    def number(self, value: float) -> ir.Value:
        return self.add("Constant", value=ir.tensor(np.array(value, self.dtype)))

    def times(self, x: ir.Value, factor: float) -> ir.Value:
        return x if factor == 1 else self.add("Mul", x, self.number(factor))

    def plus(self, x: ir.Value, term: _Input) -> ir.Value:
        return x if term is None else self.add("Add", x, term)

    def mean(self, x: ir.Value, axes: list[int]) -> ir.Value:
        if self.opset < 18:
            return self.add("ReduceMean", x, axes=axes)
        return self.add("ReduceMean", x, self.add("Constant", value_ints=axes))

    def channels_last(self, op: str, x: ir.Value, *others: _Input, **geometry: Any) -> ir.Value:
        rank = len(geometry["kernel_shape"]) + 2
        result = self.add(op, self.add("Transpose", x, perm=channels_first_order(rank)), *others, **geometry)
        return self.add("Transpose", result, perm=channels_last_order(rank))

    def activate(self, x: ir.Value, slope: _Input, activation: str, values: Sequence[float]) -> ir.Value:
        attributes = activation_attributes(activation, values)
        if activation == "SiLU":
            return self.add("Mul", x, self.add("Sigmoid", x))
        if activation == "HardSwish" and self.opset < 14:
            return self.add("Mul", x, self.add("HardSigmoid", x, alpha=1 / 6, beta=0.5))
        if activation == "Clip" and self.opset >= 11:
            return self.add("Clip", x, *map(self.number, values))
        if activation == "Gelu":
            step = self.add("Erf", self.times(x, math.sqrt(0.5)))
        elif activation == "GeluTanh":
            cube = self.add("Mul", x, self.add("Mul", x, x))
            step = self.add("Tanh", self.times(self.plus(x, self.times(cube, 0.044715)), math.sqrt(2 / math.pi)))
        else:
            return self.add(activation, x, slope, **attributes)
        return self.times(self.add("Mul", x, self.plus(step, self.number(1))), attributes["scale"] / 2)


def _with_tail(product: Callable[..., ir.Value]) -> Callable[..., ir.Value]:
    def define(
        body: _Body,
        x: ir.Value,
        w: ir.Value,
        bias: _Input = None,
        residual: _Input = None,
        slope: _Input = None,
        *others: _Input,
        activation: str = "",
        activation_params: Sequence[float] = (),
        **attributes: Any,
    ) -> ir.Value:
        total = body.plus(product(body, x, w, bias, *others, **attributes), residual)
        return body.activate(total, slope, activation, activation_params) if activation else total

    return define


def _conv(body: _Body, x: ir.Value, w: ir.Value, bias: _Input, layout: str = "NCHW", **geometry: Any) -> ir.Value:
    return (body.channels_last if layout == "NHWC" else body.add)("Conv", x, w, bias, **geometry)


def _conv_transpose(body: _Body, *inputs: _Input, **geometry: Any) -> ir.Value:
    return body.add("ConvTranspose", *inputs, **geometry)


def _fully_connected(body: _Body, a: ir.Value, w: ir.Value, bias: _Input, transB: int = 0) -> ir.Value:
    return body.plus(body.add("MatMul", a, body.add("Transpose", w, perm=[1, 0]) if transB else w), bias)


def _integer_fully_connected(
    body: _Body,
    a: ir.Value,
    w: ir.Value,
    bias: _Input,
    a_zero: _Input,
    w_zero: _Input,
    a_scale: ir.Value,
    w_scale: _Input = None,
) -> ir.Value:
    sums = body.add("Cast", body.add("MatMulInteger", a, w, a_zero, w_zero), to=ir.DataType.FLOAT)
    return body.plus(body.add("Mul", sums, a_scale if w_scale is None else body.add("Mul", a_scale, w_scale)), bias)


def _channels_last_pool(body: _Body, x: ir.Value, *, pool: str, **geometry: Any) -> ir.Value:
    return body.channels_last(pool, x, **geometry)


def _norm(
    body: _Body, x: ir.Value, scale: ir.Value, bias: _Input = None, *, axis: int, epsilon: float, center: int
) -> ir.Value:
    axes = list(range(axis, 0))
    centered = body.add("Sub", x, body.mean(x, axes)) if center else x
    variance = body.mean(body.add("Mul", centered, centered), axes)
    normal = body.add("Div", centered, body.add("Sqrt", body.plus(variance, body.number(epsilon))))
    return body.plus(body.add("Mul", normal, scale), bias)


def _attention(body: _Body, *inputs: ir.Value, masking: str = "add", fill: float = 0.0, **attributes: Any) -> ir.Value:
    q, k, v = (
        body.add("Transpose", x, perm=attributes[f"{name}_perm"]) for x, name in zip(inputs, "qkv", strict=False)
    )
    scores = body.add("MatMul", body.times(q, attributes["scale"]), k)
    if len(inputs) > 3 and masking == "add":
        scores = body.plus(scores, inputs[3])
    elif len(inputs) > 3:
        scores = body.add("Where", inputs[3], *(scores, body.number(fill))[:: 1 if masking == "keep" else -1])
    weights = body.add("Softmax", scores, axis=len(attributes["perm"]) - 1)
    if attributes.get("nan_to_zero"):
        weights = body.add("Where", body.add("IsNaN", weights), body.number(0), weights)
    return body.add("Transpose", body.add("MatMul", weights, v), perm=attributes["perm"])


def _elementwise(body: _Body, *inputs: ir.Value, steps: Sequence[str]) -> ir.Value:
    result: ir.Value = run_chain(body.add, inputs, steps)
    return result


_DEFINITIONS: dict[str, Callable[..., ir.Value]] = {
    "FusedConv": _with_tail(_conv),
    "ConvTransposeMatMul": _with_tail(_conv_transpose),
    "FullyConnected": _with_tail(_fully_connected),
    "IntegerFullyConnected": _with_tail(_integer_fully_connected),
    "ChannelsLastPool": _channels_last_pool,
    "Norm": _norm,
    "FusedAttention": _attention,
    "Elementwise": _elementwise,
}


def expand(node: ir.Node, opset: int, overload: str) -> ir.Function:
    """The function for this one node: its attributes' values and its choice of inputs are built in."""
    formals = [ir.Value(name=f"input_{index}") for index in range(len(node.inputs))]
    given = [None if actual is None else formal for actual, formal in zip(node.inputs, formals, strict=True)]
    body = _Body(opset, (node.outputs[0].dtype or ir.DataType.FLOAT).numpy())
    result = _DEFINITIONS[node.op_type](body, *given, **attribute_values(node))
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
        form = repr(
            (node.op_type, attribute_values(node), [value is None for value in node.inputs], node.outputs[0].dtype)
        )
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
