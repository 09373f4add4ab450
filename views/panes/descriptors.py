"""The Descriptors pane: bindings, bind groups and pipelines over the run."""

import numpy as np
import pyqtgraph as pg

from onnxscope.engine.records.profile import Profile
from onnxscope.engine.text.memory import descriptor_rows
from onnxscope.engine.text.profile import describe_descriptors
from onnxscope.views.panes.profile_pane import KERNEL_AXIS, ProfilePane
from onnxscope.views.style.colours import AMBER, BLUE, GREEN, RED, SKY
from onnxscope.views.widgets.blocks import Blocks
from onnxscope.views.widgets.plots import Legend, dashed_pen, label_plot, new_plot, on_pointer, set_plot_range
from onnxscope.views.widgets.tables import Column, RecordTable

_ADVICE = "Press Profile on a wgpu adapter to see this step's bind groups and bindings. NumPy has none."
_DEFAULT_LIMIT = 8  # WebGPU's default for maxStorageBuffersPerShaderStage
_HIGHEST_LIMIT_DRAWN = 32
_MAX_CURVE_POINTS = 2000


class DescriptorsPane(ProfilePane):
    """Shows each dispatch's storage bindings against the limits, and how often GPU objects are reused."""

    def __init__(self) -> None:
        super().__init__("Descriptors", _ADVICE)
        self.bars = Blocks()
        self.legend = Legend()
        self.totals_legend = Legend()
        self.limit = pg.InfiniteLine(angle=0, pen=dashed_pen(RED))
        default_limit = pg.InfiniteLine(_DEFAULT_LIMIT, 0, dashed_pen(AMBER))
        self.plot = new_plot("Storage bindings per dispatch", self.bars, default_limit, self.limit)
        on_pointer(self.plot, self.bars.bar_at, self.describe_kernel, self.pick_kernel)
        self.groups = pg.PlotCurveItem(pen=pg.mkPen(BLUE, width=2))
        self.pipelines = pg.PlotCurveItem(pen=pg.mkPen(GREEN, width=2))
        self.totals = new_plot("Bind groups and pipelines used so far", self.groups, self.pipelines)
        self.totals_legend.show_entries([("Bind groups", BLUE), ("Pipelines", GREEN)])
        columns = (Column("", lambda row: row[0], width=19), Column("", lambda row: row[1]))
        self.table = RecordTable("Descriptors", columns)
        self.table.horizontalHeader().hide()
        self.add(self.plot, 5, self.legend)
        self.add(self.totals, 3, self.totals_legend)
        self.add(self.table, 4)

    def draw(self, profile: Profile) -> str | None:
        usage = profile.descriptors
        if usage is None:
            return None
        self._draw_bindings(profile, usage.storage_binding_limit)
        self._draw_totals(profile)
        self.table.show_records(descriptor_rows(profile))
        return f"{describe_descriptors(usage)}. Each dispatch also binds its parameters, as a uniform."

    def mark(self, members: frozenset[str]) -> None:
        self.bars.mark(self.kernels_of(members))

    def _draw_bindings(self, profile: Profile, limit: int) -> None:
        xs = np.arange(len(profile.kernels))
        bindings = np.array([kernel.bindings for kernel in profile.kernels], np.int64)
        storage = np.maximum(bindings - 1, 0)  # One binding is the uniform.
        classes = np.where(storage > _DEFAULT_LIMIT, 1, 0)
        self.bars.set_blocks((xs - 0.5, 0, xs + 0.5, storage), classes, (SKY, AMBER))
        self.limit.setPos(limit)
        lines = [(f"WebGPU's default limit, {_DEFAULT_LIMIT}", AMBER), (f"This device's, {limit:,}", RED)]
        self.legend.show_entries((), lines)
        label_plot(self.plot, KERNEL_AXIS, "Storage bindings")
        top = storage.max(initial=_DEFAULT_LIMIT)
        if limit <= _HIGHEST_LIMIT_DRAWN:
            top = max(top, limit)
        set_plot_range(self.plot, x=(-1, len(xs)), y=(0, 1.1 * top))

    def _draw_totals(self, profile: Profile) -> None:
        xs = np.arange(len(profile.kernels))
        groups = _distinct_so_far([kernel.bind_group for kernel in profile.kernels])
        pipelines = _distinct_so_far([kernel.pipeline for kernel in profile.kernels])
        stride = 1 + len(xs) // _MAX_CURVE_POINTS
        self.groups.setData(xs[::stride], np.array(groups[::stride]))
        self.pipelines.setData(xs[::stride], np.array(pipelines[::stride]))
        label_plot(self.totals, KERNEL_AXIS, "Used so far")
        set_plot_range(self.totals, x=(-1, len(xs)), y=(0, 1.1 * max(groups, default=0)))


def _distinct_so_far(numbers: list[int | None]) -> list[int]:
    """Returns the running count of distinct numbers."""
    seen = set()
    counts = []
    for number in numbers:
        if number is not None:
            seen.add(number)
        counts.append(len(seen))
    return counts
