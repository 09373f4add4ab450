"""Builds Qt's menus and actions from the table, and keeps them enabled and checked by its rules."""

from collections.abc import Sequence
from functools import partial

from PySide6.QtCore import QEvent, QObject
from PySide6.QtGui import QAction, QActionGroup, QKeyEvent, QKeySequence
from PySide6.QtWidgets import QApplication, QLineEdit, QMainWindow, QMenu, QPlainTextEdit, QWidget

from onnxscope.app.state.events import Event
from onnxscope.app.window.actions.spec import Action, Listing, Menu, Separator, WidgetAction
from onnxscope.app.window.controllers import Controllers
from onnxscope.views.style.theme import icon

# A rule may read any of the state. Rules are cheap, and no rule reads these.
_EVENTS_FOR_RULES = ~(Event.PROGRESS | Event.MESSAGE | Event.TOKENS)
# On X11, text fields would take these shortcuts for themselves, as editing keys in the style of Emacs.
_KEPT_FROM_TEXT_FIELDS = ("Ctrl+D", "Ctrl+E", "Ctrl+U")


class ActionBuilder(QObject):
    def __init__(self, window: QMainWindow, app: Controllers, menus: Sequence[Menu]) -> None:
        super().__init__(window)
        self._app = app
        self._specs = [spec for menu in menus for spec in menu.actions()]
        self.by_id = {spec.id: self._make_action(spec) for spec in self._specs}
        for menu in menus:
            self.fill_menu(window.menuBar().addMenu(menu.title), menu)
        app.state.events.subscribe(_EVENTS_FOR_RULES, self._apply_rules)
        app.state.events.subscribe(Event.THEME, self._paint_icons)
        app.graph.panel.changed.connect(self._apply_rules)
        self._apply_rules()
        application = QApplication.instance()
        assert isinstance(application, QApplication)
        application.focusChanged.connect(self._watch_text_field)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        """Keeps a text field from overriding the menus' shortcuts."""
        if event.type() != QEvent.Type.ShortcutOverride or not isinstance(event, QKeyEvent):
            return False
        return QKeySequence(event.keyCombination()).toString() in _KEPT_FROM_TEXT_FIELDS

    def _watch_text_field(self, _: QWidget | None, focused: QWidget | None) -> None:
        if isinstance(focused, QLineEdit | QPlainTextEdit) and focused.window() is self.parent():
            focused.installEventFilter(self)

    def fill_menu(self, target: QMenu, menu: Menu) -> None:
        for item in menu.items:
            match item:
                case Separator():
                    target.addSeparator()
                case Menu():
                    self.fill_menu(target.addMenu(item.title), item)
                case Listing():
                    fill = partial(self._fill_listing, target.addMenu(item.title), item)
                    self._app.state.events.subscribe(item.refresh_on, fill)
                    fill()
                case Action() | WidgetAction():
                    target.addAction(self.by_id[item.id])
        if menu.is_exclusive:
            group = QActionGroup(target)
            for action in target.actions():
                group.addAction(action)

    def _make_action(self, spec: Action | WidgetAction) -> QAction:
        if isinstance(spec, WidgetAction):
            action = spec.find(self._app)
        else:
            action = QAction(spec.text, self)
            action.setCheckable(spec.checked is not None)
            action.triggered.connect(lambda: spec.run(self._app))
        keys = QKeySequence(spec.keys)
        action.setShortcut(keys)
        action.setToolTip(f"{action.iconText()} ({keys.toString(QKeySequence.SequenceFormat.NativeText)})")
        action.setIconVisibleInMenu(False)
        return action

    def _fill_listing(self, target: QMenu, listing: Listing) -> None:
        target.clear()
        for text, handler in listing.entries(self._app):
            target.addAction(text, handler)
        target.setEnabled(not target.isEmpty())

    def _apply_rules(self) -> None:
        for spec in self._specs:
            if isinstance(spec, WidgetAction):
                continue
            if spec.enabled is not None:
                self.by_id[spec.id].setEnabled(spec.enabled(self._app))
            if spec.checked is not None:
                self.by_id[spec.id].setChecked(spec.checked(self._app))

    def _paint_icons(self) -> None:
        for spec in self._specs:
            if spec.icon:
                self.by_id[spec.id].setIcon(icon(spec.icon))
