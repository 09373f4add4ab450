"""Chooses a default requirement, and says what a search's requirements and samples leave unchecked."""

from collections.abc import Sequence
from dataclasses import replace

from onnxscope.engine.inputs.samples import Sample
from onnxscope.engine.ops.program import Program
from onnxscope.engine.quantize.reach import unreached_nodes
from onnxscope.engine.quantize.units import Unit
from onnxscope.engine.records.requirements import Requirement
from onnxscope.engine.text.wording import counted, listed
from onnxscope.engine.verify.requirements import Outputs, applies_to


def default_requirement(inputs: Sequence[str], outputs: Outputs) -> Requirement:
    """A requirement whose metric suits the outputs, and judges each of them that any metric can judge."""
    takes_tokens = any(name.endswith("input_ids") for name in inputs)
    # Some exports add their attention weights as outputs. Those are probabilities, which KL divergence suits too.
    results = [name for name in outputs if "attentions" not in name]
    scores_tokens = results == ["logits"] and outputs["logits"].ndim == 3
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


def spare_unreached_units(
    units: Sequence[Unit], program: Program, samples: Sequence[Sample]
) -> tuple[list[Unit], list[str]]:
    """The units, of which those that no sample runs can take no precision but float32, and warnings that say so.

    A layer that shares its weight with one that does run is not spared, as the weight would then be stored twice.
    """
    unreached = unreached_nodes(program, {layer.name for unit in units for layer in unit.layers}, samples)
    idle = {name for names in unreached.values() for name in names}
    spared = {unit for unit in units if all(layer.name in idle for layer in unit.layers)}
    in_float = {layer.name for unit in spared for layer in unit.layers}
    warnings = []
    for subgraph, names in unreached.items():
        cause = f"No held-out sample was seen to enter {subgraph.describe()}"
        if count := len(in_float.intersection(names)):
            warnings.append(
                f"{cause}, so the search leaves {counted(count, 'layer')} there in float32. "
                "To quantize that part too, add samples that enter it."
            )
        if count := len(set(names) - in_float):
            warnings.append(
                f"{cause}, so the accuracy says nothing about {counted(count, 'layer')} there whose weight other "
                "layers share. If you use that part, add samples that enter it."
            )
    return [replace(unit, noise={}) if unit in spared else unit for unit in units], warnings
