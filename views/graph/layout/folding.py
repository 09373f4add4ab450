"""Which part of a graph is shown, and which of its groups are folded."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from onnxscope.views.graph.layout.grouping import Group
from onnxscope.views.graph.layout.topology import Topology

_MAX_NODES_UNFOLDED = 120
_MIN_BOXES = 7


@dataclass(frozen=True)
class Folding:
    """Which groups are folded, and whether frames and shape arithmetic are shown.

    Groups are named by their keys, so that one folding serves every step.
    """

    folded: bool = False  # the state of every group but the exceptions
    exceptions: frozenset[str] = frozenset()
    frames: bool = True  # without them, there are no groups at all
    hide_shapes: bool = False

    def is_folded(self, group: Group) -> bool:
        if not self.frames or group.parent_node is not None:
            return False
        return not self.folded if group.key in self.exceptions else self.folded

    def with_folded(self, groups: Iterable[Group], *, folded: bool) -> "Folding":
        """Returns a copy in which these groups are folded or unfolded."""
        keys = {group.key for group in groups}
        if folded == self.folded:
            return replace(self, exceptions=self.exceptions - keys)
        return replace(self, exceptions=self.exceptions | keys)

    def with_all(self, *, folded: bool) -> "Folding":
        """Returns a copy in which every group is folded or unfolded."""
        return replace(self, folded=folded, exceptions=frozenset())

    def fitted_to(self, topology: Topology) -> "Folding":
        """Returns the folding that a model opens with. A large one is folded, but not down to a few boxes."""
        if topology.nodes <= _MAX_NODES_UNFOLDED:
            return self.with_all(folded=False)
        groups = topology.groups
        children_of: dict[int, list[int]] = {}
        for number, group in enumerate(groups):
            if group.parent_node is None:
                children_of.setdefault(group.parent, []).append(number)

        opened = []
        shown = children_of.get(-1, [])
        ungrouped = int(np.count_nonzero(topology.group_of[: topology.nodes] < 0))
        boxes = len(shown) + ungrouped
        while shown:
            largest = max(shown, key=lambda number: groups[number].nodes)
            group = groups[largest]
            children = children_of.get(largest, [])
            own_nodes = group.nodes - sum(groups[child].nodes for child in children)
            boxes_if_opened = boxes - 1 + len(children) + own_nodes
            hides_much = boxes < _MIN_BOXES or group.nodes > topology.nodes / 2
            is_too_long = boxes_if_opened > _MAX_NODES_UNFOLDED and not children
            if not hides_much or is_too_long:
                break
            opened.append(group)
            shown = [number for number in (*shown, *children) if number != largest]
            boxes = boxes_if_opened
        return self.with_all(folded=True).with_folded(opened, folded=False)
