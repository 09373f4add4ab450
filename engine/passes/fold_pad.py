"""Folds zero padding into the Conv or ConvTranspose that reads it."""

import onnx_ir as ir

from onnxscope.engine.graph.values import attribute_values
from onnxscope.engine.ops.layout import pad_widths
from onnxscope.engine.passes.definition import graph_pass
from onnxscope.engine.passes.editor import Editor
from onnxscope.engine.passes.matching import Decline, input_of, made_by, operand, parameter, required_constant


@graph_pass("fold-pad", "standard", "Fold zero padding into Conv and ConvTranspose", removes_kernels=True)
def fold_pad(editor: Editor) -> None:
    """Conv(Pad(x, p), pads=q) → Conv(x, pads=q + p), for padding with zeros.

    ConvTranspose's pads crop its output, so there they become q − stride × p.
    """
    for node in editor.nodes("Conv", "ConvTranspose", "MaxPool"):
        if (pad := made_by(node.inputs[0], "Pad")) is not None:
            with editor.attempt(node):
                _fold(editor, pad, node)


def _fold(editor: Editor, pad: ir.Node, layer: ir.Node) -> None:
    if layer.op_type == "MaxPool":
        raise Decline("MaxPool ignores its own padding, where the Pad before it adds values")
    if not _pads_with_zeros(pad):
        raise Decline("the Pad before it does not pad with zeros")
    attributes = attribute_values(layer)
    auto_pad = attributes.pop("auto_pad", "NOTSET")
    if auto_pad.startswith("SAME") or "output_shape" in attributes:
        raise Decline("it works out its own padding")
    if (rank := editor.rank(layer.inputs[1])) is None:
        raise Decline("its number of dimensions is unknown")

    widths = pad_widths(rank, parameter(pad, "pads", 1) or [], parameter(pad, "axes", 3))
    extra = [begin for begin, _ in widths[2:]] + [end for _, end in widths[2:]]
    if any(begin or end for begin, end in widths[:2]) or min(extra) < 0:
        raise Decline("the Pad before it crops, or pads the batch or the channels")
    if layer.op_type == "ConvTranspose":
        # Each added pixel makes a stride more output, which is the same as cropping that much less.
        strides = attributes.get("strides", [1] * (rank - 2))
        extra = [-width * stride for width, stride in zip(extra, [*strides, *strides], strict=True)]
    own_pads = attributes.get("pads", [0] * len(extra))
    attributes["pads"] = [own + more for own, more in zip(own_pads, extra, strict=True)]
    if min(attributes["pads"]) < 0:
        raise Decline("it crops less than the Pad before it adds")
    inputs = [operand(pad), *layer.inputs[1:]]
    editor.replace([layer], layer.op_type, inputs, attributes, f"{layer.op_type} can do the zero padding itself")


def _pads_with_zeros(pad: ir.Node) -> bool:
    if pad.attributes.get_float("value", 0.0):
        return False
    value = input_of(pad, 2)
    if value is not None and required_constant(value, "Pad's value").any():
        return False
    return pad.attributes.get_string("mode", "constant") == "constant"
