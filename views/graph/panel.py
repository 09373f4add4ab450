"""The graph with its bar of tools, and beside it on request the graph that it is compared with."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from PySide6.QtCore import QPointF, QSize, Qt, Signal
from PySide6.QtGui import QKeyEvent, QMouseEvent
from PySide6.QtWidgets import QSizePolicy, QSplitter, QToolBar, QVBoxLayout, QWidget

from onnxscope.views.graph.canvas.navigation import History, Visit, box_towards
from onnxscope.views.graph.canvas.scene import Renaming
from onnxscope.views.graph.canvas.viewport import LayoutService, Viewport, ViewRequest
from onnxscope.views.graph.colouring import Colouring
from onnxscope.views.graph.layout.compound import MAIN_GRAPH
from onnxscope.views.graph.layout.folding import Folding
from onnxscope.views.graph.layout.topology import Figure, Flags
from onnxscope.views.graph.search import SearchField
from onnxscope.views.selection import Selection
from onnxscope.views.widgets.labels import ElidedLabel
from onnxscope.views.widgets.layouts import stacked


@dataclass(frozen=True, eq=False)
class Side:
    title: str
    figure: Figure
    colouring: Colouring
    names: Mapping[str, str] | None = None  # of its nodes on the other side; by default, origins tell


class GraphPanel(QWidget):
    picked = Signal(object, bool)  # a Selection or None, and whether it is one of the graph before
    tensor_picked = Signal(str)
    changed = Signal()

    def __init__(self, service: LayoutService) -> None:
        super().__init__()
        self.before, self.after = Viewport("Graph before", service), Viewport("Graph", service)
        self.view = self.after.view
        self.folding, self.history = Folding(), History()
        self.parent_node: str | None = None
        self._sides: dict[Viewport, Side] = {}
        self._selections: dict[Viewport, Selection | None] = {}
        self._emphasized: Flags | None = None
        self._leader = self.after
        self._splitter = QSplitter(childrenCollapsible=False)
        self.search = SearchField(host := QWidget())
        self.bar, self.location = QToolBar(iconSize=QSize(16, 16)), ElidedLabel()
        self.location.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Preferred)
        self.location.setContentsMargins(6, 0, 6, 0)
        for viewport in (self.before, self.after):
            self._splitter.addWidget(viewport)
            viewport.view.picked.connect(partial(self._pick, viewport))
            viewport.view.activated.connect(partial(self._activate, viewport))
            viewport.view.arrow_pressed.connect(partial(self._move_selection, viewport))
            viewport.view.moved.connect(partial(self._lead, viewport))
            viewport.settled.connect(lambda: self._lead(self._leader))
            viewport.settled.connect(self._share_scale)
        self.before.hide()
        self.before.minimap.hide()
        self.before.view.has_tensors = False
        self.view.tensor_picked.connect(self.tensor_picked)
        self.search.found.connect(self._emphasize)
        self.search.chosen.connect(lambda name: self._go_to(Selection(name)))
        self.search.left.connect(self.view.setFocus)
        stacked(QVBoxLayout(host), self._splitter)
        stacked(QVBoxLayout(self), self.bar, host, stretch=host)
        self.search.results.raise_()

    @property
    def is_settled(self) -> bool:
        return all(viewport.is_settled for viewport in self._sides) and not self.search.busy

    @property
    def figure(self) -> Figure:
        return self._sides[self.after].figure

    @property
    def selection(self) -> Selection | None:
        return self._selections.get(self.after)

    @property
    def has_emphasis(self) -> bool:
        return self._emphasized is not None

    def reset(self, figure: Figure) -> None:
        self.folding, self.history, self.parent_node = self.folding.fitted_to(figure.topology), History(), None
        self._sides, self._selections, self._emphasized = {}, {}, None
        for viewport in (self.before, self.after):
            viewport.forget()
        self.before.hide()

    def show_sides(self, after: Side, before: Side | None) -> None:
        if self._sides and after.figure.topology is not self.figure.topology:
            self._emphasized = None
        if (
            before
            and self.before in self._sides
            and before.figure.topology is not self._sides[self.before].figure.topology
        ):
            self._leader = self.after
        if (before is not None) != (self.before in self._sides):
            self.before.forget()
            self.before.setVisible(before is not None)
            self._splitter.setSizes(
                [self.width() - self.after.minimap.width(), self.width() + self.after.minimap.width()]
            )
            self._leader = self.after
        self._sides = {self.after: after} | ({self.before: before} if before else {})
        for viewport, side in self._sides.items():
            viewport.heading.setText(side.title)
            viewport.heading.setVisible(before is not None)
        self.search.search_in(after.figure.index.graph)
        self._refresh()

    def select(self, after: Selection | None, before: Selection | None, *, reveal: bool) -> None:
        """With `reveal`, whatever hides the selection is opened, and the view goes to it."""
        if reveal and (after or before) and (after, before) != (self.selection, self._selections.get(self.before)):
            self.history.leave(self._visit())
        self._selections = {self.after: after, self.before: before}
        if reveal:
            self._leader = (
                self.before if before and (not after or len(before.members) > len(after.members)) else self.after
            )
            for viewport in reversed(self._sides):
                self._uncover(self._sides[viewport].figure, self._selections[viewport])
        self._refresh(reveal=reveal)
        if reveal:
            self._lead(self._leader)

    def set_folding(self, folding: Folding) -> None:
        self.folding = folding
        self._refresh()

    def toggle_selected(self) -> None:
        for box in self.view.selected[:1]:
            self._activate(self.after, box)

    def go_out(self) -> None:
        """Folds the group around the selection, or else leaves the subgraph."""
        item = self.selection and self.selection.item_in(self.figure)
        around = [] if item is None or not self.folding.frames else self.figure.topology.around(item)
        groups = [group for number in around if (group := self.figure.topology.groups[number]).parent_node is None]
        if groups:
            self.folding = self.folding.with_folded(groups[:1], folded=True)
            self._go_to(Selection(groups[0].key, role="group"))
        elif self.parent_node is not None:
            self._go_to(Selection(self.parent_node))
            if self.selection is None:
                self.parent_node = None
                self._refresh()

    def trace(self, *, downstream: bool) -> None:
        """Dims all but what the selection feeds, or what feeds it."""
        if self.selection is not None:
            numbers, item = (
                self.figure.index.numbers,
                self.selection.item_in(self.figure, self._parent_node_in(self.figure)),
            )
            starts = [numbers[name] for name in self.selection.members] or [item or 0]
            self._emphasized = self.figure.topology.reached(starts, downstream=downstream)
            self._refresh()

    def select_emphasized(self) -> None:
        if self._emphasized is not None:
            numbers = np.flatnonzero(self._emphasized[: self.figure.topology.nodes]).tolist()
            self.picked.emit(Selection.of_nodes(self.figure.index.graph.nodes[n].name for n in numbers), False)

    def navigate(self, *, back: bool) -> None:
        if self._sides and (visit := self.history.navigate(self._visit(), back=back)):
            self.parent_node = visit.parent_node
            self.folding = replace(self.folding, folded=visit.folding.folded, exceptions=visit.folding.exceptions)
            self.picked.emit(visit.selection, False)
            still_there = visit.graph == id(self.figure.topology) and visit.folding == self.folding
            self._leader = self.after
            self._refresh(reveal=not still_there, place=visit.place if still_there else None)
            self._lead(self.after)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() != Qt.Key.Key_Escape:
            super().keyPressEvent(event)
        elif self._emphasized is not None:
            self.search.clear()
            self._emphasize(None)
        else:
            self.picked.emit(None, False)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if event.button() in (Qt.MouseButton.BackButton, Qt.MouseButton.ForwardButton):
            self.navigate(back=event.button() == Qt.MouseButton.BackButton)

    def _visit(self) -> Visit:
        place = QPointF(self.view.anchor), self.view.zoom
        return Visit(self.selection, self.parent_node, self.folding, id(self.figure.topology), place)

    def _parent_node_in(self, figure: Figure) -> int:
        known = self.parent_node is not None and self.parent_node in figure.index.graph.bodies
        return figure.index.numbers[str(self.parent_node)] if known else MAIN_GRAPH

    def _refresh(self, *, reveal: bool = False, place: tuple[QPointF, float] | None = None) -> None:
        knowing = [
            side.figure.index for side in self._sides.values() if self.parent_node in side.figure.index.graph.bodies
        ]
        self.parent_node = self.parent_node if knowing else None
        for viewport, side in self._sides.items():
            emphasized = self._emphasized if viewport is self.after else None
            parent_node, selection = self._parent_node_in(side.figure), self._selections.get(viewport)
            request = ViewRequest(side.figure, side.colouring, self.folding, parent_node, selection, emphasized)
            viewport.show_request(
                request, reveal=reveal and viewport is self._leader, place=place if viewport is self.after else None
            )
        self._share_scale()
        path, name = [], self.parent_node
        while name is not None:
            path.append(name)
            name = knowing[0].by_name[name].parent
        self.location.setText("  ›  ".join(["Main graph", *reversed(path)]))
        self.changed.emit()

    def _share_scale(self) -> None:
        self.after.share_scale(self.before)
        self.before.share_scale(self.after)

    def _uncover(self, figure: Figure, selection: Selection | None) -> None:
        item = selection and selection.item_in(figure, self._parent_node_in(figure))
        if selection is None or item is None:
            return
        topology, nodes = figure.topology, figure.index.graph.nodes
        items = [item, *(figure.index.numbers[name] for name in selection.members if selection.role == "nodes")][:50]
        around = [topology.groups[number] for each in items for number in topology.around(each)]
        own = [topology.groups[n] for n in topology.around(item)] + list(
            topology.groups[item - topology.vertices :][: item >= topology.vertices]
        )
        self.parent_node = next((nodes[group.parent_node].name for group in own if group.parent_node is not None), None)
        hidden = item < topology.vertices and topology.is_shape[item]
        self.folding = replace(
            self.folding.with_folded(around, folded=False), hide_shapes=self.folding.hide_shapes and not hidden
        )

    def _go_to(self, selection: Selection) -> None:
        if self.selection is None or self.selection.name != selection.name or self.parent_node == selection.name:
            self.history.leave(self._visit())
        self.picked.emit(selection, False)
        self._leader = self.after
        self._uncover(self.figure, self.selection)
        self._refresh(reveal=True)

    def _emphasize(self, nodes: Iterable[int] | None) -> None:
        self._emphasized = None
        if nodes is not None and self._sides:
            self._emphasized = np.zeros(self.figure.topology.vertices, np.bool_)
            self._emphasized[list(nodes)] = True
        self._refresh()

    def _pick(self, viewport: Viewport, boxes: list[int], joining: bool) -> None:
        scene, held = viewport.view.scene, self._selections.get(viewport)
        selection = scene.selection(boxes[0]) if boxes else None
        if joining or len(boxes) > 1:
            chosen = np.flatnonzero(np.isin(scene.layout.box_of[: scene.figure.topology.nodes], boxes)).tolist()
            names = {scene.figure.index.graph.nodes[number].name for number in chosen}
            kept = held.members if held and joining else frozenset()
            selection = Selection.of_nodes(sorted(kept - names if names <= kept else kept | names))
        if selection is not None and held is not None and selection.name != held.name:
            self.history.leave(self._visit())
        self._leader = viewport
        self.picked.emit(selection, viewport is self.before)

    def _activate(self, viewport: Viewport, box: int) -> None:
        scene = viewport.view.scene
        node, group = scene.node(box), scene.group(box)
        self._pick(viewport, [box], joining=False)
        if group is not None and group.parent_node is None:
            self.folding = self.folding.with_folded([group], folded=not self.folding.is_folded(group))
            self._refresh(reveal=self.folding.is_folded(group))
        elif node is not None and node.name in scene.figure.index.graph.bodies:
            self.history.leave(self._visit())
            self.parent_node = node.name
            self._refresh()

    def _move_selection(self, viewport: Viewport, across: int, down: int) -> None:
        view = viewport.view
        boxes = [box_towards(view.scene, box, across, down) for box in view.selected[:1]]
        for box in boxes or view.scene.nearest(view.area.center(), 1):
            if box is not None:
                self._pick(viewport, [box], joining=False)
                view.reveal([box])

    def _lead(self, leader: Viewport) -> None:
        self._leader = leader if leader in self._sides else self.after
        for viewport in self._sides:
            if viewport is not self._leader:
                viewport.follow(self._leader, _renaming(self._sides[self._leader]))


def _renaming(side: Side) -> Renaming | None:
    names = side.names
    return None if names is None else lambda node: names.get(node.name)
