"""Matches what a fused product can take in after itself: a bias, a residual and an activation."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.values import Array, constant_of, is_op
from onnxscope.engine.ops.fused import ACTIVATION_PARAMETERS
from onnxscope.engine.passes.editor import Decline, Editor, input_of, other_input, require_private, required_constant
from onnxscope.engine.records.text import format_shape


@dataclass
class Tail:
    nodes: list[ir.Node]  # starting with the product
    added_bias: Array | None = None  # one value per channel
    residual: ir.Value | None = None
    slope: ir.Value | None = None
    attributes: dict[str, Any] = field(default_factory=dict)

    @property
    def result(self) -> ir.Value:
        return self.nodes[-1].outputs[0]

    def describe(self) -> str:
        parts = ["bias"] * (self.added_bias is not None) + ["residual Add"] * (self.residual is not None)
        parts += [self.attributes["activation"]] if self.attributes else []
        return " and ".join(filter(None, (", ".join(parts[:-1]), *parts[-1:])))


def per_channel_values(constant: Array, rank: int, axis: int, channels: int) -> Array | None:
    """The constant as one value per channel, if that is what adding it to a result of this rank amounts to."""
    aligned = (1,) * (rank - constant.ndim) + constant.shape
    others = (size for at, size in enumerate(aligned) if at != axis)
    if constant.ndim > rank or any(size != 1 for size in others) or constant.size not in (1, channels):
        return None
    return np.broadcast_to(constant.ravel(), (channels,))


def match_tail(editor: Editor, product: ir.Node, as_bias: Callable[[Array], Array | None]) -> Tail:
    """As much as can be fused. What stops the match short is logged against the product."""
    tail = Tail([product])
    with editor.attempt(product):
        while _take_add(tail, as_bias):
            pass
        _take_activation(tail)
    return tail


def _take_add(tail: Tail, as_bias: Callable[[Array], Array | None]) -> bool:
    add = next((node for node in tail.result.consumers() if is_op(node, "Add")), None)
    if add is None or tail.residual is not None:
        return False
    require_private(tail.nodes[-1], [add])
    other = other_input(add, tail.result)
    if other is tail.result:
        raise Decline("the Add after it reads its output twice")
    if (constant := constant_of(other)) is None:
        tail.residual = other
    elif (bias := as_bias(constant)) is not None:
        tail.added_bias = bias if tail.added_bias is None else tail.added_bias + bias
    else:
        raise Decline(
            f"the constant added to it, of shape {format_shape(constant.shape)}, is not one value per channel"
        )
    tail.nodes.append(add)
    return True


def _take_activation(tail: Tail) -> None:
    value = tail.result
    candidates = [node for node in value.consumers() if is_op(node, *ACTIVATION_PARAMETERS) and node.inputs[0] is value]
    if not candidates:
        return
    node = candidates[0]
    name, nodes, parameters = node.op_type, [node], _parameters(node)
    if gate := _gate(value, node):
        if name == "Sigmoid":
            name, nodes = "SiLU", [node, gate]
        elif name == "HardSigmoid" and np.allclose(parameters, [1 / 6, 0.5], rtol=1e-6, atol=0):
            name, nodes, parameters = "HardSwish", [node, gate], []
    if name == "Gelu" and node.attributes.get_string("approximate") == "tanh":
        name = "GeluTanh"
    require_private(tail.nodes[-1], nodes)
    if name == "PRelu":
        required_constant(node.inputs[1], "PRelu's slope")
        tail.slope = node.inputs[1]
    tail.nodes += nodes
    tail.attributes = {"activation": name} | ({"activation_params": parameters} if parameters else {})


def _gate(value: ir.Value, activation: ir.Node) -> ir.Node | None:
    """The Mul of value × activation(value), if nothing else reads the activation."""
    gated = activation.outputs[0]
    users = gated.consumers()
    if len(users) == 1 and is_op(users[0], "Mul") and not gated.is_graph_output():
        return users[0] if other_input(users[0], gated) is value else None
    return None


def _parameters(node: ir.Node) -> list[float]:
    values = []
    for index, (name, default) in enumerate(ACTIVATION_PARAMETERS[node.op_type].items(), 1):
        value = node.attributes.get_float(name, default)
        if (bound := input_of(node, index)) is not None:
            value = float(required_constant(bound, f"Clip's {name}").item())
            if float(np.float32(value)) != value:
                raise Decline(f"Clip's {name} does not fit a float32 attribute")
        values.append(float(value))
    return values
