"""Conv, ConvTranspose and Gemm as linear layers whose weights can take in a scale and a shift."""

import ml_dtypes
import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.values import Array, DType
from onnxscope.engine.ops.common import is_float
from onnxscope.engine.passes.editor import Editor
from onnxscope.engine.passes.matching import Decline, input_of, required_constant

LAYERS = ("Conv", "ConvTranspose", "Gemm")


class Layer:
    def __init__(self, editor: Editor, node: ir.Node) -> None:
        self._editor, self.node = editor, node
        self.weight = required_constant(node.inputs[1], f"{node.op_type}'s weight")
        if not is_float(self.weight.dtype) or self.weight.ndim < 2 or not self.weight.size:
            raise Decline(f"{node.op_type}'s weight does not hold floats")
        if node.op_type == "Gemm" and editor.opset >= 29 and editor.rank(node.outputs[0]) != 2:
            raise Decline("Gemm's output is not known to be a matrix")
        self.rank = self.weight.ndim
        group = node.attributes.get_int("group", 1)
        # Each weight is [group, a, b, taps], where a and b are a group's output and input channels in either order.
        self._grouped = self.weight.reshape(group, len(self.weight) // group, self.weight.shape[1], -1)
        self._output_axis = 1 if node.op_type == "Conv" or node.attributes.get_int("transB") else 2
        self.outputs, self.inputs = (
            group * self._grouped.shape[at] for at in (self._output_axis, 3 - self._output_axis)
        )

    def fold_after(self, last: ir.Node, factor: Array | None, shift: Array | None, reason: str) -> None:
        """Makes the layer give factor × its result + shift, per output channel, in the place of `last`."""
        node, bias = self.node, None
        if (own := input_of(node, 2)) is not None:
            bias = required_constant(own, f"{node.op_type}'s bias").astype(np.float64) * node.attributes.get_float(
                "beta", 1.0
            )
            bias = bias if factor is None else bias * factor
        if shift is not None:
            bias = shift if bias is None else bias + shift
        weight = node.inputs[1] if factor is None else self._scaled(factor, self._output_axis)
        inputs = [
            node.inputs[0],
            weight,
            None if bias is None else narrowed(bias, self.weight.dtype, small_is_fine=True),
        ]
        attributes = {name: attribute for name, attribute in node.attributes.items() if name != "beta"}
        self._editor.replace([node, last], node.op_type, inputs, attributes, reason)

    def fold_before(self, source: ir.Value, factor: Array, reason: str) -> None:
        """Makes the layer read `source`, scaled per input channel."""
        inputs = [source, self._scaled(factor, 3 - self._output_axis), *self.node.inputs[2:]]
        self._editor.replace([self.node], self.node.op_type, inputs, self.node.attributes, reason)

    def _scaled(self, factor: Array, axis: int) -> Array:
        spread = [size if at in (0, axis) else 1 for at, size in enumerate(self._grouped.shape)]
        if factor.size != np.prod(spread):
            raise Decline(f"it has {factor.size} channels, and {self.node.op_type} has {np.prod(spread)}")
        with np.errstate(all="ignore"):
            scaled = self._grouped * factor.astype(np.float64).reshape(spread)
        return narrowed(scaled, self.weight.dtype).reshape(self.weight.shape)


def narrowed(values: Array, dtype: DType, small_is_fine: bool = False) -> Array:
    with np.errstate(all="ignore"):
        result = values.astype(dtype)
    if not np.isfinite(result).all():
        raise Decline(f"the folded weights would not be finite in {dtype}")
    if not small_is_fine and 0 < np.abs(values).max() < 16 * float(ml_dtypes.finfo(dtype).tiny):
        raise Decline(f"the folded weights would be too small for {dtype}")
    return result


def per_channel_values(constant: Array, rank: int, axis: int, channels: int) -> Array | None:
    """The constant as one value per channel, if that is what it amounts to beside a tensor of this rank."""
    aligned = (1,) * (rank - constant.ndim) + constant.shape
    others = (size for at, size in enumerate(aligned) if at != axis)
    if constant.ndim > rank or any(size != 1 for size in others) or constant.size not in (1, channels):
        return None
    return np.broadcast_to(constant.ravel(), (channels,))
