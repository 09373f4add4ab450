"""Takes each kernel's memory from the counters of ONNX Runtime's allocators."""

from dataclasses import replace

from onnxscope.engine.backends.onnxruntime.profile_reader import OrtRun
from onnxscope.engine.backends.trace import Trace


def add_counters(trace: Trace, first_run: OrtRun) -> None:
    """Enters what was allocated after each kernel of a session's first run, beyond what loading had allocated.

    Later runs take one block for all their tensors when they start, so their counters say nothing of single kernels.
    """
    kernels = first_run.leaves()
    if [kernel.op for kernel in kernels] != [kernel.op for kernel in trace.kernels]:
        return
    # By provider, since each has an allocator of its own.
    loaded: dict[str, int] = {}
    highest: dict[str, int] = {}
    in_use: dict[str, int] = {}
    measured = []
    for kernel, record in zip(kernels, trace.kernels, strict=True):
        counters = kernel.counters
        if counters is None or record.clock == "simulated":
            measured.append(record)
            continue
        allocator = kernel.provider
        loaded.setdefault(allocator, counters.in_use_before)
        in_use[allocator] = max(counters.in_use - loaded[allocator], 0)
        # The counters show a kernel's scratch memory only where it sets a new record.
        has_set_record = counters.peak > highest.get(allocator, counters.peak)
        highest[allocator] = counters.peak
        temporaries = max(counters.peak - counters.in_use, 0) if has_set_record else 0
        measured.append(replace(record, allocated_bytes=sum(in_use.values()), temporary_bytes=temporaries))
    if not in_use:
        return
    trace.kernels = measured
    activations = max(kernel.allocated_bytes or 0 for kernel in measured)
    with_temporaries = max((kernel.allocated_bytes or 0) + kernel.temporary_bytes for kernel in measured)
    trace.memory = replace(
        trace.memory,
        peak_bytes=trace.memory.weight_bytes + with_temporaries,
        activation_bytes=activations,
        temporary_bytes=with_temporaries - activations,
    )
