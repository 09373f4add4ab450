"""Describes the nodes that a runtime gets wrong: where they are, the evidence for the cause, and the remedy."""

import math

from onnxscope.engine.records.faults import Cause, Enclosure, Fault, Reference
from onnxscope.engine.records.reduction import Reduction
from onnxscope.engine.text.steps import describe_verification
from onnxscope.engine.text.wording import counted, listed

FAULT_COLUMNS = ("Node", "Operator", "Error", "Cause", "Inside", "Fails with")

REFERENCE_TITLES: dict[Reference, str] = {
    "numpy": "NumPy",
    "cpu": "ONNX Runtime's CPU provider, unoptimized",
    "level-none": "The same provider at level none",
    "level-basic": "The same provider at level basic",
    "level-extended": "The same provider at level extended",
    "level-all": "The same provider at level all",
}

_CAUSE_TITLES = {
    Cause.KERNEL: "kernel fault",
    Cause.FUSION: "fusion fault",
    Cause.OVERFLOW: "float16 overflow",
    Cause.SATURATION: "int8 saturation",
    Cause.ERROR: "runtime error",
    Cause.CRASH: "crash",
    Cause.ROUNDING: "amplified rounding",
    Cause.UNKNOWN: "not yet known",
}
_REPORT = "The runtime's makers can fix it from a reduced model."
_REMEDIES = {
    Cause.KERNEL: _REPORT,
    Cause.FUSION: f"A lower optimization level, or an inner tensor as an output, may avoid it. {_REPORT}",
    Cause.OVERFLOW: "Keep these nodes in float32, as with to-float16's option keep, or scale their inputs down.",
    Cause.SATURATION: (
        "Quantize again with reduce_range, or with uint8 weights. x86 processors without VNNI add pairs of "
        "uint8 × int8 products in 16 bits."
    ),
    Cause.ERROR: "The runtime may lack this operator, opset or type. Another opset or provider may run it.",
    Cause.CRASH: _REPORT,
    Cause.ROUNDING: "Check on real inputs, or allow a larger tolerance.",
    Cause.UNKNOWN: "Allow more time to narrow it down.",
}


def fault_cells(fault: Fault) -> tuple[str, ...]:
    """A fault's row under FAULT_COLUMNS."""
    error = f"{fault.error:.1e}" if math.isfinite(fault.error) else "–"
    inside = " › ".join(map(_describe_enclosure, fault.inside))
    others = listed([name for name in fault.nodes if name != fault.node], 3)
    return fault.node, fault.op, error, _CAUSE_TITLES[fault.cause], inside, others


def _describe_enclosure(place: Enclosure) -> str:
    where = place.subgraph if place.iteration is None else f"iteration {place.iteration:,}"
    return f"{place.node}: {where}"


def describe_evidence(fault: Fault) -> str:
    """What was seen, and the experiment that shows the cause."""
    subject = "it" if len(fault.nodes) == 1 else f"the group of {len(fault.nodes):,} nodes"
    seen = f"gives '{fault.tensor}', but {fault.problem}" if fault.problem else f"is off by {fault.error:.1e}"
    wrong = f"On the reference's inputs, {subject} {seen}."
    control = f"{fault.control_error or 0:.1e}"
    match fault.cause:
        case Cause.ERROR | Cause.CRASH:
            return f"On the reference's inputs, {subject} gives no result. {fault.problem.rstrip('.')}."
        case Cause.FUSION:
            return f"{wrong} With the tensors between them as outputs, the error is {control}."
        case Cause.SATURATION:
            return f"{wrong} With its int8 weights halved, the error is {control}."
        case Cause.OVERFLOW:
            where = "A sum inside the kernel can exceed"
            if fault.magnitude is not None:
                where = f"In float32 its values reach {fault.magnitude:.3g}, which exceeds"
            cure = "" if fault.control_error is None else f" With smaller inputs, the error is {control}."
            return f"{wrong} {where} float16's 65,504.{cure}"
        case Cause.ROUNDING if fault.control_error is None:
            return f"{wrong} Each node alone differs only by rounding, which the others amplify."
        case Cause.ROUNDING:
            return f"{wrong} The reference itself moves by {control} when those inputs change in their last places."
        case Cause.KERNEL:
            return f"{wrong} Neither overflow nor saturation explains that."
        case Cause.UNKNOWN:
            return wrong


def describe_fault(fault: Fault) -> str:
    """The node with its cause, the evidence and the remedy."""
    title = f"'{fault.node}' ({fault.op}): {_CAUSE_TITLES[fault.cause]}."
    return f"{title} {describe_evidence(fault)} {_REMEDIES[fault.cause]}"


def describe_reduction(reduction: Reduction) -> str:
    """What was written, or why nothing was."""
    if reduction.fault is None:
        return f"Nothing was written. Verification {describe_verification(reduction.verification)}."
    nodes = f"{len(reduction.fault.nodes):,} of {counted(reduction.nodes_before, 'node')}"
    text = f"Wrote {nodes} to {reduction.folder}: {', '.join(reduction.files)}."
    if reduction.script is None:
        return f"{text} This backend cannot run without onnxscope, so there is no script."
    return f"{text} The script {reduction.script} shows the fault without onnxscope."
