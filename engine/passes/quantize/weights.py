"""Weight-only quantization, which makes a model smaller and needs no ranges."""

from typing import Annotated, Literal

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.values import Array, attribute_values, constant_of, name_of
from onnxscope.engine.ops.registry import MICROSOFT_DOMAIN
from onnxscope.engine.passes.definition import Option, graph_pass
from onnxscope.engine.passes.editor import Editor, Patch
from onnxscope.engine.passes.keep_lists import kept_nodes
from onnxscope.engine.passes.matching import Decline, input_of
from onnxscope.engine.passes.quantize.calibration import Calibration
from onnxscope.engine.passes.quantize.layers import LAYER_OPS, Layer, finish_matmul, layers_to_quantize
from onnxscope.engine.passes.quantize.options import Keep
from onnxscope.engine.passes.quantize.rounding import FULL_LIMIT, BlockWeights, round_blocks, round_channels

BLOCK_SIZE = 32
MIN_BLOCK_SIZE = 16
# MatMulNBits may quantize its input to int8, block by block. Without that, its CPU kernels are slower than float32's.
_INT8_ACCURACY_LEVEL = 4

_Keep8Bit = Annotated[tuple[str, ...], Option("Operators and nodes that get 8 bits, not 4.", names_nodes=True)]


@graph_pass(
    "quantize-weights",
    "standard",
    "Store weights with 4 or 8 bits",
    default=False,
    lossy=True,
    calibration="optional",
)
def quantize_weights(
    editor: Editor,
    *,
    bits: Annotated[Literal[4, 8], Option("The bits for each weight. A Conv always gets 8.")] = 8,
    block_size: Annotated[Literal[16, 32, 64, 128], Option("How many weights share a scale.")] = 32,
    keep: Keep = (),
    keep_8_bit: _Keep8Bit = (),
) -> None:
    """x·W → MatMulNBits(x, Ŵ), Gather(W, i) → GatherBlockQuantized(Ŵ, i), and Conv(x, W) → Conv(x, Cast(Ŵ) × scales).

    Scales are stored as float32. Behind a Cast that it has not folded, ONNX Runtime's MatMulNBits returns zeros.
    """
    wide = kept_nodes(editor, keep_8_bit, "quantize-weights.keep_8_bit")
    tied: dict[tuple[ir.Value, bool], list[Layer]] = {}
    for layer in layers_to_quantize(editor, "quantize-weights", LAYER_OPS, keep):
        tied.setdefault((layer.weight, layer.is_transposed), []).append(layer)
    for layers in tied.values():
        own_bits = 8 if any(layer.node in wide for layer in layers) else bits
        shared = _SharedWeight(editor, layers, own_bits, block_size)
        for layer in layers:
            with editor.attempt(layer.node):
                shared.rewrite(layer)
    if any(node.op_type in ("MatMulNBits", "GatherBlockQuantized") for node in editor.nodes()) and editor.rewrites:
        editor.model.opset_imports.setdefault(MICROSOFT_DOMAIN, 1)
        editor.notes.append("The model now has com.microsoft operators, which need ONNX Runtime or onnxscope.")


class _SharedWeight:
    """One weight, which is stored once for all layers that read it, such as an embedding and its tied output layer."""

    def __init__(self, editor: Editor, layers: list[Layer], bits: int, block_size: int) -> None:
        self._editor = editor
        self._calibration = editor.calibration or Calibration()
        self._layers = layers
        self._bits = bits
        self._has_table = any(layer.is_table for layer in layers)
        self._width: int = layers[0].rows.shape[1]
        self._block_size = block_size
        # A table's rows cannot be padded, and a narrow matrix should not be.
        while self._block_size > MIN_BLOCK_SIZE and self._wastes_room():
            self._block_size //= 2
        self._stored: dict[str, ir.Value] = {}

    def rewrite(self, layer: Layer) -> None:
        if layer.is_conv:
            self._rewrite_conv(layer)
        elif layer.is_table:
            self._rewrite_table(layer)
        else:
            self._rewrite_matmul(layer)

    def _wastes_room(self) -> bool:
        if self._has_table:
            return self._width % self._block_size != 0
        return self._width <= self._block_size // 2

    def _rewrite_conv(self, layer: Layer) -> None:
        # A DequantizeLinear would be computed in every run. Runtimes fold these two nodes, and keep their fast kernels.
        rounded = self._calibration.remember(("conv", layer.name), lambda: round_channels(layer.rows, FULL_LIMIT))
        bias: ir.Value | Array | None = input_of(layer.node, 2)
        constant = constant_of(input_of(layer.node, 2))
        channels = self._calibration.channels.get(layer.name)
        if constant is not None and channels is not None:
            bias = (constant - rounded.shift(layer, channels.mean, channels.mean)).astype(np.float32)
        patch = self._editor.patch(layer.node)
        scales = self._store(patch, "scale", rounded.scales.reshape(-1, *[1] * (rounded.levels.ndim - 1)))
        levels = patch.add("Cast", self._store(patch, "int8", rounded.levels), to=ir.DataType.FLOAT)
        weight = patch.add("Mul", levels, scales)
        conv = patch.node("Conv", [layer.source, weight, bias], attribute_values(layer.node), like=layer.node)
        patch.commit({layer.node.outputs[0]: conv.outputs[0]}, "its weight takes 8 bits")

    def _rewrite_table(self, layer: Layer) -> None:
        if self._width % self._block_size:
            raise Decline(f"its rows have {self._width} values, which is no multiple of {MIN_BLOCK_SIZE}")
        rounded = self._rounded()
        patch = self._editor.patch(layer.node)
        if all(each.is_table for each in self._layers):
            table = self._store(patch, "levels", rounded.packed.reshape(len(rounded.packed), -1))
        else:
            shape = np.array([len(rounded.packed), -1], np.int64)
            table = patch.add("Reshape", self._store(patch, "levels", rounded.packed), shape)
        inputs = [table, layer.source, self._store(patch, "scale", rounded.scales)]
        attributes = {"bits": self._bits, "block_size": self._block_size, "gather_axis": 0, "quantize_axis": 1}
        gather = patch.node("GatherBlockQuantized", inputs, attributes, domain=MICROSOFT_DOMAIN, like=layer.node)
        patch.commit({layer.node.outputs[0]: gather.outputs[0]}, f"its table takes {self._bits} bits")

    def _rewrite_matmul(self, layer: Layer) -> None:
        rounded = self._rounded()
        patch = self._editor.patch(layer.node)
        inputs = [
            layer.source,
            self._store(patch, "levels", rounded.packed),
            self._store(patch, "scale", rounded.scales),
        ]
        if rounded.zero_points is not None:
            inputs.append(self._store(patch, "zero_point", rounded.zero_points))
        attributes = {
            "K": self._width,
            "N": len(rounded.packed),
            "bits": self._bits,
            "block_size": self._block_size,
            "accuracy_level": _INT8_ACCURACY_LEVEL,
        }
        matmul = patch.node("MatMulNBits", inputs, attributes, domain=MICROSOFT_DOMAIN, like=layer.node)
        finish_matmul(patch, layer, matmul.outputs[0], None, f"its weight takes {self._bits} bits")

    def _rounded(self) -> BlockWeights:
        # With 8 bits, zero points gain nothing that could be measured.
        symmetric = self._has_table or self._bits == 8
        seen = (self._calibration.channels.get(layer.name) for layer in self._layers)
        importance = next((channels.mean_square for channels in seen if channels), None)
        first = self._layers[0]
        return self._calibration.remember(
            ("blocks", first.name, self._bits, self._block_size, symmetric, importance is None),
            lambda: round_blocks(first.rows, self._bits, self._block_size, importance, symmetric),
        )

    def _store(self, patch: Patch, role: str, array: Array) -> ir.Value:
        if role not in self._stored:
            original = self._layers[0].weight
            self._stored[role] = patch.weight(array, f"{name_of(original)}.{role}", original)
        return self._stored[role]
