"""Conv, ConvTranspose and the fused convolution, in any number of dimensions."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from onnxscope.engine.gpu.builder import MAX_LOOP_ITERATIONS, Builder, kernel, same_type
from onnxscope.engine.gpu.kernels.depthwise import in_strips, suits_strips
from onnxscope.engine.gpu.kernels.epilogue import Epilogue, with_epilogue
from onnxscope.engine.gpu.kernels.gemm import Gemm, WeightForm, multiply
from onnxscope.engine.gpu.kernels.layer import Layer
from onnxscope.engine.gpu.kernels.window import channels_first_shape, window_iterations
from onnxscope.engine.gpu.kernels.winograd import suits_winograd, winograd, winograd_wins
from onnxscope.engine.gpu.tensors import FLOAT32, Tensor
from onnxscope.engine.graph.values import ENGINE_DOMAIN, Array, DType
from onnxscope.engine.ops.convolution import check_channels
from onnxscope.engine.ops.windows import (
    TRANSPOSED_ATTRIBUTES,
    WINDOW_ATTRIBUTES,
    sliding_window,
    transposed_window,
)

# A tile spans at least this many output channels of one group.
MIN_TILED_GROUP = 4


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
    """A convolution with an epilogue of bias, residual and activation, in either layout."""
    k.require_float(x)
    channels_last = layout == "NHWC"
    check_channels(channels_first_shape(x, channels_last), w.shape, bias.shape if bias else None, group)
    if not channels_last:
        bias = _per_channel(bias, x)
    epilogue = Epilogue.fused(bias, residual, slope, activation, activation_params)
    dtype = same_type(x, w, bias, residual, slope)
    return convolve(k, x, w, dtype, epilogue, channels_last, group=group, **geometry)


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
    """Runs a convolution with the variant that was autotuned for it, or else the one that suits it best."""
    shape = channels_first_shape(x, channels_last)
    window = sliding_window(shape, w.shape[2:], **geometry)
    channels = check_channels(shape, w.shape, None, group)
    layer = Layer(x, window, group, w.shape[1], channels // group, channels_last)
    sizes = (dtype.name, x.shape, w.shape, window.strides, window.dilations, channels_last)
    match k.choose("conv", sizes, _variants(k, layer, w)):
        case "strips":
            return in_strips(k, layer, w, dtype, epilogue)
        case "direct":
            return _direct(k, layer, x, w, dtype, epilogue)
        case "winograd":
            return winograd(k, layer, w, epilogue)
    filters = w.view(group, layer.width, layer.depth * layer.taps)
    gemm = implicit_gemm(layer, filters, dtype, w_transposed=True)
    if channels_last and layer.taps > 1 and gemm.packs_b and not k.capabilities.software:
        gemm = by_tap(gemm, layer)
    return multiply(k, gemm, epilogue)


def _variants(k: Builder, layer: Layer, w: Tensor) -> list[str]:
    """The variants that can run the layer, with the default first."""
    narrow = layer.width < MIN_TILED_GROUP
    software = k.capabilities.software
    preferred: dict[str, bool] = {}
    if suits_strips(layer):
        preferred["strips"] = narrow and software and layer.taps > 1
    if layer.direct_iterations <= MAX_LOOP_ITERATIONS and (narrow or layer.depth == 1):
        preferred["direct"] = narrow
    if suits_winograd(k, layer, w):
        preferred["winograd"] = software and winograd_wins(layer)
    # Stored autotuning results know the implicit GEMM by this name.
    preferred["product"] = True
    return sorted(preferred, key=lambda name: not preferred[name])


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
    """ConvTranspose as a GEMM and col2im.

    A pointwise convolution multiplies each input pixel with all taps, and then each output gathers its own terms.
    """
    layer = _transposed_layer(k, x, w, bias, group, geometry)
    dtype = same_type(x, w, bias, residual, slope)
    epilogue = Epilogue.fused(_per_channel(bias, x), residual, slope, activation, activation_params)
    spread = Layer(x, sliding_window(x.shape, [1] * (x.ndim - 2)), group, layer.depth, layer.width * layer.taps)
    if math.prod(spread.shape) * FLOAT32.itemsize > k.capabilities.binding_bytes:
        return _direct(k, layer, x, w, dtype, epilogue)
    filters = w.view(group, layer.depth, spread.width)
    columns = multiply(k, implicit_gemm(spread, filters, FLOAT32, w_transposed=False), Epilogue())
    return _direct(k, layer, columns, None, dtype, epilogue)


def _transposed_layer(
    k: Builder, x: Tensor, w: Tensor, bias: Tensor | None, group: int, geometry: dict[str, Any]
) -> Layer:
    k.require_float(x)
    window = transposed_window(x.shape, w.shape[2:], **geometry)
    check_channels(x.shape, w.shape, bias.shape if bias else None, group, transposed=True)
    return Layer(x, window, group, x.shape[1] // group, w.shape[1], transposed=True)


def _per_channel(bias: Tensor | None, x: Tensor) -> Tensor | None:
    """The bias, shaped to broadcast along the channels of an x that has them first."""
    return None if bias is None else bias.view(bias.size, *[1] * (x.ndim - 2))


def implicit_gemm(layer: Layer, w: Tensor, dtype: DType, *, w_transposed: bool) -> Gemm:
    """Describes the convolution as a GEMM whose rows are windows, read in place without im2col."""
    window = layer.window
    parameters = layer.parameters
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
        a_aligned=layer.channels_last and layer.taps == 1 and layer.depth % 4 == 0,
    )


def by_tap(gemm: Gemm, layer: Layer) -> Gemm:
    """The implicit GEMM with k running over each tap's channels, which are contiguous in an x that has them last."""

    def reorder(columns: Array, _first: int) -> Array:
        return columns.reshape(layer.group, layer.depth, layer.taps, -1).swapaxes(1, 2).reshape(columns.shape)

    return replace(
        gemm,
        b_form=WeightForm(("by tap", layer.taps), gemm.k, gemm.b.dtype, reorder),
        settings={**gemm.settings, "by_tap": True},
        a_aligned=layer.depth % 4 == 0,
    )


def _direct(k: Builder, layer: Layer, x: Tensor, w: Tensor | None, dtype: DType, epilogue: Epilogue) -> Tensor:
    """Runs a thread for each output element. Without `w`, x holds each tap's terms, which are only summed."""
    if w is None:
        variant = "col2im"
        iterations = window_iterations(layer.window)
        flops = 0
    else:
        variant = "conv, depthwise" if layer.depth == 1 else "conv, direct"
        iterations = layer.direct_iterations
        elements = x.size if layer.transposed else math.prod(layer.shape)
        flops = 2 * elements * math.prod(w.shape[1:])

    def dispatch(built_in: Epilogue) -> Tensor:
        result = k.new(layer.shape, dtype)
        k.dispatch(
            "conv_direct",
            {"x": x, "w": w, **built_in.operands},
            {"y": result},
            {**layer.parameters, **built_in.parameters},
            threads=result.size,
            loop_iterations=iterations,
            variant=variant,
            flops=flops,
            rank=layer.window.rank,
            transposed=layer.transposed,
            depthwise=layer.depth == 1,
            sum_type=k.computed_type(dtype),
            **built_in.settings(layer.shape, layer.channel_axis),
        )
        return result

    return with_epilogue(k, epilogue, layer.shape, layer.channel_axis, dtype, dispatch)
