"""The colours that carry meaning, the same in both themes."""

from collections.abc import Sequence

from onnxscope.engine.records.profile import KernelRecord, Phase
from onnxscope.views.style.kinds import KIND_PLACES, KINDS

# After Okabe and Ito's palette, whose colours stay apart under colour blindness.
BLUE = "#0072b2"
SKY = "#56b4e9"
GREEN = "#009e73"
AMBER = "#e69f00"
RED = "#d55e00"
PINK = "#cc79a7"
GREY = "#8a9099"
OCHRE = "#b07a00"  # amber, dark enough for text
# From cold to hot. Lightness falls from the second on, so the order holds without telling red from green.
HEAT = ("#9db4c8", "#f2cd5d", "#f0932b", "#d6492a", "#a81a6b")

KIND_COLOURS = {
    "GEMM, conv": BLUE,
    "Norm": GREEN,
    "Activation": PINK,
    "Element-wise": AMBER,
    "Reduction": SKY,
    "Movement": GREY,
    "Other": "#8c6d46",
}
KERNEL_KINDS = (*KINDS, "CPU fallback")
KERNEL_PALETTE = (*(KIND_COLOURS[kind] for kind in KINDS), RED)
PHASE_COLOURS: dict[Phase, str] = {
    "load": "#8c6d46",
    "plan": "#f2cd5d",
    "compile": PINK,
    "upload": GREEN,
    "encode": AMBER,
    "wait": "#b8bec6",
    "readback": SKY,
    "compute": RED,
    "host": "#6b727c",
    "dispatch": BLUE,
}


def kernel_classes(kernels: Sequence[KernelRecord]) -> list[int]:
    """Returns each kernel's index into KERNEL_PALETTE."""
    return [len(KINDS) if kernel.fallback_reason else KIND_PLACES[kernel.kind] for kernel in kernels]
