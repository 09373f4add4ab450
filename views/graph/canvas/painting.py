"""Paints what is in view of a scene, with less detail from further away."""

from collections.abc import Sequence

import numpy as np
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPainterPath, QPen, QPolygonF, QTransform

from onnxscope.views.graph.canvas.overview import paint_overview
from onnxscope.views.graph.canvas.scene_style import SceneStyle
from onnxscope.views.graph.canvas.text import Style, write
from onnxscope.views.graph.layout.compound import FRAME_HEADER
from onnxscope.views.graph.layout.grouping import Group
from onnxscope.views.graph.layout.layered.wiring import Ints, Tip
from onnxscope.views.style.colours import KIND_COLOURS
from onnxscope.views.style.kinds import KINDS
from onnxscope.views.style.theme import Theme

# The zoom from which operator names, and from which all text, can be read.
_NAMES_ZOOM, _DETAIL_ZOOM = 0.28, 0.55
_MAX_NAMED_BOXES, _MAX_CURVES, _MAX_MARKED_WIRES = 220, 300, 600
_PADDING, _DIMMED = 9, 0.35
_TITLE, _SMALL, _FAR_TITLE = Style(12, bold=True), Style(10), Style(23)
_NAME, _LABEL = Style(10, elide=Qt.TextElideMode.ElideLeft), Style(12, True, Qt.TextElideMode.ElideLeft)


def _among(wanted: Sequence[int], in_view: Ints) -> Ints:
    """Those of `wanted` that are in view. A lookup table, because sorting 100,000 wires would cost a frame."""
    numbers = np.array(wanted, np.int64)
    return np.unique(numbers[np.isin(numbers, in_view, kind="table")]) if len(numbers) else numbers


class ScenePainter:
    def __init__(self, painter: QPainter, style: SceneStyle, theme: Theme, area: QRectF, to_screen: QTransform) -> None:
        self._painter, self._scene_style, self._theme, self._area, self._to_screen = (
            painter,
            style,
            theme,
            area,
            to_screen,
        )
        self._scene, self._layout, self._zoom = style.scene, style.scene.layout, to_screen.m11()

    def paint(self, selected: Sequence[int] = (), marked_wires: Sequence[int] = (), *, in_full: bool = False) -> None:
        painter, boxes = self._painter, self._scene.boxes_in(self._area)
        frames, leaves = boxes[self._layout.is_frame[boxes]], boxes[~self._layout.is_frame[boxes]]
        near = in_full or (self._zoom >= _NAMES_ZOOM and len(leaves) <= _MAX_NAMED_BOXES)
        wires, detailed = self._scene.wires_in(self._area), in_full or self._zoom >= _DETAIL_ZOOM
        painter.save()
        if not near:
            paint_overview(painter, self._scene_style, self._area, self._to_screen, self._theme)
            self._name_from_afar(frames)
            self._name_folded_groups(leaves[self._layout.items[leaves] >= self._scene.figure.topology.vertices])
        painter.setTransform(self._to_screen, combine=True)
        if near:
            for frame in frames.tolist():
                self._paint_frame(frame)
            painter.setRenderHint(QPainter.RenderHint.Antialiasing, in_full or len(wires) <= _MAX_CURVES)
            dimmed = self._scene_style.dimmed[self._layout.wires[wires, 4]]
            self._paint_wires(wires[dimmed], self._theme.tinted(self._theme.line, 0.3), 1.2 * in_full)
            self._paint_wires(wires[~dimmed], QColor(self._theme.wire), 1.2 * in_full)
        marked = _among(marked_wires, wires)[:_MAX_MARKED_WIRES]
        self._paint_wires(marked, QColor(self._theme.accent), 1.8 * (detailed and len(marked) < 40))
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        for frame in frames.tolist() if near else ():
            self._label_frame(frame, detailed)
        for box in leaves.tolist() if near else ():
            painter.setOpacity(_DIMMED if self._scene_style.dimmed[box] else 1)
            self._paint_box(box, detailed)
        painter.setOpacity(1)
        self._ring(_among(selected, boxes)[:_MAX_NAMED_BOXES])
        painter.restore()

    def _clipped(self, box: int) -> QRectF:
        # The rasterizer is slow on shapes that reach far beyond the screen.
        return self._scene.rect(box).intersected(self._area.adjusted(-40, -40, 40, 40))

    def _paint_frame(self, frame: int) -> None:
        painter, theme, rect = self._painter, self._theme, self._clipped(frame)
        painter.setPen(QPen(theme.tinted(theme.line, 0.7), 0))
        painter.setBrush(Qt.BrushStyle.NoBrush)
        header = QRectF(rect.left(), self._scene.rect(frame).top(), rect.width(), FRAME_HEADER - 4)
        painter.fillRect(header, theme.window)
        painter.drawRect(rect)

    def _label_frame(self, frame: int, detailed: bool) -> None:
        """The label stays in view while any of the header is."""
        painter, theme, rect = self._painter, self._theme, self._scene.rect(frame)
        line = QRectF(rect.left(), rect.top() + 2, rect.width(), FRAME_HEADER - 8)
        if not line.intersects(self._area):
            return
        line.setLeft(max(line.left(), self._area.left()) + 6)
        line.setRight(min(line.right(), self._area.right()) - 6)
        caption, group = self._scene.caption(frame), self._scene.group(frame)
        assert group is not None
        if group.parent_node is None:
            self._triangle(QPointF(line.left() + 5, line.center().y()), folded=False)
            line.setLeft(line.left() + 15)
        title = _LABEL if detailed else Style(18, True, Qt.TextElideMode.ElideLeft)
        line.setLeft(line.left() + write(painter, line, caption.title, title, theme.text, "left", theme.window) + 9)
        if detailed:
            facts = (_alike(group), self._scene_style.badge(frame), caption.subtitle)
            write(painter, line, " · ".join(filter(None, facts)), _SMALL, theme.muted, "left", theme.window)

    def _name_from_afar(self, frames: Ints) -> None:
        rects = self._layout.rects[frames] * self._zoom
        taken: list[QRectF] = []
        for frame in frames[(rects[:, 2] - rects[:, 0] > 40) & (rects[:, 3] - rects[:, 1] > 40)][:40].tolist():
            rect = self._to_screen.mapRect(self._scene.rect(frame).intersected(self._area))
            line = QRectF(rect.left() + 4, rect.top() + 1, rect.width() - 8, 13)
            if rect.height() > 30 and not any(line.intersects(each) for each in taken):
                title, theme = self._scene.caption(frame).title, self._theme
                line.setWidth(write(self._painter, line, title, _NAME, theme.muted, "left", theme.canvas))
                taken.append(line)

    def _name_folded_groups(self, boxes: Ints) -> None:
        """They may hold most of the model, and would look like any node."""
        taken: list[QRectF] = []
        for box in boxes.tolist() if len(boxes) <= 40 else ():
            rect, theme = self._to_screen.mapRect(self._scene.rect(box)), self._theme
            line = QRectF(rect.right() + 5, rect.center().y() - 7, 140, 14)
            if not any(line.intersects(each) for each in taken):
                line.setWidth(
                    write(self._painter, line, self._scene.caption(box).title, _LABEL, theme.text, "left", theme.canvas)
                )
                taken.append(line)

    def _paint_wires(self, wires: Ints, colour: QColor, width: float) -> None:
        """A width of 0 is one pixel at any zoom, which Qt draws many times faster."""
        path, tips, arrows = QPainterPath(), QPainterPath(), set[tuple[int, int]]()
        top, bottom = self._area.top() - 10, self._area.bottom() + 10
        for x1, y1, x2, y2, _, tip in self._layout.wires[wires].tolist():
            if x1 == x2:
                path.moveTo(x1, max(y1, top))
                path.lineTo(x1, min(y2, bottom))
            else:
                end = y2 - 6 * (tip == Tip.ARROW)
                path.moveTo(x1, y1)
                path.cubicTo(x1, (y1 + end) / 2, x2, (y1 + end) / 2, x2, end)
            if tip in (Tip.ARROW, Tip.STUB_IN) and self._area.left() - 4 < x2 < self._area.right() + 4:
                arrows.add((x2, y2))
            if tip >= Tip.STUB_OUT:
                tips.addEllipse(QPointF(x1, y1) if tip == Tip.STUB_IN else QPointF(x2, y2), 3, 3)
        for x, y in sorted(arrows):  # Each once: thousands of wires may end in a few points.
            tips.addPolygon(QPolygonF([QPointF(x - 3.5, y - 7), QPointF(x + 3.5, y - 7), QPointF(x, y)]))
        self._painter.strokePath(path, QPen(colour, width))
        if self._zoom >= _NAMES_ZOOM:
            tips.setFillRule(Qt.FillRule.WindingFill)
            self._painter.fillPath(tips, colour)

    def _paint_box(self, box: int, detailed: bool) -> None:
        painter, theme, scene, tint = self._painter, self._theme, self._scene, self._scene_style.tint
        rect, colour, node, group = scene.rect(box), self._scene_style.colour(box), scene.node(box), scene.group(box)
        strength = 0.14 + 0.09 * int(tint.classes[box]) if tint.graded else 0.18
        painter.setPen(QPen(QColor(colour or theme.wire), 0))
        painter.setBrush(
            theme.tinted(colour, strength) if colour else QColor(theme.base if node or group else theme.window)
        )
        if group and group.repeats > 1:
            painter.drawRoundedRect(rect.translated(4, -4), 6, 6)
        radius = 6 if node or group else rect.height() / 2
        painter.drawRoundedRect(rect, radius, radius)
        caption, inner = scene.caption(box), rect.adjusted(_PADDING, 0, -_PADDING, 0)
        if not detailed:
            write(painter, inner, caption.title, _FAR_TITLE, theme.text, "centre")
            return
        under = QRectF(rect.left() - 8, rect.bottom() + 5, rect.width() + 16, 13)
        write(painter, under, caption.shapes, _SMALL, theme.muted, "centre", theme.canvas)
        if not node and not group:
            write(painter, inner, caption.title, Style(12), theme.text, "centre")
            return
        first = QRectF(inner.left(), rect.top() + 5, inner.width(), 17)
        second, third = first.translated(0, 16), first.translated(0, 31)
        if group:
            self._triangle(QPointF(first.left() + 4, first.center().y()), folded=True)
            first.setLeft(first.left() + 14)
            second.translate(0, 2)
            first.setRight(first.right() - write(painter, first, _alike(group), _SMALL, theme.muted, "right"))
            self._paint_kinds(box, QRectF(inner.left(), rect.bottom() - 14, inner.width(), 5))
        elif node and node.name in scene.figure.index.graph.bodies:
            second.setRight(second.right() - write(painter, second, " enter ›", _SMALL, theme.accent, "right"))
        crowded = first if not group else second if self._scene_style.colouring.shows_kinds else third.translated(0, 3)
        crowded.setRight(
            crowded.right() - write(painter, crowded, self._scene_style.badge(box), _SMALL, theme.text, "right") - 4
        )
        write(painter, first, caption.title, _LABEL if group else _TITLE, theme.text)
        write(painter, second, caption.subtitle, _SMALL if group else _NAME, theme.text if tint.graded else theme.muted)
        write(painter, third, caption.detail, _SMALL, theme.text)

    def _paint_kinds(self, box: int, bar: QRectF) -> None:
        counts = self._scene.kind_counts(box).tolist()
        left, unit = bar.left(), bar.width() / max(sum(counts), 1)
        for kind, count in zip(KINDS, counts, strict=True) if self._scene_style.colouring.shows_kinds else ():
            self._painter.fillRect(QRectF(left, bar.top(), count * unit, bar.height()), KIND_COLOURS[kind])
            left += count * unit

    def _triangle(self, centre: QPointF, *, folded: bool) -> None:
        corners = [QPointF(-2.5, -4), QPointF(3.5, 0), QPointF(-2.5, 4)]
        self._painter.setPen(Qt.PenStyle.NoPen)
        self._painter.setBrush(QColor(self._theme.muted))
        self._painter.drawPolygon([centre + (each if folded else each.transposed()) for each in corners])

    def _ring(self, boxes: Ints) -> None:
        reach = 3 / min(self._zoom, 1)
        self._painter.setPen(QPen(QColor(self._theme.accent), 0.75 * reach))
        self._painter.setBrush(Qt.BrushStyle.NoBrush)
        for box in boxes.tolist():
            grown = 0 if self._layout.is_frame[box] else reach
            self._painter.drawRoundedRect(
                self._clipped(box).adjusted(-grown, -grown, grown, grown), 2 + 2 * grown, 2 + 2 * grown
            )


def _alike(group: Group) -> str:
    return f" {group.repeats:,} alike" if group.repeats > 1 else ""
