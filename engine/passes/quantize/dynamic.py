"""Dynamic int8: a matmul's weight is stored as int8, and its input is quantized by its own range in every run."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.values import Array, name_of
from onnxscope.engine.passes.definition import graph_pass
from onnxscope.engine.passes.editor import Editor, Patch
from onnxscope.engine.passes.quantize.calibration import Calibration
from onnxscope.engine.passes.quantize.layers import MATMULS, Layer, finish_matmul, layers_to_quantize
from onnxscope.engine.passes.quantize.opsets import require_opset
from onnxscope.engine.passes.quantize.options import FULL_RANGE_NOTE, Keep, ReduceRange
from onnxscope.engine.passes.quantize.rounding import FULL_LIMIT, REDUCED_LIMIT, ChannelWeights, round_channels
from onnxscope.engine.passes.quantize.smoothing import Smoothing, choose_smoothing

_OPSET = 11  # of DynamicQuantizeLinear


@graph_pass(
    "quantize-dynamic",
    "standard",
    "Quantize matmuls to int8, with ranges found in each run",
    default=False,
    lossy=True,
    calibration="optional",
)
def quantize_dynamic(editor: Editor, *, keep: Keep = (), reduce_range: ReduceRange = True) -> None:
    """x·W → Cast(MatMulInteger(q, Ŵ, z)) × (s × scales of Ŵ), where q, s, z = DynamicQuantizeLinear(x).

    Where samples show outliers in some channels of x, a Mul shrinks those first, and W makes up for it.
    """

    def layers() -> list[Layer]:
        return list(layers_to_quantize(editor, "quantize-dynamic", MATMULS, keep))

    if not layers():
        return
    require_opset(editor, _OPSET)
    rewriter = _Rewriter(editor, REDUCED_LIMIT if reduce_range else FULL_LIMIT)
    for layer in layers():
        with editor.attempt(layer.node):
            rewriter.rewrite(layer)
    if editor.rewrites and not reduce_range:
        editor.notes.append(FULL_RANGE_NOTE)


@dataclass(frozen=True)
class _Rounded:
    """A layer's weight as integers. Samples also give the shift that bias correction undoes, and any smoothing."""

    weights: ChannelWeights
    shift: Array | None
    smoothing: Smoothing | None


class _Rewriter:
    """Rewrites layers one by one. Those with the same input or weight share its quantized form."""

    def __init__(self, editor: Editor, limit: int) -> None:
        self._editor = editor
        self._limit = limit
        self._calibration = editor.calibration or Calibration()
        self._inputs: dict[tuple[ir.Value, object, float], ir.Node] = {}  # by value, graph and strength of smoothing
        self._weights: dict[tuple[ir.Value, bool], tuple[ir.Value, ir.Value]] = {}

    def rewrite(self, layer: Layer) -> None:
        key = ("dynamic", layer.name, self._limit, layer.has_shared_weight)
        rounded = self._calibration.remember(key, lambda: self._round(layer))
        patch = self._editor.patch(layer.node)
        weight, weight_scales = self._stored_weight(patch, layer, rounded.weights)
        levels, scale, zero_point = self._quantized_input(patch, layer, rounded.smoothing).outputs
        sums = patch.add("Cast", patch.add("MatMulInteger", levels, weight, zero_point), to=ir.DataType.FLOAT)
        product = patch.add("Mul", sums, patch.add("Mul", scale, weight_scales))
        reason = "its weight is a constant matrix"
        if rounded.smoothing is not None:
            reason += ", which also takes over the outliers of its input"
        finish_matmul(patch, layer, product, rounded.shift, reason)

    def _stored_weight(self, patch: Patch, layer: Layer, weights: ChannelWeights) -> tuple[ir.Value, ir.Value]:
        key = (layer.weight, layer.is_transposed)
        if key not in self._weights:
            name = name_of(layer.weight)
            self._weights[key] = (
                patch.weight(weights.levels.T, f"{name}.int8", layer.weight),
                patch.weight(weights.scales, f"{name}.scale", layer.weight),
            )
        return self._weights[key]

    def _quantized_input(self, patch: Patch, layer: Layer, smoothing: Smoothing | None) -> ir.Node:
        key = (layer.source, layer.node.graph, smoothing.strength if smoothing else 0)
        if key not in self._inputs:
            source = layer.source if smoothing is None else patch.add("Mul", layer.source, 1 / smoothing.factors)
            self._inputs[key] = patch.node("DynamicQuantizeLinear", [source], {}, outputs=3)
        return self._inputs[key]

    def _round(self, layer: Layer) -> _Rounded:
        channels = self._calibration.channels.get(layer.name)
        if channels is None:
            return _Rounded(round_channels(layer.rows, self._limit), None, None)
        smoothing = choose_smoothing(layer, channels, self._limit)
        factors = np.float32(1) if smoothing is None else smoothing.factors
        weights = round_channels(layer.rows * factors, self._limit)
        return _Rounded(weights, weights.shift(layer, channels.mean, channels.mean / factors), smoothing)
