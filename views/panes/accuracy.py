"""Where a model lost its accuracy: the error along the graph, and each node's sensitivity."""

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QPointF, Qt, Signal
from PySide6.QtWidgets import QLineEdit, QPushButton

from onnxscope.engine.records.accuracy import Diagnosis, Sensitivity
from onnxscope.engine.text.accuracy import SENSITIVITY_COLUMNS, describe_diagnosis, describe_remedy, sensitivity_cells
from onnxscope.views.panes.pane import ControlledPane
from onnxscope.views.selection import Selection
from onnxscope.views.style.colours import BLUE, RED
from onnxscope.views.widgets.layouts import side_by_side
from onnxscope.views.widgets.plots import frame, label_plot, new_plot, on_pointer
from onnxscope.views.widgets.tables import Column, RecordTable

_ADVICE = "Hold this step against its original, or against another model, to rank the nodes that cost it accuracy."
_FLOOR, _CEILING = 1e-8, 10


def _column(number: int) -> Column:
    def colour(row: Sensitivity) -> str | None:
        return RED if row.overflow else None

    width = None if number == 0 else 12
    return Column(
        SENSITIVITY_COLUMNS[number],
        lambda each: sensitivity_cells(each)[number],
        width,
        colour=colour,
        keeps_end=not number,
    )


class AccuracyPane(ControlledPane):
    picked = Signal(object)

    def __init__(self) -> None:
        super().__init__("Accuracy", _ADVICE)
        self.diagnosis: Diagnosis | None = None
        self.tolerance, self.samples = (
            QLineEdit(placeholderText="by type"),
            QLineEdit(placeholderText="the current inputs"),
        )
        self.against_original, self.against_model = QPushButton("Against the Original"), QPushButton("Against a Model…")
        self.apply = QPushButton("Convert, Keeping These")
        self.apply.setToolTip(
            "Converts the reference to float16, with the list that meets the tolerance kept in float32"
        )
        self.tolerance.setAccessibleName("Tolerance")
        self.tolerance.setMaximumWidth(80)
        self.samples.setAccessibleName("Folder of samples")
        self.curve, self.most_sensitive = (
            pg.PlotCurveItem(pen=pg.mkPen(BLUE, width=2)),
            pg.ScatterPlotItem(pen=None, brush=RED, size=8),
        )
        self.plot = new_plot("Error along the graph", self.curve, self.most_sensitive)
        on_pointer(self.plot, self._at, lambda at: "{}\n{:.1e}".format(*self._drift[at]), self._pick)
        self.table = RecordTable("Sensitivity", [_column(number) for number in range(len(SENSITIVITY_COLUMNS))])
        self.table.setTextElideMode(Qt.TextElideMode.ElideRight)
        self.table.chosen.connect(lambda row: self.picked.emit(Selection(row.candidate_node)))
        self.result.column.addWidget(side_by_side((self.plot, 35), (self.table, 65)), 1)
        fields = "Tolerance", self.tolerance, "Folder of samples", self.samples
        self.set_controls(*fields, self.against_original, self.against_model, self.apply, stretch=self.samples)

    @property
    def _drift(self) -> tuple[tuple[str, float], ...]:
        return self.diagnosis.drift if self.diagnosis else ()

    def show_state(self, diagnosis: Diagnosis | None, *, idle: bool, has_passes: bool) -> None:
        self.against_original.setEnabled(idle and has_passes)
        self.against_model.setEnabled(idle)
        self.apply.setEnabled(idle and bool(diagnosis and diagnosis.keep))
        if diagnosis is not self.diagnosis:
            self.diagnosis = diagnosis
            self.draw()

    def select(self, selection: Selection | None) -> None:
        self.table.mark(selection and (lambda row: row.candidate_node in selection.members))

    def draw(self) -> None:
        if (found := self.diagnosis) is None:
            self.result.show_summary(None)
            return
        summary = describe_diagnosis(found)
        self.result.show_summary(" ".join((summary[0].upper() + summary[1:], describe_remedy(found), *found.notes)))
        self.table.show_records(found.culprits)
        levels = np.log10(np.clip([error for _, error in found.drift], _FLOOR, _CEILING))
        top = {each.candidate_node for each in found.culprits[:5]}
        marked = [at for at, (name, _) in enumerate(found.drift) if name in top]
        self.curve.setData(np.arange(len(levels)), levels)
        self.most_sensitive.setData(x=marked, y=levels[marked])
        label_plot(self.plot, "Along the graph. Dots are the most sensitive nodes", "Error")
        self.plot.getAxis("left").setTicks([[(power, f"1e{power}") for power in range(-8, 2, 2)]])
        frame(self.plot, -1, len(levels), levels.max(initial=-7) + 0.5, levels.min(initial=0) - 0.5)

    def _at(self, point: QPointF) -> int | None:
        return at if 0 <= (at := round(point.x())) < len(self._drift) else None

    def _pick(self, at: int, _: bool) -> None:
        self.picked.emit(Selection(self._drift[at][0]))
