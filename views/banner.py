"""A message shown in place, which blocks nothing."""

from collections.abc import Callable

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFrame, QHBoxLayout, QPushButton, QToolButton

from onnxscope.views.colours import AMBER
from onnxscope.views.widgets import plain_label

_MOST_LINES = 8


class Banner(QFrame):
    def __init__(self) -> None:
        super().__init__()
        self.setObjectName("banner")
        self.label = plain_label()
        self.label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        close = QToolButton(autoRaise=True)
        close.setText("✕")
        close.setAccessibleName("Dismiss")
        close.clicked.connect(self.hide)
        self.offer = QPushButton()
        self.offer.clicked.connect(self._accept)
        self._act: Callable[[], None] | None = None
        row = QHBoxLayout(self)
        row.setContentsMargins(10, 4, 4, 4)
        row.addWidget(self.label, 1)
        row.addWidget(self.offer, 0, Qt.AlignmentFlag.AlignTop)
        row.addWidget(close, 0, Qt.AlignmentFlag.AlignTop)
        self.hide()

    def show_message(
        self, text: str, *, colour: str = AMBER, offer: tuple[str, Callable[[], None]] | None = None
    ) -> None:
        """`offer` is a button's text and what it does."""
        self.offer.setVisible(offer is not None)
        if offer is not None:
            self.offer.setText(offer[0])
            self._act = offer[1]
        lines = text.splitlines()
        if len(lines) > _MOST_LINES:
            lines[_MOST_LINES - 2 : -1] = [f"  and {len(lines) - _MOST_LINES + 1:,} more"]
        self.label.setText("\n".join(lines))
        self.setStyleSheet(f"#banner {{ background: #30{colour[1:]}; border-left: 3px solid {colour}; }}")
        self.show()

    def _accept(self) -> None:
        self.hide()
        if self._act is not None:
            self._act()
