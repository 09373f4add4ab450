"""What is known of one graph on one backend."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Generic, TypeVar

from onnxscope.engine.records.accuracy import Diagnosis
from onnxscope.engine.records.backends import CostEstimate
from onnxscope.engine.records.generation import Generation, GenerationPhase, GenerationRequest
from onnxscope.engine.records.graph import OutputSummary
from onnxscope.engine.records.profile import PlacementReport, Profile, Sweep
from onnxscope.engine.records.steps import Gain, Verification

_Value = TypeVar("_Value")


class Status(Enum):
    UNREQUESTED = auto()
    PENDING = auto()
    READY = auto()
    FAILED = auto()
    CANCELLED = auto()


@dataclass
class OnDemand(Generic[_Value]):
    """A result that the window requests by itself, when a colour mode or the Inspector needs it."""

    status: Status = Status.UNREQUESTED
    value: _Value | None = None
    problem: str = ""  # why it failed

    def start(self) -> None:
        self.status = Status.PENDING
        self.problem = ""

    def finish(self, value: _Value) -> None:
        self.status = Status.READY
        self.value = value

    def fail(self, problem: str) -> None:
        self.status = Status.FAILED
        self.problem = problem

    def cancel(self) -> None:
        self.status = Status.CANCELLED


@dataclass(eq=False)
class Results:
    """The results of one graph, on one backend, with one set of inputs."""

    profile: Profile | None = None  # of a single run
    generation: Generation | None = None
    request: GenerationRequest | None = None  # the generation's, unless it comes from a capture
    phase: GenerationPhase | None = None  # the generation's phase that is on show in place of `profile`
    outputs: tuple[OutputSummary, ...] | None = None
    gain: Gain | None = None
    sweep: Sweep | None = None
    diagnosis: Diagnosis | None = None
    reference: Path | None = None  # the diagnosis's, unless it is the original
    backend_verdict: Verification | None = None  # against a reference runtime, with the wrong nodes
    cost_estimate: OnDemand[CostEstimate] = field(default_factory=OnDemand)
    node_errors: OnDemand[Mapping[str, float]] = field(default_factory=OnDemand)
    placement: OnDemand[PlacementReport] = field(default_factory=OnDemand)

    @property
    def phases(self) -> list[GenerationPhase | None]:
        """What `phase` may be."""
        phases: list[GenerationPhase | None] = list(self.generation.phases) if self.generation else []
        return [*phases, None] if self.profile else phases

    @property
    def shown_profile(self) -> Profile | None:
        return self.generation.phases[self.phase] if self.generation and self.phase else self.profile

    @property
    def shown_request(self) -> GenerationRequest | None:
        """What to generate again in order to renew the profile on show. None if that is a single run's."""
        return self.request if self.phase else None

    @property
    def placement_report(self) -> PlacementReport | None:
        """The placement that was asked for, or else the one that came with the profile."""
        return self.placement.value or (self.profile.placement_report if self.profile else None)

    @property
    def measurements(self) -> list[Profile | Generation | Gain | Sweep]:
        """The results that a capture can hold."""
        return [each for each in (self.profile, self.generation, self.gain, self.sweep) if each is not None]

    def set_generation(self, generation: Generation) -> None:
        """Stores a generation, and puts its main phase on show."""
        self.generation = generation
        self.phase = generation.main_phase

    def drop_derived(self) -> None:
        """Frees the results that are large, and quick to get again."""
        self.outputs = None
        for name, value in vars(self).items():
            if isinstance(value, OnDemand):
                setattr(self, name, OnDemand())
