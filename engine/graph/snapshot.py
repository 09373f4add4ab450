"""Freezes a graph into records, and compares two such snapshots."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.identity import origins_of
from onnxscope.engine.graph.shapes import Facts
from onnxscope.engine.graph.summary import declared
from onnxscope.engine.graph.values import (
    Array,
    captures_of,
    constant_of,
    is_op,
    name_of,
    subgraphs_of,
    to_array,
    values_of,
)
from onnxscope.engine.records.graph import GraphSnapshot, NodeInfo, TensorInfo
from onnxscope.engine.records.steps import GraphDiff
from onnxscope.engine.records.text import counted, format_tensor

_PREVIEWED_VALUES = 8


def snapshot(model: ir.Model, facts: Facts) -> GraphSnapshot:
    graph = model.graph
    tensors = {value.name: _tensor(value, facts) for each in model.graphs() for value in values_of(each) if value.name}
    names = (tuple(map(name_of, values)) for values in (graph.inputs, graph.outputs))
    return GraphSnapshot(tuple(_nodes(graph, None)), next(names), next(names), tensors)


def diff(before: ir.Model, after: ir.Model) -> GraphDiff:
    """Nodes are matched by name, which passes keep stable."""
    old, new = ({node.name: _content(node) for node in _nodes(model.graph, None)} for model in (before, after))
    return GraphDiff(
        removed=tuple(name for name in old if name not in new),
        added=tuple(name for name in new if name not in old),
        changed=tuple(name for name in new if name in old and new[name] != old[name]),
    )


def _content(node: NodeInfo) -> object:
    return node.op, node.domain, node.inputs, node.outputs, node.attributes


def _nodes(graph: ir.Graph, parent: str | None) -> Iterator[NodeInfo]:
    for node in graph:
        if is_op(node, "Constant"):
            continue
        yield NodeInfo(
            name=name_of(node),
            op=node.op_type,
            domain=node.domain,
            inputs=tuple(map(name_of, node.inputs)),
            outputs=tuple(map(name_of, node.outputs)),
            attributes=tuple((name, _attribute_text(attribute)) for name, attribute in node.attributes.items()),
            origins=origins_of(node),
            captures=tuple(map(name_of, captures_of(node))),
            parent=parent,
        )
        for subgraph in subgraphs_of(node):
            yield from _nodes(subgraph, node.name)


def _tensor(value: ir.Value, facts: Facts) -> TensorInfo:
    name = name_of(value)
    if (array := constant_of(value)) is not None:
        return TensorInfo(name, array.dtype.name, array.shape, constant=True, preview=_preview(array))
    return facts.get(name) or (declared(value) if value.is_graph_input() else TensorInfo(name))


def _preview(array: Array) -> str:
    if array.size > _PREVIEWED_VALUES:
        return ""
    items = ", ".join(map(str, array.flat))
    return f"[{items}]" if array.ndim else items


def _attribute_text(attribute: ir.Attr) -> str:
    match attribute.type:
        case ir.AttributeType.GRAPH:
            return f"graph of {counted(len(attribute.as_graph()), 'node')}"
        case ir.AttributeType.TENSOR:
            array = to_array(attribute.as_tensor())
            return f"{format_tensor(array.dtype.name, array.shape)} {_preview(array)}".strip()
        case ir.AttributeType.FLOAT:
            return str(np.float32(attribute.value))
        case ir.AttributeType.FLOATS:
            return _list_text([np.float32(item) for item in attribute.value])
        case ir.AttributeType.INTS | ir.AttributeType.STRINGS:
            return _list_text(list(attribute.value))
    return str(attribute.value)


def _list_text(items: list[object], most: int = 32) -> str:
    rest = f", … {len(items):,} in all" if len(items) > most else ""
    return f"[{', '.join(map(str, items[:most]))}{rest}]"
