"""Makes actions that know their shortcut, their icon, and when they apply."""

from collections.abc import Callable, Sequence
from functools import partial

from PySide6.QtGui import QAction, QActionGroup, QKeySequence
from PySide6.QtWidgets import QMenu, QWidget

from onnxscope.views.style.theme import icon

Condition = Callable[[], object]


class ActionMaker:
    def __init__(self, window: QWidget) -> None:
        self._window = window
        self._icons: dict[QAction, str] = {}
        self._enabled: dict[QAction, Condition] = {}
        self._checked: dict[QAction, Condition] = {}

    def add(
        self,
        menu: QMenu,
        text: str,
        keys: str,
        act: Callable[[], object],
        when: Condition | None = None,
        picture: str = "",
    ) -> QAction:
        action = self.adopt(menu, QAction(text, self._window), keys, picture)
        action.triggered.connect(lambda: act())
        if when is not None:
            self._enabled[action] = when
        return action

    def adopt(self, menu: QMenu, action: QAction, keys: str, picture: str = "") -> QAction:
        action.setShortcut(QKeySequence(keys))
        action.setToolTip(f"{action.iconText()} ({action.shortcut().toString(QKeySequence.SequenceFormat.NativeText)})")
        action.setIconVisibleInMenu(False)
        menu.addAction(action)
        if picture:
            self._icons[action] = picture
        return action

    def switch(
        self,
        menu: QMenu,
        text: str,
        keys: str,
        is_on: Condition,
        turn: Callable[[bool], object],
        when: Condition | None = None,
        picture: str = "",
    ) -> QAction:
        action = self.add(menu, text, keys, lambda: turn(not is_on()), when, picture)
        action.setCheckable(True)
        self._checked[action] = is_on
        return action

    def choices(
        self, menu: QMenu, names: Sequence[str], keys: str, chosen: Callable[[], str], choose: Callable[[str], None]
    ) -> dict[str, QAction]:
        actions = {n: self.add(menu, n, f"{keys}{at}", partial(choose, n)) for at, n in enumerate(names, 1)}
        group = QActionGroup(self._window)
        for name, action in actions.items():
            action.setCheckable(True)
            group.addAction(action)
            self._checked[action] = partial(lambda name: chosen() == name, name)
        return actions

    def update(self) -> None:
        for action, applies in self._enabled.items():
            action.setEnabled(bool(applies()))
        for action, is_on in self._checked.items():
            action.setChecked(bool(is_on()))

    def paint_icons(self) -> None:
        for action, name in self._icons.items():
            action.setIcon(icon(name))
