"""Paints a graph at the lowest level of detail, in a few batched calls. The view and the minimap both use it."""

import numpy as np
from pyqtgraph.Qt.internals import PrimitiveArray
from PySide6.QtCore import QLineF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPen, QTransform

from onnxscope.views.graph.canvas.scene_style import SceneStyle
from onnxscope.views.graph.colouring import UNCOLOURED
from onnxscope.views.graph.layout.layered.wiring import WIRE_SOURCE, Ints
from onnxscope.views.graph.layout.topology import Floats
from onnxscope.views.style.theme import Theme
from onnxscope.views.widgets.blocks import draw_rects

_MAX_WIRES = 12_000
_MIN_SCALE_FOR_WIRES = 0.01
_MIN_BOX_SIZE = (3, 1)  # in pixels
_MIN_FRAME_HEIGHT = 8
_DIMMED = -2  # a colour class beside those of the tint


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
        frames = projection.to_pixels(scene.layout.rects[boxes[is_frame]])
        painter.setPen(QPen(theme.tinted(theme.line, 0.55), 0))
        painter.setBrush(Qt.BrushStyle.NoBrush)
        draw_rects(painter, frames[frames[:, 3] - frames[:, 1] > _MIN_FRAME_HEIGHT])
    if to_screen.m22() > _MIN_SCALE_FOR_WIRES:
        wires = scene.wires_in(area)
        if len(wires) < _MAX_WIRES:
            _paint_wires(painter, style, scene.layout.wires[wires], projection, theme)
    _paint_boxes(painter, style, boxes[~is_frame], projection, theme)


class _Projection:
    """Maps rows of x1, y1, x2, y2 from the scene to the screen."""

    def __init__(self, area: QRectF, to_screen: QTransform) -> None:
        self.scale = [to_screen.m11(), to_screen.m22()] * 2
        self.shift = [to_screen.dx(), to_screen.dy()] * 2
        self.limits = to_screen.mapRect(area).adjusted(-2, -2, 2, 2)
        self._low = [self.limits.left(), self.limits.top()] * 2
        self._high = [self.limits.right(), self.limits.bottom()] * 2

    def to_pixels(self, rects: Ints) -> Floats:
        """Returns rectangles in whole pixels, clipped to the screen."""
        return np.asarray(np.rint(np.clip(rects * self.scale + self.shift, self._low, self._high)))

    def pixel_index(self, coordinates: Floats, axis: int) -> Ints:
        """Returns the pixel column (axis 0) or row (axis 1) of each coordinate, counted from the limits' corner."""
        offsets = coordinates * self.scale[axis] + self.shift[axis] - self._low[axis]
        return np.clip(offsets, 0, self._high[axis] - self._low[axis]).astype(np.int64)


def _paint_wires(painter: QPainter, style: SceneStyle, wires: Ints, projection: _Projection, theme: Theme) -> None:
    lines = wires[:, :4] * projection.scale + projection.shift
    lines[:, 1::2] = np.clip(lines[:, 1::2], projection.limits.top() - 200, projection.limits.bottom() + 200)
    is_dimmed = style.dimmed[wires[:, WIRE_SOURCE]]
    _draw_lines(painter, lines[is_dimmed], theme.tinted(theme.line, 0.3))
    _draw_lines(painter, lines[~is_dimmed], QColor(theme.line))


def _draw_lines(painter: QPainter, lines: Floats, colour: QColor) -> None:
    if len(lines):
        batch = PrimitiveArray(QLineF, 4)
        batch.resize(len(lines))
        batch.ndarray()[:] = lines
        painter.setPen(QPen(colour, 0))
        painter.drawLines(*batch.drawargs())


def _paint_boxes(painter: QPainter, style: SceneStyle, boxes: Ints, projection: _Projection, theme: Theme) -> None:
    layout = style.scene.layout
    tint = style.tint
    classes = np.where(style.dimmed[boxes], _DIMMED, tint.classes[boxes])
    # Where boxes share a pixel, the one that matters most is drawn last: the hottest, or the first category.
    colours = [(number, QColor(colour)) for number, colour in enumerate(tint.palette)]
    if not tint.graded:
        colours.reverse()
    colours = [(_DIMMED, theme.tinted(theme.line, 0.3)), (UNCOLOURED, QColor(theme.line)), *colours]

    width, height = int(projection.limits.width() + 2), int(projection.limits.height() + 2)
    columns = projection.pixel_index(layout.box_sides[0, boxes], axis=0)
    rows = projection.pixel_index(layout.box_sides[1, boxes], axis=1)
    pixels = rows * width + columns
    last_in_pixel = np.empty(width * height, np.int64)
    painter.setPen(Qt.PenStyle.NoPen)
    for number, colour in colours:
        # Of the boxes of one colour that start in one pixel, only the last is drawn.
        members = np.flatnonzero(classes == number)
        last_in_pixel[pixels[members]] = members
        drawn = members[last_in_pixel[pixels[members]] == members]
        rects = projection.to_pixels(layout.rects[boxes[drawn]])
        rects[:, 2:] = np.maximum(rects[:, 2:], rects[:, :2] + _MIN_BOX_SIZE)
        painter.setBrush(colour)
        draw_rects(painter, rects)
