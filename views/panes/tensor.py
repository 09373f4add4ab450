"""The Tensor pane: one tensor's statistics and histogram, and a slice of it as a heat map and as values."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QEvent, QRectF, Signal
from PySide6.QtWidgets import QComboBox, QHBoxLayout, QPushButton, QSpinBox, QTableView

from onnxscope.engine.records.tensors import SliceChoice, TensorSlice, TensorStatistics
from onnxscope.engine.text.wording import format_tensor
from onnxscope.views.panes.pane import Pane
from onnxscope.views.style.colours import BLUE
from onnxscope.views.style.theme import current_theme
from onnxscope.views.widgets.array_model import ArrayModel
from onnxscope.views.widgets.copying import RowCopier
from onnxscope.views.widgets.labels import ElidedLabel, plain_label
from onnxscope.views.widgets.layouts import side_by_side, stacked
from onnxscope.views.widgets.plots import new_plot, reset_plot

_MAX_AXES = 12
_NAN_COLOUR = (0, 0, 0, 255)
_INFINITY_COLOUR = (255, 0, 255, 255)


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
        top_row = stacked(QHBoxLayout(), self.heading, *controls, self.save, stretch=self.heading, spacing=5)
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
        self.column.addWidget(side_by_side((self.histogram, 30), (self.heat, 40), (self.table, 40)), 1)

    def show_tensor(self, name: str, origin: str, statistics: TensorStatistics, first: TensorSlice) -> None:
        """Shows a tensor and its first slice. `origin` is a sentence on where the values came from."""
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

    def show_slice(self, tensor_slice: TensorSlice) -> None:
        self.shown = tensor_slice
        choice = tensor_slice.choice
        first_row = 0 if choice.rows is None else choice.place[choice.rows]
        first_column = 0 if choice.columns is None else choice.place[choice.columns]
        self._values.show_array(tensor_slice.values, first_row, first_column)
        self.heat.setVisible(tensor_slice.heat is not None)
        if tensor_slice.heat is not None:
            self._draw_heat_map(tensor_slice.heat, tensor_slice.cell)

    def _draw_heat_map(self, values: np.ndarray, cell: tuple[int, int]) -> None:
        """Draws values that each stand for `cell` rows and columns of the tensor."""
        finite = values[np.isfinite(values)]
        low, high = _colour_range(finite)
        is_signed = finite.size > 0 and finite.min() < 0 < finite.max()
        reset_plot(self.heat, "NaN is black, infinity magenta" if finite.size < values.size else "", "")
        self.heat.addItem(self.image)
        self.heat.addItem(self.non_finite)
        self.image.setImage(np.clip(values, low, high), autoLevels=False)
        overlay = np.zeros((*values.shape, 4), np.uint8)
        overlay[np.isnan(values)] = _NAN_COLOUR
        overlay[np.isinf(values)] = _INFINITY_COLOUR
        self.non_finite.setImage(overlay, levels=(0, 255))
        self._scale.setColorMap(pg.colormap.get("CET-D1" if is_signed else "viridis"))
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


def _colour_range(finite: np.ndarray) -> tuple[float, float]:
    """Returns the ends of the heat map's scale, which is centred on zero for values of both signs, and never empty."""
    if not finite.size:
        return 0.0, 1.0
    low, high = float(finite.min()), float(finite.max())
    if low < 0 < high:
        limit = max(-low, high)
        return -limit, limit
    if low == high:
        return low, low + max(abs(low), 1)
    return low, high


def _describe(statistics: TensorStatistics) -> str:
    if statistics.dtype == "string":
        return ""
    named = {"Min": statistics.minimum, "max": statistics.maximum, "mean": statistics.mean, "std": statistics.deviation}
    moments = ", ".join(f"{name} {value:.5g}" for name, value in named.items() if value is not None)
    counts = f"{statistics.nan:,} NaN, {statistics.infinite:,} infinite, {statistics.zeros:,} zero."
    return f"{moments}; {counts}" if moments else counts
