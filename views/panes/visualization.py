"""A tensor as an image, as an overlay on the input, as a grid of channels, or as its top scores."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QPointF, QRectF, QSignalBlocker, Qt, Signal
from PySide6.QtWidgets import QCheckBox, QFormLayout, QHBoxLayout, QSlider, QSpinBox, QWidget

from onnxscope.engine.records.visualizations import TopScore, Visualization, VisualizationChoice, VisualizationKind
from onnxscope.views.style.theme import current_theme
from onnxscope.views.widgets.heat import (
    NON_FINITE_LEGEND,
    colour_map,
    colour_range,
    fading_colour_map,
    non_finite_marks,
)
from onnxscope.views.widgets.labels import plain_label
from onnxscope.views.widgets.layouts import stacked
from onnxscope.views.widgets.plots import new_plot, on_pointer
from onnxscope.views.widgets.tables import Column, RecordTable, number_column

VISUALIZATION_TITLES: dict[VisualizationKind, str] = {
    "image": "Image",
    "overlay": "Overlay on the input",
    "channels": "Channel grid",
    "top": "Top-k",
}
_ALL_CHANNELS = -1  # as the spin box's value
_CONTROLS_WIDTH_IN_DIGITS = 42
_BAR_CELLS = 30


def _probability_text(score: TopScore) -> str:
    return "" if score.probability is None else f"{score.probability:.2%}"


_TOP_COLUMNS = (
    number_column("Index", lambda score: score.index, str, width=8),
    number_column("Value", lambda score: score.value, "{:.6g}".format, width=14),
    Column("Probability", _probability_text, width=12, align_right=True),
    Column(
        "",
        lambda score: "█" * round((score.probability or 0) * _BAR_CELLS),
        colour=lambda _: current_theme().accent,
        tooltip=_probability_text,
    ),
)


class VisualizationView(QWidget):
    """Draws a visualization beside its controls, which request another."""

    requested = Signal(object)  # a VisualizationChoice

    def __init__(self) -> None:
        super().__init__()
        self.visualization: Visualization | None = None
        self._tiles = np.empty((0, 0), np.intp)  # the plane that each cell of the map belongs to; -1 between tiles
        self._extent = QRectF()
        self.sample = QSpinBox()
        self.channel = QSpinBox()
        self.channels_last = QCheckBox("Channels last")
        self.opacity = QSlider(Qt.Orientation.Horizontal)
        self.opacity.setRange(0, 100)
        self.opacity.setValue(70)
        self.caption = plain_label(muted=True)
        controls = QWidget()
        controls.setFixedWidth(self.fontMetrics().horizontalAdvance("0" * _CONTROLS_WIDTH_IN_DIGITS))
        self._form = QFormLayout(controls)
        self._form.setContentsMargins(4, 0, 4, 0)
        self._form.setVerticalSpacing(3)
        for title, control in (("Sample", self.sample), ("Channel", self.channel), ("Opacity", self.opacity)):
            control.setAccessibleName(title)
            self._form.addRow(title, control)
        self._form.addRow(self.channels_last)
        self._form.addRow(self.caption)

        self.photo = pg.ImageItem(axisOrder="row-major", autoDownsample=True)
        self.map = pg.ImageItem(axisOrder="row-major")
        self._marks = pg.ImageItem(axisOrder="row-major")
        self.plot = new_plot("Visualization", self.photo, self.map, self._marks)
        self.plot.setMouseEnabled(x=True, y=True)
        self.plot.setAspectLocked(True)
        self.plot.invertY()
        self.plot.hideAxis("left")
        self.plot.hideAxis("bottom")
        self._scale = pg.ColorBarItem(width=8, interactive=False, colorMapMenu=False)
        self._scale.setImageItem(self.map, insert_in=self.plot.getPlotItem())
        on_pointer(self.plot, self._cell_at, self._describe_cell, self._click)
        self.top = RecordTable("Top scores", _TOP_COLUMNS)
        self.top.setTextElideMode(Qt.TextElideMode.ElideNone)
        row = stacked(QHBoxLayout(self), controls, self.plot, self.top, stretch=self.plot, spacing=4)
        row.setStretchFactor(self.top, 1)

        for spin in (self.sample, self.channel):
            spin.setKeyboardTracking(False)
            spin.valueChanged.connect(self._request)
        self.channels_last.clicked.connect(self._request)
        self.opacity.valueChanged.connect(self._apply_opacity)
        self.plot.getViewBox().sigResized.connect(self._fit)

    def show_visualization(self, visualization: Visualization) -> None:
        self.visualization = visualization
        is_top = visualization.choice.kind == "top"
        self._show_controls(visualization)
        self.caption.setText(_caption(visualization))
        self.top.show_records(visualization.top)
        self.top.setVisible(is_top)
        self.plot.setVisible(not is_top)
        if not is_top:
            self._draw(visualization)

    def _show_controls(self, visualization: Visualization) -> None:
        choice = visualization.choice
        with QSignalBlocker(self.sample), QSignalBlocker(self.channel):
            self.sample.setRange(0, min(visualization.samples, 2**31) - 1)
            self.sample.setValue(choice.sample)
            whole = _all_channels_text(visualization)
            self.channel.setSpecialValueText(whole)
            self.channel.setPrefix("from " if choice.kind == "channels" else "")
            self.channel.setRange(_ALL_CHANNELS if whole else 0, min(visualization.channels, 2**31) - 1)
            self.channel.setValue(_ALL_CHANNELS if choice.channel is None else choice.channel)
        self.channels_last.setChecked(choice.channels_last)
        self._form.setRowVisible(self.sample, visualization.samples > 1)
        self._form.setRowVisible(self.channel, choice.kind != "top" and visualization.channels > 1)
        self._form.setRowVisible(self.opacity, choice.kind == "overlay")
        self._form.setRowVisible(self.channels_last, choice.kind != "top")

    def _draw(self, visualization: Visualization) -> None:
        self.plot.setBackground(current_theme().window)  # so that a white image has an edge
        self.photo.setVisible(visualization.pixels is not None)
        for item in (self.map, self._marks):
            item.setVisible(visualization.planes is not None)
        self._scale.setVisible(visualization.planes is not None and not visualization.is_class_map)
        self._tiles = np.empty((0, 0), np.intp)
        if visualization.planes is not None:
            self._draw_planes(visualization.planes, visualization)
        height, width = self._tiles.shape if visualization.pixels is None else visualization.pixels.shape[:2]
        extent = QRectF(0, 0, width, height)
        if visualization.pixels is not None:
            self.photo.setImage(visualization.pixels, levels=(0, 255))
        for item in (self.photo, self.map, self._marks):
            if item.image is not None:
                item.setRect(extent)
        self._apply_opacity()
        if extent != self._extent:
            self._extent = extent
            self._fit()

    def _draw_planes(self, planes: np.ndarray, visualization: Visualization) -> None:
        values, self._tiles = _tiled(planes)
        finite = planes[np.isfinite(planes)]
        if visualization.is_class_map:
            low, high = 0.0, float(visualization.channels - 1)
            self._scale.setColorMap(pg.colormap.get("turbo"))
        else:
            low, high = colour_range(finite)
            is_overlay = visualization.choice.kind == "overlay"
            self._scale.setColorMap(fading_colour_map(finite) if is_overlay else colour_map(finite))
        self.map.setImage(np.clip(values, low, high), autoLevels=False)
        marks = non_finite_marks(values)
        marks[self._tiles < 0] = 0
        self._marks.setImage(marks, levels=(0, 255))
        self._scale.setLevels((low, high))
        self._scale.getAxis("right").setTextPen(current_theme().muted)

    def _apply_opacity(self) -> None:
        is_overlay = self.visualization is not None and self.visualization.choice.kind == "overlay"
        self.map.setOpacity(self.opacity.value() / 100 if is_overlay else 1)

    def _fit(self) -> None:
        if not self._extent.isEmpty():
            self.plot.setRange(self._extent, padding=0)

    def _request(self) -> None:
        if self.visualization is not None:
            channel = self.channel.value()
            choice = replace(
                self.visualization.choice,
                sample=self.sample.value(),
                channel=None if channel == _ALL_CHANNELS or self.visualization.channels == 1 else channel,
                channels_last=self.channels_last.isChecked(),
            )
            self.requested.emit(choice)

    def _cell_at(self, point: QPointF) -> int | None:
        """Returns the flat index of the map's cell at a point, or 0 anywhere on a plain image."""
        if not self._extent.contains(point):
            return None
        height, width = self._tiles.shape
        if not self._tiles.size:
            return 0
        row = min(int(point.y() / self._extent.height() * height), height - 1)
        column = min(int(point.x() / self._extent.width() * width), width - 1)
        return int(row * width + column) if self._tiles[row, column] >= 0 else None

    def _describe_cell(self, cell: int) -> str:
        visualization = self.visualization
        if visualization is None or visualization.planes is None:
            return ""
        if visualization.choice.kind == "channels":
            return f"Channel {self._channel_at(cell)}. Click to see it alone"
        value: Any = visualization.planes.flat[cell]
        return f"Channel {value:.0f}" if visualization.is_class_map else f"{value:.5g}"

    def _channel_at(self, cell: int) -> int:
        assert self.visualization is not None
        return (self.visualization.choice.channel or 0) + int(self._tiles.flat[cell])

    def _click(self, cell: int, is_double: bool) -> None:
        if is_double:
            self._fit()
        elif self.visualization is not None and self.visualization.choice.kind == "channels":
            choice: VisualizationChoice = replace(
                self.visualization.choice, kind="image", channel=self._channel_at(cell)
            )
            self.requested.emit(choice)


def _tiled(planes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the planes side by side with NaN between them, and the number of the plane at each place."""
    count, height, width = planes.shape
    # About four times as wide as high, as the pane is.
    rows = min(max(round(math.sqrt(count * width / height / 4)), 1), count)
    columns = math.ceil(count / rows)
    rows = math.ceil(count / columns)
    gap = 1 + max(height, width) // 32
    shape = rows * (height + gap) - gap, columns * (width + gap) - gap
    values = np.full(shape, np.nan, np.float32)
    numbers = np.full(shape, -1, np.intp)
    for number, plane in enumerate(planes):
        row, column = divmod(number, columns)
        top = row * (height + gap)
        left = column * (width + gap)
        values[top : top + height, left : left + width] = plane
        numbers[top : top + height, left : left + width] = number
    return values, numbers


def _all_channels_text(visualization: Visualization) -> str:
    """Returns what a visualization of all channels at once is called, or nothing if it cannot be made."""
    if visualization.choice.kind == "overlay":
        return "the largest"
    return "all, as RGB" if visualization.choice.kind == "image" and visualization.channels in (3, 4) else ""


def _caption(visualization: Visualization) -> str:
    kind = visualization.choice.kind
    if kind == "top":
        softmax = " The probabilities are their softmax." if visualization.used_softmax else ""
        return (
            f"The largest {len(visualization.top)} of {visualization.channels:,} values along the last axis.{softmax}"
        )
    height, width = visualization.size
    shown = (
        visualization.pixels.shape[:2]
        if visualization.planes is None and visualization.pixels is not None
        else visualization.size
    )
    if visualization.planes is not None:
        shown = visualization.planes.shape[1:]
    size = f"{height}×{width}" if shown == visualization.size else f"{height}×{width}, sampled to {shown[0]}×{shown[1]}"
    if visualization.planes is None:
        low, high = visualization.levels
        return f"{size}. Black is {low:.4g}, and white {high:.4g}."
    if kind == "overlay":
        text = f"{size}, stretched over {visualization.input_name}."
        if visualization.is_class_map:
            text += " The colour tells each pixel's largest channel."
    else:
        first = visualization.choice.channel or 0
        text = (
            f"Channels {first} to {first + len(visualization.planes) - 1} of {visualization.channels:,}, each {size}."
        )
    return text if np.isfinite(visualization.planes).all() else f"{text} {NON_FINITE_LEGEND}."
