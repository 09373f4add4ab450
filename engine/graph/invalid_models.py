"""Tells a model's fault from ours after an unforeseen error.

Nothing is checked in advance, because many models that ONNX's checker rejects can be viewed and run well enough.
"""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

import onnx
import onnx_ir as ir

from onnxscope.engine.graph.inference_gaps import is_beyond_onnx
from onnxscope.engine.graph.inference_rules import STAND_IN_DOMAIN
from onnxscope.engine.graph.shapes import serialized, skeleton_of
from onnxscope.engine.records.errors import ModelError

_UNFORESEEN = (ArithmeticError, AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)


@contextmanager
def invalid_model_context(model: ir.Model) -> Iterator[None]:
    """Turns an unforeseen error into a ModelError if ONNX's checker rejects the model, and else lets it through."""
    try:
        yield
    except _UNFORESEEN as error:
        if (fault := first_fault(model)) is None:
            raise
        raise ModelError(f"The model is invalid, as ONNX's checker says: {fault}") from error


def first_fault(model: ir.Model) -> str | None:
    """What ONNX's checker and strict inference say is wrong with the model's nodes, if anything."""
    try:
        skeleton = skeleton_of(model)
        proto = serialized(skeleton, lambda node: is_beyond_onnx(node, skeleton), _hide_from_checker)
        # What is left are faults of nodes, and none of the bookkeeping that the checker also insists on.
        del proto.graph.output[:]
        proto.graph.name = "model"
        proto.ir_version = onnx.IR_VERSION
        onnx.checker.check_model(_with_ranked_inputs(proto))
        onnx.shape_inference.infer_shapes(proto, check_type=True, strict_mode=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, *_UNFORESEEN) as error:
        return " ".join(str(error).split())[:400]
    return None


def _hide_from_checker(node: onnx.NodeProto) -> None:
    """Makes it a custom operator, of which the checker has no opinion."""
    node.domain = STAND_IN_DOMAIN


def _with_ranked_inputs(proto: onnx.ModelProto) -> onnx.ModelProto:
    """A copy in which each input has some rank. The checker asks for one, and runtimes do not."""
    ranked = copy.deepcopy(proto)
    for value in ranked.graph.input:
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.shape.SetInParent()
    return ranked
