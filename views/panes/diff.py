"""The Diff log pane: what a pass did, rewrite by rewrite, and the rewrites that it skipped."""

from collections.abc import Callable, Sequence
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
_MAX_SCOPE_LENGTH = 28
_ROWS_SAMPLED = 200


def _shared_prefix(line: _Line) -> str:
    """Returns the module path that the names of a line's nodes start with."""
    scopes = [tuple(name.split("/")[:-1]) for name in _nodes_of(line)]
    return "".join(f"{part}/" for part in shared_scope(scopes))


def _scope_text(line: _Line) -> str:
    scope = _shared_prefix(line).strip("/")
    if len(scope) <= _MAX_SCOPE_LENGTH:
        return scope
    return f"…{scope[1 - _MAX_SCOPE_LENGTH :]}"


def _reason_text(line: _Line) -> str:
    if isinstance(line, Rewrite):
        return line.reason
    return f"Skipped {line.node.removeprefix(_shared_prefix(line))}: {line.reason}"


def _reason_colour(line: _Line) -> str | None:
    return None if isinstance(line, Rewrite) else current_theme().muted


def _nodes_column(title: str, nodes: Callable[[Rewrite], Sequence[str]], colour: Callable[[], str]) -> Column:
    """Returns a column that lists some of each rewrite's nodes. `colour` is called late, to follow the theme."""

    def text(line: _Line) -> str:
        if not isinstance(line, Rewrite):
            return ""
        prefix = _shared_prefix(line)
        return listed([name.removeprefix(prefix) for name in nodes(line)], 4)

    def tooltip(line: _Line) -> str:
        return listed(list(nodes(line)), 40) if isinstance(line, Rewrite) else ""

    return Column(title, text, width=30, colour=lambda _: colour(), tooltip=tooltip)


_HIDDEN_WHEN_EMPTY = (
    Column("In", _scope_text, width=25, colour=lambda _: current_theme().muted, tooltip=_shared_prefix),
    _nodes_column("Removed", lambda rewrite: rewrite.removed, lambda: RED),
    _nodes_column("Added", lambda rewrite: rewrite.added, lambda: current_theme().accent),
    _nodes_column("Changed", lambda rewrite: rewrite.changed, lambda: OCHRE),
)
_COLUMNS = (*_HIDDEN_WHEN_EMPTY, Column("Reason", _reason_text, colour=_reason_colour))


class DiffPane(Pane):
    """Lists a step's rewrites and skipped rewrites, each with its reason."""

    line_chosen = Signal(object)  # a Rewrite or a Declined

    def __init__(self) -> None:
        super().__init__("Diff log", "Press Step to apply the next pass. What it changes, and why, is listed here.")
        self.table = RecordTable("Diff log", _COLUMNS)
        self.table.chosen.connect(self.line_chosen)
        self._step: StepInfo | None = None
        self.column.addWidget(self.table, 1)

    def show_step(self, step: StepInfo | None, *, of_files: bool = False) -> None:
        """Shows a step, or for None the original. With `of_files`, the step is the difference between two files."""
        if step is None or self._step is None or step.diff is not self._step.diff:
            self.table.show_records([*step.rewrites, *step.declined] if step else [])
            sample = self.table.records[:_ROWS_SAMPLED]
            for number, column in enumerate(_HIDDEN_WHEN_EMPTY):
                self.table.setColumnHidden(number, not any(map(column.text, sample)))
        self._step = step
        self.show_summary(None if step is None else _summary(step, of_files))

    def select(self, selection: Selection | None) -> None:
        if selection is None or selection.role == "group":
            self.table.mark(None)
        else:
            self.table.mark(lambda line: not selection.members.isdisjoint(_nodes_of(line)))


def _nodes_of(line: _Line) -> tuple[str, ...]:
    return (*line.added, *line.changed, *line.removed) if isinstance(line, Rewrite) else (line.node,)


def _summary(step: StepInfo, of_files: bool) -> str:
    diff = step.diff
    if step.rewrites:
        changes = (
            f"{counted(len(diff.removed), 'node')} removed, {len(diff.added):,} added, {len(diff.changed):,} changed"
        )
    elif of_files:
        changes = "the same nodes and weights"
    else:
        changes = "nothing to change"
    if step.declined:
        changes += f", {len(step.declined):,} skipped"
    sentences = [f"{step.name}: {changes}."]
    if step.verification:
        sentences.append(f"Verification {describe_verification(step.verification)}.")
    sentences += [shorten(note, 110, placeholder=" …") for note in step.notes]
    return " ".join(sentences)
