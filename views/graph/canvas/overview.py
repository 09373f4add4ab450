"""Paints a graph at the lowest level of detail, in a few batched calls. The view and the minimap both use it."""

from itertools import pairwise

import numpy as np
from pyqtgraph.Qt.internals import PrimitiveArray
from PySide6.QtCore import QLineF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPen, QTransform

from onnxscope.views.graph.canvas.bundles import distinct_wires
from onnxscope.views.graph.canvas.scene_style import SceneStyle
from onnxscope.views.graph.layout.layered.wiring import WIRE_SOURCE, Ints
from onnxscope.views.graph.layout.topology import Floats
from onnxscope.views.style.theme import Theme
from onnxscope.views.widgets.blocks import draw_rects

_MAX_WIRES = 12_000
_MIN_SCALE_FOR_WIRES = 0.01
_MIN_BOX_SIZE = (3, 1)  # in pixels
_MIN_FRAME_HEIGHT = 8


def paint_overview(
    painter: QPainter, style: SceneStyle, area: QRectF, to_screen: QTransform, theme: Theme, *, with_frames: bool = True
) -> None:
    """Paints an area of the scene as bare rectangles and lines.

    The painter stays in screen coordinates, so that nothing shrinks below a pixel.
    """
    scene = style.scene
    projection = _Projection(area, to_screen)
    boxes = scene.boxes_in(area)
    is_frame = scene.layout.is_frame[boxes]
    if with_frames:
        frames = projection.to_pixels(scene.layout.box_sides.take(boxes[is_frame], axis=1))
        painter.setPen(QPen(theme.tinted(theme.line, 0.55), 0))
        painter.setBrush(Qt.BrushStyle.NoBrush)
        draw_rects(painter, frames[frames[:, 3] - frames[:, 1] > _MIN_FRAME_HEIGHT])
    if to_screen.m22() > _MIN_SCALE_FOR_WIRES:
        wires = scene.wires_in(area)
        if len(wires) < _MAX_WIRES:
            _paint_wires(painter, style, scene.layout.wires.take(wires, axis=0), projection, theme)
    _paint_boxes(painter, style, boxes[~is_frame], projection, theme)


class _Projection:
    """Maps an area of the scene to the screen."""

    def __init__(self, area: QRectF, to_screen: QTransform) -> None:
        self._area = area
        self._scale = (to_screen.m11(), to_screen.m22())
        self._shift = (to_screen.dx(), to_screen.dy())
        limits = to_screen.mapRect(area).adjusted(-2, -2, 2, 2)
        self._low = (limits.left(), limits.top())
        self._high = (limits.right(), limits.bottom())
        self.width = int(limits.width()) + 2
        self.height = int(limits.height()) + 2

    def to_pixels(self, sides: Floats) -> Floats:
        """Turns a row for each side into a row for each rectangle, in whole pixels and clipped to the screen."""
        return np.asarray(np.rint([self._clipped(side, number % 2) for number, side in enumerate(sides)]).T)

    def pixel_index(self, coordinates: Floats, axis: int) -> Ints:
        """Returns the pixel column (axis 0) or row (axis 1) of each coordinate, counted from the area's corner."""
        return (self._clipped(coordinates, axis) - self._low[axis]).astype(np.int64)

    def to_lines(self, wires: Ints) -> Floats:
        """Returns x1, y1, x2 and y2 on the screen of the wires that can be told apart there."""
        distinct = distinct_wires(wires, self._area, self._scale, is_curved=False)
        lines = np.asarray(distinct[:, :4] * (2 * self._scale) + 2 * self._shift, np.float64)
        lines[:, 1::2] = np.clip(lines[:, 1::2], self._low[1] - 200, self._high[1] + 200)
        return lines

    def _clipped(self, coordinates: Floats, axis: int) -> Floats:
        pixels = coordinates * self._scale[axis] + self._shift[axis]
        return np.minimum(np.maximum(pixels, self._low[axis]), self._high[axis])


def _paint_wires(painter: QPainter, style: SceneStyle, wires: Ints, projection: _Projection, theme: Theme) -> None:
    is_dimmed = style.dimmed[wires[:, WIRE_SOURCE]]
    if is_dimmed.any():
        _draw_lines(painter, projection.to_lines(wires[is_dimmed]), theme.tinted(theme.line, 0.3))
    _draw_lines(painter, projection.to_lines(wires[~is_dimmed]), QColor(theme.line))


def _draw_lines(painter: QPainter, lines: Floats, colour: QColor) -> None:
    if len(lines):
        batch = PrimitiveArray(QLineF, 4)
        batch.resize(len(lines))
        batch.ndarray()[:] = lines
        painter.setPen(QPen(colour, 0))
        painter.drawLines(*batch.drawargs())


def _paint_boxes(painter: QPainter, style: SceneStyle, boxes: Ints, projection: _Projection, theme: Theme) -> None:
    sides = style.scene.layout.box_sides
    tint = style.tint
    colours = [theme.tinted(theme.line, 0.3), theme.line, *(tint.palette if tint.graded else tint.palette[::-1])]
    layers = style.layers[boxes]
    columns = projection.pixel_index(sides[0].take(boxes), axis=0)
    rows = projection.pixel_index(sides[1].take(boxes), axis=1)
    keys = (layers.astype(np.int64) * projection.height + rows) * projection.width + columns

    # Of the boxes of one colour that start in one pixel, only the last is drawn.
    order = np.argsort(layers, kind="stable")
    drawn = order[np.flatnonzero(np.diff(keys[order], append=-1))]  # Neighbours go first, which needs no sorting.
    drawn = drawn[np.argsort(keys[drawn], kind="stable")]
    drawn = drawn[np.flatnonzero(np.diff(keys[drawn], append=-1))]

    rects = projection.to_pixels(sides.take(boxes[drawn], axis=1))
    rects[:, 2:] = np.maximum(rects[:, 2:], rects[:, :2] + _MIN_BOX_SIZE)
    starts = np.searchsorted(layers[drawn], range(len(colours) + 1)).tolist()
    painter.setPen(Qt.PenStyle.NoPen)
    for colour, (start, stop) in zip(colours, pairwise(starts), strict=True):
        if start < stop:
            painter.setBrush(QColor(colour))
            draw_rects(painter, rects[start:stop])
