"""How the cost of one profile differs from another's."""

import math
from dataclasses import dataclass
from typing import Literal

from onnxscope.engine.records.steps import OutputError
from onnxscope.engine.records.text import describe_inputs, format_bytes, format_ms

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

    def describe(self) -> str:
        if self.before == self.after:
            return "unchanged"
        if not (self.before and self.after):
            return "new" if self.after else "gone"
        doubt = ", from too few runs to tell" if self.high == math.inf else ", within noise"
        return f"{self.relative:+.1%}" + doubt * (self.verdict == "same")


@dataclass(frozen=True)
class NodeChange:
    """Nodes that either side fuses are compared together."""

    name: str
    nodes: tuple[str, ...]  # the original ones
    ops_before: str
    ops_after: str
    time_ms: Change

    def describe_operators(self) -> str:
        return " → ".join(dict.fromkeys(filter(None, (self.ops_before, self.ops_after))))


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

    def facts(self) -> list[tuple[str, str]]:
        measures = (
            ("Latency", self.latency_ms, format_ms),
            ("Peak memory", self.peak_bytes, format_bytes),
            ("File size", self.size_bytes, format_bytes),
        )
        facts = [(name, f"{word(c.before)} → {word(c.after)} ({c.describe()})") for name, c, word in measures if c]
        inputs = describe_inputs(self.generated_inputs)
        for each in sorted(self.outputs, key=lambda each: -each.error)[:3]:
            facts.append(("Output", f"{each.name}: {each.problem or f'error {each.error:.1e}'}, on {inputs}"))
        return facts + [("Changed", each) for each in self.interface]
