"""A message shown in place, which blocks nothing."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFrame, QHBoxLayout, QToolButton

from onnxscope.views.theme import AMBER, RED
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
        row = QHBoxLayout(self)
        row.setContentsMargins(10, 4, 4, 4)
        row.addWidget(self.label, 1)
        row.addWidget(close, 0, Qt.AlignmentFlag.AlignTop)
        self.hide()

    def show_message(self, text: str, *, error: bool = False) -> None:
        lines, colour = text.splitlines(), RED if error else AMBER
        if len(lines) > _MOST_LINES:
            lines[_MOST_LINES - 2 : -1] = [f"  and {len(lines) - _MOST_LINES + 1:,} more"]
        self.label.setText("\n".join(lines))
        self.setStyleSheet(f"#banner {{ background: #30{colour[1:]}; border-left: 3px solid {colour}; }}")
        self.show()
