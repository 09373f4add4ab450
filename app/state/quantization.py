"""The latest search for a quantized model."""

from dataclasses import dataclass

from onnxscope.engine.records.quantization import Quantization
from onnxscope.engine.records.steps import PassChoice


@dataclass(frozen=True)
class QuantizationSearch:
    """A search's result. It outlives the current step, since applying a candidate moves on from there."""

    result: Quantization
    after: tuple[PassChoice, ...]  # the passes and edits that lead to the step where it began
