"""The path from the main graph to the selection or the view, each level of which can be clicked."""

from collections.abc import Sequence
from typing import NamedTuple

from PySide6.QtCore import QRect, QSize, Qt, Signal
from PySide6.QtGui import QMouseEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import QSizePolicy, QWidget

from onnxscope.views.graph.layout.topology import Figure
from onnxscope.views.selection import Selection
from onnxscope.views.style.theme import current_theme, plain_tooltip
from onnxscope.views.widgets.names import short_name

_SEPARATOR = "  ›  "
_MARGIN = 6


class Crumb(NamedTuple):
    label: str
    target: Selection | None  # a group, a node whose bodies are entered, or None for the main graph


MAIN_GRAPH_CRUMB = Crumb("Main graph", None)


def crumbs_to(figure: Figure, item: int) -> list[Crumb]:
    """Returns the way to a group, or into a node's bodies, outermost first. For -1 it is the main graph alone."""
    topology = figure.topology
    graph = figure.index.graph
    crumbs = []
    while item >= 0:
        if item < topology.nodes:
            crumbs.append(Crumb(graph.nodes[item].name, Selection.of_item(figure, item)))
        elif (group := topology.groups[item - topology.vertices]).parent_node is None:
            crumbs.append(Crumb(group.label, Selection.of_item(figure, item)))
        elif len(graph.bodies[graph.nodes[group.parent_node].name]) > 1:
            # Of several branches, the way leads through one.
            branch = group.label.removesuffix(f" of {graph.nodes[group.parent_node].name}")
            crumbs.append(Crumb(branch, Selection.of_item(figure, item)))
        item = int(topology.outer[item])
    return [MAIN_GRAPH_CRUMB, *reversed(crumbs)]


class Breadcrumb(QWidget):
    """Where its crumbs do not all fit, the outer ones shrink to an ellipsis each."""

    clicked = Signal(object)  # a crumb's target

    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("Place in the graph")
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Preferred)
        self.setMouseTracking(True)
        self.crumbs: Sequence[Crumb] = [MAIN_GRAPH_CRUMB]

    def show_crumbs(self, crumbs: Sequence[Crumb]) -> None:
        if crumbs != self.crumbs:
            self.crumbs = crumbs
            self.setToolTip(plain_tooltip(self.text()))
            self.setAccessibleDescription(self.text())
            self.update()

    def text(self) -> str:
        return _SEPARATOR.join(short_name(crumb.label) for crumb in self.crumbs)

    def places(self) -> list[tuple[str, QRect]]:
        """Returns each crumb's text as it is shown, and where."""
        metrics = self.fontMetrics()
        texts = [short_name(crumb.label) for crumb in self.crumbs]
        widths = [metrics.horizontalAdvance(text) for text in texts]
        separator = metrics.horizontalAdvance(_SEPARATOR)
        room = self.width() - 2 * _MARGIN - separator * (len(texts) - 1)
        for position in range(len(texts) - 1):
            if sum(widths) > room:
                texts[position] = "…"
                widths[position] = metrics.horizontalAdvance("…")
        places = []
        left = _MARGIN
        for text, width in zip(texts, widths, strict=True):
            if left + width > self.width():
                text = metrics.elidedText(text, Qt.TextElideMode.ElideMiddle, max(self.width() - left, 0))
                width = metrics.horizontalAdvance(text)
            places.append((text, QRect(left, 0, width + 1, self.height())))
            left += width + separator
        return places

    def sizeHint(self) -> QSize:
        return QSize(0, self.fontMetrics().height())

    def paintEvent(self, event: QPaintEvent) -> None:
        theme = current_theme()
        places = self.places()
        with QPainter(self) as painter:
            for position, (text, rect) in enumerate(places, 1):
                is_last = position == len(places)
                painter.setPen(theme.text if is_last else theme.accent)
                painter.drawText(rect, Qt.AlignmentFlag.AlignVCenter, text)
                if not is_last:
                    after = QRect(rect.right(), 0, self.width(), self.height())
                    painter.setPen(theme.muted)
                    painter.drawText(after, Qt.AlignmentFlag.AlignVCenter, _SEPARATOR)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        is_on_crumb = self._crumb_at(event) is not None
        self.setCursor(Qt.CursorShape.PointingHandCursor if is_on_crumb else Qt.CursorShape.ArrowCursor)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        crumb = self._crumb_at(event)
        if crumb is not None and event.button() == Qt.MouseButton.LeftButton:
            self.clicked.emit(crumb.target)
        else:
            event.ignore()

    def _crumb_at(self, event: QMouseEvent) -> Crumb | None:
        point = event.position().toPoint()
        placed = zip(self.crumbs, self.places(), strict=True)
        return next((crumb for crumb, (_, rect) in placed if rect.contains(point)), None)
