"""The base class of the panes that show a profile."""

import time
from collections.abc import Iterator

from PySide6.QtCore import QEvent, QTimer, Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QHBoxLayout, QSplitter, QVBoxLayout, QWidget

from onnxscope.engine.records.profile import KernelRecord, Profile
from onnxscope.engine.text.wording import format_ms
from onnxscope.views.panes.pane import Pane
from onnxscope.views.selection import Selection
from onnxscope.views.widgets.layouts import stacked

KERNEL_AXIS = "Kernel, in running order"
_SLICE_SECONDS = 0.008


class ProfilePane(Pane):
    """A pane that shows a profile and shares the selection. Subclasses implement `draw` and `mark`.

    It draws only while it is visible, in turns of the event loop of its own. A large profile takes several.
    Its plots and tables are not painted meanwhile, and then each gets a turn.
    """

    picked = Signal(object)  # a Selection or None

    def __init__(self, title: str, advice: str) -> None:
        super().__init__(title, advice)
        self.profile: Profile | None = None
        self.drawn: Profile | None = None  # lags behind `profile` while the pane is hidden
        self.selection: Selection | None = None
        self._drawing: Iterator[None] = iter(())  # what is left to do
        self._timer = QTimer(self, singleShot=True, interval=1)
        self._timer.timeout.connect(self._catch_up)
        self._paint_timer = QTimer(self, singleShot=True, interval=1)
        self._paint_timer.timeout.connect(self._paint_next_part)
        self._parts: list[QWidget] = []
        self._shares: list[int] = []
        self._splitter = QSplitter(childrenCollapsible=False)
        self.column.addWidget(self._splitter, 1)

    @property
    def is_settled(self) -> bool:
        return not (self._timer.isActive() or self._paint_timer.isActive())

    @property
    def kernels(self) -> tuple[KernelRecord, ...]:
        return self.drawn.kernels if self.drawn else ()

    def add(self, widget: QWidget, share: int, *above: QWidget) -> None:
        """Adds a widget with its share of the pane's width, under a row of the controls `above`."""
        if above:
            row = stacked(QHBoxLayout(), *above, spacing=6)
            row.addStretch()
            container = QWidget()
            stacked(QVBoxLayout(container), row, widget, stretch=widget, spacing=2)
            widget = container
        self._splitter.addWidget(widget)
        self._parts.append(widget)
        self._shares.append(share)
        self._splitter.setSizes([1000 * each for each in self._shares])

    def show_profile(self, profile: Profile | None) -> None:
        if profile is not self.profile:
            self.profile = profile
            self.redraw()

    def select(self, selection: Selection | None) -> None:
        self.selection = selection
        if self.isVisible():
            self._timer.start()

    def redraw(self) -> None:
        self._paint_timer.stop()
        for part in self._parts:
            part.setUpdatesEnabled(False)
        self._drawing = self._draw_in_pieces()
        self.select(self.selection)

    def prepare(self, profile: Profile) -> Iterator[None]:
        """Does the long work that can be done ahead of `draw`. It yields wherever it can pause."""
        return iter(())

    def draw(self, profile: Profile) -> str | None:
        """Fills the plots, and returns the summary, or None if the profile has nothing for this pane."""
        raise NotImplementedError

    def mark(self, members: frozenset[str]) -> None:
        """Highlights what belongs to the selected nodes."""

    def kernels_of(self, members: frozenset[str]) -> list[int]:
        """Returns the numbers of these nodes' kernels."""
        return [kernel.number for kernel in self.kernels if kernel.name in members] if members else []

    def pick_kernel(self, number: int, _: bool = False) -> None:
        self.picked.emit(Selection.of_kernel(self.kernels[number]))

    def describe_kernel(self, number: int) -> str:
        kernel = self.kernels[number]
        return f"{kernel.name}\n{kernel.op}, {kernel.variant}: {format_ms(kernel.time_ms)}\n{kernel.shapes}"

    def showEvent(self, event: QShowEvent) -> None:
        self._timer.start()
        super().showEvent(event)

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.PaletteChange:
            self.redraw()
        super().changeEvent(event)

    def _draw_in_pieces(self) -> Iterator[None]:
        profile = self.profile
        if profile is not None:
            yield from self.prepare(profile)
        self.drawn = profile
        summary = self.draw(profile) if profile else None
        yield
        self.show_summary(summary)

    def _catch_up(self) -> None:
        deadline = time.perf_counter() + _SLICE_SECONDS
        for _ in self._drawing:
            if time.perf_counter() > deadline:
                self._timer.start()
                return
        if not self.is_empty:
            self.mark(self.selection.members if self.selection else frozenset())
        self._paint_timer.start()

    def _paint_next_part(self) -> None:
        part = next((part for part in self._parts if not part.updatesEnabled()), None)
        if part is not None:
            part.setUpdatesEnabled(True)
            self._paint_timer.start()
