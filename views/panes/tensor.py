"""One tensor: its statistics, its histogram, and a slice as a heat map and as values."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QAbstractTableModel, QEvent, QModelIndex, QPersistentModelIndex, QRectF, Qt, Signal
from PySide6.QtWidgets import QComboBox, QHBoxLayout, QPushButton, QSpinBox, QTableView, QWidget

from onnxscope.engine.records.tensors import SliceChoice, TensorSlice, TensorStatistics
from onnxscope.engine.text.wording import format_tensor
from onnxscope.views.panes.pane import Pane
from onnxscope.views.style.colours import BLUE
from onnxscope.views.style.theme import current_theme
from onnxscope.views.widgets.labels import ElidedLabel, plain_label
from onnxscope.views.widgets.layouts import side_by_side, stacked
from onnxscope.views.widgets.names import one_line
from onnxscope.views.widgets.plots import new_plot, reset_plot

_Index = QModelIndex | QPersistentModelIndex
_ROOT, _MAX_AXES = QModelIndex(), 12
_FLAW_COLOURS = np.array([(0, 0, 0, 0), (0, 0, 0, 255), (255, 0, 255, 255)], np.uint8)


class _Values(QAbstractTableModel):
    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.values: Any = np.empty((0, 0))
        self.corner = 0, 0

    def rowCount(self, parent: _Index = _ROOT) -> int:
        return 0 if parent.isValid() else len(self.values)

    def columnCount(self, parent: _Index = _ROOT) -> int:
        return int(self.values.shape[1])

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        start = self.corner[orientation == Qt.Orientation.Horizontal]
        return str(start + section) if role == Qt.ItemDataRole.DisplayRole else None

    def data(self, index: _Index, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        value, inexact = self.values[index.row(), index.column()], self.values.dtype.kind in "fc"
        if role == Qt.ItemDataRole.DisplayRole:
            return f"{value:.4g}" if inexact else one_line(str(value))
        if role == Qt.ItemDataRole.ToolTipRole and inexact:
            return str(value)
        right = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
        return right if role == Qt.ItemDataRole.TextAlignmentRole else None


class TensorPane(Pane):
    slice_requested = Signal(object)  # a SliceChoice

    def __init__(self) -> None:
        super().__init__("Tensor", "Click a tensor in the Inspector, or a shape on the graph, to see its values.")
        self.statistics: TensorStatistics | None = None
        self.shown: TensorSlice | None = None
        self._choice = SliceChoice(None, None, ())
        self.heading, self.save = ElidedLabel(), QPushButton("Save as .npy…")
        self.heading.setContentsMargins(4, 0, 4, 0)
        self.rows, self.columns = QComboBox(), QComboBox()
        self.index_boxes = [QSpinBox(prefix=f"axis {axis} at ") for axis in range(_MAX_AXES)]
        self._labels = [plain_label(text, wrap=False) for text in ("Rows", "Columns")]
        for name, box in (("rows", self.rows), ("columns", self.columns)):
            box.setAccessibleName(f"Axis shown as {name}")
            box.activated.connect(partial(self._choose_axis, name))
        for axis, spin in enumerate(self.index_boxes):
            spin.hide()
            spin.setKeyboardTracking(False)
            spin.setAccessibleName(f"Index on axis {axis}")
            spin.valueChanged.connect(partial(self._move, axis))
        controls = (self._labels[0], self.rows, self._labels[1], self.columns, *self.index_boxes)
        self.column.insertLayout(
            0, stacked(QHBoxLayout(), self.heading, *controls, self.save, stretch=self.heading, spacing=5)
        )

        self.histogram, self.heat = new_plot("Histogram"), new_plot("Heat map")
        self.bars, self.image = pg.PlotDataItem(), pg.ImageItem(axisOrder="row-major")
        self.non_finite = pg.ImageItem(axisOrder="row-major")
        self._scale = pg.ColorBarItem(width=8, interactive=False, colorMapMenu=False)
        self._scale.setImageItem(self.image, insert_in=self.heat.getPlotItem())
        self.heat.setMouseEnabled(x=True, y=True)
        self.heat.invertY()
        self.heat.scene().sigMouseClicked.connect(self._go_to_cell)
        self.table, self._values = QTableView(wordWrap=False), _Values(self)
        self.table.setAccessibleName("Values")
        self.table.setModel(self._values)
        self.table.horizontalHeader().setDefaultSectionSize(self.fontMetrics().horizontalAdvance("0" * 10))
        self.table.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 6)
        self.column.addWidget(side_by_side((self.histogram, 30), (self.heat, 40), (self.table, 40)), 1)

    def show_tensor(self, name: str, origin: str, statistics: TensorStatistics, first: TensorSlice) -> None:
        self.statistics, self._choice, shape = statistics, first.choice, statistics.shape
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

    def show_slice(self, piece: TensorSlice) -> None:
        self.shown, choice = piece, piece.choice
        self._values.beginResetModel()
        top, left = (0 if axis is None else choice.place[axis] for axis in (choice.rows, choice.columns))
        self._values.values, self._values.corner = piece.values, (top, left)
        self._values.endResetModel()
        self.heat.setVisible(piece.heat is not None)
        if piece.heat is None:
            return
        finite = piece.heat[np.isfinite(piece.heat)]
        low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)
        signed = low < 0 < high
        low, high = (
            (-max(-low, high), max(-low, high)) if signed else (low, high if high > low else low + max(abs(low), 1))
        )
        reset_plot(self.heat, "NaN is black, infinity magenta" * (finite.size < piece.heat.size), "")
        self.heat.addItem(self.image)
        self.heat.addItem(self.non_finite)
        self.image.setImage(np.clip(piece.heat, low, high), autoLevels=False)
        self.non_finite.setImage(_FLAW_COLOURS[np.isnan(piece.heat) + 2 * np.isinf(piece.heat)], levels=(0, 255))
        self._scale.setColorMap(pg.colormap.get("CET-D1" if signed else "viridis"))
        self._scale.setLevels((low, high))
        self._scale.getAxis("right").setTextPen(current_theme().muted)
        height, width = np.multiply(piece.heat.shape, piece.cell).tolist()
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

    def _ask(self, choice: SliceChoice) -> None:
        self._choice = choice
        self._show_choice()
        self.slice_requested.emit(choice)

    def _choose_axis(self, role: str, axis: int) -> None:
        rows, columns = self._choice.rows, self._choice.columns
        if role == "rows":
            self._ask(replace(self._choice, rows=axis, columns=rows if axis == columns else columns))
        else:
            self._ask(replace(self._choice, columns=axis, rows=columns if axis == rows else rows))

    def _move(self, axis: int, index: int) -> None:
        self._ask(replace(self._choice, place=(*self._choice.place[:axis], index, *self._choice.place[axis + 1 :])))

    def _go_to_cell(self, event: Any) -> None:
        assert self.statistics is not None
        point, place = self.heat.getViewBox().mapSceneToView(event.scenePos()), list(self._choice.place)
        for axis, at in ((self._choice.rows, point.y()), (self._choice.columns, point.x())):
            if axis is not None:
                place[axis] = min(max(round(at), 0), self.statistics.shape[axis] - 1)
        self._ask(replace(self._choice, place=tuple(place)))


def _describe(statistics: TensorStatistics) -> str:
    named = {"Min": statistics.minimum, "max": statistics.maximum, "mean": statistics.mean, "std": statistics.deviation}
    figures = [f"{name} {value:.5g}" for name, value in named.items() if value is not None]
    counts = f"{statistics.nan:,} NaN, {statistics.infinite:,} infinite, {statistics.zeros:,} zero."
    return "" if statistics.dtype == "string" else "; ".join(filter(None, (", ".join(figures), counts)))
