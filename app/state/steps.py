"""The steps that have been applied, and which of them is current."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from onnxscope.app.state.backends import BackendKey
from onnxscope.app.state.events import Event, EventBus
from onnxscope.app.state.results import Results
from onnxscope.engine.records.graph import GraphIndex
from onnxscope.engine.records.steps import OptionValue, PassChoice, StepInfo, Verification
from onnxscope.views.graph.layout.topology import Figure


@dataclass(frozen=True)
class PassKey:
    """A pass with all that its outcome depends on, besides the graph that it is given."""

    name: str
    options: tuple[tuple[str, OptionValue], ...]
    frozen_shapes: tuple[tuple[int, ...], ...] = ()
    log_hash: int = 0  # of its rewrites, where the key stands for the graph that it made
    samples: str = ""  # what a lossy pass is calibrated on and held to

    @staticmethod
    def of(choice: PassChoice, frozen_shapes: tuple[tuple[int, ...], ...] = (), inputs_digest: str = "") -> "PassKey":
        samples = f"{choice.budget or ''}{inputs_digest}"
        return PassKey(choice.name, tuple(sorted(choice.options.items())), frozen_shapes, samples=samples)


Lineage = tuple[PassKey, ...]


@dataclass(eq=False)
class StepState:
    """One step. If its pass changed nothing, it shares the figure and the results of the step before."""

    info: StepInfo
    figure: Figure
    results: dict[BackendKey, Results] = field(default_factory=lambda: defaultdict(Results))
    choice: PassChoice | None = None  # the original has none
    key: Lineage = ()  # the lineage of the step before, and this step's pass
    lineage: Lineage = ()  # the passes so far on which later steps and their verdicts depend
    graph_key: Lineage = ()  # the passes so far that changed the graph
    edit_numbers: tuple[int, ...] = ()  # the steps so far that are edits, and changed something


class Steps:
    """A list of steps, of which the first is the original model. It is empty while no model is open."""

    def __init__(self, events: EventBus) -> None:
        self._events = events
        self._steps: list[StepState] = []
        self._discarded: list[Figure] = []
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

    def next_eventful(self) -> int | None:
        """The first step after the current one that has a rewrite or a skipped rewrite to show."""
        later = range(self.number + 1, len(self))
        return next((number for number in later if self[number].info.is_eventful), None)

    def previous_eventful(self) -> int:
        earlier = range(self.number - 1, 0, -1)
        return next((number for number in earlier if self[number].info.is_eventful), 0)

    def counterpart_in(self, others: Sequence[StepState]) -> int:
        """The number of the step among the others that is nearest to the current one. The last stays the last."""
        if self.number == len(self) - 1:
            return len(others) - 1
        same = [number for number, step in enumerate(others) if step.key == self.current.key]
        same_graph = [number for number, step in enumerate(others) if step.graph_key == self.current.graph_key]
        return min(same or same_graph, key=lambda number: abs(number - self.number), default=self.number)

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

    def append(self, step: StepState) -> None:
        """Adds a step and makes it current."""
        self._steps.append(step)
        self.number = len(self) - 1
        self._events.emit(Event.CURRENT_STEP)

    def replace_all(self, steps: Sequence[StepState], number: int) -> None:
        """Shows other steps, of which this one is current."""
        events = Event.STEPS_DISCARDED
        if not steps or not self._steps or number != self.number or steps[number] is not self.current:
            events |= Event.CURRENT_STEP
        self._steps = list(steps)
        self.number = number
        self._events.emit(events)

    def discard(self, figures: Iterable[Figure]) -> None:
        self._discarded += figures

    def take_discarded(self) -> list[Figure]:
        """Hands over the discarded graphs, because freeing a large one at once would hold the window."""
        discarded = self._discarded
        self._discarded = []
        return discarded

    def go_to(self, number: int) -> None:
        if number != self.number:
            self.number = number
            self._events.emit(Event.CURRENT_STEP)

    def set_verification(self, number: int, verification: Verification) -> None:
        self[number].info = replace(self[number].info, verification=verification)
        self._events.emit(Event.STEP_VERIFIED)

    def set_original_shapes(self, index: GraphIndex) -> None:
        self.discard([self[0].figure])
        self[0].figure = replace(self[0].figure, index=index)
        self.awaits_shapes = False
        self._events.emit(Event.SHAPES)
