"""Captures: a model's steps and measurements, without its weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Literal, TypeVar

from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.generation import Generation
from onnxscope.engine.records.graph import GraphSnapshot, ModelInfo
from onnxscope.engine.records.inputs import InputInfo
from onnxscope.engine.records.profile import Profile, Sweep
from onnxscope.engine.records.steps import FILE_OPTION, FlatValue, Gain, StepInfo

_Record = TypeVar("_Record")

ReportFormat = Literal["trace", "csv", "json", "html"]


def is_capture(path: Path) -> bool:
    return path.suffix.lower() == ".oxs"


def check_capture_name(path: Path) -> None:
    if not is_capture(path):
        raise UsageError(f"A capture's name must end in .oxs, which {path.name} does not.")


@dataclass(frozen=True)
class CapturedStep:
    """One step of a capture, with its measurements."""

    info: StepInfo
    graph: GraphSnapshot | None  # None where the pass changed nothing
    options: Mapping[str, FlatValue] = field(default_factory=dict)
    profiles: tuple[Profile, ...] = ()
    sweeps: tuple[Sweep, ...] = ()
    gains: tuple[Gain, ...] = ()
    generations: tuple[Generation, ...] = ()


@dataclass(frozen=True)
class Capture:
    """The contents of an .oxs file."""

    model: ModelInfo
    inputs: tuple[InputInfo, ...]
    steps: tuple[CapturedStep, ...]

    @property
    def latest_profile(self) -> Profile | None:
        """The newest profile of the last step that has one."""
        return next((step.profiles[-1] for step in reversed(self.steps) if step.profiles), None)

    @property
    def latest_generation(self) -> Generation | None:
        """The newest generation of the last step that has one."""
        return next((step.generations[-1] for step in reversed(self.steps) if step.generations), None)

    @property
    def latest_sweep(self) -> Sweep | None:
        """The newest sweep of the last step that has one."""
        return next((step.sweeps[-1] for step in reversed(self.steps) if step.sweeps), None)


@dataclass(frozen=True)
class ProfiledStep:
    """The graph that a profile is of, and how it came about."""

    graph: GraphSnapshot
    steps: tuple[StepInfo, ...]  # from the original, with their verdicts, and their gains on the profile's device


@dataclass(frozen=True)
class NamedProfile:
    """A profile with what reports and comparisons need to know of its model."""

    name: str
    profile: Profile
    size_bytes: int  # of the model's file
    sweep: Sweep | None = None
    step: ProfiledStep | None = None  # for an HTML report
    generation: Generation | None = None

    @property
    def is_generation(self) -> bool:
        """Whether the profile is a phase of the generation, and no run of its own."""
        return self.generation is not None and self.profile is self.generation.main_profile


def profiled_step(steps: Sequence[CapturedStep], device: str) -> ProfiledStep:
    """The last of these steps, with the gains that were measured on this device."""
    graph = next(step.graph for step in reversed(steps) if step.graph is not None)
    infos = []
    for step in steps:
        gains = [gain for gain in step.gains if gain.device == device and step.info.rewrites]
        infos.append(replace(step.info, gain=gains[-1] if gains else None))
    return ProfiledStep(graph, tuple(infos))


def build_capture(model: ModelInfo, inputs: tuple[InputInfo, ...], steps: Sequence[CapturedStep]) -> Capture:
    """Assembles a capture. A step that changed nothing keeps no graph, and no measurement that it only inherited."""
    captured = list(steps[:1])
    for before, step in pairwise(steps):
        if not step.info.rewrites:
            step = replace(
                step,
                graph=None,
                profiles=_not_in(before.profiles, step.profiles),
                sweeps=_not_in(before.sweeps, step.sweeps),
                gains=_not_in(before.gains, step.gains),
                generations=_not_in(before.generations, step.generations),
            )
        # Of a replaced weight it keeps only the hash, since a path may name the user.
        captured.append(replace(step, options={key: x for key, x in step.options.items() if key != FILE_OPTION}))
    return Capture(model, inputs, tuple(captured))


def _not_in(inherited: Sequence[_Record], records: Sequence[_Record]) -> tuple[_Record, ...]:
    return tuple(record for record in records if all(record is not each for each in inherited))
