"""The Changes pane: what a pass did, rewrite by rewrite, and the rewrites that it skipped."""

from collections.abc import Callable, Sequence
from itertools import islice
from textwrap import shorten

from PySide6.QtCore import QModelIndex, Signal
from PySide6.QtWidgets import QCheckBox, QHBoxLayout, QLineEdit, QPushButton

from onnxscope.engine.records.graph import shared_scope
from onnxscope.engine.records.steps import Declined, NewerOpset, Rewrite, StepInfo
from onnxscope.engine.text.steps import describe_verification
from onnxscope.engine.text.wording import counted, listed
from onnxscope.views.panes.change_log import (
    GroupKey,
    Line,
    ReasonGroup,
    Row,
    by_reason,
    key_of,
    matching,
    nodes_of,
    rows_of,
)
from onnxscope.views.panes.pane import Pane
from onnxscope.views.selection import Selection
from onnxscope.views.style.colours import OCHRE, RED
from onnxscope.views.style.theme import current_theme
from onnxscope.views.widgets.layouts import stacked
from onnxscope.views.widgets.tables import Column, RecordTable

_MAX_LINES_UNFOLDED = 12  # A longer log starts with its groups folded.


def _shared_prefix(line: Row) -> str:
    """Returns the module path that the names of a line's nodes start with."""
    if isinstance(line, ReasonGroup):
        return ""
    scopes = [tuple(name.split("/")[:-1]) for name in nodes_of(line)]
    return "".join(f"{part}/" for part in shared_scope(scopes))


def _scope_text(row: Row) -> str:
    return _shared_prefix(row).strip("/")


def _nodes_column(title: str, nodes: Callable[[Rewrite], Sequence[str]], colour: Callable[[], str]) -> Column:
    """Returns a column that lists some of each rewrite's nodes. `colour` is called late, to follow the theme."""

    def text(line: Row) -> str:
        if not isinstance(line, Rewrite):
            return ""
        prefix = _shared_prefix(line)
        return listed([name.removeprefix(prefix) for name in nodes(line)], 4)

    def tooltip(line: Row) -> str:
        return listed(list(nodes(line)), 40) if isinstance(line, Rewrite) else ""

    return Column(title, text, colour=lambda _: colour(), tooltip=tooltip)


def _count_text(row: Row) -> str:
    if not isinstance(row, ReasonGroup):
        return ""
    return f"{'▾' if row.is_open else '▸'} {len(row.lines):,} ×"


def _skipped_text(row: Row) -> str:
    return row.node.removeprefix(_shared_prefix(row)) if isinstance(row, Declined) else ""


def _is_skipped(row: Row) -> bool:
    return isinstance(row.lines[0] if isinstance(row, ReasonGroup) else row, Declined)


# Each is hidden while no line has anything for it.
_NODE_COLUMNS = (
    Column("In", _scope_text, colour=lambda _: current_theme().muted, tooltip=_shared_prefix, elide_left=True),
    _nodes_column("Removed", lambda rewrite: rewrite.removed, lambda: RED),
    _nodes_column("Added", lambda rewrite: rewrite.added, lambda: current_theme().accent),
    _nodes_column("Changed", lambda rewrite: rewrite.changed, lambda: OCHRE),
    Column("Skipped", _skipped_text),
)


def _needed_columns(lines: Sequence[Line]) -> tuple[bool, ...]:
    """Which of the node columns some line fills. It looks at every line, so it avoids making their texts."""
    rewrites = [line for line in lines if isinstance(line, Rewrite)]
    return (
        any(_shared_prefix(line) for line in lines if all("/" in name for name in nodes_of(line))),
        any(rewrite.removed for rewrite in rewrites),
        any(rewrite.added for rewrite in rewrites),
        any(rewrite.changed for rewrite in rewrites),
        len(rewrites) < len(lines),
    )


_COUNT_COLUMN = 0
_REASON_COLUMN = 1
_MAX_REASONS_MEASURED = 100


class DiffPane(Pane):
    """Lists a step's rewrites and skipped rewrites by reason, and offers the remedy for a skipped one."""

    line_chosen = Signal(object)  # a Rewrite or a Declined
    nodes_chosen = Signal(object)  # the Selection of a group's nodes
    remedy_chosen = Signal(object)  # a NewerOpset

    def __init__(self) -> None:
        super().__init__("Changes", "Press Apply Next to apply a pass. What it changes, and why, is listed here.")
        self._step: StepInfo | None = None
        self._groups: dict[GroupKey, list[Line]] = {}
        self._opened: set[GroupKey] = set()
        self._remedy: NewerOpset | None = None
        self.filter = QLineEdit(placeholderText="Filter by reason or node", clearButtonEnabled=True)
        self.filter.setAccessibleName("Filter the changes")
        self.only_skipped = QCheckBox("Only skipped rewrites")
        self.remedy = QPushButton()
        count = Column("", _count_text, width=8, tooltip=lambda _: "")
        reason = Column("Reason", self._reason_text, width=40, colour=lambda row: OCHRE if _is_skipped(row) else None)
        self.table = RecordTable("Changes", (count, reason, *_NODE_COLUMNS))
        controls = stacked(QHBoxLayout(), self.filter, self.only_skipped, self.remedy, stretch=self.filter, spacing=8)
        self.column.addLayout(controls)
        self.column.addWidget(self.table, 1)

        self.filter.textChanged.connect(self._list)
        self.only_skipped.toggled.connect(self._list)
        self.remedy.clicked.connect(lambda: self.remedy_chosen.emit(self._remedy))
        self.table.chosen.connect(self._choose)
        self.table.clicked.connect(self._toggle_from_arrow)
        self.table.doubleClicked.connect(self._toggle_from_rest)
        self.table.entered_by_key.connect(self._toggle)

    def show_step(self, step: StepInfo | None, *, of_files: bool = False) -> None:
        """Shows a step, or for None the original. With `of_files`, the step is the difference between two files."""
        is_new = step is None or self._step is None or step.diff is not self._step.diff
        self._step = step
        if is_new:
            self._list()
            self._offer_remedy(step.declined if step else ())
        self.show_summary(None if step is None else _summary(step, of_files))

    def select(self, selection: Selection | None) -> None:
        if selection is None or selection.role == "group":
            self.table.mark(None)
            return
        selected = [self.table.records[index.row()] for index in self.table.selectionModel().selectedRows()]

        def has_selected_node(row: Row) -> bool:
            if isinstance(row, ReasonGroup) and row.is_open and row not in selected:
                return False  # One of its lines says more.
            return not selection.members.isdisjoint(nodes_of(row))

        self.table.mark(has_selected_node)

    def _list(self) -> None:
        lines: Sequence[Line] = ()
        if step := self._step:
            lines = step.declined if self.only_skipped.isChecked() else (*step.declined, *step.rewrites)
        lines = matching(lines, self.filter.text())
        self._groups = by_reason(lines)
        self._opened = set(self._groups) if len(lines) <= _MAX_LINES_UNFOLDED else set()
        self._show_rows()

    def _show_rows(self) -> None:
        rows = rows_of(self._groups, self._opened)
        lines = [row for row in rows if not isinstance(row, ReasonGroup)]
        self.table.show_records(rows)
        self.table.setColumnHidden(_COUNT_COLUMN, len(lines) == len(rows))
        # The reason gets the room that it needs, up to half, and the columns of nodes share the rest.
        reasons = (reason for _, reason in islice(self._groups, _MAX_REASONS_MEASURED))
        widest = max((self.fontMetrics().horizontalAdvance(f"Skipped: {reason}") for reason in reasons), default=0)
        self.table.setColumnWidth(_REASON_COLUMN, min(widest + 16, self.window().width() // 2))
        self.table.horizontalHeader().setStretchLastSection(not lines)
        first = self.table.model().columnCount() - len(_NODE_COLUMNS)
        for number, is_needed in enumerate(_needed_columns(lines), first):
            self.table.setColumnHidden(number, not is_needed)

    def _reason_text(self, row: Row) -> str:
        if not isinstance(row, ReasonGroup) and len(self._groups.get(key_of(row), ())) > 1:
            return ""  # Its heading has it.
        return f"Skipped: {row.reason}" if _is_skipped(row) else row.reason

    def _offer_remedy(self, skipped: Sequence[Declined]) -> None:
        remedies = [each.remedy for each in skipped if each.remedy]
        self._remedy = max(remedies, key=lambda remedy: remedy.version, default=None)
        self.remedy.setVisible(self._remedy is not None)
        if self._remedy is not None:
            self.remedy.setText(f"Convert to Opset {self._remedy.version} and Apply Again")
            self.remedy.setToolTip(f"Puts set-opset first, for {counted(len(remedies), 'skipped rewrite')}")

    def _choose(self, row: Row) -> None:
        if isinstance(row, ReasonGroup):
            self.nodes_chosen.emit(Selection.of_nodes(nodes_of(row)))
        else:
            self.line_chosen.emit(row)

    def _toggle_from_arrow(self, index: QModelIndex) -> None:
        if index.column() == _COUNT_COLUMN:
            self._toggle(index)

    def _toggle_from_rest(self, index: QModelIndex) -> None:
        if index.column() != _COUNT_COLUMN:
            self._toggle(index)

    def _toggle(self, index: QModelIndex) -> None:
        group = self.table.records[index.row()]
        if isinstance(group, ReasonGroup):
            scrolled = self.table.verticalScrollBar().value()
            self._opened ^= {group.key}
            self._show_rows()
            self.table.verticalScrollBar().setValue(scrolled)
            self.table.mark(lambda row: isinstance(row, ReasonGroup) and row.key == group.key)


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
