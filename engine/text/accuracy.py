"""Describes a diagnosis of lost accuracy."""

from onnxscope.engine.records.accuracy import Diagnosis, Sensitivity
from onnxscope.engine.text.steps import describe_error
from onnxscope.engine.text.wording import counted, describe_inputs, listed

SENSITIVITY_COLUMNS = ("Node", "Operator", "Error reduction", "Cause", "From weights", "From computing")


def sensitivity_cells(node: Sensitivity) -> tuple[str, ...]:
    """A node's row under SENSITIVITY_COLUMNS."""
    reduction = "not tried" if node.gain is None else f"{node.gain:.1%}"
    parts = ("" if each is None else f"{each:.1e}" for each in (node.weight_error, node.compute_error))
    return node.node, node.op, reduction, node.cause, *parts


def describe_diagnosis(diagnosis: Diagnosis) -> str:
    """The verdict, the error, and the inputs that it was found on."""
    inputs = describe_inputs(diagnosis.generated_inputs)
    error = describe_error(diagnosis.outputs)
    text = f"{diagnosis.verdict}: {error}, relative L2 {diagnosis.relative_l2:.1e}, on {inputs}"
    if diagnosis.samples > 1:
        text += f", the worst of {diagnosis.samples:,} samples ({diagnosis.sample})"
    text += "."
    mismatched = next((each for each in diagnosis.outputs if each.problem), None)
    if mismatched:
        text += f" Output {mismatched.name}: {mismatched.problem}."
    return text


def describe_remedy(diagnosis: Diagnosis) -> str:
    """What restoring the most sensitive nodes achieves."""
    sentences = []
    sensitive = diagnosis.sensitive
    ablations = [each for each in diagnosis.restorations if each.count <= len(sensitive)]
    if diagnosis.culprits and not sensitive:
        tried = len(diagnosis.culprits) - diagnosis.untried
        sentences.append(f"Of the {counted(tried, 'node')} tried, none reduces the error alone.")
    elif ablations:
        ablation = ablations[-1]
        sentences.append(
            f"Restoring the top {ablation.count} should leave {ablation.predicted_error:.1e}, "
            f"and leaves {ablation.measured_error:.1e}."
        )
    if keep := diagnosis.keep:
        sentences.append(f"Keeping {len(keep):,} of the reference's nodes meets the tolerance: {listed(keep, 4)}.")
    return " ".join(sentences)
