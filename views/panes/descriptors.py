"""Bindings, bind groups and pipelines over the run."""

import numpy as np
import pyqtgraph as pg

from onnxscope.engine.records.profile import Profile
from onnxscope.engine.text.memory import descriptor_rows
from onnxscope.engine.text.profile import describe_descriptors
from onnxscope.views.panes.profile_pane import KERNEL_AXIS, ProfilePane
from onnxscope.views.style.colours import AMBER, BLUE, GREEN, RED, SKY
from onnxscope.views.widgets.blocks import Blocks
from onnxscope.views.widgets.plots import Legend, dashed, frame, label_plot, new_plot, on_pointer
from onnxscope.views.widgets.tables import Column, RecordTable

_ADVICE = "Press Profile on a wgpu adapter to see this step's bind groups and bindings. NumPy has none."
_DEFAULT_LIMIT, _HIGHEST_LIMIT_DRAWN = 8, 32


class DescriptorsPane(ProfilePane):
    def __init__(self) -> None:
        super().__init__("Descriptors", _ADVICE)
        self.bars, self.legend, self.totals_legend = Blocks(), Legend(), Legend()
        self.limit, default = (
            pg.InfiniteLine(angle=0, pen=dashed(RED)),
            pg.InfiniteLine(_DEFAULT_LIMIT, 0, dashed(AMBER)),
        )
        self.plot = new_plot("Storage bindings per dispatch", self.bars, default, self.limit)
        on_pointer(
            self.plot, lambda point: self.bars.at(point, any_height=True), self.describe_kernel, self.pick_kernel
        )
        self.groups, self.pipelines = (
            pg.PlotCurveItem(pen=pg.mkPen(BLUE, width=2)),
            pg.PlotCurveItem(pen=pg.mkPen(GREEN, width=2)),
        )
        self.totals = new_plot("Bind groups and pipelines used so far", self.groups, self.pipelines)
        self.totals_legend.show_entries([("Bind groups", BLUE), ("Pipelines", GREEN)])
        self.table = RecordTable("Descriptors", (Column("", lambda row: row[0], 19), Column("", lambda row: row[1])))
        self.table.horizontalHeader().hide()
        self.add(self.plot, 5, self.legend)
        self.add(self.totals, 3, self.totals_legend)
        self.add(self.table, 4)

    def draw(self, profile: Profile) -> str | None:
        if (usage := profile.descriptors) is None:
            return None
        places, limit = np.arange(len(profile.kernels)), usage.storage_binding_limit
        storage = np.maximum(np.array([kernel.bindings for kernel in profile.kernels], np.int64) - 1, 0)
        self.bars.set_blocks((places - 0.5, 0, places + 0.5, storage), storage > _DEFAULT_LIMIT, (SKY, AMBER))
        self.limit.setPos(limit)
        self.legend.show_entries(
            (), [(f"WebGPU's default limit, {_DEFAULT_LIMIT}", AMBER), (f"This device's, {limit:,}", RED)]
        )
        label_plot(self.plot, KERNEL_AXIS, "Storage bindings")
        top = max(storage.max(initial=_DEFAULT_LIMIT), limit * (limit <= _HIGHEST_LIMIT_DRAWN))
        frame(self.plot, -1, len(places), 1.1 * top)

        groups = _distinct_so_far([kernel.bind_group for kernel in profile.kernels])
        for curve, counts in (
            (self.groups, groups),
            (self.pipelines, _distinct_so_far([k.pipeline for k in profile.kernels])),
        ):
            curve.setData(places[:: 1 + len(places) // 2000], np.array(counts[:: 1 + len(places) // 2000]))
        label_plot(self.totals, KERNEL_AXIS, "Used so far")
        frame(self.totals, -1, len(places), 1.1 * max(groups, default=0))
        self.table.show_records(descriptor_rows(profile))
        return f"{describe_descriptors(usage)}. Each dispatch also binds its parameters, as a uniform."

    def mark(self, members: frozenset[str]) -> None:
        self.bars.mark(self.kernels_of(members))


def _distinct_so_far(numbers: list[int | None]) -> list[int]:
    seen: set[int | None] = {None}
    counts = []
    for number in numbers:
        seen.add(number)
        counts.append(len(seen) - 1)
    return counts
