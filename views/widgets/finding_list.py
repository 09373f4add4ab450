"""Findings as a list in which each has its advice and its button."""

from collections.abc import Sequence

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QPalette
from PySide6.QtWidgets import QGridLayout, QLabel, QPushButton, QScrollArea, QVBoxLayout, QWidget

from onnxscope.engine.records.profile import Finding
from onnxscope.engine.text.findings import action_title, available_action
from onnxscope.engine.text.wording import format_ms
from onnxscope.views.widgets.labels import plain_label
from onnxscope.views.widgets.layouts import stacked


class FindingList(QScrollArea):
    """Shows findings with wrapped text, so that a narrow pane cuts none of it."""

    acted_on = Signal(object)  # a Finding

    def __init__(self) -> None:
        super().__init__(widgetResizable=True)
        self.setAccessibleName("Top findings")
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setBackgroundRole(QPalette.ColorRole.Base)
        self.buttons: list[QPushButton] = []

    def show_findings(self, findings: Sequence[Finding], *, can_run: bool) -> None:
        content = QWidget()
        grid = QGridLayout(content)
        grid.setContentsMargins(6, 4, 6, 4)
        grid.setSpacing(8)
        self.buttons = [self._button(finding, can_run) for finding in findings]
        for row, finding in enumerate(findings):
            cost = plain_label("" if finding.cost_ms is None else format_ms(finding.cost_ms), wrap=False)
            cost.setToolTip("The time affected, which is more than acting on it can save.")
            text = stacked(QVBoxLayout(), _selectable(finding.title), _selectable(finding.advice, muted=True))
            grid.addWidget(cost, row, 0, Qt.AlignmentFlag.AlignTop | Qt.AlignmentFlag.AlignRight)
            grid.addLayout(text, row, 1)
            grid.addWidget(self.buttons[row], row, 2, Qt.AlignmentFlag.AlignTop)
        if not findings:
            grid.addWidget(plain_label("No findings: nothing stands out.", muted=True), 0, 1)
        grid.setColumnStretch(1, 1)
        grid.setRowStretch(grid.rowCount(), 1)
        self.setWidget(content)

    def _button(self, finding: Finding, can_run: bool) -> QPushButton:
        button = QPushButton(action_title(available_action(finding, can_run=can_run)))
        button.clicked.connect(lambda: self.acted_on.emit(finding))
        return button


def _selectable(text: str, *, muted: bool = False) -> QLabel:
    label = plain_label(text, muted=muted)
    label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    return label
