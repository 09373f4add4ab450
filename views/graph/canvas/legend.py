"""The strip that explains the graph's colours."""

from collections.abc import Iterator
from typing import NamedTuple

from PySide6.QtCore import QRectF, QSize
from PySide6.QtGui import QPainter, QPixmap

from onnxscope.views.graph.colouring import Tint
from onnxscope.views.style.theme import Theme
from onnxscope.views.widgets.text import TextStyle, draw_text, text_width

_ROW_HEIGHT = 16
_SWATCH_WIDTH = 14
_MARGIN = 8.0
_SPACING = 12
_TEXT = TextStyle(11)


class _Entry(NamedTuple):
    rect: QRectF
    label: str
    colour: str | None  # None for the title


def legend_height(tint: Tint, width: float) -> float:
    return max((entry.rect.bottom() + 3 for entry in _entries(tint, width)), default=0)


def paint_legend(painter: QPainter, tint: Tint, strip: QRectF, theme: Theme) -> None:
    painter.fillRect(strip, theme.window)
    for rect, label, colour in _entries(tint, strip.width()):
        rect.translate(strip.topLeft())
        if colour is None:
            draw_text(painter, rect.adjusted(0, 0, 2, 0), label, _TEXT, theme.muted)
        else:
            painter.fillRect(QRectF(rect.left(), rect.top() + 3, 10, 10), colour)
            draw_text(painter, rect.adjusted(_SWATCH_WIDTH, 0, 2, 0), label, _TEXT, theme.text)


def render_legend(tint: Tint, width: int, theme: Theme, pixel_ratio: float) -> QPixmap:
    """Returns the legend as a pixmap, which a view can keep while the graph moves under it."""
    size = QSize(width, int(legend_height(tint, width)))
    pixmap = QPixmap(size * pixel_ratio)
    if not pixmap.isNull():
        pixmap.setDevicePixelRatio(pixel_ratio)
        pixmap.fill(theme.window)
        with QPainter(pixmap) as painter:
            paint_legend(painter, tint, QRectF(0, 0, width, size.height()), theme)
    return pixmap


def _entries(tint: Tint, max_width: float) -> Iterator[_Entry]:
    """Places the title and the colours in a line, which wraps at `max_width`."""
    labelled: list[tuple[str, str | None]] = list(tint.legend)
    if tint.title:
        labelled.insert(0, (tint.title, None))
    x, y = _MARGIN, 3.0
    for label, colour in labelled:
        width = text_width(label, _TEXT)
        if colour is not None:
            width += _SWATCH_WIDTH
        if x > _MARGIN and x + width > max_width:
            x, y = _MARGIN, y + _ROW_HEIGHT
        yield _Entry(QRectF(x, y, width, _ROW_HEIGHT), label, colour)
        x += width + _SPACING
