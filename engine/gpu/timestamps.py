"""GPU timestamps around compute passes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxscope.engine.gpu.buffers import Buffer, Buffers
from onnxscope.engine.gpu.tensors import ceil_div
from onnxscope.engine.records.profile import Growth

# A query set holds 4,096 entries, and a pass takes two.
_PASSES_PER_SET = 2048
_BYTES_PER_PASS = 16


@dataclass(frozen=True)
class _QuerySet:
    """A set of timestamp queries, with the buffers through which they are read."""

    handle: Any
    resolved: Buffer
    readable: Buffer


class Timestamps:
    """Hands out a pair of queries for each timed compute pass, and reads their times."""

    def __init__(self, device: Any, buffers: Buffers, growths: list[Growth]) -> None:
        self._device = device
        self._buffers = buffers
        self._growths = growths
        self._sets: list[_QuerySet] = []
        self._used = 0
        self.nanoseconds_per_tick = _period(device)

    def restart(self) -> None:
        self._used = 0

    def next_pass(self) -> tuple[int, dict[str, Any]]:
        """The number of the next timed pass, and its `timestamp_writes`."""
        number = self._used
        index, position = divmod(number, _PASSES_PER_SET)
        if index == len(self._sets):
            self._grow()
        self._used += 1
        return number, {
            "query_set": self._sets[index].handle,
            "beginning_of_pass_write_index": 2 * position,
            "end_of_pass_write_index": 2 * position + 1,
        }

    def collect(self) -> list[tuple[float, float]]:
        """When each pass since `restart` began and ended, in milliseconds from the first one's beginning."""
        ticks: list[int] = []
        for index in range(ceil_div(self._used, _PASSES_PER_SET)):
            queries = self._sets[index]
            passes = min(self._used - index * _PASSES_PER_SET, _PASSES_PER_SET)
            size = passes * _BYTES_PER_PASS
            encoder = self._device.create_command_encoder()
            encoder.resolve_query_set(queries.handle, 0, 2 * passes, queries.resolved.handle, 0)
            encoder.copy_buffer_to_buffer(queries.resolved.handle, 0, queries.readable.handle, 0, size)
            self._device.queue.submit([encoder.finish()])
            ticks += self._buffers.read(queries.readable)[:size].view(np.uint64).tolist()
        times = [(tick - ticks[0]) * self.nanoseconds_per_tick / 1e6 for tick in ticks]
        return list(zip(times[::2], times[1::2], strict=True))

    def _grow(self) -> None:
        size = _PASSES_PER_SET * _BYTES_PER_PASS
        capacity = 2 * _PASSES_PER_SET * len(self._sets)
        handle = self._device.create_query_set(type="timestamp", count=2 * _PASSES_PER_SET)
        self._sets.append(_QuerySet(handle, self._buffers.query_results(size), self._buffers.readback(size)))
        self._growths.append(Growth("queries", capacity, capacity + 2 * _PASSES_PER_SET))


def _period(device: Any) -> float:
    """The nanoseconds in one tick, which differ between GPUs. wgpu-py has no wrapper for this call."""
    from wgpu.backends.wgpu_native._ffi import lib

    return float(lib.wgpuQueueGetTimestampPeriod(device.queue._internal))
