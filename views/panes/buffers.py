"""The Buffers pane: memory over the run, where each tensor lies, and what is live at the peak."""

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QComboBox

from onnxscope.engine.records.profile import AllocationRecord, Profile
from onnxscope.engine.text.memory import MemoryKind, addresses, at_the_peak, describe_reuse, live_by_kind
from onnxscope.engine.text.profile import describe_memory
from onnxscope.engine.text.wording import format_bytes
from onnxscope.views.panes.profile_pane import KERNEL_AXIS, ProfilePane
from onnxscope.views.selection import Selection
from onnxscope.views.style.colours import AMBER, BLUE, GREEN, GREY, PINK, SKY
from onnxscope.views.style.theme import current_theme
from onnxscope.views.widgets.blocks import Blocks
from onnxscope.views.widgets.plots import (
    Legend,
    dashed_pen,
    index_at,
    label_plot,
    new_plot,
    on_pointer,
    set_plot_range,
    size_unit,
)
from onnxscope.views.widgets.tables import Column, RecordTable, number_column

_KIND_LABELS: dict[MemoryKind, str] = {
    "activations": "Activations",
    "temporaries": "Temporaries",
    "weights": "Weights",
    "staging": "Staging",
    "uniforms": "Uniforms",
    "runtime": "Rest of the process",
}
_KIND_COLOURS: dict[MemoryKind, str] = {
    "activations": SKY,
    "temporaries": BLUE,
    "weights": GREY,
    "staging": GREEN,
    "uniforms": PINK,
    "runtime": AMBER,
}
# Tensors alternate between the first two colours, so that neighbours can be told apart.
_MAP_PALETTE = (BLUE, SKY, AMBER)
_LIVE_AT_PEAK = _MAP_PALETTE.index(AMBER)
_MAX_BUFFER_BORDERS = 64


class BuffersPane(ProfilePane):
    """Shows a plot of live memory, a map of tensors by address and lifetime, and the tensors at the peak."""

    tensor_picked = Signal(str)

    def __init__(self) -> None:
        super().__init__("Buffers", "Press Profile to see this step's memory over a run.")
        self.kind = QComboBox()
        self.legend = Legend()
        self.map_legend = Legend()
        for kind, label in _KIND_LABELS.items():
            self.kind.addItem(label, kind)
        self.kind.addItem("All kinds", None)
        self.kind.setAccessibleName("Kind of memory")
        self.kind.currentIndexChanged.connect(self.redraw)
        self.live = Blocks()
        self.reserved = pg.InfiniteLine(angle=0)
        self.plot = new_plot("Memory over the run", self.live, self.reserved)
        on_pointer(self.plot, lambda point: index_at(point, len(self.kernels)), self.describe_kernel, self.pick_kernel)
        self.blocks = Blocks()
        self.borders = pg.PlotCurveItem(connect="pairs")
        self.map = new_plot("Tensors by address and time", self.borders, self.blocks)
        on_pointer(
            self.map, self.blocks.at, self._describe, lambda index, double: self._pick(self._tensors[index], double)
        )
        columns = (
            Column("Live at the peak", lambda allocation: allocation.tensor),
            number_column("Size", lambda allocation: allocation.bytes, format_bytes, width=9),
        )
        self.table = RecordTable("Live at the peak", columns)
        self.table.setTextElideMode(Qt.TextElideMode.ElideLeft)
        self.table.chosen.connect(self._pick)
        self.table.activated.connect(lambda index: self._pick(self.table.records[index.row()], double=True))
        self.add(self.plot, 4, self.kind, self.legend)
        self.add(self.map, 5, self.map_legend)
        self.add(self.table, 3)

    @property
    def _tensors(self) -> tuple[AllocationRecord, ...]:
        return self.drawn.allocations if self.drawn else ()

    def draw(self, profile: Profile) -> str:
        peak, live = at_the_peak(profile)
        self._draw_live(profile)
        self._draw_map(profile, peak)
        self.table.show_records(live)
        memory = profile.memory
        return f"{format_bytes(memory.peak_bytes)} at the peak: {describe_memory(memory)}. {describe_reuse(profile)}."

    def mark(self, members: frozenset[str]) -> None:
        kernels = set(self.kernels_of(members))
        inputs = self._inputs()

        def is_selected(tensor: AllocationRecord) -> bool:
            if tensor.tensor in inputs:
                return self.selection == Selection(tensor.tensor, role="input")
            return tensor.first_kernel in kernels

        marked = []
        if self.selection:
            marked = [index for index, tensor in enumerate(self._tensors) if is_selected(tensor)]
        self.blocks.mark(marked)
        self.table.mark(is_selected)

    def _draw_live(self, profile: Profile) -> None:
        """Draws the bytes in use during each kernel, stacked by kind."""
        kinds = live_by_kind(profile)
        chosen: MemoryKind | None = self.kind.currentData()
        if chosen is not None:
            # Temporaries lie on top of the activations, so that the plot's highest point is the peak.
            shown = (chosen, "temporaries") if chosen == "activations" else (chosen,)
            kinds = {kind: sizes for kind, sizes in kinds.items() if kind in shown}
        reserved = sum(total for _, total in kinds.values())
        count = len(profile.kernels)
        stacked = np.cumsum([np.zeros(count), *(live for live, _ in kinds.values())], axis=0)
        unit, unit_bytes = size_unit(max(reserved, stacked.max(initial=0)))
        levels = stacked / unit_bytes

        # One block for each kind and each stretch of kernels over which nothing changes.
        starts = np.flatnonzero(np.diff(levels, axis=1, prepend=-1).any(axis=0))
        ends = np.append(starts, count)[1:]
        left = np.tile(starts - 0.5, len(kinds))
        right = np.tile(ends - 0.5, len(kinds))
        bottom = levels[:-1, starts].ravel()
        top = levels[1:, starts].ravel()
        classes = np.repeat(range(len(kinds)), len(starts))
        palette = [_KIND_COLOURS[kind] for kind in kinds]
        self.live.set_blocks((left, bottom, right, top), classes, palette, separated=False)

        is_on_gpu = profile.ran_on_wgpu
        self.reserved.setPos(reserved / unit_bytes)
        self.reserved.setPen(dashed_pen(AMBER))
        self.reserved.setVisible(is_on_gpu)
        labels = ["In use"] if len(kinds) == 1 else [_KIND_LABELS[kind] for kind in kinds]
        lines = [("Reserved", AMBER)] if is_on_gpu else []
        self.legend.show_entries(zip(labels, palette, strict=True), lines)
        label_plot(self.plot, KERNEL_AXIS, unit)
        highest = max(reserved / unit_bytes, levels.max(initial=0))
        set_plot_range(self.plot, x=(-0.5, count + 0.5), y=(0, 1.1 * highest))

    def _draw_map(self, profile: Profile, peak: int) -> None:
        """Draws each tensor as a block that spans its lifetime and its addresses. `peak` is a kernel's number."""
        tensors = profile.allocations
        count = len(profile.kernels)
        buffers = profile.memory.activation_buffers
        starts = np.array(addresses(profile))
        ends = starts + [tensor.bytes for tensor in tensors]
        first = np.array([tensor.first_kernel for tensor in tensors])
        last = np.array([tensor.last_kernel for tensor in tensors])
        highest = max(ends.max(initial=0), sum(buffers))
        unit, unit_bytes = size_unit(highest)
        classes = np.where((first <= peak) & (peak <= last), _LIVE_AT_PEAK, np.arange(len(tensors)) % 2)
        sides = (first - 0.5, starts / unit_bytes, last + 0.5, ends / unit_bytes)
        self.blocks.set_blocks(sides, classes, _MAP_PALETTE, lambda index: tensors[index].tensor)

        borders = np.cumsum(buffers)[:_MAX_BUFFER_BORDERS] / unit_bytes
        border_colour = current_theme().line
        xs = np.tile([-0.5, count + 0.5], len(borders))
        self.borders.setData(xs, np.repeat(borders, 2), pen=dashed_pen(border_colour), connect="pairs")
        lines = [("End of a buffer", border_colour)] if buffers else []
        self.map_legend.show_entries([("Tensor", BLUE), ("Live at the peak", AMBER)], lines)
        label_plot(self.map, KERNEL_AXIS, f"Address ({unit})" if buffers else f"Stacked ({unit})")
        set_plot_range(self.map, x=(-0.5, count + 0.5), y=(0, 1.03 * highest / unit_bytes))

    def _inputs(self) -> set[str]:
        return {each.name for each in self.drawn.inputs} if self.drawn else set()

    def _describe(self, index: int) -> str:
        tensor = self._tensors[index]
        where = "" if tensor.buffer is None else f", in buffer {tensor.buffer} at {tensor.offset:,}"
        lifetime = f"Kernels {tensor.first_kernel} to {tensor.last_kernel}"
        return f"{tensor.tensor}\n{format_bytes(tensor.bytes)}{where}\n{lifetime}. Double-click for its values"

    def _pick(self, tensor: AllocationRecord, double: bool = False) -> None:
        if double:
            self.tensor_picked.emit(tensor.tensor)
        elif tensor.tensor in self._inputs():
            self.picked.emit(Selection(tensor.tensor, role="input"))
        else:
            self.pick_kernel(tensor.first_kernel)
