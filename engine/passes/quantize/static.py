"""Static int8 in QDQ form: uint8 activations with calibrated ranges, and int8 weights with a scale for each channel."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.values import Array, constant_of, is_op, name_of
from onnxscope.engine.passes.definition import Option, graph_pass
from onnxscope.engine.passes.editor import Editor, Patch
from onnxscope.engine.passes.keep_lists import kept_nodes
from onnxscope.engine.passes.matching import Decline, input_of, made_by, operand, sole_consumer
from onnxscope.engine.passes.quantize.calibration import Calibration, Grid, RangeMethod
from onnxscope.engine.passes.quantize.layers import MATMULS, Layer, as_layer, finish_matmul, layers_to_quantize
from onnxscope.engine.passes.quantize.opsets import require_opset
from onnxscope.engine.passes.quantize.options import FULL_RANGE_NOTE, Keep, ReduceRange
from onnxscope.engine.passes.quantize.placement import MOVING_OPS, Site, layer_site, place
from onnxscope.engine.passes.quantize.rounding import FULL_LIMIT, REDUCED_LIMIT, ChannelWeights, round_channels
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.text.wording import counted

_OPSET = 13  # the first with a scale for each channel
# Half of int32's range is for the bias, and half for the sum that it is added to.
_MAX_BIAS_LEVEL = 2**30

_Ranges = Annotated[RangeMethod, Option("minmax covers all values that were seen, and mse clips rare ones.")]


@graph_pass(
    "quantize-static",
    "standard",
    "Quantize to int8 in QDQ form, with ranges from the samples",
    default=False,
    lossy=True,
    calibration="required",
)
def quantize_static(
    editor: Editor, *, keep: Keep = (), ranges: _Ranges = "mse", reduce_range: ReduceRange = True
) -> None:
    """f(x, W, b) → DQ(Q(f(DQ(Q(x)), DQ(Ŵ), DQ(b̂)))), where b̂ also undoes the shift of each channel's mean."""
    calibration = editor.calibration
    if calibration is None:
        raise UsageError("quantize-static needs samples to calibrate on.")
    rewriter = _Rewriter(editor, calibration, ranges, REDUCED_LIMIT if reduce_range else FULL_LIMIT)

    def rounded_layers() -> dict[ir.Node, _Rounded]:
        rounded = {}
        for layer in layers_to_quantize(editor, "quantize-static", ("Conv", *MATMULS), keep):
            with editor.attempt(layer.node):
                rounded[layer.node] = rewriter.round(layer)
        return rounded

    if not rounded_layers():
        return
    require_opset(editor, _OPSET)
    layers = rounded_layers()
    kept = kept_nodes(editor, keep, "quantize-static.keep")
    for site in place(editor.model.graph, layers, kept, rewriter.has_range):
        rewriter.rewrite(site, layers.get(site.node))
    _shield_float_layers(editor)
    kind = "generated sample" if calibration.generated else "sample"
    editor.notes.append(f"The ranges come from {counted(calibration.samples, kind)}.")
    if not reduce_range:
        editor.notes.append(FULL_RANGE_NOTE)


@dataclass(frozen=True)
class _Rounded:
    """A layer's weight as integers, with the shift that bias correction undoes."""

    weights: ChannelWeights
    shift: Array


class _Rewriter:
    """Puts Q and DQ nodes around sites in running order. Each tensor is quantized once, for all that read it."""

    def __init__(self, editor: Editor, calibration: Calibration, ranges: RangeMethod, limit: int) -> None:
        self._editor = editor
        self._calibration = calibration
        self._ranges = ranges
        self._limit = limit
        self._dequantized: dict[str, tuple[ir.Value, Grid]] = {}  # by the float tensor's name

    def has_range(self, value: ir.Value) -> bool:
        return name_of(value) in self._calibration.tensors

    def round(self, layer: Layer) -> _Rounded:
        """Rounds a layer's weight, or declines a layer that cannot be quantized statically."""
        if layer.node.graph is not self._editor.model.graph:
            raise Decline("it is inside a subgraph, where no ranges are calibrated")
        channels = self._calibration.channels.get(layer.name)
        site = layer_site(layer.node)
        tensors = (*site.inputs, site.result) if site.has_integer_result else site.inputs
        if channels is None or not all(map(self.has_range, tensors)):
            raise Decline("the samples gave its input or its result no finite range")
        bias = input_of(layer.node, 2)
        constant = constant_of(bias)
        if bias is not None and (constant is None or constant.shape != (len(layer.rows),)):
            raise Decline("its bias is not one constant for each channel")
        if constant is not None and not np.isfinite(constant).all():
            raise Decline("its bias has values that are not finite")
        input_scale = self._grid(layer.source).scale

        def compute() -> _Rounded:
            min_scales = 0.0 if constant is None else np.abs(constant) / (_MAX_BIAS_LEVEL * input_scale)
            weights = round_channels(layer.rows, self._limit, min_scales)
            return _Rounded(weights, weights.shift(layer, channels.mean, channels.rounded_mean[self._ranges]))

        return self._calibration.remember(("static", layer.name, self._ranges, self._limit), compute)

    def rewrite(self, site: Site, rounded: _Rounded | None) -> None:
        node = site.node
        layer = as_layer(node)
        patch = self._editor.patch(node)
        inputs = list(node.inputs)
        grids = []
        for position in range(len(site.inputs)):
            inputs[position], grid = self._quantized_input(patch, operand(node, position))
            grids.append(grid)
        if layer is not None and rounded is not None:
            inputs[1:] = self._parameters(patch, layer, rounded, grids[0])
        result = patch.node(node.op_type, inputs, node.attributes, like=node).outputs[0]
        if layer is not None and rounded is not None and is_op(node, "MatMul"):
            finish_matmul(patch, layer, result, rounded.shift, "its input has a calibrated range")
            return
        if site.activation is not None:
            bounds = [constant_of(value) for value in site.activation.inputs[1:]]
            result = patch.node(site.activation.op_type, [result, *bounds], {}, like=site.activation).outputs[0]
        if site.has_integer_result:
            grid = grids[0] if is_op(node, *MOVING_OPS) else self._grid(site.result)
            result = _quantize_dequantize(patch, result, grid, name_of(site.result))
            self._dequantized[name_of(site.result)] = (result, grid)
        reason = "it lies between quantized layers" if rounded is None else "its input has a calibrated range"
        patch.commit({site.result: result}, reason)

    def _grid(self, value: ir.Value) -> Grid:
        return self._calibration.tensors[name_of(value)].grids[self._ranges]

    def _quantized_input(self, patch: Patch, value: ir.Value) -> tuple[ir.Value, Grid]:
        name = name_of(value)
        if name not in self._dequantized:
            grid = self._grid(value)
            self._dequantized[name] = (_quantize_dequantize(patch, value, grid, name), grid)
        return self._dequantized[name]

    def _parameters(self, patch: Patch, layer: Layer, rounded: _Rounded, input_grid: Grid) -> list[ir.Value]:
        """The dequantized weight, and the bias of a Conv or a Gemm."""
        weights = rounded.weights
        name = name_of(layer.weight)
        has_columns = is_op(layer.node, *MATMULS) and not layer.node.attributes.get_int("transB", 0)
        levels = weights.levels.T if has_columns else weights.levels
        weight = _dequantize_channels(patch, levels, weights.scales, name, axis=int(has_columns))
        if is_op(layer.node, "MatMul"):
            return [weight]
        constant = constant_of(input_of(layer.node, 2))
        bias = -rounded.shift if constant is None else constant - rounded.shift
        scales = weights.scales * np.float32(input_grid.scale)
        bias_levels = np.clip(np.rint(bias / scales), -_MAX_BIAS_LEVEL, _MAX_BIAS_LEVEL).astype(np.int32)
        return [weight, _dequantize_channels(patch, bias_levels, scales, f"{layer.name}.bias", axis=0)]


def _quantize_dequantize(patch: Patch, value: ir.Value, grid: Grid, name: str) -> ir.Value:
    scale = patch.weight(np.array(grid.scale, np.float32), f"{name}.scale")
    zero_point = patch.weight(np.array(grid.zero_point, np.uint8), f"{name}.zero_point")
    return patch.add("DequantizeLinear", patch.add("QuantizeLinear", value, scale, zero_point), scale, zero_point)


def _dequantize_channels(patch: Patch, levels: Array, scales: Array, name: str, axis: int) -> ir.Value:
    inputs = [patch.weight(levels, f"{name}.{levels.dtype}"), patch.weight(scales, f"{name}.scale")]
    if levels.dtype == np.int8:
        # ONNX Runtime's integer kernels require a weight's zero point, though the standard does not.
        inputs.append(patch.weight(np.zeros(len(scales), np.int8), f"{name}.zero_point"))
    return patch.add("DequantizeLinear", *inputs, axis=axis)


def _shield_float_layers(editor: Editor) -> None:
    """DQ → f → Q becomes DQ → Sum → f → Q, for each layer f that stays float32.

    ONNX Runtime would otherwise quantize its weight by itself, with one scale. It keeps a Sum of one term.
    """
    for node in editor.nodes("Conv", "ConvTranspose", "Gemm"):
        has_float_weight = made_by(input_of(node, 1), "DequantizeLinear") is None
        if has_float_weight and _follows_dequantize(operand(node)) and _leads_to_quantize(node.outputs[0]):
            patch = editor.patch(node)
            inputs = [patch.add("Sum", node.inputs[0]), *node.inputs[1:]]
            shielded = patch.node(node.op_type, inputs, node.attributes, like=node)
            patch.commit({node.outputs[0]: shielded.outputs[0]}, "it must stay float32 between quantized nodes")


def _follows_dequantize(value: ir.Value) -> bool:
    while mover := made_by(value, *MOVING_OPS):
        value = operand(mover)
    return made_by(value, "DequantizeLinear") is not None


def _leads_to_quantize(value: ir.Value) -> bool:
    while follower := sole_consumer(value, "Relu", "Clip", *MOVING_OPS):
        value = follower.outputs[0]
    return any(is_op(consumer, "QuantizeLinear") for consumer in value.consumers())
