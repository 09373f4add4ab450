"""What a reader must know about the figures in ONNX Runtime's profiles."""

from collections.abc import Sequence

from onnxscope.engine.records.profile import INSERTED, UNMATCHED, KernelRecord


def ort_caveats(kernels: Sequence[KernelRecord]) -> list[str]:
    total = sum(kernel.time_ms for kernel in kernels) or 1
    inserted = sum(kernel.time_ms for kernel in kernels if kernel.variant == INSERTED) / total
    unmatched = sum(kernel.time_ms for kernel in kernels if kernel.variant == UNMATCHED) / total
    notes = [
        f"Kernels that ONNX Runtime inserted take {inserted:.1%} of the time, and unmatched ones {unmatched:.1%}.",
        "Memory is the sum of its tensors' sizes, without its arena.",
    ]
    if any(kernel.device == "gpu" for kernel in kernels):
        notes.append("On a GPU, its profiler times the launch of a kernel, not its work.")
    return notes
