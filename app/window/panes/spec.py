"""The entries in the table of panes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDockWidget, QMainWindow, QWidget

from onnxscope.app.state.events import NO_EVENTS, Event
from onnxscope.app.window.controllers import Controllers

_Widget = TypeVar("_Widget", bound=QWidget)


@dataclass(frozen=True)
class Dock:
    id: str  # the settings file stores the dock's place under it
    title: str
    area: Qt.DockWidgetArea
    keys: str
    width: int = 0  # at first, for a dock at the side

    def find_in(self, window: QMainWindow) -> QDockWidget:
        found = window.findChild(QDockWidget, self.id)
        assert found is not None
        return found


RESULTS_DOCK = Dock("results", "Results", Qt.DockWidgetArea.BottomDockWidgetArea, "Ctrl+Shift+R")


@dataclass(frozen=True)
class PaneSpec(Generic[_Widget]):
    """One pane. A widget with a `select` method and a `picked` signal shares the selection with no more said."""

    id: str
    title: str
    widget: Callable[[], _Widget]
    refresh: Mapping[Event, Callable[[_Widget, Controllers], object]]  # what to call after which events
    connect: Callable[[_Widget, Controllers], object] | None = None  # ties its other signals to controllers
    raised_on: Event = NO_EVENTS  # of several such tabs, the current one stays, or else the first comes forward
    dock: Dock = RESULTS_DOCK  # the panes of one dock are its tabs
    tab: str = ""  # among the results, the title of a tab that it shares with its neighbours in the table
