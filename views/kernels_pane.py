"""The time of each kernel, as bars in running order and as a table."""

from typing import NamedTuple

import pyqtgraph as pg
from PySide6.QtCore import Qt

from onnxscope.engine.records.profile import KernelRecord, Profile
from onnxscope.engine.records.text import counted, format_ms
from onnxscope.views.colours import KIND_COLOURS, RED
from onnxscope.views.kinds import kind_of
from onnxscope.views.plots import ProfilePane, reset_plot
from onnxscope.views.selection import Selection
from onnxscope.views.widgets import Column, RecordTable


class _Row(NamedTuple):
    number: int
    kernel: KernelRecord
    share: float


def _placement(row: _Row) -> str:
    return f"CPU: {row.kernel.fallback_reason}" if row.kernel.fallback_reason else row.kernel.variant


_COLUMNS = (
    Column("#", lambda row: str(row.number), 4, lambda row: row.number),
    Column("Node", lambda row: row.kernel.name),
    Column("Operator", lambda row: row.kernel.op, 14, tip=lambda row: row.kernel.shapes),
    Column("Kernel", _placement, 18, colour=lambda row: RED if row.kernel.fallback_reason else None),
    Column("Time", lambda row: format_ms(row.kernel.time_ms), 9, lambda row: row.kernel.time_ms),
    Column("Share", lambda row: f"{row.share:.1%}", 6, lambda row: row.share),
    Column("Clock", lambda row: "GPU" if row.kernel.clock == "gpu" else "host", 5),
)


class KernelsPane(ProfilePane):
    def __init__(self) -> None:
        super().__init__("Kernels", "Press Profile to time each kernel of this step.")
        self.plot = self.add_timeline("Time per kernel", 1)
        self.bars = pg.BarGraphItem(x=[], height=[], width=1)
        self.table = RecordTable("Kernels", _COLUMNS)
        self.table.setSortingEnabled(True)
        self.table.sortByColumn(4, Qt.SortOrder.DescendingOrder)
        self.table.chosen.connect(lambda row: self.picked.emit(Selection.of_kernel(row.kernel)))
        self.add(self.table, 1)

    def select(self, selection: Selection | None) -> None:
        super().select(selection)
        self.table.mark(lambda row: selection is not None and selection.covers(row.kernel))

    def draw(self, profile: Profile) -> str:
        kernels, times = profile.kernels, [kernel.time_ms for kernel in profile.kernels]
        total = sum(times)
        self.table.show_records([_Row(at, each, each.time_ms / (total or 1)) for at, each in enumerate(kernels)])
        colours = [RED if each.fallback_reason else KIND_COLOURS[kind_of(each.op)] for each in kernels]
        brushes, pens = ({colour: make(colour) for colour in set(colours)} for make in (pg.mkBrush, pg.mkPen))
        reset_plot(self.plot, "Kernel, in running order", "Time (ms)")
        self.bars = pg.BarGraphItem(
            x=list(range(len(kernels))),
            height=times,
            width=0.7,
            brushes=[brushes[colour] for colour in colours],
            pens=[pens[colour] for colour in colours],
        )
        self.plot.addItem(self.bars)
        self.frame(self.plot, times)

        clocks = {"gpu": "GPU timestamps", "host": "the host's clock"}
        timed_by = " and ".join(text for clock, text in clocks.items() if any(each.clock == clock for each in kernels))
        latency = profile.latency_ms
        spread = f"p10 {format_ms(latency.p10)}, p90 {format_ms(latency.p90)}, {counted(len(latency.samples), 'run')}"
        return (
            f"Latency {format_ms(latency.median)} on the host's clock ({spread}). "
            + (f"{counted(len(kernels), 'kernel')} sum to {format_ms(total)} by {timed_by}. " if kernels else "")
            + " ".join(profile.notes)
        )
