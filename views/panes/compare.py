"""Two profiles or models, node by node."""

from collections.abc import Sequence

import numpy as np
from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QPushButton, QWidget

from onnxscope.engine.records.comparisons import Comparison, NodeChange
from onnxscope.engine.text.comparisons import comparison_facts, describe_change, describe_operators
from onnxscope.engine.text.wording import format_ms
from onnxscope.views.panes.pane import ControlledPane
from onnxscope.views.selection import Selection
from onnxscope.views.style.colours import BLUE, GREY, RED
from onnxscope.views.style.theme import current_theme
from onnxscope.views.widgets.blocks import Blocks
from onnxscope.views.widgets.combo_box import ElidedComboBox
from onnxscope.views.widgets.layouts import side_by_side
from onnxscope.views.widgets.names import one_line
from onnxscope.views.widgets.plots import frame, label_plot, new_plot, on_pointer
from onnxscope.views.widgets.tables import Column, RecordTable

_ADVICE = (
    "Profile two steps or adapters to compare them here, or add a capture, or run another model in turns with this one."
)
_TRENDS = {"same": GREY, "less": BLUE, "more": RED}


def _colour(node: NodeChange) -> str:
    return {"same": current_theme().muted, "less": current_theme().accent, "more": RED}[node.time_ms.verdict]


_COLUMNS = (
    Column("Node", lambda node: node.name, tip=lambda node: "\n".join(node.nodes[:20]), keeps_end=True),
    Column("Operators", describe_operators),
    Column(
        "Baseline", lambda n: format_ms(n.time_ms.before) if n.time_ms.before else "", 8, lambda n: n.time_ms.before
    ),
    Column("Candidate", lambda n: format_ms(n.time_ms.after) if n.time_ms.after else "", 9, lambda n: n.time_ms.after),
    Column("Change", lambda n: describe_change(n.time_ms), 18, lambda n: n.time_ms.after - n.time_ms.before, _colour),
)


class ComparePane(ControlledPane):
    chosen = Signal()
    picked = Signal(object)

    def __init__(self) -> None:
        super().__init__("Compare", _ADVICE)
        self.comparison: Comparison | None = None
        self.baseline, self.candidate = ElidedComboBox("Baseline", 34), ElidedComboBox("Candidate", 34)
        self.add_capture, self.run_model = QPushButton("Add a Capture…"), QPushButton("Run Against a Model…")
        for box in (self.baseline, self.candidate):
            box.activated.connect(self.chosen)
        self.bars, self.table = Blocks(), RecordTable("Changes by node", _COLUMNS)
        self.plot = new_plot("Change in time by node", self.bars)
        on_pointer(
            self.plot,
            lambda point: self.bars.at(point, any_height=True),
            self._describe,
            lambda at, _: self._pick(self._nodes[at]),
        )
        self.table.setTextElideMode(Qt.TextElideMode.ElideRight)
        self.table.chosen.connect(self._pick)
        self.result.column.addWidget(side_by_side((self.plot, 30), (self.table, 70)), 1)
        fields = "Baseline", self.baseline, "Candidate", self.candidate
        self.set_controls(*fields, gap := QWidget(), self.add_capture, self.run_model, stretch=gap)

    @property
    def _nodes(self) -> tuple[NodeChange, ...]:
        return self.comparison.nodes if self.comparison else ()

    def show_choices(self, titles: Sequence[str], baseline: int, candidate: int) -> None:
        for box, current in ((self.baseline, baseline), (self.candidate, candidate)):
            box.clear()
            box.addItems([one_line(title) for title in titles])
            box.setCurrentIndex(current)
            box.setEnabled(len(titles) > 1)

    def show_pair(self, baseline: str, candidate: str) -> None:
        """Names two that ran in turns, and are none of the choices."""
        for box, title in ((self.baseline, baseline), (self.candidate, candidate)):
            box.setPlaceholderText(one_line(title))
            box.setCurrentIndex(-1)

    def show_comparison(self, comparison: Comparison | None) -> None:
        self.comparison = comparison
        self.draw()

    def draw(self) -> None:
        self.table.show_records(self._nodes)
        if (comparison := self.comparison) is None:
            self.result.show_summary(None)
            return
        facts = " ".join(f"{name} {value}." for name, value in comparison_facts(comparison)[:8])
        unlike = f" Not measured alike: {'; '.join(comparison.mismatches)}." * bool(comparison.mismatches)
        self.result.show_summary(f"{facts}{unlike} {' '.join(comparison.notes)}")
        deltas, places = (
            np.array([n.time_ms.after - n.time_ms.before for n in self._nodes]),
            np.arange(len(self._nodes)),
        )
        classes = [list(_TRENDS).index(node.time_ms.verdict) for node in self._nodes]
        self.bars.set_blocks(
            (places - 0.5, np.minimum(deltas, 0), places + 0.5, np.maximum(deltas, 0)), classes, list(_TRENDS.values())
        )
        label_plot(self.plot, "Nodes. Grey is within noise", "Change (ms)")
        reach = 0.05 * np.abs(deltas).max(initial=1e-3)
        frame(self.plot, -1, max(len(deltas), 8), deltas.max(initial=0) + reach, deltas.min(initial=0) - reach)

    def select(self, selection: Selection | None) -> None:
        origins = {*selection.origins, *selection.members} if selection and self.isVisible() else set()
        self.bars.mark(
            [at for at, node in enumerate(self._nodes) if not origins.isdisjoint(node.nodes)] if origins else []
        )
        self.table.mark((lambda node: not origins.isdisjoint(node.nodes)) if origins else None)

    def _describe(self, at: int) -> str:
        node = self._nodes[at]
        return f"{node.name}\n{describe_operators(node)}: {describe_change(node.time_ms)}"

    def _pick(self, node: NodeChange) -> None:
        self.picked.emit(Selection.of_nodes(node.nodes))
