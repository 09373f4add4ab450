"""A graph view with its minimap, which requests layouts as needed and keeps the user's place between them."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from PySide6.QtCore import QPointF, QRectF, Signal
from PySide6.QtWidgets import QHBoxLayout, QVBoxLayout, QWidget

from onnxscope.views.graph.canvas.minimap import Minimap
from onnxscope.views.graph.canvas.painting import DETAIL_ZOOM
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
_LayoutKey = tuple[Topology, Folding, int]

_MAX_CACHED_LAYOUTS = 8
_ALIGNMENT_BOXES = 6
_RIM = 40  # in pixels; the legend covers that much


@dataclass(frozen=True, eq=False)
class ViewRequest:
    """What a viewport should show, once it has the layout."""

    figure: Figure
    colouring: Colouring
    folding: Folding
    parent_node: int = MAIN_GRAPH
    selection: Selection | None = None
    emphasized: Flags | None = None

    @property
    def key(self) -> _LayoutKey:
        """What the layout depends on. In a graph without groups, most of the folding makes no difference."""
        topology = self.figure.topology
        folding = self.folding if topology.groups else Folding(hide_shapes=self.folding.hide_shapes)
        return topology, folding, self.parent_node


class Viewport(QWidget):
    """Shows the latest `ViewRequest`, and caches the last few layouts."""

    settled = Signal()  # a new scene is on show

    def __init__(self, name: str, service: LayoutService) -> None:
        super().__init__()
        self._layout_service = service
        self.view = GraphView(name)
        self.minimap = Minimap()
        self.heading = ElidedLabel()
        self.request: ViewRequest | None = None
        self._layouts: OrderedDict[_LayoutKey, Layout] = OrderedDict()
        self._awaiting_layout = False
        self._reveal = False
        self._largest_beside = 0.0
        self._place: tuple[QPointF, float] | None = None
        self.heading.setContentsMargins(8, 3, 8, 3)
        self.heading.hide()
        row = stacked(QHBoxLayout(), self.view, self.minimap, stretch=self.view)
        stacked(QVBoxLayout(self), self.heading, row, stretch=row)
        self.view.changed.connect(lambda: self.minimap.show_view(self.view.scene_style, self.view.area))
        self.view.resized.connect(self._keep_something_in_view)
        self.minimap.pointed.connect(self._go_near)

    @property
    def is_settled(self) -> bool:
        """Whether the view shows the layout of the latest request."""
        style = self.view.scene_style
        if self.request is None or style is None:
            return False
        return style.scene.layout is self._layouts.get(self.request.key)

    def show_request(
        self, request: ViewRequest, *, reveal: bool = False, place: tuple[QPointF, float] | None = None
    ) -> None:
        """Shows a request, now or when its layout arrives, and then reveals its selection or goes to `place`."""
        self.request = request
        self._reveal = reveal or self._reveal
        self._place = place or self._place
        self._catch_up()

    def forget(self) -> None:
        """Drops the request, the scene and the cached layouts, because the next graph is another model's."""
        self.request = None
        self.view.scene_style = None
        self._reveal = False
        self._place = None
        self._layouts.clear()
        self.view.selected = []
        self.view.place(self.view.anchor, self.view.zoom)

    def share_scale(self, other: "Viewport") -> None:
        """Extends the colour scale to the other viewport's values, so that a value has one colour on both."""
        self._largest_beside = other.view.scene_style.largest if other.view.scene_style else 0.0
        style = self.view.scene_style
        if style and style.largest_beside != self._largest_beside:
            self.view.show_scene(replace(style, largest_beside=self._largest_beside), self.view.selected)

    def follow(self, leader: "Viewport", rename: Renaming | None) -> None:
        """Scrolls so that the counterparts of the boxes in the middle of the other view lie where those do."""
        if not (self.is_settled and leader.is_settled):
            return
        theirs = leader.view.scene
        ours = self.view.scene
        centre = leader.view.area.center()
        shifts = []
        weights = []
        for box in (*leader.view.selected[:1], *theirs.nearest(centre, _ALIGNMENT_BOXES)):
            counterpart = theirs.counterpart(box, ours, rename)
            if counterpart is not None:
                rect = theirs.rect(box)
                shift = _shift_between(rect, ours.rect(counterpart))
                shifts.append((shift.x(), shift.y()))
                weights.append(1 / (1 + (rect.center() - centre).manhattanLength()) ** 2)
        anchor = self.view.anchor
        if shifts:
            anchor = leader.view.anchor + QPointF(*np.average(shifts, axis=0, weights=weights))
        self.view.place(anchor, leader.view.zoom)
        self._keep_something_in_view()

    def make_room_for_selection(self, leader: "Viewport") -> None:
        """Zooms the leader out, as far as text stays readable, until this view's selected box fits sideways."""
        if not (self.view.selected and leader.view.selected):
            return
        area = self.view.area
        rect = self.view.scene.rect(self.view.selected[0])
        reach = max(abs(rect.left() - area.center().x()), abs(rect.right() - area.center().x()))
        zoom = max((self.view.width() - _RIM) / (2 * reach), DETAIL_ZOOM)
        if zoom < leader.view.zoom:
            leader.view.zoom_by(zoom / leader.view.zoom)

    def group_in_focus(self) -> int | None:
        """Returns the item of the innermost group around the selection, if that is in view, or around the middle."""
        view = self.view
        if not self.is_settled or not view.scene.layout.has_groups:
            return None
        scene = view.scene
        topology = scene.figure.topology
        if view.selected and view.area.intersects(scene.rect(view.selected[0])):
            item = int(scene.layout.items[view.selected[0]])
            group = item if item >= topology.vertices else int(topology.outer[item])
            return group if group >= 0 else None
        centre = view.area.center()
        boxes = scene.boxes_in(QRectF(centre, centre))
        frames = boxes[scene.layout.is_frame[boxes]]
        return int(scene.layout.items[frames[-1]]) if len(frames) else None

    def _is_blank(self) -> bool:
        """Tells whether the view shows nothing but frames, or the rims of boxes."""
        scene = self.view.scene
        rim = _RIM / self.view.zoom
        inner = self.view.area.adjusted(rim, rim, -rim, -rim)
        return bool(scene.layout.is_frame[scene.boxes_in(inner)].all())

    def _keep_something_in_view(self) -> None:
        view = self.view
        if view.scene_style and self._is_blank():
            for box in view.scene.nearest(view.area.center(), 1):
                view.place(view.anchor + view.scene.rect(box).center() - view.area.center(), view.zoom)

    def _go_near(self, point: QPointF) -> None:
        """Centres the view on a point, or on the nearest box beside it if nothing is there."""
        self.view.centre_on(point)
        if self.view.scene_style and self._is_blank():
            for box in self.view.scene.nearest(point, 1):
                self.view.centre_on(QPointF(self.view.scene.rect(box).center().x(), point.y()))

    def _catch_up(self) -> None:
        """Presents the latest request if its layout is cached, and else asks for that layout."""
        if self.request is None:
            return
        if self.request.key in self._layouts:
            self._layouts.move_to_end(self.request.key)
            self._present(self.request, self._layouts[self.request.key])
        elif not self._awaiting_layout:
            # One request at a time, so that those which are outdated meanwhile are never made.
            self._awaiting_layout = True
            self._layout_service(*self.request.key, partial(self._receive, self.request.key))

    def _receive(self, key: _LayoutKey, layout: Layout | None) -> None:
        self._awaiting_layout = False
        if layout is not None:
            self._layouts[key] = layout
            while len(self._layouts) > _MAX_CACHED_LAYOUTS:
                self._layouts.popitem(last=False)
        if layout is not None or (self.request is not None and self.request.key != key):
            self._catch_up()

    def _present(self, request: ViewRequest, layout: Layout) -> None:
        view = self.view
        previous = self.view.scene_style
        style = self._style_for(request, layout)
        is_new_scene = previous is None or previous.scene is not style.scene
        is_same_layout = previous is not None and previous.scene.layout is layout
        shift = QPointF() if is_same_layout else self._shift_to(style.scene)
        had_selection = bool(view.selected)
        view.show_scene(style, style.scene.boxes_of(request.selection))
        if self._place is not None:
            view.place(*self._place)
        elif shift is None:
            view.go_to_start()
        else:
            view.place(view.anchor + shift, view.zoom)
            is_other_graph = previous is not None and previous.scene.figure.topology is not request.figure.topology
            if is_other_graph and not had_selection:
                view.close_margins()

        reveal = self._reveal
        self._reveal = False
        self._place = None
        if reveal and view.selected:
            view.reveal(view.selected)
        elif is_new_scene:
            self._keep_something_in_view()
        if is_new_scene:
            self.settled.emit()

    def _style_for(self, request: ViewRequest, layout: Layout) -> SceneStyle:
        """Returns the style for a request. What is on show is reused where it can be, for its caches."""
        shown = self.view.scene_style
        if shown is None or shown.scene.layout is not layout or shown.scene.figure is not request.figure:
            scene = Scene(request.figure, layout, request.parent_node)
        elif shown.colouring is request.colouring and shown.emphasized is request.emphasized:
            return shown
        else:
            scene = shown.scene
        return SceneStyle(scene, request.colouring, request.emphasized, self._largest_beside)

    def _shift_to(self, scene: Scene) -> QPointF | None:
        """Returns how far to scroll to keep the user's place in a new scene, or None if it has no such place."""
        view = self.view
        if view.scene_style is None or (view.scene.parent_node == MAIN_GRAPH) != (scene.parent_node == MAIN_GRAPH):
            return None
        old = view.scene
        area = view.area
        # At the very top the inputs hold the place, and elsewhere the selection or what is in the middle.
        point = QPointF(area.center().x(), 0) if area.top() <= 0 else area.center()
        selected_in_view = [box for box in view.selected[:1] if area.intersects(old.rect(box))]
        for box in (*selected_in_view, *old.nearest(point, 40)):
            counterpart = old.counterpart(box, scene)
            if counterpart is not None:
                return _shift_between(old.rect(box), scene.rect(counterpart))
        return None


def _shift_between(before: QRectF, after: QRectF) -> QPointF:
    """Returns how far the middle of a box's top edge has moved."""
    return QPointF(after.center().x() - before.center().x(), after.top() - before.top())
