"""What the window keeps of each step."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from onnxscope.engine.records.accuracy import Diagnosis
from onnxscope.engine.records.backends import CostEstimate, RunOptions
from onnxscope.engine.records.graph import OutputSummary
from onnxscope.engine.records.profile import Profile, Sweep
from onnxscope.engine.records.steps import Gain, StepInfo
from onnxscope.views.graph.layout.topology import Figure


@dataclass
class Results:
    """Of one graph, on one backend, with the current inputs."""

    profile: Profile | None = None
    outputs: tuple[OutputSummary, ...] | None = None
    gain: Gain | None = None
    sweep: Sweep | None = None
    diagnosis: Diagnosis | None = None
    reference: Path | None = None  # the diagnosis's, unless it is the original
    forecast: CostEstimate | None = None
    errors: Mapping[str, float] | None = None
    asked: dict[str, int] = field(default_factory=dict)  # which of those two, in which generation of the runner
    problems: dict[str, str] = field(default_factory=dict)  # why one of them could not be had


@dataclass
class StepState:
    info: StepInfo
    figure: Figure
    results: dict[RunOptions, Results] = field(default_factory=lambda: defaultdict(Results))
