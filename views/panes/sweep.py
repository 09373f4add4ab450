"""Latency and memory against the size of one dimension."""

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
from onnxscope.views.widgets.plots import frame, label_plot, new_plot, size_unit

_ADVICE = "Choose a dynamic dimension and its sizes to see how latency and memory grow."


def _curve(colour: str) -> pg.PlotDataItem:
    return pg.PlotDataItem(
        pen=pg.mkPen(colour, width=2), symbol="o", symbolSize=7, symbolBrush=colour, symbolPen=None, antialias=True
    )


class SweepPane(ControlledPane):
    requested = Signal(str, str)  # a dimension, and its sizes as typed

    def __init__(self) -> None:
        super().__init__("Sweep", _ADVICE)
        self.sweep: Sweep | None = None
        self._dimensions: Sequence[str] = ()
        self.dimension, self.sizes, self.start = QComboBox(), QLineEdit("1, 2, 4, 8"), QPushButton("Sweep")
        self.dimension.setAccessibleName("Dimension")
        self.dimension.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
        self.sizes.setAccessibleName("Sizes")
        self.sizes.returnPressed.connect(self.start.click)
        self.start.clicked.connect(lambda: self.requested.emit(self.dimension.currentData(), self.sizes.text()))
        self.latency, self.spread, self.peak, self.activations = (
            _curve(BLUE),
            pg.ErrorBarItem(pen=BLUE),
            _curve(GREY),
            _curve(SKY),
        )
        self.spread.setData(x=np.empty(0), y=np.empty(0))
        self._plots = (
            new_plot("Latency by size", self.spread, self.latency),
            new_plot("Memory by size", self.peak, self.activations),
        )
        self.result.column.addLayout(stacked(QHBoxLayout(), *self._plots, spacing=4), 1)
        self.set_controls("Dimension", self.dimension, "Sizes", self.sizes, self.start, gap := QWidget(), stretch=gap)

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
        if (sweep := self.sweep) is None:
            self.result.show_summary(None)
            return
        self.dimension.setCurrentText(short_name(sweep.dimension))
        self.sizes.setText(", ".join(str(point.size) for point in sweep.points))
        ran = [
            (p.size, t.median, t.p10, t.p90, m.peak_bytes, m.activation_bytes)
            for p in sweep.points
            if (t := p.latency_ms) and (m := p.memory)
        ]
        sizes, medians, p10, p90, peaks, activations = np.array(sorted(ran), np.float64).reshape(-1, 6).T
        unit, size = size_unit(peaks.max(initial=0))
        self.latency.setData(sizes, medians)
        self.spread.setData(x=sizes, y=medians, top=p90 - medians, bottom=medians - p10)
        self.peak.setData(sizes, peaks / size)
        self.activations.setData(sizes, activations / size)
        for plot, label, values in zip(
            self._plots, ("Latency (ms)", f"Memory ({unit})"), (p90, peaks / size), strict=True
        ):
            label_plot(plot, sweep.dimension, label)
            plot.getAxis("bottom").setTicks([[(each, f"{each:,.0f}") for each in sizes]])
            frame(plot, 0, 1.05 * sizes.max(initial=1), 1.1 * values.max(initial=0))
        failed = "".join(f" {point.size:,} did not run: {point.problem}" for point in sweep.points if point.problem)
        self.result.show_summary(
            f"With {sweep.device}. Whiskers span p10 to p90. Peak memory is grey, activations blue.{failed[:400]}"
        )
