"""Where a model lost its accuracy: the error along the graph, and each node's sensitivity."""

from pathlib import Path

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QCheckBox, QHBoxLayout, QPushButton, QVBoxLayout, QWidget

from onnxscope.engine.records.accuracy import MIN_ERROR_REDUCTION, Diagnosis, Sensitivity
from onnxscope.engine.text.accuracy import (
    SENSITIVITY_COLUMNS,
    describe_advice,
    describe_diagnosis,
    describe_remedy,
    sensitivity_cells,
)
from onnxscope.views.panes.pane import ControlledPane
from onnxscope.views.selection import Selection
from onnxscope.views.style.colours import BLUE, RED
from onnxscope.views.style.theme import current_theme
from onnxscope.views.widgets.layouts import side_by_side, stacked
from onnxscope.views.widgets.plots import index_at, label_plot, new_plot, on_pointer, set_plot_range
from onnxscope.views.widgets.requirement_field import RequirementField, SamplesField, ToleranceField
from onnxscope.views.widgets.tables import Column, RecordTable

_ADVICE = "Compare this step with its original, or with another model, to rank the nodes that cost it accuracy."
# The range of errors that the plot's logarithmic axis shows.
_MIN_ERROR = 1e-8
_MAX_ERROR = 10
_MARKED_NODES = 5


def _column(number: int) -> Column:
    is_node_name = number == 0
    return Column(
        SENSITIVITY_COLUMNS[number],
        lambda row: sensitivity_cells(row)[number],
        width=None if is_node_name else max(len(SENSITIVITY_COLUMNS[number]), 11),
        colour=_colour,
        elide_left=is_node_name,
    )


def _colour(row: Sensitivity) -> str | None:
    if (row.gain or 0) < MIN_ERROR_REDUCTION:
        return current_theme().muted
    return RED if row.overflow else None


class AccuracyPane(ControlledPane):
    """Shows a diagnosis, with the controls that start one and the button that applies its keep list."""

    picked = Signal(object)  # a Selection

    def __init__(self) -> None:
        super().__init__("Lost Accuracy", _ADVICE)
        self.diagnosis: Diagnosis | None = None
        self._reference: Path | None = None
        self.tolerance = ToleranceField()
        self.require = RequirementField()
        self.samples = SamplesField()
        self.against_original = QPushButton("Against the Original")
        self.against_model = QPushButton("Against a Reference…")
        self.resume = QPushButton("Continue")
        self.resume.setToolTip("Runs the ablations that there was no time for, and keeps those that have been run")
        self.show_all = QCheckBox()
        self.show_all.toggled.connect(self._fill_table)
        self.apply = QPushButton("Convert, Keeping These")
        self.apply.setToolTip(
            "Converts the reference to float16, with the list that meets the tolerance kept in float32"
        )
        self.copy = QPushButton("Copy the List")
        self.copy.setToolTip("Copies the names of the nodes to keep, which a quantizer takes as the nodes to exclude")
        self.copy.clicked.connect(self._copy_list)
        self.curve = pg.PlotCurveItem(pen=pg.mkPen(BLUE, width=2))
        self.most_sensitive = pg.ScatterPlotItem(pen=None, brush=RED, size=8)
        self.plot = new_plot("Error along the graph", self.curve, self.most_sensitive)
        on_pointer(self.plot, lambda point: index_at(point, len(self._drift)), self._describe, self._pick)
        self.table = RecordTable("Sensitivity", [_column(number) for number in range(len(SENSITIVITY_COLUMNS))])
        self.table.setTextElideMode(Qt.TextElideMode.ElideRight)
        self.table.chosen.connect(lambda row: self.picked.emit(Selection(row.candidate_node)))
        ranking = QWidget()
        under_table = stacked(QHBoxLayout(), self.show_all, self.resume, stretch=self.show_all)
        stacked(QVBoxLayout(ranking), self.table, under_table, stretch=self.table, spacing=2)
        self.result.column.addWidget(side_by_side((self.plot, 35), (ranking, 65)), 1)
        fields = "Tolerance", self.tolerance, "Require", self.require, "Samples", self.samples
        buttons = self.against_original, self.against_model, self.apply, self.copy
        self.set_controls(*fields, *buttons, stretch=self.samples)

    @property
    def _drift(self) -> tuple[tuple[str, float], ...]:
        return self.diagnosis.drift if self.diagnosis else ()

    def show_state(
        self, diagnosis: Diagnosis | None, reference: Path | None = None, *, idle: bool, has_passes: bool
    ) -> None:
        """Shows a diagnosis against this model or these saved outputs, or without them against the original."""
        self.against_original.setEnabled(idle and has_passes)
        self.against_model.setEnabled(idle)
        has_list = bool(diagnosis and diagnosis.keep)
        is_float16 = diagnosis is None or diagnosis.conversion == "float16"
        self.apply.setVisible(is_float16)
        self.apply.setEnabled(idle and has_list)
        self.copy.setVisible(not is_float16)
        self.copy.setEnabled(has_list)
        self.resume.setEnabled(idle)
        if diagnosis is not self.diagnosis:
            self.diagnosis = diagnosis
            self._reference = reference
            self.draw()

    def select(self, selection: Selection | None) -> None:
        members = selection.members if selection else frozenset()
        self.table.mark(lambda row: row.candidate_node in members)

    def draw(self) -> None:
        diagnosis = self.diagnosis
        if diagnosis is None:
            self.result.show_summary(None)
            return
        summary = describe_diagnosis(diagnosis)
        reference = f"The reference is {self._reference or 'the original'}."
        sentences = [
            summary[0].upper() + summary[1:],
            reference,
            describe_remedy(diagnosis),
            describe_advice(diagnosis),
        ]
        self.result.show_summary(" ".join(filter(None, [*sentences, *diagnosis.notes])))
        sensitive = diagnosis.sensitive
        others = len(diagnosis.culprits) - len(sensitive)
        self.show_all.setText(f"Also list the {others:,} that recover nothing or were not tried")
        self.show_all.setVisible(others > 0)
        self.resume.setVisible(diagnosis.out_of_time)
        self._fill_table()
        exponents = np.log10(np.clip([error for _, error in diagnosis.drift], _MIN_ERROR, _MAX_ERROR))
        top = {row.candidate_node for row in sensitive[:_MARKED_NODES]}
        marked = [index for index, (name, _) in enumerate(diagnosis.drift) if name in top]
        self.curve.setData(np.arange(len(exponents)), exponents)
        self.most_sensitive.setData(x=marked, y=exponents[marked])
        label_plot(self.plot, "Along the graph. Dots are the most sensitive nodes", "Error")
        self.plot.getAxis("left").setTicks([[(power, f"1e{power}") for power in range(-8, 2, 2)]])
        low, high = exponents.min(initial=0), exponents.max(initial=-7)
        set_plot_range(self.plot, x=(-1, len(exponents)), y=(low - 0.5, high + 0.5))

    def _copy_list(self) -> None:
        if self.diagnosis is not None:
            QGuiApplication.clipboard().setText(self.diagnosis.keep_option)

    def _fill_table(self) -> None:
        if self.diagnosis is not None:
            self.table.show_records(self.diagnosis.culprits if self.show_all.isChecked() else self.diagnosis.sensitive)

    def _describe(self, index: int) -> str:
        node, error = self._drift[index]
        return f"{node}\n{error:.1e}"

    def _pick(self, index: int, _: bool) -> None:
        node, _error = self._drift[index]
        self.picked.emit(Selection(node))
