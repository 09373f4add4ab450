"""Freezes a graph into records, and compares two such snapshots."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.identity import name_in_file, origins_of
from onnxscope.engine.graph.scopes import common_scope, scope_of
from onnxscope.engine.graph.shapes import Facts
from onnxscope.engine.graph.structure.dataflow import KindOf
from onnxscope.engine.graph.summary import declared, metadata_of
from onnxscope.engine.graph.value_types import type_text
from onnxscope.engine.graph.values import (
    ENGINE_DOMAIN,
    all_nodes,
    captures_of,
    dtype_name,
    is_op,
    name_of,
    named_subgraphs,
    stored_bytes,
    stored_tensor,
    to_array,
    values_of,
)
from onnxscope.engine.records.graph import Body, GraphSnapshot, NodeInfo, Scope, TensorInfo
from onnxscope.engine.records.steps import GraphDiff
from onnxscope.engine.text.wording import counted, format_tensor

Contents = dict[str, object]
# Words a node, given its inputs. Like its kind, that takes knowledge of operators.
EssentialsOf = Callable[[ir.Node, Sequence[TensorInfo | None]], str]

_PREVIEWED_VALUES = 8
# Functions that call one another can multiply without bound. Beyond this, calls cannot be entered.
_MAX_UNFOLDED_NODES = 300_000
_NOT_COMPARED = (ir.AttributeType.GRAPH, ir.AttributeType.TENSOR)


def snapshot(
    model: ir.Model,
    facts: Facts,
    scopes: Mapping[str, Scope],
    kind_of: KindOf,
    essentials_of: EssentialsOf | None = None,
) -> GraphSnapshot:
    """Freezes a model's graph into records. `scopes` are those of the original nodes."""
    builder = _SnapshotBuilder(model, facts, scopes, kind_of, essentials_of)
    main = builder.add_graph(model.graph, _Location())
    return GraphSnapshot(
        tuple(builder.nodes), main.inputs, main.outputs, builder.tensors, builder.bodies, dict(model.opset_imports)
    )


def node_contents(model: ir.Model) -> Contents:
    """By name, what must stay the same for a node to count as unchanged."""
    return {
        name_of(node): (
            node.op_identifier(),
            [name_of(value) for value in (*node.inputs, None, *node.outputs)],
            {name: each.value for name, each in node.attributes.items() if each.type not in _NOT_COMPARED},
        )
        for node in all_nodes(model.graph)
        if not is_op(node, "Constant")
    }


def diff(old: Contents, new: Contents) -> GraphDiff:
    """The nodes that a step removed, added and changed. Nodes are matched by name, which passes keep stable."""
    return GraphDiff(
        removed=tuple(name for name in old if name not in new),
        added=tuple(name for name in new if name not in old),
        changed=tuple(name for name in new if name in old and new[name] != old[name]),
    )


@dataclass(frozen=True)
class _Location:
    """Where a graph lies: in which node, as which of its bodies.

    Inside a function, things are named for each call as a program names them, so that kernels find their nodes.
    """

    parent: str | None = None
    body: str = ""
    prefix: str = ""
    origins: tuple[str, ...] = ()
    arguments: Mapping[ir.Value, str] = field(default_factory=dict)

    def names(self, values: Iterable[ir.Value | None]) -> tuple[str, ...]:
        if not self.prefix:
            return tuple(map(name_of, values))
        return tuple(map(self._name, values))

    def _name(self, value: ir.Value | None) -> str:
        if value is None or not value.name:
            return ""
        return self.arguments.get(value, self.prefix + value.name)


class _SnapshotBuilder:
    """Gathers the records of a graph, of its subgraphs and of each call of a function."""

    def __init__(
        self,
        model: ir.Model,
        facts: Facts,
        scopes: Mapping[str, Scope],
        kind_of: KindOf,
        essentials_of: EssentialsOf | None,
    ) -> None:
        self._functions = model.functions
        self._facts = facts
        self._scopes = scopes
        self._kind_of = kind_of
        self._essentials_of = essentials_of
        self.nodes: list[NodeInfo] = []
        self.tensors: dict[str, TensorInfo] = {}
        self.bodies: dict[str, tuple[Body, ...]] = {}

    def add_graph(self, graph: ir.Graph, location: _Location) -> Body:
        values = list(values_of(graph))
        for value, name in zip(values, location.names(values), strict=True):
            if name and name not in self.tensors:
                self.tensors[name] = _tensor(name, value, self._facts)
        for node in graph:
            if not is_op(node, "Constant") or stored_tensor(node.outputs[0]) is None:
                self._add_node(node, location)
        return Body(location.body, location.names(graph.inputs), location.names(graph.outputs))

    def _add_node(self, node: ir.Node, location: _Location) -> None:
        origins = location.origins or origins_of(node)
        attributes = node.attributes.data
        subgraphs = list(named_subgraphs(node)) if attributes else []
        inputs = location.names(node.inputs)
        operands = [self.tensors.get(name) for name in inputs]
        info = NodeInfo(
            name=location.prefix + name_of(node.outputs[0] if location.prefix and node.outputs else node),
            op=node.op_type,
            domain=node.domain,
            inputs=inputs,
            outputs=location.names(node.outputs),
            attributes=tuple([(name, attribute_text(attribute)) for name, attribute in attributes.items()]),
            origins=origins,
            captures=location.names(captures_of(node)) if subgraphs else (),
            parent=location.parent,
            body=location.body,
            scope=scope_of(node) if location.prefix else common_scope(origins, self._scopes),
            metadata=tuple(metadata_of(node).items()),
            kind=self._kind_of(node),
            has_subgraphs=bool(subgraphs),
            name_in_file=name_in_file(node),
            essentials=self._essentials_of(node, operands) if self._essentials_of else "",
        )
        self.nodes.append(info)
        bodies = self._add_subgraphs(subgraphs, location) if subgraphs else []
        may_be_call = self._functions and node.domain != ENGINE_DOMAIN
        function = self._functions.get(node.op_identifier()) if may_be_call else None
        if function is not None and len(self.nodes) < _MAX_UNFOLDED_NODES:
            omitted = [""] * len(function.inputs)
            arguments = dict(zip(function.inputs, (*info.inputs, *omitted), strict=False))
            for result, name in zip(function.outputs, info.outputs, strict=False):
                if name:
                    arguments.setdefault(result, name)
            inside = _Location(info.name, function.name, f"{info.name}::", origins, arguments)
            bodies.append(replace(self.add_graph(function.graph, inside), is_function=True))
        if bodies:
            self.bodies[info.name] = tuple(bodies)

    def _add_subgraphs(self, subgraphs: Sequence[tuple[str, ir.Graph]], location: _Location) -> list[Body]:
        """Adds the subgraphs of the latest node, whose attributes then count their nodes as the snapshot does."""
        number = len(self.nodes) - 1
        parent = self.nodes[number]
        attributes = dict(parent.attributes)
        bodies = []
        for name, graph in subgraphs:
            first = len(self.nodes)
            bodies.append(self.add_graph(graph, replace(location, parent=parent.name, body=name)))
            if name in attributes:
                attributes[name] = f"graph of {counted(len(self.nodes) - first, 'node')}"
        self.nodes[number] = replace(parent, attributes=tuple(attributes.items()))
        return bodies


def _tensor(name: str, value: ir.Value, facts: Facts) -> TensorInfo:
    tensor = _typed_tensor(name, value, facts)
    return replace(tensor, name_in_file=name_in_file(value)) if name_in_file(value) else tensor


def _typed_tensor(name: str, value: ir.Value, facts: Facts) -> TensorInfo:
    if (stored := stored_tensor(value)) is not None:
        return TensorInfo(
            name, dtype_name(stored.dtype), tuple(stored.shape.numpy()), True, _preview(stored), stored_bytes(stored)
        )
    if fact := facts.get(name):
        return TensorInfo(name, type_text(fact.type or fact.likely_type), fact.likely_shape)
    if value.is_graph_input():
        return replace(declared(value).to_record(), name=name)
    return TensorInfo(name)


def _preview(tensor: ir.TensorProtocol) -> str:
    if tensor.size > _PREVIEWED_VALUES:
        return ""
    items = ", ".join(map(str, to_array(tensor).flat))
    return f"[{items}]" if len(tensor.shape) else items


def attribute_text(attribute: ir.Attr) -> str:
    """An attribute's value in a few words, for display."""
    if attribute.is_ref():
        return f"the call's {attribute.ref_attr_name}"
    match attribute.type:
        case ir.AttributeType.GRAPH:
            return f"graph of {counted(len(attribute.as_graph()), 'node')}"
        case ir.AttributeType.TENSOR:
            tensor = attribute.as_tensor()
            return f"{format_tensor(dtype_name(tensor.dtype), tensor.shape.numpy())} {_preview(tensor)}".strip()
        case ir.AttributeType.FLOAT:
            return str(np.float32(attribute.value))
        case ir.AttributeType.FLOATS:
            return _list_text([np.float32(item) for item in attribute.value])
        case ir.AttributeType.INTS | ir.AttributeType.STRINGS:
            return _list_text(list(attribute.value))
    return str(attribute.value)


def _list_text(items: list[object], limit: int = 32) -> str:
    rest = f", … {len(items):,} in all" if len(items) > limit else ""
    return f"[{', '.join(map(str, items[:limit]))}{rest}]"
