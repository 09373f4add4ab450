"""Fuses a Conv with the bias, residual Add and activation that follow it."""

import onnx_ir as ir

from onnxscope.engine.graph.values import Array, constant_of, name_of
from onnxscope.engine.ops.registry import ENGINE_DOMAIN
from onnxscope.engine.passes.editor import Decline, Editor, input_of
from onnxscope.engine.passes.tail import match_tail, per_channel_values


def fuse_conv(editor: Editor) -> None:
    for conv in editor.nodes("Conv"):
        with editor.attempt(conv):
            _fuse(editor, conv)


def _fuse(editor: Editor, conv: ir.Node) -> None:
    x, weight, bias = (input_of(conv, index) for index in range(3))
    shape, own_bias, dtype = editor.shape(weight), constant_of(bias), editor.dtype(weight) or editor.dtype(x)
    if dtype is None:
        raise Decline("its type is unknown")

    def as_bias(constant: Array) -> Array | None:
        if not shape or not isinstance(shape[0], int):
            raise Decline("its number of output channels is unknown")
        if bias is not None and own_bias is None:
            raise Decline("its own bias is not a constant, so another cannot be added to it")
        return per_channel_values(constant, len(shape), 1, shape[0])

    tail = match_tail(editor, conv, as_bias)
    if len(tail.nodes) == 1:
        return
    if tail.added_bias is not None:
        total = tail.added_bias if own_bias is None else own_bias + tail.added_bias
        bias = editor.weight(conv, total, f"{name_of(conv)}.bias")
    reason = f"Conv's output feeds only its {tail.describe()}, so one kernel can do it all"
    inputs, attributes = [x, weight, bias, tail.residual, tail.slope], {**conv.attributes, **tail.attributes}
    editor.replace(tail.nodes, "FusedConv", inputs, attributes, reason, domain=ENGINE_DOMAIN)
