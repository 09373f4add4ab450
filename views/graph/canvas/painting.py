"""Paints the visible part of a scene, at a level of detail that suits the zoom."""

from collections.abc import Sequence

import numpy as np
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPainterPath, QPen, QPolygonF, QTransform

from onnxscope.views.graph.canvas.bundles import distinct_wires
from onnxscope.views.graph.canvas.captions import Caption
from onnxscope.views.graph.canvas.overview import paint_overview
from onnxscope.views.graph.canvas.scene_style import SceneStyle
from onnxscope.views.graph.layout.boxes import DETAIL_HEIGHT, LINE_HEIGHT
from onnxscope.views.graph.layout.compound import FRAME_HEADER
from onnxscope.views.graph.layout.grouping import Group
from onnxscope.views.graph.layout.layered.wiring import WIRE_SOURCE, Ints, Tip
from onnxscope.views.style.colours import KIND_COLOURS
from onnxscope.views.style.kinds import KINDS
from onnxscope.views.style.theme import Theme
from onnxscope.views.widgets.text import TextStyle, draw_text, text_width

# The zoom from which operator names, and from which all text, can be read.
_NAMES_ZOOM = 0.35
DETAIL_ZOOM = 0.6
# Beyond these counts in view, painting drops to a cheaper form, or leaves the rest out.
_MAX_NAMED_BOXES = 220
_MAX_ANTIALIASED_WIRES = 300
_MAX_MARKED_WIRES = 600
_MAX_THICK_WIRES = 40
_MAX_OVERVIEW_LABELS = 40

_HAIRLINE = 0  # a pen width of one pixel at any zoom, which Qt draws many times faster
_PADDING = 8
_DIMMED_OPACITY = 0.35

# How far a box's shapes may reach beyond its right side. The edge of a box beside it lies further still.
LABEL_OVERHANG = 90

_TITLE = TextStyle(13, bold=True)
_SMALL = TextStyle(11)
_FAR_TITLE = TextStyle(19)
_TERMINAL = TextStyle(13, elide=Qt.TextElideMode.ElideMiddle)
_NAME = TextStyle(11, elide=Qt.TextElideMode.ElideLeft)
_LABEL = TextStyle(13, bold=True, elide=Qt.TextElideMode.ElideLeft)
_FAR_LABEL = TextStyle(18, bold=True, elide=Qt.TextElideMode.ElideLeft)


def _among(wanted: Sequence[int], in_view: Ints) -> Ints:
    """Returns those of `wanted` that are in view."""
    numbers = np.array(wanted, np.int64)
    if not len(numbers):
        return numbers
    # A lookup table, because sorting 100,000 wires would cost a frame.
    return np.unique(numbers[np.isin(numbers, in_view, kind="table")])


class ScenePainter:
    """Paints one area of a scene, once."""

    def __init__(self, painter: QPainter, style: SceneStyle, theme: Theme, area: QRectF, to_screen: QTransform) -> None:
        self._painter = painter
        self._scene_style = style
        self._theme = theme
        self._area = area
        self._to_screen = to_screen
        self._scene = style.scene
        self._layout = style.scene.layout
        self._zoom = to_screen.m11()

    def paint(
        self, selected: Sequence[int] = (), marked_wires: Sequence[int] = (), *, full_detail: bool = False
    ) -> None:
        """Paints the area, with these boxes and wires highlighted. `full_detail` holds whatever the zoom."""
        painter = self._painter
        boxes = self._scene.boxes_in(self._area)
        frames = boxes[self._layout.is_frame[boxes]]
        leaves = boxes[~self._layout.is_frame[boxes]]
        wires = self._scene.wires_in(self._area)
        near = full_detail or (self._zoom >= _NAMES_ZOOM and len(leaves) <= _MAX_NAMED_BOXES)
        detailed = full_detail or self._zoom >= DETAIL_ZOOM

        painter.save()
        if near:
            painter.setTransform(self._to_screen, combine=True)
            self._paint_frames_and_wires(frames, wires, full_detail)
        else:
            paint_overview(painter, self._scene_style, self._area, self._to_screen, self._theme)
            self._label_overview_frames(frames)
            self._label_folded_groups(leaves)
            painter.setTransform(self._to_screen, combine=True)

        marked = _among(marked_wires, wires)[:_MAX_MARKED_WIRES]
        width = 1.8 if detailed and len(marked) < _MAX_THICK_WIRES else _HAIRLINE
        self._paint_wires(marked, QColor(self._theme.accent), width, full_detail)

        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        if near:
            for frame in frames.tolist():
                self._label_frame(frame, detailed)
            for box in leaves.tolist():
                painter.setOpacity(_DIMMED_OPACITY if self._scene_style.dimmed[box] else 1)
                self._paint_box(box, detailed)
        painter.setOpacity(1)
        self._paint_selection(_among(selected, boxes)[:_MAX_NAMED_BOXES])
        painter.restore()

    def _paint_frames_and_wires(self, frames: Ints, wires: Ints, full_detail: bool) -> None:
        for frame in frames.tolist():
            self._paint_frame(frame)
        is_smooth = full_detail or len(wires) <= _MAX_ANTIALIASED_WIRES
        self._painter.setRenderHint(QPainter.RenderHint.Antialiasing, is_smooth)
        width = 1.2 if full_detail else _HAIRLINE
        is_dimmed = self._scene_style.dimmed[self._layout.wires[wires, WIRE_SOURCE]]
        self._paint_wires(wires[is_dimmed], self._theme.tinted(self._theme.line, 0.3), width, full_detail)
        self._paint_wires(wires[~is_dimmed], QColor(self._theme.wire), width, full_detail)

    def _clipped(self, box: int) -> QRectF:
        # The rasterizer is slow on shapes that reach far beyond the screen.
        return self._scene.rect(box).intersected(self._area.adjusted(-40, -40, 40, 40))

    def _paint_frame(self, frame: int) -> None:
        painter = self._painter
        theme = self._theme
        rect = self._clipped(frame)
        painter.setPen(QPen(theme.tinted(theme.line, 0.7), _HAIRLINE))
        painter.setBrush(Qt.BrushStyle.NoBrush)
        header = QRectF(rect.left(), self._scene.rect(frame).top(), rect.width(), FRAME_HEADER - 2)
        painter.fillRect(header, theme.window)
        painter.drawRect(rect)

    def _label_frame(self, frame: int, detailed: bool) -> None:
        """Writes a frame's header, whose label stays in view while any of the header is."""
        painter = self._painter
        theme = self._theme
        rect = self._scene.rect(frame)
        line = QRectF(rect.left(), rect.top() + 2, rect.width(), FRAME_HEADER - 6)
        if not line.intersects(self._area):
            return
        line.setLeft(max(line.left(), self._area.left()) + 6)
        line.setRight(min(line.right(), self._area.right()) - 6)
        caption = self._scene.caption(frame)
        group = self._scene.group(frame)
        assert group is not None
        if group.parent_node is None:
            self._triangle(QPointF(line.left() + 5, line.center().y()), folded=False)
            line.setLeft(line.left() + 15)
        title_style = _LABEL if detailed else _FAR_LABEL
        title_width = draw_text(painter, line, caption.title, title_style, theme.text, "left", theme.window)
        line.setLeft(line.left() + title_width + 9)
        if detailed:
            all_facts = (self._scene_style.badge(frame), *caption.subtitle.split(" · "), _repeats_text(group))
            facts = [fact.strip() for fact in all_facts if fact]
            # Half a figure is worse than none.
            while len(facts) > 1 and text_width(" · ".join(facts), _SMALL) > line.width():
                facts.pop()
            draw_text(painter, line, " · ".join(facts), _SMALL, theme.muted, "left", theme.window)

    def _label_overview_frames(self, frames: Ints) -> None:
        """Names the frames that are large enough on screen, where their names would not overlap."""
        theme = self._theme
        left, top, right, bottom = self._layout.box_sides.take(frames, axis=1) * self._zoom
        is_large = (right - left > 40) & (bottom - top > 40)
        taken: list[QRectF] = []
        for frame in frames[is_large][:_MAX_OVERVIEW_LABELS].tolist():
            rect = self._to_screen.mapRect(self._scene.rect(frame).intersected(self._area))
            line = QRectF(rect.left() + 4, rect.top() + 1, rect.width() - 8, 13)
            if rect.height() > 30 and not any(line.intersects(other) for other in taken):
                title = self._scene.caption(frame).title
                line.setWidth(draw_text(self._painter, line, title, _NAME, theme.muted, "left", theme.canvas))
                taken.append(line)

    def _label_folded_groups(self, leaves: Ints) -> None:
        """Names the folded groups in an overview. They may hold most of the model, and would look like any node."""
        theme = self._theme
        groups = leaves[self._layout.items[leaves] >= self._scene.figure.topology.vertices]
        if len(groups) > _MAX_OVERVIEW_LABELS:
            return
        taken: list[QRectF] = []
        for box in groups.tolist():
            rect = self._to_screen.mapRect(self._scene.rect(box))
            line = QRectF(rect.right() + 5, rect.center().y() - 7, 320, 14)
            if not any(line.intersects(other) for other in taken):
                title = f"{self._scene.caption(box).title}  {self._scene_style.badge(box)}".rstrip()
                line.setWidth(draw_text(self._painter, line, title, _LABEL, theme.text, "left", theme.canvas))
                taken.append(line)

    def _paint_wires(self, wires: Ints, colour: QColor, width: float, full_detail: bool) -> None:
        """Strokes wires as one path, and fills their arrowheads and the dots of their stubs as another."""
        if not len(wires):
            return
        segments = self._layout.wires[wires]
        if not full_detail:
            segments = distinct_wires(segments, self._area, (self._zoom, self._zoom), is_curved=True)
        path = QPainterPath()
        tips = QPainterPath()
        arrows: set[tuple[int, int]] = set()
        top = self._area.top() - 10
        bottom = self._area.bottom() + 10
        for x1, y1, x2, y2, _, tip in segments.tolist():
            if x1 == x2:
                path.moveTo(x1, max(y1, top))
                path.lineTo(x1, min(y2, bottom))
            else:
                end = y2 - 6 if tip == Tip.ARROW else y2
                path.moveTo(x1, y1)
                path.cubicTo(x1, (y1 + end) / 2, x2, (y1 + end) / 2, x2, end)
            if tip in (Tip.ARROW, Tip.STUB_IN) and self._area.left() - 4 < x2 < self._area.right() + 4:
                arrows.add((x2, y2))
            if tip == Tip.STUB_IN:
                tips.addEllipse(QPointF(x1, y1), 3, 3)
            elif tip == Tip.STUB_OUT:
                tips.addEllipse(QPointF(x2, y2), 3, 3)
        for x, y in sorted(arrows):  # Each once: thousands of wires may end in a few points.
            tips.addPolygon(QPolygonF([QPointF(x - 3.5, y - 7), QPointF(x + 3.5, y - 7), QPointF(x, y)]))
        self._painter.strokePath(path, QPen(colour, width))
        if self._zoom >= _NAMES_ZOOM:
            tips.setFillRule(Qt.FillRule.WindingFill)
            self._painter.fillPath(tips, colour)

    def _paint_box(self, box: int, detailed: bool) -> None:
        """Paints a node, a terminal or a folded group."""
        painter = self._painter
        theme = self._theme
        scene = self._scene
        rect = scene.rect(box)
        caption = scene.caption(box)
        node = scene.node(box)
        group = scene.group(box)
        is_terminal = node is None and group is None
        painter.setPen(QPen(QColor(self._scene_style.colour(box) or theme.wire), _HAIRLINE))
        painter.setBrush(self._fill(box, is_terminal))
        if group and group.repeats > 1:
            painter.drawRoundedRect(rect.translated(4, -4), 6, 6)  # like a stack of cards
        radius = rect.height() / 2 if is_terminal else 6
        painter.drawRoundedRect(rect, radius, radius)

        inner = rect.adjusted(_PADDING, 0, -_PADDING, 0)
        if not detailed:
            badge = self._scene_style.badge(box) if group else ""
            inner.setRight(inner.right() - draw_text(painter, inner, badge, _FAR_TITLE, theme.text, "right"))
            draw_text(painter, inner, caption.title, _FAR_TITLE, theme.text, "left" if badge else "centre")
            return
        beside_edge = QRectF(rect.center().x() + 7, rect.bottom() + 2, rect.width() / 2 + LABEL_OVERHANG - 7, 12)
        draw_text(painter, beside_edge, caption.shapes, _SMALL, theme.muted, "left", theme.canvas)
        if group:
            self._label_group(box, group, caption, inner)
        elif node:
            self._label_node(box, caption, inner, has_bodies=node.name in scene.figure.index.graph.bodies)
        else:
            draw_text(painter, inner, caption.title, _TERMINAL, theme.text, "centre")

    def _fill(self, box: int, is_terminal: bool) -> QColor:
        colour = self._scene_style.colour(box)
        if colour is None:
            return QColor(self._theme.window if is_terminal else self._theme.base)
        tint = self._scene_style.tint
        strength = 0.14 + 0.09 * int(tint.classes[box]) if tint.graded else 0.18
        return self._theme.tinted(colour, strength)

    def _label_node(self, box: int, caption: Caption, inner: QRectF, *, has_bodies: bool) -> None:
        painter = self._painter
        theme = self._theme
        title_line = QRectF(inner.left(), inner.top(), inner.width(), LINE_HEIGHT)
        detail_line = QRectF(inner.left(), title_line.bottom() - 3, inner.width(), DETAIL_HEIGHT)
        if has_bodies:
            self._append_right(detail_line, " enter ›", theme.accent)
        self._append_right(title_line, self._scene_style.badge(box), theme.text, gap=4)
        title_width = draw_text(painter, title_line, caption.title, _TITLE, theme.text)
        title_line.setLeft(title_line.left() + title_width + 6)
        if caption.subtitle != caption.title:
            draw_text(painter, title_line, caption.subtitle, _NAME, self._subtitle_colour())
        draw_text(painter, detail_line, caption.detail, _SMALL, theme.text)

    def _label_group(self, box: int, group: Group, caption: Caption, inner: QRectF) -> None:
        painter = self._painter
        theme = self._theme
        title_line = QRectF(inner.left(), inner.top(), inner.width(), LINE_HEIGHT)
        size_line = QRectF(inner.left(), title_line.bottom() - 2, inner.width(), DETAIL_HEIGHT)
        self._triangle(QPointF(title_line.left() + 4, title_line.center().y()), folded=True)
        title_line.setLeft(title_line.left() + 14)
        self._append_right(size_line, _repeats_text(group), self._subtitle_colour())
        if self._scene_style.colouring.shows_kinds:
            self._paint_kinds(box, QRectF(inner.left(), inner.bottom() - 8, inner.width(), 4))
        self._append_right(title_line, self._scene_style.badge(box), theme.text, gap=4)
        draw_text(painter, title_line, caption.title, _LABEL, theme.text)
        draw_text(painter, size_line, caption.subtitle, _SMALL, self._subtitle_colour())

    def _append_right(self, line: QRectF, text: str, colour: str, gap: int = 0) -> None:
        """Writes small text at the right end of a line, and shrinks `line` to the room that is left."""
        width = draw_text(self._painter, line, text, _SMALL, colour, "right")
        line.setRight(line.right() - width - gap)

    def _subtitle_colour(self) -> str:
        # Muted text would be lost on the stronger fills of a heat scale.
        return self._theme.text if self._scene_style.tint.graded else self._theme.muted

    def _paint_kinds(self, box: int, bar: QRectF) -> None:
        """Paints a bar that shows each operator kind's share of a folded group."""
        counts = self._scene.kind_counts(box).tolist()
        left = bar.left()
        unit = bar.width() / max(sum(counts), 1)
        for kind, count in zip(KINDS, counts, strict=True):
            self._painter.fillRect(QRectF(left, bar.top(), count * unit, bar.height()), KIND_COLOURS[kind])
            left += count * unit

    def _triangle(self, centre: QPointF, *, folded: bool) -> None:
        """Paints a group's disclosure triangle."""
        corners = [QPointF(-2.5, -4), QPointF(3.5, 0), QPointF(-2.5, 4)]
        if not folded:
            corners = [corner.transposed() for corner in corners]
        self._painter.setPen(Qt.PenStyle.NoPen)
        self._painter.setBrush(QColor(self._theme.muted))
        self._painter.drawPolygon([centre + corner for corner in corners])

    def _paint_selection(self, boxes: Ints) -> None:
        """Outlines the selected boxes, with a line that stays visible however far out the zoom is."""
        gap = 3 / min(self._zoom, 1)
        self._painter.setPen(QPen(QColor(self._theme.accent), 0.75 * gap))
        self._painter.setBrush(Qt.BrushStyle.NoBrush)
        for box in boxes.tolist():
            margin = 0 if self._layout.is_frame[box] else gap
            radius = 2 + 2 * margin
            self._painter.drawRoundedRect(self._clipped(box).adjusted(-margin, -margin, margin, margin), radius, radius)


def _repeats_text(group: Group) -> str:
    return f" {group.repeats:,} alike" if group.repeats > 1 else ""
