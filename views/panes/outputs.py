"""The Outputs pane: the model's outputs in the latest run."""

from collections.abc import Sequence

from onnxscope.engine.records.graph import OutputSummary
from onnxscope.engine.records.inputs import InputInfo
from onnxscope.engine.text.wording import OUTPUT_COLUMNS, describe_inputs, output_cells
from onnxscope.views.panes.pane import Pane
from onnxscope.views.widgets.tables import Column, RecordTable

_STRETCHED_COLUMNS = (0, 2)  # the name and the shape


def _column(number: int) -> Column:
    width = None if number in _STRETCHED_COLUMNS else 12
    return Column(OUTPUT_COLUMNS[number], lambda output: output_cells(output)[number], width=width)


class OutputsPane(Pane):
    """Lists each output with its type, shape and statistics."""

    def __init__(self) -> None:
        super().__init__("Outputs", "Choose Run > Run Once (Ctrl+R) to see this step's outputs.")
        self.table = RecordTable("Outputs", [_column(number) for number in range(len(OUTPUT_COLUMNS))])
        self.column.addWidget(self.table, 1)

    def show_outputs(self, inputs: Sequence[InputInfo], outputs: Sequence[OutputSummary] | None) -> None:
        self.table.show_records(outputs or ())
        if outputs is None:
            self.show_summary(None)
            return
        origin = describe_inputs(any(info.generated for info in inputs))
        self.show_summary(f"On {origin}. Minimum, maximum and mean are of the finite values.")
