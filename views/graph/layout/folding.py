"""Which part of a graph is shown, and which of its groups are folded."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from onnxscope.views.graph.layout.grouping import Group
from onnxscope.views.graph.layout.topology import Topology

_MAX_NODES_UNFOLDED, _MIN_BOXES = 120, 7


@dataclass(frozen=True)
class Folding:
    """Groups are named by their keys, so that one folding serves every step."""

    folded: bool = False
    exceptions: frozenset[str] = frozenset()
    frames: bool = True  # without them, there are no groups at all
    hide_shapes: bool = False

    def is_folded(self, group: Group) -> bool:
        return self.frames and group.parent_node is None and self.folded != (group.key in self.exceptions)

    def with_folded(self, groups: Iterable[Group], *, folded: bool) -> "Folding":
        keys = {group.key for group in groups}
        return replace(self, exceptions=self.exceptions - keys if folded == self.folded else self.exceptions | keys)

    def with_all(self, *, folded: bool) -> "Folding":
        return replace(self, folded=folded, exceptions=frozenset())

    def fitted_to(self, topology: Topology) -> "Folding":
        """A large model opens folded, but not so far that a few boxes hide all of it."""
        if topology.nodes <= _MAX_NODES_UNFOLDED:
            return self.with_all(folded=False)
        inside: dict[int, list[int]] = {}
        for number, group in enumerate(topology.groups):
            if group.parent_node is None:
                inside.setdefault(group.parent, []).append(number)
        opened, shown = [], inside.get(-1, [])
        boxes = len(shown) + int((topology.group_of[: topology.nodes] < 0).sum())
        while shown:
            largest = max(shown, key=lambda number: topology.groups[number].nodes)
            group, children = topology.groups[largest], inside.get(largest, [])
            gained = len(children) + group.nodes - sum(topology.groups[each].nodes for each in children) - 1
            hides_much = boxes < _MIN_BOXES or group.nodes > topology.nodes / 2
            if not hides_much or (boxes + gained > _MAX_NODES_UNFOLDED and not children):
                break
            opened.append(group)
            shown, boxes = [each for each in (*shown, *children) if each != largest], boxes + gained
        return self.with_all(folded=True).with_folded(opened, folded=False)
