"""Paints single lines of text, elided to fit."""

from functools import lru_cache
from typing import Literal, NamedTuple

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QFont, QFontMetricsF, QGuiApplication, QPainter

from onnxscope.views.widgets.names import one_line

_MAX_CHARACTERS = 300
_UNLIMITED = 2**20  # as a width
_SLACK_ON_THE_LEFT = {"left": 0, "centre": 0.5, "right": 1}


class TextStyle(NamedTuple):
    """A font's size and weight, and the end at which long text is elided."""

    pixels: int
    bold: bool = False
    elide: Qt.TextElideMode = Qt.TextElideMode.ElideRight


def draw_text(
    painter: QPainter,
    area: QRectF,
    text: str,
    style: TextStyle,
    colour: str,
    align: Literal["left", "centre", "right"] = "left",
    background: str | QColor | None = None,
) -> float:
    """Paints one line, centred vertically in `area`, and returns the width that it took."""
    if not text or area.width() < style.pixels:
        return 0
    # The room changes with each zoom, so text that fits is looked up without it.
    shown, width = _fitted(text, style, _UNLIMITED)
    if width > int(area.width()):
        shown, width = _fitted(text, style, int(area.width()))
    left = area.left() + _SLACK_ON_THE_LEFT[align] * (area.width() - width)
    if background is not None:
        painter.fillRect(QRectF(left - 2, area.top(), width + 4, area.height()), background)
    painter.setFont(_font(style))
    painter.setPen(colour)
    painter.drawText(QPointF(left, area.center().y() + 0.35 * style.pixels), shown)
    return width


def text_width(text: str, style: TextStyle) -> float:
    return _fitted(text, style, _UNLIMITED)[1]


@lru_cache(64)
def _font(style: TextStyle) -> QFont:
    font = QGuiApplication.font()
    font.setPixelSize(style.pixels)
    font.setBold(style.bold)
    font.setHintingPreference(QFont.HintingPreference.PreferNoHinting)
    return font


@lru_cache(8192)
def _fitted(text: str, style: TextStyle, max_width: int) -> tuple[str, float]:
    """Returns the text as it is shown in `max_width` pixels, and its width."""
    metrics = QFontMetricsF(_font(style))
    kept = text[-_MAX_CHARACTERS:] if style.elide == Qt.TextElideMode.ElideLeft else text[:_MAX_CHARACTERS]
    shown = metrics.elidedText(one_line(kept), style.elide, max_width)
    return shown, metrics.horizontalAdvance(shown)
