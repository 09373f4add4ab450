"""Dispatches bound to memory, with their transfers. Running one again only encodes and submits."""

import struct
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from onnxscope.engine.gpu.buffers import Buffer
from onnxscope.engine.gpu.builder import PARAMETER_BYTES, Dispatch
from onnxscope.engine.gpu.device import Device, Pipeline
from onnxscope.engine.gpu.parameters import ParameterSlot
from onnxscope.engine.gpu.submits import Submit, cut_into_submits, estimate_seconds
from onnxscope.engine.gpu.tensors import Storage, ceil_div, round_up
from onnxscope.engine.graph.values import Array

if TYPE_CHECKING:
    from onnxscope.engine.gpu.native import Command, Encoder

# "span" has one timestamp before and one after each submit's dispatches, which costs nothing measurable.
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
    submits: int


@dataclass(frozen=True)
class _Staging:
    """A buffer through which tensors travel to or from the device, with their offsets in it."""

    buffer: Buffer
    offsets: dict[Storage, int]


class Batch:
    """The dispatches, uploads and readbacks between two waits, with their pipelines and bind groups made in advance."""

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
        self._readbacks = self._stage(readbacks, device.buffers.readback)
        # A software adapter gains nothing from an early start, because it shares its cores with the encoder.
        starts_early = not device.capabilities.software
        self._submits = cut_into_submits(dispatches, starts_early=starts_early, has_pass_each=False)
        self._timed_submits = cut_into_submits(dispatches, starts_early=starts_early, has_pass_each=True)
        self._estimates = [estimate_seconds(dispatch) for dispatch in dispatches]

        self._bind_groups: list[Any] = []  # which the commands point to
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
        """The memory that its transfers hold."""
        return sum(each.buffer.size for each in (*self._uploads, *self._readbacks))

    def region(self, storage: Storage) -> Region | None:
        return self._regions.get(storage)

    def workgroups(self, index: int) -> int:
        """The size of one dispatch's grid."""
        _, _, columns, rows = self._commands[index]
        return columns * rows

    def run(self, host: Mapping[Storage, Array], timing: Timing, first_kernel: int = 0) -> Outcome:
        """Uploads from `host`, runs the dispatches and reads back.

        `first_kernel` is the first one's place in the run.
        """
        watch = self._device.watch
        queue = self._device.queue
        started = watch.enter("upload")
        encoder = queue.driver.encoder()
        self._upload(encoder, host)
        upload_ms = watch.enter("encode") - started
        timed_passes: list[int] = []
        host_times: list[float] = []
        submits = self._timed_submits if timing == "kernels" else self._submits
        if timing == "kernels" and self._device.timestamps is None and self._commands:
            watch.enter("wait")
            queue.finish(encoder)
            host_times = [self._time_on_host(index, first_kernel + index) for index in range(len(self._commands))]
            encoder = queue.driver.encoder()
            submits = [Submit(0, 0, 0.0)]
        for submit in submits:
            timed_passes += self._encode(encoder, self._commands[submit.start : submit.stop], timing)
            if submit is submits[-1]:
                self._copy_results(encoder)
            encoder.finish()
            watch.enter("wait")  # Some drivers do the work inside the submit.
            queue.submit(encoder, submit.estimated_seconds)
            if submit is not submits[-1]:
                watch.enter("encode")
                encoder = queue.driver.encoder()
        queue.wait()
        finished = watch.enter("readback")
        arrays = self._read_results()
        readback_ms = watch.enter("host") - finished
        faulty_dispatch = None
        if self._checks_indices and (mark := int(arrays.pop(self._faults)[0])):
            # The shaders count down from the largest word, so that the earliest dispatch leaves the largest mark.
            faulty_dispatch = 2**32 - 1 - mark
        transfer_ms = (upload_ms, readback_ms)
        return Outcome(arrays, faulty_dispatch, timed_passes, host_times, finished, transfer_ms, len(submits))

    def _encode(self, encoder: "Encoder", commands: Sequence["Command"], timing: Timing) -> list[int]:
        """Encodes one compute pass, or one for each dispatch if each is timed. Returns the timed passes' numbers."""
        queue = self._device.queue
        timestamps = self._device.timestamps
        if not commands:
            return []
        if timing == "off" or timestamps is None:
            queue.compute_with_receipt(encoder, commands)
            return []
        if timing == "span":
            number, queries = timestamps.next_pass()
            queue.compute_with_receipt(encoder, commands, queries)
            return [number]
        timed_passes = []
        for command in commands:
            number, queries = timestamps.next_pass()
            encoder.compute([command], queries)
            timed_passes.append(number)
        # The receipt has a pass of its own, which keeps it out of the last kernel's time.
        queue.compute_with_receipt(encoder, [])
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

    def _bind(self, index: int, dispatch: Dispatch, pipeline: Pipeline) -> "Command":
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
        self._bind_groups.append(self._device.bind_group(pipeline, ranges))
        return self._device.queue.driver.command(pipeline.handle, self._bind_groups[-1], columns, rows)

    def _upload(self, encoder: "Encoder", host: Mapping[Storage, Array]) -> None:
        for staging in self._uploads:
            parts = [(offset, storage.dtype, host[storage]) for storage, offset in staging.offsets.items()]
            self._device.queue.write(staging.buffer, parts)
            for storage, offset in staging.offsets.items():
                region = self._regions[storage]
                encoder.copy(staging.buffer.handle, offset, region.buffer.handle, region.offset, storage.nbytes)
        if self._checks_indices:
            encoder.clear(self._regions[self._faults].buffer.handle)

    def _copy_results(self, encoder: "Encoder") -> None:
        for staging in self._readbacks:
            for storage, offset in staging.offsets.items():
                region = self._regions[storage]
                encoder.copy(region.buffer.handle, region.offset, staging.buffer.handle, offset, storage.nbytes)
        self._device.queue.request_receipt(encoder)

    def _read_results(self) -> dict[Storage, Array]:
        arrays = {}
        for staging in self._readbacks:
            content = self._device.queue.read(staging.buffer)
            for storage, offset in staging.offsets.items():
                arrays[storage] = content[offset:].view(storage.dtype)[: storage.size]
        return arrays

    def _time_on_host(self, index: int, kernel: int) -> float:
        """Submits one dispatch alone, and returns the milliseconds until it is done."""
        queue = self._device.queue
        encoder = queue.driver.encoder()
        queue.compute_with_receipt(encoder, [self._commands[index]])
        queue.request_receipt(encoder)
        encoder.finish()
        start = self._device.watch.enter("dispatch", kernel)
        queue.submit(encoder, self._estimates[index])
        queue.wait()
        return self._device.watch.enter("encode") - start
