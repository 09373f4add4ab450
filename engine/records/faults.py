"""The nodes that a runtime gets wrong, each with its cause and the evidence for it."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

# What a backend is held against: NumPy, ONNX Runtime's CPU provider without its graph optimizations, or the same
# backend at another optimization level.
Reference = Literal["numpy", "cpu", "level-none", "level-basic", "level-extended", "level-all"]


class Cause(StrEnum):
    """Why some nodes give another result than the reference."""

    KERNEL = "kernel"  # the node is wrong on the reference's inputs, and nothing below explains it
    FUSION = "fusion"  # the nodes are right as soon as the tensors between them are outputs
    OVERFLOW = "overflow"  # a value is beyond the range of float16
    SATURATION = "saturation"  # sums of 8-bit products are clipped to 16 bits
    ERROR = "error"  # the runtime refuses the nodes, or raises an error on them
    CRASH = "crash"  # the runtime's process dies or hangs
    ROUNDING = "rounding"  # the nodes amplify rounding, on the reference too, so the runtime is not to blame
    UNKNOWN = "unknown"  # time ran out


@dataclass(frozen=True)
class Enclosure:
    """A subgraph that a node lies in."""

    node: str  # the If, Loop or Scan
    op: str
    subgraph: str  # the attribute's name, such as then_branch
    iteration: int | None = None  # from 0; None in an If


@dataclass(frozen=True)
class Fault:
    """The fewest nodes that are wrong on a runtime, when they are given the reference's values."""

    node: str  # the one of them that is most likely to blame
    op: str
    nodes: tuple[str, ...]  # all of them, in running order
    cause: Cause
    tensor: str  # their worst result; empty if they gave none
    error: float
    tolerance: float
    problem: str = ""  # a mismatch that no number describes, or the runtime's own message
    inside: tuple[Enclosure, ...] = ()  # outermost first
    # The error in the experiment that showed the cause: with the inner tensors as outputs (fusion), with smaller inputs
    # (overflow), with weights of 7 bits (saturation), or of the reference itself on rounded inputs (rounding).
    control_error: float | None = None
    magnitude: float | None = None  # of the largest value in float32, for an overflow

    @property
    def is_runtime_fault(self) -> bool:
        return self.cause is not Cause.ROUNDING
