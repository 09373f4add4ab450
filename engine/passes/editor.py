"""What a pass works with: it reads the graph here, and every change it makes here is logged."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.identity import node_names, origins_of, set_origins, value_names
from onnxscope.engine.graph.shapes import Facts
from onnxscope.engine.graph.values import (
    Array,
    constant_of,
    declared_dtype,
    is_op,
    is_used,
    name_of,
    subgraphs_of,
    to_tensor,
)
from onnxscope.engine.ops.registry import ENGINE_DOMAIN
from onnxscope.engine.records.graph import Shape
from onnxscope.engine.records.steps import Declined, Rewrite
from onnxscope.engine.records.text import counted


class Decline(Exception):
    """Raised by a rewrite that nearly matched, with what stood in its way."""


class Editor:
    """A value that keeps its name keeps its meaning, so the shapes known before the pass stay true."""

    def __init__(self, model: ir.Model, facts: Facts) -> None:
        self.model = model
        self.rewrites: list[Rewrite] = []
        self.declined: list[Declined] = []
        self._facts = facts
        self._node_names = node_names(model)
        self._value_names = value_names(model)

    def nodes(self, *op_types: str) -> Iterator[ir.Node]:
        """The standard nodes of these types, or all nodes, in order and subgraphs included; never removed ones."""
        for node in list(self.model.graph.all_nodes()):
            if node.graph is not None and (not op_types or is_op(node, *op_types)):
                yield node

    @contextmanager
    def attempt(self, node: ir.Node) -> Iterator[None]:
        try:
            yield
        except Decline as reason:
            self.decline(node, str(reason))

    def decline(self, node: ir.Node, reason: str) -> None:
        self.declined.append(Declined(name_of(node), reason))

    def shape(self, value: ir.Value | None) -> Shape | None:
        if (array := constant_of(value)) is not None:
            return array.shape
        return fact.shape if (fact := self._facts.get(name_of(value))) else None

    def dtype(self, value: ir.Value | None) -> str | None:
        if (array := constant_of(value)) is not None:
            return array.dtype.name
        fact = self._facts.get(name_of(value))
        return (fact.dtype if fact else None) or (declared_dtype(value) if value else None)

    def weight(self, beside: ir.Node, array: Array, name: str) -> ir.Value:
        """A new constant. Existing ones are never changed, because other nodes and earlier steps share them."""
        tensor = to_tensor(array)
        value = ir.val(self._value_names.fresh(name), tensor.dtype, array.shape, const_value=tensor)
        graph_of(beside).register_initializer(value)
        return value

    def replace(
        self,
        chain: Sequence[ir.Node],
        op: str,
        inputs: Sequence[ir.Value | None],
        attributes: Mapping[str, Any],
        reason: str,
        *,
        domain: str = "",
    ) -> ir.Node:
        """Puts one node in the chain's place, with the last one's output. Of the same operator, it keeps its name."""
        first, last, graph = chain[0], chain[-1], graph_of(chain[0])
        same = (first.op_type, first.domain) == (op, domain)
        name = name_of(first) if same else self._node_names.fresh(f"{name_of(first)}/{op}")
        given = list(inputs)
        while given and given[-1] is None:
            given.pop()
        node = ir.node(op, given, attributes, domain=domain, name=name, metadata_props=dict(first.metadata_props))
        set_origins(node, (origin for each in chain for origin in origins_of(each)))
        _take_over(node.outputs[0], last.outputs[0])
        graph.insert_after(last, node)
        graph.remove(chain, safe=True)
        if domain == ENGINE_DOMAIN:
            self.model.opset_imports[domain] = 1
            # Its expansion needs the type, for constants of its own.
            dtype = np.dtype(self.dtype(given[1]) or self.dtype(given[0]))
            node.outputs[0].type = ir.TensorType(ir.DataType.from_numpy(dtype))
        removed = tuple(name_of(each) for each in chain[same:])
        self.rewrites.append(Rewrite(removed, () if same else (name,), (name,) if same else (), reason))
        return node

    def bypass(self, node: ir.Node, reason: str) -> None:
        """Removes a node whose first output equals its first input."""
        source, result = node.inputs[0], node.outputs[0]
        assert source is not None
        producer, changed = source.producer(), result.consumers()
        if not result.is_graph_output():
            result.replace_all_uses_with(source)
        elif producer is None or producer.graph is not node.graph or source.is_graph_output():
            raise Decline("its output is a graph output, which needs a node to give it its name")
        else:
            changed = (producer, *(each for each in source.consumers() if each is not node))
            _take_over(source, result)
        self.remove(node, reason, changed)

    def fold(self, node: ir.Node, results: Sequence[Array], reason: str) -> None:
        """Replaces the node's outputs with constants of the same names."""
        graph = graph_of(node)
        for old, array in zip(node.outputs, results, strict=False):
            if not is_used(old):
                continue
            if old.is_graph_output():
                holder = ir.node("Constant", [], {"value": to_tensor(array)}, name=self._node_names.fresh(name_of(old)))
                _take_over(holder.outputs[0], old)
                graph.insert_before(node, holder)
            else:
                new = ir.val(old.name, to_tensor(array).dtype, array.shape, const_value=to_tensor(array))
                old.replace_all_uses_with(new)
                graph.register_initializer(new)
        self.remove(node, reason)

    def remove(self, node: ir.Node, reason: str, changed: Sequence[ir.Node] = ()) -> None:
        inner = [each for graph in subgraphs_of(node) for each in graph.all_nodes()]
        graph_of(node).remove(node, safe=True)
        # Until they let go, the nodes of its subgraphs count as users of the values that they capture.
        for each in inner:
            for index in range(len(each.inputs)):
                each.replace_input_with(index, None)
            graph_of(each).remove(each)
        removed = tuple(name_of(each) for each in (node, *inner) if not is_op(each, "Constant"))
        self.rewrites.append(Rewrite(removed, (), tuple(dict.fromkeys(map(name_of, changed))), reason))

    def drop_unused_weights(self) -> None:
        for graph in self.model.graphs():
            for name, weight in list(graph.initializers.items()):
                if not is_used(weight) and not weight.is_graph_input():
                    del graph.initializers[name]
            graph.remove([node for node in graph if is_op(node, "Constant") and not is_used(node.outputs[0])])


def _take_over(new: ir.Value, old: ir.Value) -> None:
    new.name, new.type, new.shape, new.doc_string = old.name, old.type or new.type, old.shape, old.doc_string
    new.metadata_props.update(old.metadata_props)
    old.replace_all_uses_with(new, replace_graph_outputs=True)


def graph_of(node: ir.Node) -> ir.Graph:
    assert isinstance(node.graph, ir.Graph)
    return node.graph


def input_of(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def other_input(node: ir.Node, value: ir.Value) -> ir.Value | None:
    return node.inputs[1] if node.inputs[0] is value else node.inputs[0]


def required_constant(value: ir.Value | None, role: str) -> Array:
    if (array := constant_of(value)) is None:
        raise Decline(f"{role} is not a constant")
    return array


def require_private(producer: ir.Node, consumers: Sequence[ir.Node]) -> None:
    """The producer's output is about to vanish, so only these consumers, in its own graph, may read it."""
    value = producer.outputs[0]
    if value.is_graph_output():
        raise Decline(f"{producer.op_type}'s output is a graph output")
    if any(each not in consumers for each in value.consumers()):
        raise Decline(f"{producer.op_type}'s output has {counted(len(value.consumers()), 'consumer')}")
    if any(each.graph is not producer.graph for each in consumers):
        raise Decline(f"{producer.op_type}'s output is read inside a subgraph")
