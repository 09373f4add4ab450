"""Dispatches bound to memory, with their transfers. Running one again only encodes and submits."""

import struct
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from onnxscope.engine.gpu.buffers import Buffer
from onnxscope.engine.gpu.builder import PARAMETER_BYTES, Dispatch
from onnxscope.engine.gpu.device import Device, Pipeline
from onnxscope.engine.gpu.parameters import ParameterSlot
from onnxscope.engine.gpu.tensors import Storage, ceil_div, round_up
from onnxscope.engine.graph.values import Array

# "span" has one timestamp before and one after all dispatches, which costs nothing measurable.
Timing = Literal["off", "span", "kernels"]

ALIGNMENT = 256
_FAULT_BYTES = 16


@dataclass(frozen=True)
class Region:
    """Where a tensor lies on the device."""

    buffer: Buffer
    offset: int


@dataclass(frozen=True)
class Outcome:
    """What one run of a batch read back, and how long it took."""

    arrays: dict[Storage, Array]
    faulty_dispatch: int | None  # the first that met an index out of range
    timed_passes: list[int]
    host_times_ms: list[float]  # per dispatch, on a device without timestamps
    finished_ms: float  # when the host learned that the work was done
    transfer_ms: tuple[float, float]  # the host's time to upload and to read back


@dataclass(frozen=True)
class _Staging:
    """A buffer through which tensors travel to or from the device, with their offsets in it."""

    buffer: Buffer
    offsets: dict[Storage, int]


class _Command(NamedTuple):
    """A dispatch that is ready to be encoded, with its grid of workgroups."""

    pipeline: Any
    bind_group: Any
    columns: int
    rows: int


class Batch:
    """The dispatches, uploads and readbacks of one submit, with their pipelines and bind groups made in advance."""

    def __init__(
        self,
        device: Device,
        dispatches: Sequence[Dispatch],
        regions: Mapping[Storage, Region],
        uploads: Sequence[Storage],
        readbacks: Sequence[Storage],
    ) -> None:
        self.number = next(device.batch_numbers)
        self._device = device
        self._regions = dict(regions)
        self._faults = Storage(np.dtype(np.uint32), _FAULT_BYTES // 4)
        self._checks_indices = any(dispatch.shader.checks_indices for dispatch in dispatches)
        if self._checks_indices:
            self._regions[self._faults] = Region(device.buffers.storage(_FAULT_BYTES, "staging"), 0)
            readbacks = [*readbacks, self._faults]
        self._uploads = self._stage(uploads, device.buffers.upload)
        self._upload_contents = [np.zeros(staging.buffer.size, np.uint8) for staging in self._uploads]
        self._readbacks = self._stage(readbacks, device.buffers.readback)
        # Mapping is the only way to wait for one dispatch.
        self._fence = device.buffers.readback(_FAULT_BYTES) if dispatches and device.timestamps is None else None

        self._slots: list[ParameterSlot] = []
        weakref.finalize(self, device.parameters.release, self._slots)
        pipelines = device.pipelines(dispatch.shader for dispatch in dispatches)
        self.pipelines = [pipelines[dispatch.shader] for dispatch in dispatches]
        device.watch.enter("upload")
        for dispatch in dispatches:
            for storage in dispatch.storages:
                if storage not in self._regions:
                    self._regions[storage] = Region(device.weight(storage), 0)
        device.watch.enter("plan")
        self._commands = [self._bind(index, each, pipelines[each.shader]) for index, each in enumerate(dispatches)]

    @property
    def buffers(self) -> set[Buffer]:
        """Every buffer that the batch uses."""
        tensors = {region.buffer for region in self._regions.values()}
        staging = {each.buffer for each in (*self._uploads, *self._readbacks)}
        parameters = {buffer for buffer, _ in self._slots}
        return tensors | staging | parameters

    @property
    def staging_bytes(self) -> int:
        """The memory that its transfers hold. Uploads are gathered on the host first, and so count twice."""
        uploads = sum(each.buffer.size for each in self._uploads)
        readbacks = sum(each.buffer.size for each in self._readbacks)
        return 2 * uploads + readbacks

    def region(self, storage: Storage) -> Region | None:
        return self._regions.get(storage)

    def workgroups(self, index: int) -> int:
        """The size of one dispatch's grid."""
        command = self._commands[index]
        return command.columns * command.rows

    def run(self, host: Mapping[Storage, Array], timing: Timing, first_kernel: int = 0) -> Outcome:
        """Uploads from `host`, runs the dispatches and reads back.

        `first_kernel` is the first one's place in the run.
        """
        watch = self._device.watch
        started = watch.enter("upload")
        encoder = self._device.handle.create_command_encoder()
        self._upload(encoder, host)
        upload_ms = watch.enter("encode") - started
        timed_passes: list[int] = []
        host_times: list[float] = []
        if timing == "kernels" and self._fence is not None:
            watch.enter("wait")
            self._submit_and_wait(encoder, self._fence)
            host_times = [
                self._time_on_host(each, self._fence, at) for at, each in enumerate(self._commands, first_kernel)
            ]
            encoder = self._device.handle.create_command_encoder()
        elif self._commands:
            timed_passes = self._encode(encoder, timing)
        arrays, finished = self._submit_and_read(encoder)
        readback_ms = watch.enter("host") - finished
        faulty_dispatch = None
        if self._checks_indices and (mark := int(arrays.pop(self._faults)[0])):
            # The shaders count down from the largest word, so that the earliest dispatch leaves the largest mark.
            faulty_dispatch = 2**32 - 1 - mark
        return Outcome(arrays, faulty_dispatch, timed_passes, host_times, finished, (upload_ms, readback_ms))

    def _encode(self, encoder: Any, timing: Timing) -> list[int]:
        """Encodes one compute pass, or one for each dispatch if each is timed. Returns the timed passes' numbers."""
        passes = [[each] for each in self._commands] if timing == "kernels" else [self._commands]
        timed_passes = []
        for commands in passes:
            writes = None
            if timing != "off" and self._device.timestamps:
                number, writes = self._device.timestamps.next_pass()
                timed_passes.append(number)
            _encode_pass(encoder, commands, writes)
        return timed_passes

    def _stage(self, storages: Sequence[Storage], create: Callable[[int], Buffer]) -> list[_Staging]:
        """Lays the tensors out in one staging buffer, or in more if one would pass the device's limit."""
        groups: list[dict[Storage, int]] = []
        sizes: list[int] = []
        for storage in storages:
            if not groups or round_up(sizes[-1], ALIGNMENT) + storage.nbytes > self._device.capabilities.buffer_bytes:
                groups.append({})
                sizes.append(0)
            groups[-1][storage] = round_up(sizes[-1], ALIGNMENT)
            sizes[-1] = groups[-1][storage] + storage.nbytes
        return [_Staging(create(size), offsets) for offsets, size in zip(groups, sizes, strict=True)]

    def _bind(self, index: int, dispatch: Dispatch, pipeline: Pipeline) -> _Command:
        self._slots.append(self._device.parameters.store(dispatch.parameters + struct.pack("<I", index)))
        ranges = [(*self._slots[-1], PARAMETER_BYTES)]
        storages = list(dispatch.storages)
        if dispatch.shader.checks_indices:
            storages.append(self._faults)
        for storage in storages:
            region = self._regions[storage]
            ranges.append((region.buffer, region.offset, storage.nbytes))
        rows = ceil_div(dispatch.groups, self._device.capabilities.groups_per_dimension)
        columns = ceil_div(dispatch.groups, rows)
        return _Command(pipeline.handle, self._device.bind_group(pipeline, ranges), columns, rows)

    def _upload(self, encoder: Any, host: Mapping[Storage, Array]) -> None:
        for staging, content in zip(self._uploads, self._upload_contents, strict=True):
            for storage, offset in staging.offsets.items():
                source = host[storage]
                region = self._regions[storage]
                content[offset:].view(storage.stored_dtype)[: storage.size].reshape(source.shape)[...] = source
                encoder.copy_buffer_to_buffer(
                    staging.buffer.handle, offset, region.buffer.handle, region.offset, storage.nbytes
                )
            self._device.buffers.write(staging.buffer, content)
        if self._checks_indices:
            encoder.clear_buffer(self._regions[self._faults].buffer.handle)

    def _submit_and_read(self, encoder: Any) -> tuple[dict[Storage, Array], float]:
        """Returns the arrays that were read back, and when the host learned that the work was done."""
        for staging in self._readbacks:
            for storage, offset in staging.offsets.items():
                region = self._regions[storage]
                encoder.copy_buffer_to_buffer(
                    region.buffer.handle, region.offset, staging.buffer.handle, offset, storage.nbytes
                )
        commands = encoder.finish()
        watch = self._device.watch
        submitted = watch.enter("wait")  # Some drivers do the work inside the submit.
        arrivals: list[float] = []
        self._device.handle.queue.submit([commands])
        arrays = {}
        for staging in self._readbacks:
            content = self._device.buffers.read(staging.buffer, lambda: arrivals.append(watch.enter("readback")))
            for storage, offset in staging.offsets.items():
                stored = content[offset:].view(storage.stored_dtype)[: storage.size]
                arrays[storage] = stored.astype(storage.dtype, copy=False)
        return arrays, arrivals[0] if arrivals else submitted

    def _submit_and_wait(self, encoder: Any, fence: Buffer) -> None:
        encoder.clear_buffer(fence.handle)
        self._device.handle.queue.submit([encoder.finish()])
        self._device.buffers.read(fence)

    def _time_on_host(self, command: _Command, fence: Buffer, kernel: int) -> float:
        """Submits one dispatch alone, and returns the milliseconds until it is done."""
        encoder = self._device.handle.create_command_encoder()
        _encode_pass(encoder, [command], None)
        start = self._device.watch.enter("dispatch", kernel)
        self._submit_and_wait(encoder, fence)
        return self._device.watch.enter("encode") - start


def _encode_pass(encoder: Any, commands: Sequence[_Command], timestamp_writes: Any) -> None:
    compute = encoder.begin_compute_pass(timestamp_writes=timestamp_writes)
    current = None
    for pipeline, bind_group, columns, rows in commands:
        if pipeline is not current:
            compute.set_pipeline(pipeline)
            current = pipeline
        compute.set_bind_group(0, bind_group)
        compute.dispatch_workgroups(columns, rows)
    compute.end()
