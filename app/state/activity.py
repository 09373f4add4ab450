"""Whether the engine is at work, and what the user was last told."""

from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from onnxscope.app.state.events import Event, EventBus


class Severity(Enum):
    SUCCESS = auto()
    NOTE = auto()
    ERROR = auto()


@dataclass(frozen=True)
class Message:
    text: str
    severity: Severity


class Activity:
    def __init__(self, events: EventBus) -> None:
        self._events = events
        self.busy = False  # with work that the user asked for
        self.progress = "Starting the engine"
        self.message: Message | None = None

    def set_busy(self, busy: bool) -> None:
        self.busy = busy
        if not busy:
            self.progress = ""
        self._events.emit(Event.BUSY)

    def set_progress(self, text: str) -> None:
        self.progress = text
        self._events.emit(Event.PROGRESS)

    def report(self, text: str, severity: Severity) -> None:
        self.message = Message(text, severity)
        self._events.emit(Event.MESSAGE)

    def note(self, text: str) -> None:
        self.report(text, Severity.NOTE)

    def fail(self, text: str) -> None:
        self.report(text, Severity.ERROR)

    def report_written(self, path: Path) -> None:
        self.report(f"Wrote {path}.", Severity.SUCCESS)
