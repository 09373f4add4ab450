"""Decides which nodes static quantization takes, so that runtimes can fuse each with its Q and DQ nodes.

A Conv fuses only if its result is quantized too. A matmul also fuses with a float result, which loses less. The nodes
between two quantized layers are taken along, so that a tensor stays in 8 bits from one layer to the next.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import onnx_ir as ir

from onnxscope.engine.graph.values import constant_of, is_op, is_used
from onnxscope.engine.passes.matching import input_of, sole_consumer

# These only move or select values, so their result has the grid of their input.
MOVING_OPS = ("Flatten", "MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")
# These have integer kernels, and a grid of their own for the result.
_COMPUTING_OPS = ("Add", "AveragePool", "Concat", "GlobalAveragePool", "LeakyRelu", "Mul", "Sigmoid")


@dataclass(frozen=True)
class Site:
    """A node that runs on integers."""

    node: ir.Node
    inputs: tuple[ir.Value, ...]  # the activations that it reads
    activation: ir.Node | None  # a Relu or a Clip after it, whose work the result's grid does
    has_integer_result: bool

    @property
    def result(self) -> ir.Value:
        return (self.activation or self.node).outputs[0]


def place(
    graph: ir.Graph,
    layers: Collection[ir.Node],
    kept: Collection[ir.Node] = (),
    has_range: Callable[[ir.Value], bool] = lambda _: True,
) -> list[Site]:
    """The sites for these layers and for the nodes between them, in running order."""
    sites: list[Site] = []
    integers: set[ir.Value] = set()
    for node in graph:
        if node in layers:
            site = layer_site(node)
        elif node not in kept and _can_follow(node):
            site = _site(node, has_integer_result=True)
            if integers.isdisjoint(site.inputs) or not all(map(has_range, (*site.inputs, site.result))):
                continue
        else:
            continue
        sites.append(site)
        if site.has_integer_result:
            integers.add(site.result)

    # A node whose result no quantized layer needs would only round it once more.
    needed: set[ir.Value] = set()
    useful = []
    for site in reversed(sites):
        if site.node in layers or site.result in needed:
            useful.append(site)
            needed.update(site.inputs)
    return useful[::-1]


def layer_site(node: ir.Node) -> Site:
    return _site(node, has_integer_result=is_op(node, "Conv"))


def _site(node: ir.Node, has_integer_result: bool) -> Site:
    count = len(node.inputs) if is_op(node, "Add", "Concat", "Mul") else 1
    inputs = tuple(value for value in node.inputs[:count] if value is not None)
    can_absorb = has_integer_result and not is_op(node, *MOVING_OPS)
    return Site(node, inputs, _activation_after(node) if can_absorb else None, has_integer_result)


def _can_follow(node: ir.Node) -> bool:
    if not is_op(node, *MOVING_OPS, *_COMPUTING_OPS) or any(map(is_used, node.outputs[1:])):
        return False
    return is_op(node, *MOVING_OPS) or all(constant_of(value) is None for value in node.inputs)


def _activation_after(node: ir.Node) -> ir.Node | None:
    """The Relu, or the Clip from 0 to a constant, that alone reads the node's result."""
    activation = sole_consumer(node.outputs[0], "Relu", "Clip")
    if activation is None or is_op(activation, "Relu"):
        return activation
    low = constant_of(input_of(activation, 1))
    high = input_of(activation, 2)
    has_constant_bounds = low is not None and (high is None or constant_of(high) is not None)
    return activation if has_constant_bounds and low == 0 else None
