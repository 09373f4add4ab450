"""A 3×3 convolution as 16 matrix products, which take 4/9 of the multiplications."""

import math
from dataclasses import replace

import numpy as np

from onnxscope.engine.gpu.builder import Builder
from onnxscope.engine.gpu.kernels.epilogue import Epilogue, with_epilogue
from onnxscope.engine.gpu.kernels.gemm import multiply
from onnxscope.engine.gpu.kernels.layer import Layer
from onnxscope.engine.gpu.kernels.matmul import matrix_product
from onnxscope.engine.gpu.tensors import FLOAT32, Tensor, round_up
from onnxscope.engine.graph.values import Array

_FILTER_TRANSFORM = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]], np.float32)
_MIN_CHANNELS_TO_WIN, _MIN_TILES_TO_WIN = 128, 16


def _tiles(layer: Layer) -> tuple[int, int, int]:
    return layer.x.shape[0], -(-layer.window.output[0] // 2), -(-layer.window.output[1] // 2)


def suits_winograd(k: Builder, layer: Layer, w: Tensor) -> bool:
    window = layer.window
    plain = window.strides == window.dilations == (1, 1) and layer.group == 1
    if window.kernel != (3, 3) or not plain or not layer.x.size:
        return False
    largest = 16 * max(math.prod(_tiles(layer)), layer.depth) * max(layer.depth, round_up(layer.width, 4))
    return w.constant is not None and w.dtype == FLOAT32 and 4 * largest <= k.capabilities.binding_bytes


def winograd_wins(layer: Layer) -> bool:
    """The transforms cost the same for any number of channels, and the products grow with it."""
    return min(layer.depth, layer.width) >= _MIN_CHANNELS_TO_WIN and math.prod(_tiles(layer)) >= _MIN_TILES_TO_WIN


def winograd(k: Builder, layer: Layer, w: Tensor, epilogue: Epilogue) -> Tensor:
    samples, down, across = _tiles(layer)
    tiles, grid = samples * down * across, {**layer.parameters, "tiles_down": down, "tiles_across": across}
    spread = k.new((16, tiles, layer.depth), FLOAT32)
    k.dispatch(
        "winograd",
        {"x": layer.x},
        {"y": spread},
        grid,
        threads=tiles * layer.depth,
        variant="conv, winograd input",
        spreads=True,
    )
    filters, first = w.packed((16, layer.depth, layer.width), "winograd", _transformed), len(k.dispatches)
    sums = multiply(k, matrix_product(spread, filters, FLOAT32), Epilogue())
    # The node's work is counted as that of the plain convolution, so that variants can be compared.
    product, work = k.dispatches[first], 2 * math.prod(layer.shape) * layer.depth * layer.taps
    k.dispatches[first] = replace(product, flops=work, variant=product.variant.replace("matmul", "conv, winograd"))

    def gather(ending: Epilogue) -> Tensor:
        result = k.new(layer.shape, FLOAT32)
        k.dispatch(
            "winograd",
            {"x": sums, **ending.operands},
            {"y": result},
            {**grid, "depth": layer.width, **ending.parameters},
            threads=tiles * layer.width,
            variant="conv, winograd output",
            spreads=False,
            sum_type="f32",
            **ending.settings(layer.shape, layer.channel_axis),
        )
        return result

    return with_epilogue(k, epilogue, layer.shape, layer.channel_axis, FLOAT32, gather)


def _transformed(w: Array) -> Array:
    taps = w.reshape(*w.shape[:2], 9).transpose(2, 1, 0)
    return np.asarray(np.kron(_FILTER_TRANSFORM, _FILTER_TRANSFORM) @ taps.reshape(9, -1))
