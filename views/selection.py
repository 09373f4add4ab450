"""The one selection that every pane shares."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, final

from onnxscope.engine.records.graph import GraphIndex
from onnxscope.engine.records.profile import KernelRecord
from onnxscope.views.graph.layout.outline import Figure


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
        outline = figure.outline
        if item < outline.nodes:
            return Selection(figure.index.graph.nodes[item].name)
        if item < outline.vertices:
            role, name = outline.terminals[item - outline.nodes]
            return Selection(name, role=role)
        return Selection(outline.groups[item - outline.vertices].key, role="group")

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
        numbers = figure.outline.members(item - figure.outline.vertices).tolist()
        return Selection(self.name, (), "group", _with_bodies(index, [index.graph.nodes[n].name for n in numbers]))

    def item_in(self, figure: Figure, holder: int = -1) -> int | None:
        """A value can be a terminal of several bodies. Those of `holder` go first."""
        outline = figure.outline
        if self.role in ("node", "nodes"):
            return figure.index.numbers.get(self.name)
        if self.role == "group":
            return next((outline.vertices + at for at, g in enumerate(outline.groups) if g.key == self.name), None)
        items = [outline.nodes + at for at, each in enumerate(outline.terminals) if each == (self.role, self.name)]
        return min(items, key=lambda item: bool(outline.holder_of[item] != holder), default=None)


def _with_bodies(index: GraphIndex, names: Iterable[str]) -> frozenset[str]:
    members, nodes = set(names), index.graph.nodes
    for holder in index.graph.bodies.keys() & members:
        number = index.numbers[holder] + 1
        while number < len(nodes) and nodes[number].parent in members:
            members.add(nodes[number].name)
            number += 1
    return frozenset(members)
