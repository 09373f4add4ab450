"""The Quantize pane: the candidates of a search, by accuracy against latency and size."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QCheckBox, QComboBox, QPushButton, QSpinBox

from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.quantization import QUANTIZE_SECONDS, Candidate, Goal, Quantization
from onnxscope.engine.text.quantization import (
    CANDIDATE_COLUMNS,
    candidate_cells,
    describe_candidate,
    describe_method,
    describe_outcome,
    latency_interval,
)
from onnxscope.views.panes.pane import ControlledPane
from onnxscope.views.style.theme import plain_tooltip
from onnxscope.views.widgets.candidate_plot import CandidatePlot, candidate_colour
from onnxscope.views.widgets.layouts import side_by_side
from onnxscope.views.widgets.plots import size_unit
from onnxscope.views.widgets.range_plot import RangePlot
from onnxscope.views.widgets.requirement_field import RequirementField, SamplesField
from onnxscope.views.widgets.tables import Column, RecordTable

_ADVICE = (
    "Choose a folder of real samples and the accuracy that you need. "
    "The search finds the fastest or the smallest quantized model that keeps it."
)
_WORKING = "Working. The status bar shows the progress. When a search ends, its candidates appear here."
_GOALS: dict[str, Goal] = {"Fastest": "latency", "Smallest": "size"}
_COLUMN_WIDTHS = (None, 11, 9, 9, 8, 8)  # for CANDIDATE_COLUMNS
_MAX_SECONDS = 86_400


@dataclass(frozen=True)
class QuantizeForm:
    """What the user has entered."""

    samples: str
    requirements: str
    goal: Goal
    seconds: int
    running: RunOptions
    reduce_range: bool = False


class QuantizePane(ControlledPane):
    """Shows a search's candidates, under the controls that start one."""

    requested = Signal(object)  # a QuantizeForm
    applied = Signal(object)  # the Candidate to make steps of

    def __init__(self) -> None:
        super().__init__("Quantize", _ADVICE)
        self.quantization: Quantization | None = None
        self._backends: list[tuple[str, RunOptions]] = []
        self._is_idle = False
        self.samples = SamplesField()
        self.browse = QPushButton("Choose…")
        self.requirement = RequirementField()
        self.goal = QComboBox()
        self.goal.addItems(list(_GOALS))
        self.backend = QComboBox(minimumContentsLength=16)
        self.backend.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.seconds = QSpinBox(minimum=1, maximum=_MAX_SECONDS, suffix=" s")
        self.seconds.setValue(int(QUANTIZE_SECONDS))
        self.seconds.setToolTip("Time limit for the search")
        self.goal.setAccessibleName("Goal")
        self.backend.setAccessibleName("Backend to measure on")
        self.seconds.setAccessibleName("Time limit")
        self.reduce_range = QCheckBox("7-bit")
        self.reduce_range.setToolTip("Uses 7-bit weights, whose int8 sums cannot saturate on x86 CPUs without VNNI")
        self.start = QPushButton("Search")
        self.start.clicked.connect(self._request)
        self.samples.returnPressed.connect(self.start.click)
        self.requirement.returnPressed.connect(self.start.click)
        self.apply = QPushButton("Apply as Steps")
        self.apply.setToolTip("Adds the selected candidate's passes to the steps, from where it can be exported")
        self.apply.clicked.connect(self._apply)

        self.table = RecordTable("Candidates", [self._column(*each) for each in enumerate(_COLUMN_WIDTHS)])
        self.table.setTextElideMode(Qt.TextElideMode.ElideRight)
        self.table.chosen.connect(self._show_selected)
        self.table.doubleClicked.connect(self.apply.click)
        self.table.entered_by_key.connect(self.apply.click)
        self.by_latency = CandidatePlot("Accuracy against latency", self._pick)
        self.by_size = CandidatePlot("Accuracy against size", self._pick)
        self.ranges = RangePlot()
        shares = (self.table, 46), (self.by_latency.widget, 18), (self.by_size.widget, 18), (self.ranges, 18)
        self.result.column.addWidget(side_by_side(*shares), 1)
        self.set_controls(
            *("Samples", self.samples, self.browse),
            *("Require", self.requirement),
            *(self.goal, "on", self.backend, self.reduce_range, self.seconds),
            *(self.start, self.apply),
            stretch=self.samples,
        )

    @property
    def selected(self) -> Candidate | None:
        records = self.table.selected_records
        return records[0] if len(records) == 1 else None

    def show_backends(self, backends: Sequence[tuple[str, RunOptions]]) -> None:
        """Offers these titles with their options. The first is the default."""
        if list(backends) != self._backends:
            position = max(self.backend.currentIndex(), 0)
            self._backends = list(backends)
            self.backend.clear()
            self.backend.addItems([title for title, _ in backends])
            self.backend.setCurrentIndex(min(position, len(backends) - 1))

    def show_state(self, quantization: Quantization | None, *, idle: bool, busy: bool = False) -> None:
        self.result.advice.setText(_WORKING if busy else _ADVICE)
        self._is_idle = idle
        self.start.setEnabled(idle)
        if quantization is not self.quantization:
            self.quantization = quantization
            self.table.show_records(quantization.candidates if quantization else ())
            self.table.mark(lambda candidate: quantization is not None and candidate is quantization.best)
            self.draw()
        self.apply.setEnabled(idle and self.selected is not None)

    def clear_form(self) -> None:
        """Forgets the samples and the requirement, which suit only the model that they were chosen for."""
        self.samples.clear()
        self.requirement.clear()

    def show_tensor_among(self, names: Iterable[str]) -> None:
        self.ranges.show_one_of(names)

    def draw(self) -> None:
        result = self.quantization
        if result is None:
            self.result.show_summary(None)
            return
        self.result.show_summary(" ".join([describe_outcome(result), *result.warnings]))
        self.result.summary.setToolTip(plain_tooltip(" ".join([describe_method(result), *result.notes])))
        self.by_latency.draw(result, "Latency (ms)", lambda each: each.latency_ms, result.original_latency_ms)
        unproven = {at: each for at, each in enumerate(result.candidates) if each.speed_up.value is None}
        self.by_latency.show_intervals({at: latency_interval(result, each) for at, each in unproven.items()})
        unit, unit_bytes = size_unit(result.original_size_bytes)
        original_size = result.original_size_bytes / unit_bytes
        self.by_size.draw(result, f"Size ({unit})", lambda each: each.size_bytes / unit_bytes, original_size)
        self._show_selected()

    def _column(self, number: int, width: int | None) -> Column:
        def text(candidate: Candidate) -> str:
            return candidate_cells(self.quantization, candidate)[number] if self.quantization else ""

        def tooltip(candidate: Candidate) -> str:
            return describe_candidate(self.quantization, candidate) if self.quantization else ""

        def colour(candidate: Candidate) -> str | None:
            is_result = number == len(CANDIDATE_COLUMNS) - 1
            result = self.quantization
            if result is None or not is_result or (candidate.passed and candidate is not result.best):
                return None
            return candidate_colour(result, candidate)

        return Column(CANDIDATE_COLUMNS[number], text, width=width, colour=colour, tooltip=tooltip)

    def _show_selected(self) -> None:
        assert self.quantization is not None
        selected = self.selected
        index = None if selected is None else self.quantization.candidates.index(selected)
        self.by_latency.mark(index)
        self.by_size.mark(index)
        self.ranges.show_ranges(self.quantization.histograms, selected.ranges if selected else {})
        self.apply.setEnabled(self._is_idle and selected is not None)

    def _pick(self, candidate: Candidate, is_double: bool) -> None:
        self.table.mark(lambda each: each is candidate)
        self._show_selected()
        if is_double:
            self.apply.click()

    def _request(self) -> None:
        running = self._backends[self.backend.currentIndex()][1] if self._backends else RunOptions()
        goal = _GOALS[self.goal.currentText()]
        samples = self.samples.text().strip()
        seconds = self.seconds.value()
        reduce_range = self.reduce_range.isChecked()
        self.requested.emit(QuantizeForm(samples, self.requirement.text(), goal, seconds, running, reduce_range))

    def _apply(self) -> None:
        if self.selected is not None:
            self.applied.emit(self.selected)
