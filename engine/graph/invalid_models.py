"""Tells a model's fault from ours after an unforeseen error.

Nothing is checked in advance, because many models that ONNX's checker rejects can be viewed and run well enough.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import onnx
import onnx_ir as ir

from onnxscope.engine.graph.shapes import skeleton_of
from onnxscope.engine.records.errors import ModelError

_UNFORESEEN = (ArithmeticError, AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)


@contextmanager
def invalid_model_context(model: ir.Model) -> Iterator[None]:
    """Turns an unforeseen error into a ModelError if ONNX's checker rejects the model, and else lets it through."""
    try:
        yield
    except _UNFORESEEN as error:
        if (fault := _first_fault(model)) is None:
            raise
        raise ModelError(f"The model is invalid, as ONNX's checker says: {fault}") from error


def _first_fault(model: ir.Model) -> str | None:
    try:
        proto = ir.serde.serialize_model(skeleton_of(model))
        # What is left are faults of nodes, and none of the bookkeeping that the checker also insists on.
        del proto.graph.output[:]
        proto.graph.name = "model"
        proto.ir_version = onnx.IR_VERSION
        onnx.checker.check_model(proto, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, *_UNFORESEEN) as error:
        return " ".join(str(error).split())[:400]
    return None
