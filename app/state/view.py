"""How the user has chosen to look at the model."""

from enum import Enum, StrEnum, auto

from onnxscope.app.state.events import Event, EventBus


class ColourMode(Enum):
    KIND = auto()
    CHANGES = auto()
    TIME = auto()
    FLOPS = auto()
    MEMORY = auto()
    ERROR = auto()
    PLACEMENT = auto()
    PRECISION = auto()


class ThemeChoice(StrEnum):
    """The values are what the settings file holds."""

    SYSTEM = "System"
    LIGHT = "Light"
    DARK = "Dark"


class ViewSettings:
    def __init__(self, events: EventBus) -> None:
        self._events = events
        self.colour_mode = ColourMode.KIND
        self.side_by_side = False
        self.hide_unchanged = False
        self.requested_pane = ""  # its id in the table of panes

    def set_colour_mode(self, mode: ColourMode) -> None:
        """Announces the mode even if it is the same, because choosing it again retries a request that failed."""
        self.colour_mode = mode
        self._events.emit(Event.COLOUR_MODE)

    def set_side_by_side(self, wanted: bool) -> None:
        if wanted != self.side_by_side:
            self.side_by_side = wanted
            self._events.emit(Event.SIDE_BY_SIDE)

    def toggle_hide_unchanged(self) -> None:
        self.hide_unchanged = not self.hide_unchanged
        self._events.emit(Event.HIDE_UNCHANGED)

    def request_pane(self, pane_id: str) -> None:
        self.requested_pane = pane_id
        self._events.emit(Event.PANE_REQUESTED)
