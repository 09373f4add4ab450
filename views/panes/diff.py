"""What a pass did, rewrite by rewrite, and what it left alone."""

from collections.abc import Callable
from textwrap import shorten

from PySide6.QtCore import Signal

from onnxscope.engine.records.graph import shared_scope
from onnxscope.engine.records.steps import Declined, Rewrite, StepInfo
from onnxscope.engine.text.steps import describe_verification
from onnxscope.engine.text.wording import counted, listed
from onnxscope.views.panes.pane import Pane
from onnxscope.views.selection import Selection
from onnxscope.views.style.colours import OCHRE, RED
from onnxscope.views.style.theme import current_theme
from onnxscope.views.widgets.tables import Column, RecordTable

_Line = Rewrite | Declined


def _where(line: _Line) -> str:
    """The start that the names of a line's nodes share."""
    return "".join(f"{part}/" for part in shared_scope([tuple(name.split("/")[:-1]) for name in _nodes_of(line)]))


def _names(field: str, colour: Callable[[], str]) -> Column:
    def text(line: _Line, start: int, most: int) -> str:
        return listed([name[start:] for name in getattr(line, field)], most) if isinstance(line, Rewrite) else ""

    return Column(
        field.capitalize(),
        lambda line: text(line, len(_where(line)), 4),
        30,
        colour=lambda _: colour(),
        tip=lambda line: text(line, 0, 40),
    )


_COLUMNS = (
    Column(
        "In", lambda line: _ending(_where(line).strip("/"), 28), 25, colour=lambda _: current_theme().muted, tip=_where
    ),
    _names("removed", lambda: RED),
    _names("added", lambda: current_theme().accent),
    _names("changed", lambda: OCHRE),
    Column(
        "Reason",
        lambda line: (
            line.reason if isinstance(line, Rewrite) else f"Left {line.node[len(_where(line)) :]} alone: {line.reason}"
        ),
        colour=lambda line: None if isinstance(line, Rewrite) else current_theme().muted,
    ),
)


class DiffPane(Pane):
    line_chosen = Signal(object)  # a Rewrite or a Declined

    def __init__(self) -> None:
        super().__init__("Diff log", "Press Step to apply the next pass. What it changes, and why, is listed here.")
        self.table = RecordTable("Diff log", _COLUMNS)
        self.table.chosen.connect(self.line_chosen)
        self._step: StepInfo | None = None
        self.column.addWidget(self.table, 1)

    def show_step(self, step: StepInfo | None, *, of_files: bool = False) -> None:
        """None stands for the original."""
        if step is None or self._step is None or step.diff is not self._step.diff:
            self.table.show_records([*step.rewrites, *step.declined] if step else [])
            for number, column in enumerate(_COLUMNS[:-1]):
                self.table.setColumnHidden(number, not any(map(column.text, self.table.records[:200])))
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
        verdict = f" Verification {describe_verification(step.verification)}." if step.verification else ""
        nothing = "the same nodes and weights" if of_files else "nothing to change"
        self.show_summary(f"{step.name}: {changes if step.rewrites else nothing}{declined}.{verdict}{notes}")

    def select(self, selection: Selection | None) -> None:
        members = selection.members if selection and selection.role != "group" else frozenset()
        self.table.mark((lambda line: not members.isdisjoint(_nodes_of(line))) if members else None)


def _nodes_of(line: _Line) -> tuple[str, ...]:
    return (*line.added, *line.changed, *line.removed) if isinstance(line, Rewrite) else (line.node,)


def _ending(text: str, most: int) -> str:
    return text if len(text) <= most else f"…{text[1 - most :]}"
