"""The Compare pane: the times of two profiles or models, node by node."""

from collections.abc import Sequence

import numpy as np
from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QPushButton

from onnxscope.engine.records.comparisons import Comparison, NodeChange
from onnxscope.engine.text.comparisons import comparison_facts, describe_change, describe_operators
from onnxscope.engine.text.requirements import describe_accuracy
from onnxscope.engine.text.wording import counted, format_ms
from onnxscope.views.panes.pane import ControlledPane
from onnxscope.views.selection import Selection
from onnxscope.views.style.colours import BLUE, GREY, RED
from onnxscope.views.style.theme import current_theme
from onnxscope.views.widgets.blocks import Blocks
from onnxscope.views.widgets.combo_box import ElidedComboBox
from onnxscope.views.widgets.layouts import side_by_side
from onnxscope.views.widgets.names import one_line
from onnxscope.views.widgets.plots import label_plot, new_plot, on_pointer, set_plot_range
from onnxscope.views.widgets.requirement_field import RequirementField, SamplesField
from onnxscope.views.widgets.tables import Column, RecordTable, number_column

_ADVICE = (
    "Profile two steps or adapters to compare them here, or add a capture, "
    "or run another model interleaved with this one."
)
_MAX_FACTS = 10
_BAR_PALETTE = (GREY, BLUE, RED)
_BAR_CLASSES = {"same": 0, "less": 1, "more": 2}  # by verdict, an index into the palette


def _change_colour(node: NodeChange) -> str:
    theme = current_theme()
    colours = {"same": theme.muted, "less": theme.accent, "more": RED}
    return colours[node.time_ms.verdict]


def _change_ms(node: NodeChange) -> float:
    return node.time_ms.after - node.time_ms.before


def _ms_or_blank(time_ms: float) -> str:
    return format_ms(time_ms) if time_ms else ""


_COLUMNS = (
    Column("Node", lambda node: node.name, tooltip=lambda node: "\n".join(node.nodes[:20]), elide_left=True),
    Column("Operators", describe_operators),
    number_column("Baseline", lambda node: node.time_ms.before, _ms_or_blank, width=8),
    number_column("Candidate", lambda node: node.time_ms.after, _ms_or_blank, width=9),
    Column(
        "Change",
        lambda node: describe_change(node.time_ms),
        width=18,
        align_right=True,
        sort_key=_change_ms,
        colour=_change_colour,
    ),
)


class ComparePane(ControlledPane):
    """Shows a comparison, under the controls that choose its baseline and its candidate."""

    chosen = Signal()  # another baseline or candidate
    picked = Signal(object)  # a Selection or None

    def __init__(self) -> None:
        super().__init__("Compare", _ADVICE)
        self.comparison: Comparison | None = None
        self.baseline = ElidedComboBox("Baseline", 24)
        self.candidate = ElidedComboBox("Candidate", 24)
        self.require = RequirementField()
        self.samples = SamplesField()
        self.add_capture = QPushButton("Add a Capture…")
        self.run_model = QPushButton("Time a Baseline Model…")
        for box in (self.baseline, self.candidate):
            box.activated.connect(self.chosen)
        self.bars = Blocks()
        self.table = RecordTable("Changes by node", _COLUMNS)
        self.plot = new_plot("Change in time by node", self.bars)
        on_pointer(self.plot, self.bars.bar_at, self._describe, lambda index, _: self._pick(self._nodes[index]))
        self.table.setTextElideMode(Qt.TextElideMode.ElideRight)
        self.table.chosen.connect(self._pick)
        self.result.column.addWidget(side_by_side((self.plot, 30), (self.table, 70)), 1)
        fields = "Baseline", self.baseline, "Candidate", self.candidate
        timing = "Require", self.require, "Samples", self.samples, self.run_model
        self.set_controls(*fields, self.add_capture, *timing, stretch=self.samples)

    @property
    def _nodes(self) -> tuple[NodeChange, ...]:
        return self.comparison.nodes if self.comparison else ()

    def show_choices(self, titles: Sequence[str], baseline: int, candidate: int) -> None:
        for box, current in ((self.baseline, baseline), (self.candidate, candidate)):
            box.clear()
            box.setPlaceholderText("")
            box.addItems([one_line(title) for title in titles])
            box.setCurrentIndex(current)
            box.setEnabled(len(titles) > 1)

    def show_pair(self, baseline: str, candidate: str) -> None:
        """Names two models that ran interleaved, and are none of the choices."""
        for box, title in ((self.baseline, baseline), (self.candidate, candidate)):
            box.setPlaceholderText(one_line(title))
            box.setCurrentIndex(-1)

    def show_comparison(self, comparison: Comparison | None) -> None:
        self.comparison = comparison
        self.draw()

    def draw(self) -> None:
        self.table.show_records(self._nodes)
        if self.comparison is None:
            self.result.show_summary(None)
            return
        self.result.show_summary(_summary(self.comparison))
        changes = np.array([_change_ms(node) for node in self._nodes])
        xs = np.arange(len(changes))
        sides = (xs - 0.5, np.minimum(changes, 0), xs + 0.5, np.maximum(changes, 0))
        classes = [_BAR_CLASSES[node.time_ms.verdict] for node in self._nodes]
        self.bars.set_blocks(sides, classes, _BAR_PALETTE)
        label_plot(self.plot, "Nodes. Grey is within noise", "Change (ms)")
        margin = 0.05 * np.abs(changes).max(initial=1e-3)
        y_range = (changes.min(initial=0) - margin, changes.max(initial=0) + margin)
        set_plot_range(self.plot, x=(-1, max(len(changes), 8)), y=y_range)

    def select(self, selection: Selection | None) -> None:
        if selection is None or not self.isVisible():
            self.bars.mark([])
            self.table.mark(None)
            return
        names = {*selection.origins, *selection.members}

        def is_selected(node: NodeChange) -> bool:
            return not names.isdisjoint(node.nodes)

        self.bars.mark([index for index, node in enumerate(self._nodes) if is_selected(node)])
        self.table.mark(is_selected)

    def _describe(self, index: int) -> str:
        node = self._nodes[index]
        return f"{node.name}\n{describe_operators(node)}: {describe_change(node.time_ms)}"

    def _pick(self, node: NodeChange) -> None:
        self.picked.emit(Selection.of_nodes(node.nodes))


def _summary(comparison: Comparison) -> str:
    sentences = [f"{'Passed' if each.passed else 'Failed'}. {describe_accuracy(each)}" for each in comparison.accuracy]
    facts = comparison_facts(comparison)
    sentences += [f"{name} {value}." for name, value in facts[:_MAX_FACTS]]
    if len(facts) > _MAX_FACTS:
        sentences.append(f"{counted(len(facts) - _MAX_FACTS, 'more difference')} not shown.")
    sentences += [f"{each.title}. {each.advice}" for each in comparison.findings]
    if comparison.mismatches:
        sentences.append(f"Not measured alike: {'; '.join(comparison.mismatches)}.")
    return " ".join([*sentences, *comparison.notes])
