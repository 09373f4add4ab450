"""Dynamic int8: a matmul's weight is stored as int8, and its input is quantized by its own range in every run."""

import onnx_ir as ir

from onnxscope.engine.graph.values import Array, name_of
from onnxscope.engine.passes.definition import graph_pass
from onnxscope.engine.passes.editor import Editor
from onnxscope.engine.passes.quantize.calibration import Calibration
from onnxscope.engine.passes.quantize.layers import MATMULS, Layer, finish_matmul, layers_to_quantize
from onnxscope.engine.passes.quantize.opsets import require_opset
from onnxscope.engine.passes.quantize.options import FULL_RANGE_NOTE, Keep, ReduceRange
from onnxscope.engine.passes.quantize.rounding import FULL_LIMIT, REDUCED_LIMIT, ChannelWeights, round_channels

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
    """x·W → Cast(MatMulInteger(q, Ŵ, z)) × (s × scales of Ŵ), where q, s, z = DynamicQuantizeLinear(x)."""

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


class _Rewriter:
    """Rewrites layers one by one. Those with the same input or weight share its quantized form."""

    def __init__(self, editor: Editor, limit: int) -> None:
        self._editor = editor
        self._limit = limit
        self._calibration = editor.calibration or Calibration()
        self._inputs: dict[tuple[ir.Value, object], ir.Node] = {}  # by value and graph
        self._weights: dict[tuple[ir.Value, bool], tuple[ir.Value, ir.Value]] = {}

    def rewrite(self, layer: Layer) -> None:
        rounded, shift = self._calibration.remember(("dynamic", layer.name, self._limit), lambda: self._round(layer))
        patch = self._editor.patch(layer.node)
        weight_key = (layer.weight, layer.is_transposed)
        if weight_key not in self._weights:
            name = name_of(layer.weight)
            self._weights[weight_key] = (
                patch.weight(rounded.levels.T, f"{name}.int8", layer.weight),
                patch.weight(rounded.scales, f"{name}.scale", layer.weight),
            )
        weight, weight_scales = self._weights[weight_key]
        input_key = (layer.source, layer.node.graph)
        if input_key not in self._inputs:
            self._inputs[input_key] = patch.node("DynamicQuantizeLinear", [layer.source], {}, outputs=3)
        levels, scale, zero_point = self._inputs[input_key].outputs
        sums = patch.add("Cast", patch.add("MatMulInteger", levels, weight, zero_point), to=ir.DataType.FLOAT)
        product = patch.add("Mul", sums, patch.add("Mul", scale, weight_scales))
        finish_matmul(patch, layer, product, shift, "its weight is a constant matrix")

    def _round(self, layer: Layer) -> tuple[ChannelWeights, Array | None]:
        """The rounded weight, and the shift that it gives the outputs if samples have shown the input's mean."""
        rounded = round_channels(layer.rows, self._limit)
        channels = self._calibration.channels.get(layer.name)
        return rounded, None if channels is None else rounded.shift(layer, channels.mean, channels.mean)
