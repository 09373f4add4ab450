"""The text of a generation that is running, or that ended without a result."""

from onnxscope.app.state.events import Event, EventBus
from onnxscope.app.state.results import Results
from onnxscope.engine.records.generation import NewToken


class TokenStream:
    def __init__(self, events: EventBus) -> None:
        self._events = events
        self.target: Results | None = None  # which get the generation; None once they have it
        self.tokens: list[NewToken] = []
        self.is_running = False

    def start(self, target: Results) -> None:
        self.target = target
        self.tokens = []
        self.is_running = True
        self._events.emit(Event.TOKENS)

    def add(self, token: NewToken) -> None:
        self.tokens.append(token)
        self._events.emit(Event.TOKENS)

    def stop(self) -> None:
        """Ends a generation that failed or was cancelled. Any tokens that it gave stay on show."""
        self.is_running = False
        if not self.tokens:
            self.target = None
        self._events.emit(Event.TOKENS)

    def clear(self) -> None:
        self.tokens = []
        self.stop()
