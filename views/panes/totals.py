"""The totals under the steps: what a standard export has and gains, and what the engine's passes add."""

from collections.abc import Sequence
from dataclasses import dataclass

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QGridLayout, QWidget

from onnxscope.engine.records.steps import TotalGain
from onnxscope.engine.text.steps import describe_gain_in_full, format_ratio
from onnxscope.engine.text.wording import counted
from onnxscope.views.style.theme import plain_tooltip
from onnxscope.views.widgets.labels import plain_label

_SIDES = 2


@dataclass(frozen=True)
class TotalRow:
    title: str
    explanation: str
    nodes: int | None  # None until they have been counted
    gain: TotalGain | None


class TotalsBox(QWidget):
    """A line for each side of the divider, with its node count and its change in latency."""

    def __init__(self) -> None:
        super().__init__()
        grid = QGridLayout(self)
        grid.setContentsMargins(6, 3, 6, 3)
        grid.setVerticalSpacing(1)
        grid.setHorizontalSpacing(12)
        grid.setColumnStretch(0, 1)
        self.lines = [[plain_label(wrap=False) for _ in range(3)] for _ in range(_SIDES)]
        for row, (title, nodes, gain) in enumerate(self.lines):
            grid.addWidget(title, row, 0)
            grid.addWidget(nodes, row, 1, Qt.AlignmentFlag.AlignRight)
            grid.addWidget(gain, row, 2, Qt.AlignmentFlag.AlignRight)
        self.show_totals([])

    def show_totals(self, rows: Sequence[TotalRow]) -> None:
        self.setVisible(bool(rows))
        for number, labels in enumerate(self.lines):
            for label in labels:
                label.setVisible(number < len(rows))
        for row, (title, nodes, gain) in zip(rows, self.lines, strict=False):
            title.setText(row.title)
            title.setToolTip(plain_tooltip(row.explanation))
            nodes.setText("" if row.nodes is None else counted(row.nodes, "node"))
            gain.setText(_gain_text(row.gain))
            gain.setToolTip(plain_tooltip(_gain_tooltip(row.gain)))


def _gain_text(total: TotalGain | None) -> str:
    if total is None:
        return "not measured"
    if not total.beyond_noise:
        return "within noise"
    return format_ratio(total.ratio) if total.measured else f"≈{format_ratio(total.ratio)}"


def _gain_tooltip(total: TotalGain | None) -> str:
    if total is None:
        return "Measure Gains measures the change in latency."
    if total.measured is None:
        return "The product of the steps' own gains, with the noise of them all."
    return describe_gain_in_full(total.measured)
