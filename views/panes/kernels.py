"""The Kernels pane: the time of each kernel, node, operator or scope, as bars and as a table."""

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
from onnxscope.engine.text.profile import CLOCK_LABELS, CLOCK_NAMES, describe_latency
from onnxscope.engine.text.wording import counted, format_ms
from onnxscope.views.panes.profile_pane import ProfilePane
from onnxscope.views.selection import Selection
from onnxscope.views.style.colours import KERNEL_PALETTE, OCHRE, RED, kernel_classes
from onnxscope.views.widgets.blocks import Blocks
from onnxscope.views.widgets.labels import plain_label
from onnxscope.views.widgets.plots import label_plot, new_plot, on_pointer, set_plot_range
from onnxscope.views.widgets.tables import Column, RecordTable, number_column


def _kernel_text(kernel: KernelRecord) -> str:
    return f"CPU: {kernel.fallback_reason}" if kernel.fallback_reason else kernel.variant


def _kernel_colour(kernel: KernelRecord) -> str | None:
    if kernel.fallback_reason:
        return RED
    is_from_model = bool(kernel.nodes)
    return None if is_from_model else OCHRE


def _name_tooltip(row: KernelRecord) -> str:
    return "\n".join((row.name, row.shapes, *row.nodes[:12]))


def _nodes(row: KernelRecord) -> tuple[str, ...]:
    return row.members if isinstance(row, KernelGroup) else (row.name,)


def _time_tooltip(row: KernelRecord) -> str:
    clock = CLOCK_NAMES[row.clock]
    return f"Median {format_ms(row.time_ms)}, p10 {format_ms(row.p10_ms)}, p90 {format_ms(row.p90_ms)}, by {clock}"


_MEDIAN = number_column("Median", lambda row: row.time_ms, format_ms, width=8, tooltip=_time_tooltip)


class KernelsPane(ProfilePane):
    """Shows a profile's kernels, filtered and grouped as the user chooses."""

    def __init__(self) -> None:
        super().__init__("Kernels", "Press Profile to time each kernel of this step.")
        self.rows: Sequence[KernelRecord] = ()
        self._total_ms = 1.0
        self.bars = Blocks()
        self.plot = new_plot("Time per kernel", self.bars)
        on_pointer(self.plot, self.bars.bar_at, self._describe, lambda index, _: self._pick(self.rows[index]))
        self.grouping = QComboBox()
        self.filter = QLineEdit(placeholderText="Filter", clearButtonEnabled=True)
        self.share = plain_label(muted=True, wrap=False)
        for grouping in get_args(Grouping):
            self.grouping.addItem(f"By {grouping}", grouping)
        self.grouping.setAccessibleName("Group kernels by")
        self.filter.setAccessibleName("Filter kernels")
        self.grouping.currentIndexChanged.connect(self.redraw)
        self.filter.textChanged.connect(self.redraw)
        columns = self._columns()
        self.table = RecordTable("Kernels", columns)
        self.table.setTextElideMode(Qt.TextElideMode.ElideRight)
        self.table.setSortingEnabled(True)
        self.table.sortByColumn(columns.index(_MEDIAN), Qt.SortOrder.DescendingOrder)
        self.table.chosen.connect(self._pick)
        self.add(self.plot, 3, self.grouping, self.filter, self.share)
        self.add(self.table, 7)

    def _columns(self) -> list[Column]:
        return [
            number_column("#", lambda row: row.number, str, width=4),
            Column("Name", lambda row: row.name, tooltip=_name_tooltip, elide_left=True),
            Column("Operator", lambda row: row.op, width=13),
            Column("Kernel", _kernel_text, width=17, colour=_kernel_colour),
            _MEDIAN,
            Column("Spread", format_spread, width=6, align_right=True, sort_key=spread_of, tooltip=_time_tooltip),
            number_column("Share", lambda row: row.time_ms, self._share_text, width=5),
            number_column("GFLOP/s", lambda row: row.gflops, format_rate, width=7),
            number_column("GB/s", lambda row: row.gbps, format_rate, width=5),
            Column("Clock", lambda row: f" {CLOCK_LABELS[row.clock]}", width=8),
        ]

    def _share_text(self, time_ms: float) -> str:
        return f"{time_ms / self._total_ms:.1%}"

    def draw(self, profile: Profile) -> str:
        grouping: Grouping = self.grouping.currentData()
        query = self.filter.text()
        kernels = matching(profile.kernels, query)
        total_ms = sum([kernel.time_ms for kernel in profile.kernels])
        self._total_ms = total_ms or 1
        self.rows = grouped(kernels, grouping)
        if grouping != "dispatch":
            self.rows = sorted(self.rows, key=lambda row: -row.time_ms)
        self.share.setText(self._share_text(sum(kernel.time_ms for kernel in kernels)) if query else "")
        self.table.show_records(self.rows)

        times = np.array([row.time_ms for row in self.rows])
        xs = np.arange(len(self.rows))
        self.bars.set_blocks((xs - 0.5, 0, xs + 0.5, times), kernel_classes(self.rows), KERNEL_PALETTE)
        label_plot(self.plot, "In running order" if grouping == "dispatch" else "Slowest first", "Time (ms)")
        set_plot_range(self.plot, x=(-1, max(len(self.rows), 8)), y=(0, 1.08 * times.max(initial=0)))
        return _summary(profile, total_ms)

    def mark(self, members: frozenset[str]) -> None:
        def is_selected(row: KernelRecord) -> bool:
            return members.issuperset(row.members) if isinstance(row, KernelGroup) else row.name in members

        marked = [index for index, row in enumerate(self.rows) if is_selected(row)] if members else []
        self.bars.mark(marked)
        self.table.mark(is_selected if marked else None)

    def _pick(self, row: KernelRecord) -> None:
        self.picked.emit(Selection.of_nodes(_nodes(row)))

    def _describe(self, index: int) -> str:
        row = self.rows[index]
        return f"{row.name}\n{row.op}, {_kernel_text(row)}\n{_time_tooltip(row)}"


def _summary(profile: Profile, total_ms: float) -> str:
    sentences = [f"Latency {describe_latency(profile.latency_ms, profile.latency_clock)}."]
    if profile.load_ms is not None:
        first_run = format_ms(profile.first_run_ms)
        sentences.append(f"Loading took {format_ms(profile.load_ms)}, and the first run {first_run}.")
    if profile.kernels:
        clocks = {kernel.clock for kernel in profile.kernels}
        timed_by = " and ".join(name for clock, name in CLOCK_NAMES.items() if clock in clocks)
        sentences.append(f"{counted(len(profile.kernels), 'kernel')} sum to {format_ms(total_ms)} by {timed_by}.")
    return " ".join([*sentences, *profile.notes])
