"""One graph on show. It asks for layouts as they are needed, and keeps the user's place from one to the next."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from PySide6.QtCore import QPointF, Signal
from PySide6.QtWidgets import QHBoxLayout, QVBoxLayout, QWidget

from onnxscope.views.graph.canvas.overlays import Minimap
from onnxscope.views.graph.canvas.scene import Renaming, Scene
from onnxscope.views.graph.canvas.scene_style import SceneStyle
from onnxscope.views.graph.canvas.view import GraphView
from onnxscope.views.graph.colouring import Colouring
from onnxscope.views.graph.layout.compound import MAIN_GRAPH, Layout
from onnxscope.views.graph.layout.folding import Folding
from onnxscope.views.graph.layout.topology import Figure, Flags, Topology
from onnxscope.views.selection import Selection
from onnxscope.views.widgets.labels import ElidedLabel
from onnxscope.views.widgets.layouts import stacked

# Calls back with the layout, or with None if it failed.
LayoutService = Callable[[Topology, Folding, int, Callable[[Layout | None], None]], None]
_Key = tuple[Topology, Folding, int]

_KEPT_LAYOUTS, _ANCHORS = 8, 6


@dataclass(frozen=True, eq=False)
class ViewRequest:
    figure: Figure
    colouring: Colouring
    folding: Folding
    parent_node: int = MAIN_GRAPH
    selection: Selection | None = None
    emphasized: Flags | None = None

    @property
    def key(self) -> _Key:
        topology = self.figure.topology
        return (
            topology,
            self.folding if topology.groups else Folding(hide_shapes=self.folding.hide_shapes),
            self.parent_node,
        )


class Viewport(QWidget):
    settled = Signal()

    def __init__(self, name: str, service: LayoutService) -> None:
        super().__init__()
        self._service = service
        self.view, self.minimap, self.heading = GraphView(name), Minimap(), ElidedLabel()
        self.request: ViewRequest | None = None
        self._layouts: OrderedDict[_Key, Layout] = OrderedDict()
        self._asking = self._reveal = False
        self._largest_beside = 0.0
        self._place: tuple[QPointF, float] | None = None
        self.heading.setContentsMargins(8, 3, 8, 3)
        self.heading.hide()
        row = stacked(QHBoxLayout(), self.view, self.minimap, stretch=self.view)
        stacked(QVBoxLayout(self), self.heading, row, stretch=row)
        self.view.changed.connect(lambda: self.minimap.show_view(self.view.scene_style, self.view.area))
        self.minimap.pointed.connect(self._go_near)

    @property
    def is_settled(self) -> bool:
        style = self.view.scene_style
        return (
            self.request is not None and style is not None and style.scene.layout is self._layouts.get(self.request.key)
        )

    def show_request(
        self, request: ViewRequest, *, reveal: bool = False, place: tuple[QPointF, float] | None = None
    ) -> None:
        self.request, self._reveal, self._place = request, reveal or self._reveal, place or self._place
        self._catch_up()

    def forget(self) -> None:
        """The next graph is another model's."""
        self.request, self.view.scene_style, self._reveal, self._place = None, None, False, None
        self._layouts.clear()
        self.view.selected = []
        self.view.place(self.view.anchor, self.view.zoom)

    def share_scale(self, other: "Viewport") -> None:
        """So that a value has one colour on both."""
        self._largest_beside = other.view.scene_style.largest if other.view.scene_style else 0.0
        if self.view.scene_style and self.view.scene_style.largest_beside != self._largest_beside:
            self.view.show_scene(
                replace(self.view.scene_style, largest_beside=self._largest_beside), self.view.selected
            )

    def follow(self, leader: "Viewport", rename: Renaming | None) -> None:
        """Moves so that the counterparts of the boxes in the middle of the other view lie where those do."""
        if not (self.is_settled and leader.is_settled):
            return
        theirs, ours, centre = leader.view.scene, self.view.scene, leader.view.area.center()
        near = [*leader.view.selected[:1], *theirs.nearest(centre, _ANCHORS)]
        pairs = [
            (theirs.rect(box), ours.rect(twin))
            for box in near
            if (twin := theirs.counterpart(box, ours, rename)) is not None
        ]
        weights = [1 / (1 + (old.center() - centre).manhattanLength()) ** 2 for old, _ in pairs]
        shifts = [(new.center().x() - old.center().x(), new.top() - old.top()) for old, new in pairs]
        anchor = (
            leader.view.anchor + QPointF(*np.average(shifts, axis=0, weights=weights)) if pairs else self.view.anchor
        )
        self.view.place(anchor, leader.view.zoom)
        self._keep_something_in_view()

    def _keep_something_in_view(self) -> None:
        view = self.view
        if view.scene.layout.is_frame[view.scene.boxes_in(view.area)].all():
            for box in view.scene.nearest(view.area.center(), 1):
                view.place(view.anchor + view.scene.rect(box).center() - view.area.center(), view.zoom)

    def _go_near(self, point: QPointF) -> None:
        self.view.centre_on(point)
        if self.view.scene_style and self.view.scene.layout.is_frame[self.view.scene.boxes_in(self.view.area)].all():
            for box in self.view.scene.nearest(point, 1):
                self.view.centre_on(QPointF(self.view.scene.rect(box).center().x(), point.y()))

    def _catch_up(self) -> None:
        if self.request is None:
            return
        if self.request.key in self._layouts:
            self._layouts.move_to_end(self.request.key)
            self._present(self.request, self._layouts[self.request.key])
        elif not self._asking:
            # One request at a time, so that those which are outdated meanwhile are never made.
            self._asking = True
            self._service(*self.request.key, partial(self._receive, self.request.key))

    def _receive(self, key: _Key, layout: Layout | None) -> None:
        self._asking = False
        if layout is not None:
            self._layouts[key] = layout
            while len(self._layouts) > _KEPT_LAYOUTS:
                self._layouts.popitem(last=False)
        if layout is not None or (self.request is not None and self.request.key != key):
            self._catch_up()

    def _present(self, request: ViewRequest, layout: Layout) -> None:
        view, old = self.view, self.view.scene_style
        same = old is not None and old.scene.layout is layout and old.scene.figure is request.figure
        scene = old.scene if old and same else Scene(request.figure, layout, request.parent_node)
        unchanged = old and same and old.colouring is request.colouring and old.emphasized is request.emphasized
        shift = QPointF() if old and old.scene.layout is layout else self._shift_to(scene)
        view.show_scene(
            old
            if old and unchanged
            else SceneStyle(scene, request.colouring, request.emphasized, self._largest_beside),
            scene.boxes_of(request.selection),
        )
        if self._place is not None:
            view.place(*self._place)
        elif shift is None:
            view.go_to_start()
        else:
            view.place(view.anchor + shift, view.zoom)
        reveal, self._reveal, self._place = self._reveal, False, None
        if reveal and view.selected:
            view.reveal(view.selected)
        elif not same:
            self._keep_something_in_view()
        if not same:
            self.settled.emit()

    def _shift_to(self, scene: Scene) -> QPointF | None:
        view = self.view
        if view.scene_style is None or (view.scene.parent_node == MAIN_GRAPH) != (scene.parent_node == MAIN_GRAPH):
            return None
        old, area = view.scene, view.area
        # At the very top the inputs hold the place, and elsewhere the selection or what is in the middle.
        point = QPointF(area.center().x(), 0) if area.top() <= 0 else area.center()
        held = [box for box in view.selected[:1] if area.intersects(old.rect(box))]
        for box in (*held, *old.nearest(point, 40)):
            if (twin := old.counterpart(box, scene)) is not None:
                before, after = old.rect(box), scene.rect(twin)
                return QPointF(after.center().x() - before.center().x(), after.top() - before.top())
        return None
