"""How accurate a lossy model must be against its reference, and how accurate it was."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

from onnxscope.engine.records.errors import UsageError

Metric = Literal["top1", "kl", "cosine", "sqnr"]
METRICS: tuple[Metric, ...] = get_args(Metric)

_RANGES: dict[Metric, tuple[float, float, str]] = {
    "top1": (0, 1, "a share from 0 to 1, such as 0.98"),
    "kl": (0, math.inf, "a number of at least 0, such as 0.1"),
    "cosine": (-1, 1, "a number from -1 to 1, such as 0.99"),
    "sqnr": (-math.inf, math.inf, "a number of decibels, such as 30"),
}


def loss_of(metric: Metric, value: float) -> float:
    """A metric's value as an error, which is 0 for equal outputs and grows with the damage. NaN gives infinity."""
    if math.isnan(value):
        return math.inf
    if metric == "kl":
        return value
    if metric == "sqnr":
        noise_exponent = -value / 10
        return 10**noise_exponent if noise_exponent < 300 else math.inf
    return 1 - value


@dataclass(frozen=True)
class Requirement:
    """The worst mean over the samples that a metric may have."""

    metric: Metric
    value: float

    def __post_init__(self) -> None:
        if self.metric not in METRICS:
            raise UsageError(f"There is no metric '{self.metric}'. The metrics are: {', '.join(METRICS)}.")
        low, high, expected = _RANGES[self.metric]
        if not (math.isfinite(self.value) and low <= self.value <= high):
            raise UsageError(f"The requirement for {self.metric} takes {expected}, not {self.value:g}.")

    def is_met_by(self, measured: float) -> bool:
        """Whether a measured value is no worse than this. NaN never is."""
        if self.metric == "kl":
            return measured <= self.value
        return measured >= self.value


@dataclass(frozen=True)
class Accuracy:
    """A requirement's metric as measured over samples. Of several outputs, the one with the worst mean decides."""

    requirement: Requirement
    value: float  # that output's mean over the samples; NaN if there is a `problem`
    output: str
    samples: int
    worst_sample: str
    worst_value: float
    judged: tuple[str, ...]  # the outputs that were measured
    not_judged: tuple[str, ...] = ()  # those that the metric says nothing about, such as a label or a single number
    cache_outputs: int = 0  # how many were left out as a decoder's KV cache
    problem: str = ""  # why the output has no value, such as NaN or another shape
    standard_error: float = 0.0  # of the mean
    # The parts of packed outputs that are too small to show in `value`, such as a detector's scores. Each must pass.
    parts: tuple["Accuracy", ...] = ()
    parts_not_judged: tuple[str, ...] = ()  # those that were always near zero, or that the metric says nothing about

    @property
    def deciding(self) -> "Accuracy":
        """The worst of the whole output's figure and those of the parts."""
        return max((self, *self.parts), key=lambda each: loss_of(self.requirement.metric, each.value))

    @property
    def passed(self) -> bool:
        return self.requirement.is_met_by(self.value) and all(each.passed for each in self.parts)

    @property
    def pessimistic_value(self) -> float:
        """The worst mean, made worse by two standard errors. That of further such samples is unlikely to be worse."""
        figures = (self, *self.parts)
        if self.requirement.metric == "kl":
            return max(each.value + 2 * each.standard_error for each in figures)
        return min(each.value - 2 * each.standard_error for each in figures)

    @property
    def passed_with_margin(self) -> bool:
        return self.requirement.is_met_by(self.pessimistic_value)

    @property
    def loss(self) -> float:
        return loss_of(self.requirement.metric, self.deciding.value)
