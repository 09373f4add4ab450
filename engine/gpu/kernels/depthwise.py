"""Convolution with one input channel per group, in strips."""

from dataclasses import asdict, replace

from onnxscope.engine.gpu.builder import Builder
from onnxscope.engine.gpu.kernels.epilogue import Epilogue, with_epilogue
from onnxscope.engine.gpu.kernels.layer import Layer
from onnxscope.engine.gpu.tensors import Tensor, ceil_div
from onnxscope.engine.graph.values import DType
from onnxscope.engine.ops.windows import Window

_STRIP = 8  # outputs for each thread
# A shader is unrolled for its kernel's width and stride, so those are bounded.
_MAX_KERNEL_WIDTH = 11
_MAX_STRIDE = 2


def suits_strips(layer: Layer) -> bool:
    """Whether `in_strips` can run the layer."""
    window = layer.window
    bounded = window.kernel[-1] <= _MAX_KERNEL_WIDTH and window.strides[-1] <= _MAX_STRIDE
    return layer.depth == 1 and window.rank <= 2 and window.dilations[-1] == 1 and bounded and layer.x.size > 0


def in_strips(k: Builder, layer: Layer, w: Tensor, dtype: DType, epilogue: Epilogue) -> Tensor:
    """Runs a thread for each strip of neighbouring outputs, which share most of their loads."""
    window = _as_plane(layer.window)
    lanes = 8 if k.capabilities.software else 32
    per_row = ceil_div(window.output[1], _STRIP)
    per_plane = ceil_div(per_row * window.output[0], lanes)
    strips = {"strips_per_row": per_row, "groups_per_plane": per_plane}

    def dispatch(built_in: Epilogue) -> Tensor:
        result = k.new(layer.shape, dtype)
        k.dispatch(
            "depthwise",
            {"x": layer.x, "w": w, **built_in.operands},
            {"y": result},
            {**replace(layer, window=window).parameters, **strips, **built_in.parameters},
            threads=layer.x.shape[0] * layer.group * layer.width * per_plane * lanes,
            workgroup=lanes,
            loop_iterations=window.kernel[0] + _STRIP,
            variant="conv, depthwise strips",
            flops=2 * result.size * layer.taps,
            by_group=True,
            length=_STRIP,
            taps=window.kernel[1],
            step=window.strides[1],
            sum_type=k.computed_type(dtype),
            **built_in.settings(layer.shape, layer.channel_axis),
        )
        return result

    return with_epilogue(k, epilogue, layer.shape, layer.channel_axis, dtype, dispatch)


def _as_plane(window: Window) -> Window:
    """The window in two dimensions. A window of one gets a height of 1, without padding."""
    if window.rank == 2:
        return window
    geometry = {}
    for name, sizes in asdict(window).items():
        height = 0 if name in ("pads_begin", "pads_end") else 1
        geometry[name] = (height, *sizes)
    return Window(**geometry)
