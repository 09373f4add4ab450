"""Paints a laid-out graph: only what is in view, in batches, and with less detail from further away."""

from collections import defaultdict
from functools import cached_property
from itertools import pairwise

import numpy as np
import numpy.typing as npt
from PySide6.QtCore import QLineF, QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QFont, QPainter, QPainterPath, QPen

from onnxscope.engine.records.graph import GraphIndex, TensorInfo
from onnxscope.engine.records.text import format_shape
from onnxscope.views.graph.colouring import Colouring
from onnxscope.views.graph.layout import BOX_WIDTH, ROW_HEIGHT, ROW_PITCH, Edge, Layout
from onnxscope.views.theme import Theme

# The zoom from which operator names, and from which all text, can be read.
_OUTLINE_ZOOM, _DETAIL_ZOOM = 0.22, 0.55
_LABEL_HEIGHT, _STUB_LENGTH, _PADDING = 14.0, 16.0, 9.0
_LEFT = Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter
_RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter

_Bounds = npt.NDArray[np.float64]  # rows of left, top, right, bottom


class Scene:
    def __init__(self, index: GraphIndex, layout: Layout) -> None:
        self.index = index
        self.layout = layout
        self.rects = [QRectF(box.x - BOX_WIDTH / 2, box.top, BOX_WIDTH, box.height) for box in layout.boxes]
        self.box_of = {(box.role, box.name): number for number, box in enumerate(layout.boxes)}
        corners = [(b.x - BOX_WIDTH / 2, b.top, b.x + BOX_WIDTH / 2, b.top + ROW_PITCH) for b in layout.boxes]
        self._box_bounds = np.array(corners).reshape(-1, 4)
        self._edge_bounds = np.array([self._bounds_of(edge) for edge in layout.edges]).reshape(-1, 4)
        self._paths: dict[int, QPainterPath] = {}
        left, top = self._box_bounds[:, :2].min(axis=0, initial=0)
        right, bottom = self._box_bounds[:, 2:].max(axis=0, initial=0)
        self.bounds = QRectF(QPointF(left, top), QPointF(right, bottom))

    def boxes_in(self, area: QRectF) -> list[int]:
        return _meeting(self._box_bounds, area)

    def box_at(self, point: QPointF) -> int | None:
        return next((n for n in self.boxes_in(QRectF(point, point)) if self.rects[n].contains(point)), None)

    def paint(
        self, painter: QPainter, area: QRectF, zoom: float, colouring: Colouring, selected: int | None, theme: Theme
    ) -> None:
        boxes, edges = self.boxes_in(area), _meeting(self._edge_bounds, area)
        if zoom < _OUTLINE_ZOOM:
            self._paint_from_afar(painter, boxes, edges, zoom, colouring, theme)
        else:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            self._paint_edges(painter, edges, selected, theme)
            for number in boxes:
                self._paint_box(painter, number, zoom >= _DETAIL_ZOOM, colouring, theme)
        if selected is not None:
            painter.setPen(QPen(QColor(theme.accent), 2.5 / min(zoom, 1)))
            painter.setBrush(Qt.BrushStyle.NoBrush)
            painter.drawRoundedRect(self.rects[selected].adjusted(-3, -3, 3, 3), 8, 8)

    def _paint_from_afar(
        self, painter: QPainter, boxes: list[int], edges: list[int], zoom: float, colouring: Colouring, theme: Theme
    ) -> None:
        if zoom * ROW_PITCH > 2:
            painter.setPen(QPen(QColor(theme.line), 0))
            painter.drawLines([line for number in edges for line in self._lines[number]])
        batches = defaultdict(list)
        for number in boxes:
            batches[self._colour(number, colouring) or theme.line].append(self.rects[number])
        for colour, rects in batches.items():
            # The outline keeps a box visible when it is smaller than a pixel.
            painter.setPen(QPen(QColor(colour), 0) if zoom * ROW_HEIGHT < 2 else Qt.PenStyle.NoPen)
            painter.setBrush(QColor(colour))
            painter.drawRects(rects)

    def _paint_edges(self, painter: QPainter, edges: list[int], selected: int | None, theme: Theme) -> None:
        painter.setBrush(Qt.BrushStyle.NoBrush)
        plain, marked = QPen(QColor(theme.line), 1.3), QPen(QColor(theme.accent), 1.8)
        for number in edges:
            edge = self.layout.edges[number]
            chosen = selected in (edge.source, edge.target)
            if chosen and edge.lanes is None:
                painter.setPen(QPen(QColor(theme.accent), 1.2, Qt.PenStyle.DashLine))
                painter.drawLine(*self._stub_ends(edge))
            if number not in self._paths:
                self._paths[number] = self._path(edge)
            painter.setPen(marked if chosen else plain)
            painter.drawPath(self._paths[number])

    def _paint_box(self, painter: QPainter, number: int, detailed: bool, colouring: Colouring, theme: Theme) -> None:
        box, rect, colour = self.layout.boxes[number], self.rects[number], self._colour(number, colouring)
        node, tensors = self.index.by_name[box.name] if box.role == "node" else None, self.index.graph.tensors
        painter.setPen(QPen(QColor(colour or theme.line), 1.3))
        painter.setBrush(theme.tinted(colour, 0.2) if colour else QColor(theme.base if node else theme.window))
        radius = 6 if node else rect.height() / 2
        painter.drawRoundedRect(rect, radius, radius)
        inner = rect.adjusted(_PADDING, 0, -_PADDING, 0)
        if node is None or not detailed:
            size = 12 if detailed else 22
            _write(painter, inner, node.op if node else box.name, size, theme.text, Qt.AlignmentFlag.AlignCenter)
        else:
            line = QRectF(inner.left(), rect.top() + 5, inner.width(), 17)
            badge = _write(painter, line, colouring.badges.get(box.name, ""), 10, theme.text, _RIGHT)
            _write(painter, line.adjusted(0, 0, -badge - 4, 0), node.op, 12, theme.text, _LEFT, bold=True)
            _write(painter, line.translated(0, 16), node.name, 10, theme.muted, _LEFT, elide=Qt.TextElideMode.ElideLeft)
            constants = [_constant_text(tensors[name]) for name in node.inputs if name and tensors[name].constant]
            _write(painter, line.translated(0, 31), "  ".join(constants), 10, theme.text, _LEFT)
        if detailed and box.role != "output":
            results = [tensors[name] for name in (node.outputs if node else (box.name,)) if name]
            label = ", ".join(dict.fromkeys(format_shape(each.shape) for each in results if each.shape is not None))
            area = QRectF(rect.left() - 8, rect.bottom() + 5, rect.width() + 16, _LABEL_HEIGHT)
            _write(painter, area, label, 10, theme.muted, Qt.AlignmentFlag.AlignCenter, background=theme.canvas)

    def _colour(self, number: int, colouring: Colouring) -> str | None:
        box = self.layout.boxes[number]
        return colouring.colours.get(box.name) if box.role == "node" else None

    def _bounds_of(self, edge: Edge) -> tuple[float, float, float, float]:
        source, target = self.layout.boxes[edge.source], self.layout.boxes[edge.target]
        xs, ys = (source.x, target.x, *(edge.lanes or ())), (source.top, target.top)
        return min(xs) - BOX_WIDTH / 2, min(ys) - ROW_PITCH, max(xs) + BOX_WIDTH / 2, max(ys) + ROW_PITCH

    def _corners(self, edge: Edge) -> list[QPointF]:
        """An edge runs straight down through rows, and changes lanes only between them."""
        source, target = self.layout.boxes[edge.source], self.layout.boxes[edge.target]
        bend = max(source.top + ROW_HEIGHT, source.top + source.height + _LABEL_HEIGHT)
        points = [QPointF(source.x, source.top + source.height), QPointF(source.x, bend)]
        for row, x in enumerate(edge.lanes or (), 1):
            points += [QPointF(x, source.top + row * ROW_PITCH + down) for down in (0, ROW_HEIGHT)]
        # Edges arrive on the side that they come from, which keeps their arrows apart.
        reach = BOX_WIDTH / 2 - 24
        arrival = target.x + max(-reach, min(reach, (points[-1].x() - target.x) / 4))
        return [*points, QPointF(arrival, target.top - 6), QPointF(arrival, target.top)]

    @cached_property
    def _lines(self) -> list[list[QLineF]]:
        routes = ([] if edge.lanes is None else self._corners(edge) for edge in self.layout.edges)
        turns = ([*route[:1], *route[2:-2], *route[-1:]] for route in routes)
        return [[QLineF(start, end) for start, end in pairwise(route)] for route in turns]

    def _stub_ends(self, edge: Edge) -> tuple[QPointF, QPointF]:
        source, target = self.rects[edge.source], self.rects[edge.target]
        return source.bottomRight() + QPointF(2, _STUB_LENGTH), target.topRight() + QPointF(-14, -_STUB_LENGTH)

    def _path(self, edge: Edge) -> QPainterPath:
        path = QPainterPath()
        if edge.lanes is None:
            start, end = self._stub_ends(edge)
            tip = end + QPointF(0, _STUB_LENGTH)
            for dot, anchor in ((start, self.rects[edge.source].bottomRight() - QPointF(4, 0)), (end, tip)):
                path.addEllipse(dot, 2.5, 2.5)
                path.moveTo(dot)
                path.lineTo(anchor)
        else:
            points = self._corners(edge)
            path.moveTo(points[0])
            for start, end in pairwise(points):
                middle = (start.y() + end.y()) / 2
                path.cubicTo(QPointF(start.x(), middle), QPointF(end.x(), middle), end)
            tip = points[-1]
        path.moveTo(tip + QPointF(-3.5, -6))
        path.lineTo(tip - QPointF(0, 1))
        path.lineTo(tip + QPointF(3.5, -6))
        return path


def _meeting(bounds: _Bounds, area: QRectF) -> list[int]:
    left, top, right, bottom = bounds.T
    inside = (left <= area.right()) & (right >= area.left()) & (top <= area.bottom()) & (bottom >= area.top())
    return [int(number) for number in np.flatnonzero(inside)]


def _constant_text(tensor: TensorInfo) -> str:
    return tensor.preview if 0 < len(tensor.preview) <= 20 else f"⟨{format_shape(tensor.shape)}⟩"


def _write(
    painter: QPainter,
    area: QRectF,
    text: str,
    size: int,
    colour: str,
    alignment: Qt.AlignmentFlag,
    *,
    bold: bool = False,
    elide: Qt.TextElideMode = Qt.TextElideMode.ElideRight,
    background: str | None = None,
) -> float:
    """Returns the width that the text took."""
    if not text:
        return 0
    font = painter.font()
    font.setPixelSize(size)
    font.setBold(bold)
    font.setHintingPreference(QFont.HintingPreference.PreferNoHinting)
    painter.setFont(font)
    shown = painter.fontMetrics().elidedText(" ".join(text.splitlines()), elide, int(area.width()))
    width = painter.fontMetrics().horizontalAdvance(shown)
    if background:
        painter.fillRect(QRectF(area.center().x() - width / 2 - 2, area.top(), width + 4, area.height()), background)
    painter.setPen(QColor(colour))
    painter.drawText(area, alignment, shown)
    return width
