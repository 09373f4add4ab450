"""The Summary pane, which a profile lands on: latency, memory, the top costs, and findings."""

from collections.abc import Sequence

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QHBoxLayout, QToolButton

from onnxscope.engine.records.profile import Finding, Profile, has_kernel_times
from onnxscope.engine.text.costs import describe_kernel_flops
from onnxscope.engine.text.modules import Module, describe_module, format_share, top_modules, top_nodes
from onnxscope.engine.text.profile import describe_descriptors, describe_latency, describe_memory
from onnxscope.engine.text.wording import counted, format_bytes, format_ms
from onnxscope.views.panes.module_pane import ModulePane, is_selected
from onnxscope.views.style.theme import plain_tooltip
from onnxscope.views.widgets.finding_list import FindingList
from onnxscope.views.widgets.layouts import stacked
from onnxscope.views.widgets.tables import Column, RecordTable, number_column

_MAX_ROWS = 30
_MAX_FINDINGS = 8


class SummaryPane(ModulePane):
    """Shows a profile's main figures, each of which opens the pane behind it, over three ranked lists."""

    acted_on = Signal(object)  # a Finding
    pane_requested = Signal(str)  # its id

    def __init__(self) -> None:
        super().__init__("Summary", "Press Profile to see where this step's time and memory go.")
        self.can_run = True
        self.root = Module("", "", (), ())
        pane_ids = ("timeline", "kernels", "roofline", "buffers", "descriptors", "findings")
        self.figures = {pane_id: self._figure_button(pane_id) for pane_id in pane_ids}
        row = stacked(QHBoxLayout(), *self.figures.values(), spacing=10)
        row.addStretch()
        self.column.insertLayout(0, row)
        self.modules = self._ranking("Slowest modules")
        self.nodes = self._ranking("Slowest nodes")
        self.findings = FindingList()
        self.findings.acted_on.connect(self._act)
        self.add(self.modules, 25)
        self.add(self.nodes, 32)
        self.add(self.findings, 43)

    def draw(self, profile: Profile) -> str:
        self.root = self.tree_of(profile)
        # Launch times and simulated times rank nothing.
        is_timed = has_kernel_times(profile.kernels)
        modules = top_modules(self.root)[:_MAX_ROWS] if is_timed else []
        self.modules.show_records(modules)
        self.modules.setVisible(bool(modules))
        self.nodes.show_records(top_nodes(self.root, _MAX_ROWS) if is_timed else [])
        self.nodes.setVisible(is_timed)
        self.findings.show_findings(_one_for_each_pass(profile.findings)[:_MAX_FINDINGS], can_run=self.can_run)
        self._show_figures(profile)
        self.summary.setVisible(bool(profile.notes))
        return " ".join(profile.notes)

    def mark(self, members: frozenset[str]) -> None:
        is_one_node = self.selection is not None and self.selection.role == "node"
        self.modules.mark(lambda module: is_selected(module, members))
        self.nodes.mark(lambda node: is_one_node and node.path in members)

    def _figure_button(self, pane_id: str) -> QToolButton:
        button = QToolButton(autoRaise=True)
        font = button.font()
        font.setBold(True)
        button.setFont(font)
        button.setCursor(Qt.CursorShape.PointingHandCursor)
        button.clicked.connect(lambda: self.pane_requested.emit(pane_id))
        return button

    def _ranking(self, title: str) -> RecordTable:
        columns = (
            Column(title, lambda module: module.path, tooltip=self._describe, elide_left=True),
            number_column("Time", lambda module: module.time_ms, format_ms, width=8),
            Column("Share", lambda module: format_share(module, self.root), width=6, align_right=True),
        )
        table = RecordTable(title, columns)
        table.chosen.connect(self.pick_module)
        return table

    def _show_figures(self, profile: Profile) -> None:
        latency = profile.latency_ms
        noise = "" if latency.noise is None else f" ± {latency.noise:.1%}"
        title = "Simulated latency" if profile.latency_clock == "simulated" else "Latency"
        details = describe_latency(latency, profile.latency_clock)
        self._show_figure("timeline", f"{title} {format_ms(latency.median)}{noise}", details)
        kernel_time = f"Their medians sum to {format_ms(self.root.time_ms)}, which the shares are of"
        self._show_figure("kernels", counted(len(profile.kernels), "kernel"), kernel_time)
        self._show_figure("roofline", describe_kernel_flops(profile.kernels), "The work of one run")
        peak = f"Peak memory {format_bytes(profile.memory.peak_bytes)}"
        self._show_figure("buffers", peak, f"At the peak: {describe_memory(profile.memory)}")
        self._show_figure("findings", counted(len(profile.findings), "finding"), "Ranked by the time affected")
        usage = profile.descriptors
        self.figures["descriptors"].setVisible(usage is not None)
        if usage is not None:
            self._show_figure("descriptors", counted(usage.bind_groups, "bind group"), describe_descriptors(usage))

    def _show_figure(self, pane_id: str, text: str, details: str) -> None:
        self.figures[pane_id].setText(f"{text} ›")
        self.figures[pane_id].setToolTip(plain_tooltip(f"{details}."))

    def _describe(self, module: Module) -> str:
        return describe_module(module, self.root)

    def _act(self, finding: Finding) -> None:
        if self.drawn is self.profile:
            self.acted_on.emit(finding)


def _one_for_each_pass(findings: Sequence[Finding]) -> list[Finding]:
    """Leaves out the findings that offer the same pass as an earlier one."""
    kept: list[Finding] = []
    for finding in findings:
        if finding.remedy is None or all(finding.remedy != earlier.remedy for earlier in kept):
            kept.append(finding)
    return kept
