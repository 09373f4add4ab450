"""What to do next, by the time affected."""

from PySide6.QtCore import QModelIndex, Qt, Signal

from onnxscope.engine.records.profile import Finding, Profile
from onnxscope.engine.text.wording import format_ms
from onnxscope.views.panes.profile_pane import ProfilePane
from onnxscope.views.selection import Selection
from onnxscope.views.style.theme import current_theme
from onnxscope.views.widgets.tables import Column, RecordTable

_ACTION_COLUMN = 4


class FindingsPane(ProfilePane):
    remedy_chosen = Signal(str)

    def __init__(self) -> None:
        super().__init__("Findings", "Press Profile for a ranked list of what would make this step faster.")
        self.can_apply = True
        self._latency = 1.0
        columns = (
            Column("Time affected", lambda f: "" if f.cost_ms is None else format_ms(f.cost_ms), 12, lambda _: 0),
            Column("Share", lambda f: "" if f.cost_ms is None else f"{f.cost_ms / self._latency:.0%}", 5, lambda _: 0),
            Column("Finding", lambda f: f.title),
            Column("Next step", lambda f: f.advice, colour=lambda _: current_theme().muted),
            Column(
                "",
                lambda f: f"Apply {f.remedy} ›" if f.remedy and self.can_apply else "",
                23,
                colour=lambda _: current_theme().accent,
            ),
        )
        self.table = RecordTable("Findings", columns)
        self.table.setTextElideMode(Qt.TextElideMode.ElideRight)
        self.table.chosen.connect(self._pick)
        self.table.clicked.connect(lambda index: self._apply(index) if index.column() == _ACTION_COLUMN else None)
        self.table.entered_by_key.connect(self._apply)
        self.add(self.table, 1)

    def draw(self, profile: Profile) -> str:
        self._latency = sum([kernel.time_ms for kernel in profile.kernels]) or 1
        self.table.show_records(profile.findings)
        if not profile.findings:
            return "Nothing stands out."
        return "Times are measured, and shares are of all kernels' time. Findings can overlap, so they do not add up."

    def _pick(self, finding: Finding) -> None:
        self.picked.emit(Selection.of_nodes(finding.nodes))

    def _apply(self, index: QModelIndex) -> None:
        if self.can_apply and self.drawn is self.profile and (remedy := self.table.records[index.row()].remedy):
            self.remedy_chosen.emit(remedy)
