"""Many rectangles, drawn in a few calls."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import pyqtgraph as pg
from pyqtgraph.Qt.internals import PrimitiveArray
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPen

from onnxscope.views.style.theme import current_theme
from onnxscope.views.widgets.text import TextStyle, draw_text

Sides = npt.NDArray[np.float64]  # rows of left, top, right, bottom

_MAX_LABELS, _MAX_MARKS, _LABEL = 60, 400, TextStyle(11, elide=Qt.TextElideMode.ElideLeft)


def draw_rects(painter: QPainter, sides: Sides) -> None:
    if len(sides):
        batch = PrimitiveArray(QRectF, 4)
        batch.resize(len(sides))
        batch.ndarray()[:] = np.hstack([sides[:, :2], sides[:, 2:] - sides[:, :2]])
        painter.drawRects(*batch.drawargs())


def without_repeats(pixels: Sides) -> Sides:
    return pixels[np.unique(pixels @ [2.0**39, 2.0**26, 2.0**13, 1], return_index=True)[1]]


class Blocks(pg.GraphicsObject):  # type: ignore[misc]
    """A plot item. Each block is at least a pixel wide, and says its name where there is room."""

    def __init__(self) -> None:
        super().__init__()
        self.sides: Sides = np.empty((0, 4))  # x0, y0, x1, y1, in the plot's units
        self.classes, self.palette = np.empty(0, np.int64), list[str]()
        self.marked: Any = np.empty(0, np.int64)
        self._label: Callable[[int], str] | None = None
        self._bounds, self._parted = QRectF(), True

    def set_blocks(
        self,
        sides: Sequence[Any],
        classes: Any,
        palette: Sequence[str],
        label: Callable[[int], str] | None = None,
        *,
        parted: bool = True,
    ) -> None:
        """`sides` are four columns, or single values that hold for all blocks."""
        self.prepareGeometryChange()
        self._parted = parted
        self.classes, self.palette, self._label = np.asarray(classes, np.int64), list(palette), label
        self.sides = np.stack([np.broadcast_to(np.asarray(each, np.float64), len(self.classes)) for each in sides], 1)
        low, high = self.sides[:, :2].min(axis=0, initial=0), self.sides[:, 2:].max(axis=0, initial=1)
        self._bounds = QRectF(QPointF(*low), QPointF(*high))
        self.mark([])

    def mark(self, numbers: Any) -> None:
        self.marked = np.asarray(numbers, np.int64)
        self.update()

    def at(self, point: QPointF, *, any_height: bool = False) -> int | None:
        """Of the blocks within two pixels, the nearest; among bars that share a pixel, the tallest."""
        x0, y0, x1, y1 = self.sides.T
        distances = np.maximum(np.maximum(x0 - point.x(), point.x() - x1), 0) / (self.pixelWidth() or 1)
        slack = np.inf if any_height else 2 * self.pixelHeight()
        near = np.flatnonzero((distances <= 2) & (y0 - slack <= point.y()) & (point.y() <= y1 + slack))
        if not len(near):
            return None
        misses = np.maximum(np.maximum(y0 - point.y(), point.y() - y1), 0)[near]
        return int(near[np.lexsort((-y1[near], np.ceil(distances[near] - 0.5), misses > 0))[0]])

    def boundingRect(self) -> QRectF:
        return self._bounds

    def paint(self, painter: QPainter, *_: object) -> None:
        to_screen, theme = painter.transform(), current_theme()
        screen = to_screen.mapRect(self.viewRect())
        pixels = (
            self.sides[:, [0, 3, 2, 1]] * ([to_screen.m11(), to_screen.m22()] * 2)
            + [to_screen.dx(), to_screen.dy()] * 2
        )
        seen = (pixels[:, 2] >= screen.left()) & (pixels[:, 0] <= screen.right())
        pixels = np.rint(
            np.clip(pixels, [screen.left() - 2, screen.top() - 2] * 2, [screen.right() + 2, screen.bottom() + 2] * 2)
        )
        # A line of background parts neighbours that are large enough.
        pixels[:, 2:] = np.maximum(
            pixels[:, 2:] - (pixels[:, 2:] - pixels[:, :2] > 3) * self._parted, pixels[:, :2] + 1
        )
        painter.resetTransform()
        painter.setPen(Qt.PenStyle.NoPen)
        for number, colour in enumerate(self.palette):
            painter.setBrush(QColor(colour))
            draw_rects(painter, without_repeats(pixels[seen & (self.classes == number)]))
        roomy = np.flatnonzero(seen & (pixels[:, 2:] - pixels[:, :2] > [36, 13]).all(axis=1))
        for number in roomy[:_MAX_LABELS].tolist() if self._label else ():
            area = QRectF(QPointF(*pixels[number, :2]), QPointF(*pixels[number, 2:])).adjusted(3, 0, -3, 0)
            ink = "#1c2026" if QColor(self.palette[self.classes[number]]).lightness() > 110 else "#ffffff"
            draw_text(painter, area, self._label(number) if self._label else "", _LABEL, ink)
        painter.setPen(QPen(QColor(theme.text), 1.5))
        painter.setBrush(Qt.BrushStyle.NoBrush)
        marks = without_repeats(pixels[self.marked[seen[self.marked]]])[:_MAX_MARKS]
        draw_rects(painter, marks + np.array([-1.5, -1.5, 1.5, 1.5]))
