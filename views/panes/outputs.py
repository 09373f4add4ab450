"""The results of the latest run."""

from collections.abc import Sequence

from onnxscope.engine.records.graph import OutputSummary
from onnxscope.engine.records.inputs import InputInfo
from onnxscope.engine.text.wording import OUTPUT_COLUMNS, describe_inputs, output_cells
from onnxscope.views.panes.pane import Pane
from onnxscope.views.widgets.tables import Column, RecordTable


def _column(number: int) -> Column:
    return Column(OUTPUT_COLUMNS[number], lambda output: output_cells(output)[number], None if number in (0, 2) else 12)


class OutputsPane(Pane):
    def __init__(self) -> None:
        super().__init__("Outputs", "Press Run to see this step's outputs.")
        self.table = RecordTable("Outputs", [_column(number) for number in range(len(OUTPUT_COLUMNS))])
        self.column.addWidget(self.table, 1)

    def show_outputs(self, inputs: Sequence[InputInfo], outputs: Sequence[OutputSummary] | None) -> None:
        self.table.show_records(outputs or ())
        origin = describe_inputs(any(each.generated for each in inputs))
        self.show_summary(
            None if outputs is None else f"On {origin}. Minimum, maximum and mean are of the finite values."
        )
