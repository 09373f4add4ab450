"""Memory over the run, where each tensor lies, and what is alive at the peak."""

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QPointF, Qt, Signal
from PySide6.QtWidgets import QComboBox

from onnxscope.engine.records.profile import AllocationRecord, Profile
from onnxscope.engine.text.memory import addresses, at_the_peak, describe_reuse, live_by_kind
from onnxscope.engine.text.profile import describe_memory
from onnxscope.engine.text.wording import format_bytes
from onnxscope.views.panes.profile_pane import KERNEL_AXIS, ProfilePane
from onnxscope.views.selection import Selection
from onnxscope.views.style.colours import AMBER, BLUE, GREEN, GREY, PINK, SKY
from onnxscope.views.style.theme import current_theme
from onnxscope.views.widgets.blocks import Blocks
from onnxscope.views.widgets.plots import Legend, dashed, frame, label_plot, new_plot, on_pointer, size_unit
from onnxscope.views.widgets.tables import Column, RecordTable

_KINDS, _ALL = {"Activations": SKY, "Weights": GREY, "Staging": GREEN, "Uniforms": PINK}, "All kinds"


class BuffersPane(ProfilePane):
    tensor_picked = Signal(str)

    def __init__(self) -> None:
        super().__init__("Buffers", "Press Profile to see this step's memory over a run.")
        self.kind, self.legend, self.map_legend = QComboBox(), Legend(), Legend()
        self.kind.addItems([*_KINDS, _ALL])
        self.kind.setAccessibleName("Kind of memory")
        self.kind.currentIndexChanged.connect(self.redraw)
        self.live, self.reserved = Blocks(), pg.InfiniteLine(angle=0)
        self.plot = new_plot("Memory over the run", self.live, self.reserved)
        on_pointer(self.plot, self._kernel_at, self.describe_kernel, self.pick_kernel)
        self.blocks, self.borders = Blocks(), pg.PlotCurveItem(connect="pairs")
        self.map = new_plot("Tensors by address and time", self.borders, self.blocks)
        on_pointer(self.map, self.blocks.at, self._describe, lambda at, double: self._pick(self._tensors[at], double))
        columns = (
            Column("Alive at the peak", lambda each: each.tensor),
            Column("Size", lambda each: format_bytes(each.bytes), 9, lambda each: each.bytes),
        )
        self.table = RecordTable("Alive at the peak", columns)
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
        peak, alive = at_the_peak(profile)
        self._draw_live(profile)
        self._draw_map(profile, peak)
        self.table.show_records(alive)
        memory = profile.memory
        return f"{format_bytes(memory.peak_bytes)} at the peak: {describe_memory(memory)}. {describe_reuse(profile)}."

    def mark(self, members: frozenset[str]) -> None:
        kernels, inputs = set(self.kernels_of(members)), self._inputs()

        def is_selected(tensor: AllocationRecord) -> bool:
            if tensor.tensor in inputs:
                return self.selection == Selection(tensor.tensor, role="input")
            return tensor.first_kernel in kernels

        self.blocks.mark([at for at, each in enumerate(self._tensors) if is_selected(each)] if self.selection else [])
        self.table.mark(is_selected)

    def _draw_live(self, profile: Profile) -> None:
        kinds = {name: each for name, each in live_by_kind(profile).items() if self.kind.currentText() in (name, _ALL)}
        reserved, count = sum(total for _, total in kinds.values()), len(profile.kernels)
        unit, size = size_unit(reserved)
        levels = np.cumsum([np.zeros(count), *(live for live, _ in kinds.values())], axis=0) / size
        # One block for each stretch over which nothing changes.
        starts = np.flatnonzero(np.diff(levels, axis=1, prepend=-1).any(axis=0))
        left, right = (np.tile(edges - 0.5, len(kinds)) for edges in (starts, np.append(starts, count)[1:]))
        sides = left, levels[:-1, starts].ravel(), right, levels[1:, starts].ravel()
        self.live.set_blocks(
            sides, np.repeat(range(len(kinds)), len(starts)), [_KINDS[name] for name in kinds], parted=False
        )
        self.reserved.setPos(reserved / size)
        self.reserved.setPen(dashed(AMBER))
        self.reserved.setVisible(profile.adapter is not None)
        in_use = [(name if len(kinds) > 1 else "In use", _KINDS[name]) for name in kinds]
        self.legend.show_entries(in_use, [("Reserved", AMBER)] * (profile.adapter is not None))
        label_plot(self.plot, KERNEL_AXIS, unit)
        frame(self.plot, -0.5, count + 0.5, 1.1 * max(reserved / size, levels.max(initial=0)))

    def _draw_map(self, profile: Profile, peak: int) -> None:
        tensors, count, starts = profile.allocations, len(profile.kernels), np.array(addresses(profile))
        ends = starts + [each.bytes for each in tensors]
        first, last = (
            np.array([each.first_kernel for each in tensors]),
            np.array([each.last_kernel for each in tensors]),
        )
        unit, size = size_unit(top := max(ends.max(initial=0), sum(profile.memory.activation_buffers)))
        classes = np.where((first <= peak) & (peak <= last), 2, np.arange(len(tensors)) % 2)
        sides = first - 0.5, starts / size, last + 0.5, ends / size
        self.blocks.set_blocks(sides, classes, (BLUE, SKY, AMBER), lambda at: tensors[at].tensor)
        borders = np.cumsum(profile.memory.activation_buffers)[:64] / size
        self.borders.setData(
            np.tile([-0.5, count + 0.5], len(borders)),
            np.repeat(borders, 2),
            pen=dashed(current_theme().line),
            connect="pairs",
        )
        ends_of_buffers = [("End of a buffer", current_theme().line)] * bool(len(borders))
        self.map_legend.show_entries([("Tensor", BLUE), ("Alive at the peak", AMBER)], ends_of_buffers)
        label_plot(self.map, KERNEL_AXIS, f"{'Address' if len(borders) else 'Stacked'} ({unit})")
        frame(self.map, -0.5, count + 0.5, 1.03 * top / size)

    def _inputs(self) -> set[str]:
        return {each.name for each in self.drawn.inputs} if self.drawn else set()

    def _kernel_at(self, point: QPointF) -> int | None:
        return number if 0 <= (number := round(point.x())) < len(self.kernels) else None

    def _describe(self, at: int) -> str:
        tensor = self._tensors[at]
        where = "" if tensor.buffer is None else f", in buffer {tensor.buffer} at {tensor.offset:,}"
        life = f"Kernels {tensor.first_kernel} to {tensor.last_kernel}"
        return f"{tensor.tensor}\n{format_bytes(tensor.bytes)}{where}\n{life}. Double-click for its values"

    def _pick(self, tensor: AllocationRecord, double: bool = False) -> None:
        if double:
            self.tensor_picked.emit(tensor.tensor)
        elif tensor.tensor in self._inputs():
            self.picked.emit(Selection(tensor.tensor, role="input"))
        else:
            self.pick_kernel(tensor.first_kernel)
