"""Paints a graph from afar, in a few batched calls. The view and the minimap both use it."""

import numpy as np
from pyqtgraph.Qt.internals import PrimitiveArray
from PySide6.QtCore import QLineF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPen, QTransform

from onnxscope.views.graph.canvas.scene_style import SceneStyle
from onnxscope.views.graph.layout.layered.wiring import Ints
from onnxscope.views.graph.layout.topology import Floats
from onnxscope.views.style.theme import Theme
from onnxscope.views.widgets.blocks import draw_rects

_MAX_WIRES, _LEAST_BOX = 12_000, (3, 1)


def paint_overview(
    painter: QPainter, style: SceneStyle, area: QRectF, to_screen: QTransform, theme: Theme, *, boxes_only: bool = False
) -> None:
    """The painter is left in screen coordinates, so that nothing shrinks below a pixel."""
    scene, layout = style.scene, style.scene.layout
    scale, shift = [to_screen.m11(), to_screen.m22()] * 2, [to_screen.dx(), to_screen.dy()] * 2
    limits = to_screen.mapRect(area).adjusted(-2, -2, 2, 2)
    low, high = [limits.left(), limits.top()] * 2, [limits.right(), limits.bottom()] * 2

    def on_screen(boxes: Ints) -> Floats:
        return np.asarray(np.rint(np.clip(layout.rects[boxes] * scale + shift, low, high)))

    boxes = scene.boxes_in(area)
    frames = on_screen(boxes[layout.is_frame[boxes] & (not boxes_only)])
    painter.setPen(QPen(theme.tinted(theme.line, 0.55), 0))
    painter.setBrush(Qt.BrushStyle.NoBrush)
    draw_rects(painter, frames[frames[:, 3] - frames[:, 1] > 8])

    if scale[1] > 0.01 and len(wires := scene.wires_in(area)) < _MAX_WIRES:
        lines = layout.wires[wires, :4] * scale + shift
        lines[:, 1::2] = np.clip(lines[:, 1::2], limits.top() - 200, limits.bottom() + 200)
        for dim in (True, False):
            painter.setPen(QPen(theme.tinted(theme.line, 0.3 if dim else 1), 0))
            if len(chosen := lines[style.dimmed[layout.wires[wires, 4]] == dim]):
                batch = PrimitiveArray(QLineF, 4)
                batch.resize(len(chosen))
                batch.ndarray()[:] = chosen
                painter.drawLines(*batch.drawargs())

    boxes = boxes[~layout.is_frame[boxes]]
    classes = np.where(style.dimmed[boxes], -2, style.tint.classes[boxes])
    columns, rows = (
        np.clip(
            layout.box_sides[axis, boxes] * scale[axis] + shift[axis] - low[axis], 0, high[axis] - low[axis]
        ).astype(np.int64)
        for axis in range(2)
    )
    pixels, scratch = (
        rows * int(limits.width() + 2) + columns,
        np.empty(int(limits.width() + 2) * int(limits.height() + 2), np.int64),
    )
    colours = {-2: theme.tinted(theme.line, 0.3), -1: QColor(theme.line)} | dict(
        enumerate(map(QColor, style.tint.palette))
    )
    painter.setPen(Qt.PenStyle.NoPen)
    # Where boxes share a pixel, the one that matters most is drawn last.
    for number in sorted(colours, key=lambda n: n if style.tint.graded or n < 0 else len(colours) - n):
        # Of the boxes of one colour that start in one pixel, only the last is drawn.
        chosen = np.flatnonzero(classes == number)
        scratch[pixels[chosen]] = chosen
        rects = on_screen(boxes[chosen[scratch[pixels[chosen]] == chosen]])
        rects[:, 2:] = np.maximum(rects[:, 2:], rects[:, :2] + _LEAST_BOX)
        painter.setBrush(colours[number])
        draw_rects(painter, rects)
