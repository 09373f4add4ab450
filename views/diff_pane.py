"""What a pass did, rewrite by rewrite, and what it left alone."""

from textwrap import shorten

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QCheckBox, QHBoxLayout

from onnxscope.engine.records.steps import Declined, Rewrite, StepInfo
from onnxscope.engine.records.text import counted, listed
from onnxscope.views.selection import Selection
from onnxscope.views.theme import GREEN, OCHRE, RED, current_theme
from onnxscope.views.widgets import Column, Pane, RecordTable

_Line = Rewrite | Declined


def _names(field: str, colour: str) -> Column:
    def text(line: _Line, most: int = 4) -> str:
        return listed(getattr(line, field), most) if isinstance(line, Rewrite) else ""

    return Column(field.capitalize(), text, 27, colour=lambda _: colour, tip=lambda line: text(line, 40))


_COLUMNS = (
    _names("removed", RED),
    _names("added", GREEN),
    _names("changed", OCHRE),
    Column(
        "Reason",
        lambda line: line.reason if isinstance(line, Rewrite) else f"Left alone, as {line.reason}: {line.node}",
        colour=lambda line: None if isinstance(line, Rewrite) else current_theme().muted,
    ),
)


class DiffPane(Pane):
    picked = Signal(object)
    before_toggled = Signal(bool)

    def __init__(self) -> None:
        super().__init__("Diff log", "Press Step to apply the next pass. What it changes, and why, is listed here.")
        self.before = QCheckBox("Show the graph before this pass")
        self.before.toggled.connect(self.before_toggled)
        self.table = RecordTable("Diff log", _COLUMNS)
        self.table.chosen.connect(self._show_line)
        self._step: StepInfo | None = None
        heading = QHBoxLayout()
        heading.addWidget(self.summary, 1)
        heading.addWidget(self.before)
        self.column.addLayout(heading)
        self.column.addWidget(self.table, 1)

    def show_step(self, step: StepInfo | None) -> None:
        """None stands for the original."""
        if step is None or self._step is None or step.diff is not self._step.diff:
            self.table.show_records([*step.rewrites, *step.declined] if step else [])
        self._step = step
        if step is None:
            self.show_summary(None)
            return
        diff = step.diff
        changes = (
            f"{counted(len(diff.removed), 'node')} removed, {len(diff.added):,} added, {len(diff.changed):,} changed"
        )
        declined = f", {len(step.declined):,} left alone" if step.declined else ""
        notes = "".join(f" {shorten(note, 110, placeholder=' …')}" for note in step.notes)
        verdict = f" Verification {step.verification.describe()}." if step.verification else ""
        self.show_summary(
            f"{step.name}: {changes if step.rewrites else 'nothing to change'}{declined}.{verdict}{notes}"
        )

    def select(self, selection: Selection | None) -> None:
        self.table.mark(lambda line: selection is not None and selection.name in _nodes_of(line))

    def _show_line(self, line: _Line) -> None:
        nodes = _nodes_of(line)
        if isinstance(line, Rewrite) and not line.added and not line.changed:
            self.before.setChecked(True)  # Only there can its nodes be seen.
        if isinstance(line, Rewrite) and self.before.isChecked():
            nodes = (*line.removed, *line.changed)
        self.picked.emit(Selection(nodes[0]) if nodes else None)


def _nodes_of(line: _Line) -> tuple[str, ...]:
    return (*line.added, *line.changed, *line.removed) if isinstance(line, Rewrite) else (line.node,)
