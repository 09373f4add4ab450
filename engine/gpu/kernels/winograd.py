"""Winograd F(2×2, 3×3): a 3×3 convolution as 16 GEMMs, which take 4/9 of the multiplications."""

import math
from dataclasses import replace

import numpy as np

from onnxscope.engine.gpu.builder import Builder
from onnxscope.engine.gpu.kernels.epilogue import Epilogue, with_epilogue
from onnxscope.engine.gpu.kernels.gemm import multiply
from onnxscope.engine.gpu.kernels.layer import Layer
from onnxscope.engine.gpu.kernels.matmul import matmul_gemm
from onnxscope.engine.gpu.tensors import FLOAT32, Tensor, ceil_div, round_up
from onnxscope.engine.graph.values import Array

_FILTER_TRANSFORM = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]], np.float32)
_MIN_CHANNELS_TO_WIN = 128
_MIN_TILES_TO_WIN = 16


def _tiles(layer: Layer) -> tuple[int, int, int]:
    """The samples, and the tiles of 2×2 outputs down and across each."""
    height, width = layer.window.output
    return layer.x.shape[0], ceil_div(height, 2), ceil_div(width, 2)


def suits_winograd(k: Builder, layer: Layer, w: Tensor) -> bool:
    """Whether `winograd` can run the layer."""
    window = layer.window
    plain = window.strides == window.dilations == (1, 1) and layer.group == 1
    if window.kernel != (3, 3) or not plain or not layer.x.size:
        return False
    largest = 16 * max(math.prod(_tiles(layer)), layer.depth) * max(layer.depth, round_up(layer.width, 4))
    return w.constant is not None and w.dtype == FLOAT32 and 4 * largest <= k.capabilities.binding_bytes


def winograd_wins(layer: Layer) -> bool:
    """Whether it is likely to beat the implicit GEMM.

    The transforms cost the same for any number of channels, and the GEMMs grow with it.
    """
    return min(layer.depth, layer.width) >= _MIN_CHANNELS_TO_WIN and math.prod(_tiles(layer)) >= _MIN_TILES_TO_WIN


def winograd(k: Builder, layer: Layer, w: Tensor, epilogue: Epilogue) -> Tensor:
    """Transforms the input's tiles, multiplies them with the transformed filters, and transforms back."""
    samples, down, across = _tiles(layer)
    tiles = samples * down * across
    grid = {**layer.parameters, "tiles_down": down, "tiles_across": across}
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
    filters = w.packed((16, layer.depth, layer.width), "winograd", _transformed)
    first = len(k.dispatches)
    sums = multiply(k, matmul_gemm(spread, filters, FLOAT32), Epilogue())
    # The node's work is counted as that of the plain convolution, so that variants can be compared.
    gemm = k.dispatches[first]
    flops = 2 * math.prod(layer.shape) * layer.depth * layer.taps
    k.dispatches[first] = replace(gemm, flops=flops, variant=gemm.variant.replace("matmul", "conv, winograd"))

    def gather(built_in: Epilogue) -> Tensor:
        result = k.new(layer.shape, FLOAT32)
        k.dispatch(
            "winograd",
            {"x": sums, **built_in.operands},
            {"y": result},
            {**grid, "depth": layer.width, **built_in.parameters},
            threads=tiles * layer.width,
            variant="conv, winograd output",
            spreads=False,
            sum_type="f32",
            **built_in.settings(layer.shape, layer.channel_axis),
        )
        return result

    return with_epilogue(k, epilogue, layer.shape, layer.channel_axis, FLOAT32, gather)


def _transformed(w: Array) -> Array:
    """The filters in Winograd's domain, in the order [16, input channels, output channels]."""
    taps = w.reshape(*w.shape[:2], 9).transpose(2, 1, 0)
    return np.asarray(np.kron(_FILTER_TRANSFORM, _FILTER_TRANSFORM) @ taps.reshape(9, -1))
