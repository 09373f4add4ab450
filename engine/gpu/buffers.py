"""Creates buffers, and counts them."""

import weakref
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import wgpu

from onnxscope.engine.graph.values import Array
from onnxscope.engine.limits import MEMORY
from onnxscope.engine.records.profile import MemoryKind

_USAGE = wgpu.BufferUsage
# Each write is copied into a staging area that is freed only after a submit.
_MAX_UNSUBMITTED_BYTES = 64 * 2**20


@dataclass(eq=False)
class Buffer:
    """One buffer on the device, which is freed with this object."""

    number: int
    handle: Any
    size: int
    kind: MemoryKind
    source: Array | None = None  # keeps a weight's memory, whose address identifies it, from being reused


class Buffers:
    """Creates and writes a device's buffers, and counts the bytes that are alive."""

    def __init__(self, device: Any, created: Counter[str], shares_host_memory: bool) -> None:
        self._device = device
        self._created = created
        self._unsubmitted = 0
        self.live_bytes = 0
        # Such a driver accepts any allocation, and the process or the system fails when it is used.
        self._shares_host_memory = shares_host_memory

    def storage(self, size: int, kind: MemoryKind) -> Buffer:
        return self._create(size, kind, _USAGE.STORAGE | _USAGE.COPY_SRC | _USAGE.COPY_DST)

    def uniform(self, size: int) -> Buffer:
        return self._create(size, "uniform", _USAGE.UNIFORM | _USAGE.COPY_DST)

    def upload(self, size: int) -> Buffer:
        return self._create(size, "staging", _USAGE.MAP_WRITE | _USAGE.COPY_SRC)

    def readback(self, size: int) -> Buffer:
        return self._create(size, "staging", _USAGE.MAP_READ | _USAGE.COPY_DST)

    def query_results(self, size: int) -> Buffer:
        return self._create(size, "staging", _USAGE.QUERY_RESOLVE | _USAGE.COPY_SRC)

    def write(self, buffer: Buffer, data: Array | bytes, offset: int = 0) -> None:
        self._device.queue.write_buffer(buffer.handle, offset, data)

    def fill(self, buffer: Buffer, data: Array) -> None:
        """Writes bytes of any length, and submits now and then so that wgpu frees its copies of them."""
        if data.size % 4:
            self.write(buffer, np.pad(data, (0, -data.size % 4)))
        elif data.size:
            self.write(buffer, data)
        self._unsubmitted += data.size
        if self._unsubmitted > _MAX_UNSUBMITTED_BYTES:
            self._device.queue.submit([])
            self._unsubmitted = 0

    def _create(self, size: int, kind: MemoryKind, usage: int) -> Buffer:
        if self._shares_host_memory:
            MEMORY.check(self.live_bytes + size, "With these inputs, the adapter's buffers need at least")
        buffer = Buffer(self._created["buffer"], self._device.create_buffer(size=size, usage=usage), size, kind)
        self._created["buffer"] += 1
        self.live_bytes += size
        weakref.finalize(buffer, self._forget, size)
        return buffer

    def _forget(self, size: int) -> None:
        self.live_bytes -= size
