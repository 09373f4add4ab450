"""Convolution with one input channel per group, in strips."""

from dataclasses import asdict, replace

from onnxscope.engine.gpu.builder import Builder
from onnxscope.engine.gpu.kernels.epilogue import Epilogue, with_epilogue
from onnxscope.engine.gpu.kernels.layer import Layer
from onnxscope.engine.gpu.tensors import Tensor
from onnxscope.engine.graph.values import DType
from onnxscope.engine.ops.windows import Window

# A shader is unrolled for its kernel's width and stride, so those are bounded.
_STRIP, _WIDEST_KERNEL, _LONGEST_STRIDE = 8, 11, 2


def suits_strips(layer: Layer) -> bool:
    window = layer.window
    bounded = window.kernel[-1] <= _WIDEST_KERNEL and window.strides[-1] <= _LONGEST_STRIDE
    return layer.depth == 1 and window.rank <= 2 and window.dilations[-1] == 1 and bounded and layer.x.size > 0


def in_strips(k: Builder, layer: Layer, w: Tensor, dtype: DType, epilogue: Epilogue) -> Tensor:
    window, lanes = _as_plane(layer.window), 8 if k.capabilities.software else 32
    per_row = -(-window.output[1] // _STRIP)
    per_plane = -(-per_row * window.output[0] // lanes)

    def dispatch(ending: Epilogue) -> Tensor:
        result, strips = k.new(layer.shape, dtype), {"strips_per_row": per_row, "groups_per_plane": per_plane}
        k.dispatch(
            "depthwise",
            {"x": layer.x, "w": w, **ending.operands},
            {"y": result},
            {**replace(layer, window=window).parameters, **strips, **ending.parameters},
            threads=layer.x.shape[0] * layer.group * layer.width * per_plane * lanes,
            workgroup=lanes,
            loop_trips=window.kernel[0] + _STRIP,
            variant="conv, depthwise strips",
            flops=2 * result.size * layer.taps,
            by_group=True,
            length=_STRIP,
            taps=window.kernel[1],
            step=window.strides[1],
            sum_type=k.computed_type(dtype),
            **ending.settings(layer.shape, layer.channel_axis),
        )
        return result

    return with_epilogue(k, epilogue, layer.shape, layer.channel_axis, dtype, dispatch)


def _as_plane(window: Window) -> Window:
    if window.rank == 2:
        return window
    return Window(**{name: (int(not name.startswith("pads")), *sizes) for name, sizes in asdict(window).items()})
