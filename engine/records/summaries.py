"""What `info` and `run` report."""

from dataclasses import dataclass

from onnxscope.engine.records.backends import CostEstimate
from onnxscope.engine.records.graph import ModelInfo, OutputSummary
from onnxscope.engine.records.inputs import InputInfo


@dataclass(frozen=True)
class ModelSummary:
    """A model's facts and its cost estimate."""

    model: ModelInfo
    inputs: tuple[InputInfo, ...]
    estimate: CostEstimate | None
    note: str = ""  # why there is no estimate


@dataclass(frozen=True)
class RunSummary:
    """What one run was fed, and what it returned."""

    inputs: tuple[InputInfo, ...]
    outputs: tuple[OutputSummary, ...]
