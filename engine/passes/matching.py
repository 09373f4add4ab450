"""Helpers for matching patterns in the graph."""

from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.values import Array, constant_of, is_op
from onnxscope.engine.records.steps import NewerOpset
from onnxscope.engine.text.wording import counted


class Decline(Exception):
    """Skips a rewrite whose pattern nearly matched. The message says what stood in its way."""

    def __init__(self, reason: str, remedy: NewerOpset | None = None) -> None:
        super().__init__(reason)
        self.remedy = remedy


def graph_of(node: ir.Node) -> ir.Graph:
    assert isinstance(node.graph, ir.Graph)
    return node.graph


def input_of(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def operand(node: ir.Node, index: int = 0) -> ir.Value:
    """Returns an input that the operator requires."""
    if (value := input_of(node, index)) is None:
        raise Decline(f"its input {index} is missing")
    return value


def other_input(node: ir.Node, value: ir.Value) -> ir.Value:
    return operand(node, 1 if node.inputs[0] is value else 0)


def operand_orders(node: ir.Node) -> list[tuple[ir.Value, ir.Value]]:
    """Returns a binary node's operands, and again the other way round if it commutes."""
    a = operand(node)
    b = operand(node, 1)
    return [(a, b), (b, a)] if is_op(node, "Add", "Mul") else [(a, b)]


def made_by(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    """Returns the value's producer, if that is one of these standard operators."""
    producer = value.producer() if value else None
    return producer if is_op(producer, *op_types) else None


def sole_consumer(value: ir.Value, *op_types: str) -> ir.Node | None:
    """Returns the value's only consumer, if that is in the same graph and, where types are given, one of them."""
    consumers = value.consumers()
    if len(consumers) != 1 or value.is_graph_output() or consumers[0].graph is not value.graph:
        return None
    if op_types and not is_op(consumers[0], *op_types):
        return None
    return consumers[0]


def required_constant(value: ir.Value | None, role: str) -> Array:
    if (array := constant_of(value)) is None:
        raise Decline(f"{role} is not a constant")
    return array


def parameter(node: ir.Node, name: str, index: int) -> list[int] | None:
    """Reads integers that are an attribute in older opsets and an input in newer ones. None if left out."""
    if name in node.attributes:
        return list(node.attributes[name].value)
    value = input_of(node, index)
    return None if value is None else np.ravel(required_constant(value, f"{node.op_type}'s {name}")).tolist()


def require_private(producer: ir.Node, consumers: Collection[ir.Node]) -> None:
    """Declines unless only these consumers, in the producer's own graph, read its output, which is to vanish."""
    value = producer.outputs[0]
    if value.is_graph_output():
        raise Decline(f"{producer.op_type}'s output is a graph output")
    if any(each not in consumers for each in value.consumers()):
        raise Decline(f"{producer.op_type}'s output has {counted(len(value.consumers()), 'consumer')}")
    if any(each.graph is not producer.graph for each in consumers):
        raise Decline(f"{producer.op_type}'s output is read inside a subgraph")


def require_closed(nodes: Collection[ir.Node], last: ir.Node) -> None:
    """Declines if anything outside these nodes reads an output other than the last one's."""
    for node in nodes:
        if node is not last:
            require_private(node, nodes)
