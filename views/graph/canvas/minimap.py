"""The strip beside the graph that shows all of it."""

from PySide6.QtCore import QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QColor, QMouseEvent, QPainter, QPaintEvent, QPen, QPixmap, QTransform
from PySide6.QtWidgets import QWidget

from onnxscope.views.graph.canvas.overview import paint_overview
from onnxscope.views.graph.canvas.scene_style import SceneStyle
from onnxscope.views.style.theme import Theme, current_theme

_WIDTH = 58
_MARGIN = 6
_MAX_SCALE = 0.09


class Minimap(QWidget):
    """The whole graph with the visible area marked, stretched to a strip, since models are far taller than wide."""

    pointed = Signal(QPointF)  # in the scene's coordinates

    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("Minimap")
        self.setFixedWidth(_WIDTH)
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self._scene_style: SceneStyle | None = None
        self._area = QRectF()
        self._pixmap = QPixmap()
        self._pixmap_key: tuple[object, ...] | None = None

    def show_view(self, style: SceneStyle | None, area: QRectF) -> None:
        if style is not self._scene_style:
            self._pixmap_key = None
        self._scene_style = style
        self._area = area
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        theme = current_theme()
        key = (theme, self.devicePixelRatioF(), self.size())
        if key != self._pixmap_key:
            self._pixmap = self._render(theme)
            self._pixmap_key = key
        with QPainter(self) as painter:
            painter.drawPixmap(0, 0, self._pixmap)
            if self._scene_style is not None:
                visible = self._to_screen(self._scene_style).mapRect(self._area).adjusted(0, -2, 0, 2)
                shade = QColor(theme.accent)
                shade.setAlpha(36)
                painter.setPen(QPen(QColor(theme.accent), 1))
                painter.setBrush(shade)
                painter.drawRect(visible.intersected(QRectF(self.rect()).adjusted(1, 0, -1, -1)))

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self.mouseMoveEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self._scene_style is not None:
            to_scene, _ = self._to_screen(self._scene_style).inverted()
            self.pointed.emit(to_scene.map(event.position()))

    def _render(self, theme: Theme) -> QPixmap:
        """Paints the graph once, so that scrolling has only the visible area's mark to repaint."""
        style = self._scene_style
        ratio = self.devicePixelRatioF()
        pixmap = QPixmap(self.size() * ratio)
        pixmap.setDevicePixelRatio(ratio)
        pixmap.fill(theme.base)
        with QPainter(pixmap) as painter:
            if style is not None:
                paint_overview(painter, style, style.scene.bounds, self._to_screen(style), theme, with_frames=False)
            painter.setPen(theme.tinted(theme.line, 0.5))
            painter.drawLine(0, 0, 0, self.height())
        return pixmap

    def _to_screen(self, style: SceneStyle) -> QTransform:
        bounds = style.scene.bounds
        x_scale = min((self.width() - 2 * _MARGIN) / bounds.width(), _MAX_SCALE)
        y_scale = min((self.height() - 2 * _MARGIN) / bounds.height(), 3 * _MAX_SCALE)
        left = (self.width() - x_scale * bounds.width()) / 2
        return QTransform(x_scale, 0, 0, y_scale, left, _MARGIN)
