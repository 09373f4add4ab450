"""A window's geometry and its tensors' layout, as the parameters that `window.wgsl` and its users read."""

import math

from onnxscope.engine.gpu.builder import Parameter
from onnxscope.engine.gpu.tensors import Tensor
from onnxscope.engine.ops.common import Sizes
from onnxscope.engine.ops.windows import Window


def channels_first_shape(x: Tensor, channels_last: bool) -> Sizes:
    """x's shape as [batch, channels, *pixels], whatever its layout."""
    return (x.shape[0], x.shape[-1], *x.shape[1:-1]) if channels_last else x.shape


def result_shape(batch: int, channels: int, pixels: Sizes, channels_last: bool) -> Sizes:
    return (batch, *pixels, channels) if channels_last else (batch, channels, *pixels)


def window_parameters(
    window: Window, x_channels: int, y_channels: int, channels_last: bool, transposed: bool = False
) -> dict[str, Parameter]:
    """The shader parameters for a window's geometry, and for the strides of x and y in their layout."""
    source, result = (window.output, window.input) if transposed else (window.input, window.output)
    parameters: dict[str, Parameter] = {
        "x_size": source,
        "size": result,
        "kernel": window.kernel,
        "stride": window.strides,
        "dilation": window.dilations,
        "before": window.pads_begin,
        "pixels": math.prod(result),
        "channels": y_channels,
    }
    for side, channels, pixels in (("x", x_channels, math.prod(source)), ("y", y_channels, math.prod(result))):
        parameters[f"{side}_sample_stride"] = channels * pixels
        parameters[f"{side}_channel_stride"] = 1 if channels_last else pixels
        parameters[f"{side}_pixel_stride"] = channels if channels_last else 1
    return parameters


def window_iterations(window: Window) -> int:
    """The iterations of the nested loops over the taps, each loop's last test included."""
    return sum(math.prod(window.kernel[:axis]) * (size + 1) for axis, size in enumerate(window.kernel))
