"""The Outputs pane: the model's outputs in the latest run."""

from collections.abc import Sequence

from PySide6.QtCore import QModelIndex, Signal

from onnxscope.engine.records.graph import OutputSummary
from onnxscope.engine.records.inputs import InputInfo
from onnxscope.engine.text.wording import OUTPUT_COLUMNS, describe_inputs, output_cells
from onnxscope.views.panes.pane import Pane
from onnxscope.views.selection import Selection
from onnxscope.views.widgets.tables import Column, RecordTable

_STRETCHED_COLUMNS = (0, 2)  # the name and the shape


def _column(number: int) -> Column:
    width = None if number in _STRETCHED_COLUMNS else 12
    return Column(OUTPUT_COLUMNS[number], lambda output: output_cells(output)[number], width=width)


class OutputsPane(Pane):
    """Lists each output with its type, shape and statistics. A click on one shows it."""

    picked = Signal(object)  # a Selection
    tensor_picked = Signal(str)

    def __init__(self) -> None:
        super().__init__("Outputs", "Choose Run > Run Once (Ctrl+R) to see this step's outputs.")
        self.table = RecordTable("Outputs", [_column(number) for number in range(len(OUTPUT_COLUMNS))])
        self.table.chosen.connect(lambda output: self.picked.emit(Selection(output.name, role="output")))
        self.table.clicked.connect(self._show)
        self.table.entered_by_key.connect(self._show)
        self.column.addWidget(self.table, 1)

    def select(self, selection: Selection | None) -> None:
        name = selection.name if selection and selection.role == "output" else None
        self.table.mark(lambda output: output.name == name)

    def _show(self, index: QModelIndex) -> None:
        if len(self.table.selected_records) == 1:
            self.tensor_picked.emit(self.table.records[index.row()].name)

    def show_outputs(self, inputs: Sequence[InputInfo], outputs: Sequence[OutputSummary] | None) -> None:
        self.table.show_records(outputs or ())
        if outputs is None:
            self.show_summary(None)
            return
        origin = describe_inputs(any(info.generated for info in inputs))
        self.show_summary(
            f"On {origin}. Minimum, maximum and mean are of the finite values. Click an output to see it."
        )
