"""Whether the selected backend gives the reference's results, and the nodes that it gets wrong."""

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QComboBox, QPlainTextEdit, QPushButton, QWidget

from onnxscope.engine.records.faults import Fault, Reference
from onnxscope.engine.records.steps import Verification
from onnxscope.engine.text.faults import FAULT_COLUMNS, REFERENCE_TITLES, describe_fault, fault_cells
from onnxscope.engine.text.steps import describe_verification
from onnxscope.engine.text.wording import printable
from onnxscope.views.panes.pane import ControlledPane
from onnxscope.views.selection import Selection
from onnxscope.views.widgets.layouts import side_by_side
from onnxscope.views.widgets.requirement_field import ToleranceField
from onnxscope.views.widgets.tables import Column, RecordTable

_ADVICE = "Run this step on the selected backend and on a reference, to find the nodes that the backend gets wrong."
# In digits. The columns of names share what is left.
_WIDTHS = (None, 14, 8, 17, None, None)


def _column(number: int) -> Column:
    width = _WIDTHS[number]
    return Column(FAULT_COLUMNS[number], lambda row: fault_cells(row)[number], width=width, elide_left=width is None)


class WrongNodePane(ControlledPane):
    """Shows a backend's verdict and faults, with the controls that check it and that reduce the model."""

    picked = Signal(object)  # a Selection

    def __init__(self) -> None:
        super().__init__("Wrong Node", _ADVICE)
        self.verification: Verification | None = None
        self.references = QComboBox()
        self.references.setAccessibleName("Reference")
        for reference, title in REFERENCE_TITLES.items():
            self.references.addItem(title, reference)
        self.tolerance = ToleranceField()
        self.check = QPushButton("Find the Wrong Node")
        self.reduce = QPushButton("Reduce…")
        self.reduce.setToolTip("Writes the fewest nodes that still fail, with their inputs and a script that shows it")
        self.table = RecordTable("Faults", [_column(number) for number in range(len(FAULT_COLUMNS))])
        self.table.setTextElideMode(Qt.TextElideMode.ElideRight)
        self.table.chosen.connect(self._choose)
        self.evidence = QPlainTextEdit(readOnly=True)
        self.evidence.setAccessibleName("Evidence and remedy")
        self._faults = side_by_side((self.table, 65), (self.evidence, 35))
        self.result.column.addWidget(self._faults, 1)
        self.result.column.addStretch()
        gap = QWidget()
        fields = "Reference", self.references, "Tolerance", self.tolerance
        self.set_controls(*fields, self.check, self.reduce, gap, stretch=gap)

    @property
    def reference(self) -> Reference:
        reference: Reference = self.references.currentData()
        return reference

    def show_state(self, verification: Verification | None, *, idle: bool) -> None:
        self.check.setEnabled(idle)
        self.reduce.setEnabled(idle)
        if verification is not self.verification:
            self.verification = verification
            self.draw()

    def select(self, selection: Selection | None) -> None:
        members = selection.members if selection else frozenset()
        self.table.mark(lambda fault: not members.isdisjoint(fault.nodes))
        for fault in self.table.selected_records[:1]:
            self._explain(fault)

    def draw(self) -> None:
        verification = self.verification
        if verification is None:
            self.result.show_summary(None)
            return
        summary = describe_verification(verification)
        summary = f"{summary[0].upper()}{summary[1:]}."
        faults = verification.faults
        if not faults and (first := verification.first_divergence):
            summary += f" The first node that diverges is '{first.node}' ({first.op})."
        self.result.show_summary(summary)
        self._faults.setVisible(bool(faults))
        self.table.show_records(faults)
        self.table.setColumnHidden(FAULT_COLUMNS.index("Inside"), not any(fault.inside for fault in faults))
        if faults:
            self._explain(faults[0])

    def _choose(self, fault: Fault) -> None:
        self._explain(fault)
        self.picked.emit(Selection.of_nodes((fault.node, *fault.nodes)))

    def _explain(self, fault: Fault) -> None:
        self.evidence.setPlainText(printable(describe_fault(fault)))
