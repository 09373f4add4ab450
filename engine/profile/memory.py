"""Lays host tensors out for the memory map."""

import bisect
from collections.abc import Sequence
from dataclasses import replace

from onnxscope.engine.records.profile import AllocationRecord


def with_offsets(allocations: Sequence[AllocationRecord]) -> tuple[AllocationRecord, ...]:
    """Gives each tensor on the host the lowest offset that is free, since its real address says nothing."""
    if any(each.buffer is not None for each in allocations):
        return tuple(allocations)
    alive: list[AllocationRecord] = []
    placed = []
    for allocation in sorted(allocations, key=lambda each: each.first_kernel):
        alive = [other for other in alive if other.last_kernel >= allocation.first_kernel]
        offset = 0
        for other in alive:
            if other.offset >= offset + allocation.bytes:
                break
            offset = other.offset + other.bytes
        placed.append(replace(allocation, offset=offset))
        bisect.insort(alive, placed[-1], key=lambda each: (each.offset, each.bytes))
    return tuple(placed)
