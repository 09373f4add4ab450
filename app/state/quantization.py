"""The latest search for a quantized model."""

from collections.abc import Sequence
from dataclasses import dataclass

from onnxscope.engine.records.quantization import Quantization
from onnxscope.engine.records.steps import PassChoice


@dataclass(frozen=True)
class QuantizationSearch:
    """A search's result. It outlives the current step, since applying a candidate moves on from there."""

    result: Quantization
    after: tuple[PassChoice, ...]  # the passes and edits that lead to the step where it began

    def has_candidate_among(self, choices: Sequence[PassChoice]) -> bool:
        """Whether these hold all steps of some candidate, or the search found none that could be lost."""
        candidates = self.result.candidates
        return not candidates or any(all(step in choices for step in each.steps) for each in candidates)
