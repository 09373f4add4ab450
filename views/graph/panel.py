"""The graph with its toolbar and search, and on request a second graph beside it to compare with."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from PySide6.QtCore import QPoint, QPointF, QSize, Qt, Signal
from PySide6.QtGui import QKeyEvent, QMouseEvent
from PySide6.QtWidgets import QSplitter, QToolBar, QVBoxLayout, QWidget

from onnxscope.views.graph.breadcrumb import Breadcrumb, crumbs_to
from onnxscope.views.graph.canvas.navigation import History, Visit, box_towards
from onnxscope.views.graph.canvas.scene import Renaming
from onnxscope.views.graph.canvas.viewport import LayoutService, Viewport, ViewRequest
from onnxscope.views.graph.colouring import Colouring
from onnxscope.views.graph.layout.compound import MAIN_GRAPH
from onnxscope.views.graph.layout.folding import Folding
from onnxscope.views.graph.layout.grouping import Group
from onnxscope.views.graph.layout.topology import Figure, Flags
from onnxscope.views.graph.search import SearchField
from onnxscope.views.selection import Selection
from onnxscope.views.widgets.layouts import stacked

_MAX_UNCOVERED = 50  # of a selection's nodes


@dataclass(frozen=True, eq=False)
class Side:
    """What one half of the panel shows."""

    title: str
    figure: Figure
    colouring: Colouring
    names: Mapping[str, str] | None = None  # of its nodes on the other side; by default, origins tell


class GraphPanel(QWidget):
    """Two viewports, before and after, which share a folding and scroll together.

    The one that the user last moved is the leader, and the other follows it.
    """

    picked = Signal(object, bool)  # a Selection or None, and whether it is one of the graph before
    tensor_picked = Signal(str)
    # After a right click has selected its target: the Selection or None, the tensor's name if the click was on an edge
    # or a shape and else None, and the place on the screen.
    menu_requested = Signal(object, object, QPoint)
    changed = Signal()

    def __init__(self, service: LayoutService) -> None:
        super().__init__()
        self.before = Viewport("Graph before", service)
        self.after = Viewport("Graph", service)
        self.view = self.after.view
        self.folding = Folding()
        self.history = History()
        self.parent_node: str | None = None  # the node whose bodies are shown, or None for the main graph
        self._sides: dict[Viewport, Side] = {}
        self._selections: dict[Viewport, Selection | None] = {}
        self._emphasized: Flags | None = None
        self._leader = self.after
        self._is_revealing = False  # until both halves show the selection
        self._splitter = QSplitter(childrenCollapsible=False)
        host = QWidget()
        self.search = SearchField(host)
        self.bar = QToolBar(iconSize=QSize(16, 16))
        self.location = Breadcrumb()
        self.location.clicked.connect(self._go_to_crumb)
        self.view.changed.connect(self._show_place)
        for viewport in (self.before, self.after):
            self._splitter.addWidget(viewport)
            viewport.view.picked.connect(partial(self._pick, viewport))
            viewport.view.activated.connect(partial(self._activate, viewport))
            viewport.view.arrow_pressed.connect(partial(self._move_selection, viewport))
            viewport.view.menu_requested.connect(partial(self._request_menu, viewport))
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
        """Whether no layout and no search is outstanding."""
        return all(viewport.is_settled for viewport in self._sides) and not self.search.busy

    @property
    def side(self) -> Side:
        """What is shown of the current step."""
        return self._sides[self.after]

    @property
    def figure(self) -> Figure:
        return self.side.figure

    @property
    def selection(self) -> Selection | None:
        return self._selections.get(self.after)

    @property
    def has_emphasis(self) -> bool:
        """Whether a trace or a search has dimmed part of the graph."""
        return self._emphasized is not None

    def reset(self, figure: Figure) -> None:
        """Forgets the previous model, and chooses a folding for this one."""
        self.folding = self.folding.fitted_to(figure.topology)
        self.history = History()
        self.parent_node = None
        self._sides = {}
        self._selections = {}
        self._emphasized = None
        for viewport in (self.before, self.after):
            viewport.forget()
        self.before.hide()

    def show_sides(self, after: Side, before: Side | None) -> None:
        """Shows one graph, or two side by side."""
        if self._sides and after.figure.topology is not self.figure.topology:
            self._emphasized = None
        previous = self._sides.get(self.before)
        if before and previous and before.figure.topology is not previous.figure.topology:
            self._leader = self.after
        if (before is None) != (previous is None):
            self.before.forget()
            self.before.setVisible(before is not None)
            minimap = self.after.minimap.width()
            self._splitter.setSizes([self.width() - minimap, self.width() + minimap])
            self._leader = self.after
        self._sides = {self.after: after}
        if before is not None:
            self._sides[self.before] = before
        for viewport, side in self._sides.items():
            viewport.heading.setText(side.title)
            viewport.heading.setVisible(before is not None)
        self.search.search_in(after.figure.index.graph)
        self._refresh()

    def select(self, after: Selection | None, before: Selection | None, *, reveal: bool) -> None:
        """Sets each side's selection. With `reveal`, whatever hides it is opened, and the view goes to it."""
        has_changed = after != self.selection or before != self._selections.get(self.before)
        if reveal and has_changed and (after or before):
            self.history.leave(self._visit())
        self._selections = {self.after: after, self.before: before}
        if not reveal:
            self._refresh()
            return
        more_is_before = before is not None and (after is None or len(before.members) > len(after.members))
        self._leader = self.before if more_is_before else self.after
        for viewport in reversed(self._sides):
            self._uncover(self._sides[viewport].figure, self._selections[viewport])
        self._refresh(reveal=True)
        self._is_revealing = self.before in self._sides
        self._lead(self._leader)

    def set_folding(self, folding: Folding) -> None:
        self.folding = folding
        self._refresh()

    def toggle_selected(self) -> None:
        """Folds or unfolds the selected group, or enters the selected node's bodies."""
        if self.view.selected:
            self._activate(self.after, self.view.selected[0])

    def go_out(self) -> None:
        """Folds the group around the selection, or else leaves the subgraph."""
        item = self.selection.item_in(self.figure) if self.selection else None
        groups = []
        if item is not None and self.folding.frames:
            groups = [group for group in _groups_around(self.figure, item) if group.parent_node is None]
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
        if self.selection is None:
            return
        starts = [self.figure.index.numbers[name] for name in self.selection.members]
        if not starts:  # A terminal has no members.
            starts = [self.selection.item_in(self.figure, self._parent_node_in(self.figure)) or 0]
        self._emphasized = self.figure.topology.reached(starts, downstream=downstream)
        self._refresh()

    def select_emphasized(self) -> None:
        """Selects the nodes that were traced or found."""
        if self._emphasized is not None:
            nodes = self.figure.index.graph.nodes
            numbers = np.flatnonzero(self._emphasized[: len(nodes)]).tolist()
            self.picked.emit(Selection.of_nodes(nodes[number].name for number in numbers), False)

    def navigate(self, *, back: bool) -> None:
        """Goes back or forward in the history."""
        if not self._sides:
            return
        visit = self.history.navigate(self._visit(), back=back)
        if visit is None:
            return
        self.parent_node = visit.parent_node
        self.folding = replace(self.folding, folded=visit.folding.folded, exceptions=visit.folding.exceptions)
        self.picked.emit(visit.selection, False)
        self._leader = self.after
        if visit.topology_id == id(self.figure.topology) and visit.folding == self.folding:
            self._refresh(place=visit.place)
        else:
            self._refresh(reveal=True)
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
        if self.parent_node is None or self.parent_node not in figure.index.graph.bodies:
            return MAIN_GRAPH
        return figure.index.numbers[self.parent_node]

    def _refresh(self, *, reveal: bool = False, place: tuple[QPointF, float] | None = None) -> None:
        """Sends the panel's state to both viewports. `reveal` is for the leader, and `place` for the graph after."""
        if all(self._parent_node_in(side.figure) == MAIN_GRAPH for side in self._sides.values()):
            self.parent_node = None
        for viewport, side in self._sides.items():
            is_after = viewport is self.after
            request = ViewRequest(
                figure=side.figure,
                colouring=side.colouring,
                folding=self.folding,
                parent_node=self._parent_node_in(side.figure),
                selection=self._selections.get(viewport),
                emphasized=self._emphasized if is_after else None,
            )
            is_leader = viewport is self._leader
            viewport.show_request(request, reveal=reveal and is_leader, place=place if is_after else None)
        self._share_scale()
        self._show_place()
        self.changed.emit()

    def _show_place(self) -> None:
        """Names the subgraph on show and the groups around the selection, or else those around the view's middle."""
        sides = [side for side in self._sides.values() if self._parent_node_in(side.figure) != MAIN_GRAPH]
        if sides and sides[0] is not self.side:  # Only the graph before has these bodies.
            self.location.show_crumbs(crumbs_to(sides[0].figure, self._parent_node_in(sides[0].figure)))
        elif self._sides:
            group = self.after.group_in_focus()
            item = self._parent_node_in(self.figure) if group is None else group
            self.location.show_crumbs(crumbs_to(self.figure, item))

    def _go_to_crumb(self, target: Selection | None) -> None:
        if target is not None and target.role == "group":
            self._go_to(target)
            return
        self.history.leave(self._visit())
        parent_node = None if target is None else target.name
        is_on_show = parent_node == self.parent_node
        self.parent_node = parent_node
        self.picked.emit(None, False)
        self._refresh()
        if is_on_show:
            self.view.fit()

    def _share_scale(self) -> None:
        self.after.share_scale(self.before)
        self.before.share_scale(self.after)

    def _uncover(self, figure: Figure, selection: Selection | None) -> None:
        """Enters the body and unfolds the groups that hide a selection, and shows shape arithmetic if it is that."""
        if selection is None:
            return
        item = selection.item_in(figure, self._parent_node_in(figure))
        if item is None:
            return
        topology = figure.topology
        enclosing = _groups_around(figure, item)
        if item >= topology.vertices:
            enclosing.append(topology.groups[item - topology.vertices])
        parent_nodes = [group.parent_node for group in enclosing if group.parent_node is not None]
        self.parent_node = figure.index.graph.nodes[parent_nodes[0]].name if parent_nodes else None

        items = [item]
        if selection.role == "nodes":
            items.extend(figure.index.numbers[name] for name in selection.members)
        hiding = [group for each in items[:_MAX_UNCOVERED] for group in _groups_around(figure, each)]
        self.folding = self.folding.with_folded(hiding, folded=False)
        if item < topology.vertices and topology.is_shape[item]:
            self.folding = replace(self.folding, hide_shapes=False)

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

    def _pick(self, viewport: Viewport, boxes: list[int], extend: bool) -> None:
        """Turns picked boxes into a selection. With `extend` they join it, or leave it if they are all in it."""
        scene = viewport.view.scene
        previous = self._selections.get(viewport)
        selection = scene.selection(boxes[0]) if boxes else None
        if extend or len(boxes) > 1:
            nodes = scene.figure.index.graph.nodes
            numbers = np.flatnonzero(np.isin(scene.layout.box_of[: len(nodes)], boxes)).tolist()
            picked = {nodes[number].name for number in numbers}
            kept = previous.members if previous and extend else frozenset()
            names = kept - picked if picked <= kept else kept | picked
            selection = Selection.of_nodes(sorted(names))
        if selection is not None and previous is not None and selection.name != previous.name:
            self.history.leave(self._visit())
        self._leader = viewport
        self.picked.emit(selection, viewport is self.before)

    def _request_menu(self, viewport: Viewport, box: int | None, tensor: str | None, position: QPoint) -> None:
        """Selects the box, unless it is one of several that are selected, and passes the request on."""
        if box not in viewport.view.selected or tensor is not None:
            self._pick(viewport, [] if box is None else [box], extend=False)
        self.menu_requested.emit(self._selections.get(viewport), tensor, position)

    def _activate(self, viewport: Viewport, box: int) -> None:
        """Selects a box, and folds or unfolds its group, or enters its node's bodies."""
        scene = viewport.view.scene
        node = scene.node(box)
        group = scene.group(box)
        self._pick(viewport, [box], extend=False)
        if group is not None and group.parent_node is None:
            self.folding = self.folding.with_folded([group], folded=not self.folding.is_folded(group))
            self._refresh(reveal=self.folding.is_folded(group))
        elif node is not None and node.name in scene.figure.index.graph.bodies:
            self.history.leave(self._visit())
            self.parent_node = node.name
            self._refresh()

    def _move_selection(self, viewport: Viewport, dx: int, dy: int) -> None:
        """Answers an arrow key. With nothing selected, it selects the box in the middle of the view."""
        view = viewport.view
        if view.selected:
            box = box_towards(view.scene, view.selected[0], dx, dy)
        else:
            box = next(iter(view.scene.nearest(view.area.center(), 1)), None)
        if box is not None:
            self._pick(viewport, [box], extend=False)
            view.reveal([box])

    def _lead(self, leader: Viewport) -> None:
        """Makes a viewport the leader, and scrolls the other to match."""
        self._leader = leader if leader in self._sides else self.after
        for viewport in self._sides:
            if viewport is not self._leader:
                viewport.follow(self._leader, _renaming(self._sides[self._leader]))
                if self._is_revealing and viewport.is_settled and self._leader.is_settled:
                    self._is_revealing = False
                    viewport.make_room_for_selection(self._leader)


def _groups_around(figure: Figure, item: int) -> list[Group]:
    return [figure.topology.groups[number] for number in figure.topology.around(item)]


def _renaming(side: Side) -> Renaming | None:
    names = side.names
    if names is None:
        return None
    return lambda node: names.get(node.name)
