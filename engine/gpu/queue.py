"""Submits work, waits for it with a deadline, and proves that it finished."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from onnxscope.engine.gpu.buffers import Buffer, Buffers
from onnxscope.engine.graph.values import Array
from onnxscope.engine.limits import GPU_WAIT
from onnxscope.engine.records.errors import DeviceError

if TYPE_CHECKING:
    from onnxscope.engine.gpu.native import Command, Encoder, Mapping

# A watchdog can end a pass without any error. So a pass ends with this dispatch, and the host checks the count.
_RECEIPT_SHADER = """
@group(0) @binding(0) var<storage, read_write> finished: u32;
@compute @workgroup_size(1) fn main() { finished += 1u; }
"""
_RECEIPT_BYTES = 4
# The deadline allows this many times the estimated time of the work, on top of the limit.
_ESTIMATE_MARGIN = 10
# A software adapter is slower than the slowest GPU, compiles while it runs, and shares its cores.
_SOFTWARE_SLOWNESS = 30
# A short wait never sleeps. A longer one sleeps for this share of the time so far, which bounds what it adds.
_SPIN_SECONDS = 0.1
_SLEEP_SHARE = 0.002
_REMEDY = "Try smaller inputs, another adapter, or --backend numpy."


class LostWorkError(DeviceError):
    """The device did not finish what was submitted, and cannot be trusted any more."""


class Queue:
    """A device's queue. Work is recorded in an encoder, started with `submit`, and ended with `finish`."""

    def __init__(self, device: Any, buffers: Buffers, *, on_cpu: bool) -> None:
        from onnxscope.engine.gpu.native import Driver

        self.driver = Driver(device)
        self.on_cpu = on_cpu  # whether the driver computes on the cores that a busy wait would take from it
        self._counter = buffers.storage(_RECEIPT_BYTES, "staging")
        self._receipt = buffers.readback(_RECEIPT_BYTES)
        stage = {"module": device.create_shader_module(code=_RECEIPT_SHADER), "entry_point": "main"}
        self._pipeline = device.create_compute_pipeline(layout="auto", compute=stage)
        self._bind_group = device.create_bind_group(
            layout=self._pipeline.get_bind_group_layout(0),
            entries=[{"binding": 0, "resource": {"buffer": self._counter.handle}}],
        )
        self.receipt_command = self.driver.command(self._pipeline, self._bind_group, 1, 1)
        self._receipts_due = 0
        self._estimated_seconds = 0.0  # of the work since the last wait

    def compute_with_receipt(self, encoder: "Encoder", commands: Sequence["Command"], queries: Any = None) -> None:
        """Records a compute pass that proves its own end."""
        encoder.compute([*commands, self.receipt_command], queries)
        encoder.receipts += 1

    def submit(self, encoder: "Encoder", estimated_seconds: float = 0.0) -> None:
        """Starts the encoder's work, and returns without waiting."""
        self.driver.submit(encoder.finish())
        self._receipts_due += encoder.receipts
        self._estimated_seconds += estimated_seconds

    def request_receipt(self, encoder: "Encoder") -> None:
        """Ends the last encoder before a `wait`."""
        encoder.copy(self._counter.handle, 0, self._receipt.handle, 0, _RECEIPT_BYTES)

    def wait(self) -> None:
        """Returns when all submitted work is done. Raises if any of it was dropped, or is overdue."""
        finished = int(self.read(self._receipt).view(np.uint32)[0])
        if finished != self._receipts_due % 2**32:
            raise LostWorkError(
                "The GPU's driver dropped some of the work, as its watchdog does when a kernel takes too long. "
                + _REMEDY
            )

    def finish(self, encoder: "Encoder") -> None:
        """Submits the encoder's work, and waits for it and for all work before it."""
        self.request_receipt(encoder)
        self.submit(encoder)
        self.wait()

    def read(self, buffer: Buffer) -> Array:
        """A copy of a readback buffer's bytes, once the work that writes them is done."""
        mapping = self.driver.map(buffer.handle, writable=False)
        try:
            return self._memory(mapping).copy()
        finally:
            mapping.unmap()

    def write(self, buffer: Buffer, parts: Sequence[tuple[int, np.dtype[Any], Array]]) -> None:
        """Copies arrays straight into an upload buffer, each to its offset and converted to its type."""
        mapping = self.driver.map(buffer.handle, writable=True)
        try:
            memory = self._memory(mapping)
            for offset, dtype, array in parts:
                target = memory[offset : offset + array.size * dtype.itemsize].view(dtype)
                target.reshape(array.shape)[...] = array
        finally:
            mapping.unmap()

    def _memory(self, mapping: "Mapping") -> Array:
        self.driver.poll()
        if not mapping.answered.is_set():
            self._await(mapping)
        self._estimated_seconds = 0.0
        if not mapping.succeeded:
            raise LostWorkError(f"The GPU was lost, perhaps because its driver was reset. {_REMEDY}")
        return mapping.memory()

    def _await(self, mapping: "Mapping") -> None:
        allowed = GPU_WAIT.value + _ESTIMATE_MARGIN * self._estimated_seconds
        if self.on_cpu:
            allowed *= _SOFTWARE_SLOWNESS
            self.driver.sleep_until(mapping, allowed)
        else:
            self._poll_until(mapping, allowed)
        if not mapping.answered.is_set():
            raise LostWorkError(
                f"The GPU did not finish its work within {allowed:,.0f} s, and may have hung. {_REMEDY} "
                f"If it only needs longer, raise {GPU_WAIT.variable}."
            )

    def _poll_until(self, mapping: "Mapping", seconds: float) -> None:
        """Polls, because a driver's own wait may never return, and on Metal moves in steps of 1 ms."""
        start = time.perf_counter()
        while not mapping.answered.is_set() and (waited := time.perf_counter() - start) < seconds:
            if waited > _SPIN_SECONDS:
                time.sleep(_SLEEP_SHARE * waited)
            self.driver.poll()
