"""Fusion of a Conv with its epilogue, in either layout."""

from typing import Any

import onnx_ir as ir

from onnxscope.engine.graph.values import ENGINE_DOMAIN, Array, constant_of, is_op
from onnxscope.engine.passes.definition import graph_pass
from onnxscope.engine.passes.editor import Editor
from onnxscope.engine.passes.epilogue import Epilogue, EpilogueMatcher
from onnxscope.engine.passes.layers import per_channel_values
from onnxscope.engine.passes.matching import Decline, input_of


@graph_pass("fuse-conv", "engine", "Fuse Conv with its bias, residual Add and activation", removes_kernels=True)
def fuse_conv(editor: Editor) -> None:
    """activation(Conv(x, W, b) + bias + residual) → FusedConv(x, W, b + bias, residual)."""
    matcher = EpilogueMatcher(editor)
    for conv in editor.nodes():
        is_fused = conv.domain == ENGINE_DOMAIN and conv.op_type == "FusedConv"
        if is_op(conv, "Conv") or (is_fused and "activation" not in conv.attributes):
            with editor.attempt(conv):
                epilogue, inputs, attributes = match_convolution(editor, matcher, conv)
                if epilogue.parts:
                    reason = f"Conv's output feeds only its {epilogue.describe()}, so one kernel can do it all"
                    editor.replace(epilogue.nodes, "FusedConv", inputs, attributes, reason, domain=ENGINE_DOMAIN)


def match_convolution(
    editor: Editor, matcher: EpilogueMatcher, conv: ir.Node
) -> tuple[Epilogue, list[ir.Value | Array | None], dict[str, Any]]:
    """Matches a convolution's epilogue. Returns it, with the inputs and attributes of the fused node."""
    x, weight, bias, residual = (input_of(conv, index) for index in range(4))
    shape = editor.shape(weight)
    own_bias = constant_of(bias)
    transposed = conv.op_type == "ConvTranspose"
    output_axis = 1 if transposed else 0  # of the weight
    if editor.dtype(conv.outputs[0]) is None:
        raise Decline("its type is unknown")

    def as_bias(constant: Array) -> Array | None:
        channels = shape[output_axis] if shape else None
        if not shape or not isinstance(channels, int):
            raise Decline("its number of output channels is unknown")
        if bias is not None and own_bias is None:
            raise Decline("its own bias is not a constant, so another cannot be added to it")
        axis = len(shape) - 1 if conv.attributes.get_string("layout") == "NHWC" else 1
        if transposed:
            channels *= conv.attributes.get_int("group", 1)
        return per_channel_values(constant, len(shape), axis, channels)

    epilogue = matcher.match([conv], as_bias, residual)
    fused_bias = bias if epilogue.added_bias is None else epilogue.bias_with(own_bias)
    inputs = [x, weight, fused_bias, epilogue.residual, epilogue.slope]
    return epilogue, inputs, {**conv.attributes, **epilogue.attributes}
