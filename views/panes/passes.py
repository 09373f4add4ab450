"""The Steps pane: the steps so far with what they gained, and the passes still to come."""

from collections.abc import Sequence

import pyqtgraph as pg
from PySide6.QtCore import QEvent
from PySide6.QtWidgets import QToolBar, QVBoxLayout, QWidget

from onnxscope.views.panes.pass_table import PassTable, StepRow
from onnxscope.views.panes.totals import TotalsBox
from onnxscope.views.style.theme import current_theme
from onnxscope.views.widgets.labels import plain_label
from onnxscope.views.widgets.layouts import stacked
from onnxscope.views.widgets.plots import new_plot, reset_plot

_TWO_LATENCIES = "Gains use interleaved runs, so times differ from a profile's."


class PassesPane(QWidget):
    """The table of steps under its toolbar, with their totals, and a plot once two have a latency."""

    def __init__(self) -> None:
        super().__init__()
        self.table = PassTable()
        self.bar = QToolBar()
        self.plot = new_plot("Latency by step")
        self.plot.setMouseEnabled(x=False, y=False)
        self.plot.setFixedHeight(116)
        self.plot.hide()
        self.totals = TotalsBox()
        self.remark = plain_label(_TWO_LATENCIES, muted=True)
        self.remark.setContentsMargins(6, 0, 6, 2)
        self.remark.hide()
        self.curve = pg.PlotDataItem()
        self.hide_unchanged = False
        self._points: list[tuple[int, float]] = []
        stacked(QVBoxLayout(self), self.bar, self.table, self.totals, self.plot, self.remark, stretch=self.table)

    def show_steps(self, rows: Sequence[StepRow], current: int) -> None:
        def matters(row: StepRow) -> bool:
            if row.step is None:
                return row.is_divider or row.number is not None
            return row.number == current or row.changed_something or bool(row.step.declined)

        shown = [row for row in rows if matters(row)] if self.hide_unchanged else rows
        self.table.show_steps(shown, current)
        has_profile = any(row.profiled_ms is not None for row in rows)
        self.remark.setVisible(has_profile and any(row.gain for row in rows))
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
        if len(self._points) > 1:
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
