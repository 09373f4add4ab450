"""Measurements: one flat record per dispatch, transfer and allocation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import accumulate
from typing import Literal

from onnxscope.engine.records.backends import AdapterInfo, RunOptions, RuntimeName
from onnxscope.engine.records.inputs import InputInfo
from onnxscope.engine.records.operators import Kind
from onnxscope.engine.records.placement import Partitions

Direction = Literal["upload", "readback"]
MemoryKind = Literal["weight", "activation", "staging", "uniform"]
# Summed from the sizes of buffers or tensors; measured during a run, and so with temporaries; or the growth of a
# process that does nothing but load and run the model.
MemoryMethod = Literal["counted", "measured", "process"]
# The device's timestamps; the host's time for work that it did or waited for; the host's time to hand a kernel to a
# device, without its work; or the time that a simulator took.
Clock = Literal["gpu", "host", "launch", "simulated"]
Phase = Literal["load", "plan", "compile", "upload", "encode", "wait", "readback", "compute", "host", "dispatch"]
# The first run; an undisturbed later one; and one with each kernel timed.
RunKind = Literal["cold", "steady", "instrumented"]
# The variants of ONNX Runtime's kernels that belong to no node.
INSERTED = "inserted by ONNX Runtime"
UNMATCHED = "unmatched"
FindingKind = Literal[
    "fallback",
    "pass",
    "layout",
    "casts",
    "unfused",
    "slower than float",
    "tiny kernels",
    "under the roof",
    "hot spot",
    "host",
    "default limits",
    "memory",
    "placement",
]


class FallbackCause(StrEnum):
    """The kind of reason for which a node runs on the CPU instead of the GPU."""

    NO_KERNEL = "no_kernel"
    UNSUPPORTED_ARGUMENT = "unsupported_argument"  # an attribute, an input or an output that its kernel lacks
    UNSUPPORTED_TYPE = "unsupported_type"
    MISSING_FEATURE = "missing_feature"  # of the adapter
    BINDING_SIZE = "binding_size"  # a tensor is larger than the device can bind
    DEVICE_LIMIT = "device_limit"  # any other limit
    DATA_DEPENDENT_SHAPE = "data_dependent_shape"
    PRECISION = "precision"  # the GPU's result would be inexact
    CONTROL_FLOW = "control_flow"
    RANDOM = "random"


class FindingAction(StrEnum):
    """What a finding offers to do."""

    APPLY = "apply"  # its remedy, and measure
    REWRITE = "rewrite"  # apply its remedy, and find the placement again
    TUNE = "tune"
    SWEEP = "sweep"
    SELECT = "select"  # its nodes
    TIMELINE = "timeline"  # open it
    BUFFERS = "buffers"


@dataclass(frozen=True)
class KernelRecord:
    """One timed dispatch on the GPU, or call on the CPU."""

    name: str  # the node at the profiled step; a node may take several dispatches
    op: str
    nodes: tuple[str, ...]  # the original nodes
    device: Literal["gpu", "cpu"]
    clock: Clock
    time_ms: float
    flops: int
    bytes: int
    variant: str
    shapes: str
    fallback_reason: str | None = None
    bindings: int = 0
    bind_group: int | None = None
    pipeline: int | None = None
    p10_ms: float = 0.0
    p90_ms: float = 0.0
    number: int = 0  # its place in the run
    scope: str = ""
    needs: tuple[str, ...] = ()  # what it asks beyond WebGPU's default limits and features
    kind: Kind = Kind.OTHER
    fallback_cause: FallbackCause | None = None  # for logic; `fallback_reason` is for people
    temporary_bytes: int = 0  # held during it beyond the tensors that are alive, where memory is measured
    flops_partial: bool = False  # whether `flops` leaves out work that could not be counted
    # On another runtime, the step's nodes whose estimates make `flops`. None stands for all that came from `nodes`.
    counted_nodes: tuple[str, ...] | None = None
    weight_bytes: int = 0  # of the weights that it is the first to read, as the model stores them
    workgroups: int = 0  # in its dispatch's grid; 0 where it did not run on wgpu
    # What another runtime's allocators had handed out for this run when it ended, where they count that.
    allocated_bytes: int | None = None

    @property
    def is_timed(self) -> bool:
        """Whether its time is that of its work on a real device."""
        return self.clock in ("gpu", "host")

    @property
    def gflops(self) -> float:
        return self.flops / self.time_ms / 1e6 if self.time_ms > 0 and self.is_timed else 0.0

    @property
    def gbps(self) -> float:
        return self.bytes / self.time_ms / 1e6 if self.time_ms > 0 and self.is_timed else 0.0


@dataclass(frozen=True)
class Event:
    """A span on the timeline. Within one run and track, events follow one another and do not overlap."""

    run: RunKind
    track: Literal["host", "gpu"]
    phase: Phase
    start_ms: float
    duration_ms: float
    kernel: int | None = None

    @property
    def title(self) -> str:
        """The name of an event that belongs to no single kernel."""
        if self.track == "host":
            return self.phase
        return "first dispatches, with the driver's compilation" if self.phase == "compile" else "dispatches"


@dataclass(frozen=True)
class TransferRecord:
    """A copy between the host and the device."""

    direction: Direction
    tensors: tuple[str, ...]
    bytes: int
    before_kernel: int
    time_ms: float = 0.0  # on the host


@dataclass(frozen=True)
class AllocationRecord:
    """An activation, alive from its first to its last kernel inclusive."""

    tensor: str
    bytes: int
    first_kernel: int
    last_kernel: int
    buffer: int | None = None  # None on the host
    offset: int = 0


@dataclass(frozen=True)
class Latency:
    """The distribution of a model's run times, in milliseconds."""

    median: float
    p10: float
    p90: float
    samples: tuple[float, ...]
    noise: float | None = None  # half the width of the median's 95% interval, as a share of it
    stable: bool = False


@dataclass(frozen=True)
class MemoryUsage:
    """The memory that a run holds, by kind."""

    peak_bytes: int
    weight_bytes: int
    activation_bytes: int
    activation_lower_bound_bytes: int  # the largest sum of tensors that are alive at once
    staging_bytes: int
    uniform_bytes: int
    activation_buffers: tuple[int, ...] = ()  # their sizes
    temporary_bytes: int = 0  # what temporaries add to the peak
    method: MemoryMethod = "counted"
    # The rest are set where the method is "process".
    loaded_bytes: int = 0  # before the first run
    load_peak_bytes: int = 0  # which passes, and is no part of `peak_bytes`
    omits_device: bool = False  # whether the memory of a real device is missing from these figures


@dataclass(frozen=True)
class Growth:
    """One enlargement of the storage for kernel parameters or timestamp queries."""

    storage: Literal["parameters", "queries"]
    capacity_before: int
    capacity_after: int


@dataclass(frozen=True)
class DescriptorUsage:
    """The WebGPU objects that a run uses and creates."""

    bind_groups: int
    bindings: int
    pipelines: int
    created_per_run: int  # buffers, bind groups and pipelines that a repeat run makes
    storage_binding_limit: int
    growths: tuple[Growth, ...]
    layouts: int = 0
    buffers: int = 0
    submits: int = 0
    created_by_first_run: Mapping[str, int] = field(default_factory=dict)  # the rest were there from earlier work
    parameter_bytes: int = 0
    parameter_capacity_bytes: int = 0


@dataclass(frozen=True)
class DevicePeaks:
    """A device's peak compute and bandwidth, which make its roofline. Micro-benchmarks measure them in float32."""

    gflops: float
    gbps: float
    dispatch_ms: float  # the time of a kernel that does nothing

    def least_ms(self, kernel: KernelRecord) -> float:
        """The shortest time that the roofline allows for this kernel."""
        return max(kernel.flops / self.gflops / 1e6, kernel.bytes / self.gbps / 1e6, self.dispatch_ms)


@dataclass(frozen=True)
class Finding:
    """Something in a profile that is worth acting on, with advice."""

    kind: FindingKind
    title: str
    cost_ms: float | None  # the measured time affected; None where the cost is not time
    advice: str
    nodes: tuple[str, ...] = ()
    remedy: str | None = None  # a pass that was tried, and rewrites some of these nodes
    action: FindingAction | None = None  # None in a capture that recorded none
    remedy_options: Mapping[str, str | tuple[str, ...]] = field(default_factory=dict)
    partitions_after: int | None = None  # once the remedy is applied, where it is one for placement


@dataclass(frozen=True)
class PlacementReport:
    """Where a runtime puts a step's nodes, and the verified rewrites that would leave less to the CPU."""

    runtime: str  # with its settings, in words
    partitions: Partitions
    findings: tuple[Finding, ...] = ()


@dataclass(frozen=True)
class SweepPoint:
    """The measurements at one size of a sweep."""

    size: int
    latency_ms: Latency | None
    memory: MemoryUsage | None
    problem: str = ""  # why it did not run


@dataclass(frozen=True)
class Sweep:
    """Latency and memory over the sizes of one dynamic dimension."""

    dimension: str
    device: str
    points: tuple[SweepPoint, ...]


@dataclass(frozen=True)
class Profile:
    """All that was measured of one step on one backend."""

    backend: RuntimeName
    adapter: AdapterInfo | None
    model_sha256: str
    inputs: tuple[InputInfo, ...]
    passes: tuple[str, ...]
    versions: Mapping[str, str]
    first_run_ms: float  # planning and compilation included
    latency_ms: Latency
    gpu_span_ms: float | None
    kernels: tuple[KernelRecord, ...]
    transfers: tuple[TransferRecord, ...]
    allocations: tuple[AllocationRecord, ...]
    memory: MemoryUsage
    descriptors: DescriptorUsage | None
    notes: tuple[str, ...]
    shaders: Mapping[int, str] = field(default_factory=dict)  # WGSL, by pipeline
    machine: str = ""  # empty where it is unknown
    taken_at: str = ""
    latency_parts_ms: Mapping[str, float] = field(default_factory=dict)  # of the median run; they add up to it
    events: tuple[Event, ...] = ()
    ceilings: DevicePeaks | None = None
    findings: tuple[Finding, ...] = ()
    runtime: str = ""  # ONNX Runtime's settings, in words
    runtime_options: RunOptions | None = None
    placement: Partitions = ()  # on a runtime with execution providers
    latency_clock: Clock = "host"
    load_ms: float | None = None  # what making the session took, on a runtime that times that itself

    @property
    def ran_on_wgpu(self) -> bool:
        """Whether its shaders and GPU buffers are known. A browser has an adapter too, and shows neither."""
        return self.adapter is not None and self.has_own_kernels

    @property
    def placement_report(self) -> PlacementReport | None:
        if not self.placement:
            return None
        findings = tuple(each for each in self.findings if each.kind == "placement")
        return PlacementReport(self.runtime, self.placement, findings)

    @property
    def has_own_kernels(self) -> bool:
        """Whether onnxscope's kernels ran, and not another runtime's."""
        return not self.runtime


def has_kernel_times(kernels: Sequence[KernelRecord]) -> bool:
    """Whether the times of a run's kernels can be weighed against each other. The runtime's own copies aside."""
    return all(kernel.is_timed or kernel.variant == INSERTED for kernel in kernels)


def live_bytes(allocations: tuple[AllocationRecord, ...], kernels: int) -> list[int]:
    """The bytes of activations that are alive during each kernel."""
    changes = [0] * (kernels + 1)
    for allocation in allocations:
        changes[allocation.first_kernel] += allocation.bytes
        changes[allocation.last_kernel + 1] -= allocation.bytes
    return list(accumulate(changes[:kernels]))
