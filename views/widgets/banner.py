"""A message shown in place, which blocks nothing."""

from collections.abc import Callable

from PySide6.QtCore import QEvent, QObject, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent
from PySide6.QtWidgets import QFrame, QHBoxLayout, QPushButton, QToolButton, QWidget

from onnxscope.views.style.colours import AMBER
from onnxscope.views.widgets.labels import plain_label

_MAX_LINES = 8
_MAX_WIDTH = 900
_SIDE_MARGIN = 12
_BOTTOM_MARGIN = 32  # clears the graph's legend


class Banner(QFrame):
    """A coloured strip with a message, a button to dismiss it, and optionally one that acts on it."""

    def __init__(self) -> None:
        super().__init__()
        self.colour = AMBER
        self.label = plain_label()
        self.label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        close = QToolButton(autoRaise=True)
        close.setText("✕")
        close.setAccessibleName("Dismiss")
        close.clicked.connect(self.hide)
        self.offer = QPushButton()
        self.offer.clicked.connect(self._accept)
        self._on_accept: Callable[[], None] | None = None
        self._row = QHBoxLayout(self)
        self._row.setContentsMargins(13, 4, 4, 4)
        self._row.addWidget(self.label, 1)
        self._row.addWidget(self.offer, 0, Qt.AlignmentFlag.AlignTop)
        self._row.addWidget(close, 0, Qt.AlignmentFlag.AlignTop)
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
        self.colour = colour
        self.show()
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        # A style sheet would keep the text in the colour of the theme that it was set under.
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), QColor(f"#30{self.colour[1:]}"))
            painter.fillRect(0, 0, 3, self.height(), QColor(self.colour))

    def _accept(self) -> None:
        self.hide()
        if self._on_accept is not None:
            self._on_accept()


class FloatingBanner(Banner):
    """A banner that lies over the foot of its host, so that nothing moves when it comes or goes."""

    def __init__(self, host: QWidget) -> None:
        super().__init__()
        self._host = host
        self.setParent(host)
        self.setAutoFillBackground(True)
        self.hide()
        host.installEventFilter(self)

    def show_message(
        self, text: str, *, colour: str = AMBER, offer: tuple[str, Callable[[], None]] | None = None
    ) -> None:
        super().show_message(text, colour=colour, offer=offer)
        self._place()
        self.raise_()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Resize:
            self._place()
        return False

    def _place(self) -> None:
        room = self._host.rect()
        width = min(room.width() - 2 * _SIDE_MARGIN, _MAX_WIDTH)
        self._row.invalidate()
        height = self.heightForWidth(width)
        top = max(room.height() - height - _BOTTOM_MARGIN, 0)
        self.setGeometry((room.width() - width) // 2, top, width, height)
