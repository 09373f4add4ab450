"""The profiles that can be compared, and the comparison that is on show."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product

from onnxscope.app.state.events import Event, EventBus
from onnxscope.app.state.results import Results
from onnxscope.engine.records.comparisons import Comparison
from onnxscope.engine.records.generation import Generation
from onnxscope.engine.records.profile import Profile


@dataclass(eq=False)
class ProfileChoice:
    title: str  # which changes with the pipeline and the inputs
    profile: Profile
    size_bytes: int  # of its model
    generation: Generation | None = None


class Comparisons:
    def __init__(self, events: EventBus) -> None:
        self._events = events
        self._captured: list[ProfileChoice] = []
        self._own: dict[tuple[Results, bool], ProfileChoice] = {}  # by their results, and whether it is the generation
        self.baseline: ProfileChoice | None = None
        self.candidate: ProfileChoice | None = None
        self.result: Comparison | None = None
        self._interleaved: tuple[str, str] | None = None
        self._inputs = ""  # the digest of the current ones
        self._interleaved_inputs = ""

    @property
    def choices(self) -> list[ProfileChoice]:
        """The added captures, and then the open model's profiles."""
        return [*self._captured, *self._own.values()]

    @property
    def interleaved_models(self) -> tuple[str, str] | None:
        """The titles of the two sides of `result`, if they are none of the choices."""
        if self._interleaved is None or self._interleaved_inputs == self._inputs:
            return self._interleaved
        baseline, candidate = self._interleaved
        return f"Other inputs: {baseline}", f"Other inputs: {candidate}"

    def is_captured(self, choice: ProfileChoice) -> bool:
        return choice in self._captured

    def add_profile(self, results: Results, size_bytes: int) -> None:
        """Makes the new profile of these results the candidate. `set_titles` names it."""
        assert results.profile is not None
        self._own[results, False] = ProfileChoice("", results.profile, size_bytes)
        self._choose_around(self._own[results, False])

    def add_generation(self, results: Results, size_bytes: int) -> None:
        """Makes the new generation of these results the candidate."""
        assert results.generation is not None
        self._own[results, True] = ProfileChoice("", results.generation.main_profile, size_bytes, results.generation)
        self._choose_around(self._own[results, True])

    def set_titles(self, titles: Mapping[Results, str], inputs_digest: str) -> None:
        """Names and orders the open model's profiles."""
        old_titles = [choice.title for choice in self._own.values()]
        self._own = {key: self._own[key] for key in product(titles, (False, True)) if key in self._own}
        for (results, is_generation), choice in self._own.items():
            choice.title = f"Generation. {titles[results]}" if is_generation else titles[results]
        if old_titles != [choice.title for choice in self._own.values()] or inputs_digest != self._inputs:
            self._inputs = inputs_digest
            self._events.emit(Event.COMPARISON_PAIR | Event.COMPARISON)

    def drop_own(self) -> None:
        """Keeps only the added captures."""
        if self._own:
            self._own = {}
            self._choose_around(self.choices[-1] if self.choices else None)
        self.set_result(None)

    def add_capture(self, choice: ProfileChoice) -> None:
        """Makes a capture's profile the baseline."""
        self._captured.insert(0, choice)
        self.baseline = choice
        self.result = None
        current = [each for each in self._own.values() if each is self.candidate]
        self._choose_around(next(iter(current), self.choices[-1]))
        self._events.emit(Event.BASELINE_LOADED)

    def choose(self, baseline: ProfileChoice | None, candidate: ProfileChoice | None) -> None:
        """Chooses the pair to compare. The result of another pair goes at once, or it would stand under these names."""
        is_same_pair = baseline is self.baseline and candidate is self.candidate and self._interleaved is None
        self.baseline = baseline
        self.candidate = candidate
        self._interleaved = None
        if not is_same_pair:
            self.result = None
        self._events.emit(Event.COMPARISON_PAIR | Event.COMPARISON)

    def set_result(self, result: Comparison | None) -> None:
        self.result = result
        self._interleaved = None
        self._events.emit(Event.COMPARISON)

    def set_interleaved_result(self, result: Comparison, baseline: str, candidate: str) -> None:
        self.baseline = None
        self.candidate = None
        self._interleaved = baseline, candidate
        self._interleaved_inputs = self._inputs
        self.result = result
        self._events.emit(Event.COMPARISON | Event.BASELINE_LOADED)

    def _choose_around(self, candidate: ProfileChoice | None) -> None:
        """Keeps the baseline if it can, and else takes the first other choice. A generation is paired with another."""
        others = [choice for choice in self.choices if choice is not candidate]
        if candidate is not None:
            alike = [choice for choice in others if bool(choice.generation) == bool(candidate.generation)]
            others = alike or others
        baseline = self.baseline if self.baseline in others else next(iter(others), None)
        self.choose(baseline, candidate)
