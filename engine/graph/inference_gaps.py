"""Finds the nodes that onnx's shape inference does not know, or to which it gives other sizes than runtimes do."""

from collections.abc import Iterable

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.inference_rules import is_extension
from onnxscope.engine.graph.values import OPEN_ENDS, constant_of, is_op, stored_tensor


def standard_opset(model: ir.Model) -> int:
    return model.opset_imports.get("", 1)


def is_beyond_onnx(node: ir.Node, model: ir.Model) -> bool:
    """Whether runtimes run the node, though onnx does not know its operator or may get its results' shapes wrong."""
    if node.op_identifier() in model.functions:
        return False
    return is_extension(node.domain, node.op_type, standard_opset(model)) or _is_misjudged(node, model)


def _is_misjudged(node: ir.Node, model: ir.Model) -> bool:
    """Whether onnx's inference can give this node other sizes than runtimes do."""
    if is_op(node, "Squeeze"):
        return _has_empty_axes(node)
    if is_op(node, "Range"):
        return _reads_function_input(node.inputs, model) or _may_round_its_length(node)
    if is_op(node, "Slice"):
        return _steps_back_to_open_end(node)
    if is_op(node, "SplitToSequence"):
        return _may_drop_its_axis(node)
    if not is_op(node, "Resize", "Upsample", "ConvTranspose", "MaxPool", "AveragePool", "LpPool"):
        return False
    if any(attribute.is_ref() for attribute in node.attributes.values()):
        return True
    if is_op(node, "Resize", "Upsample") and _reads_function_input(node.inputs[1:], model):
        return True
    given = {name: attribute.value for name, attribute in node.attributes.items()}
    if is_op(node, "Resize", "Upsample"):
        scales = [given.get("scales", ()), *(constant_of(value) for value in node.inputs[1:])]
        # Scales that are exact in a few bits give the same sizes however they are rounded.
        return any(np.any(np.asarray(each, np.float64) * 1024 % 1) for each in scales if each is not None)
    has_same_padding = str(given.get("auto_pad")).startswith("SAME")
    if is_op(node, "ConvTranspose"):
        return has_same_padding
    is_dilated = any(dilation > 1 for dilation in given.get("dilations", ()))
    return bool(given.get("ceil_mode")) or (has_same_padding and is_dilated)


def _may_round_its_length(node: ir.Node) -> bool:
    """Whether a Range is of floats. Those that are constant and whole give one length however it is computed."""
    for value in filter(None, node.inputs):
        constant = constant_of(value)
        if constant is None and value.dtype is not None and value.dtype.is_floating_point():
            return True
        if (
            constant is not None
            and constant.dtype.kind == "f"
            and np.any((constant % 1 != 0) | (abs(constant) > 2**22))
        ):
            return True
    return False


def _steps_back_to_open_end(node: ir.Node) -> bool:
    """Whether a Slice goes backwards to the largest integer. To onnx it takes nothing, and to ONNX Runtime the rest."""
    if len(node.inputs) < 5:
        return False
    ends = constant_of(node.inputs[2])
    steps = constant_of(node.inputs[4])
    if ends is None or steps is None or ends.shape != steps.shape:
        return False
    return bool(np.any(np.isin(ends, OPEN_ENDS) & (steps < 0)))


def _may_drop_its_axis(node: ir.Node) -> bool:
    """Whether a SplitToSequence may have a scalar split and keepdims=0, which onnx ignores and ONNX Runtime obeys."""
    keepdims = node.attributes.get("keepdims")
    if keepdims is None or keepdims.value or not any(node.inputs[1:]):
        return False
    split = constant_of(node.inputs[1])
    return split is None or split.ndim == 0


def is_unbind(node: ir.Node) -> bool:
    """Whether the node splits a tensor into parts of size 1 and drops their axis, as it would without its split."""
    if not is_op(node, "SplitToSequence") or not _may_drop_its_axis(node) or node.attributes["keepdims"].is_ref():
        return False
    split = constant_of(node.inputs[1])
    return split is not None and split.item() == 1


def _has_empty_axes(squeeze: ir.Node) -> bool:
    """Whether a Squeeze lists no axes. To onnx it then removes none, and to runtimes all of size 1."""
    if "axes" in squeeze.attributes:
        return not squeeze.attributes["axes"].value
    axes = constant_of(squeeze.inputs[1]) if len(squeeze.inputs) > 1 else None
    return axes is not None and not axes.size


def _reads_function_input(values: Iterable[ir.Value | None], model: ir.Model) -> bool:
    """Whether one of the values is an argument, which onnx looks up at each call and this module does not."""
    return any(value in function.inputs for function in model.functions.values() for value in values)


def misses_rank(node: ir.Node, model: ir.Model) -> bool:
    """Whether it is a Reshape to a computed target, whose length older opsets' inference does not look at."""
    if not is_op(node, "Reshape") or standard_opset(model) >= 14:
        return False
    target = node.inputs[1:]
    return not _reads_function_input(target, model) and all(x is None or stored_tensor(x) is None for x in target)
