"""How the cost of one profile differs from another's."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from onnxscope.engine.records.generation import GenerationPhase
from onnxscope.engine.records.profile import Finding
from onnxscope.engine.records.requirements import Accuracy
from onnxscope.engine.records.steps import OutputError

CheckVerdict = Literal["passed", "failed", "inconclusive"]
Trend = Literal["more", "less", "same"]  # the last also where a change is within noise


def relative_change(before: float, after: float) -> float:
    """The change as a share of `before`. Any rise from 0 is infinite."""
    if before:
        return after / before - 1
    return math.inf if after else 0.0


@dataclass(frozen=True)
class Change:
    """A figure before and after, with the verdict on its change."""

    before: float
    after: float
    verdict: Trend
    low: float  # these two bound the relative change, given the noise
    high: float

    @property
    def relative(self) -> float:
        return relative_change(self.before, self.after)


class NodePairs(NamedTuple):
    """Which nodes of two models do the same work."""

    renamed: dict[str, str]  # for each node of the earlier model that the later one has, its name there
    # For each conversion to or from quantized values, the node for whose sake it runs.
    served_before: dict[str, str]
    served_after: dict[str, str]


@dataclass(frozen=True)
class NodeChange:
    """The change in a node's time. Nodes that either side fuses are compared together."""

    name: str
    nodes: tuple[str, ...]  # the original ones
    ops_before: str
    ops_after: str
    time_ms: Change
    name_before: str = ""  # in the baseline; empty if only the candidate has this work


@dataclass(frozen=True)
class Check:
    """The outcome of one budget or tolerance."""

    name: str
    verdict: CheckVerdict
    message: str


@dataclass(frozen=True)
class Gate:
    """The checks of a comparison, with the worst of their verdicts."""

    verdict: CheckVerdict
    checks: tuple[Check, ...]


@dataclass(frozen=True)
class TokenDifference:
    """A place at which two generations chose different tokens."""

    index: int  # among the new tokens, from 0
    before_id: int
    after_id: int
    before_text: str
    after_text: str
    preceding_text: str  # the last few tokens that both chose


@dataclass(frozen=True)
class GenerationChange:
    """What a comparison of two generations has beyond that of two profiles."""

    phase: GenerationPhase  # that the comparison's latency and nodes are of
    ttft_ms: Change
    kv_cache_bytes: Change
    tokens_compared: int  # 0 where the two started from different prompts
    first_difference: TokenDifference | None
    before_text: str = ""  # all that each generated; empty without a tokenizer
    after_text: str = ""


@dataclass(frozen=True)
class Comparison:
    """The differences between a baseline's profile and a candidate's."""

    latency_ms: Change
    peak_bytes: Change
    nodes: tuple[NodeChange, ...]  # real changes first, the largest of them first
    mismatches: tuple[str, ...]  # in hardware, backend, shapes, or how the memory was obtained
    interleaved: bool
    size_bytes: Change | None = None
    interface: tuple[str, ...] = ()
    outputs: tuple[OutputError, ...] = ()  # only where both models ran
    generated_inputs: bool = False
    notes: tuple[str, ...] = ()
    more_on_the_cpu: bool = False  # whether fallbacks hold more memory, which the peak does not count
    only_memory_mismatched: bool = False  # whether the latencies can be compared despite the mismatches
    simulated: bool = False  # whether a simulator ran, whose times predict nothing
    omits_device_memory: bool = False  # whether the peaks lack what a provider's device holds
    accuracy: tuple[Accuracy, ...] = ()  # one for each requirement, over all samples
    findings: tuple[Finding, ...] = ()  # why a quantized candidate is slower than it could be
    generation: GenerationChange | None = None
    tolerance: float | None = None  # that the outputs were compared with
    blank_outputs: tuple[str, ...] = ()  # those of the baseline that are all NaN or empty on every sample
