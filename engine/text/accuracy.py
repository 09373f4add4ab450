"""Describes a diagnosis of lost accuracy."""

import math

from onnxscope.engine.records.accuracy import Diagnosis, Sensitivity
from onnxscope.engine.text.requirements import describe_accuracy
from onnxscope.engine.text.steps import describe_error
from onnxscope.engine.text.wording import counted, describe_inputs, listed

SENSITIVITY_COLUMNS = ("Node", "Operator", "Error reduction", "Cause", "From weights", "From computing")


def sensitivity_cells(node: Sensitivity) -> tuple[str, ...]:
    """A node's row under SENSITIVITY_COLUMNS."""
    reduction = "not tried" if node.gain is None else f"{node.gain:z.1%}"
    parts = ("" if each is None else f"{each:.1e}" for each in (node.weight_error, node.compute_error))
    return node.node, node.op, reduction, node.cause, *parts


def describe_diagnosis(diagnosis: Diagnosis) -> str:
    """The verdict, the error, and the inputs that it was found on."""
    inputs = describe_inputs(diagnosis.generated_inputs)
    if diagnosis.accuracy:
        sentences = [f"{diagnosis.verdict} on {inputs}.", *map(describe_accuracy, diagnosis.accuracy)]
        if any(0 < each.tolerance < math.inf for each in diagnosis.outputs):
            sentences.append(f"The worst sample has the {describe_error(diagnosis.outputs)}.")
        return " ".join(sentences)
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
        measure = "a KL divergence" if diagnosis.ranked_by == "kl" else "a relative L2 error"
        where = f" on {diagnosis.sample}" if diagnosis.samples > 1 else ""
        sentences.append(
            f"Restoring the top {ablation.count} should leave {measure} of {ablation.predicted_error:.1e}{where}, "
            f"and leaves {ablation.measured_error:.1e}."
        )
    goal = "the requirement" if diagnosis.accuracy else "the tolerance"
    if keep := diagnosis.keep:
        where = "" if diagnosis.keep_is_checked else f" on {diagnosis.sample}"
        sentences.append(f"Keeping {len(keep):,} of the reference's nodes meets {goal}{where}: {listed(keep, 4)}.")
    elif diagnosis.verdict == "failed" and diagnosis.untried:
        sentences.append(f"Among the nodes that were tried, no list was found that meets {goal}.")
    return " ".join(sentences)


def describe_advice(diagnosis: Diagnosis) -> str:
    """What to do next about a model that failed, in terms of how it was made."""
    if diagnosis.verdict != "failed" or not diagnosis.culprits:
        return ""
    if diagnosis.conversion == "quantization":
        search = "`onnxscope quantize` searches for the fastest model that meets a requirement."
        return f"Exclude them from quantization. {search}" if diagnosis.keep else search
    if diagnosis.conversion == "float16":
        return "Keep them in float32." if diagnosis.keep else ""
    return "The two differ in more than precision, so check how these nodes were exported."
