"""Dispatches bound to memory, with their transfers. Running one again only encodes and submits."""

import struct
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from onnxscope.engine.gpu.buffers import Buffer
from onnxscope.engine.gpu.builder import PARAMETER_BYTES, Dispatch
from onnxscope.engine.gpu.device import Device, Pipeline
from onnxscope.engine.gpu.parameters import ParameterSlot
from onnxscope.engine.gpu.tensors import Storage, round_up
from onnxscope.engine.graph.values import Array

# "span" has one timestamp before and one after all dispatches, which costs nothing measurable.
Timing = Literal["off", "span", "kernels"]

ALIGNMENT = 256
_FAULT_BYTES = 16


@dataclass(frozen=True)
class Region:
    buffer: Buffer
    offset: int


@dataclass(frozen=True)
class Outcome:
    arrays: dict[Storage, Array]
    faulty_dispatch: int | None  # the first that met an index out of range
    timed_passes: list[int]
    host_times_ms: list[float]  # per dispatch, on a device without timestamps
    finished_ms: float  # when the host learned that the work was done
    transfer_ms: tuple[float, float]  # the host's time to upload and to read back


@dataclass(frozen=True)
class _Staging:
    buffer: Buffer
    offsets: dict[Storage, int]


class Batch:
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
        self._upload_images = [np.zeros(staging.buffer.size, np.uint8) for staging in self._uploads]
        self._readbacks = self._stage(readbacks, device.buffers.readback)
        # Mapping is the only way to wait for one dispatch.
        self._fence = device.buffers.readback(_FAULT_BYTES) if dispatches and device.timestamps is None else None

        self._slots: list[ParameterSlot] = []
        weakref.finalize(self, device.parameters.release, self._slots)
        pipelines = device.pipelines(dispatch.shader for dispatch in dispatches)
        self.pipelines = [pipelines[dispatch.shader] for dispatch in dispatches]
        device.watch.enter("upload")
        for storage in (each for dispatch in dispatches for each in dispatch.storages if each not in self._regions):
            self._regions[storage] = Region(device.weight(storage), 0)
        device.watch.enter("plan")
        self._commands = [self._bind(index, each, pipelines[each.shader]) for index, each in enumerate(dispatches)]

    @property
    def buffers(self) -> set[Buffer]:
        staging = (each.buffer for each in (*self._uploads, *self._readbacks))
        return {*(region.buffer for region in self._regions.values()), *staging, *(slot[0] for slot in self._slots)}

    def region(self, storage: Storage) -> Region | None:
        return self._regions.get(storage)

    def run(self, host: Mapping[Storage, Array], timing: Timing, first_kernel: int = 0) -> Outcome:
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
            for commands in [[each] for each in self._commands] if timing == "kernels" else [self._commands]:
                writes = None
                if timing != "off" and self._device.timestamps:
                    number, writes = self._device.timestamps.next_pass()
                    timed_passes.append(number)
                _encode_pass(encoder, commands, writes)
        arrays, finished = self._submit_and_read(encoder)
        readback_ms = watch.enter("host") - finished
        fault = int(arrays.pop(self._faults)[0]) if self._checks_indices else 0
        return Outcome(
            arrays, 2**32 - 1 - fault if fault else None, timed_passes, host_times, finished, (upload_ms, readback_ms)
        )

    def _stage(self, storages: Sequence[Storage], create: Callable[[int], Buffer]) -> list[_Staging]:
        """One buffer for all, unless that would pass the device's limit."""
        groups: list[dict[Storage, int]] = []
        sizes: list[int] = []
        for storage in storages:
            if not groups or round_up(sizes[-1], ALIGNMENT) + storage.nbytes > self._device.capabilities.buffer_bytes:
                groups.append({})
                sizes.append(0)
            groups[-1][storage] = round_up(sizes[-1], ALIGNMENT)
            sizes[-1] = groups[-1][storage] + storage.nbytes
        return [_Staging(create(size), offsets) for offsets, size in zip(groups, sizes, strict=True)]

    def _bind(self, index: int, dispatch: Dispatch, pipeline: Pipeline) -> tuple[Any, Any, int, int]:
        self._slots.append(self._device.parameters.store(dispatch.parameters + struct.pack("<I", index)))
        ranges = [(*self._slots[-1], PARAMETER_BYTES)]
        for storage in (*dispatch.storages, *[self._faults] * dispatch.shader.checks_indices):
            ranges.append((self._regions[storage].buffer, self._regions[storage].offset, storage.nbytes))
        rows = -(-dispatch.groups // self._device.capabilities.groups_per_dimension)
        return pipeline.handle, self._device.bind_group(pipeline, ranges), -(-dispatch.groups // rows), rows

    def _upload(self, encoder: Any, host: Mapping[Storage, Array]) -> None:
        for staging, image in zip(self._uploads, self._upload_images, strict=True):
            for storage, offset in staging.offsets.items():
                source, region = host[storage], self._regions[storage]
                image[offset:].view(storage.stored_dtype)[: storage.size].reshape(source.shape)[...] = source
                encoder.copy_buffer_to_buffer(
                    staging.buffer.handle, offset, region.buffer.handle, region.offset, storage.nbytes
                )
            self._device.buffers.write(staging.buffer, image)
        if self._checks_indices:
            encoder.clear_buffer(self._regions[self._faults].buffer.handle)

    def _submit_and_read(self, encoder: Any) -> tuple[dict[Storage, Array], float]:
        for staging in self._readbacks:
            for storage, offset in staging.offsets.items():
                region = self._regions[storage]
                encoder.copy_buffer_to_buffer(
                    region.buffer.handle, region.offset, staging.buffer.handle, offset, storage.nbytes
                )
        commands, watch = encoder.finish(), self._device.watch
        times = [watch.enter("wait")]  # Some drivers do the work inside the submit.
        self._device.handle.queue.submit([commands])
        arrays = {}
        for staging in self._readbacks:
            image = self._device.buffers.read(staging.buffer, lambda: times.append(watch.enter("readback")))
            for storage, offset in staging.offsets.items():
                stored = image[offset:].view(storage.stored_dtype)[: storage.size]
                arrays[storage] = stored.astype(storage.dtype, copy=False)
        return arrays, times[min(len(times) - 1, 1)]

    def _submit_and_wait(self, encoder: Any, fence: Buffer) -> None:
        encoder.clear_buffer(fence.handle)
        self._device.handle.queue.submit([encoder.finish()])
        self._device.buffers.read(fence)

    def _time_on_host(self, command: tuple[Any, Any, int, int], fence: Buffer, kernel: int) -> float:
        encoder = self._device.handle.create_command_encoder()
        _encode_pass(encoder, [command], None)
        start = self._device.watch.enter("dispatch", kernel)
        self._submit_and_wait(encoder, fence)
        return self._device.watch.enter("encode") - start


def _encode_pass(encoder: Any, commands: Sequence[tuple[Any, Any, int, int]], timestamp_writes: Any) -> None:
    compute, current = encoder.begin_compute_pass(timestamp_writes=timestamp_writes), None
    for pipeline, bind_group, columns, rows in commands:
        if pipeline is not current:
            compute.set_pipeline(current := pipeline)
        compute.set_bind_group(0, bind_group)
        compute.dispatch_workgroups(columns, rows)
    compute.end()
