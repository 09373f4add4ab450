"""The Tensor pane: one tensor's statistics and histogram, with a slice of its values or a visualization."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QEvent, QRectF, Signal
from PySide6.QtWidgets import QComboBox, QHBoxLayout, QPushButton, QSpinBox, QStackedWidget, QTableView, QWidget

from onnxscope.engine.records.tensors import SliceChoice, TensorSlice, TensorStatistics
from onnxscope.engine.records.visualizations import Visualization, VisualizationChoice, VisualizationOffer
from onnxscope.engine.text.wording import format_tensor
from onnxscope.views.panes.pane import Pane
from onnxscope.views.panes.visualization import VISUALIZATION_TITLES, VisualizationView
from onnxscope.views.style.colours import BLUE
from onnxscope.views.style.theme import current_theme
from onnxscope.views.widgets.array_model import ArrayModel
from onnxscope.views.widgets.copying import RowCopier
from onnxscope.views.widgets.heat import NON_FINITE_LEGEND, colour_map, colour_range, non_finite_marks
from onnxscope.views.widgets.labels import ElidedLabel, plain_label
from onnxscope.views.widgets.layouts import side_by_side, stacked
from onnxscope.views.widgets.plots import new_plot, reset_plot

_MAX_AXES = 12


class TensorPane(Pane):
    """Shows one tensor. It holds only a slice of the values, and requests another when the user moves."""

    slice_requested = Signal(object)  # a SliceChoice

    def __init__(self) -> None:
        super().__init__("Tensor", "Click a tensor in the Inspector, or a shape on the graph, to see its values.")
        self.statistics: TensorStatistics | None = None
        self.shown: TensorSlice | None = None
        self._choice = SliceChoice(None, None, ())
        self.heading = ElidedLabel()
        self.save = QPushButton("Save as .npy…")
        self.heading.setContentsMargins(4, 0, 4, 0)
        self.rows = QComboBox()
        self.columns = QComboBox()
        self.index_boxes = [QSpinBox(prefix=f"axis {axis} at ") for axis in range(_MAX_AXES)]
        self._labels = [plain_label(text, wrap=False) for text in ("Rows", "Columns")]
        self.rows.setAccessibleName("Axis shown as rows")
        self.rows.activated.connect(self._choose_row_axis)
        self.columns.setAccessibleName("Axis shown as columns")
        self.columns.activated.connect(self._choose_column_axis)
        for axis, spin in enumerate(self.index_boxes):
            spin.hide()
            spin.setKeyboardTracking(False)
            spin.setAccessibleName(f"Index on axis {axis}")
            spin.valueChanged.connect(partial(self._set_index, axis))
        controls = (self._labels[0], self.rows, self._labels[1], self.columns, *self.index_boxes)
        self._slice_controls = QWidget()
        stacked(QHBoxLayout(self._slice_controls), *controls, spacing=5)
        self.view_as = QComboBox(sizeAdjustPolicy=QComboBox.SizeAdjustPolicy.AdjustToContents)
        self.view_as.setAccessibleName("Show as")
        self.view_as.activated.connect(self._choose_view)
        self._visualization_choices: tuple[VisualizationChoice, ...] = ()  # the drop-down's entries after "Values"
        top_row = stacked(
            QHBoxLayout(), self.heading, self._slice_controls, self.view_as, self.save, stretch=self.heading, spacing=5
        )
        self.column.insertLayout(0, top_row)

        self.histogram = new_plot("Histogram")
        self.heat = new_plot("Heat map")
        self.bars = pg.PlotDataItem()
        self.image = pg.ImageItem(axisOrder="row-major")
        self.non_finite = pg.ImageItem(axisOrder="row-major")
        self._scale = pg.ColorBarItem(width=8, interactive=False, colorMapMenu=False)
        self._scale.setImageItem(self.image, insert_in=self.heat.getPlotItem())
        self.heat.setMouseEnabled(x=True, y=True)
        self.heat.invertY()
        self.heat.scene().sigMouseClicked.connect(self._go_to_cell)
        self.table = QTableView(wordWrap=False)
        self._values = ArrayModel(self)
        self.table.setAccessibleName("Values")
        self.table.setModel(self._values)
        RowCopier(self.table)
        self.table.horizontalHeader().setDefaultSectionSize(self.fontMetrics().horizontalAdvance("0" * 10))
        self.table.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 6)
        self._values_page = side_by_side((self.histogram, 30), (self.heat, 40), (self.table, 40))
        self.visualizations = VisualizationView()
        self._pages = QStackedWidget()
        self._pages.addWidget(self._values_page)
        self._pages.addWidget(self.visualizations)
        self.column.addWidget(self._pages, 1)

    def show_tensor(
        self, name: str, origin: str, statistics: TensorStatistics, first: TensorSlice, offer: VisualizationOffer
    ) -> None:
        """Shows a tensor and its first slice or visualization. `origin` is a sentence on where the values came from."""
        self.statistics = statistics
        self._choice = first.choice
        shape = statistics.shape
        self.heading.setText(f"{name}: {format_tensor(statistics.dtype, shape)}")
        self.show_summary(f"{_describe(statistics)} {origin}")
        for box in (self.rows, self.columns):
            box.clear()
            box.addItems([f"axis {axis}" for axis in range(len(shape))])
        for widget in (self.rows, self.columns, *self._labels):
            widget.setVisible(len(shape) > 2)
        self._show_choice()
        self._draw_histogram()
        self.show_slice(first)
        self._visualization_choices = offer.choices
        self.view_as.clear()
        self.view_as.addItems(["Values", *(VISUALIZATION_TITLES[choice.kind] for choice in offer.choices)])
        self.view_as.setVisible(bool(offer.choices))
        self._show_page(self._values_page)
        self.visualizations.visualization = None
        self.show_visualization(offer.first)

    def show_visualization(self, visualization: Visualization | None) -> None:
        """Turns to a visualization, unless it is none or has been drawn already."""
        if visualization is None or visualization is self.visualizations.visualization:
            return
        kinds = [choice.kind for choice in self._visualization_choices]
        self.view_as.setCurrentIndex(1 + kinds.index(visualization.choice.kind))
        self.visualizations.show_visualization(visualization)
        self._show_page(self.visualizations)

    def _show_page(self, page: QWidget) -> None:
        self._pages.setCurrentWidget(page)
        self._slice_controls.setVisible(page is self._values_page)

    def _choose_view(self, position: int) -> None:
        if position == 0:
            self._show_page(self._values_page)
        else:
            self.visualizations.requested.emit(self._visualization_choices[position - 1])

    def show_slice(self, tensor_slice: TensorSlice) -> None:
        self.shown = tensor_slice
        choice = tensor_slice.choice
        first_row = 0 if choice.rows is None else choice.place[choice.rows]
        first_column = 0 if choice.columns is None else choice.place[choice.columns]
        self._values.show_array(tensor_slice.values, first_row, first_column)
        self.heat.setVisible(tensor_slice.heat is not None)
        if tensor_slice.heat is not None:
            self._draw_heat_map(tensor_slice.heat, tensor_slice.cell, tensor_slice.keeps_largest)

    def _draw_heat_map(self, values: np.ndarray, cell: tuple[int, int], keeps_largest: bool) -> None:
        """Draws values that each stand for `cell` rows and columns of the tensor."""
        finite = values[np.isfinite(values)]
        low, high = colour_range(finite)
        label = ""
        if finite.size < values.size:
            label = NON_FINITE_LEGEND
        elif cell != (1, 1):
            label = f"The largest {'value' if keeps_largest else 'magnitude'} of each {cell[0]}×{cell[1]}"
        reset_plot(self.heat, label, "")
        self.heat.addItem(self.image)
        self.heat.addItem(self.non_finite)
        self.image.setImage(np.clip(values, low, high), autoLevels=False)
        self.non_finite.setImage(non_finite_marks(values), levels=(0, 255))
        self._scale.setColorMap(colour_map(finite))
        self._scale.setLevels((low, high))
        self._scale.getAxis("right").setTextPen(current_theme().muted)
        height, width = np.multiply(values.shape, cell).tolist()
        for image in (self.image, self.non_finite):
            image.setRect(QRectF(-0.5, -0.5, width, height))
        self.heat.setRange(xRange=(-0.5, width - 0.5), yRange=(-0.5, height - 0.5), padding=0)

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.PaletteChange and self.shown is not None:
            self._draw_histogram()
            self.show_slice(self.shown)
            if self.visualizations.visualization is not None:
                self.visualizations.show_visualization(self.visualizations.visualization)
        super().changeEvent(event)

    def _draw_histogram(self) -> None:
        assert self.statistics is not None
        self.histogram.setVisible(bool(self.statistics.counts))
        reset_plot(self.histogram, "", "Count")
        if counts := self.statistics.counts:
            fill = current_theme().tinted(BLUE, 0.5)
            self.bars = self.histogram.plot(
                self.statistics.edges, counts, stepMode="center", fillLevel=0, brush=fill, pen=BLUE
            )
            self.histogram.autoRange(padding=0.03)

    def _show_choice(self) -> None:
        """Sets the controls to the chosen axes and indices."""
        assert self.statistics is not None
        shape = self.statistics.shape
        self.rows.setCurrentIndex(self._choice.rows or 0)
        self.columns.setCurrentIndex(self._choice.columns or 0)
        for axis, spin in enumerate(self.index_boxes):
            spin.setVisible(axis < len(shape) and shape[axis] > 1)
            if axis < len(shape):
                spin.blockSignals(True)
                spin.setRange(0, min(max(shape[axis] - 1, 0), 2**31 - 1))
                spin.setValue(self._choice.place[axis])
                spin.blockSignals(False)

    def _request_slice(self, choice: SliceChoice) -> None:
        self._choice = choice
        self._show_choice()
        self.slice_requested.emit(choice)

    def _choose_row_axis(self, axis: int) -> None:
        """Shows this axis as the rows. If it was the columns', the two swap."""
        columns = self._choice.rows if axis == self._choice.columns else self._choice.columns
        self._request_slice(replace(self._choice, rows=axis, columns=columns))

    def _choose_column_axis(self, axis: int) -> None:
        rows = self._choice.columns if axis == self._choice.rows else self._choice.rows
        self._request_slice(replace(self._choice, rows=rows, columns=axis))

    def _set_index(self, axis: int, index: int) -> None:
        place = list(self._choice.place)
        place[axis] = index
        self._request_slice(replace(self._choice, place=tuple(place)))

    def _go_to_cell(self, event: Any) -> None:
        """Moves the table of values to the cell that was clicked in the heat map."""
        assert self.statistics is not None
        point = self.heat.getViewBox().mapSceneToView(event.scenePos())
        place = list(self._choice.place)
        for axis, coordinate in ((self._choice.rows, point.y()), (self._choice.columns, point.x())):
            if axis is not None:
                place[axis] = min(max(round(coordinate), 0), self.statistics.shape[axis] - 1)
        self._request_slice(replace(self._choice, place=tuple(place)))


def _describe(statistics: TensorStatistics) -> str:
    if statistics.dtype == "string":
        return ""
    named = {"Min": statistics.minimum, "max": statistics.maximum, "mean": statistics.mean, "std": statistics.deviation}
    moments = ", ".join(f"{name} {value:.5g}" for name, value in named.items() if value is not None)
    counts = f"{statistics.nan:,} NaN, {statistics.infinite:,} infinite, {statistics.zeros:,} zero."
    return f"{moments}; {counts}" if moments else counts
