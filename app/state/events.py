"""The events that the window's state announces, and the bus that delivers them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Flag, auto


class Event(Flag):
    """What has changed. An event carries no data: a listener reads what it needs from the state."""

    MODEL_REQUESTED = auto()  # the user has chosen a file, which has yet to load
    MODEL_OPENED = auto()  # another model than before, or a capture
    MODEL_RELOADED = auto()
    MODEL_CLOSED = auto()
    INPUTS = auto()
    PIPELINE = auto()

    STEP_APPLIED = auto()
    STEP_VERIFIED = auto()
    STEPS_DISCARDED = auto()
    CURRENT_STEP = auto()
    SHAPES = auto()
    GROUPS = auto()  # those that the user has made or removed
    OTHER_FILE = auto()  # the file that is shown beside the current step
    OTHER_FILE_LOADED = auto()

    BACKEND_LIST = auto()
    BACKEND = auto()

    PROFILE = auto()
    GENERATION = auto()  # a new one, or another of its phases on show
    TOKENS = auto()  # of a running generation
    OUTPUTS = auto()
    GAIN = auto()
    TOTALS = auto()  # the gain or the size of an export
    SWEEP = auto()
    DIAGNOSIS = auto()
    BACKEND_VERDICT = auto()
    COST_ESTIMATE = auto()
    NODE_ERRORS = auto()
    PLACEMENT = auto()
    QUANTIZATION = auto()

    COMPARISON_PAIR = auto()  # the profiles on offer, or the two that are chosen
    COMPARISON = auto()
    BASELINE_LOADED = auto()  # a capture or a model to compare with
    TENSOR_LOADED = auto()
    TENSOR_SLICE = auto()
    TENSOR_CLEARED = auto()
    DOCUMENTATION = auto()

    SELECTION = auto()
    COLOUR_MODE = auto()
    SIDE_BY_SIDE = auto()
    HIDE_UNCHANGED = auto()
    PANE_REQUESTED = auto()
    PROMPT_REQUESTED = auto()
    THEME = auto()
    RECENT_FILES = auto()

    BUSY = auto()
    PROGRESS = auto()
    MESSAGE = auto()


NO_EVENTS = Event(0)
MODEL_LOADED = Event.MODEL_OPENED | Event.MODEL_RELOADED
# `WindowState.results` is another object after these.
RESULTS_SWITCHED = Event.CURRENT_STEP | Event.BACKEND
# `Results.shown_profile` is another one after these.
PROFILE_SWITCHED = Event.PROFILE | Event.GENERATION
# `WindowState.shown` or `WindowState.earlier` is another graph after these.
GRAPHS_SWITCHED = Event.CURRENT_STEP | Event.OTHER_FILE | Event.SIDE_BY_SIDE | Event.GROUPS

Listener = Callable[[], object]


class EventBus:
    """Calls listeners in the order in which they subscribed, and never one inside another.

    A listener that several events wake before its turn is called once.
    """

    def __init__(self) -> None:
        self._subscriptions: list[tuple[Event, Listener]] = []
        self._due: set[int] = set()
        self._holds = 0

    def subscribe(self, events: Event, listener: Listener) -> None:
        self._subscriptions.append((events, listener))

    def emit(self, events: Event) -> None:
        for position, (wanted, _) in enumerate(self._subscriptions):
            if wanted & events:
                self._due.add(position)
        self._deliver()

    @contextmanager
    def batch(self) -> Iterator[None]:
        """Holds events back until the block ends, so that no listener sees a change that is half made."""
        self._holds += 1
        try:
            yield
        finally:
            self._holds -= 1
            self._deliver()

    def _deliver(self) -> None:
        """Calls every listener that is due, even after one has raised. The first exception is raised at the end."""
        if self._holds:
            return
        errors = []
        self._holds += 1
        try:
            while self._due:
                position = min(self._due)
                self._due.remove(position)
                _, listener = self._subscriptions[position]
                try:
                    listener()
                except Exception as error:
                    errors.append(error)
        finally:
            self._holds -= 1
        if errors:
            raise errors[0]
