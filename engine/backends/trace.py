"""What one run did. Sessions fill it in when asked to; `profile` turns traces into figures."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakSet

from onnxscope.engine.gpu.buffers import Buffer
from onnxscope.engine.gpu.shaders import Shader
from onnxscope.engine.gpu.stopwatch import Stopwatch
from onnxscope.engine.ops.cost import bytes_of, flops_of
from onnxscope.engine.ops.interpreter import implementation_of
from onnxscope.engine.ops.node_errors import describe_values
from onnxscope.engine.ops.program import Call, Program, Value, tensors_in
from onnxscope.engine.records.profile import (
    AllocationRecord,
    DescriptorUsage,
    FallbackCause,
    Growth,
    KernelRecord,
    MemoryUsage,
    TransferRecord,
    live_bytes,
)


@dataclass
class Trace:
    """The record of one run. Unless it is `detailed`, only the latency and the GPU's span are taken, undisturbed."""

    detailed: bool = False
    latency_ms: float = 0.0
    watch: Stopwatch = field(default_factory=Stopwatch)

    # Every backend fills these in a detailed trace.
    kernels: list[KernelRecord] = field(default_factory=list)
    allocations: list[AllocationRecord] = field(default_factory=list)
    memory: MemoryUsage = field(default_factory=lambda: MemoryUsage(0, 0, 0, 0, 0, 0))

    # Only a backend that drives a device itself knows the rest.
    gpu_span_ms: float | None = None
    gpu_passes: list[tuple[float, float, int | None]] = field(default_factory=list)  # start, end, kernel
    has_bad_timestamps: bool = False  # and so lacks the GPU's times
    submits: int = 0
    transfers: list[TransferRecord] = field(default_factory=list)
    created: Counter[str] = field(default_factory=Counter)  # the device objects that this run made, by kind
    growths: list[Growth] = field(default_factory=list)
    descriptors: DescriptorUsage | None = None
    shaders: dict[int, Shader] = field(default_factory=dict)  # by pipeline
    buffers: WeakSet[Buffer] = field(default_factory=WeakSet)  # without those of plans that were dropped
    bind_groups: dict[object, int] = field(default_factory=dict)  # numbered in order of first use
    activation_buffers: dict[int, tuple[int, int]] = field(default_factory=dict)  # by Buffer.number: index, size

    @property
    def peak_live_bytes(self) -> int:
        """The largest sum of activations that are alive at once."""
        return max(live_bytes(tuple(self.allocations), len(self.kernels)), default=0)

    def count_host_memory(self, weight_bytes: int) -> None:
        """Sets `memory` from the allocations, for a backend whose tensors each have memory of their own."""
        live = self.peak_live_bytes
        self.memory = MemoryUsage(weight_bytes + live, weight_bytes, live, live, staging_bytes=0, uniform_bytes=0)

    def add_temporaries(self, sizes: Sequence[int]) -> None:
        """Enters the bytes that each kernel was measured to hold beyond the live tensors, and raises the peak."""
        self.kernels = [replace(kernel, temporary_bytes=size) for kernel, size in zip(self.kernels, sizes, strict=True)]
        live = live_bytes(tuple(self.allocations), len(self.kernels))
        highest = max((tensors + size for tensors, size in zip(live, sizes, strict=True)), default=0)
        self.memory = replace(
            self.memory,
            peak_bytes=self.memory.weight_bytes + highest,
            temporary_bytes=highest - self.memory.activation_bytes,
            method="measured",
        )


def weight_bytes_of(program: Program) -> int:
    """The size of the weights, with those of subgraphs. One that several graphs read counts once."""
    bodies = (body for call in program.all_calls() for body in call.bodies)
    weights = {(w.ctypes.data, w.nbytes) for each in (program, *bodies) for w in each.constants.values()}
    return sum(size for _, size in weights)


def describe_signature(operands: Sequence[Any], results: Sequence[Any]) -> str:
    return f"{describe_values(operands)} → {describe_values(results)}"


def cpu_kernel(
    call: Call,
    operands: Sequence[Value],
    results: Sequence[Value],
    time_ms: float,
    reason: str | None = None,
    cause: FallbackCause | None = None,
) -> KernelRecord:
    flops = flops_of(call, operands, results)
    return KernelRecord(
        name=call.name,
        op=call.op,
        kind=call.operator.kind,
        nodes=call.origins,
        device="cpu",
        clock="host",
        time_ms=time_ms,
        flops=flops,
        bytes=bytes_of(call, list(tensors_in(list(operands))), list(tensors_in(list(results))), flops),
        variant=implementation_of(call) or "",
        shapes=describe_signature(operands, results),
        fallback_reason=reason,
        fallback_cause=cause,
    )
