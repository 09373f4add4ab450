"""Describes totals of FLOPs, and says what they leave out."""

from collections.abc import Sequence

from onnxscope.engine.records.backends import CostEstimate
from onnxscope.engine.records.profile import KernelRecord
from onnxscope.engine.text.wording import counted, format_flops


def describe_estimated_flops(estimate: CostEstimate) -> str:
    text = format_flops(estimate.flops)
    if estimate.flops_partial:
        nodes = counted(estimate.unsized_nodes, "node")
        text = f"at least {text}, without {nodes} whose shapes or iterations only a run can tell"
    if estimate.assumed_branches:
        text += f", with the larger branch of {counted(len(estimate.assumed_branches), 'If node')}"
    return text


def describe_kernel_flops(kernels: Sequence[KernelRecord]) -> str:
    text = format_flops(sum(kernel.flops for kernel in kernels))
    return f"at least {text}" if any(kernel.flops_partial for kernel in kernels) else text
