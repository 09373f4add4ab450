"""Walks the protobuf messages of a model."""

from collections.abc import Iterator

import onnx


def graphs_in(proto: onnx.ModelProto) -> Iterator[onnx.GraphProto]:
    """The main graph and all subgraphs, with those in functions."""
    yield proto.graph
    for node in nodes_in(proto):
        yield from subgraphs_in(node)


def nodes_in(proto: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    """The nodes of all graphs and functions."""
    waiting = [proto.graph.node, *(function.node for function in proto.functions)]
    while waiting:
        for node in waiting.pop():
            yield node
            waiting.extend(graph.node for graph in subgraphs_in(node))


def subgraphs_in(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def tensors_in(proto: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """The tensors of all initializers and attributes, with the parts of the sparse ones."""
    attributes = [attribute for node in nodes_in(proto) for attribute in node.attribute]
    sparse = [attribute.sparse_tensor for attribute in attributes]
    for graph in graphs_in(proto):
        yield from graph.initializer
        sparse += graph.sparse_initializer
    for attribute in attributes:
        yield attribute.t
        yield from attribute.tensors
    for each in sparse:
        yield each.values
        yield each.indices
