"""Labels that show any text as plain text."""

from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QPainter, QPaintEvent, QPalette
from PySide6.QtWidgets import (
    QLabel,
    QSizePolicy,
)

from onnxscope.views.style.theme import plain_tooltip
from onnxscope.views.widgets.names import abridged, one_line


class _PlainLabel(QLabel):
    """A label that abridges whatever text it is given."""

    def setText(self, text: str) -> None:
        super().setText(abridged(text))


def plain_label(text: str = "", *, muted: bool = False, wrap: bool = True) -> QLabel:
    """Returns a label that never reads its text as HTML."""
    label = _PlainLabel(wordWrap=wrap, textFormat=Qt.TextFormat.PlainText)
    label.setText(text)
    if wrap:
        label.setMinimumWidth(1)  # Or its longest word would widen the window.
    if muted:
        label.setForegroundRole(QPalette.ColorRole.PlaceholderText)
    return label


class ElidedLabel(QLabel):
    """A label of one line that elides its text, and so never asks for more width."""

    def __init__(self) -> None:
        super().__init__(textFormat=Qt.TextFormat.PlainText)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)

    def setText(self, text: str) -> None:
        super().setText(one_line(text))
        self.setToolTip(plain_tooltip(text))

    def minimumSizeHint(self) -> QSize:
        return QSize(0, super().minimumSizeHint().height())

    def sizeHint(self) -> QSize:
        return self.minimumSizeHint()

    def paintEvent(self, event: QPaintEvent) -> None:
        room = self.contentsRect()
        with QPainter(self) as painter:
            shown = self.fontMetrics().elidedText(self.text(), Qt.TextElideMode.ElideMiddle, room.width())
            painter.drawText(room, Qt.AlignmentFlag.AlignVCenter, shown)
