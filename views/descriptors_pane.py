"""Bindings, bind groups and pipelines over the run."""

import pyqtgraph as pg

from onnxscope.engine.records.profile import Profile
from onnxscope.views.colours import AMBER, BLUE, SKY
from onnxscope.views.plots import ProfilePane, add_legend, reset_plot

_ADVICE = "Press Profile on a wgpu adapter to see this step's bind groups and bindings. NumPy has none."


class DescriptorsPane(ProfilePane):
    def __init__(self) -> None:
        super().__init__("Descriptors", _ADVICE)
        self.plot = self.add_timeline("Bindings per dispatch", 1)
        self.totals = self.add_timeline("Bind groups and pipelines used so far", 1)
        self.bars = pg.BarGraphItem(x=[], height=[], width=1)

    def draw(self, profile: Profile) -> str | None:
        if profile.descriptors is None:
            return None
        numbers, bindings = list(range(len(profile.kernels))), [kernel.bindings for kernel in profile.kernels]
        reset_plot(self.plot, "Kernel, in running order", "Bindings")
        self.bars = pg.BarGraphItem(x=numbers, height=bindings, width=0.7, brush=SKY, pen=SKY)
        self.plot.addItem(self.bars)
        self.plot.getAxis("left").setTickSpacing(2, 1)
        self.frame(self.plot, bindings)

        reset_plot(self.totals, "Kernel, in running order", "Used so far")
        add_legend(self.totals)
        groups = _distinct_so_far([kernel.bind_group for kernel in profile.kernels])
        pipelines = _distinct_so_far([kernel.pipeline for kernel in profile.kernels])
        self.totals.plot(numbers, groups, pen=pg.mkPen(BLUE, width=2), name="Bind groups")
        self.totals.plot(numbers, pipelines, pen=pg.mkPen(AMBER, width=2), name="Pipelines")
        self.frame(self.totals, groups, headroom=1.2)
        limit = (
            f"A dispatch binds its parameters and up to {profile.descriptors.storage_binding_limit:,} storage buffers."
        )
        return f"{profile.descriptors.describe()}. {limit}"


def _distinct_so_far(numbers: list[int | None]) -> list[int]:
    seen: set[int | None] = {None}
    counts = []
    for number in numbers:
        seen.add(number)
        counts.append(len(seen) - 1)
    return counts
