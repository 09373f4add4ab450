"""The scale and the zero point that DynamicQuantizeLinear takes from its input's range."""

import numpy as np

from onnxscope.engine.gpu.builder import Builder
from onnxscope.engine.gpu.kernels.reduce_parts import fold_parts, row_parts
from onnxscope.engine.gpu.kernels.rows import dispatch_rows
from onnxscope.engine.gpu.tensors import FLOAT32, Tensor

# The range always includes zero.
_LOWEST = {"type": "f32", "start": "0.0", "combine": "min(a, b)"}
_HIGHEST = {"type": "f32", "start": "0.0", "combine": "max(a, b)"}


def quantization_range(k: Builder, x: Tensor) -> tuple[Tensor, Tensor]:
    """The scale and the zero point that map the range of x onto uint8."""
    # The extremes of x's parts have the same range as x.
    while parts := row_parts(k, (1, x.size, 1)):
        x = fold_parts(k, x.view(1, x.size, 1), parts, FLOAT32, "x", _LOWEST, _HIGHEST)
    scale = k.new((), FLOAT32)
    zero = k.new((), np.dtype(np.uint8))
    dispatch_rows(
        k, "quantization_range", {"x": x}, {"scale": scale, "zero": zero}, (1, x.size, 1), {"steps": 255.0}, sweeps=2
    )
    return scale, zero
