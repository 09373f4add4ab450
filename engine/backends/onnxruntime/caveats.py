"""What a reader must know about the figures in ONNX Runtime's profiles."""

from collections.abc import Sequence

from onnxscope.engine.records.profile import INSERTED, UNMATCHED, KernelRecord, has_kernel_times


def ort_caveats(kernels: Sequence[KernelRecord]) -> list[str]:
    if not has_kernel_times(kernels):
        return []
    total = sum(kernel.time_ms for kernel in kernels) or 1
    inserted = sum(kernel.time_ms for kernel in kernels if kernel.variant == INSERTED) / total
    unmatched = sum(kernel.time_ms for kernel in kernels if kernel.variant == UNMATCHED) / total
    return [f"Kernels that ONNX Runtime inserted take {inserted:.1%} of the time, and unmatched ones {unmatched:.1%}."]
