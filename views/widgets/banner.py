"""A message shown in place, which blocks nothing."""

from collections.abc import Callable

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent
from PySide6.QtWidgets import QFrame, QHBoxLayout, QPushButton, QToolButton

from onnxscope.views.style.colours import AMBER
from onnxscope.views.widgets.labels import plain_label

_MAX_LINES = 8


class Banner(QFrame):
    """A coloured strip with a message, a button to dismiss it, and optionally one that acts on it."""

    def __init__(self) -> None:
        super().__init__()
        self._colour = AMBER
        self.label = plain_label()
        self.label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        close = QToolButton(autoRaise=True)
        close.setText("✕")
        close.setAccessibleName("Dismiss")
        close.clicked.connect(self.hide)
        self.offer = QPushButton()
        self.offer.clicked.connect(self._accept)
        self._on_accept: Callable[[], None] | None = None
        row = QHBoxLayout(self)
        row.setContentsMargins(13, 4, 4, 4)
        row.addWidget(self.label, 1)
        row.addWidget(self.offer, 0, Qt.AlignmentFlag.AlignTop)
        row.addWidget(close, 0, Qt.AlignmentFlag.AlignTop)
        self.hide()

    def show_message(
        self, text: str, *, colour: str = AMBER, offer: tuple[str, Callable[[], None]] | None = None
    ) -> None:
        """Shows a message. `offer` is a button's text and what it does."""
        self.offer.setVisible(offer is not None)
        if offer is not None:
            title, self._on_accept = offer
            self.offer.setText(title)
        lines = text.splitlines()
        if len(lines) > _MAX_LINES:
            first_lines = lines[: _MAX_LINES - 2]
            left_out = len(lines) - len(first_lines) - 1
            lines = [*first_lines, f"  and {left_out:,} more", lines[-1]]
        self.label.setText("\n".join(lines))
        self._colour = colour
        self.show()
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        # A style sheet would keep the text in the colour of the theme that it was set under.
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), QColor(f"#30{self._colour[1:]}"))
            painter.fillRect(0, 0, 3, self.height(), QColor(self._colour))

    def _accept(self) -> None:
        self.hide()
        if self._on_accept is not None:
            self._on_accept()
