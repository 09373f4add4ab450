"""How the cost of one profile differs from another's."""

import math
from dataclasses import dataclass
from typing import Literal

from onnxscope.engine.records.steps import OutputError

Trend = Literal["more", "less", "same"]  # the last also where a change is within noise


@dataclass(frozen=True)
class Change:
    before: float
    after: float
    verdict: Trend
    low: float  # these two bound the relative change, given the noise
    high: float

    @property
    def relative(self) -> float:
        return self.after / self.before - 1 if self.before else math.inf if self.after else 0.0


@dataclass(frozen=True)
class NodeChange:
    """Nodes that either side fuses are compared together."""

    name: str
    nodes: tuple[str, ...]  # the original ones
    ops_before: str
    ops_after: str
    time_ms: Change


@dataclass(frozen=True)
class Check:
    name: str
    verdict: Literal["passed", "failed", "inconclusive"]
    message: str


@dataclass(frozen=True)
class Comparison:
    latency_ms: Change
    peak_bytes: Change
    nodes: tuple[NodeChange, ...]  # real changes first, the largest of them first
    mismatches: tuple[str, ...]  # in hardware, backend or shapes
    interleaved: bool
    size_bytes: Change | None = None
    interface: tuple[str, ...] = ()
    outputs: tuple[OutputError, ...] = ()  # only where both models ran
    generated_inputs: bool = False
    notes: tuple[str, ...] = ()
    more_on_the_cpu: bool = False  # whether fallbacks hold more memory, which the peak does not count
