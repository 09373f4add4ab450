"""Makes the panes of the table, places them in docks, and keeps them up to date."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol, TypeVar, runtime_checkable

from PySide6.QtCore import QObject, Qt, QTimer, Signal, SignalInstance
from PySide6.QtWidgets import QDockWidget, QMainWindow, QTabWidget, QWidget

from onnxscope.app.state.events import NO_EVENTS, Event, Listener
from onnxscope.app.window.controllers import Controllers
from onnxscope.app.window.panes.spec import RESULTS_DOCK, Dock, PaneSpec
from onnxscope.views.panes.profile_pane import ProfilePane
from onnxscope.views.selection import Selection
from onnxscope.views.widgets.grouped_tabs import GroupedTabs

_Widget = TypeVar("_Widget", bound=QWidget)


@runtime_checkable
class _SharesSelection(Protocol):
    picked: SignalInstance

    def select(self, selection: Selection | None) -> None: ...


class PaneHost(QObject):
    """The side panes are made at once. The tabs of results take longer, and are made later or when first needed."""

    tabs_made = Signal(QWidget)

    def __init__(self, window: QMainWindow, app: Controllers, specs: Sequence[PaneSpec[Any]]) -> None:
        super().__init__(window)
        self._window = window
        self._app = app
        self._specs = {spec.id: spec for spec in specs}
        self._tab_specs = [spec for spec in specs if spec.dock is RESULTS_DOCK]
        self._made: dict[str, QWidget] = {}
        self._tabs: GroupedTabs | None = None
        self._tab_timer = QTimer(self, singleShot=True, interval=1)
        self._tab_timer.timeout.connect(self._make_next_tab)

        self._side_docks: dict[Dock, QDockWidget] = {}
        for spec in specs:
            if spec.dock is not RESULTS_DOCK and spec.dock not in self._side_docks:
                content = self._side_content([other for other in specs if other.dock is spec.dock])
                self._side_docks[spec.dock] = self._add_dock(spec.dock)
                self._side_docks[spec.dock].setWidget(content)
        self._results_dock = self._add_dock(RESULTS_DOCK)
        vertical_title = QDockWidget.DockWidgetFeature.DockWidgetVerticalTitleBar
        self._results_dock.setFeatures(self._results_dock.features() | vertical_title)

        self._chosen_tab: QWidget | None = None  # until it is shown
        self._wants_results_dock = False
        self._subscribe_tabs()
        for spec in specs:
            self._subscribe_pane(spec)

    @property
    def tabs(self) -> GroupedTabs:
        return self._tabs or self._make_tabs()

    @property
    def by_id(self) -> dict[str, QWidget]:
        """All panes, in the table's order."""
        if self._tabs is None:
            self._make_tabs()
        return {pane_id: self._pane(pane_id) for pane_id in self._specs}

    @property
    def is_settled(self) -> bool:
        is_drawn = all(pane.is_settled for pane in self._made.values() if isinstance(pane, ProfilePane))
        return is_drawn and self._app.pacer.is_settled and not self._tab_timer.isActive()

    def find(self, kind: type[_Widget]) -> _Widget:
        """Returns the side pane of this kind."""
        return next(pane for pane in self._made.values() if isinstance(pane, kind))

    def make_tabs_soon(self) -> None:
        """Makes the missing tabs, one in each turn of the event loop."""
        if self._tabs is None:
            self._tab_timer.start()

    def raise_tab(self, pane: QWidget) -> None:
        self.tabs.show_page(pane)
        self.show_results_dock()

    def show_results_dock(self) -> None:
        if self._results_dock.isHidden():
            self._results_dock.show()
            self._window.resizeDocks([self._results_dock], [self._window.height() // 3], Qt.Orientation.Vertical)

    def show_side_docks(self) -> None:
        """Leaves the results hidden until there are some, so that the graph has their room."""
        for widget in self._side_docks.values():
            widget.show()
        widths = [dock.width for dock in self._side_docks]
        self._window.resizeDocks(list(self._side_docks.values()), widths, Qt.Orientation.Horizontal)

    def hide_docks(self) -> None:
        for widget in (*self._side_docks.values(), self._results_dock):
            widget.hide()

    def _pane(self, pane_id: str) -> QWidget:
        """Returns a pane, which it makes and connects if need be."""
        if pane_id not in self._made:
            spec = self._specs[pane_id]
            pane = self._made[pane_id] = spec.widget()
            if isinstance(pane, _SharesSelection):
                pane.picked.connect(lambda selection: self._app.state.select(selection))
            if spec.connect is not None:
                spec.connect(pane, self._app)
        return self._made[pane_id]

    def _make_next_tab(self) -> None:
        missing = [spec.id for spec in self._tab_specs if spec.id not in self._made]
        if missing:
            self._pane(missing[0])
            self._tab_timer.start()
        else:
            self._make_tabs()

    def _make_tabs(self) -> GroupedTabs:
        self._tab_timer.stop()
        pages_by_tab = defaultdict(list)
        for spec in self._tab_specs:
            pages_by_tab[spec.tab or spec.title].append((spec.title, self._pane(spec.id)))
        tabs = self._tabs = GroupedTabs(RESULTS_DOCK.title, pages_by_tab, self._results_dock)
        tabs.setMinimumWidth(480)  # Or the widest pane, even hidden, would widen the window.
        self._results_dock.setWidget(tabs)
        self.tabs_made.emit(tabs)
        return tabs

    def _side_content(self, specs: Sequence[PaneSpec[Any]]) -> QWidget:
        """A side dock's one pane, or tabs if it has several."""
        if len(specs) == 1:
            return self._pane(specs[0].id)
        tabs = QTabWidget(documentMode=True)
        tabs.setAccessibleName(specs[0].dock.title)
        for spec in specs:
            tabs.addTab(self._pane(spec.id), spec.title)
        return tabs

    def _add_dock(self, dock: Dock) -> QDockWidget:
        widget = QDockWidget(dock.title, self._window)
        widget.setObjectName(dock.id)
        self._window.addDockWidget(dock.area, widget)
        widget.hide()
        return widget

    def _subscribe_tabs(self) -> None:
        state = self._app.state
        state.events.subscribe(Event.MODEL_OPENED, self._choose_first_tab)
        state.events.subscribe(Event.PANE_REQUESTED, lambda: self._choose_tab(self._pane(state.view.requested_pane)))
        raising = NO_EVENTS
        for spec in self._tab_specs:
            raising |= spec.raised_on
        for event in raising:
            state.events.subscribe(event, partial(self._choose_tab_for, event))
        # A tab is chosen at once, so that the latest event decides. Showing it takes longer, and can wait.
        self._app.pacer.subscribe(Event.MODEL_OPENED | Event.PANE_REQUESTED | raising, self._show_chosen_tab)

    def _subscribe_pane(self, spec: PaneSpec[Any]) -> None:
        for events, refresh in spec.refresh.items():
            self._subscribe(events, partial(self._refresh, refresh, spec.id))
        self._subscribe(Event.SELECTION, partial(self._share_selection, spec.id))

    def _refresh(self, refresh: Callable[[Any, Controllers], object], pane_id: str) -> None:
        refresh(self._pane(pane_id), self._app)

    def _share_selection(self, pane_id: str) -> None:
        pane = self._pane(pane_id)
        if isinstance(pane, _SharesSelection):
            pane.select(self._app.state.selection.current)

    def _subscribe(self, events: Event, listener: Listener) -> None:
        def call_if_open() -> None:
            # Without a model the docks are hidden, and opening one refreshes every pane.
            if self._app.state.is_open:
                listener()

        self._app.pacer.subscribe(events, call_if_open)

    def _tabs_raised_on(self, event: Event) -> list[QWidget]:
        return [self._pane(spec.id) for spec in self._tab_specs if event in spec.raised_on]

    def _choose_tab_for(self, event: Event) -> None:
        tabs = self._tabs_raised_on(event)
        current = self._chosen_tab or self.tabs.current
        self._choose_tab(current if current in tabs else tabs[0])

    def _choose_tab(self, pane: QWidget) -> None:
        self._chosen_tab = pane
        self._wants_results_dock = True

    def _choose_first_tab(self) -> None:
        self._chosen_tab = self._pane(self._tab_specs[0].id)
        self._wants_results_dock = False

    def _show_chosen_tab(self) -> None:
        pane = self._chosen_tab
        self._chosen_tab = None
        if pane is None or not self._app.state.is_open:
            return
        self.tabs.show_page(pane)
        if self._wants_results_dock:
            self.show_results_dock()
