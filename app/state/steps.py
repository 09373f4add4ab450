"""The steps that have been applied, and which of them is current."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from onnxscope.app.state.backends import BackendKey
from onnxscope.app.state.events import Event, EventBus
from onnxscope.app.state.results import Results
from onnxscope.engine.records.graph import GraphIndex
from onnxscope.engine.records.steps import StepInfo, Verification
from onnxscope.views.graph.layout.topology import Figure


@dataclass(eq=False)
class StepState:
    """One step. If its pass changed nothing, it shares the figure and the results of the step before."""

    info: StepInfo
    figure: Figure
    results: dict[BackendKey, Results] = field(default_factory=lambda: defaultdict(Results))


class Steps:
    """A list of steps, of which the first is the original model. It is empty while no model is open."""

    def __init__(self, events: EventBus) -> None:
        self._events = events
        self._steps: list[StepState] = []
        self._discarded: list[StepState] = []
        self.number = 0  # of the current step
        self.awaits_shapes = False  # the original is first shown without them

    def __len__(self) -> int:
        return len(self._steps)

    def __iter__(self) -> Iterator[StepState]:
        return iter(self._steps)

    def __getitem__(self, number: int) -> StepState:
        return self._steps[number]

    @property
    def current(self) -> StepState:
        return self._steps[self.number]

    @property
    def has_measurements(self) -> bool:
        return any(results.has_measurements for step in self for results in step.results.values())

    def next_eventful(self) -> int | None:
        """The first step after the current one that has a rewrite or a skipped rewrite to show."""
        later = range(self.number + 1, len(self))
        return next((number for number in later if self[number].info.is_eventful), None)

    def previous_eventful(self) -> int:
        earlier = range(self.number - 1, 0, -1)
        return next((number for number in earlier if self[number].info.is_eventful), 0)

    def latencies(self, backend: BackendKey) -> dict[int, float]:
        """The latency in ms of each step that has one.

        A gain is measured as a pair, so its ratio holds where the machine drifted between pairs. Gains are chained.
        """
        latencies: dict[int, float] = {}
        previous = 0
        is_chained = False
        for number, step in enumerate(self):
            if number > 0 and not step.info.rewrites:
                continue
            results = step.results[backend]
            if gain := results.gain:
                if not is_chained:
                    latencies[previous] = gain.before.latency_ms
                latencies[number] = latencies[previous] * gain.after.latency_ms / gain.before.latency_ms
            elif results.profile:
                latencies[number] = results.profile.latency_ms.median
            previous = number
            is_chained = gain is not None
        return latencies

    def append(self, info: StepInfo, figure: Figure | None) -> StepState:
        """Adds a step and makes it current. `figure` is None where the pass changed nothing."""
        step = replace(self[-1], info=info) if figure is None else StepState(info, figure)
        self._steps.append(step)
        self.number = len(self) - 1
        self._events.emit(Event.CURRENT_STEP)
        return step

    def go_to(self, number: int) -> None:
        if number != self.number:
            self.number = number
            self._events.emit(Event.CURRENT_STEP)

    def set_verification(self, number: int, verification: Verification) -> None:
        self[number].info = replace(self[number].info, verification=verification)
        self._events.emit(Event.STEP_VERIFIED)

    def set_original_shapes(self, index: GraphIndex) -> None:
        self[0].figure = replace(self[0].figure, index=index)
        self.awaits_shapes = False
        self._events.emit(Event.SHAPES)

    def keep_first(self, count: int) -> None:
        """Discards the steps after these."""
        if count >= len(self):
            return
        self._discarded += self._steps[count:]
        del self._steps[count:]
        events = Event.STEPS_DISCARDED
        if self.number >= count:
            self.number = max(count - 1, 0)
            events |= Event.CURRENT_STEP
        self._events.emit(events)

    def clear_results(self) -> None:
        """Keeps each step's graph, and drops its verdict and its results."""
        old_steps = self._steps
        current = self.number
        self._steps = []
        with self._events.batch():
            for number, step in enumerate(old_steps):
                has_own_graph = number == 0 or bool(step.info.rewrites)
                self.append(replace(step.info, verification=None), step.figure if has_own_graph else None)
            self.number = current

    def take_discarded(self) -> list[StepState]:
        """Hands over the discarded steps, because freeing a large graph at once would hold the window."""
        discarded = self._discarded
        self._discarded = []
        return discarded
