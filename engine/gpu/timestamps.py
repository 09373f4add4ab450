"""GPU timestamps around compute passes."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from onnxscope.engine.gpu.buffers import Buffer, Buffers
from onnxscope.engine.gpu.queue import Queue
from onnxscope.engine.gpu.tensors import ceil_div
from onnxscope.engine.records.profile import Growth

# A query set holds 4,096 entries, and a pass takes two.
_PASSES_PER_SET = 2048
_BYTES_PER_PASS = 16
# Passes that run side by side count the same time twice. This share of the total is tolerated.
_MAX_OVERLAP = 0.05
_MAX_OVER_HOST = 1.1


@dataclass(frozen=True)
class _QuerySet:
    """A set of timestamp queries, with the buffers through which they are read."""

    handle: Any
    resolved: Buffer
    readable: Buffer


class Timestamps:
    """Hands out a pair of queries for each timed compute pass, and reads their times."""

    def __init__(self, device: Any, queue: Queue, buffers: Buffers, growths: list[Growth]) -> None:
        self._device = device
        self._queue = queue
        self._buffers = buffers
        self._growths = growths
        self._sets: list[_QuerySet] = []
        self._used = 0
        self.nanoseconds_per_tick = queue.driver.nanoseconds_per_tick

    def restart(self) -> None:
        self._used = 0

    def next_pass(self) -> tuple[int, tuple[Any, int]]:
        """The number of the next timed pass, and its query set with the first of its two queries."""
        number = self._used
        index, position = divmod(number, _PASSES_PER_SET)
        if index == len(self._sets):
            self._grow()
        self._used += 1
        return number, (self._sets[index].handle, 2 * position)

    def collect(self) -> list[tuple[float, float]]:
        """When each pass since `restart` began and ended, in milliseconds from the first one's beginning."""
        ticks: list[int] = []
        for index in range(ceil_div(self._used, _PASSES_PER_SET)):
            queries = self._sets[index]
            passes = min(self._used - index * _PASSES_PER_SET, _PASSES_PER_SET)
            size = passes * _BYTES_PER_PASS
            encoder = self._queue.driver.encoder()
            encoder.resolve(queries.handle, 2 * passes, queries.resolved.handle)
            encoder.copy(queries.resolved.handle, 0, queries.readable.handle, 0, size)
            self._queue.submit(encoder)
            ticks += self._queue.read(queries.readable)[:size].view(np.uint64).tolist()
        times = [(tick - ticks[0]) * self.nanoseconds_per_tick / 1e6 for tick in ticks]
        return list(zip(times[::2], times[1::2], strict=True))

    def _grow(self) -> None:
        size = _PASSES_PER_SET * _BYTES_PER_PASS
        capacity = 2 * _PASSES_PER_SET * len(self._sets)
        handle = self._device.create_query_set(type="timestamp", count=2 * _PASSES_PER_SET)
        self._sets.append(_QuerySet(handle, self._buffers.query_results(size), self._buffers.readback(size)))
        self._growths.append(Growth("queries", capacity, capacity + 2 * _PASSES_PER_SET))


def find_fault(passes: Sequence[tuple[float, float]], host_ms: float) -> str | None:
    """What is wrong with the times of passes that the host saw finish within `host_ms`, if anything is."""
    if any(end < begin for begin, end in passes):
        return "ran backwards"
    if any(end == begin for begin, end in passes):
        return "gave a time of zero"
    total = sum(end - begin for begin, end in passes)
    overlap = sum(max(end - next_begin, 0) for (_, end), (next_begin, _) in pairwise(passes))
    if overlap > _MAX_OVERLAP * total:
        return "overlapped"
    if passes and passes[-1][1] - passes[0][0] > _MAX_OVER_HOST * host_ms:
        return "ran faster than the host's clock"
    return None
