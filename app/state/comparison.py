"""The profiles that can be compared, and the comparison that is on show."""

from dataclasses import dataclass

from onnxscope.app.state.backends import BackendKey
from onnxscope.app.state.events import Event, EventBus
from onnxscope.engine.records.comparisons import Comparison
from onnxscope.engine.records.profile import Profile


@dataclass(frozen=True, eq=False)
class ProfileChoice:
    title: str
    profile: Profile
    size_bytes: int  # of its model


class Comparisons:
    def __init__(self, events: EventBus) -> None:
        self._events = events
        self._captured: list[ProfileChoice] = []
        self._own: dict[tuple[int, BackendKey], ProfileChoice] = {}
        self.baseline: ProfileChoice | None = None
        self.candidate: ProfileChoice | None = None
        self.result: Comparison | None = None
        self.interleaved_models: tuple[str, str] | None = None  # the two of `result`, if they are none of the choices

    @property
    def choices(self) -> list[ProfileChoice]:
        """The added captures, and then the open model's profiles by step."""
        by_step = sorted(self._own, key=lambda key: key[0])
        return [*self._captured, *(self._own[key] for key in by_step)]

    def add_profile(self, step: int, backend: BackendKey, choice: ProfileChoice) -> None:
        """Makes a new profile the candidate. It replaces the earlier one of that step and backend."""
        self._own[step, backend] = choice
        self._choose_around(choice)

    def add_capture(self, choice: ProfileChoice) -> None:
        """Makes a capture's profile the baseline."""
        self._captured.insert(0, choice)
        self.baseline = choice
        self._choose_around(self.choices[-1])
        self._events.emit(Event.BASELINE_LOADED)

    def drop_steps_from(self, first: int) -> None:
        kept = {key: choice for key, choice in self._own.items() if key[0] < first}
        if len(kept) < len(self._own):
            self._own = kept
            self._choose_around(self.choices[-1] if self.choices else None)

    def choose(self, baseline: ProfileChoice | None, candidate: ProfileChoice | None) -> None:
        self.baseline = baseline
        self.candidate = candidate
        self.interleaved_models = None
        self._events.emit(Event.COMPARISON_PAIR)

    def set_result(self, result: Comparison | None) -> None:
        self.result = result
        self.interleaved_models = None
        self._events.emit(Event.COMPARISON)

    def set_interleaved_result(self, result: Comparison, baseline: str, candidate: str) -> None:
        self.baseline = None
        self.candidate = None
        self.interleaved_models = baseline, candidate
        self.result = result
        self._events.emit(Event.COMPARISON | Event.BASELINE_LOADED)

    def _choose_around(self, candidate: ProfileChoice | None) -> None:
        """Keeps the baseline if it can, and else takes the first other choice."""
        others = [choice for choice in self.choices if choice is not candidate]
        baseline = self.baseline if self.baseline in others else next(iter(others), None)
        self.choose(baseline, candidate)
