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
    """A node, several nodes, a group or a terminal, named so that it can be found again at another step."""

    name: str  # of a node, a terminal or the first of several nodes; or a group's key
    origins: tuple[str, ...] = ()  # lead to its counterpart at another step
    role: Literal["node", "nodes", "group", "input", "output"] = "node"
    members: frozenset[str] = field(default=frozenset(), repr=False)  # the nodes that it stands for

    @staticmethod
    def of_kernel(kernel: KernelRecord) -> "Selection":
        return Selection(kernel.name, kernel.nodes)

    @staticmethod
    def of_nodes(names: Iterable[str]) -> "Selection | None":
        """Selects these nodes. Returns None if there are none."""
        names = list(dict.fromkeys(names))
        if len(names) < 2:
            return Selection(names[0]) if names else None
        return Selection(names[0], (), "nodes", frozenset(names))

    @staticmethod
    def of_item(figure: Figure, item: int) -> "Selection":
        """Selects a node, terminal or group by its number in the figure's topology."""
        topology = figure.topology
        if item < topology.nodes:
            return Selection(figure.index.graph.nodes[item].name)
        if item < topology.vertices:
            role, names = topology.terminals[item - topology.nodes]
            return Selection(names[0], role=role)
        return Selection(topology.groups[item - topology.vertices].key, role="group")

    def within(self, figure: Figure) -> "Selection | None":
        """Returns this selection's counterpart in a graph, with its members filled in, or None if it has none."""
        index = figure.index
        if self.role == "node":
            node = index.find(self.name, self.origins)
            if node is None:
                return None
            return Selection(node.name, node.origins, "node", _with_bodies(index, [node.name]))
        if self.role == "nodes":
            return self._nodes_within(figure)
        item = self.item_in(figure)
        if item is None:
            return None
        if self.role != "group":
            return self
        numbers = figure.topology.members(item - figure.topology.vertices).tolist()
        names = [index.graph.nodes[number].name for number in numbers]
        return Selection(self.name, (), "group", _with_bodies(index, names))

    def item_in(self, figure: Figure, parent_node: int = -1) -> int | None:
        """Returns this selection's number in the figure's topology.

        A value can be a terminal of several bodies. Those of `parent_node` are preferred.
        """
        topology = figure.topology
        if self.role in ("node", "nodes"):
            return figure.index.numbers.get(self.name)
        if self.role == "group":
            groups = enumerate(topology.groups, start=topology.vertices)
            return next((item for item, group in groups if group.key == self.name), None)
        terminals = enumerate(topology.terminals, start=topology.nodes)
        items = [item for item, terminal in terminals if terminal.role == self.role and self.name in terminal.names]
        preferred = [item for item in items if topology.parent_node_of[item] == parent_node]
        return next(iter(preferred or items), None)

    def _nodes_within(self, figure: Figure) -> "Selection | None":
        index = figure.index
        matches = map(index.find, (*self.members, *self.origins))
        found = {node.name: node for node in matches if node is not None}
        if not found:
            return None
        first = self.name if self.name in found else min(found, key=index.numbers.__getitem__)
        if len(found) == 1:
            return Selection(first).within(figure)
        origins = tuple(origin for node in found.values() for origin in node.origins)
        return Selection(first, origins, "nodes", _with_bodies(index, found))


def _with_bodies(index: GraphIndex, names: Iterable[str]) -> frozenset[str]:
    """Returns these names and those of all nodes in their bodies, which follow them in the snapshot."""
    members = set(names)
    nodes = index.graph.nodes
    for parent_node in index.graph.bodies.keys() & members:
        number = index.numbers[parent_node] + 1
        while number < len(nodes) and nodes[number].parent in members:
            members.add(nodes[number].name)
            number += 1
    return frozenset(members)
