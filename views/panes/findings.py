"""The Findings pane: what to do next, ranked by the time affected."""

from PySide6.QtCore import QModelIndex, Qt, Signal
from PySide6.QtWidgets import QHeaderView

from onnxscope.engine.records.profile import Finding, Profile
from onnxscope.engine.text.findings import action_title, available_action
from onnxscope.engine.text.wording import format_ms
from onnxscope.views.panes.profile_pane import ProfilePane
from onnxscope.views.selection import Selection
from onnxscope.views.style.theme import current_theme
from onnxscope.views.widgets.tables import Column, RecordTable


class FindingsPane(ProfilePane):
    """Lists all of a profile's findings, each with the action that it offers."""

    acted_on = Signal(object)  # a Finding

    def __init__(self) -> None:
        super().__init__("Findings", "Press Profile for a ranked list of what would make this step faster.")
        self.can_run = True
        self._total_ms = 1.0
        action = Column("Action", self._action_text, width=19, colour=lambda _: current_theme().accent)
        columns = (
            Column("Time affected", self._time_text, width=12, align_right=True),
            Column("Share", self._share_text, width=5, align_right=True),
            Column("Finding", lambda finding: finding.title),
            Column("Next step", lambda finding: finding.advice, colour=lambda _: current_theme().muted),
            action,
        )
        self._action_column = columns.index(action)
        self.table = RecordTable("Findings", columns)
        self.table.setTextElideMode(Qt.TextElideMode.ElideRight)
        self.table.setWordWrap(True)
        self.table.verticalHeader().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        self.table.chosen.connect(self._pick)
        self.table.clicked.connect(self._click)
        self.table.entered_by_key.connect(self._act)
        self.add(self.table, 1)

    def draw(self, profile: Profile) -> str:
        self._total_ms = sum([kernel.time_ms for kernel in profile.kernels]) or 1
        self.table.show_records(profile.findings)
        if not profile.findings:
            return "Nothing stands out."
        return "Times are measured, and shares are of all kernels' time. Findings can overlap, so they do not add up."

    def _pick(self, finding: Finding) -> None:
        self.picked.emit(Selection.of_nodes(finding.nodes))

    def _click(self, index: QModelIndex) -> None:
        if index.column() == self._action_column:
            self._act(index)

    def _act(self, index: QModelIndex) -> None:
        if self.drawn is self.profile:
            self.acted_on.emit(self.table.records[index.row()])

    def _time_text(self, finding: Finding) -> str:
        return "" if finding.cost_ms is None else format_ms(finding.cost_ms)

    def _share_text(self, finding: Finding) -> str:
        return "" if finding.cost_ms is None else f"{finding.cost_ms / self._total_ms:.0%}"

    def _action_text(self, finding: Finding) -> str:
        return f"{action_title(available_action(finding, can_run=self.can_run))} ›"
