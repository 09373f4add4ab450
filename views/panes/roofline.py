"""The Roofline pane: each kernel's throughput against its arithmetic intensity, under the device's peaks."""

import heapq

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QPointF

from onnxscope.engine.records.profile import KernelRecord, Profile
from onnxscope.engine.text.kernels import format_rate
from onnxscope.engine.text.wording import counted, format_ms
from onnxscope.views.panes.profile_pane import ProfilePane
from onnxscope.views.style.colours import AMBER, KERNEL_KINDS, KERNEL_PALETTE, kernel_classes
from onnxscope.views.style.theme import current_theme
from onnxscope.views.widgets.plots import Legend, dashed_pen, label_plot, new_plot, on_pointer, set_plot_range

_MAX_DOTS = 1500
_HIT_RADIUS = 9  # in pixels


class RooflinePane(ProfilePane):
    """Shows a dot for each kernel. Both axes are logarithmic, so the plot's coordinates are exponents of ten."""

    def __init__(self) -> None:
        super().__init__("Roofline", "Press Profile to see how near each kernel comes to peak compute or bandwidth.")
        self.shown: list[KernelRecord] = []
        self.dots = pg.ScatterPlotItem(pen=None)
        self.rings = pg.ScatterPlotItem(brush=None)
        self.roofline = pg.PlotCurveItem()
        self.plot = new_plot("Roofline", self.roofline, self.dots, self.rings)
        self.legend = Legend()
        self.plot.setMouseEnabled(x=False, y=False)
        self._points = np.empty((0, 2))
        self._sizes = np.empty(0)
        on_pointer(self.plot, self._dot_at, self._describe, lambda index, _: self.pick_kernel(self.shown[index].number))
        self.add(self.plot, 1, self.legend)

    def draw(self, profile: Profile) -> str | None:
        peaks = profile.ceilings
        if peaks is None:
            return None
        computing = [kernel for kernel in profile.kernels if _has_intensity(kernel)]
        self.shown = heapq.nlargest(_MAX_DOTS, computing, key=lambda kernel: kernel.time_ms)
        self._draw_dots()
        self._draw_roofline(peaks.gflops, peaks.gbps)

        summary = (
            f"Peak compute is {format_rate(peaks.gflops)} GFLOP/s, and peak bandwidth {format_rate(peaks.gbps)} GB/s. "
            "Data that fits in a cache can beat the slope. A larger dot is a slower kernel."
        )
        left_out = len(profile.kernels) - len(self.shown)
        if left_out:
            kernels = counted(left_out, "kernel")
            summary += f" Not shown: {kernels} that only move data, fell back, were not timed, or are the shortest."
        return summary

    def _draw_dots(self) -> None:
        kernels = self.shown
        points = [(kernel.flops / kernel.bytes, kernel.gflops) for kernel in kernels]
        self._points = np.log10(np.array(points).reshape(-1, 2))
        shares_of_slowest = [kernel.time_ms / kernels[0].time_ms for kernel in kernels]
        self._sizes = np.rint(5 + 13 * np.sqrt(shares_of_slowest))
        brushes = [pg.mkBrush(f"{colour}b4") for colour in KERNEL_PALETTE]  # translucent
        classes = kernel_classes(kernels)
        self.dots.setData(pos=self._points, size=self._sizes, brush=[brushes[number] for number in classes])
        entries = [(KERNEL_KINDS[number], KERNEL_PALETTE[number]) for number in sorted(set(classes))]
        self.legend.show_entries(entries, [("Roofline", AMBER)])

    def _draw_roofline(self, peak_gflops: float, peak_gbps: float) -> None:
        """Draws the memory-bound slope and the compute-bound level, and fits the axes to them and the dots."""
        ridge_x, ridge_y = np.log10([peak_gflops / peak_gbps, peak_gflops])
        points = np.vstack([self._points, (ridge_x, ridge_y)])
        left, bottom = points.min(axis=0) - 0.3
        right, top = points.max(axis=0) + 0.3
        xs = np.array([left, ridge_x, right])
        self.roofline.setData(xs, np.minimum(xs - ridge_x, 0) + ridge_y, pen=dashed_pen(AMBER))
        label_plot(self.plot, "Arithmetic intensity (FLOP per byte)", "GFLOP/s")
        self.plot.getAxis("bottom").setTicks([_decade_ticks(left, right)])
        self.plot.getAxis("left").setTicks([_decade_ticks(bottom, top)])
        set_plot_range(self.plot, x=(left, right), y=(bottom, top))

    def mark(self, members: frozenset[str]) -> None:
        marked = [index for index, kernel in enumerate(self.shown) if kernel.name in members]
        pen = pg.mkPen(current_theme().text, width=1.5)
        self.rings.setData(pos=self._points[marked], size=self._sizes[marked] + 5, pen=pen)

    def _dot_at(self, point: QPointF) -> int | None:
        offsets = (self._points - point.toTuple()) / self.plot.getViewBox().viewPixelSize()
        distances = np.hypot(offsets[:, 0], offsets[:, 1])
        return int(np.argmin(distances)) if distances.min(initial=np.inf) <= _HIT_RADIUS else None

    def _describe(self, index: int) -> str:
        kernel = self.shown[index]
        text = f"{self.describe_kernel(kernel.number)}\n{format_rate(kernel.gflops)} GFLOP/s"
        peaks = self.drawn.ceilings if self.drawn else None
        if peaks:
            text += f"; on the roofline it would take {format_ms(peaks.least_ms(kernel))}"
        return text


def _has_intensity(kernel: KernelRecord) -> bool:
    """Tells whether a kernel was timed doing arithmetic on the device, and so has a place on the plot."""
    return bool(kernel.gflops and kernel.bytes) and not kernel.fallback_reason


def _decade_ticks(low: float, high: float) -> list[tuple[int, str]]:
    return [(exponent, f"{10.0**exponent:g}") for exponent in range(int(low) - 1, int(high) + 2)]
