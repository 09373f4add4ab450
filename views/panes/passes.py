"""The pipeline: the steps so far with what they gained, and the passes still to come."""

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

_MARKS = {"passed": ("✓", GREEN), "failed": ("✗", RED), "unverified": ("?", OCHRE), "inconclusive": ("?", OCHRE)}


@dataclass(frozen=True, eq=False)
class StepRow:
    name: str
    summary: str
    number: int | None  # None for a pass that is switched off
    step: StepInfo | None = None  # None while pending
    latency_ms: float | None = None
    gain: Gain | None = None

    @property
    def changed_something(self) -> bool:
        return self.step is not None and bool(self.step.rewrites or not self.number)


def _mark(row: StepRow) -> tuple[str, str | None]:
    return _MARKS[row.step.verification.verdict] if row.step and row.step.verification else ("", None)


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
    if row.gain is None or not row.gain.beyond_noise:
        return current_theme().muted if row.gain else None
    return GREEN if row.gain.after.latency_ms < row.gain.before.latency_ms else RED


def _gain_in_full(row: StepRow) -> str:
    if (gain := row.gain) is None:
        return ""
    latencies = f"{format_ms(gain.before.latency_ms)} → {format_ms(gain.after.latency_ms)}"
    return (
        f"Latency {latencies} ({describe_gain(gain)})\n"
        f"Dispatches {gain.before.dispatches:,} → {gain.after.dispatches:,}\n"
        f"Peak memory {format_bytes(gain.before.peak_bytes)} → {format_bytes(gain.after.peak_bytes)}\n"
        f"{gain.runs} runs of each in turns, with {gain.device}"
    )


_COLUMNS = (
    Column("", lambda _: "", 2, ticked=lambda row: None if row.number == 0 else row.number is not None),
    Column(
        "Step",
        lambda row: row.name if row.number is None else f"{row.number}  {row.name}",
        colour=_faded,
        tip=lambda row: f"{row.name}: {row.summary}",
    ),
    Column("Nodes", _nodes, 8, lambda _: 0, _faded),
    Column("", _change, 4, lambda _: 0, lambda _: current_theme().muted),
    Column(
        "",
        lambda row: _mark(row)[0],
        1,
        colour=lambda row: _mark(row)[1],
        tip=lambda row: describe_verification(row.step.verification) if row.step and row.step.verification else "",
    ),
    Column("Latency", _latency, 7, lambda _: 0, _latency_colour, _gain_in_full),
)


def _look_alike(a: StepRow, b: StepRow) -> bool:
    return (a.name, a.number, a.latency_ms, a.gain) == (b.name, b.number, b.latency_ms, b.gain) and a.step is b.step


class PassTable(RecordTable):
    """The highlight is the current step. The keys move a cursor of their own, since going to a step can take long."""

    step_chosen = Signal(int)
    toggled = Signal(str)
    moved = Signal(str, str)  # a pass, to the place of another
    options_requested = Signal(str)

    def __init__(self) -> None:
        super().__init__("Passes", _COLUMNS)
        self.setSelectionMode(RecordTable.SelectionMode.NoSelection)
        self.setTextElideMode(Qt.TextElideMode.ElideRight)
        self.setToolTip("Tick passes, drag them into order, and right-click for their options")
        self._pressed_at: QPoint | None = None
        self._drop_row: int | None = None

    def show_steps(self, rows: Sequence[StepRow], current: int) -> None:
        cursor, scrolled = self._row_at_cursor(), self.verticalScrollBar().value()
        was_current = [self.records[index.row()].number for index in self.selectionModel().selectedRows()]
        other_rows = len(rows) != len(self.records)
        self.update_records(rows, _look_alike)
        for number, column in list(enumerate(_COLUMNS))[2:]:
            texts = [text for row in rows if (text := column.text(row))]
            self.setColumnHidden(number, not texts)
            self.setColumnWidth(number, max(map(self.fontMetrics().horizontalAdvance, (column.title, *texts))) + 10)
        self.verticalScrollBar().setValue(scrolled)
        flag = QItemSelectionModel.SelectionFlag
        for at, row in enumerate(rows):
            if cursor and row.name == cursor.name:
                self.selectionModel().setCurrentIndex(self.model().index(at, 1), flag.NoUpdate)
            if row.number == current and not self.selectionModel().isRowSelected(at):
                self._marking = True
                self.selectionModel().select(self.model().index(at, 1), flag.ClearAndSelect | flag.Rows)
                self._marking = False
        if other_rows or was_current != [current]:
            self._reveal_current()

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._reveal_current()

    def _reveal_current(self) -> None:
        for index in self.selectionModel().selectedRows(1):
            self.scrollTo(index)

    def _row_at_cursor(self) -> StepRow | None:
        return self.records[self.currentIndex().row()] if self.currentIndex().isValid() else None

    def _go(self, row: StepRow) -> None:
        if row.number is not None:
            self.step_chosen.emit(row.number)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        point = event.position().toPoint()
        self._pressed_at = point if self.indexAt(point).isValid() else None
        self.selectionModel().setCurrentIndex(self.indexAt(point), QItemSelectionModel.SelectionFlag.NoUpdate)

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self.mousePressEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        point, row = event.position().toPoint(), self._row_at_cursor()
        if self._pressed_at is None or row is None or row.number == 0:
            return
        if (
            self._drop_row is not None
            or (point - self._pressed_at).manhattanLength() > QApplication.startDragDistance()
        ):
            under = self.rowAt(max(point.y(), 0))
            self._drop_row = len(self.records) - 1 if under < 0 else max(under, 1)
            self.scrollTo(self.model().index(self._drop_row, 1))
            self.viewport().update()

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        point, target, row = self._pressed_at, self._drop_row, self._row_at_cursor()
        self._pressed_at = self._drop_row = None
        self.viewport().update()
        if point is None or row is None:
            return
        if target is not None:
            self.moved.emit(row.name, self.records[target].name)
        elif row.number != 0 and event.button() == Qt.MouseButton.RightButton:
            self.options_requested.emit(row.name)
        elif row.number != 0 and self.columnAt(point.x()) == 0:
            self.toggled.emit(row.name)
        else:
            self._go(row)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        key, row, at = Qt.Key(event.key()), self._row_at_cursor(), self.currentIndex().row()
        if row and key in (Qt.Key.Key_Up, Qt.Key.Key_Down) and event.modifiers() & Qt.KeyboardModifier.ShiftModifier:
            if at > 0 and 0 < (other := at + (1 if key == Qt.Key.Key_Down else -1)) < len(self.records):
                self.moved.emit(row.name, self.records[other].name)
        elif row and key == Qt.Key.Key_Space and at > 0:
            self.toggled.emit(row.name)
        elif row and key in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            self._go(row)
        else:
            super().keyPressEvent(event)

    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        with QPainter(self.viewport()) as painter:
            # The style's own outline of an empty box is lost in the dark theme.
            painter.setPen(current_theme().wire)
            for at in (at for at, row in enumerate(self.records) if row.number is None):
                painter.drawRect(3, self.rowViewportPosition(at) + (self.rowHeight(at) - 14) // 2, 13, 13)
        if self._drop_row is not None:
            below = self._drop_row > self.currentIndex().row()
            y = self.rowViewportPosition(self._drop_row) + below * self.rowHeight(self._drop_row)
            with QPainter(self.viewport()) as painter:
                painter.fillRect(0, y - 1, self.width(), 2, QColor(current_theme().text))


class PassesPane(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.table, self.bar, self.plot = PassTable(), QToolBar(), new_plot("Latency by step")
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

        self.table.show_steps([row for row in rows if matters(row) or not self.hide_unchanged], current)
        points = [(r.number, r.latency_ms) for r in rows if r.number is not None and r.latency_ms is not None]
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
            latencies, accent = [latency for _, latency in self._points], current_theme().accent
            reset_plot(self.plot, "", "Latency (ms)")
            pen = pg.mkPen(accent, width=2)
            self.curve = self.plot.plot(
                latencies, pen=pen, symbol="o", symbolSize=6, symbolBrush=accent, symbolPen=None, antialias=True
            )
            self.plot.getAxis("bottom").setTicks([[(at, str(number)) for at, (number, _) in enumerate(self._points)]])
            self.plot.setRange(xRange=(-0.5, len(latencies) - 0.5), yRange=(0, max(latencies) * 1.15), padding=0)
