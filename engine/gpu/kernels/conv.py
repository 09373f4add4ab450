"""Conv, ConvTranspose and the fused convolution, in any number of dimensions."""

import math
from collections.abc import Sequence
from typing import Any

from onnxscope.engine.gpu.builder import MAX_LOOP_TRIPS, Builder, kernel, same_type
from onnxscope.engine.gpu.kernels.depthwise import in_strips, suits_strips
from onnxscope.engine.gpu.kernels.epilogue import Epilogue, with_epilogue
from onnxscope.engine.gpu.kernels.gemm import Gemm, multiply
from onnxscope.engine.gpu.kernels.layer import Layer
from onnxscope.engine.gpu.kernels.window import channels_first_shape, window_trips
from onnxscope.engine.gpu.kernels.winograd import suits_winograd, winograd, winograd_wins
from onnxscope.engine.gpu.tensors import FLOAT32, Tensor
from onnxscope.engine.graph.values import ENGINE_DOMAIN, DType
from onnxscope.engine.ops.convolution import check_channels
from onnxscope.engine.ops.windows import (
    TRANSPOSED_ATTRIBUTES,
    WINDOW_ATTRIBUTES,
    sliding_window,
    transposed_window,
)

# A tile spans at least this many output channels of one group.
_NARROWEST_TILED_GROUP = 4


@kernel("Conv", also=WINDOW_ATTRIBUTES)
def conv(k: Builder, x: Tensor, w: Tensor, bias: Tensor | None = None, *, group: int = 1, **geometry: Any) -> Tensor:
    return fused_conv(k, x, w, bias, group=group, **geometry)


@kernel("FusedConv", domain=ENGINE_DOMAIN, also=WINDOW_ATTRIBUTES)
def fused_conv(
    k: Builder,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    slope: Tensor | None = None,
    *,
    group: int = 1,
    layout: str = "NCHW",
    activation: str = "",
    activation_params: Sequence[float] = (),
    **geometry: Any,
) -> Tensor:
    k.require_float(x)
    last = layout == "NHWC"
    check_channels(channels_first_shape(x, last), w.shape, bias.shape if bias else None, group)
    epilogue = Epilogue.fused(bias if last else _per_channel(bias, x), residual, slope, activation, activation_params)
    return convolve(k, x, w, same_type(x, w, bias, residual, slope), epilogue, last, group=group, **geometry)


def convolve(
    k: Builder,
    x: Tensor,
    w: Tensor,
    dtype: DType,
    epilogue: Epilogue,
    channels_last: bool = False,
    *,
    group: int = 1,
    **geometry: Any,
) -> Tensor:
    shape = channels_first_shape(x, channels_last)
    window, channels = sliding_window(shape, w.shape[2:], **geometry), check_channels(shape, w.shape, None, group)
    layer = Layer(x, window, group, w.shape[1], channels // group, channels_last)
    narrow, software = layer.width < _NARROWEST_TILED_GROUP, k.capabilities.software
    # Whether each variant can run it, and whether it should by default.
    variants = {
        "strips": (suits_strips(layer), narrow and software and layer.taps > 1),
        "direct": (layer.direct_trips <= MAX_LOOP_TRIPS and (narrow or layer.depth == 1), narrow),
        "winograd": (suits_winograd(k, layer, w), software and window.rank == 2 and winograd_wins(layer)),
        "product": (True, True),
    }
    usable = sorted((name for name, (can, _) in variants.items() if can), key=lambda name: not variants[name][1])
    match k.choose("conv", (dtype.name, x.shape, w.shape, window.strides, window.dilations, channels_last), usable):
        case "strips":
            return in_strips(k, layer, w, dtype, epilogue)
        case "direct":
            return _direct(k, layer, x, w, dtype, epilogue)
        case "winograd":
            return winograd(k, layer, w, epilogue)
    return multiply(k, _as_product(layer, w.view(group, layer.width, layer.depth * layer.taps), True, dtype), epilogue)


@kernel("ConvTranspose", also=TRANSPOSED_ATTRIBUTES)
def conv_transpose(
    k: Builder, x: Tensor, w: Tensor, bias: Tensor | None = None, *, group: int = 1, **geometry: Any
) -> Tensor:
    epilogue = Epilogue.fused(_per_channel(bias, x), None, None, "", ())
    return _direct(k, _transposed_layer(k, x, w, bias, group, geometry), x, w, same_type(x, w, bias), epilogue)


@kernel("ConvTransposeMatMul", domain=ENGINE_DOMAIN, also=TRANSPOSED_ATTRIBUTES)
def conv_transpose_matmul(
    k: Builder,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    slope: Tensor | None = None,
    *,
    group: int = 1,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **geometry: Any,
) -> Tensor:
    """Each input pixel's products with all taps, as a pointwise convolution; then each output gathers its own."""
    layer, dtype = _transposed_layer(k, x, w, bias, group, geometry), same_type(x, w, bias, residual, slope)
    epilogue = Epilogue.fused(_per_channel(bias, x), residual, slope, activation, activation_params)
    spread = Layer(x, sliding_window(x.shape, [1] * (x.ndim - 2)), group, layer.depth, layer.width * layer.taps)
    if math.prod(spread.shape) * FLOAT32.itemsize > k.capabilities.binding_bytes:
        return _direct(k, layer, x, w, dtype, epilogue)
    columns = multiply(k, _as_product(spread, w.view(group, layer.depth, spread.width), False, FLOAT32), Epilogue())
    return _direct(k, layer, columns, None, dtype, epilogue)


def _transposed_layer(
    k: Builder, x: Tensor, w: Tensor, bias: Tensor | None, group: int, geometry: dict[str, Any]
) -> Layer:
    k.require_float(x)
    window = transposed_window(x.shape, w.shape[2:], **geometry)
    check_channels(x.shape, w.shape, bias.shape if bias else None, group, transposed=True)
    return Layer(x, window, group, x.shape[1] // group, w.shape[1], transposed=True)


def _per_channel(bias: Tensor | None, x: Tensor) -> Tensor | None:
    return bias and bias.view(bias.size, *[1] * (x.ndim - 2))


def _as_product(layer: Layer, w: Tensor, w_transposed: bool, dtype: DType) -> Gemm:
    window, parameters = layer.window, layer.parameters
    pointwise = layer.taps == 1 and set(window.strides) == {1} and window.input == window.output
    return Gemm(
        template="conv",
        a=layer.x,
        b=w,
        b_transposed=w_transposed,
        batches=layer.group,
        m=layer.x.shape[0] * math.prod(window.output),
        k=layer.depth * layer.taps,
        n=layer.width,
        shape=layer.shape,
        column_axis=layer.channel_axis,
        dtype=dtype,
        parameters=parameters | {"y_n_stride": parameters["y_channel_stride"], "columns_per_batch": layer.width},
        settings={"rank": window.rank, "pointwise": pointwise},
    )


def _direct(k: Builder, layer: Layer, x: Tensor, w: Tensor | None, dtype: DType, epilogue: Epilogue) -> Tensor:
    def dispatch(ending: Epilogue) -> Tensor:
        result = k.new(layer.shape, dtype)
        k.dispatch(
            "conv_direct",
            {"x": x, "w": w, **ending.operands},
            {"y": result},
            {**layer.parameters, **ending.parameters},
            threads=result.size,
            loop_trips=layer.direct_trips if w else window_trips(layer.window),
            variant="col2im" if w is None else "conv, depthwise" if layer.depth == 1 else "conv, direct",
            flops=2 * (x.size if layer.transposed else result.size) * math.prod(w.shape[1:]) if w else 0,
            rank=layer.window.rank,
            transposed=layer.transposed,
            depthwise=layer.depth == 1,
            sum_type=k.computed_type(dtype),
            **ending.settings(layer.shape, layer.channel_axis),
        )
        return result

    return with_epilogue(k, epilogue, layer.shape, layer.channel_axis, dtype, dispatch)
