"""What the search decides on: a layer, or the layers that share a weight, with each precision's estimated noise."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.identity import origins_of
from onnxscope.engine.graph.values import Array, name_of
from onnxscope.engine.passes.quantize.calibration import Calibration
from onnxscope.engine.passes.quantize.layers import Layer, layers_in, obstacle
from onnxscope.engine.passes.quantize.placement import layer_site
from onnxscope.engine.passes.quantize.smoothing import choose_smoothing
from onnxscope.engine.passes.quantize.weights import BLOCK_SIZE, MIN_BLOCK_SIZE
from onnxscope.engine.records.quantization import Precision

# Rounding to 11 significant bits, for both the weight and the input.
_FLOAT16_NOISE = 2 * 2.0**-21 / 12
_TINY = 1e-30


@dataclass(frozen=True, eq=False)
class Unit:
    """Layers that get one precision together."""

    layers: tuple[Layer, ...]
    # For each precision that it can take, the power of the rounding noise in its result, as a share of the signal's.
    noise: Mapping[Precision, float]

    @property
    def origins(self) -> set[str]:
        return {origin for layer in self.layers for origin in origins_of(layer.node)}

    @property
    def role(self) -> object:
        """What the same layer of each repeated block has in common."""
        return self.layers[0].node.op_type, self.layers[0].rows.shape

    @property
    def weights(self) -> int:
        return self.layers[0].rows.size

    def weight_bytes(self, precision: Precision) -> float:
        has_table = any(layer.is_table for layer in self.layers)
        # An int8 matmul leaves the embedding that it is tied to in float32.
        int8_bytes = 5 if has_table else 1
        each = {
            Precision.FLOAT32: 4,
            Precision.FLOAT16: 2,
            Precision.STATIC_INT8: int8_bytes,
            Precision.DYNAMIC_INT8: int8_bytes,
            Precision.WEIGHTS_8: 1 if self.layers[0].is_conv else 1 + 4 / BLOCK_SIZE,
            Precision.WEIGHTS_4: 0.5 + 4.5 / BLOCK_SIZE,
        }
        return each[precision] * self.weights


# The precision of each unit. One that is not listed stays float32.
Assignment = Mapping[Unit, Precision]


def layer_precisions(units: Sequence[Unit], assignment: Assignment) -> list[tuple[Layer, Precision]]:
    """Each layer with the precision that it gets. Of two assigned units that hold it, the later counts."""
    assigned = {
        layer.name: precision
        for unit, precision in assignment.items()
        for layer in unit.layers
        if not (layer.is_table and precision in (Precision.STATIC_INT8, Precision.DYNAMIC_INT8))
    }
    return [(layer, assigned.get(layer.name, Precision.FLOAT32)) for unit in units for layer in unit.layers]


def float_tables(units: Sequence[Unit], assignment: Assignment) -> list[Unit]:
    """The embedding tables that could take 8 bits, and are all that keeps their weight in float32."""
    names = {layer.name for layer, precision in layer_precisions(units, assignment) if precision is Precision.FLOAT32}
    tables = []
    for unit in units:
        in_float = [layer for layer in unit.layers if layer.name in names]
        fits = all(layer.is_table and layer.rows.shape[1] % MIN_BLOCK_SIZE == 0 for layer in in_float)
        if in_float and fits and Precision.WEIGHTS_8 in unit.noise:
            tables.append(Unit(tuple(in_float), unit.noise))
    return tables


def find_units(model: ir.Model, calibration: Calibration, limit: int) -> list[Unit]:
    """The model's units in running order. `limit` is the largest level of an int8 weight."""
    tied: dict[ir.Value, list[Layer]] = {}
    for layer in layers_in(model):
        if not obstacle(layer):
            tied.setdefault(layer.weight, []).append(layer)
    return [Unit(tuple(layers), _noise(layers, calibration, limit)) for layers in tied.values()]


def _noise(layers: Sequence[Layer], calibration: Calibration, limit: int) -> dict[Precision, float]:
    """Rounding to steps of s adds noise of power s²/12, which the layer multiplies with its other operand."""
    layer = next((each for each in layers if not each.is_table), layers[0])
    rows = np.nan_to_num(layer.sampled_rows, posinf=0, neginf=0)
    rows = rows.reshape(*rows.shape[:2], -1)
    channels = calibration.channels.get(layer.name)
    power = np.ones((1, rows.shape[1]))
    if channels is not None:
        power = layer.for_each_weight(channels.mean_square)[:: layer.row_stride]
    power = np.broadcast_to(power[:, :, None], rows.shape).reshape(len(rows), -1)
    rows = rows.reshape(len(rows), -1)
    signal = float((rows**2 * power).sum()) + _TINY

    def weight_noise(block_size: int, largest_level: float) -> float:
        steps = _in_blocks(np.abs(rows), block_size).max(axis=2) / largest_level
        return float((steps**2 / 12 * _in_blocks(power, block_size).sum(axis=2)).sum()) / signal + _TINY

    def input_noise(scale: float) -> float:
        return scale**2 / 12 * float((rows**2).sum()) / signal

    noise = {Precision.FLOAT16: _FLOAT16_NOISE}
    source = calibration.tensors.get(name_of(layer.source))
    int8_noise = weight_noise(rows.shape[1], limit)
    if layer.is_conv:
        noise[Precision.WEIGHTS_8] = weight_noise(rows.shape[1], 127)
    elif rows.shape[1] % MIN_BLOCK_SIZE == 0 or not layer.is_table:
        noise[Precision.WEIGHTS_8] = weight_noise(BLOCK_SIZE, 128)
        noise[Precision.WEIGHTS_4] = weight_noise(BLOCK_SIZE, 8)
    if not layer.is_conv and not layer.is_table:
        noise[Precision.DYNAMIC_INT8] = int8_noise + (input_noise(source.dynamic_scale) if source else 0)
        if smoothing := choose_smoothing(layer, channels, limit):
            noise[Precision.DYNAMIC_INT8] *= smoothing.noise_share
    if source is not None and channels is not None:
        noise[Precision.STATIC_INT8] = int8_noise + input_noise(source.grids["mse"].scale)
        result = calibration.tensors.get(name_of(layer_site(layer.node).result))
        if layer.is_conv and result is not None:
            noise[Precision.STATIC_INT8] += result.grids["mse"].scale ** 2 / 12 * len(rows) / signal
    return noise


def _in_blocks(rows: Array, block_size: int) -> Array:
    padded = np.pad(rows, ((0, 0), (0, -rows.shape[1] % block_size)))
    return padded.reshape(len(rows), -1, block_size)
