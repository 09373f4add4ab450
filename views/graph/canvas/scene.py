"""A laid-out graph, with the queries that painting, hit testing and selection need."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from PySide6.QtCore import QPointF, QRectF

from onnxscope.engine.records.graph import NodeInfo
from onnxscope.views.graph.canvas.captions import Caption, Captions
from onnxscope.views.graph.layout.boxes import DETAIL_HEIGHT, ENTER_WIDTH
from onnxscope.views.graph.layout.compound import FRAME_HEADER, Layout
from onnxscope.views.graph.layout.grouping import Group
from onnxscope.views.graph.layout.layered.wiring import LABEL_ROOM, WIRE_SOURCE, Ints
from onnxscope.views.graph.layout.topology import Figure, Floats
from onnxscope.views.selection import Selection
from onnxscope.views.style.kinds import KINDS

# Gives a node's name in another file's graph, if it has a counterpart there.
Renaming = Callable[[NodeInfo], str | None]


class Scene:
    """A figure with its layout. Boxes and wires are named by their numbers in the layout."""

    def __init__(self, figure: Figure, layout: Layout, parent_node: int) -> None:
        self.figure = figure
        self.layout = layout
        self.parent_node = parent_node
        self._sides = layout.box_sides
        self._wire_sides = layout.wire_sides
        right, bottom = np.maximum(self._sides[2:].max(axis=1, initial=1), self._wire_sides[2:].max(axis=1, initial=1))
        self.bounds = QRectF(0, 0, right, bottom + LABEL_ROOM)
        self._captions = Captions(figure, layout)

    def rect(self, box: int) -> QRectF:
        left, top, right, bottom = self.layout.rects[box].tolist()
        return QRectF(left, top, right - left, bottom - top)

    def centres_x(self, boxes: Ints) -> Floats:
        return np.asarray(self.layout.rects[boxes, ::2].mean(axis=1))

    def boxes_in(self, area: QRectF) -> Ints:
        """Returns the boxes that meet an area, or whose shape label does."""
        return _intersecting(self._sides, area.adjusted(0, -LABEL_ROOM, 0, 0))

    def wires_in(self, area: QRectF) -> Ints:
        return _intersecting(self._wire_sides, area.adjusted(-6, -6, 6, 6))

    def box_at(self, point: QPointF) -> int | None:
        """Returns the innermost box at a point. A frame is hit only in its header."""
        for box in _intersecting(self._sides, QRectF(point, point))[::-1].tolist():
            if not self.layout.is_frame[box] or point.y() <= self.layout.rects[box, 1] + FRAME_HEADER:
                return int(box)
        return None

    def handle_at(self, point: QPointF, area: QRectF) -> int | None:
        """Returns the box whose disclosure triangle or "enter" link is at a point.

        A frame's triangle stays within the visible `area`.
        """
        box = self.box_at(point)
        if box is None:
            return None
        rect = self.rect(box)
        node = self.node(box)
        if node is not None and node.name in self.figure.index.graph.bodies:
            handle = QRectF(
                rect.right() - ENTER_WIDTH, rect.bottom() - DETAIL_HEIGHT - 2, ENTER_WIDTH, DETAIL_HEIGHT + 2
            )
        elif self.group(box) is not None:
            left = max(rect.left(), area.left()) if self.layout.is_frame[box] else rect.left()
            handle = QRectF(left, rect.top(), 22, 24)
        else:
            return None
        return box if handle.contains(point) else None

    def tensor_at(self, point: QPointF) -> str | None:
        """Returns the tensor whose shape is written at a point."""
        box = self.label_source_at(point)
        return None if box is None else self.tensor_of(box)

    def label_source_at(self, point: QPointF) -> int | None:
        """Returns the box whose output shapes are written at a point."""
        box = self.box_at(point - QPointF(0, LABEL_ROOM))
        if box is None or self.layout.is_frame[box] or self.box_at(point) is not None:
            return None
        return box

    def wire_source_at(self, point: QPointF, reach: float) -> int | None:
        """Returns the box whose edge passes nearest to a point, if one passes within `reach`."""
        around = QRectF(point, point).adjusted(-reach, 0, reach, 0)
        wires = self.layout.wires[_intersecting(self._wire_sides, around)]
        if not len(wires):
            return None
        x1, y1, x2, y2 = wires.T[:4]
        along = (point.y() - y1) / (y2 - y1)
        eased = along * along * (3 - 2 * along)  # close to the curve that is painted
        # A shallow curve is hit by its height, which is a long way sideways.
        distances = np.abs(x1 + eased * (x2 - x1) - point.x()) / np.hypot(1, (x2 - x1) / (y2 - y1))
        nearest = int(np.argmin(distances))
        return int(wires[nearest, WIRE_SOURCE]) if distances[nearest] <= reach else None

    def tensor_of(self, box: int) -> str | None:
        """Returns the first tensor that leaves a box."""
        return next(iter(self._captions.outputs(box)), None)

    def nearest(self, point: QPointF, count: int) -> list[int]:
        """Returns up to `count` boxes that are not frames, nearest first."""
        left, top, right, _ = self._sides
        distances = np.where(self.layout.is_frame, np.inf, np.hypot((left + right) / 2 - point.x(), top - point.y()))
        near = np.argpartition(distances, count)[:count] if len(distances) > count else np.arange(len(distances))
        return [int(box) for box in near[np.argsort(distances[near])] if not self.layout.is_frame[box]]

    def node(self, box: int) -> NodeInfo | None:
        item = self.layout.items[box]
        return self.figure.index.graph.nodes[item] if item < self.figure.topology.nodes else None

    def group(self, box: int) -> Group | None:
        number = self.layout.items[box] - self.figure.topology.vertices
        return self.figure.topology.groups[number] if number >= 0 else None

    def selection(self, box: int) -> Selection:
        return Selection.of_item(self.figure, int(self.layout.items[box]))

    def boxes_of(self, selection: Selection | None) -> list[int]:
        """Returns the boxes that show or hide a selection. The first is the one to go to."""
        if selection is None:
            return []
        items = [selection.item_in(self.figure, self.parent_node)]
        if selection.role == "nodes":
            items += map(self.figure.index.numbers.get, selection.members)
        boxes = self.layout.box_of[[item for item in items if item is not None]]
        return list(dict.fromkeys(boxes[boxes >= 0].tolist()))

    def counterpart(self, box: int, other: "Scene", rename: Renaming | None = None) -> int | None:
        """Returns the box that corresponds to this one in another scene."""
        item = int(self.layout.items[box])
        topology = self.figure.topology
        if item >= topology.nodes:
            if same := other.boxes_of(self.selection(box)):
                return same[0]
            if item < topology.vertices:
                return None
            # A group that the other scene lacks goes by its middle node.
            members = topology.members(item - topology.vertices)
            if not len(members):
                return None
            item = int(members[len(members) // 2])
        node = self.figure.index.graph.nodes[item]
        index = other.figure.index
        match = index.find(rename(node) or "") if rename else index.find(node.name, node.origins)
        if match is None:
            return None
        return next(iter(other.boxes_of(Selection(match.name))), None)

    def neighbours(self, box: int, *, below: bool) -> Ints:
        """Returns a box's consumers (below) or its producers."""
        sources, targets = self.layout.links.T
        return np.asarray(targets[sources == box] if below else sources[targets == box])

    def wires_of(self, box: int) -> list[int]:
        """Returns the wires that leave a box, and those on the way to it."""
        wires = self.layout.wires
        left, top, right, _ = self.layout.rects[box]
        found: list[int] = np.flatnonzero(wires[:, WIRE_SOURCE] == box).tolist()

        # A producer's wires branch, so follow them upwards from this box's top edge.
        from_producer = np.isin(wires[:, WIRE_SOURCE], self.neighbours(box, below=False))
        inbound = np.flatnonzero(from_producer & (wires[:, 3] <= top))
        segments = wires[inbound].tolist()
        by_end = {(x2, y2, source): index for index, (_, _, x2, y2, source, _) in enumerate(segments)}
        ends = [(x, y, source) for x, y, source in by_end if y == top and left <= x <= right]
        for end in ends:
            index = by_end.pop(end, None)
            if index is not None:
                found.append(int(inbound[index]))
                x1, y1, _, _, source, _ = segments[index]
                ends.append((x1, y1, source))
        return found

    def caption(self, box: int) -> Caption:
        return self._captions.of(box)

    def describe_tensor(self, name: str) -> str:
        return self._captions.describe_tensor(name)

    def kind_counts(self, box: int) -> Ints:
        """Returns how many of a group's nodes are of each kind."""
        return np.asarray(self._kind_counts[self.layout.items[box] - self.figure.topology.vertices])

    @cached_property
    def _kind_counts(self) -> Ints:
        """By group and kind. Groups are numbered in preorder, so a total is a difference of running sums."""
        topology = self.figure.topology
        own = np.zeros((len(topology.groups) + 1, len(KINDS)), np.int64)
        np.add.at(own, (topology.group_of[: topology.nodes] + 1, topology.kinds), 1)
        running = own.cumsum(axis=0)
        return np.asarray(running[[group.end for group in topology.groups]] - running[:-1])


def _intersecting(sides: np.ndarray, area: QRectF) -> Ints:
    """Returns the numbers of the rectangles that intersect an area."""
    left, top, right, bottom = sides
    return np.flatnonzero(
        (top <= area.bottom()) & (bottom >= area.top()) & (left <= area.right()) & (right >= area.left())
    )
