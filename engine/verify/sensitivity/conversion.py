"""Tells how a model was made from its reference, so that the advice can fit it."""

from onnxscope.engine.ops.operators import Trait
from onnxscope.engine.ops.program import Program
from onnxscope.engine.records.accuracy import Conversion
from onnxscope.engine.verify.metrics import half_precision_uses


def conversion_between(reference: Program, candidate: Program) -> Conversion:
    """The loss of precision that the candidate has more of than the reference."""
    if _quantized_calls(candidate) > _quantized_calls(reference):
        return "quantization"
    if half_precision_uses(candidate) > half_precision_uses(reference):
        return "float16"
    return "quantization" if _quantized_calls(candidate) else "other"


def _quantized_calls(program: Program) -> int:
    return sum(call.operator.has(Trait.QUANTIZED) or call.op == "DequantizeLinear" for call in program.all_calls())
