"""A tensor's histogram over the calibration samples, with the range that it is quantized to."""

from collections.abc import Iterable, Mapping

import numpy as np
import pyqtgraph as pg
from PySide6.QtWidgets import QComboBox, QVBoxLayout, QWidget

from onnxscope.engine.records.quantization import Histogram
from onnxscope.views.style.colours import BLUE, GREEN
from onnxscope.views.widgets.layouts import stacked
from onnxscope.views.widgets.names import short_name
from onnxscope.views.widgets.plots import dashed_pen, label_plot, new_plot, set_plot_range


class RangePlot(QWidget):
    """Shows one of a candidate's statically quantized tensors, under a list of them."""

    def __init__(self) -> None:
        super().__init__()
        self._histograms: Mapping[str, Histogram] = {}
        self._ranges: Mapping[str, tuple[float, float]] = {}
        self.tensors = QComboBox(minimumContentsLength=12)
        self.tensors.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.tensors.setAccessibleName("Quantized tensor")
        self.tensors.activated.connect(self._draw)
        self.bars = pg.PlotCurveItem(fillLevel=0, brush=BLUE, pen=None)
        shade = pg.mkColor(GREEN)
        shade.setAlpha(40)
        self.range = pg.LinearRegionItem(movable=False, brush=shade, pen=dashed_pen(GREEN))
        self._plot = new_plot("Calibrated range", self.bars, self.range)
        self._plot.setMinimumHeight(70)
        stacked(QVBoxLayout(self), self.tensors, self._plot, stretch=self._plot)

    def show_ranges(self, histograms: Mapping[str, Histogram], ranges: Mapping[str, tuple[float, float]]) -> None:
        """Lists these tensors, and stays with the one on show if it is among them."""
        shown = self.tensors.currentData()
        self._histograms = histograms
        self._ranges = ranges
        self.tensors.clear()
        for name in ranges:
            self.tensors.addItem(short_name(name), name)
        self.setVisible(bool(ranges))
        self.show_one_of([shown, *ranges])

    def show_one_of(self, names: Iterable[str]) -> None:
        """Goes to the first of these tensors that has a range."""
        if name := next((name for name in names if name in self._ranges), None):
            self.tensors.setCurrentIndex(self.tensors.findData(name))
            self._draw()

    def _draw(self) -> None:
        name = self.tensors.currentData()
        histogram = self._histograms[name]
        low, high = self._ranges[name]
        # Outliers decide a range, and on a linear axis they could not be seen.
        heights = np.log10(1 + np.array(histogram.counts, np.float64))
        self.bars.setData(np.linspace(histogram.low, histogram.high, len(heights) + 1), heights, stepMode="center")
        self.range.setRegion((low, high))
        label_plot(self._plot, f"Range {low:.3g} to {high:.3g}", "Count")
        powers = range(0, int(heights.max()) + 1, 3)
        self._plot.getAxis("left").setTicks([[(power, f"1e{power}") for power in powers]])
        left = min(low, histogram.low)
        right = max(high, histogram.high)
        margin = 0.03 * (right - left)
        set_plot_range(self._plot, x=(left - margin, right + margin), y=(0, 1.05 * heights.max()))
