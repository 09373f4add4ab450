"""The Passes pane: the steps so far with what they gained, and the passes still to come."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyqtgraph as pg
from PySide6.QtCore import QEvent, QItemSelectionModel, QPoint, Qt, Signal
from PySide6.QtGui import QColor, QKeyEvent, QMouseEvent, QPainter, QPaintEvent, QResizeEvent
from PySide6.QtWidgets import QApplication, QToolBar, QVBoxLayout, QWidget

from onnxscope.engine.records.steps import Gain, StepInfo
from onnxscope.engine.text.steps import describe_gain, describe_verification
from onnxscope.engine.text.wording import format_bytes, format_ms
from onnxscope.views.style.colours import GREEN, OCHRE, RED
from onnxscope.views.style.theme import current_theme
from onnxscope.views.widgets.layouts import stacked
from onnxscope.views.widgets.plots import new_plot, reset_plot
from onnxscope.views.widgets.tables import Column, RecordTable

_VERDICT_MARKS = {"passed": "✓", "failed": "✗", "unverified": "?", "inconclusive": "?"}
_VERDICT_COLOURS = {"passed": GREEN, "failed": RED, "unverified": OCHRE, "inconclusive": OCHRE}


@dataclass(frozen=True, eq=False)
class StepRow:
    """One row of the table: the original, an applied step, a pending pass or a pass that is switched off."""

    name: str
    summary: str
    number: int | None  # None for a pass that is switched off
    position: int | None = None  # of its entry in the pipeline; the original has none
    step: StepInfo | None = None  # None while pending
    latency_ms: float | None = None
    gain: Gain | None = None

    @property
    def is_original(self) -> bool:
        return self.number == 0

    @property
    def changed_something(self) -> bool:
        return self.step is not None and (self.is_original or bool(self.step.rewrites))


def _checked(row: StepRow) -> bool | None:
    return None if row.is_original else row.number is not None


def _name(row: StepRow) -> str:
    return row.name if row.number is None else f"{row.number}  {row.name}"


def _verdict_mark(row: StepRow) -> str:
    return _VERDICT_MARKS[row.step.verification.verdict] if row.step and row.step.verification else ""


def _verdict_colour(row: StepRow) -> str | None:
    return _VERDICT_COLOURS[row.step.verification.verdict] if row.step and row.step.verification else None


def _verdict_tooltip(row: StepRow) -> str:
    return describe_verification(row.step.verification) if row.step and row.step.verification else ""


def _faded(row: StepRow) -> str | None:
    return None if row.changed_something else current_theme().muted


def _nodes(row: StepRow) -> str:
    if row.step is None:
        return "" if row.number is None else "pending"
    return f"{row.step.nodes_after:,}"


def _change(row: StepRow) -> str:
    change = row.step.nodes_after - row.step.nodes_before if row.step else 0
    return f"{change:+,}".replace("-", "−") if change else ""


def _latency(row: StepRow) -> str:
    if gain := row.gain:
        change = f"{gain.after.latency_ms / gain.before.latency_ms - 1:+.0%}".replace("-", "−")
        return change if gain.beyond_noise else "noise"
    return "" if row.latency_ms is None else format_ms(row.latency_ms)


def _latency_colour(row: StepRow) -> str | None:
    if row.gain is None:
        return None
    if not row.gain.beyond_noise:
        return current_theme().muted
    return GREEN if row.gain.after.latency_ms < row.gain.before.latency_ms else RED


def _gain_tooltip(row: StepRow) -> str:
    gain = row.gain
    if gain is None:
        return ""
    latencies = f"{format_ms(gain.before.latency_ms)} → {format_ms(gain.after.latency_ms)}"
    return (
        f"Latency {latencies} ({describe_gain(gain)})\n"
        f"Dispatches {gain.before.dispatches:,} → {gain.after.dispatches:,}\n"
        f"Peak memory {format_bytes(gain.before.peak_bytes)} → {format_bytes(gain.after.peak_bytes)}\n"
        f"{gain.runs} interleaved runs of each, with {gain.device}"
    )


_COLUMNS = (
    Column("", lambda _: "", width=2, checked=_checked),
    Column("Step", _name, colour=_faded, tooltip=lambda row: f"{row.name}: {row.summary}"),
    Column("Nodes", _nodes, width=8, align_right=True, colour=_faded),
    Column("", _change, width=4, align_right=True, colour=lambda _: current_theme().muted),
    Column("", _verdict_mark, width=1, colour=_verdict_colour, tooltip=_verdict_tooltip),
    Column("Latency", _latency, width=7, align_right=True, colour=_latency_colour, tooltip=_gain_tooltip),
)
_CHECK_COLUMN = 0
_NAME_COLUMN = 1


def _is_same_row(old: StepRow, new: StepRow) -> bool:
    return (
        old.name == new.name
        and old.position == new.position
        and old.number == new.number
        and old.step is new.step
        and old.latency_ms == new.latency_ms
        and old.gain == new.gain
    )


class PassTable(RecordTable):
    """The table of steps, whose passes can be ticked and dragged into order.

    The highlight is the current step. The keys move a cursor of their own, since going to a step can take long.
    """

    step_chosen = Signal(int)
    toggled = Signal(int)  # these three give positions in the pipeline
    moved = Signal(int, int)  # a pass, to the place of another
    options_requested = Signal(int)

    def __init__(self) -> None:
        super().__init__("Passes", _COLUMNS)
        self.setSelectionMode(RecordTable.SelectionMode.NoSelection)
        self.setTextElideMode(Qt.TextElideMode.ElideRight)
        self.setToolTip("Tick passes, drag them into order, and right-click for their options")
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
            if cursor and row.position == cursor_position:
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

    def mousePressEvent(self, event: QMouseEvent) -> None:
        point = event.position().toPoint()
        self._pressed_at = point if self.indexAt(point).isValid() else None
        self.selectionModel().setCurrentIndex(self.indexAt(point), QItemSelectionModel.SelectionFlag.NoUpdate)

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self.mousePressEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        point = event.position().toPoint()
        row = self._row_at_cursor()
        if self._pressed_at is None or row is None or row.is_original:
            return
        distance = (point - self._pressed_at).manhattanLength()
        if self._drop_row is None and distance <= QApplication.startDragDistance():
            return
        under = self.rowAt(max(point.y(), 0))
        # Nothing goes above the original, and below the last row means last.
        self._drop_row = len(self.records) - 1 if under < 0 else max(under, 1)
        self.scrollTo(self.model().index(self._drop_row, _NAME_COLUMN))
        self.viewport().update()

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        point = self._pressed_at
        target = self._drop_row
        row = self._row_at_cursor()
        self._pressed_at = self._drop_row = None
        self.viewport().update()
        if point is None or row is None:
            return
        if target is not None:
            self._move(row, self.records[target])
        elif not row.is_original and event.button() == Qt.MouseButton.RightButton:
            self.options_requested.emit(row.position)
        elif not row.is_original and self.columnAt(point.x()) == _CHECK_COLUMN:
            self.toggled.emit(row.position)
        else:
            self._go(row)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        key = Qt.Key(event.key())
        row = self._row_at_cursor()
        position = self.currentIndex().row()
        if row and key in (Qt.Key.Key_Up, Qt.Key.Key_Down) and event.modifiers() & Qt.KeyboardModifier.ShiftModifier:
            other = position + 1 if key == Qt.Key.Key_Down else position - 1
            if not row.is_original and 0 < other < len(self.records):
                self._move(row, self.records[other])
        elif row and key == Qt.Key.Key_Space and not row.is_original:
            self.toggled.emit(row.position)
        elif row and key in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            self._go(row)
        else:
            super().keyPressEvent(event)

    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        with QPainter(self.viewport()) as painter:
            # The style's own outline of an empty box is lost in the dark theme.
            painter.setPen(current_theme().wire)
            for position, row in enumerate(self.records):
                if row.number is None:
                    top = self.rowViewportPosition(position) + (self.rowHeight(position) - 14) // 2
                    painter.drawRect(3, top, 13, 13)
            if self._drop_row is not None:
                y = self.rowViewportPosition(self._drop_row)
                if self._drop_row > self.currentIndex().row():
                    y += self.rowHeight(self._drop_row)
                painter.fillRect(0, y - 1, self.width(), 2, QColor(current_theme().text))


class PassesPane(QWidget):
    """The table of steps under its toolbar, with a plot of their latencies once two have been measured."""

    def __init__(self) -> None:
        super().__init__()
        self.table = PassTable()
        self.bar = QToolBar()
        self.plot = new_plot("Latency by step")
        self.plot.setMouseEnabled(x=False, y=False)
        self.plot.setFixedHeight(116)
        self.plot.hide()
        self.curve = pg.PlotDataItem()
        self.hide_unchanged = False
        self._points: list[tuple[int, float]] = []
        stacked(QVBoxLayout(self), self.bar, self.table, self.plot, stretch=self.table)

    def show_steps(self, rows: Sequence[StepRow], current: int) -> None:
        def matters(row: StepRow) -> bool:
            return row.number == current or row.changed_something or (row.step is None and row.number is not None)

        shown = [row for row in rows if matters(row)] if self.hide_unchanged else rows
        self.table.show_steps(shown, current)
        points = [(row.number, row.latency_ms) for row in rows if row.number is not None and row.latency_ms is not None]
        if points != self._points:
            self._points = points
            self._draw()

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.PaletteChange:
            self._draw()
        super().changeEvent(event)

    def _draw(self) -> None:
        self.plot.setVisible(len(self._points) > 1)
        if self._points:
            latencies = [latency for _, latency in self._points]
            accent = current_theme().accent
            reset_plot(self.plot, "", "Latency (ms)")
            pen = pg.mkPen(accent, width=2)
            self.curve = self.plot.plot(
                latencies, pen=pen, symbol="o", symbolSize=6, symbolBrush=accent, symbolPen=None, antialias=True
            )
            ticks = [(position, str(number)) for position, (number, _) in enumerate(self._points)]
            self.plot.getAxis("bottom").setTicks([ticks])
            self.plot.setRange(xRange=(-0.5, len(latencies) - 0.5), yRange=(0, max(latencies) * 1.15), padding=0)
