"""The one selection that every pane shares."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, final

from onnxscope.engine.records.graph import GraphIndex
from onnxscope.engine.records.profile import KernelRecord
from onnxscope.views.graph.layout.topology import Figure


@final
@dataclass(frozen=True)
class Selection:
    name: str  # of a node, a terminal or the first of several nodes; or a group's key
    origins: tuple[str, ...] = ()  # lead to its counterpart at another step
    role: Literal["node", "nodes", "group", "input", "output"] = "node"
    members: frozenset[str] = field(default=frozenset(), repr=False)  # the nodes that it stands for

    @staticmethod
    def of_kernel(kernel: KernelRecord) -> "Selection":
        return Selection(kernel.name, kernel.nodes)

    @staticmethod
    def of_nodes(names: Iterable[str]) -> "Selection | None":
        names = list(dict.fromkeys(names))
        if len(names) < 2:
            return Selection(names[0]) if names else None
        return Selection(names[0], (), "nodes", frozenset(names))

    @staticmethod
    def of_item(figure: Figure, item: int) -> "Selection":
        topology = figure.topology
        if item < topology.nodes:
            return Selection(figure.index.graph.nodes[item].name)
        if item < topology.vertices:
            role, name = topology.terminals[item - topology.nodes]
            return Selection(name, role=role)
        return Selection(topology.groups[item - topology.vertices].key, role="group")

    def within(self, figure: Figure) -> "Selection | None":
        """The counterpart in this graph, with its members filled in."""
        index = figure.index
        if self.role == "node":
            node = index.find(self.name, self.origins)
            return node and Selection(node.name, node.origins, "node", _with_bodies(index, [node.name]))
        if self.role == "nodes":
            found = {node.name: node for name in (*self.members, *self.origins) if (node := index.find(name))}
            if len(found) < 2:
                return Selection(next(iter(found))).within(figure) if found else None
            origins = tuple(origin for node in found.values() for origin in node.origins)
            first = self.name if self.name in found else min(found, key=index.numbers.__getitem__)
            return Selection(first, origins, "nodes", _with_bodies(index, found))
        if (item := self.item_in(figure)) is None or self.role != "group":
            return None if item is None else self
        numbers = figure.topology.members(item - figure.topology.vertices).tolist()
        return Selection(self.name, (), "group", _with_bodies(index, [index.graph.nodes[n].name for n in numbers]))

    def item_in(self, figure: Figure, parent_node: int = -1) -> int | None:
        """A value can be a terminal of several bodies. Those of `parent_node` go first."""
        topology = figure.topology
        if self.role in ("node", "nodes"):
            return figure.index.numbers.get(self.name)
        if self.role == "group":
            return next((topology.vertices + at for at, g in enumerate(topology.groups) if g.key == self.name), None)
        items = [topology.nodes + at for at, each in enumerate(topology.terminals) if each == (self.role, self.name)]
        return min(items, key=lambda item: bool(topology.parent_node_of[item] != parent_node), default=None)


def _with_bodies(index: GraphIndex, names: Iterable[str]) -> frozenset[str]:
    members, nodes = set(names), index.graph.nodes
    for parent_node in index.graph.bodies.keys() & members:
        number = index.numbers[parent_node] + 1
        while number < len(nodes) and nodes[number].parent in members:
            members.add(nodes[number].name)
            number += 1
    return frozenset(members)
