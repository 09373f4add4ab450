"""The widget that shows a scene, pans and zooms it, and turns mouse and key events into signals."""

from functools import lru_cache

import numpy as np
from PySide6.QtCore import QEvent, QPoint, QPointF, QRectF, Qt, Signal
from PySide6.QtGui import (
    QColor,
    QContextMenuEvent,
    QHelpEvent,
    QKeyEvent,
    QMouseEvent,
    QNativeGestureEvent,
    QPainter,
    QPaintEvent,
    QPen,
    QResizeEvent,
    QTransform,
    QWheelEvent,
)
from PySide6.QtWidgets import QApplication, QToolTip, QWidget

from onnxscope.views.graph.canvas.legend import render_legend
from onnxscope.views.graph.canvas.painting import DETAIL_ZOOM, ScenePainter
from onnxscope.views.graph.canvas.scene import Scene
from onnxscope.views.graph.canvas.scene_style import SceneStyle
from onnxscope.views.graph.layout.boxes import MIN_WIDTH
from onnxscope.views.selection import Selection
from onnxscope.views.style.theme import current_theme, plain_tooltip

READABLE_ZOOM = 0.85
_MAX_ZOOM = 4.0
_MARGIN = 28
_KEY_STEP = 80
_EDGE_REACH = 5  # in pixels
_PAGE_STEP = 0.85
_ARROWS = {Qt.Key.Key_Left: (-1, 0), Qt.Key.Key_Right: (1, 0), Qt.Key.Key_Up: (0, -1), Qt.Key.Key_Down: (0, 1)}
_CONTROL = Qt.KeyboardModifier.ControlModifier
_SHIFT = Qt.KeyboardModifier.ShiftModifier


class GraphView(QWidget):
    """A pannable, zoomable view of a scene. Its signals and methods name boxes by their numbers in the layout."""

    picked = Signal(object, bool)  # a list of boxes, and whether they join the selection
    activated = Signal(int)
    tensor_picked = Signal(str)
    menu_requested = Signal(object, object, QPoint)  # a box or None, a tensor or None, and the place on the screen
    arrow_pressed = Signal(int, int)  # an arrow key's direction, from the selection
    moved = Signal()  # by the user
    resized = Signal()
    changed = Signal()  # the visible area or the scene, for any reason

    def __init__(self, name: str) -> None:
        super().__init__()
        self.setAccessibleName(name)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        self.setMinimumSize(160, 140)
        self.scene_style: SceneStyle | None = None
        self.selected: list[int] = []
        self.zoom = READABLE_ZOOM
        self.anchor = QPointF()  # the scene's point at the middle of the widget's top edge
        self._marked_wires: list[int] = []
        self._pressed_at: QPointF | None = None
        self._dragged_to: QPointF | None = None
        self._rubber_banding = False
        self._just_activated = False
        self._fitted: tuple[QPointF, float] | None = None  # the place that the last fit gave
        self._render_legend = lru_cache(1)(render_legend)
        self.has_tensors = True  # whether a shape label can be clicked for the tensor's values

    @property
    def scene(self) -> Scene:
        assert self.scene_style is not None
        return self.scene_style.scene

    @property
    def area(self) -> QRectF:
        """The visible part of the scene."""
        return QRectF(self.to_scene(QPointF()), self.to_scene(QPointF(self.width(), self.height())))

    def show_scene(self, style: SceneStyle, selected: list[int]) -> None:
        if self.scene_style is None or self.scene is not style.scene or self.selected != selected:
            self._marked_wires = style.scene.wires_of(selected[0]) if len(selected) == 1 else []
        self.scene_style = style
        self.selected = selected
        self.setAccessibleDescription(" ".join(style.scene.caption(selected[0])) if selected else "")
        self.place(self.anchor, self.zoom)

    def place(self, anchor: QPointF, zoom: float) -> None:
        """Sets the scroll position and the zoom."""
        self.anchor = anchor
        self.zoom = zoom
        self.update()
        self.changed.emit()

    def go_to_start(self) -> None:
        """Scrolls to the top, and sideways to where most of the first screen's nodes are, folded ones too."""
        scene = self.scene
        visible_width = self.width() / READABLE_ZOOM
        first_screen = scene.boxes_in(QRectF(0, 0, scene.bounds.width(), 0.8 * self.height() / READABLE_ZOOM))
        boxes = first_screen[~scene.layout.is_frame[first_screen]]
        boxes = boxes[np.argsort(scene.centres_x(boxes))]
        centres = scene.centres_x(boxes)
        x = scene.bounds.center().x()
        if len(centres) and scene.bounds.width() > visible_width:
            # Try a window that starts at each box, and take the fullest.
            span = max(visible_width - MIN_WIDTH - 2 * _MARGIN, 0)
            ends = np.searchsorted(centres, centres + span, "right")
            # An input or an output counts as one node.
            counts = np.maximum(scene.figure.topology.node_counts[scene.layout.items[boxes]], 1)
            nodes_before = np.r_[0, np.cumsum(counts)]
            fullest = np.argmax(nodes_before[ends] - nodes_before[:-1])
            x = (centres[fullest] + centres[ends[fullest] - 1]) / 2
        self.place(QPointF(x, -_MARGIN), READABLE_ZOOM)

    def screen_rect(self, selection: Selection) -> QRectF:
        return self._to_screen().mapRect(self.scene.rect(self.scene.boxes_of(selection)[0]))

    def reveal(self, boxes: list[int]) -> None:
        """Scrolls to show all these boxes if they fit at a readable size, and else the first."""
        first = self.scene.rect(boxes[0])
        whole = first
        for box in boxes[1:50]:
            whole = whole.united(self.scene.rect(box))
        whole = whole.adjusted(-_MARGIN, -_MARGIN, _MARGIN, _MARGIN)
        zoom = self.zoom if self.zoom >= DETAIL_ZOOM else READABLE_ZOOM
        fitting = min(self.width() / whole.width(), self.height() / whole.height(), zoom)
        if fitting >= DETAIL_ZOOM:
            zoom = fitting
        elif fitting < zoom:
            whole = QRectF(first.center().x() - 100, first.top(), 200, min(first.height(), 100))
        if zoom != self.zoom or not self.area.contains(whole):
            self.zoom = zoom
            self.centre_on(whole.center())

    def zoom_by(self, factor: float, around: QPointF | None = None) -> None:
        """Zooms, holding one point of the widget still: by default, its centre."""
        point = QRectF(self.rect()).center() if around is None else around
        before = self.to_scene(point)
        min_zoom = min(self._fitting_zoom() / 2, 0.2)
        self.zoom = min(max(self.zoom * factor, min_zoom), _MAX_ZOOM)
        self._move(self.anchor + before - self.to_scene(point))

    def fit(self) -> None:
        if self.scene_style is not None:
            self._place_fitted()
            self.moved.emit()

    def _place_fitted(self) -> None:
        zoom = self._fitting_zoom()
        self.place(self.scene.bounds.center() - QPointF(0, self.height() / 2 / zoom), zoom)
        self._fitted = (self.anchor, self.zoom)

    def close_margins(self) -> None:
        """Scrolls back from beyond the graph's top or bottom."""
        lowest = self.scene.bounds.bottom() + 2 * _MARGIN - self.height() / self.zoom
        self.place(QPointF(self.anchor.x(), max(min(self.anchor.y(), lowest), -_MARGIN)), self.zoom)

    def centre_on(self, point: QPointF) -> None:
        self._move(point - QPointF(0, self.height() / 2 / self.zoom))

    def pan(self, pixels: QPointF) -> None:
        self._move(self.anchor - pixels / self.zoom)

    def to_scene(self, point: QPointF) -> QPointF:
        return self.anchor + (point - QPointF(self.width() / 2, 0)) / self.zoom

    def _move(self, anchor: QPointF) -> None:
        """Scrolls for the user, but no further than keeps some of the graph's bounds in view."""
        if self.scene_style is None:
            return
        bounds = self.scene.bounds
        width, height = self.width() / self.zoom, self.height() / self.zoom
        x = min(max(anchor.x(), -0.45 * width), bounds.right() + 0.45 * width)
        y = min(max(anchor.y(), -0.9 * height), bounds.bottom() - 0.1 * height)
        self.place(QPointF(x, y), self.zoom)
        self.moved.emit()

    def _fitting_zoom(self) -> float:
        size = self.scene.bounds.size() if self.scene_style else QRectF(self.rect()).size()
        return min((self.width() - 2 * _MARGIN) / size.width(), (self.height() - 2 * _MARGIN) / size.height(), 1.0)

    def _to_screen(self) -> QTransform:
        transform = QTransform.fromTranslate(self.width() / 2, 0).scale(self.zoom, self.zoom)
        return transform.translate(-self.anchor.x(), -self.anchor.y())

    def _box_at(self, point: QPointF) -> int | None:
        return None if self.scene_style is None else self.scene.box_at(self.to_scene(point))

    def _tensor_at(self, point: QPointF) -> str | None:
        return self.scene.tensor_at(self.to_scene(point)) if self.has_tensors else None

    def paintEvent(self, event: QPaintEvent) -> None:
        theme = current_theme()
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), theme.canvas)
            if self.scene_style is None:
                painter.setPen(theme.muted)
                painter.drawText(self.rect(), Qt.AlignmentFlag.AlignCenter, "Laying out the graph…")
                return
            scene_painter = ScenePainter(painter, self.scene_style, theme, self.area, self._to_screen())
            scene_painter.paint(self.selected, self._marked_wires)
            legend = self._render_legend(self.scene_style.tint, self.width(), theme, self.devicePixelRatioF())
            painter.drawPixmap(QPointF(0, self.height() - legend.deviceIndependentSize().height()), legend)
            if self._rubber_banding and self._pressed_at is not None and self._dragged_to is not None:
                painter.setPen(QPen(QColor(theme.accent), 1, Qt.PenStyle.DashLine))
                painter.setBrush(Qt.BrushStyle.NoBrush)
                painter.drawRect(QRectF(self._pressed_at, self._dragged_to))

    def resizeEvent(self, event: QResizeEvent) -> None:
        if self.scene_style is not None and self._fitted == (self.anchor, self.zoom):
            self._place_fitted()
        self.resized.emit()
        self.changed.emit()

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if event.button() not in (Qt.MouseButton.LeftButton, Qt.MouseButton.MiddleButton):
            event.ignore()
            return
        self._just_activated = False
        self._pressed_at = event.position()
        self._dragged_to = None
        self._rubber_banding = bool(event.modifiers() & _SHIFT)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self._pressed_at is None:
            return
        previous = self._pressed_at if self._dragged_to is None else self._dragged_to
        moved = event.position() - previous
        if self._dragged_to is None and moved.manhattanLength() < QApplication.startDragDistance():
            return
        self._dragged_to = event.position()
        self.setCursor(Qt.CursorShape.CrossCursor if self._rubber_banding else Qt.CursorShape.ClosedHandCursor)
        self.pan(QPointF() if self._rubber_banding else moved)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        start = self._pressed_at
        end = self._dragged_to
        self._pressed_at = None
        self._dragged_to = None
        self.unsetCursor()
        self.update()
        if self.scene_style is None or start is None or event.button() != Qt.MouseButton.LeftButton:
            return
        extend = bool(event.modifiers() & _CONTROL)
        if end is None:
            self._click(start, extend)
        elif self._rubber_banding:
            boxes = self.scene.boxes_in(QRectF(self.to_scene(start), self.to_scene(end)).normalized())
            self.picked.emit(boxes[~self.scene.layout.is_frame[boxes]].tolist(), extend)

    def _click(self, point: QPointF, extend: bool) -> None:
        tensor = self._tensor_at(point)
        if tensor is not None:
            self.tensor_picked.emit(tensor)
            return
        handle = self.scene.handle_at(self.to_scene(point), self.area)
        if handle is not None:
            self._just_activated = True  # A double click on a handle must not undo its first click.
            self.activated.emit(handle)
            return
        box = self._box_at(point)
        self.picked.emit([] if box is None else [box], extend)

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        if event.button() != Qt.MouseButton.LeftButton:
            self.mousePressEvent(event)
            return
        box = self._box_at(event.position())
        if box is not None and not self._just_activated:
            self.activated.emit(box)

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        if self.scene_style is None:
            return
        if event.reason() == QContextMenuEvent.Reason.Keyboard:
            self.menu_requested.emit(next(iter(self.selected), None), None, event.globalPos())
            return
        point = self.to_scene(QPointF(event.pos()))
        box = self.scene.box_at(point)
        tensor = None
        if box is None:
            box = self.scene.label_source_at(point)
            if box is None:
                box = self.scene.wire_source_at(point, _EDGE_REACH / self.zoom)
            if box is not None and self.has_tensors:
                tensor = self.scene.tensor_of(box)
        self.menu_requested.emit(box, tensor, event.globalPos())

    def wheelEvent(self, event: QWheelEvent) -> None:
        if event.modifiers() & _CONTROL:
            self.zoom_by(1.0015 ** event.angleDelta().y(), event.position())
            return
        delta = event.angleDelta() if event.pixelDelta().isNull() else event.pixelDelta()
        if event.modifiers() & _SHIFT and not delta.x():
            delta = delta.transposed()
        self.pan(QPointF(delta))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        key = Qt.Key(event.key())
        if key in _ARROWS and not event.modifiers() & _SHIFT and self.scene_style is not None:
            self.arrow_pressed.emit(*_ARROWS[key])
        elif key in _ARROWS:
            self.pan(QPointF(*_ARROWS[key]) * -_KEY_STEP)
        elif key == Qt.Key.Key_PageUp:
            self.pan(QPointF(0, _PAGE_STEP * self.height()))
        elif key == Qt.Key.Key_PageDown:
            self.pan(QPointF(0, -_PAGE_STEP * self.height()))
        elif key in (Qt.Key.Key_Home, Qt.Key.Key_End) and self.scene_style is not None:
            bounds = self.scene.bounds
            far_beyond = -1e7 if key == Qt.Key.Key_Home else bounds.bottom() + 1e7
            ends = self.scene.nearest(QPointF(bounds.center().x(), far_beyond), 1)
            self.picked.emit(ends, False)
            self.reveal(ends)
        elif key in (Qt.Key.Key_Return, Qt.Key.Key_Enter) and self.selected:
            self.activated.emit(self.selected[0])
        else:
            super().keyPressEvent(event)

    def event(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent) and event.type() == QEvent.Type.ToolTip:
            QToolTip.showText(event.globalPos(), plain_tooltip(self._tooltip(QPointF(event.pos()))), self)
            return True
        if isinstance(event, QNativeGestureEvent) and event.gestureType() == Qt.NativeGestureType.ZoomNativeGesture:
            self.zoom_by(1 + event.value(), event.position())
            return True
        return super().event(event)

    def _tooltip(self, point: QPointF) -> str:
        if self.scene_style is None:
            return ""
        box = self._box_at(point)
        if box is None:
            tensor = self._tensor_at(point)
            return "" if tensor is None else f"{self.scene.describe_tensor(tensor)}\nClick to see its values"
        caption = self.scene.caption(box)
        node = self.scene.node(box)
        group = self.scene.group(box)
        lines = [caption.title, node.name if node else caption.subtitle, caption.detail, self.scene_style.badge(box)]
        if group and group.repeats > 1:
            lines.append(f"One of {group.repeats} repeated blocks with the same operators")
        return "\n".join(filter(None, lines))
