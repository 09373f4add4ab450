"""The graph widget: its viewport, and what the mouse and the keys mean. It speaks in boxes."""

import numpy as np
from PySide6.QtCore import QEvent, QPointF, QRectF, Qt, Signal
from PySide6.QtGui import (
    QColor,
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

from onnxscope.views.graph.canvas.overlays import legend_height, paint_legend
from onnxscope.views.graph.canvas.painting import ScenePainter
from onnxscope.views.graph.canvas.scene import Scene
from onnxscope.views.graph.canvas.scene_style import SceneStyle
from onnxscope.views.graph.layout.compound import BOX_WIDTH
from onnxscope.views.selection import Selection
from onnxscope.views.style.theme import current_theme, plain_tooltip

READABLE_ZOOM, _MAX_ZOOM = 0.85, 4.0
_MARGIN, _KEY_STEP = 28, 80
_ARROWS = {Qt.Key.Key_Left: (-1, 0), Qt.Key.Key_Right: (1, 0), Qt.Key.Key_Up: (0, -1), Qt.Key.Key_Down: (0, 1)}
_CONTROL, _SHIFT = Qt.KeyboardModifier.ControlModifier, Qt.KeyboardModifier.ShiftModifier


class GraphView(QWidget):
    picked = Signal(object, bool)  # a list of boxes, and whether they join the selection
    activated = Signal(int)
    tensor_picked = Signal(str)
    arrow_pressed = Signal(int, int)  # an arrow key's direction, from the selection
    moved = Signal()  # by the user
    changed = Signal()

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
        self._banding = self._just_activated = False
        self.has_tensors = True

    @property
    def scene(self) -> Scene:
        assert self.scene_style is not None
        return self.scene_style.scene

    @property
    def area(self) -> QRectF:
        return QRectF(self.to_scene(QPointF()), self.to_scene(QPointF(self.width(), self.height())))

    def show_scene(self, style: SceneStyle, selected: list[int]) -> None:
        if self.scene_style is None or (self.scene, self.selected) != (style.scene, selected):
            self._marked_wires = style.scene.wires_of(selected[0]) if len(selected) == 1 else []
        self.scene_style, self.selected = style, selected
        self.setAccessibleDescription(" ".join(style.scene.caption(selected[0])) if selected else "")
        self.place(self.anchor, self.zoom)

    def place(self, anchor: QPointF, zoom: float) -> None:
        self.anchor, self.zoom = anchor, zoom
        self.update()
        self.changed.emit()

    def go_to_start(self) -> None:
        """To the top, and sideways to where most of the first screen's boxes are."""
        scene, width = self.scene, self.width() / READABLE_ZOOM
        first = scene.boxes_in(QRectF(0, 0, scene.bounds.width(), 0.8 * self.height() / READABLE_ZOOM))
        centres = np.sort(scene.layout.rects[first[~scene.layout.is_frame[first]], ::2].mean(axis=1))
        ends = np.searchsorted(centres, centres + max(width - BOX_WIDTH - 2 * _MARGIN, 0), "right")
        x = scene.bounds.center().x()
        if len(centres) and scene.bounds.width() > width:
            best = np.argmax(ends - np.arange(len(centres)))
            x = (centres[best] + centres[ends[best] - 1]) / 2
        self.place(QPointF(x, -_MARGIN), READABLE_ZOOM)

    def screen_rect(self, selection: Selection) -> QRectF:
        return self._to_screen().mapRect(self.scene.rect(self.scene.boxes_of(selection)[0]))

    def reveal(self, boxes: list[int]) -> None:
        """Shows them all if they fit at a readable size, and else the first."""
        first = whole = self.scene.rect(boxes[0])
        for box in boxes[1:50]:
            whole = whole.united(self.scene.rect(box))
        whole = whole.adjusted(-_MARGIN, -_MARGIN, _MARGIN, _MARGIN)
        zoom = self.zoom if self.zoom >= READABLE_ZOOM / 2 else READABLE_ZOOM
        fitting = min(self.width() / whole.width(), self.height() / whole.height(), zoom)
        if len(boxes) > 1 and fitting >= READABLE_ZOOM / 2:
            zoom = fitting
        elif fitting < zoom:
            whole = QRectF(first.center().x() - 100, first.top(), 200, min(first.height(), 100))
        if zoom != self.zoom or not self.area.contains(whole):
            self.zoom = zoom
            self.centre_on(whole.center())

    def zoom_by(self, factor: float, around: QPointF | None = None) -> None:
        point = QRectF(self.rect()).center() if around is None else around
        before = self.to_scene(point)
        self.zoom = min(max(self.zoom * factor, min(self._fitting_zoom() / 2, 0.2)), _MAX_ZOOM)
        self._move(self.anchor + before - self.to_scene(point))

    def fit(self) -> None:
        if self.scene_style is not None:
            self.zoom = self._fitting_zoom()
            self.centre_on(self.scene.bounds.center())

    def centre_on(self, point: QPointF) -> None:
        self._move(point - QPointF(0, self.height() / 2 / self.zoom))

    def pan(self, pixels: QPointF) -> None:
        self._move(self.anchor - pixels / self.zoom)

    def to_scene(self, point: QPointF) -> QPointF:
        return self.anchor + (point - QPointF(self.width() / 2, 0)) / self.zoom

    def _move(self, anchor: QPointF) -> None:
        """Some of the graph's bounds always stay in view."""
        if self.scene_style is not None:
            bounds, across, down = self.scene.bounds, self.width() / self.zoom, self.height() / self.zoom
            x = min(max(anchor.x(), -0.45 * across), bounds.right() + 0.45 * across)
            self.place(QPointF(x, min(max(anchor.y(), -0.9 * down), bounds.bottom() - 0.1 * down)), self.zoom)
            self.moved.emit()

    def _fitting_zoom(self) -> float:
        size = self.scene.bounds.size() if self.scene_style else QRectF(self.rect()).size()
        return min((self.width() - 2 * _MARGIN) / size.width(), (self.height() - 2 * _MARGIN) / size.height(), 1.0)

    def _to_screen(self) -> QTransform:
        transform = QTransform.fromTranslate(self.width() / 2, 0).scale(self.zoom, self.zoom)
        return transform.translate(-self.anchor.x(), -self.anchor.y())

    def _box_at(self, point: QPointF) -> int | None:
        return self.scene_style and self.scene.box_at(self.to_scene(point))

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
            ScenePainter(painter, self.scene_style, theme, self.area, self._to_screen()).paint(
                self.selected, self._marked_wires
            )
            strip = legend_height(self.scene_style.tint, self.width())
            paint_legend(painter, self.scene_style.tint, QRectF(0, self.height() - strip, self.width(), strip), theme)
            if self._banding and self._pressed_at is not None and self._dragged_to is not None:
                painter.setPen(QPen(QColor(theme.accent), 1, Qt.PenStyle.DashLine))
                painter.setBrush(Qt.BrushStyle.NoBrush)
                painter.drawRect(QRectF(self._pressed_at, self._dragged_to))

    def resizeEvent(self, event: QResizeEvent) -> None:
        self.changed.emit()

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if event.button() not in (Qt.MouseButton.LeftButton, Qt.MouseButton.MiddleButton):
            event.ignore()
            return
        self._just_activated = False
        self._pressed_at, self._dragged_to, self._banding = event.position(), None, bool(event.modifiers() & _SHIFT)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self._pressed_at is None:
            return
        moved = event.position() - (self._pressed_at if self._dragged_to is None else self._dragged_to)
        if self._dragged_to is not None or moved.manhattanLength() >= QApplication.startDragDistance():
            self._dragged_to = event.position()
            self.setCursor(Qt.CursorShape.CrossCursor if self._banding else Qt.CursorShape.ClosedHandCursor)
            self.pan(QPointF() if self._banding else moved)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        start, end, self._pressed_at, self._dragged_to = self._pressed_at, self._dragged_to, None, None
        self.unsetCursor()
        self.update()
        if self.scene_style is None or start is None or event.button() != Qt.MouseButton.LeftButton:
            return
        joining = bool(event.modifiers() & _CONTROL)
        if end is None and (tensor := self._tensor_at(start)) is not None:
            self.tensor_picked.emit(tensor)
        elif end is None and (handle := self.scene.handle_at(self.to_scene(start), self.area)) is not None:
            self._just_activated = True
            self.activated.emit(handle)
        elif end is None:
            self.picked.emit([] if (box := self._box_at(start)) is None else [box], joining)
        elif self._banding:
            boxes = self.scene.boxes_in(QRectF(self.to_scene(start), self.to_scene(end)).normalized())
            self.picked.emit(boxes[~self.scene.layout.is_frame[boxes]].tolist(), joining)

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        if event.button() != Qt.MouseButton.LeftButton:
            self.mousePressEvent(event)
        elif not self._just_activated and (box := self._box_at(event.position())) is not None:
            self.activated.emit(box)

    def wheelEvent(self, event: QWheelEvent) -> None:
        if event.modifiers() & _CONTROL:
            self.zoom_by(1.0015 ** event.angleDelta().y(), event.position())
            return
        delta = event.angleDelta() if event.pixelDelta().isNull() else event.pixelDelta()
        self.pan(QPointF(delta.transposed() if event.modifiers() & _SHIFT and not delta.x() else delta))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        key = Qt.Key(event.key())
        if key in _ARROWS and not event.modifiers() & _SHIFT and self.scene_style is not None:
            self.arrow_pressed.emit(*_ARROWS[key])
        elif key in _ARROWS:
            self.pan(QPointF(*_ARROWS[key]) * -_KEY_STEP)
        elif key in (Qt.Key.Key_PageUp, Qt.Key.Key_PageDown):
            self.pan(QPointF(0, self.height() * (0.85 if key == Qt.Key.Key_PageUp else -0.85)))
        elif key in (Qt.Key.Key_Home, Qt.Key.Key_End) and self.scene_style is not None:
            bounds = self.scene.bounds
            ends = self.scene.nearest(
                QPointF(bounds.center().x(), -1e7 if key == Qt.Key.Key_Home else bounds.bottom() + 1e7), 1
            )
            self.picked.emit(ends, False)
            self.reveal(ends)
        elif key in (Qt.Key.Key_Return, Qt.Key.Key_Enter) and self.selected:
            self.activated.emit(self.selected[0])
        else:
            super().keyPressEvent(event)

    def event(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent) and event.type() == QEvent.Type.ToolTip:
            QToolTip.showText(event.globalPos(), plain_tooltip(self._tip(QPointF(event.pos()))), self)
            return True
        if isinstance(event, QNativeGestureEvent) and event.gestureType() == Qt.NativeGestureType.ZoomNativeGesture:
            self.zoom_by(1 + event.value(), event.position())
            return True
        return super().event(event)

    def _tip(self, point: QPointF) -> str:
        if self.scene_style is None:
            return ""
        if (box := self._box_at(point)) is None:
            tensor = self._tensor_at(point)
            return "" if tensor is None else f"{tensor}\nClick to see its values"
        caption, node, group = self.scene.caption(box), self.scene.node(box), self.scene.group(box)
        alike = f"One of {group.repeats} blocks built alike" if group and group.repeats > 1 else ""
        lines = (
            caption.title,
            node.name if node else caption.subtitle,
            caption.detail,
            self.scene_style.badge(box),
            alike,
        )
        return "\n".join(filter(None, lines))
