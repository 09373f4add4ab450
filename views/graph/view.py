"""The graph widget: pan, zoom and select."""

from PySide6.QtCore import QEvent, QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QColor, QHelpEvent, QKeyEvent, QMouseEvent, QPainter, QPaintEvent, QTransform, QWheelEvent
from PySide6.QtWidgets import QApplication, QToolTip, QWidget

from onnxscope.engine.records.graph import GraphIndex
from onnxscope.views.graph.colouring import Colouring
from onnxscope.views.graph.layout import ROW_PITCH, Layout
from onnxscope.views.graph.scene import Scene
from onnxscope.views.selection import Selection
from onnxscope.views.theme import current_theme, plain_tooltip

_LEAST_ZOOM, _READABLE_ZOOM, _MOST_ZOOM = 1e-5, 0.9, 4.0
_MARGIN, _KEY_STEP = 20, 80
_ARROWS = {Qt.Key.Key_Left: (1, 0), Qt.Key.Key_Right: (-1, 0), Qt.Key.Key_Up: (0, 1), Qt.Key.Key_Down: (0, -1)}


class GraphView(QWidget):
    picked = Signal(object)  # a Selection, or None

    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("Graph")
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        self.setMinimumSize(240, 160)
        self.scene: Scene | None = None
        self.colouring = Colouring()
        self.zoom = 1.0
        self._anchor = QPointF()  # the scene's point at the middle of the widget's top edge
        self._selected: int | None = None
        self._pressed_at: QPointF | None = None
        self._dragged_to: QPointF | None = None

    def show_graph(self, index: GraphIndex, layout: Layout, *, keep_place: bool) -> None:
        """With `keep_place`, the nodes that stem from those in view stay where they are on screen."""
        if self.scene is not None and self.scene.layout is layout:
            self.scene.index = index
        else:
            old, self.scene = self.scene, Scene(index, layout)
            if old is None or not keep_place or not self._follow(old, self.scene):
                self.zoom = _READABLE_ZOOM
                self._anchor = QPointF(layout.boxes[0].x, layout.boxes[0].top - _MARGIN)
            self._selected = None
        self.update()

    def set_colouring(self, colouring: Colouring) -> None:
        self.colouring = colouring
        self.update()

    def select(self, selection: Selection | None, *, reveal: bool) -> None:
        self._selected = None
        if self.scene is not None and selection is not None:
            name = self.scene.index.outermost(selection.name) if selection.role == "node" else selection.name
            self._selected = self.scene.box_of.get((selection.role, name))
            if reveal and self._selected is not None:
                self._reveal(self.scene.rects[self._selected])
        self.update()

    def screen_rect(self, selection: Selection) -> QRectF:
        assert self.scene is not None
        return self._transform().mapRect(self.scene.rects[self.scene.box_of[selection.role, selection.name]])

    def zoom_by(self, factor: float, around: QPointF | None = None) -> None:
        point = QRectF(self.rect()).center() if around is None else around
        before = self._to_scene(point)
        self.zoom = min(max(self.zoom * factor, _LEAST_ZOOM), _MOST_ZOOM)
        self._anchor += before - self._to_scene(point)
        self.update()

    def fit(self) -> None:
        if self.scene is not None:
            bounds = self.scene.bounds
            room = (self.width() - 2 * _MARGIN) / bounds.width(), (self.height() - 2 * _MARGIN) / bounds.height()
            self.zoom = min(*room, 1.0)
            self._centre_on(bounds.center())

    def _follow(self, old: Scene, new: Scene) -> bool:
        centre = self._visible_area().center()
        near = old.boxes_in(self._visible_area().adjusted(0, -4 * ROW_PITCH, 0, 4 * ROW_PITCH))
        near.sort(key=lambda n: (n != self._selected, old.rects[n].top() > 0, abs(old.rects[n].top() - centre.y())))
        for number in near:
            box = old.layout.boxes[number]
            heir = new.index.find(box.name, old.index.by_name[box.name].origins) if box.role == "node" else box
            if heir is not None and (box.role, heir.name) in new.box_of:
                self._anchor += new.rects[new.box_of[box.role, heir.name]].topLeft() - old.rects[number].topLeft()
                return True
        return False

    def _reveal(self, rect: QRectF) -> None:
        if self.zoom < _READABLE_ZOOM / 2:
            self.zoom = _READABLE_ZOOM
        if not self._visible_area().contains(rect):
            self._centre_on(rect.center())

    def _centre_on(self, point: QPointF) -> None:
        self._anchor = point - QPointF(0, self.height() / 2 / self.zoom)
        self.update()

    def _pan(self, pixels: QPointF) -> None:
        self._anchor -= pixels / self.zoom
        self.update()

    def _transform(self) -> QTransform:
        transform = QTransform.fromTranslate(self.width() / 2, 0).scale(self.zoom, self.zoom)
        return transform.translate(-self._anchor.x(), -self._anchor.y())

    def _to_scene(self, point: QPointF) -> QPointF:
        return self._anchor + (point - QPointF(self.width() / 2, 0)) / self.zoom

    def _visible_area(self) -> QRectF:
        return QRectF(self._to_scene(QPointF()), self._to_scene(QPointF(self.width(), self.height())))

    def _selection_at(self, point: QPointF) -> Selection | None:
        if self.scene is None or (number := self.scene.box_at(self._to_scene(point))) is None:
            return None
        box = self.scene.layout.boxes[number]
        return Selection(box.name, role=box.role)

    def paintEvent(self, event: QPaintEvent) -> None:
        theme = current_theme()
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), theme.canvas)
            if self.scene is not None:
                painter.save()
                painter.setTransform(self._transform())
                self.scene.paint(painter, self._visible_area(), self.zoom, self.colouring, self._selected, theme)
                painter.restore()
                self._paint_legend(painter)

    def _paint_legend(self, painter: QPainter) -> None:
        if not self.colouring.legend:
            return
        theme, font = current_theme(), painter.font()
        font.setPixelSize(11)
        painter.setFont(font)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        width = max(painter.fontMetrics().horizontalAdvance(label) for label, _ in self.colouring.legend) + 34
        height = 17 * len(self.colouring.legend) + 10
        frame = QRectF(8.5, self.height() - height - 8.5, width, height)
        painter.setPen(theme.tinted(theme.line, 0.5))
        painter.setBrush(QColor(theme.base))
        painter.drawRoundedRect(frame, 4, 4)
        for row, (label, colour) in enumerate(self.colouring.legend):
            line = QRectF(frame.left() + 8, frame.top() + 5 + 17 * row, width, 17)
            painter.fillRect(QRectF(line.left(), line.top() + 4, 10, 10), colour)
            painter.setPen(QColor(theme.text))
            painter.drawText(line.adjusted(17, 0, 0, 0), Qt.AlignmentFlag.AlignVCenter, label)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._pressed_at, self._dragged_to = event.position(), None

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self._pressed_at is None:
            return
        moved = event.position() - (self._pressed_at if self._dragged_to is None else self._dragged_to)
        if self._dragged_to is not None or moved.manhattanLength() >= QApplication.startDragDistance():
            self._dragged_to = event.position()
            self.setCursor(Qt.CursorShape.ClosedHandCursor)
            self._pan(moved)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        if self._dragged_to is None and event.button() == Qt.MouseButton.LeftButton:
            self.picked.emit(self._selection_at(event.position()))
        self._pressed_at = self._dragged_to = None
        self.unsetCursor()

    def wheelEvent(self, event: QWheelEvent) -> None:
        if event.modifiers() & Qt.KeyboardModifier.ControlModifier:
            self.zoom_by(1.0015 ** event.angleDelta().y(), event.position())
            return
        delta = event.angleDelta() if event.pixelDelta().isNull() else event.pixelDelta()
        sideways = event.modifiers() & Qt.KeyboardModifier.ShiftModifier and not delta.x()
        self._pan(QPointF(delta.transposed() if sideways else delta))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if direction := next((each for key, each in _ARROWS.items() if key == event.key()), None):
            self._pan(QPointF(*direction) * _KEY_STEP)
        else:
            super().keyPressEvent(event)

    def event(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent) and event.type() == QEvent.Type.ToolTip:
            found = self._selection_at(QPointF(event.pos()))
            QToolTip.showText(event.globalPos(), plain_tooltip(found.name if found else ""), self)
            return True
        return super().event(event)
