"""Conv, ConvTranspose and Gemm as linear layers, y = W·x + b, whose constants can absorb a scale and a shift."""

import ml_dtypes
import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.values import Array, DType
from onnxscope.engine.ops.common import is_float
from onnxscope.engine.passes.editor import Editor
from onnxscope.engine.passes.matching import Decline, input_of, required_constant

LAYERS = ("Conv", "ConvTranspose", "Gemm")


class Layer:
    """A linear layer with a constant weight of floats. Any other node is declined."""

    def __init__(self, editor: Editor, node: ir.Node) -> None:
        self._editor = editor
        self.node = node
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
        self._input_axis = 2 if self._output_axis == 1 else 1
        self.output_channels = group * self._grouped.shape[self._output_axis]
        self.input_channels = group * self._grouped.shape[self._input_axis]

    def fold_after(self, last: ir.Node, factor: Array | None, shift: Array | None, reason: str) -> None:
        """factor × (W·x + b) + shift → (factor × W)·x + (factor × b + shift), per output channel.

        The layer then gives the result of `last`.
        """
        node = self.node
        bias = self._bias()
        if bias is not None and factor is not None:
            bias = bias * factor
        if shift is not None:
            bias = shift if bias is None else bias + shift
        weight = node.inputs[1] if factor is None else self._scaled(factor, self._output_axis)
        if bias is not None:
            bias = _narrowed(bias, self.weight.dtype, may_underflow=True)
        attributes = {name: attribute for name, attribute in node.attributes.items() if name != "beta"}
        self._editor.replace([node, last], node.op_type, [node.inputs[0], weight, bias], attributes, reason)

    def fold_before(self, source: ir.Value, factor: Array, reason: str) -> None:
        """W·(factor × source) + b → (W × factor)·source + b, per input channel."""
        inputs = [source, self._scaled(factor, self._input_axis), *self.node.inputs[2:]]
        self._editor.replace([self.node], self.node.op_type, inputs, self.node.attributes, reason)

    def _bias(self) -> Array | None:
        """Returns the bias in float64, with Gemm's beta multiplied in."""
        if (value := input_of(self.node, 2)) is None:
            return None
        bias = required_constant(value, f"{self.node.op_type}'s bias").astype(np.float64)
        return bias * self.node.attributes.get_float("beta", 1.0)

    def _scaled(self, factor: Array, axis: int) -> Array:
        spread = [size if at in (0, axis) else 1 for at, size in enumerate(self._grouped.shape)]
        if factor.size != np.prod(spread):
            raise Decline(f"it has {factor.size} channels, and {self.node.op_type} has {np.prod(spread)}")
        with np.errstate(all="ignore"):
            scaled = self._grouped * factor.astype(np.float64).reshape(spread)
        return _narrowed(scaled, self.weight.dtype).reshape(self.weight.shape)


def _narrowed(values: Array, dtype: DType, may_underflow: bool = False) -> Array:
    """Casts folded values back to the layer's type, and declines if that would ruin them."""
    with np.errstate(all="ignore"):
        result = values.astype(dtype)
    if not np.isfinite(result).all():
        raise Decline(f"the folded weights would not be finite in {dtype}")
    if not may_underflow and 0 < np.abs(values).max() < 16 * float(ml_dtypes.finfo(dtype).tiny):
        raise Decline(f"the folded weights would be too small for {dtype}")
    return result


def per_channel_values(constant: Array, rank: int, axis: int, channels: int) -> Array | None:
    """Returns the constant as one value per channel, if it broadcasts that way to a tensor of this rank."""
    aligned = (1,) * (rank - constant.ndim) + constant.shape
    others = (size for at, size in enumerate(aligned) if at != axis)
    if constant.ndim > rank or any(size != 1 for size in others) or constant.size not in (1, channels):
        return None
    return np.broadcast_to(constant.ravel(), (channels,))
