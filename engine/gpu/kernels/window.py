"""A window's geometry as the parameters that `window.wgsl` reads."""

import math

from onnxscope.engine.gpu.builder import Parameter
from onnxscope.engine.ops.windows import Window


def window_parameters(window: Window, transposed: bool = False) -> dict[str, Parameter]:
    source, result = (window.output, window.input) if transposed else (window.input, window.output)
    return {
        "x_size": source,
        "size": result,
        "kernel": window.kernel,
        "stride": window.strides,
        "dilation": window.dilations,
        "before": window.pads_begin,
        "x_pixels": math.prod(source),
        "pixels": math.prod(result),
    }


def window_trips(window: Window) -> int:
    """The iterations of the nested loops over the taps, each loop's last test included."""
    return sum(math.prod(window.kernel[:axis]) * (size + 1) for axis, size in enumerate(window.kernel))
