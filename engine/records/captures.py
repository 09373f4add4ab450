"""All that was learned about a model, without the model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.graph import GraphSnapshot, ModelInfo
from onnxscope.engine.records.inputs import InputInfo
from onnxscope.engine.records.profile import Profile, Sweep
from onnxscope.engine.records.steps import FlatValue, Gain, StepInfo


def is_capture(path: Path) -> bool:
    return path.suffix.lower() == ".oxs"


def check_capture_name(path: Path) -> None:
    if not is_capture(path):
        raise UsageError(f"A capture's name must end in .oxs, which {path.name} does not.")


@dataclass(frozen=True)
class CapturedStep:
    info: StepInfo
    graph: GraphSnapshot | None  # None where the pass changed nothing
    options: Mapping[str, FlatValue] = field(default_factory=dict)
    profiles: tuple[Profile, ...] = ()
    sweeps: tuple[Sweep, ...] = ()
    gains: tuple[Gain, ...] = ()


@dataclass(frozen=True)
class Capture:
    model: ModelInfo
    inputs: tuple[InputInfo, ...]
    steps: tuple[CapturedStep, ...]

    @property
    def latest_profile(self) -> Profile | None:
        """Of the last step that has one."""
        return next((step.profiles[-1] for step in reversed(self.steps) if step.profiles), None)
