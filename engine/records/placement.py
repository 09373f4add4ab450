"""Execution providers, and which nodes each of them runs."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

CPU = "cpu"  # the short name of the provider that takes what the others leave


class ProviderDevice(StrEnum):
    """What a provider computes on, which tells what its times are worth."""

    HOST = "host"
    ACCELERATOR = "accelerator"
    SOFTWARE = "software"  # a GPU driver that runs on the processor
    SIMULATOR = "simulator"


@dataclass(frozen=True)
class ProviderInfo:
    """An installed execution provider."""

    name: str
    is_plug_in: bool
    device: ProviderDevice | None  # None where it cannot be used
    problem: str = ""  # why it cannot


class RefusalCause(StrEnum):
    """The kind of reason for which a provider leaves a node to the CPU."""

    NO_KERNEL = "no_kernel"
    OPSET = "opset"
    TYPE = "type"
    DYNAMIC_SHAPE = "dynamic_shape"
    FORCED = "forced"  # by an option, or by the runtime's own judgement
    REJECTED = "rejected"  # for another reason, which the provider gave
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Refusal:
    """Nodes of one operator that a provider leaves to the CPU for one reason."""

    op: str
    cause: RefusalCause
    reason: str
    nodes: tuple[str, ...]  # at the step


@dataclass(frozen=True)
class Copy:
    """A tensor that is copied between the CPU and the provider's device in each run."""

    tensor: str
    direction: Literal["upload", "readback"]
    bytes: int | None = None  # at the current inputs; None where only a run can tell


@dataclass(frozen=True)
class Partition:
    """Nodes that one provider runs before another takes over."""

    provider: str  # its short name
    nodes: tuple[str, ...]  # the original ones
    step_nodes: tuple[str, ...]
    # Whether it holds only shape arithmetic and the steering of control flow, which belong on the CPU.
    is_shape_arithmetic: bool = False
    # These are set only on the CPU's partitions, where another provider was chosen.
    refusals: tuple[Refusal, ...] = ()
    copies: tuple[Copy, ...] = ()

    @property
    def is_island(self) -> bool:
        """Whether it is work that the chosen provider left to the CPU."""
        return bool(self.refusals)


# The partitions of a model, in running order. Nodes that the runtime folds or drops are in none.
Partitions = tuple[Partition, ...]
