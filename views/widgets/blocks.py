"""A plot item that draws many rectangles in a few batched calls."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import pyqtgraph as pg
from pyqtgraph.Qt.internals import PrimitiveArray
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPen, QTransform

from onnxscope.views.style.theme import current_theme
from onnxscope.views.widgets.text import TextStyle, draw_text

Sides = npt.NDArray[np.float64]  # rows of left, top, right, bottom

_MAX_LABELS = 60
_MAX_MARKS = 400
_MIN_LABELLED_SIZE = (36, 13)


def draw_rects(painter: QPainter, sides: Sides) -> None:
    """Draws rectangles in one call, straight from an array."""
    if len(sides):
        batch = PrimitiveArray(QRectF, 4)
        batch.resize(len(sides))
        batch.ndarray()[:] = np.hstack([sides[:, :2], sides[:, 2:] - sides[:, :2]])
        painter.drawRects(*batch.drawargs())


def _distinct(pixels: Sides) -> Sides:
    """Drops the rectangles that cover the same pixels as another."""
    keys = pixels @ [2.0**39, 2.0**26, 2.0**13, 1]  # 13 bits for each side
    _, firsts = np.unique(keys, return_index=True)
    return np.asarray(pixels[firsts])


class Blocks(pg.GraphicsObject):  # type: ignore[misc]
    """Rectangles in a plot, such as bars or spans. Each is at least a pixel wide, and labelled if there is room."""

    label_style = TextStyle(11, elide=Qt.TextElideMode.ElideLeft)  # A path is told from others by its end.

    def __init__(self) -> None:
        super().__init__()
        self.sides: Sides = np.empty((0, 4))  # x0, y0, x1, y1, in the plot's units
        self.classes = np.empty(0, np.int64)
        self.palette: list[str] = []
        self.marked: Any = np.empty(0, np.int64)
        self._label: Callable[[int], str] | None = None
        self._bounds = QRectF()
        self._separated = True

    def set_blocks(
        self,
        sides: Sequence[Any],
        classes: Any,
        palette: Sequence[str],
        label: Callable[[int], str] | None = None,
        *,
        separated: bool = True,
    ) -> None:
        """Replaces the blocks.

        `sides` are x0, y0, x1 and y1, each an array or one value for all. `classes` are indices into `palette`. With
        `separated`, a line of background parts neighbours.
        """
        self.prepareGeometryChange()
        self._separated = separated
        self.classes = np.asarray(classes, np.int64)
        self.palette = list(palette)
        self._label = label
        columns = [np.broadcast_to(np.asarray(side, np.float64), len(self.classes)) for side in sides]
        self.sides = np.stack(columns, axis=1)
        low = self.sides[:, :2].min(axis=0, initial=0)
        high = self.sides[:, 2:].max(axis=0, initial=1)
        self._bounds = QRectF(QPointF(*low), QPointF(*high))
        self.mark([])

    def mark(self, numbers: Any) -> None:
        """Outlines these blocks as selected."""
        self.marked = np.asarray(numbers, np.int64)
        self.update()

    def at(self, point: QPointF, *, any_height: bool = False) -> int | None:
        """Returns the nearest block within two pixels of a point; among bars that share a pixel, the tallest."""
        x0, y0, x1, y1 = self.sides.T
        distances = np.maximum(np.maximum(x0 - point.x(), point.x() - x1), 0) / (self.pixelWidth() or 1)
        slack = np.inf if any_height else 2 * self.pixelHeight()
        near = np.flatnonzero((distances <= 2) & (y0 - slack <= point.y()) & (point.y() <= y1 + slack))
        if not len(near):
            return None
        misses = np.maximum(np.maximum(y0 - point.y(), point.y() - y1), 0)[near]
        whole_pixels_away = np.ceil(distances[near] - 0.5)
        ranking = np.lexsort((-y1[near], whole_pixels_away, misses > 0))  # The last key counts most.
        return int(near[ranking[0]])

    def bar_at(self, point: QPointF) -> int | None:
        """Returns the bar in a point's column, so that a short one is as easy to hit as a tall one."""
        return self.at(point, any_height=True)

    def boundingRect(self) -> QRectF:
        return self._bounds

    def paint(self, painter: QPainter, *_: object) -> None:
        pixels, visible = self._on_screen(painter.transform())
        painter.resetTransform()
        painter.setPen(Qt.PenStyle.NoPen)
        for number, colour in enumerate(self.palette):
            painter.setBrush(QColor(colour))
            draw_rects(painter, _distinct(pixels[visible & (self.classes == number)]))

        if self._label is not None:
            has_room = (pixels[:, 2:] - pixels[:, :2] > _MIN_LABELLED_SIZE).all(axis=1)
            for number in np.flatnonzero(visible & has_room)[:_MAX_LABELS].tolist():
                area = QRectF(QPointF(*pixels[number, :2]), QPointF(*pixels[number, 2:])).adjusted(3, 0, -3, 0)
                is_light = QColor(self.palette[self.classes[number]]).lightness() > 110
                draw_text(painter, area, self._label(number), self.label_style, "#1c2026" if is_light else "#ffffff")

        painter.setPen(QPen(QColor(current_theme().text), 1.5))
        painter.setBrush(Qt.BrushStyle.NoBrush)
        visible_marked = self.marked[visible[self.marked]]
        marks = _distinct(pixels[visible_marked])[:_MAX_MARKS]
        draw_rects(painter, marks + np.array([-1.5, -1.5, 1.5, 1.5]))

    def _on_screen(self, to_screen: QTransform) -> tuple[Sides, npt.NDArray[np.bool_]]:
        """Returns each block's sides in whole pixels, clipped to the plot, and whether it is visible."""
        screen = to_screen.mapRect(self.viewRect())
        scale = [to_screen.m11(), to_screen.m22()] * 2
        shift = [to_screen.dx(), to_screen.dy()] * 2
        pixels = self.sides[:, [0, 3, 2, 1]] * scale + shift  # The screen's y axis points down.
        visible = (pixels[:, 2] >= screen.left()) & (pixels[:, 0] <= screen.right())
        limits = screen.adjusted(-2, -2, 2, 2)
        pixels = np.rint(np.clip(pixels, [limits.left(), limits.top()] * 2, [limits.right(), limits.bottom()] * 2))
        starts = pixels[:, :2]
        ends = pixels[:, 2:]
        if self._separated:
            ends = np.where(ends - starts > 3, ends - 1, ends)
        pixels[:, 2:] = np.maximum(ends, starts + 1)
        return pixels, visible
