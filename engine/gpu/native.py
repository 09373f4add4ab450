"""Calls wgpu's C interface directly, where wgpu-py's wrappers are too slow or offer no way.

Importing this loads wgpu's library, so it waits until the adapters are listed.
"""

import copy
import re
import threading
from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
from wgpu.backends.wgpu_native._api import libf as checked  # raises wgpu's errors, at a cost for each call
from wgpu.backends.wgpu_native._ffi import ffi, lib

from onnxscope.engine.graph.values import Array

# The C handles of a pipeline and a bind group, and the columns and rows of a grid of workgroups.
Command = tuple[Any, Any, int, int]
# A query set, and the first of the two queries that take a pass's beginning and end.
Queries = tuple[Any, int]


def speed_up_type_parsing() -> None:
    """Has cffi parse a C type's name with only the typedefs that occur in it.

    It would parse all of wgpu's header's typedefs again for each new type, which takes longer than most commands' work.
    """
    parser = getattr(ffi, "_parser", None)
    if parser is None or not (hasattr(parser, "_parse") and hasattr(parser, "_declarations")):
        return  # These are private to cffi.

    def parse(source: str) -> Any:
        wanted = {f"typedef {word}" for word in re.findall(r"\w+", source)}
        narrowed = copy.copy(parser)
        narrowed._declarations = {key: parser._declarations[key] for key in wanted & parser._declarations.keys()}
        return type(parser)._parse(narrowed, source)

    parser._parse = parse


class Encoder:
    """Records the commands of one submit. It takes wgpu-py's buffers."""

    def __init__(self, device: Any) -> None:
        handle = lib.wgpuDeviceCreateCommandEncoder(device._internal, ffi.NULL)
        self._handle = ffi.gc(handle, lib.wgpuCommandEncoderRelease)
        self.commands: Any = None  # once it is finished
        self.receipts = 0  # how many of its passes count themselves as finished

    def copy(self, source: Any, source_offset: int, target: Any, target_offset: int, size: int) -> None:
        checked.wgpuCommandEncoderCopyBufferToBuffer(
            self._handle, source._internal, source_offset, target._internal, target_offset, size
        )

    def clear(self, buffer: Any) -> None:
        checked.wgpuCommandEncoderClearBuffer(self._handle, buffer._internal, 0, buffer.size)

    def resolve(self, query_set: Any, queries: int, target: Any) -> None:
        checked.wgpuCommandEncoderResolveQuerySet(self._handle, query_set._internal, 0, queries, target._internal, 0)

    def compute(self, commands: Sequence[Command], queries: Queries | None = None) -> None:
        """Records one compute pass. wgpu reports a bad command when the pass ends or the encoder finishes."""
        descriptor = ffi.NULL
        if queries is not None:
            query_set, first = queries
            writes = ffi.new("WGPUPassTimestampWrites *", (ffi.NULL, query_set._internal, first, first + 1))
            descriptor = ffi.new("WGPUComputePassDescriptor *", {"timestampWrites": writes})
        compute = lib.wgpuCommandEncoderBeginComputePass(self._handle, descriptor)
        set_pipeline = lib.wgpuComputePassEncoderSetPipeline
        set_bind_group = lib.wgpuComputePassEncoderSetBindGroup
        dispatch = lib.wgpuComputePassEncoderDispatchWorkgroups
        no_offsets = ffi.NULL
        current = None
        try:
            for pipeline, bind_group, columns, rows in commands:
                if pipeline is not current:
                    set_pipeline(compute, pipeline)
                    current = pipeline
                set_bind_group(compute, 0, bind_group, 0, no_offsets)
                dispatch(compute, columns, rows, 1)
            checked.wgpuComputePassEncoderEnd(compute)
        finally:
            lib.wgpuComputePassEncoderRelease(compute)

    def finish(self) -> Any:
        """Validates and translates the commands, which is most of the cost of encoding. A second call is free."""
        if self.commands is None:
            handle = checked.wgpuCommandEncoderFinish(self._handle, ffi.NULL)
            self.commands = ffi.gc(handle, lib.wgpuCommandBufferRelease)
        return self.commands


class Mapping:
    """A request to map a whole buffer, which the driver answers once the work that uses the buffer is done."""

    def __init__(self, buffer: Any, writable: bool) -> None:
        self.answered = threading.Event()
        self.succeeded = False
        self.poll_token: Any = None
        self._buffer = buffer
        number = next(_request_numbers)
        _unanswered[number] = self
        mode = lib.WGPUMapMode_Write if writable else lib.WGPUMapMode_Read
        callback = {
            "mode": lib.WGPUCallbackMode_AllowProcessEvents,
            "callback": _answer,
            "userdata1": ffi.cast("void *", number),
        }
        checked.wgpuBufferMapAsync(buffer._internal, mode, 0, buffer.size, callback)

    def memory(self) -> Array:
        """The buffer's bytes themselves. Nothing may touch them after `unmap`."""
        address = checked.wgpuBufferGetMappedRange(self._buffer._internal, 0, self._buffer.size)
        return np.frombuffer(ffi.buffer(address, self._buffer.size), np.uint8)

    def unmap(self) -> None:
        """Hands the buffer back to the device, or withdraws the request."""
        if self.succeeded or not self.answered.is_set():
            checked.wgpuBufferUnmap(self._buffer._internal)


_request_numbers = count(1)
_unanswered: dict[int, Mapping] = {}


@ffi.callback("void(WGPUMapAsyncStatus, WGPUStringView, void *, void *)")  # type: ignore[untyped-decorator]
def _answer(status: int, _message: Any, number: Any, _unused: Any) -> None:
    mapping = _unanswered.pop(int(ffi.cast("uintptr_t", number)))
    mapping.succeeded = status == lib.WGPUMapAsyncStatus_Success
    mapping.answered.set()
    if mapping.poll_token is not None:
        mapping.poll_token.set_done()


class Driver:
    """One device's queue, as the driver offers it."""

    def __init__(self, device: Any) -> None:
        self._device = device
        self._queue = device.queue._internal

    @property
    def nanoseconds_per_tick(self) -> float:
        """The period of the timestamps, which differs between GPUs."""
        return float(lib.wgpuQueueGetTimestampPeriod(self._queue))

    def command(self, pipeline: Any, bind_group: Any, columns: int, rows: int) -> Command:
        """A dispatch, ready to be encoded. The caller keeps the pipeline and the bind group alive."""
        return pipeline._internal, bind_group._internal, columns, rows

    def encoder(self) -> Encoder:
        return Encoder(self._device)

    def submit(self, commands: Any) -> None:
        checked.wgpuQueueSubmit(self._queue, 1, [commands])

    def map(self, buffer: Any, writable: bool) -> Mapping:
        return Mapping(buffer, writable)

    def poll(self) -> None:
        """Answers the mappings that are ready, without waiting."""
        checked.wgpuDevicePoll(self._device._internal, False, ffi.NULL)

    def sleep_until(self, mapping: Mapping, seconds: float) -> None:
        """Waits for the mapping without using the CPU. wgpu-py's thread blocks in the driver meanwhile."""
        mapping.poll_token = self._device._poller.get_token()
        try:
            mapping.answered.wait(min(seconds, threading.TIMEOUT_MAX))
        finally:
            mapping.poll_token.set_done()
