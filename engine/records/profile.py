"""Measurements: one flat record per dispatch, transfer and allocation."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Literal

from onnxscope.engine.records.backends import AdapterInfo, describe_device
from onnxscope.engine.records.inputs import InputInfo
from onnxscope.engine.records.text import counted, format_bytes

Direction = Literal["upload", "readback"]
MemoryKind = Literal["weight", "activation", "staging", "uniform"]


@dataclass(frozen=True)
class KernelRecord:
    name: str  # the node at the profiled step; a node may take several dispatches
    op: str
    nodes: tuple[str, ...]  # the original nodes
    device: Literal["gpu", "cpu"]
    clock: Literal["gpu", "host"]
    time_ms: float
    flops: int
    bytes: int
    variant: str
    shapes: str
    fallback_reason: str | None = None
    bindings: int = 0
    bind_group: int | None = None
    pipeline: int | None = None


@dataclass(frozen=True)
class TransferRecord:
    direction: Direction
    tensors: tuple[str, ...]
    bytes: int
    before_kernel: int


@dataclass(frozen=True)
class AllocationRecord:
    """An activation, alive from its first to its last kernel inclusive."""

    tensor: str
    bytes: int
    first_kernel: int
    last_kernel: int


@dataclass(frozen=True)
class Latency:
    median: float
    p10: float
    p90: float
    samples: tuple[float, ...]


@dataclass(frozen=True)
class MemoryUsage:
    peak_bytes: int
    weight_bytes: int
    activation_bytes: int
    activation_lower_bound_bytes: int  # the largest sum of tensors that are alive at once
    staging_bytes: int
    uniform_bytes: int

    def describe(self) -> str:
        needed = format_bytes(self.activation_lower_bound_bytes)
        text = f"weights {format_bytes(self.weight_bytes)}, activations {format_bytes(self.activation_bytes)}"
        if not self.staging_bytes:
            return text
        other = f"staging {format_bytes(self.staging_bytes)}, uniforms {format_bytes(self.uniform_bytes)}"
        return f"{text} (at most {needed} alive at once), {other}"


@dataclass(frozen=True)
class Growth:
    storage: Literal["parameters", "queries"]
    capacity_before: int
    capacity_after: int


@dataclass(frozen=True)
class DescriptorUsage:
    bind_groups: int
    bindings: int
    pipelines: int
    created_per_run: int  # buffers, bind groups and pipelines that a repeat run makes
    storage_binding_limit: int
    growths: tuple[Growth, ...]

    def describe(self) -> str:
        groups = f"{counted(self.bind_groups, 'bind group')} with {counted(self.bindings, 'binding')}"
        return (
            f"{groups}, {counted(self.pipelines, 'pipeline')}; a repeat run creates {self.created_per_run or 'nothing'}"
        )


@dataclass(frozen=True)
class Profile:
    backend: Literal["wgpu", "numpy"]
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

    def describe_device(self) -> str:
        return describe_device(self.adapter)


def live_bytes(allocations: tuple[AllocationRecord, ...], kernels: int) -> list[int]:
    """The bytes of activations that are alive during each kernel."""
    changes = [0] * (kernels + 1)
    for allocation in allocations:
        changes[allocation.first_kernel] += allocation.bytes
        changes[allocation.last_kernel + 1] -= allocation.bytes
    return list(accumulate(changes[:kernels]))
