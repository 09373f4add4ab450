"""Folds BatchNormalization into the weights of the Conv, ConvTranspose or Gemm before it."""

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.values import is_op
from onnxscope.engine.passes.definition import graph_pass
from onnxscope.engine.passes.editor import Editor
from onnxscope.engine.passes.layers import LAYERS, Layer
from onnxscope.engine.passes.matching import Decline, operand, require_private, required_constant


@graph_pass("fold-bn", "standard", "Fold BatchNormalization into Conv, ConvTranspose or Gemm", removes_kernels=True)
def fold_batch_norm(editor: Editor) -> None:
    """BatchNormalization(W·x + b) → (factor × W)·x + factor × (b − mean) + bias.

    The factor is scale / √(variance + ε), per output channel.
    """
    for norm in editor.nodes("BatchNormalization"):
        with editor.attempt(norm):
            _fold(editor, norm)


def _fold(editor: Editor, norm: ir.Node) -> None:
    layer = operand(norm).producer()
    if layer is None or not is_op(layer, *LAYERS):
        raise Decline(f"it follows {layer.op_type if layer else 'an input'}, not Conv, ConvTranspose or Gemm")
    require_private(layer, [norm])
    if norm.attributes.get_int("training_mode", 0) or any(value.name for value in norm.outputs[1:]):
        raise Decline("it is in training mode")
    if not norm.attributes.get_int("spatial", 1):
        raise Decline("it has statistics per position, not per channel")
    scale, shift, mean, variance = (
        required_constant(value, f"its {role}").astype(np.float64)
        for value, role in zip(norm.inputs[1:], ("scale", "bias", "mean", "variance"), strict=True)
    )
    reason = f"its statistics are constants, so it only scales and shifts each of {layer.op_type}'s output channels"
    with np.errstate(all="ignore"):
        factor = scale / np.sqrt(variance + norm.attributes.get_float("epsilon", 1e-5))
        Layer(editor, layer).fold_after(norm, factor, shift - mean * factor, reason)
