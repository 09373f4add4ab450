"""Chooses a default requirement, and says what a search's requirements and samples leave unchecked."""

from collections.abc import Sequence

from onnxscope.engine.backends.base import Backend
from onnxscope.engine.ops.program import Program, tensors_in
from onnxscope.engine.quantize.samples import Sample
from onnxscope.engine.quantize.units import Assignment
from onnxscope.engine.records.requirements import Requirement
from onnxscope.engine.text.wording import counted, listed
from onnxscope.engine.verify.requirements import Outputs, applies_to


def default_requirement(inputs: Sequence[str], outputs: Outputs) -> Requirement:
    """A requirement whose metric suits the outputs, and judges each of them that any metric can judge."""
    takes_tokens = any(name.endswith("input_ids") for name in inputs)
    scores_tokens = list(outputs) == ["logits"] and outputs["logits"].ndim == 3
    # The cosine of a vocabulary's scores stays near 1 while the likely tokens change.
    if takes_tokens and scores_tokens and applies_to("kl", outputs["logits"]):
        return Requirement("kl", 0.1)
    cosine = Requirement("cosine", 0.99)
    return Requirement("sqnr", 20) if _unjudged([cosine], outputs) else cosine


def warn_of_unjudged_outputs(requirements: Sequence[Requirement], outputs: Outputs) -> list[str]:
    """A warning if the requirements say nothing about an output that another metric would judge."""
    names = _unjudged(requirements, outputs)
    return [f"No requirement judges {listed(names)}, which may be far off. Require sqnr too."] if names else []


def _unjudged(requirements: Sequence[Requirement], outputs: Outputs) -> list[str]:
    return [
        name
        for name, array in outputs.items()
        if applies_to("sqnr", array) and not any(applies_to(each.metric, array) for each in requirements)
    ]


def warn_of_unreached_layers(
    backend: Backend, program: Program, samples: Sequence[Sample], assignment: Assignment
) -> list[str]:
    """A warning for each branch of an If in the main graph that has quantized layers, and that no sample enters."""
    quantized = {layer.name for unit in assignment for layer in unit.layers}
    warnings = []
    for call in program.calls:
        if call.op != "If" or not any(_layers_in(body, quantized) for body in call.bodies):
            continue
        session = backend.open(program.computing(call.inputs[:1]))
        results = (session.run(feeds.values, feeds.seed) for _, feeds in samples)
        conditions = {bool(tensor.all()) for result in results for tensor in tensors_in(list(result))}
        for branch, condition in (("then_branch", True), ("else_branch", False)):
            names = _layers_in(call.attributes[branch], quantized)
            if names and condition not in conditions:
                warnings.append(
                    f"No sample enters the {branch} of '{call.name}', so the accuracy says nothing about its "
                    f"{counted(len(names), 'quantized layer')}. If you use that branch, add samples that enter it."
                )
    return warnings


def _layers_in(body: Program, names: set[str]) -> list[str]:
    return [call.name for call in body.all_calls() if call.name in names]
