"""pyqtgraph plots in the window's style."""

from collections.abc import Callable, Iterable
from functools import partial
from html import escape
from typing import Any

import pyqtgraph as pg
from PySide6.QtCore import QPointF, Qt
from PySide6.QtWidgets import QLabel

from onnxscope.views.style.theme import current_theme, plain_tooltip
from onnxscope.views.widgets.names import short_name


def new_plot(name: str, *items: Any) -> Any:
    """Returns a plot of these items. The wheel zooms it sideways, and a double click shows all of it again."""
    plot = pg.PlotWidget(enableMenu=False)
    plot.setAccessibleName(name)
    plot.setMouseEnabled(x=True, y=False)
    plot.setMinimumSize(160, 100)
    plot.hideButtons()
    plot.disableAutoRange()
    for side in ("bottom", "left"):
        # Only once, before the axis has a label. After that, this very call scales ticks below 1 by a thousand.
        plot.getAxis(side).enableAutoSIPrefix(False)
    plot.getPlotItem().layout.setContentsMargins(2, 8, 8, 3)
    for item in items:
        plot.addItem(item)
    plot.scene().sigMouseClicked.connect(partial(_zoom_out_on_double_click, plot.getViewBox()))
    return plot


def _zoom_out_on_double_click(view_box: Any, event: Any) -> None:
    left, right = view_box.state["limits"]["xLimits"]
    has_limits = left is not None and right is not None and right < 1e300  # pyqtgraph's default is near infinite.
    if event.double() and has_limits:
        view_box.setXRange(left, right, padding=0)


def label_plot(plot: Any, x_label: str, y_label: str) -> None:
    """Labels a plot's axes, and gives it the current theme's colours."""
    theme = current_theme()
    plot.setBackground(theme.base)
    for side, label in (("bottom", x_label), ("left", y_label)):
        axis = plot.getAxis(side)
        axis.setStyle(maxTickLevel=1)
        axis.setPen(theme.line)
        axis.setTextPen(theme.muted)
        axis.setLabel(escape(short_name(label)) or None, color=theme.muted)


def reset_plot(plot: Any, x_label: str, y_label: str) -> None:
    """Removes a plot's items, and labels it anew."""
    plot.clear()
    label_plot(plot, x_label, y_label)


def set_plot_range(plot: Any, *, x: tuple[float, float], y: tuple[float, float]) -> None:
    """Shows these ranges, and keeps zooming and panning within `x`."""
    left, right = x
    bottom, top = y
    plot.setLimits(xMin=left, xMax=right, minXRange=(right - left) * 1e-6)
    plot.setRange(xRange=x, yRange=(bottom, top or 1), padding=0)


def index_at(point: QPointF, count: int) -> int | None:
    """Returns the index that a point lies at, in a plot whose x axis counts from 0 to `count`."""
    index = round(point.x())
    return index if 0 <= index < count else None


def on_pointer(
    plot: Any, find: Callable[[QPointF], int | None], describe: Callable[[int], str], pick: Callable[[int, bool], None]
) -> None:
    """Gives a plot tooltips and clicks.

    `find` returns the index of what lies at a point, and `describe` its tooltip. `pick` gets the index, and whether the
    click was a double one.
    """
    view_box = plot.getViewBox()

    def index_under(position: QPointF) -> int | None:
        if not view_box.sceneBoundingRect().contains(position):
            return None
        return find(view_box.mapSceneToView(position))

    def hover(position: QPointF) -> None:
        index = index_under(position)
        plot.setToolTip("" if index is None else plain_tooltip(describe(index)))

    def click(event: Any) -> None:
        index = index_under(event.scenePos())
        if index is not None:
            pick(index, event.double())

    plot.scene().sigMouseMoved.connect(hover)
    plot.scene().sigMouseClicked.connect(click)


def dashed_pen(colour: str) -> Any:
    return pg.mkPen(colour, width=1.5, style=Qt.PenStyle.DashLine)


def size_unit(largest: float) -> tuple[str, int]:
    """Returns the name and the bytes of the unit for an axis that reaches `largest` bytes."""
    if largest >= 2**30:
        return "GiB", 2**30
    if largest >= 2**20:
        return "MiB", 2**20
    return "KiB", 2**10


class Legend(QLabel):
    """A plot's legend, as one line of text outside the plot."""

    def __init__(self) -> None:
        super().__init__(textFormat=Qt.TextFormat.RichText)

    def show_entries(
        self, entries: Iterable[tuple[str, str]], lines: Iterable[tuple[str, str]] = (), title: str = ""
    ) -> None:
        """Shows labels with their colours: `entries` for filled shapes, and `lines` for dashed lines."""
        parts = [_legend_entry("■", label, colour) for label, colour in entries]
        parts += [_legend_entry("╍", label, colour) for label, colour in lines]
        if title and parts:
            parts.insert(0, f"&nbsp; {escape(title)}:")
        self.setText(" &nbsp; ".join(parts))


def _legend_entry(symbol: str, label: str, colour: str) -> str:
    return f"<span style='color:{colour}'>{symbol}</span>&nbsp;{escape(label)}"
