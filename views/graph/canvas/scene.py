"""A laid-out graph: what lies where, and what each box says."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from string import digits
from typing import NamedTuple

import numpy as np
from PySide6.QtCore import QPointF, QRectF

from onnxscope.engine.records.graph import Dim, NodeInfo, Shape, TensorInfo
from onnxscope.engine.text.wording import counted, format_bytes, format_shape
from onnxscope.views.graph.layout.compound import FRAME_HEADER, Layout
from onnxscope.views.graph.layout.grouping import Group
from onnxscope.views.graph.layout.layered.wiring import LABEL_ROOM, Ints
from onnxscope.views.graph.layout.topology import Figure
from onnxscope.views.selection import Selection
from onnxscope.views.style.kinds import KINDS

Renaming = Callable[[NodeInfo], str | None]

_LONGEST_SHAPE = 34


class Caption(NamedTuple):
    title: str
    subtitle: str = ""
    detail: str = ""
    shapes: str = ""


class Scene:
    def __init__(self, figure: Figure, layout: Layout, parent_node: int) -> None:
        self.figure, self.layout, self.parent_node = figure, layout, parent_node
        self._sides, self._wire_sides = layout.box_sides, layout.wire_sides
        right, bottom = (max(self._sides[n].max(initial=1), self._wire_sides[n].max(initial=1)) for n in (2, 3))
        self.bounds = QRectF(0, 0, right, bottom + LABEL_ROOM)
        self._captions: dict[int, Caption] = {}

    def rect(self, box: int) -> QRectF:
        left, top, right, bottom = self.layout.rects[box].tolist()
        return QRectF(left, top, right - left, bottom - top)

    def boxes_in(self, area: QRectF) -> Ints:
        return _meeting(self._sides, area.adjusted(0, -LABEL_ROOM, 0, 0))

    def wires_in(self, area: QRectF) -> Ints:
        return _meeting(self._wire_sides, area.adjusted(-6, -6, 6, 6))

    def box_at(self, point: QPointF) -> int | None:
        """A frame is hit only in its header."""
        for box in _meeting(self._sides, QRectF(point, point))[::-1].tolist():
            if not self.layout.is_frame[box] or point.y() <= self.layout.rects[box, 1] + FRAME_HEADER:
                return int(box)
        return None

    def handle_at(self, point: QPointF, area: QRectF) -> int | None:
        """The box whose triangle, or whose word "enter", is there. A frame's triangle stays within `area`."""
        if (box := self.box_at(point)) is None:
            return None
        rect, node = self.rect(box), self.node(box)
        if node is not None and node.name in self.figure.index.graph.bodies:
            return box if QRectF(rect.right() - 52, rect.top() + 21, 52, 18).contains(point) else None
        left = max(rect.left(), area.left()) if self.layout.is_frame[box] else rect.left()
        return box if self.group(box) and QRectF(left, rect.top(), 22, 24).contains(point) else None

    def tensor_at(self, point: QPointF) -> str | None:
        """The tensor whose shape is written there."""
        box = self.box_at(point - QPointF(0, LABEL_ROOM))
        if box is None or self.layout.is_frame[box] or self.box_at(point) is not None:
            return None
        return next(iter(self._results(box)), None)

    def nearest(self, point: QPointF, count: int) -> list[int]:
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
        """The first is the one to go to."""
        if selection is None:
            return []
        items = [selection.item_in(self.figure, self.parent_node)]
        if selection.role == "nodes":
            items += map(self.figure.index.numbers.get, selection.members)
        boxes = self.layout.box_of[[item for item in items if item is not None]]
        return list(dict.fromkeys(boxes[boxes >= 0].tolist()))

    def counterpart(self, box: int, other: "Scene", rename: Renaming | None = None) -> int | None:
        item, topology = int(self.layout.items[box]), self.figure.topology
        if item >= topology.nodes:
            if same := other.boxes_of(self.selection(box)):
                return same[0]
            members = topology.members(item - topology.vertices) if item >= topology.vertices else ()
            if not len(members):
                return None
            item = int(members[len(members) // 2])
        node = self.figure.index.graph.nodes[item]
        heir = (
            other.figure.index.find(rename(node) or "") if rename else other.figure.index.find(node.name, node.origins)
        )
        return next(iter(other.boxes_of(heir and Selection(heir.name))), None)

    def neighbours(self, box: int, *, below: bool) -> Ints:
        own, others = self.layout.links.T[:: 1 if below else -1]
        return np.asarray(others[own == box])

    def wires_of(self, box: int) -> list[int]:
        """All that leave a box, and those on the way to it."""
        wires, (left, top, right, _) = self.layout.wires, self.layout.rects[box]
        found: list[int] = np.flatnonzero(wires[:, 4] == box).tolist()
        inbound = np.flatnonzero(np.isin(wires[:, 4], self.neighbours(box, below=False)) & (wires[:, 3] <= top))
        pieces = wires[inbound].tolist()
        by_end = {(x2, y2, net): at for at, (_, _, x2, y2, net, _) in enumerate(pieces)}
        ends = [(x, y, net) for x, y, net in by_end if y == top and left <= x <= right]
        for end in ends:
            if (at := by_end.pop(end, None)) is not None:
                found.append(int(inbound[at]))
                ends.append((pieces[at][0], pieces[at][1], pieces[at][4]))
        return found

    def caption(self, box: int) -> Caption:
        if box not in self._captions:
            tensors = self.figure.index.graph.tensors
            results = (tensors[name].shape for name in self._results(box))
            shapes = ", ".join(dict.fromkeys(_shape_text(shape) for shape in results if shape is not None))
            self._captions[box] = self._words(box)._replace(shapes=shapes)
        return self._captions[box]

    def kind_counts(self, box: int) -> Ints:
        """Of a group's nodes, by kind."""
        return np.asarray(self._kind_counts[self.layout.items[box] - self.figure.topology.vertices])

    @cached_property
    def _kind_counts(self) -> Ints:
        topology = self.figure.topology
        own = np.zeros((len(topology.groups) + 1, len(KINDS)), np.int64)
        np.add.at(own, (topology.group_of[: topology.nodes] + 1, topology.kinds), 1)
        running = own.cumsum(axis=0)
        return np.asarray(running[[group.end for group in topology.groups]] - running[:-1])

    def _words(self, box: int) -> Caption:
        graph, topology, item = self.figure.index.graph, self.figure.topology, self.layout.items[box]
        if node := self.node(box):
            constants = (graph.tensors[name] for name in node.inputs if name and graph.tensors[name].constant)
            # Inside a group, the scope goes without saying.
            name = (
                node.name.rpartition("/".join(node.scope) + "/")[2]
                if node.scope and self.layout.has_groups
                else node.name
            )
            return Caption(node.op, name, "  ".join(map(_constant_text, constants)))
        if group := self.group(box):
            weights = topology.weight_bytes[item]
            return Caption(
                group.label,
                counted(group.nodes, "node") + f" · {format_bytes(weights)} weights" * bool(weights >= 1024),
            )
        return Caption(topology.terminals[item - topology.nodes].name)

    def _results(self, box: int) -> Sequence[str]:
        topology, item = self.figure.topology, int(self.layout.items[box])
        if item < topology.vertices:
            return list(self._outputs(item))
        if self.layout.is_frame[box]:
            return ()
        leaving = self._leaving_groups
        return [name for vertex in leaving[leaving[:, 0] == box, 1][-3:].tolist() for name in self._outputs(vertex)]

    def _outputs(self, vertex: int) -> Iterator[str]:
        topology = self.figure.topology
        if vertex < topology.nodes:
            yield from filter(None, self.figure.index.graph.nodes[vertex].outputs)
        elif topology.terminals[vertex - topology.nodes].role == "input":
            yield topology.terminals[vertex - topology.nodes].name

    @cached_property
    def _leaving_groups(self) -> Ints:
        """Each folded group's box, with each vertex in it whose results go elsewhere."""
        topology = self.figure.topology
        sources, targets = self.layout.box_of[topology.links].T
        leaves = (sources != targets) & (targets >= 0) & (self.layout.items[sources] >= topology.vertices)
        leaves &= ~topology.is_shape[topology.links[:, 0]]
        return np.stack([sources[leaves], topology.links[leaves, 0]], axis=1)


def _meeting(sides: np.ndarray, area: QRectF) -> Ints:
    left, top, right, bottom = sides
    return np.flatnonzero(
        (top <= area.bottom()) & (bottom >= area.top()) & (left <= area.right()) & (right >= area.left())
    )


def _shape_text(shape: Shape) -> str:
    """Long names and formulas are cut first, so that the sizes after them still fit."""

    def short(dim: Dim) -> Dim:
        if not isinstance(dim, str) or len(dim) <= 8:
            return dim
        return "(…)" if any(sign in dim for sign in "+-*/(") else f"{dim[:5]}…{dim[len(dim.rstrip(digits)) :]}"

    return text if len(text := format_shape(shape)) <= _LONGEST_SHAPE else format_shape([*map(short, shape)])


def _constant_text(tensor: TensorInfo) -> str:
    return tensor.preview if 0 < len(tensor.preview) <= 20 else f"⟨{format_shape(tensor.shape)}⟩"
