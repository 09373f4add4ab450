"""Writes single lines of text, cut to fit."""

from functools import lru_cache
from typing import Literal, NamedTuple

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QFont, QFontMetricsF, QGuiApplication, QPainter

from onnxscope.views.widgets.names import one_line

_LONGEST = 300


class Style(NamedTuple):
    pixels: int
    bold: bool = False
    elide: Qt.TextElideMode = Qt.TextElideMode.ElideRight


def write(
    painter: QPainter,
    area: QRectF,
    text: str,
    style: Style,
    colour: str,
    side: Literal["left", "centre", "right"] = "left",
    background: str | QColor | None = None,
) -> float:
    """Returns the width that the text took."""
    if not text or area.width() < style.pixels:
        return 0
    shown, width = _fitted(text, style, int(area.width()))
    left = area.left() + {"left": 0, "centre": 0.5, "right": 1}[side] * (area.width() - width)
    if background is not None:
        painter.fillRect(QRectF(left - 2, area.top(), width + 4, area.height()), background)
    painter.setFont(_font(style))
    painter.setPen(colour)
    painter.drawText(QPointF(left, area.center().y() + 0.35 * style.pixels), shown)
    return width


def width_of(text: str, style: Style) -> float:
    return _fitted(text, style, 2**20)[1]


@lru_cache(64)
def _font(style: Style) -> QFont:
    font = QGuiApplication.font()
    font.setPixelSize(style.pixels)
    font.setBold(style.bold)
    font.setHintingPreference(QFont.HintingPreference.PreferNoHinting)
    return font


@lru_cache(8192)
def _fitted(text: str, style: Style, room: int) -> tuple[str, float]:
    metrics = QFontMetricsF(_font(style))
    kept = text[-_LONGEST:] if style.elide == Qt.TextElideMode.ElideLeft else text[:_LONGEST]
    shown = metrics.elidedText(one_line(kept), style.elide, room)
    return shown, metrics.horizontalAdvance(shown)
