"""Enters what the GPU did into a trace."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from onnxscope.engine.backends.trace import Trace, describe_signature
from onnxscope.engine.backends.wgpu.planner import Segment
from onnxscope.engine.gpu.batch import Batch, Outcome
from onnxscope.engine.gpu.tensors import Storage
from onnxscope.engine.ops.cost import flops_of
from onnxscope.engine.records.profile import AllocationRecord, Direction, KernelRecord, TransferRecord


def record_batch(
    trace: Trace, segment: Segment, batch: Batch, outcome: Outcome, lifetimes: dict[Storage, AllocationRecord]
) -> None:
    last_uses: dict[Storage, int] = {}

    def touch(storages: Iterable[Storage], kernel: int) -> None:
        for storage in (each for each in storages if each.constant is None):
            last_uses[storage] = kernel
            if storage not in lifetimes and (region := batch.region(storage)) is not None:
                known = trace.activation_buffers
                number, _ = known.setdefault(id(region.buffer), (len(known), region.buffer.size))
                lifetimes[storage] = AllocationRecord(
                    storage.label, storage.nbytes, kernel, kernel, number, region.offset
                )

    def transfer(direction: Direction, storages: Sequence[Storage], time_ms: float) -> None:
        if storages:
            names, size = tuple(storage.label for storage in storages), sum(storage.nbytes for storage in storages)
            trace.transfers.append(TransferRecord(direction, names, size, len(trace.kernels), time_ms))

    start = len(trace.kernels)
    transfer("upload", segment.uploads, outcome.transfer_ms[0])
    touch(segment.uploads, start)
    for each in segment.calls:
        # What the products do not account for goes to the node's last dispatch.
        rest = max(flops_of(each.call, each.operands, each.results) - sum(d.flops for d in each.dispatches), 0)
        shapes = describe_signature(each.operands, each.results)
        for dispatch in each.dispatches:
            index = len(trace.kernels) - start
            touch(dispatch.storages, len(trace.kernels))
            trace.shaders[batch.pipelines[index].number] = dispatch.shader
            trace.kernels.append(
                KernelRecord(
                    name=each.call.name,
                    op=each.call.op,
                    kind=each.call.operator.kind,
                    nodes=each.call.origins,
                    device="gpu",
                    clock="host" if outcome.host_times_ms else "gpu",
                    time_ms=outcome.host_times_ms[index] if outcome.host_times_ms else np.nan,
                    flops=dispatch.flops + rest * (dispatch is each.dispatches[-1]),
                    bytes=dispatch.bytes,
                    variant=dispatch.variant,
                    shapes=shapes,
                    bindings=len(dispatch.shader.binding_kinds),
                    bind_group=trace.bind_groups.setdefault((batch.number, index), len(trace.bind_groups)),
                    pipeline=batch.pipelines[index].number,
                    needs=dispatch.needs,
                )
            )
    transfer("readback", segment.readbacks, outcome.transfer_ms[1])
    touch([storage for storage in segment.alive if storage in lifetimes], len(trace.kernels) - 1)
    lifetimes.update((storage, replace(lifetimes[storage], last_kernel=last)) for storage, last in last_uses.items())
    trace.buffers |= batch.buffers | set(segment.buffers)


def enter_gpu_times(
    trace: Trace, submitted: Sequence[tuple[Outcome, int | None]], passes: Sequence[tuple[float, float]]
) -> None:
    """A timestamp counter can reset, which gives a negative interval. Such a time stays unknown.

    The two clocks share no zero, so each submit's passes are placed to end when the host saw them finished.
    """
    for outcome, first_row in submitted:
        for at, number in enumerate(outcome.timed_passes):
            (begin, end), row = passes[number], None if first_row is None else first_row + at
            if end >= begin:
                shift = outcome.finished_ms - passes[outcome.timed_passes[-1]][1]
                trace.gpu_passes.append((begin + shift, end + shift, row))
                if row is not None:
                    trace.kernels[row] = replace(trace.kernels[row], time_ms=end - begin)
    if passes and passes[-1][1] >= passes[0][0]:
        trace.gpu_span_ms = passes[-1][1] - passes[0][0]
