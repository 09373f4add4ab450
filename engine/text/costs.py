"""Describes totals of FLOPs, and says what they leave out."""

from collections.abc import Sequence

from onnxscope.engine.records.backends import CostEstimate
from onnxscope.engine.records.profile import KernelRecord
from onnxscope.engine.text.wording import counted, format_flops

# A lower bound below this counts little more than the conditions of the control flow.
_MIN_TELLING_FLOPS = 100


def describe_estimated_flops(estimate: CostEstimate) -> str:
    text = format_flops(estimate.flops)
    if estimate.flops_partial:
        nodes = counted(estimate.unsized_nodes, "node")
        if estimate.flops < _MIN_TELLING_FLOPS:
            return f"unknown, since only a run can tell the shapes or iterations of {nodes}"
        text = f"at least {text}, without {nodes} whose shapes or iterations only a run can tell"
    if estimate.assumed_branches:
        text += f", with the larger branch of {counted(len(estimate.assumed_branches), 'If node')}"
    return text


def describe_kernel_flops(kernels: Sequence[KernelRecord]) -> str:
    flops = sum(kernel.flops for kernel in kernels)
    if not any(kernel.flops_partial for kernel in kernels):
        return format_flops(flops)
    return f"at least {format_flops(flops)}" if flops >= _MIN_TELLING_FLOPS else "unknown FLOPs"
