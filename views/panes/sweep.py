"""The Sweep pane: latency and memory against the size of one dynamic dimension."""

from collections.abc import Sequence

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import Signal
from PySide6.QtWidgets import QComboBox, QHBoxLayout, QLineEdit, QPushButton, QWidget

from onnxscope.engine.records.profile import Sweep
from onnxscope.views.panes.pane import ControlledPane
from onnxscope.views.style.colours import BLUE, GREY, SKY
from onnxscope.views.widgets.layouts import stacked
from onnxscope.views.widgets.names import short_name
from onnxscope.views.widgets.plots import label_plot, new_plot, set_plot_range, size_unit

_ADVICE = "Choose a dynamic dimension and its sizes to see how latency and memory grow."


def _curve(colour: str) -> pg.PlotDataItem:
    return pg.PlotDataItem(
        pen=pg.mkPen(colour, width=2), symbol="o", symbolSize=7, symbolBrush=colour, symbolPen=None, antialias=True
    )


class SweepPane(ControlledPane):
    """Shows a sweep, under the controls that start one."""

    requested = Signal(str, str)  # a dimension, and its sizes as typed

    def __init__(self) -> None:
        super().__init__("Sweep", _ADVICE)
        self.sweep: Sweep | None = None
        self._dimensions: Sequence[str] = ()
        self.dimension = QComboBox()
        self.sizes = QLineEdit("1, 2, 4, 8")
        self.start = QPushButton("Sweep")
        self.dimension.setAccessibleName("Dimension")
        self.dimension.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
        self.sizes.setAccessibleName("Sizes")
        self.sizes.returnPressed.connect(self.start.click)
        self.start.clicked.connect(lambda: self.requested.emit(self.dimension.currentData(), self.sizes.text()))
        self.latency = _curve(BLUE)
        self.spread = pg.ErrorBarItem(pen=BLUE)
        self.peak = _curve(GREY)
        self.activations = _curve(SKY)
        self.spread.setData(x=np.empty(0), y=np.empty(0))
        self._latency_plot = new_plot("Latency by size", self.spread, self.latency)
        self._memory_plot = new_plot("Memory by size", self.peak, self.activations)
        self.result.column.addLayout(stacked(QHBoxLayout(), self._latency_plot, self._memory_plot, spacing=4), 1)
        gap = QWidget()
        self.set_controls("Dimension", self.dimension, "Sizes", self.sizes, self.start, gap, stretch=gap)

    def show_state(self, dimensions: Sequence[str], can_start: bool, sweep: Sweep | None) -> None:
        if dimensions != self._dimensions:
            self._dimensions = dimensions
            self.dimension.clear()
            for name in dimensions:
                self.dimension.addItem(short_name(name), name)
        self.start.setEnabled(can_start and bool(dimensions))
        if sweep is not self.sweep:
            self.sweep = sweep
            self.draw()

    def draw(self) -> None:
        sweep = self.sweep
        if sweep is None:
            self.result.show_summary(None)
            return
        if sweep.dimension in self._dimensions:
            self.dimension.setCurrentIndex(self._dimensions.index(sweep.dimension))
        self.sizes.setText(", ".join(str(point.size) for point in sweep.points))

        rows = []
        for point in sweep.points:
            time = point.latency_ms
            memory = point.memory
            if time and memory:
                rows.append((point.size, time.median, time.p10, time.p90, memory.peak_bytes, memory.activation_bytes))
        sizes, medians, p10, p90, peaks, activations = np.array(sorted(rows), np.float64).reshape(-1, 6).T
        self.latency.setData(sizes, medians)
        self.spread.setData(x=sizes, y=medians, top=p90 - medians, bottom=medians - p10)
        _set_axes(self._latency_plot, sweep.dimension, sizes, "Latency (ms)", p90.max(initial=0))
        unit, unit_bytes = size_unit(peaks.max(initial=0))
        self.peak.setData(sizes, peaks / unit_bytes)
        self.activations.setData(sizes, activations / unit_bytes)
        _set_axes(self._memory_plot, sweep.dimension, sizes, f"Memory ({unit})", peaks.max(initial=0) / unit_bytes)

        failed = "".join(f" {point.size:,} did not run: {point.problem}" for point in sweep.points if point.problem)
        self.result.show_summary(
            f"With {sweep.device}. Whiskers span p10 to p90. Peak memory is grey, activations blue.{failed[:400]}"
        )


def _set_axes(plot: pg.PlotWidget, dimension: str, sizes: np.ndarray, y_label: str, highest: float) -> None:
    label_plot(plot, dimension, y_label)
    plot.getAxis("bottom").setTicks([[(size, f"{size:,.0f}") for size in sizes]])
    set_plot_range(plot, x=(0, 1.05 * sizes.max(initial=1)), y=(0, 1.1 * highest))
