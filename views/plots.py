"""pyqtgraph plots over the kernels of a run, and the pane that holds such plots."""

from collections.abc import Sequence
from typing import Any

import pyqtgraph as pg
from PySide6.QtCore import QEvent, Qt, Signal
from PySide6.QtWidgets import QSplitter, QWidget

from onnxscope.engine.records.profile import Profile
from onnxscope.views.selection import Selection
from onnxscope.views.theme import current_theme
from onnxscope.views.widgets import Pane


def new_plot(name: str) -> Any:
    plot = pg.PlotWidget(enableMenu=False)
    plot.setAccessibleName(name)
    plot.setMouseEnabled(x=True, y=False)
    plot.setMinimumSize(180, 110)
    plot.hideButtons()
    plot.getPlotItem().layout.setContentsMargins(2, 8, 8, 0)
    return plot


def reset_plot(plot: Any, x_label: str, y_label: str) -> None:
    theme = current_theme()
    plot.clear()
    plot.setBackground(theme.base)
    for side, label in (("bottom", x_label), ("left", y_label)):
        axis = plot.getAxis(side)
        axis.enableAutoSIPrefix(False)
        axis.setStyle(maxTickLevel=1)
        axis.setPen(theme.line)
        axis.setTextPen(theme.muted)
        axis.setLabel(label or None, color=theme.muted)


def add_legend(plot: Any) -> None:
    plot.addLegend(offset=(8, 1), colCount=2, verSpacing=-6).setLabelTextColor(current_theme().text)


def dashed(colour: str) -> Any:
    return pg.mkPen(colour, width=1.5, style=Qt.PenStyle.DashLine)


def size_unit(largest: float) -> tuple[str, int]:
    return next(((name, size) for name, size in (("GiB", 2**30), ("MiB", 2**20)) if largest >= size), ("KiB", 2**10))


class ProfilePane(Pane):
    """In its timelines, x counts the run's kernels. A click there selects the kernel's node."""

    picked = Signal(object)

    def __init__(self, title: str, advice: str) -> None:
        super().__init__(title, advice)
        self.profile: Profile | None = None
        self._selection: Selection | None = None
        self._marks: dict[Any, Any] = {}
        self._shares: list[int] = []
        self._splitter = QSplitter(childrenCollapsible=False)
        self.column.addWidget(self._splitter, 1)

    def add(self, widget: QWidget, share: int) -> None:
        self._splitter.addWidget(widget)
        self._shares.append(share)
        self._splitter.setSizes([1000 * each for each in self._shares])

    def add_timeline(self, name: str, share: int) -> Any:
        plot = new_plot(name)
        plot.scene().sigMouseClicked.connect(lambda event: self._clicked(plot, event))
        self._marks[plot] = pg.PlotCurveItem(connect="pairs")
        self.add(plot, share)
        return plot

    def show_profile(self, profile: Profile | None) -> None:
        if profile is not self.profile:
            self.profile = profile
            self._redraw()

    def select(self, selection: Selection | None) -> None:
        self._selection = selection
        kernels = self.profile.kernels if self.profile else ()
        chosen = [number for number, kernel in enumerate(kernels) if selection and selection.covers(kernel)]
        # A dashed line, which cannot be taken for a bar.
        pen, xs = dashed(current_theme().text), [x for number in chosen for x in (number, number)]
        for plot, marks in self._marks.items():
            marks.setData(xs, [0, plot.viewRange()[1][1]] * len(chosen), pen=pen, connect="pairs")

    def draw(self, profile: Profile) -> str | None:
        """Fills the plots, and returns the summary, or None if the profile has nothing for this pane."""
        raise NotImplementedError

    def frame(self, plot: Any, values: Sequence[float], headroom: float = 1.08) -> None:
        count, top = len(self.profile.kernels) if self.profile else 1, (max(values, default=0) or 1) * headroom
        plot.setLimits(xMin=-1, xMax=count, minXRange=2)
        plot.setRange(xRange=(-1, count), yRange=(0, top), padding=0)
        plot.addItem(self._marks[plot], ignoreBounds=True)

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.PaletteChange:
            self._redraw()
        super().changeEvent(event)

    def _redraw(self) -> None:
        self.show_summary(self.draw(self.profile) if self.profile else None)
        self.select(self._selection)

    def _clicked(self, plot: Any, event: Any) -> None:
        box = plot.getViewBox()
        if self.profile is not None and box.sceneBoundingRect().contains(event.scenePos()):
            number = round(box.mapSceneToView(event.scenePos()).x())
            if 0 <= number < len(self.profile.kernels):
                self.picked.emit(Selection.of_kernel(self.profile.kernels[number]))
