"""The toolbars, as groups of ids from the table of actions."""

from collections.abc import Mapping, Sequence

from PySide6.QtCore import QSignalBlocker, QSize, Qt
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QLabel, QMenu, QSizePolicy, QToolBar, QToolButton, QWidget

from onnxscope.app.state.events import MODEL_LOADED, Event
from onnxscope.app.state.view import ColourMode
from onnxscope.app.window.actions.table import COLOUR_MODE_LABELS
from onnxscope.app.window.controllers import Controllers
from onnxscope.engine.text.backends import DRIVER_ADVICE
from onnxscope.views.graph.panel import GraphPanel
from onnxscope.views.panes.passes import PassesPane
from onnxscope.views.style.theme import plain_tooltip
from onnxscope.views.widgets.combo_box import ElidedComboBox

_WORK = [["undo", "redo"], ["step", "run_all"], ["profile"]]
_PROFILE_MENU = ["measuring_options", "measure_gains", "tune", "run", "generate"]
_PASSES = [["step_back", "pass_options", "measure_gains", "hide_unchanged"]]
_GRAPH_LEFT = [["go_back", "go_forward", "go_out"]]
_GRAPH_RIGHT = [
    ["trace_producers", "trace_consumers"],
    ["fold_all", "unfold_all", "show_groups", "actual_shapes", "hide_shapes"],
    ["side_by_side", "fit"],
]
_SEARCH_WIDTH_IN_CHARACTERS = 40


class MainToolbar(QToolBar):
    """The main actions, the drop-downs for the backend and the colour mode, and the search field."""

    def __init__(self, app: Controllers, actions: Mapping[str, QAction]) -> None:
        super().__init__("Tools")
        self._state = app.state
        self._search = app.graph.panel.search
        self.setObjectName("tools")
        self.setMovable(False)
        self.setIconSize(QSize(18, 18))
        self.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
        self.toggleViewAction().setVisible(False)

        self.addActions([actions["open"], actions["inputs"]])
        self.addSeparator()
        self.backends = self._add_drop_down("Run on", 22)
        self.addSeparator()
        _add_groups(self, _WORK, actions)
        self.addSeparator()
        for action_id in ("undo", "redo"):
            self._button(actions[action_id]).setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonIconOnly)
        self.profile_menu = QMenu(self)
        self.profile_menu.addActions([actions[action_id] for action_id in _PROFILE_MENU])
        profile = self._button(actions["profile"])
        profile.setMenu(self.profile_menu)
        profile.setPopupMode(QToolButton.ToolButtonPopupMode.MenuButtonPopup)
        self.colours = self._add_drop_down("Colour by", 8)
        self.colours.addItems([COLOUR_MODE_LABELS[mode] for mode in ColourMode])
        gap = QWidget()
        gap.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Preferred)
        self.addWidget(gap)
        self._search.setMaximumWidth(_SEARCH_WIDTH_IN_CHARACTERS * self._search.fontMetrics().averageCharWidth())
        self.addWidget(self._search)

        self.backends.currentIndexChanged.connect(self._select_backend)
        self.colours.activated.connect(lambda position: self._state.view.set_colour_mode(list(ColourMode)[position]))
        events = self._state.events
        events.subscribe(Event.BACKEND_LIST, self._list_backends)
        events.subscribe(Event.BACKEND, self._show_backend)
        events.subscribe(Event.COLOUR_MODE, self._show_colour_mode)
        events.subscribe(MODEL_LOADED | Event.MODEL_CLOSED | Event.BUSY, self._enable_controls)
        self._enable_controls()

    def _button(self, action: QAction) -> QToolButton:
        button = self.widgetForAction(action)
        assert isinstance(button, QToolButton)
        return button

    def _add_drop_down(self, name: str, characters: int) -> ElidedComboBox:
        box = ElidedComboBox(name, characters)
        self.addWidget(QLabel(f"  {name} "))
        self.addWidget(box)
        return box

    def _list_backends(self) -> None:
        backends = self._state.backends
        with QSignalBlocker(self.backends):
            self.backends.clear()
            self.backends.addItems(backends.titles)
        self.backends.setToolTip("" if backends.has_adapter else plain_tooltip(DRIVER_ADVICE))
        self._show_backend()

    def _show_backend(self) -> None:
        backends = self._state.backends
        with QSignalBlocker(self.backends):
            self.backends.setCurrentIndex(backends.choices.index(backends.selected))

    def _select_backend(self, position: int) -> None:
        self._state.backends.select(self._state.backends.choices[position])

    def _show_colour_mode(self) -> None:
        self.colours.setCurrentIndex(list(ColourMode).index(self._state.view.colour_mode))

    def _enable_controls(self) -> None:
        self.backends.setEnabled(not self._state.activity.busy)
        self.colours.setEnabled(self._state.is_open)
        self._search.setEnabled(self._state.is_open)


def fill_graph_toolbar(graph: GraphPanel, actions: Mapping[str, QAction]) -> None:
    _add_groups(graph.bar, _GRAPH_LEFT, actions)
    graph.bar.addWidget(graph.location)
    _add_groups(graph.bar, _GRAPH_RIGHT, actions)


def fill_passes_toolbar(pane: PassesPane, actions: Mapping[str, QAction]) -> None:
    _add_groups(pane.bar, _PASSES, actions)


def _add_groups(bar: QToolBar, groups: Sequence[Sequence[str]], actions: Mapping[str, QAction]) -> None:
    for position, group in enumerate(groups):
        if position > 0:
            bar.addSeparator()
        bar.addActions([actions[action_id] for action_id in group])
