"""The kinds of entry in the table of actions."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from PySide6.QtGui import QAction

from onnxscope.app.state.events import NO_EVENTS, Event
from onnxscope.app.window.controllers import Controllers
from onnxscope.views.dialogs.keys import KeyBinding

Handler = Callable[[Controllers], object]
Rule = Callable[[Controllers], bool]


@dataclass(frozen=True)
class Action:
    id: str
    text: str
    keys: str
    run: Handler
    enabled: Rule | None = None  # None: always
    checked: Rule | None = None  # None: it has no check mark
    icon: str = ""


@dataclass(frozen=True)
class WidgetAction:
    """An action that a widget makes and handles itself, such as a dock's switch. The table gives it its keys."""

    id: str
    keys: str
    find: Callable[[Controllers], QAction]
    icon: str = ""


@dataclass(frozen=True)
class Separator:
    pass


@dataclass(frozen=True)
class Listing:
    """A submenu of things to choose from, such as files. Its entries have a text and a handler, but no keys."""

    title: str
    entries: Callable[[Controllers], Iterable[tuple[str, Callable[[], object]]]]
    refresh_on: Event = NO_EVENTS


@dataclass(frozen=True)
class Menu:
    title: str
    items: "Sequence[MenuItem]"
    is_exclusive: bool = False  # whether exactly one of its actions is checked

    def actions(self) -> Iterator[Action | WidgetAction]:
        """All of its actions, with those of its submenus."""
        for item in self.items:
            if isinstance(item, Menu):
                yield from item.actions()
            elif isinstance(item, Action | WidgetAction):
                yield item


MenuItem = Action | WidgetAction | Separator | Listing | Menu
SEPARATOR = Separator()


def list_keys(menus: Sequence[Menu], app: Controllers) -> list[KeyBinding]:
    """Every action's keys, in the order of the menus."""
    bindings = []
    for menu in menus:
        for action in menu.actions():
            text = action.find(app).text() if isinstance(action, WidgetAction) else action.text
            bindings.append(KeyBinding(menu.title.replace("&", ""), text.replace("&", ""), action.keys))
    return bindings
