"""pyqtgraph plots in the window's style."""

from collections.abc import Callable, Iterable
from html import escape
from typing import Any

import pyqtgraph as pg
from PySide6.QtCore import QPointF, Qt
from PySide6.QtWidgets import QLabel

from onnxscope.views.style.theme import current_theme, plain_tooltip
from onnxscope.views.widgets.names import short_name


def new_plot(name: str, *items: Any) -> Any:
    """The wheel zooms it sideways, and a double click shows all of it again."""
    plot = pg.PlotWidget(enableMenu=False)
    plot.setAccessibleName(name)
    plot.setMouseEnabled(x=True, y=False)
    plot.setMinimumSize(160, 100)
    plot.hideButtons()
    plot.disableAutoRange()
    plot.getPlotItem().layout.setContentsMargins(2, 8, 8, 3)
    for item in items:
        plot.addItem(item)
    box = plot.getViewBox()
    plot.scene().sigMouseClicked.connect(lambda event: _zoom_out(box) if event.double() else None)
    return plot


def _zoom_out(box: Any) -> None:
    if None not in (limits := box.state["limits"]["xLimits"]) and limits[1] < 1e300:
        box.setXRange(*limits, padding=0)


def label_plot(plot: Any, x_label: str, y_label: str) -> None:
    theme = current_theme()
    plot.setBackground(theme.base)
    for side, label in (("bottom", x_label), ("left", y_label)):
        axis = plot.getAxis(side)
        axis.enableAutoSIPrefix(False)
        axis.setStyle(maxTickLevel=1)
        axis.setPen(theme.line)
        axis.setTextPen(theme.muted)
        axis.setLabel(escape(short_name(label)) or None, color=theme.muted)


def reset_plot(plot: Any, x_label: str, y_label: str) -> None:
    plot.clear()
    label_plot(plot, x_label, y_label)


def frame(plot: Any, left: float, right: float, top: float, bottom: float = 0) -> None:
    plot.setLimits(xMin=left, xMax=right, minXRange=(right - left) * 1e-6)
    plot.setRange(xRange=(left, right), yRange=(bottom, top or 1), padding=0)


def on_pointer(
    plot: Any, find: Callable[[QPointF], int | None], describe: Callable[[int], str], pick: Callable[[int, bool], None]
) -> None:
    """`pick` also learns whether the click was a double one."""
    box = plot.getViewBox()

    def under(position: QPointF) -> int | None:
        return find(box.mapSceneToView(position)) if box.sceneBoundingRect().contains(position) else None

    def hover(position: QPointF) -> None:
        plot.setToolTip("" if (found := under(position)) is None else plain_tooltip(describe(found)))

    def click(event: Any) -> None:
        if (found := under(event.scenePos())) is not None:
            pick(found, event.double())

    plot.scene().sigMouseMoved.connect(hover)
    plot.scene().sigMouseClicked.connect(click)


def dashed(colour: str) -> Any:
    return pg.mkPen(colour, width=1.5, style=Qt.PenStyle.DashLine)


def size_unit(largest: float) -> tuple[str, int]:
    return next(((name, size) for name, size in (("GiB", 2**30), ("MiB", 2**20)) if largest >= size), ("KiB", 2**10))


class Legend(QLabel):
    def __init__(self) -> None:
        super().__init__(textFormat=Qt.TextFormat.RichText)

    def show_entries(self, entries: Iterable[tuple[str, str]], lines: Iterable[tuple[str, str]] = ()) -> None:
        marks = [*(("■", *each) for each in entries), *(("╍", *each) for each in lines)]
        self.setText(
            " &nbsp; ".join(
                f"<span style='color:{colour}'>{mark}</span>&nbsp;{escape(label)}" for mark, label, colour in marks
            )
        )
