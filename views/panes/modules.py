"""The Modules pane: time, memory and FLOPs by module, as a tree table and as a flame graph."""

from collections.abc import Iterator

from PySide6.QtWidgets import QComboBox, QHBoxLayout, QVBoxLayout, QWidget

from onnxscope.engine.records.profile import Profile
from onnxscope.engine.text.modules import Measure, Module, describe_module, format_amount
from onnxscope.engine.text.profile import describe_untimed
from onnxscope.views.panes.module_pane import ModulePane, is_selected
from onnxscope.views.widgets.labels import ElidedLabel
from onnxscope.views.widgets.layouts import stacked
from onnxscope.views.widgets.module_blocks import ModuleBlocks, flame_spans
from onnxscope.views.widgets.module_tree import ModuleTree
from onnxscope.views.widgets.plots import label_plot, new_plot, on_pointer, set_plot_range

_MIN_ROWS = 5
_EXPLANATIONS = {
    Measure.TIME: "The kernels' medians sum to {}.",
    Measure.MEMORY: "The sizes shown sum to {}, which are not all in use at once.",
    Measure.FLOPS: "The kernels compute {}.",
}


class ModulesPane(ModulePane):
    """Shows the tree of modules twice, ranked and sized by the measure that the user chooses."""

    def __init__(self, title: str = "Modules", measure: Measure = Measure.TIME) -> None:
        super().__init__(title, "Press Profile to see the time, memory and FLOPs of each module.")
        self.root = Module("", "", (), ())
        self.measure = QComboBox()
        self.measure.setAccessibleName("Rank modules by")
        for each in Measure:
            self.measure.addItem(each.value, each)
        self.measure.setCurrentText(measure.value)
        self.measure.currentIndexChanged.connect(self.redraw)
        self.total = ElidedLabel()
        self.tree = ModuleTree(title)
        self.tree.chosen.connect(self.pick_module)
        self.blocks = ModuleBlocks()
        self.plot = new_plot("Flame graph", self.blocks)
        self.plot.hideAxis("left")
        self.plot.hideAxis("bottom")
        self.plot.setAccessibleDescription("A click selects a module, and a double click zooms to it.")
        on_pointer(self.plot, self.blocks.at, self._describe, self._pick)
        self.summary.hide()  # It stands beside the choice of measure, to leave the rows more height.
        self.add(self.tree, 1)
        controls = stacked(QHBoxLayout(), self.measure, self.total, stretch=self.total, spacing=6)
        flame_graph = QWidget()
        stacked(QVBoxLayout(flame_graph), controls, self.plot, stretch=self.plot, spacing=2)
        self.add(flame_graph, 1)

    @property
    def ranked_by(self) -> Measure:
        measure: Measure = self.measure.currentData()
        return measure

    def prepare(self, profile: Profile) -> Iterator[None]:
        yield from super().prepare(profile)
        self.tree.show_modules(self.tree_of(profile), self.ranked_by)
        yield

    def draw(self, profile: Profile) -> str:
        measure = self.ranked_by
        self.root = self.tree_of(profile)
        spans = flame_spans(self.root, measure)
        self.blocks.show_spans(spans, lambda module: module.label)
        rows = max([_MIN_ROWS, *(span.depth + 1 for span in spans)])
        label_plot(self.plot, "", "")
        set_plot_range(self.plot, x=(0, self.root.amount(measure) or 1), y=(-rows, 0.05))
        total = _EXPLANATIONS[measure].format(format_amount(self.root, measure))
        if measure is Measure.TIME and (untimed := describe_untimed(profile.kernels)):
            total = f"{untimed}. {total}"
        self.total.setText(total)
        return total

    def mark(self, members: frozenset[str]) -> None:
        self.tree.mark(members)
        self.blocks.mark_where(lambda module: is_selected(module, members))

    def _describe(self, number: int) -> str:
        return describe_module(self.blocks.spans[number].module, self.root)

    def _pick(self, number: int, is_double: bool) -> None:
        span = self.blocks.spans[number]
        if is_double:
            self.plot.setXRange(span.start, span.end, padding=0)
        else:
            self.pick_module(span.module)


class ModuleMemoryPane(ModulesPane):
    """The same tree and flame graph, which start out sized by memory."""

    def __init__(self) -> None:
        super().__init__("Memory by Module", Measure.MEMORY)
