"""Enters what the GPU did into a trace."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from onnxscope.engine.backends.trace import Trace, describe_signature
from onnxscope.engine.backends.wgpu.planner import LoweredCall, Segment
from onnxscope.engine.gpu.batch import Batch, Outcome, Region
from onnxscope.engine.gpu.builder import Dispatch
from onnxscope.engine.gpu.tensors import Storage
from onnxscope.engine.ops.cost import flops_of
from onnxscope.engine.records.profile import AllocationRecord, Direction, KernelRecord, TransferRecord


def record_batch(
    trace: Trace,
    segment: Segment,
    batch: Batch,
    outcome: Outcome,
    lifetimes: dict[Storage, AllocationRecord],
    cached_keys: int,
) -> None:
    """Adds one batch's kernels, transfers and buffers to the trace, and extends its activations' `lifetimes`."""
    last_uses: dict[Storage, int] = {}

    def touch(storages: Iterable[Storage], kernel: int) -> None:
        for storage in storages:
            if storage.constant is not None:
                continue
            last_uses[storage] = kernel
            if storage not in lifetimes and (region := batch.region(storage)) is not None:
                lifetimes[storage] = _allocation(trace, storage, region, kernel)

    upload_ms, readback_ms = outcome.transfer_ms
    start = len(trace.kernels)
    record_transfer(trace, "upload", segment.uploads, upload_ms)
    used = (storage for each in segment.calls for dispatch in each.dispatches for storage in dispatch.storages)
    states = [storage for storage in dict.fromkeys(used) if storage.state is not None]
    touch([*segment.uploads, *segment.captures, *states], start)
    for lowered in segment.calls:
        shapes = describe_signature(lowered.operands, lowered.results)
        dispatches = [dispatch.with_keys(cached_keys) for dispatch in lowered.dispatches]
        for dispatch, flops in zip(dispatches, _flops_by_dispatch(lowered, dispatches), strict=True):
            index = len(trace.kernels) - start
            touch(dispatch.storages, len(trace.kernels))
            trace.shaders[batch.pipelines[index].number] = dispatch.shader
            trace.kernels.append(
                KernelRecord(
                    name=lowered.call.name,
                    op=lowered.call.op,
                    nodes=lowered.call.origins,
                    device="gpu",
                    clock="host" if outcome.host_times_ms else "gpu",
                    time_ms=outcome.host_times_ms[index] if outcome.host_times_ms else np.nan,
                    flops=flops,
                    bytes=dispatch.bytes,
                    variant=dispatch.variant,
                    shapes=shapes,
                    bindings=len(dispatch.shader.binding_kinds),
                    bind_group=trace.bind_groups.setdefault((batch.number, index), len(trace.bind_groups)),
                    pipeline=batch.pipelines[index].number,
                    workgroups=batch.workgroups(index),
                    needs=dispatch.needs,
                    kind=lowered.call.operator.kind,
                )
            )
    record_transfer(trace, "readback", segment.readbacks, readback_ms)
    touch([storage for storage in (*segment.alive, *states) if storage in lifetimes], len(trace.kernels) - 1)
    for storage, last in last_uses.items():
        lifetimes[storage] = replace(lifetimes[storage], last_kernel=last)
    trace.buffers |= batch.buffers | set(segment.buffers)


def _flops_by_dispatch(lowered: LoweredCall, dispatches: Sequence[Dispatch]) -> list[int]:
    """Each dispatch's own FLOPs. What those leave of the node's goes to the last one."""
    flops = [dispatch.flops for dispatch in dispatches]
    if any(dispatch.per_key is not None for dispatch in dispatches):
        return flops  # The node's shapes tell only the cache's capacity.
    total = flops_of(lowered.call, lowered.operands, lowered.results)
    flops[-1] += max(total - sum(flops), 0)
    return flops


def _allocation(trace: Trace, storage: Storage, region: Region, kernel: int) -> AllocationRecord:
    known = trace.activation_buffers
    number, _ = known.setdefault(region.buffer.number, (len(known), region.buffer.size))
    return AllocationRecord(storage.label, storage.nbytes, kernel, kernel, number, region.offset)


def record_transfer(trace: Trace, direction: Direction, storages: Sequence[Storage], time_ms: float) -> None:
    if storages:
        names = tuple(storage.label for storage in storages)
        size = sum(storage.nbytes for storage in storages)
        trace.transfers.append(TransferRecord(direction, names, size, len(trace.kernels), time_ms))


def enter_gpu_times(
    trace: Trace, submitted: Sequence[tuple[Outcome, int | None]], passes: Sequence[tuple[float, float]]
) -> None:
    """Enters the timestamps of a run's compute passes, each a begin and an end, into the trace.

    The two clocks share no zero, so each batch's passes are placed to end when the host saw them finished.
    """
    for outcome, first_row in submitted:
        if not outcome.timed_passes:
            continue
        _, last_end = passes[outcome.timed_passes[-1]]
        shift = outcome.finished_ms - last_end
        for at, number in enumerate(outcome.timed_passes):
            begin, end = passes[number]
            row = None if first_row is None else first_row + at
            trace.gpu_passes.append((begin + shift, end + shift, row))
            if row is not None:
                trace.kernels[row] = replace(trace.kernels[row], time_ms=end - begin)
    if passes:
        first_begin, _ = passes[0]
        _, last_end = passes[-1]
        trace.gpu_span_ms = last_end - first_begin
