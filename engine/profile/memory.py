"""Turns a trace's tensors and buffers into figures of memory."""

import bisect
from collections.abc import Sequence
from dataclasses import replace

from onnxscope.engine.backends.trace import Trace
from onnxscope.engine.records.profile import AllocationRecord, MemoryUsage, live_bytes


def stacked(allocations: Sequence[AllocationRecord]) -> tuple[AllocationRecord, ...]:
    """NumPy's addresses say nothing, so for the map each tensor gets the lowest offset that is free."""
    alive: list[AllocationRecord] = []
    placed = []
    for each in sorted(allocations, key=lambda each: each.first_kernel):
        alive, offset = [other for other in alive if other.last_kernel >= each.first_kernel], 0
        for other in alive:
            if other.offset >= offset + each.bytes:
                break
            offset = other.offset + other.bytes
        placed.append(replace(each, offset=offset))
        bisect.insort(alive, placed[-1], key=lambda each: (each.offset, each.bytes))
    return tuple(placed)


def memory_of(trace: Trace, on_device: bool) -> MemoryUsage:
    lower_bound = max(live_bytes(tuple(trace.allocations), len(trace.kernels)), default=0)
    if not on_device:
        return MemoryUsage(
            trace.host_weight_bytes + lower_bound, trace.host_weight_bytes, lower_bound, lower_bound, 0, 0
        )
    weights, activations, staging, uniforms = (
        sum(buffer.size for buffer in trace.buffers if buffer.kind == kind)
        for kind in ("weight", "activation", "staging", "uniform")
    )
    sizes = tuple(size for _, size in trace.activation_buffers.values())
    return MemoryUsage(
        weights + activations + staging + uniforms, weights, activations, lower_bound, staging, uniforms, sizes
    )
