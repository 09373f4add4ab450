"""A tensor as an image, as an overlay on the input, as a grid of channels, or as its top scores."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QPointF, QRectF, QSignalBlocker, Qt, Signal
from PySide6.QtWidgets import QCheckBox, QFormLayout, QHBoxLayout, QSlider, QSpinBox, QWidget

from onnxscope.engine.records.pictures import Picture, PictureChoice, PictureKind, TopScore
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

PICTURE_TITLES: dict[PictureKind, str] = {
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


class PictureView(QWidget):
    """Draws a picture beside its controls, which request another."""

    requested = Signal(object)  # a PictureChoice

    def __init__(self) -> None:
        super().__init__()
        self.picture: Picture | None = None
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
        self.plot = new_plot("Picture", self.photo, self.map, self._marks)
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

    def show_picture(self, picture: Picture) -> None:
        self.picture = picture
        is_top = picture.choice.kind == "top"
        self._show_controls(picture)
        self.caption.setText(_caption(picture))
        self.top.show_records(picture.top)
        self.top.setVisible(is_top)
        self.plot.setVisible(not is_top)
        if not is_top:
            self._draw(picture)

    def _show_controls(self, picture: Picture) -> None:
        choice = picture.choice
        with QSignalBlocker(self.sample), QSignalBlocker(self.channel):
            self.sample.setRange(0, min(picture.samples, 2**31) - 1)
            self.sample.setValue(choice.sample)
            whole = _all_channels_text(picture)
            self.channel.setSpecialValueText(whole)
            self.channel.setPrefix("from " if choice.kind == "channels" else "")
            self.channel.setRange(_ALL_CHANNELS if whole else 0, min(picture.channels, 2**31) - 1)
            self.channel.setValue(_ALL_CHANNELS if choice.channel is None else choice.channel)
        self.channels_last.setChecked(choice.channels_last)
        self._form.setRowVisible(self.sample, picture.samples > 1)
        self._form.setRowVisible(self.channel, choice.kind != "top" and picture.channels > 1)
        self._form.setRowVisible(self.opacity, choice.kind == "overlay")
        self._form.setRowVisible(self.channels_last, choice.kind != "top")

    def _draw(self, picture: Picture) -> None:
        self.plot.setBackground(current_theme().window)  # so that a white image has an edge
        self.photo.setVisible(picture.pixels is not None)
        for item in (self.map, self._marks):
            item.setVisible(picture.planes is not None)
        self._scale.setVisible(picture.planes is not None and not picture.is_class_map)
        self._tiles = np.empty((0, 0), np.intp)
        if picture.planes is not None:
            self._draw_planes(picture.planes, picture)
        height, width = self._tiles.shape if picture.pixels is None else picture.pixels.shape[:2]
        extent = QRectF(0, 0, width, height)
        if picture.pixels is not None:
            self.photo.setImage(picture.pixels, levels=(0, 255))
        for item in (self.photo, self.map, self._marks):
            if item.image is not None:
                item.setRect(extent)
        self._apply_opacity()
        if extent != self._extent:
            self._extent = extent
            self._fit()

    def _draw_planes(self, planes: np.ndarray, picture: Picture) -> None:
        values, self._tiles = _tiled(planes)
        finite = planes[np.isfinite(planes)]
        if picture.is_class_map:
            low, high = 0.0, float(picture.channels - 1)
            self._scale.setColorMap(pg.colormap.get("turbo"))
        else:
            low, high = colour_range(finite)
            is_overlay = picture.choice.kind == "overlay"
            self._scale.setColorMap(fading_colour_map(finite) if is_overlay else colour_map(finite))
        self.map.setImage(np.clip(values, low, high), autoLevels=False)
        marks = non_finite_marks(values)
        marks[self._tiles < 0] = 0
        self._marks.setImage(marks, levels=(0, 255))
        self._scale.setLevels((low, high))
        self._scale.getAxis("right").setTextPen(current_theme().muted)

    def _apply_opacity(self) -> None:
        is_overlay = self.picture is not None and self.picture.choice.kind == "overlay"
        self.map.setOpacity(self.opacity.value() / 100 if is_overlay else 1)

    def _fit(self) -> None:
        if not self._extent.isEmpty():
            self.plot.setRange(self._extent, padding=0)

    def _request(self) -> None:
        if self.picture is not None:
            channel = self.channel.value()
            choice = replace(
                self.picture.choice,
                sample=self.sample.value(),
                channel=None if channel == _ALL_CHANNELS or self.picture.channels == 1 else channel,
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
        picture = self.picture
        if picture is None or picture.planes is None:
            return ""
        if picture.choice.kind == "channels":
            return f"Channel {self._channel_at(cell)}. Click to see it alone"
        value: Any = picture.planes.flat[cell]
        return f"Channel {value:.0f}" if picture.is_class_map else f"{value:.5g}"

    def _channel_at(self, cell: int) -> int:
        assert self.picture is not None
        return (self.picture.choice.channel or 0) + int(self._tiles.flat[cell])

    def _click(self, cell: int, is_double: bool) -> None:
        if is_double:
            self._fit()
        elif self.picture is not None and self.picture.choice.kind == "channels":
            choice: PictureChoice = replace(self.picture.choice, kind="image", channel=self._channel_at(cell))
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


def _all_channels_text(picture: Picture) -> str:
    """Returns what a picture of all channels at once is called, or nothing if it cannot be made."""
    if picture.choice.kind == "overlay":
        return "the largest"
    return "all, as RGB" if picture.choice.kind == "image" and picture.channels in (3, 4) else ""


def _caption(picture: Picture) -> str:
    kind = picture.choice.kind
    if kind == "top":
        softmax = " The probabilities are their softmax." if picture.used_softmax else ""
        return f"The largest {len(picture.top)} of {picture.channels:,} values along the last axis.{softmax}"
    height, width = picture.size
    shown = picture.pixels.shape[:2] if picture.planes is None and picture.pixels is not None else picture.size
    if picture.planes is not None:
        shown = picture.planes.shape[1:]
    size = f"{height}×{width}" if shown == picture.size else f"{height}×{width}, sampled to {shown[0]}×{shown[1]}"
    if picture.planes is None:
        low, high = picture.levels
        return f"{size}. Black is {low:.4g}, and white {high:.4g}."
    if kind == "overlay":
        text = f"{size}, stretched over {picture.input_name}."
        if picture.is_class_map:
            text += " The colour tells each pixel's largest channel."
    else:
        first = picture.choice.channel or 0
        text = f"Channels {first} to {first + len(picture.planes) - 1} of {picture.channels:,}, each {size}."
    return text if np.isfinite(picture.planes).all() else f"{text} {NON_FINITE_LEGEND}."
