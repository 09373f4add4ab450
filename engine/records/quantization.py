"""The search for a quantized model: what it is asked, and the candidates that it measured."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal, get_args

from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.generation import GenerationPhase
from onnxscope.engine.records.inputs import InputOptions
from onnxscope.engine.records.requirements import Accuracy, Requirement
from onnxscope.engine.records.steps import PassChoice

Goal = Literal["latency", "size"]
QUANTIZE_SECONDS = 300.0


class Precision(StrEnum):
    """How a layer computes, or how its weight is stored."""

    FLOAT32 = "float32"
    FLOAT16 = "float16"
    STATIC_INT8 = "static-int8"
    DYNAMIC_INT8 = "dynamic-int8"
    WEIGHTS_8 = "8-bit-weights"
    WEIGHTS_4 = "4-bit-weights"


@dataclass(frozen=True, kw_only=True)
class QuantizeRequest:
    """What to search for."""

    inputs: InputOptions | None = None  # with the samples among its sources. None stands for the current inputs
    requirements: tuple[Requirement, ...] = ()
    goal: Goal = "latency"
    seconds: float = QUANTIZE_SECONDS
    running: RunOptions = field(default_factory=RunOptions)  # "auto" is ONNX Runtime's CPU provider here
    reduce_range: bool = False  # whether to take 7-bit weights even though this target does not saturate

    def __post_init__(self) -> None:
        if self.goal not in get_args(Goal):
            raise UsageError(f"The goal is latency or size, not '{self.goal}'.")
        if not 0 < self.seconds < math.inf:
            raise UsageError("The search's time limit must be more than 0 seconds.")


@dataclass(frozen=True)
class SpeedUp:
    """How many times as fast as the original a candidate is."""

    value: float | None  # None unless the timings prove it
    low: float  # these two bound it, given the noise
    high: float
    too_few_runs: bool = False  # for a confidence interval, so that the bounds are the most extreme pairs of runs


@dataclass(frozen=True)
class Candidate:
    """A quantized model that was built and measured."""

    steps: tuple[PassChoice, ...]  # that make it of the step where the search began
    layers: Mapping[Precision, int]  # how many layers have each precision
    latency_ms: float  # a rough estimate where the speed-up is unproven
    speed_up: SpeedUp
    size_bytes: int
    accuracy: tuple[Accuracy, ...]  # on the search's samples, for each requirement
    held_out: tuple[Accuracy, ...] = ()  # only if it came up for being chosen
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # of its statically quantized tensors

    @property
    def passed(self) -> bool:
        """Whether it met the requirements on all samples that it was measured on."""
        return all(each.passed for each in (*self.accuracy, *self.held_out))


@dataclass(frozen=True)
class Histogram:
    """A tensor's values over the calibration samples, in bins of equal width."""

    low: float
    high: float
    counts: tuple[int, ...]


@dataclass(frozen=True)
class Quantization:
    """The outcome of a search."""

    goal: Goal
    requirements: tuple[Requirement, ...]
    device: str
    original_latency_ms: float
    original_size_bytes: int
    candidates: tuple[Candidate, ...]
    chosen: int | None  # its place among the candidates. None if none met the requirements
    is_faster: bool  # whether the chosen one is faster than the original by more than noise
    calibration_samples: int
    search_samples: int  # of the calibration samples
    held_out_samples: int
    generated_inputs: bool
    seconds: float
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    histograms: Mapping[str, Histogram] = field(default_factory=dict)
    timed_phase: GenerationPhase | None = None  # which of a language model's the latencies are for
    # For a decoder, the counts of samples above are of steps. These count the clips or lines that gave the steps.
    calibration_entries: int | None = None
    held_out_entries: int | None = None

    @property
    def best(self) -> Candidate | None:
        return None if self.chosen is None else self.candidates[self.chosen]
