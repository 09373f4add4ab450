"""The Outputs pane: the model's outputs in the latest run."""

from collections.abc import Sequence

from PySide6.QtCore import QModelIndex, Signal
from PySide6.QtWidgets import QCheckBox

from onnxscope.engine.records.graph import OutputSummary
from onnxscope.engine.records.inputs import InputInfo
from onnxscope.engine.text.generation import cache_groups, merged_summary
from onnxscope.engine.text.wording import OUTPUT_COLUMNS, describe_inputs, output_cells
from onnxscope.views.panes.pane import Pane
from onnxscope.views.selection import Selection
from onnxscope.views.widgets.tables import Column, RecordTable

_STRETCHED_COLUMNS = (0, 2)  # the name and the shape


def _column(number: int) -> Column:
    width = None if number in _STRETCHED_COLUMNS else 12
    return Column(OUTPUT_COLUMNS[number], lambda output: output_cells(output)[number], width=width)


class OutputsPane(Pane):
    """Lists each output with its type, shape and statistics. A click on one shows it.

    The tensors of a KV cache share a row, so that they do not bury the logits.
    """

    picked = Signal(object)  # a Selection
    tensor_picked = Signal(str)

    def __init__(self) -> None:
        super().__init__("Outputs", "Choose Run > Run Once (Ctrl+R) to see this step's outputs.")
        self._outputs: Sequence[OutputSummary] = ()
        self._names_in_row: dict[str, list[str]] = {}  # by the row's name
        self.table = RecordTable("Outputs", [_column(number) for number in range(len(OUTPUT_COLUMNS))])
        self.table.chosen.connect(self._pick)
        self.table.clicked.connect(self._show)
        self.table.entered_by_key.connect(self._show)
        self.list_cache = QCheckBox("List each tensor of the KV cache")
        self.list_cache.toggled.connect(self._fill_table)
        self.list_cache.hide()
        self.column.addWidget(self.table, 1)
        self.column.addWidget(self.list_cache)

    def select(self, selection: Selection | None) -> None:
        name = selection.name if selection and selection.role == "output" else None
        self.table.mark(lambda row: name in self._names_in_row[row.name])

    def show_outputs(self, inputs: Sequence[InputInfo], outputs: Sequence[OutputSummary] | None) -> None:
        self._outputs = outputs or ()
        self._fill_table()
        if outputs is None:
            self.show_summary(None)
            return
        origin = describe_inputs(any(info.generated for info in inputs))
        self.show_summary(
            f"On {origin}. Minimum, maximum and mean are of the finite values. Click an output to see it."
        )

    def _fill_table(self) -> None:
        groups = cache_groups(self._outputs)
        self.list_cache.setVisible(len(groups) < len(self._outputs))
        if self.list_cache.isChecked():
            groups = [(output, [output]) for output in self._outputs]
        self._names_in_row = {row.name: [each.name for each in members] for row, members in groups}
        self.table.show_records([merged_summary(row.name, members) for row, members in groups])

    def _pick(self, row: OutputSummary) -> None:
        self.picked.emit(Selection(self._names_in_row[row.name][0], role="output"))

    def _show(self, index: QModelIndex) -> None:
        if len(self.table.selected_records) != 1:
            return
        names = self._names_in_row[self.table.records[index.row()].name]
        if len(names) == 1:
            self.tensor_picked.emit(names[0])
        else:
            self.list_cache.setChecked(True)
