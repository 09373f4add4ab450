"""Folds BatchNormalization into the weights of the Conv, ConvTranspose or Gemm before it."""

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.values import Array, is_op, is_used, name_of
from onnxscope.engine.passes.editor import Decline, Editor, input_of, require_private, required_constant


def fold_batch_norm(editor: Editor) -> None:
    for norm in editor.nodes("BatchNormalization"):
        with editor.attempt(norm):
            _fold(editor, norm)


def _fold(editor: Editor, norm: ir.Node) -> None:
    layer = norm.inputs[0].producer() if norm.inputs[0] else None
    if layer is None or not is_op(layer, "Conv", "ConvTranspose", "Gemm"):
        raise Decline(f"it follows {layer.op_type if layer else 'an input'}, not Conv, ConvTranspose or Gemm")
    require_private(layer, [norm])
    if norm.attributes.get_int("training_mode", 0) or any(value.name or is_used(value) for value in norm.outputs[1:]):
        raise Decline("it is in training mode")
    if not norm.attributes.get_int("spatial", 1):
        raise Decline("it has statistics per position, not per channel")
    if layer.op_type == "Gemm" and len(editor.shape(layer.outputs[0]) or ()) != 2:
        raise Decline("Gemm's output is not known to be a matrix")

    scale, shift, mean, variance = (
        required_constant(value, f"its {role}").astype(np.float64)
        for value, role in zip(norm.inputs[1:], ("scale", "bias", "mean", "variance"), strict=True)
    )
    weight = required_constant(layer.inputs[1], f"{layer.op_type}'s weight")
    old_bias = required_constant(layer.inputs[2], f"{layer.op_type}'s bias") if input_of(layer, 2) else np.zeros(())
    attributes = {name: attribute for name, attribute in layer.attributes.items() if name != "beta"}
    with np.errstate(all="ignore"):
        factor = scale / np.sqrt(variance + norm.attributes.get_float("epsilon", 1e-5))
        folded = [
            _scaled_weight(layer, weight.astype(np.float64), factor).astype(weight.dtype),
            ((old_bias.astype(np.float64) * layer.attributes.get_float("beta", 1.0) - mean) * factor + shift).astype(
                weight.dtype
            ),
        ]
    if not all(np.isfinite(array).all() for array in folded):
        raise Decline(f"the folded weights would not be finite in {weight.dtype}")
    names = (f"{name_of(layer)}.weight", f"{name_of(layer)}.bias")
    inputs = [layer.inputs[0], *(editor.weight(layer, array, name) for array, name in zip(folded, names, strict=True))]
    reason = f"its statistics are constants, so it only scales and shifts each of {layer.op_type}'s output channels"
    editor.replace([layer, norm], layer.op_type, inputs, attributes, reason)


def _scaled_weight(layer: ir.Node, weight: Array, factor: Array) -> Array:
    """Each operator keeps its output channels elsewhere in the weight."""
    if layer.op_type == "ConvTranspose":
        group = layer.attributes.get_int("group", 1)
        view, spread = (group, -1, weight.shape[1], weight[0, 0].size), (group, 1, weight.shape[1], 1)
    elif layer.op_type == "Gemm" and not layer.attributes.get_int("transB", 0):
        view, spread = (1, 1, -1, weight.shape[1]), (1, 1, 1, weight.shape[1])
    else:
        view, spread = (1, 1, len(weight), -1), (1, 1, len(weight), 1)
    if factor.shape != (np.prod(spread),):
        raise Decline(f"it has {factor.size} channels, and {layer.op_type} gives {np.prod(spread)}")
    return np.asarray(weight.reshape(view) * factor.reshape(spread)).reshape(weight.shape)
