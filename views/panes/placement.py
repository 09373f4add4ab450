"""The Placement pane: which execution provider runs each node, and what would leave less to the CPU."""

from typing import NamedTuple

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QHeaderView, QPushButton, QSplitter

from onnxscope.engine.records.placement import Partition
from onnxscope.engine.records.profile import PlacementReport
from onnxscope.engine.text.providers import describe_copies, describe_copy, describe_partitions, why_on_the_cpu
from onnxscope.engine.text.wording import listed
from onnxscope.views.panes.pane import ControlledPane
from onnxscope.views.selection import Selection
from onnxscope.views.style.colours import RED
from onnxscope.views.widgets.finding_list import FindingList
from onnxscope.views.widgets.labels import plain_label
from onnxscope.views.widgets.tables import Column, RecordTable, number_column

_MAX_FINDINGS = 12
_MAX_TOOLTIP_LINES = 16


class Row(NamedTuple):
    number: int
    partition: Partition


def _lines(texts: list[str]) -> str:
    return "\n".join(texts if len(texts) <= _MAX_TOOLTIP_LINES else [*texts[:_MAX_TOOLTIP_LINES], "…"])


_COLUMNS = (
    number_column("#", lambda row: row.number, str, width=4),
    Column(
        "Provider",
        lambda row: row.partition.provider,
        width=9,
        colour=lambda row: RED if row.partition.is_island else None,
    ),
    number_column("Nodes", lambda row: len(row.partition.step_nodes), "{:,}".format, width=6),
    Column(
        "Names",
        lambda row: listed(row.partition.step_nodes, 3),
        tooltip=lambda row: _lines(list(row.partition.step_nodes)),
    ),
    Column(
        "Copies",
        lambda row: describe_copies(row.partition.copies),
        width=20,
        tooltip=lambda row: _lines([describe_copy(each) for each in row.partition.copies]),
    ),
    Column("Why on the CPU", lambda row: why_on_the_cpu(row.partition)),
)


class PlacementPane(ControlledPane):
    """Lists the partitions in running order, beside the findings about those on the CPU."""

    picked = Signal(object)  # a Selection
    acted_on = Signal(object)  # a Finding

    def __init__(self) -> None:
        super().__init__(
            "Placement", "Choose an execution provider, and press Find Placement to see what it leaves to the CPU."
        )
        self.report: PlacementReport | None = None
        self._can_run = True
        self.choose_provider = QPushButton("Provider…")
        self.find_placement = QPushButton("Find Placement")
        self.runtime = plain_label(muted=True, wrap=False)
        self.set_controls(self.choose_provider, self.find_placement, self.runtime, stretch=self.runtime)
        self.table = RecordTable("Partitions", _COLUMNS)
        self.table.setTextElideMode(Qt.TextElideMode.ElideRight)
        self.table.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Interactive)
        self.table.horizontalHeader().setStretchLastSection(True)
        self.table.chosen.connect(lambda row: self.picked.emit(Selection.of_nodes(row.partition.step_nodes)))
        self.findings = FindingList()
        self.findings.acted_on.connect(self.acted_on)
        splitter = QSplitter(childrenCollapsible=False)
        splitter.addWidget(self.table)
        splitter.addWidget(self.findings)
        splitter.setSizes([6000, 4000])
        self.result.column.addWidget(splitter, 1)

    def show_state(self, report: PlacementReport | None, *, can_run: bool, idle: bool) -> None:
        self.choose_provider.setEnabled(idle)
        self.find_placement.setEnabled(idle)
        if report != self.report or can_run != self._can_run:
            self.report = report
            self._can_run = can_run
            self.draw()

    def draw(self) -> None:
        report = self.report
        self.runtime.setText(report.runtime if report else "")
        if report is None:
            self.table.show_records(())
            self.result.show_summary(None)
            return
        self.table.show_records([Row(number, each) for number, each in enumerate(report.partitions, 1)])
        self.findings.show_findings(report.findings[:_MAX_FINDINGS], can_run=self._can_run)
        self.result.show_summary(f"{describe_partitions(report.partitions)}.")

    def select(self, selection: Selection | None) -> None:
        members = selection.members if selection else frozenset()
        self.table.mark(lambda row: not members.isdisjoint(row.partition.step_nodes))
