"""Spreads the work that follows a worker's message over several turns of the event loop."""

import time
from collections.abc import Callable
from functools import partial

from PySide6.QtCore import QObject, QTimer

from onnxscope.app.state.events import Event, EventBus, Listener
from onnxscope.app.window.failures import guard

_SLICE_SECONDS = 0.002


class Pacer(QObject):
    """Calls listeners that can wait, such as those that refresh panes, in the order in which they subscribed.

    After a worker's message they get turns of their own, with input and painting between them, and one that is woken
    again meanwhile is called once. After anything else, such as a click, all that wait are called at once.
    """

    def __init__(self, parent: QObject, events: EventBus, on_failure: Callable[[str], object]) -> None:
        super().__init__(parent)
        self._events = events
        self._on_failure = on_failure
        self._listeners: list[Listener] = []
        self._waiting: set[int] = set()  # positions among the listeners
        self._is_postponing = False
        self._timer = QTimer(self, singleShot=True, interval=1)
        self._timer.timeout.connect(self._call_a_slice)

    @property
    def is_settled(self) -> bool:
        return not self._waiting

    def subscribe(self, events: Event, listener: Listener) -> None:
        self._events.subscribe(events, partial(self._wake, len(self._listeners)))
        self._listeners.append(listener)

    def deliver(self, callback: Callable[[], object]) -> None:
        """Calls `callback`, and postpones the listeners that it wakes."""
        was_postponing = self._is_postponing
        self._is_postponing = True
        try:
            callback()
        finally:
            self._is_postponing = was_postponing

    def _wake(self, position: int) -> None:
        self._waiting.add(position)
        if self._is_postponing:
            self._timer.start()
            return
        while self._waiting:
            self._call_next()

    def _call_a_slice(self) -> None:
        deadline = time.perf_counter() + _SLICE_SECONDS
        while self._waiting and time.perf_counter() < deadline:
            guard(partial(self.deliver, self._call_next), self._on_failure)
        if self._waiting:
            self._timer.start()

    def _call_next(self) -> None:
        position = min(self._waiting)
        self._waiting.remove(position)
        with self._events.batch():  # A listener may emit events, and none is called inside another.
            self._listeners[position]()
