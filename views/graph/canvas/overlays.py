"""The legend and the minimap."""

from collections.abc import Iterator

from PySide6.QtCore import QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QColor, QMouseEvent, QPainter, QPaintEvent, QPen, QPixmap, QTransform
from PySide6.QtWidgets import QWidget

from onnxscope.views.graph.canvas.overview import paint_overview
from onnxscope.views.graph.canvas.scene_style import SceneStyle
from onnxscope.views.graph.canvas.text import Style, width_of, write
from onnxscope.views.graph.colouring import Tint
from onnxscope.views.style.theme import Theme, current_theme

_ROW, _SWATCH, _LEGEND_MARGIN, _TEXT = 16, 14, 8.0, Style(11)
_MINIMAP_WIDTH, _MINIMAP_MARGIN, _MAX_MINIMAP_SCALE = 58, 6, 0.09


def legend_height(tint: Tint, width: float) -> float:
    return max((rect.bottom() + 3 for rect, _, _ in _legend_entries(tint, width)), default=0)


def paint_legend(painter: QPainter, tint: Tint, strip: QRectF, theme: Theme) -> None:
    painter.fillRect(strip, theme.window)
    for rect, label, colour in _legend_entries(tint, strip.width()):
        rect.translate(strip.topLeft())
        if colour:
            painter.fillRect(QRectF(rect.left(), rect.top() + 3, 10, 10), colour)
        write(
            painter, rect.adjusted(_SWATCH * bool(colour), 0, 2, 0), label, _TEXT, theme.text if colour else theme.muted
        )


def _legend_entries(tint: Tint, room: float) -> Iterator[tuple[QRectF, str, str]]:
    x, y = _LEGEND_MARGIN, 3.0
    for label, colour in [(tint.title, "")] * bool(tint.title) + list(tint.legend):
        width = width_of(label, _TEXT) + _SWATCH * bool(colour)
        if x > _LEGEND_MARGIN and x + width > room:
            x, y = _LEGEND_MARGIN, y + _ROW
        yield QRectF(x, y, width, _ROW), label, colour
        x += width + 12


class Minimap(QWidget):
    """The whole graph, stretched to a strip, since models are far taller than wide."""

    pointed = Signal(QPointF)

    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("Minimap")
        self.setFixedWidth(_MINIMAP_WIDTH)
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self._scene_style: SceneStyle | None = None
        self._area = QRectF()
        self._pixmap, self._painted_for = QPixmap(), tuple[object, ...]()

    def show_view(self, style: SceneStyle | None, area: QRectF) -> None:
        if style is not self._scene_style:
            self._painted_for = ()
        self._scene_style, self._area = style, area
        self.update()

    def _to_screen(self, style: SceneStyle) -> QTransform:
        bounds = style.scene.bounds
        across = min((self.width() - 2 * _MINIMAP_MARGIN) / bounds.width(), _MAX_MINIMAP_SCALE)
        down = min((self.height() - 2 * _MINIMAP_MARGIN) / bounds.height(), 3 * _MAX_MINIMAP_SCALE)
        return QTransform(across, 0, 0, down, (self.width() - across * bounds.width()) / 2, _MINIMAP_MARGIN)

    def paintEvent(self, event: QPaintEvent) -> None:
        style, theme, ratio = self._scene_style, current_theme(), self.devicePixelRatioF()
        if (theme, ratio, self.size()) != self._painted_for:
            self._pixmap, self._painted_for = QPixmap(self.size() * ratio), (theme, ratio, self.size())
            self._pixmap.setDevicePixelRatio(ratio)
            self._pixmap.fill(theme.base)
            with QPainter(self._pixmap) as painter:
                if style is not None:
                    paint_overview(painter, style, style.scene.bounds, self._to_screen(style), theme, boxes_only=True)
                painter.setPen(theme.tinted(theme.line, 0.5))
                painter.drawLine(0, 0, 0, self.height())
        with QPainter(self) as painter:
            painter.drawPixmap(0, 0, self._pixmap)
            if style is not None:
                window = self._to_screen(style).mapRect(self._area).adjusted(0, -2, 0, 2)
                shade = QColor(theme.accent)
                shade.setAlpha(36)
                painter.setPen(QPen(QColor(theme.accent), 1))
                painter.setBrush(shade)
                painter.drawRect(window.intersected(QRectF(self.rect()).adjusted(1, 0, -1, -1)))

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self.mouseMoveEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self._scene_style is not None:
            self.pointed.emit(self._to_screen(self._scene_style).inverted()[0].map(event.position()))
