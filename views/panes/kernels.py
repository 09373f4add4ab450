"""The time of each kernel, node, operator or scope, as bars and as a table."""

from collections.abc import Sequence
from typing import get_args

import numpy as np
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QComboBox, QLineEdit

from onnxscope.engine.records.profile import KernelRecord, Profile
from onnxscope.engine.text.kernels import (
    Grouping,
    KernelGroup,
    format_rate,
    format_spread,
    grouped,
    matching,
    spread_of,
)
from onnxscope.engine.text.profile import CLOCK_NAMES, describe_latency
from onnxscope.engine.text.wording import counted, format_ms
from onnxscope.views.panes.profile_pane import ProfilePane
from onnxscope.views.selection import Selection
from onnxscope.views.style.colours import KERNEL_PALETTE, OCHRE, RED, kernel_classes
from onnxscope.views.widgets.blocks import Blocks
from onnxscope.views.widgets.labels import plain_label
from onnxscope.views.widgets.plots import frame, label_plot, new_plot, on_pointer
from onnxscope.views.widgets.tables import Column, RecordTable

_TIME_COLUMN = 4


def _placement(kernel: KernelRecord) -> str:
    return f"CPU: {kernel.fallback_reason}" if kernel.fallback_reason else kernel.variant


def _nodes(row: KernelRecord) -> tuple[str, ...]:
    return row.members if isinstance(row, KernelGroup) else (row.name,)


def _time_in_full(row: KernelRecord) -> str:
    clock = CLOCK_NAMES[row.clock]
    return f"Median {format_ms(row.time_ms)}, p10 {format_ms(row.p10_ms)}, p90 {format_ms(row.p90_ms)}, by {clock}"


class KernelsPane(ProfilePane):
    def __init__(self) -> None:
        super().__init__("Kernels", "Press Profile to time each kernel of this step.")
        self.rows: Sequence[KernelRecord] = ()
        self._total = 1.0
        self.bars = Blocks()
        self.plot = new_plot("Time per kernel", self.bars)
        on_pointer(
            self.plot,
            lambda point: self.bars.at(point, any_height=True),
            self._describe,
            lambda at, _: self._pick(self.rows[at]),
        )
        self.grouping, self.filter, self.share = (
            QComboBox(),
            QLineEdit(placeholderText="Filter", clearButtonEnabled=True),
            plain_label(muted=True, wrap=False),
        )
        self.grouping.addItems([f"By {each}" for each in get_args(Grouping)])
        self.grouping.setAccessibleName("Add kernels up")
        self.filter.setAccessibleName("Filter kernels")
        self.grouping.currentIndexChanged.connect(self.redraw)
        self.filter.textChanged.connect(self.redraw)
        self.table = RecordTable("Kernels", self._columns())
        self.table.setTextElideMode(Qt.TextElideMode.ElideRight)
        self.table.setSortingEnabled(True)
        self.table.sortByColumn(_TIME_COLUMN, Qt.SortOrder.DescendingOrder)
        self.table.chosen.connect(self._pick)
        self.add(self.plot, 3, self.grouping, self.filter, self.share)
        self.add(self.table, 7)

    def _columns(self) -> list[Column]:
        return [
            Column("#", lambda row: str(row.number), 4, lambda row: row.number),
            Column(
                "Name",
                lambda row: row.name,
                tip=lambda row: "\n".join((row.name, row.shapes, *row.nodes[:12])),
                keeps_end=True,
            ),
            Column("Operator", lambda row: row.op, 13),
            Column(
                "Kernel",
                _placement,
                17,
                colour=lambda row: RED if row.fallback_reason else None if row.nodes else OCHRE,
            ),
            Column("Median", lambda row: format_ms(row.time_ms), 8, lambda row: row.time_ms, tip=_time_in_full),
            Column("Spread", format_spread, 6, spread_of, tip=_time_in_full),
            Column("Share", lambda row: f"{row.time_ms / self._total:.1%}", 5, lambda row: row.time_ms),
            Column("GFLOP/s", lambda row: format_rate(row.gflops), 7, lambda row: row.gflops),
            Column("GB/s", lambda row: format_rate(row.gbps), 5, lambda row: row.gbps),
            Column("Clock", lambda row: " GPU" if row.clock == "gpu" else " host", 5),
        ]

    def draw(self, profile: Profile) -> str:
        by, kernels = get_args(Grouping)[self.grouping.currentIndex()], matching(profile.kernels, self.filter.text())
        total = sum([kernel.time_ms for kernel in profile.kernels])
        self._total, self.rows = total or 1, grouped(kernels, by)
        if by != "dispatch":
            self.rows = sorted(self.rows, key=lambda row: -row.time_ms)
        self.share.setText(f"{sum(k.time_ms for k in kernels) / self._total:.1%}" if self.filter.text() else "")
        self.table.show_records(self.rows)
        times, places = np.array([row.time_ms for row in self.rows]), np.arange(len(self.rows))
        self.bars.set_blocks((places - 0.5, 0, places + 0.5, times), kernel_classes(self.rows), KERNEL_PALETTE)
        label_plot(self.plot, "In running order" if by == "dispatch" else "Slowest first", "Time (ms)")
        frame(self.plot, -1, max(len(self.rows), 8), 1.08 * times.max(initial=0))
        used = {kernel.clock for kernel in profile.kernels}
        timed_by = " and ".join(text for clock, text in CLOCK_NAMES.items() if clock in used)
        summed = f"{counted(len(profile.kernels), 'kernel')} sum to {format_ms(total)} by {timed_by}. " * bool(used)
        return f"Latency {describe_latency(profile.latency_ms)}. {summed}{' '.join(profile.notes)}"

    def mark(self, members: frozenset[str]) -> None:
        def is_selected(row: KernelRecord) -> bool:
            return members.issuperset(row.members) if isinstance(row, KernelGroup) else row.name in members

        self.bars.mark([at for at, row in enumerate(self.rows) if is_selected(row)] if members else [])
        self.table.mark(is_selected if len(self.bars.marked) else None)

    def _pick(self, row: KernelRecord) -> None:
        self.picked.emit(Selection.of_nodes(_nodes(row)))

    def _describe(self, at: int) -> str:
        row = self.rows[at]
        return f"{row.name}\n{row.op}, {_placement(row)}\n{_time_in_full(row)}"
