"""The steps so far and the passes still to come."""

from collections.abc import Sequence
from dataclasses import dataclass

from PySide6.QtCore import Signal

from onnxscope.engine.records.steps import StepInfo
from onnxscope.engine.records.text import format_ms
from onnxscope.views.theme import AMBER, GREEN, RED, current_theme
from onnxscope.views.widgets import Column, RecordTable

_MARKS = {"passed": ("✓", GREEN), "failed": ("✗", RED), "unverified": ("?", AMBER), "inconclusive": ("?", AMBER)}


@dataclass(frozen=True)
class StepRow:
    number: int
    name: str
    summary: str
    step: StepInfo | None  # None while pending
    latency_ms: float | None


def _mark(row: StepRow) -> tuple[str, str | None]:
    return _MARKS[row.step.verification.verdict] if row.step and row.step.verification else ("", None)


def _faded(row: StepRow) -> str | None:
    return None if row.step and (row.step.rewrites or not row.number) else current_theme().muted


_COLUMNS = (
    Column("Step", lambda row: f"{row.number}  {row.name}", colour=_faded, tip=lambda row: row.summary),
    Column("Nodes", lambda row: f"{row.step.nodes_after:,}" if row.step else "pending", 7, lambda _: 0, _faded),
    Column(
        "",
        lambda row: _mark(row)[0],
        2,
        colour=lambda row: _mark(row)[1],
        tip=lambda row: row.step.verification.describe() if row.step and row.step.verification else "",
    ),
    Column("Latency", lambda row: "" if row.latency_ms is None else format_ms(row.latency_ms), 8, lambda _: 0),
)


class PassesPane(RecordTable):
    step_chosen = Signal(int)

    def __init__(self) -> None:
        super().__init__("Passes", _COLUMNS)
        self.chosen.connect(lambda row: self.step_chosen.emit(row.number))

    def show_steps(self, rows: Sequence[StepRow], current: int) -> None:
        if list(rows) != self.records:
            self.show_records(rows)
        self.mark(lambda row: row.number == current)
