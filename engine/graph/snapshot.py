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

Contents = dict[str, object]

_PREVIEWED_VALUES = 8
_NOT_COMPARED = (ir.AttributeType.GRAPH, ir.AttributeType.TENSOR)


def snapshot(model: ir.Model, facts: Facts) -> GraphSnapshot:
    graph = model.graph
    tensors = {value.name: _tensor(value, facts) for each in model.graphs() for value in values_of(each) if value.name}
    names = (tuple(map(name_of, values)) for values in (graph.inputs, graph.outputs))
    return GraphSnapshot(tuple(_nodes(graph, None)), next(names), next(names), tensors)


def node_contents(model: ir.Model) -> Contents:
    """By name, what must stay the same for a node to count as unchanged."""
    return {
        name_of(node): (
            node.op_identifier(),
            [name_of(value) for value in (*node.inputs, None, *node.outputs)],
            {name: each.value for name, each in node.attributes.items() if each.type not in _NOT_COMPARED},
        )
        for node in model.graph.all_nodes()
        if not is_op(node, "Constant")
    }


def diff(old: Contents, new: Contents) -> GraphDiff:
    """Nodes are matched by name, which passes keep stable."""
    return GraphDiff(
        removed=tuple(name for name in old if name not in new),
        added=tuple(name for name in new if name not in old),
        changed=tuple(name for name in new if name in old and new[name] != old[name]),
    )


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
            attributes=tuple((name, attribute_text(attribute)) for name, attribute in node.attributes.items()),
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
    if fact := facts.get(name):
        return TensorInfo(name, fact.dtype, fact.likely_shape)
    return declared(value) if value.is_graph_input() else TensorInfo(name)


def _preview(array: Array) -> str:
    if array.size > _PREVIEWED_VALUES:
        return ""
    items = ", ".join(map(str, array.flat))
    return f"[{items}]" if array.ndim else items


def attribute_text(attribute: ir.Attr) -> str:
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
