"""Fuses a Conv with the bias, residual Add and activation that follow it, in either layout."""

from typing import Any

import onnx_ir as ir

from onnxscope.engine.graph.values import ENGINE_DOMAIN, Array, constant_of, is_op
from onnxscope.engine.passes.definition import graph_pass
from onnxscope.engine.passes.editor import Editor
from onnxscope.engine.passes.epilogue import Epilogue, TailMatcher
from onnxscope.engine.passes.layers import per_channel_values
from onnxscope.engine.passes.matching import Decline, input_of


@graph_pass("fuse-conv", "engine", "Fuse Conv with its bias, residual Add and activation", removes_kernels=True)
def fuse_conv(editor: Editor) -> None:
    matcher = TailMatcher(editor)
    for conv in editor.nodes():
        unfinished = (conv.domain, conv.op_type) == (ENGINE_DOMAIN, "FusedConv") and "activation" not in conv.attributes
        if is_op(conv, "Conv") or unfinished:
            with editor.attempt(conv):
                tail, inputs, attributes = match_convolution(editor, matcher, conv)
                if tail.parts:
                    reason = f"Conv's output feeds only its {tail.describe()}, so one kernel can do it all"
                    editor.replace(tail.nodes, "FusedConv", inputs, attributes, reason, domain=ENGINE_DOMAIN)


def match_convolution(
    editor: Editor, matcher: TailMatcher, conv: ir.Node
) -> tuple[Epilogue, list[ir.Value | Array | None], dict[str, Any]]:
    """What follows the node, and the inputs and attributes of the fused node that does it all."""
    x, weight, bias, residual = (input_of(conv, index) for index in range(4))
    shape, own_bias, transposed = editor.shape(weight), constant_of(bias), conv.op_type == "ConvTranspose"
    if editor.dtype(conv.outputs[0]) is None:
        raise Decline("its type is unknown")

    def as_bias(constant: Array) -> Array | None:
        if not shape or not isinstance(channels := shape[transposed], int):
            raise Decline("its number of output channels is unknown")
        if bias is not None and own_bias is None:
            raise Decline("its own bias is not a constant, so another cannot be added to it")
        axis = len(shape) - 1 if conv.attributes.get_string("layout") == "NHWC" else 1
        channels *= conv.attributes.get_int("group", 1) if transposed else 1
        return per_channel_values(constant, len(shape), axis, channels)

    tail = matcher.match([conv], as_bias, residual)
    inputs = [x, weight, bias if tail.added_bias is None else tail.bias_with(own_bias), tail.residual, tail.slope]
    return tail, inputs, {**conv.attributes, **tail.attributes}
