"""The table of steps: those so far with what they gained, and the passes still to come."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from PySide6.QtCore import QItemSelectionModel, QPoint, QRect, Qt, Signal
from PySide6.QtGui import QColor, QContextMenuEvent, QKeyEvent, QMouseEvent, QPainter, QPaintEvent, QResizeEvent
from PySide6.QtWidgets import QApplication

from onnxscope.engine.records.steps import Gain, StepInfo
from onnxscope.engine.text.steps import describe_gain_in_full, describe_verification, format_ratio
from onnxscope.engine.text.tables import as_markdown, as_tsv
from onnxscope.engine.text.wording import counted, format_ms
from onnxscope.views.style.colours import GREEN, OCHRE, RED
from onnxscope.views.style.theme import current_theme
from onnxscope.views.widgets.copying import new_menu
from onnxscope.views.widgets.tables import Column, RecordTable

_MAX_REASONS = 4
_VERDICT_MARKS = {"passed": "✓", "failed": "✗", "unverified": "?", "inconclusive": "?", "changed": "≠"}
_VERDICT_COLOURS = {"passed": GREEN, "failed": RED, "unverified": OCHRE, "inconclusive": OCHRE, "changed": OCHRE}


@dataclass(frozen=True, eq=False)
class StepRow:
    """One row of the table: the original, a pass that is applied, pending or switched off, or the divider."""

    name: str
    summary: str
    number: int | None  # None for a pass that is switched off
    position: int | None = None  # of its entry in the pipeline; the original has none
    step: StepInfo | None = None  # None while pending
    latency_ms: float | None = None  # in the chain of gains, where there are any
    profiled_ms: float | None = None  # the median of its profile, which the other panes show
    gain: Gain | None = None
    is_edit: bool = False
    subject: str = ""  # what an edit is about

    @property
    def is_original(self) -> bool:
        return self.number == 0

    @property
    def is_pass(self) -> bool:
        return self.position is not None

    @property
    def is_divider(self) -> bool:
        """Whether this is the line where exports end. Its name is its caption."""
        return self.number is None and not self.is_pass

    @property
    def changed_something(self) -> bool:
        return self.step is not None and (self.is_original or bool(self.step.rewrites))


def _checked(row: StepRow) -> bool | None:
    return row.number is not None if row.is_pass else None


def _name(row: StepRow) -> str:
    name = f"{row.name}  {row.subject}" if row.subject else row.name
    return name if row.number is None else f"{row.number}  {name}"


def _verdict_mark(row: StepRow) -> str:
    return _VERDICT_MARKS[row.step.verification.verdict] if row.step and row.step.verification else ""


def _verdict_colour(row: StepRow) -> str | None:
    return _VERDICT_COLOURS[row.step.verification.verdict] if row.step and row.step.verification else None


def _verdict_tooltip(row: StepRow) -> str:
    return describe_verification(row.step.verification) if row.step and row.step.verification else ""


def _faded(row: StepRow) -> str | None:
    return None if row.changed_something or _skipped(row) else current_theme().muted


def _skipped(row: StepRow) -> str:
    return f"{len(row.step.declined):,}" if row.step and row.step.declined else ""


def _skipped_tooltip(row: StepRow) -> str:
    if row.step is None or not row.step.declined:
        return ""
    reasons = Counter(each.reason for each in row.step.declined).most_common(_MAX_REASONS)
    lines = [f"{count:,} × {reason}" for reason, count in reasons]
    return "\n".join([f"{counted(len(row.step.declined), 'skipped rewrite')}, which Changes lists:", *lines])


def _nodes(row: StepRow) -> str:
    if row.step is None:
        return "" if row.number is None else "pending"
    return f"{row.step.nodes_after:,}"


def _change(row: StepRow) -> str:
    change = row.step.nodes_after - row.step.nodes_before if row.step else 0
    return f"{change:+,} in this step".replace("-", "−") if change else ""


def _latency(row: StepRow) -> str:
    if gain := row.gain:
        return format_ratio(gain.ratio) if gain.beyond_noise else "noise"
    if row.profiled_ms is not None:
        return format_ms(row.profiled_ms)
    return "" if row.latency_ms is None else f"≈{format_ms(row.latency_ms)}"


def _latency_colour(row: StepRow) -> str | None:
    if row.gain is None:
        return None
    if not row.gain.beyond_noise:
        return current_theme().muted
    return GREEN if row.gain.after.latency_ms < row.gain.before.latency_ms else RED


def _latency_tooltip(row: StepRow) -> str:
    lines = []
    if row.gain:
        lines.append(describe_gain_in_full(row.gain))
    elif row.latency_ms is not None and row.latency_ms != row.profiled_ms:
        lines.append(f"{format_ms(row.latency_ms)} in the interleaved runs that measured the next step's gain")
    if row.profiled_ms is not None:
        lines.append(f"{format_ms(row.profiled_ms)} in its profile, for which it ran alone")
    return "\n".join(lines)


_COLUMNS = (
    Column("", lambda _: "", width=2, checked=_checked),
    Column("Step", _name, colour=_faded, tooltip=lambda row: f"{row.name}: {row.summary}"),
    Column("Nodes", _nodes, width=8, align_right=True, colour=_faded, tooltip=_change),
    Column("Skips", _skipped, width=4, align_right=True, colour=lambda _: OCHRE, tooltip=_skipped_tooltip),
    Column("", _verdict_mark, width=1, colour=_verdict_colour, tooltip=_verdict_tooltip),
    Column("Latency", _latency, width=7, align_right=True, colour=_latency_colour, tooltip=_latency_tooltip),
)
_CHECK_COLUMN = 0
_NAME_COLUMN = 1


def _is_same_row(old: StepRow, new: StepRow) -> bool:
    return (
        old.name == new.name
        and old.summary == new.summary
        and old.position == new.position
        and old.number == new.number
        and old.step is new.step
        and old.latency_ms == new.latency_ms
        and old.profiled_ms == new.profiled_ms
        and old.gain == new.gain
    )


class PassTable(RecordTable):
    """The table of steps, whose passes can be ticked and dragged into order.

    The highlight is the current step. The keys move a cursor of their own, since going to a step can take long.
    """

    step_chosen = Signal(int)
    toggled = Signal(int)  # these five give positions in the pipeline
    moved = Signal(int, int)  # a pass, to the place of another
    options_requested = Signal(int)
    comparison_requested = Signal(int)
    removal_requested = Signal(int)  # of an edit

    def __init__(self) -> None:
        super().__init__("Passes", _COLUMNS)
        self.setSelectionMode(RecordTable.SelectionMode.NoSelection)
        self.setTextElideMode(Qt.TextElideMode.ElideRight)
        self.setToolTip("Tick passes, drag them into order, and right-click to set options or compare with and without")
        self.can_act = False  # whether the menu's commands are enabled
        self._pressed_at: QPoint | None = None
        self._drop_row: int | None = None
        self._moved_to: int | None = None  # where the cursor follows a pass that is being moved

    def show_steps(self, rows: Sequence[StepRow], current: int) -> None:
        """Shows the rows and highlights step `current`, keeping the cursor and the scroll position."""
        cursor = self._row_at_cursor()
        cursor_position = self._moved_to
        if cursor and cursor_position is None:
            cursor_position = cursor.position
        self._moved_to = None
        scrolled = self.verticalScrollBar().value()
        was_current = [self.records[index.row()].number for index in self.selectionModel().selectedRows()]
        has_other_rows = len(rows) != len(self.records)
        self.update_records(rows, _is_same_row)
        self._fit_columns(rows)
        self.verticalScrollBar().setValue(scrolled)
        flag = QItemSelectionModel.SelectionFlag
        for position, row in enumerate(rows):
            index = self.model().index(position, _NAME_COLUMN)
            if cursor and not row.is_divider and row.position == cursor_position:
                self.selectionModel().setCurrentIndex(index, flag.NoUpdate)
            if row.number == current and not self.selectionModel().isRowSelected(position):
                self._marking = True
                self.selectionModel().select(index, flag.ClearAndSelect | flag.Rows)
                self._marking = False
        if has_other_rows or was_current != [current]:
            self._reveal_current()

    def _fit_columns(self, rows: Sequence[StepRow]) -> None:
        """Fits the columns after the name to their contents, and hides the empty ones."""
        for number in range(_NAME_COLUMN + 1, len(_COLUMNS)):
            column = _COLUMNS[number]
            texts = [column.text(row) for row in rows]
            widest = max(self.fontMetrics().horizontalAdvance(text) for text in (column.title, *texts))
            self.setColumnHidden(number, not any(texts))
            self.setColumnWidth(number, widest + 10)

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._reveal_current()

    def _reveal_current(self) -> None:
        for index in self.selectionModel().selectedRows(_NAME_COLUMN):
            self.scrollTo(index)

    def _row_at_cursor(self) -> StepRow | None:
        return self.records[self.currentIndex().row()] if self.currentIndex().isValid() else None

    def _go(self, row: StepRow) -> None:
        if row.number is not None:
            self.step_chosen.emit(row.number)

    def _move(self, row: StepRow, onto: StepRow) -> None:
        self._moved_to = onto.position
        self.moved.emit(row.position, onto.position)

    def _move_by(self, row: StepRow, offset: int) -> None:
        passes = [each for each in self.records if each.is_pass]
        if row.is_pass and 0 <= passes.index(row) + offset < len(passes):
            self._move(row, passes[passes.index(row) + offset])

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        row = self._row_at_cursor()
        if row is None or not row.is_pass:
            return
        menu = new_menu(self)
        menu.addAction("&Options…", lambda: self.options_requested.emit(row.position))
        menu.addAction("Compare &With and Without", lambda: self.comparison_requested.emit(row.position))
        if row.is_edit:
            menu.addAction("&Remove This Edit\tDel", lambda: self.removal_requested.emit(row.position))
        for action in menu.actions():
            action.setEnabled(self.can_act)
        menu.addSeparator()
        menu.addAction("&Copy All Steps", lambda: self._copy_steps(as_tsv))
        menu.addAction("Copy All Steps as &Markdown", lambda: self._copy_steps(as_markdown))
        menu.popup(event.globalPos())

    def _copy_steps(self, format_rows: Callable[[Sequence[str], Iterable[Sequence[str]]], str]) -> None:
        """Copies every applied step, since the highlight is the current step and no selection of rows."""
        columns = _COLUMNS[_NAME_COLUMN:]
        rows = [[column.text(row) for column in columns] for row in self.records if row.step or row.is_divider]
        QApplication.clipboard().setText(format_rows([column.title for column in columns], rows))

    def mousePressEvent(self, event: QMouseEvent) -> None:
        point = event.position().toPoint()
        self._pressed_at = point if self.indexAt(point).isValid() else None
        self.selectionModel().setCurrentIndex(self.indexAt(point), QItemSelectionModel.SelectionFlag.NoUpdate)

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self.mousePressEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        point = event.position().toPoint()
        row = self._row_at_cursor()
        if self._pressed_at is None or row is None or not row.is_pass:
            return
        distance = (point - self._pressed_at).manhattanLength()
        if self._drop_row is None and distance <= QApplication.startDragDistance():
            return
        under = self.rowAt(max(point.y(), 0))
        # Nothing goes above the original, and below the last row means last.
        self._drop_row = len(self.records) - 1 if under < 0 else max(under, 1)
        if self.records[self._drop_row].is_divider:
            self._drop_row += 1 if self._drop_row < self.currentIndex().row() else -1
        self.scrollTo(self.model().index(self._drop_row, _NAME_COLUMN))
        self.viewport().update()

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        point = self._pressed_at
        target = self._drop_row
        row = self._row_at_cursor()
        self._pressed_at = self._drop_row = None
        self.viewport().update()
        if point is None or row is None or event.button() != Qt.MouseButton.LeftButton:
            return
        if target is not None:
            self._move(row, self.records[target])
        elif row.is_pass and self.columnAt(point.x()) == _CHECK_COLUMN:
            self.toggled.emit(row.position)
        else:
            self._go(row)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        key = Qt.Key(event.key())
        row = self._row_at_cursor()
        if row and key in (Qt.Key.Key_Up, Qt.Key.Key_Down) and event.modifiers() & Qt.KeyboardModifier.ShiftModifier:
            self._move_by(row, 1 if key == Qt.Key.Key_Down else -1)
        elif row and key == Qt.Key.Key_Space and row.is_pass:
            self.toggled.emit(row.position)
        elif row and key == Qt.Key.Key_Delete and row.is_edit:
            self.removal_requested.emit(row.position)
        elif row and key in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            self._go(row)
        else:
            super().keyPressEvent(event)

    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        with QPainter(self.viewport()) as painter:
            for position, row in enumerate(self.records):
                if row.is_divider:
                    self._paint_divider(painter, position)
                elif row.number is None:
                    # The style's own outline of an empty box is lost in the dark theme.
                    painter.setPen(current_theme().wire)
                    top = self.rowViewportPosition(position) + (self.rowHeight(position) - 14) // 2
                    painter.drawRect(3, top, 13, 13)
            if self._drop_row is not None:
                y = self.rowViewportPosition(self._drop_row)
                if self._drop_row > self.currentIndex().row():
                    y += self.rowHeight(self._drop_row)
                painter.fillRect(0, y - 1, self.width(), 2, QColor(current_theme().text))

    def _paint_divider(self, painter: QPainter, position: int) -> None:
        area = QRect(0, self.rowViewportPosition(position), self.viewport().width(), self.rowHeight(position))
        painter.fillRect(area, self.palette().base())
        painter.setPen(QColor(current_theme().accent))
        caption = self.records[position].name
        painter.drawText(area, Qt.AlignmentFlag.AlignCenter, caption)
        length = (area.width() - self.fontMetrics().horizontalAdvance(caption)) // 2 - 8
        middle = area.center().y()
        painter.drawLine(0, middle, length, middle)
        painter.drawLine(area.width() - length, middle, area.width(), middle)
