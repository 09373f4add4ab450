"""Each kernel's speed against what the device can reach."""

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
from onnxscope.views.widgets.plots import Legend, dashed, frame, label_plot, new_plot, on_pointer

_MAX_DOTS, _REACH = 1500, 9


class RooflinePane(ProfilePane):
    def __init__(self) -> None:
        super().__init__("Roofline", "Press Profile to see how near each kernel comes to the device's limits.")
        self.shown: list[KernelRecord] = []
        self.dots, self.rings, self.roofline = (
            pg.ScatterPlotItem(pen=None),
            pg.ScatterPlotItem(brush=None),
            pg.PlotCurveItem(),
        )
        self.plot, self.legend = new_plot("Roofline", self.roofline, self.dots, self.rings), Legend()
        self.plot.setMouseEnabled(x=False, y=False)
        self._points, self._sizes = np.empty((0, 2)), np.empty(0)
        on_pointer(self.plot, self._at, self._describe, lambda at, _: self.pick_kernel(self.shown[at].number))
        self.add(self.plot, 1, self.legend)

    def draw(self, profile: Profile) -> str | None:
        if (peaks := profile.ceilings) is None:
            return None
        working = [k for k in profile.kernels if k.flops and k.bytes and k.time_ms and not k.fallback_reason]
        self.shown = shown = heapq.nlargest(_MAX_DOTS, working, key=lambda kernel: kernel.time_ms)
        self._points = np.log10(np.array([(k.flops / k.bytes, k.gflops) for k in shown]).reshape(-1, 2))
        self._sizes = np.rint(5 + 13 * np.sqrt([k.time_ms / shown[0].time_ms for k in shown]))
        brushes, classes = [pg.mkBrush(f"{colour}b4") for colour in KERNEL_PALETTE], kernel_classes(shown)
        self.dots.setData(pos=self._points, size=self._sizes, brush=[brushes[each] for each in classes])
        ridge = np.log10([peaks.gflops / peaks.gbps, peaks.gflops])
        low, high = (
            pick(np.vstack([self._points, ridge]), axis=0) + side for pick, side in ((np.min, -0.3), (np.max, 0.3))
        )
        xs = np.array([low[0], ridge[0], high[0]])
        self.roofline.setData(xs, np.minimum(xs - ridge[0], 0) + ridge[1], pen=dashed(AMBER))
        label_plot(self.plot, "FLOP per byte", "GFLOP/s")
        for side, start, end in zip(("bottom", "left"), low, high, strict=True):
            self.plot.getAxis(side).setTicks(
                [[(power, f"{10.0**power:g}") for power in range(int(start) - 1, int(end) + 2)]]
            )
        frame(self.plot, low[0], high[0], high[1], low[1])
        self.legend.show_entries(
            [(KERNEL_KINDS[n], KERNEL_PALETTE[n]) for n in sorted(set(classes))], [("Roof", AMBER)]
        )
        left_out = len(profile.kernels) - len(shown)
        return (
            f"The roof is at {format_rate(peaks.gflops)} GFLOP/s and {format_rate(peaks.gbps)} GB/s. "
            "Data that fits in a cache can beat the slope. A larger dot is a slower kernel."
            + f" Not shown: {counted(left_out, 'kernel')} that only move data, fell back, or are the shortest."
            * bool(left_out)
        )

    def mark(self, members: frozenset[str]) -> None:
        chosen = [at for at, kernel in enumerate(self.shown) if kernel.name in members]
        self.rings.setData(
            pos=self._points[chosen], size=self._sizes[chosen] + 5, pen=pg.mkPen(current_theme().text, width=1.5)
        )

    def _at(self, point: QPointF) -> int | None:
        distances = np.hypot(*((self._points - point.toTuple()) / self.plot.getViewBox().viewPixelSize()).T)
        return int(np.argmin(distances)) if distances.min(initial=np.inf) <= _REACH else None

    def _describe(self, at: int) -> str:
        kernel, peaks = self.shown[at], self.drawn.ceilings if self.drawn else None
        ideal = f"; at the roof it would take {format_ms(peaks.least_ms(kernel))}" if peaks else ""
        return f"{self.describe_kernel(kernel.number)}\n{format_rate(kernel.gflops)} GFLOP/s{ideal}"
