"""Conv, ConvTranspose and the fused convolution, in any number of dimensions."""

import math
from collections.abc import Sequence
from typing import Any

from onnxscope.engine.gpu.builder import MOST_LOOP_TRIPS, Builder, kernel, same_type
from onnxscope.engine.gpu.kernels.epilogue import Epilogue, with_epilogue
from onnxscope.engine.gpu.kernels.product import Product, multiply
from onnxscope.engine.gpu.kernels.window import window_parameters, window_trips
from onnxscope.engine.gpu.tensors import Tensor
from onnxscope.engine.graph.values import DType
from onnxscope.engine.ops.convolution import check_channels
from onnxscope.engine.ops.registry import ENGINE_DOMAIN
from onnxscope.engine.ops.windows import (
    TRANSPOSED_ATTRIBUTES,
    WINDOW_ATTRIBUTES,
    Window,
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
    activation: str = "",
    activation_params: Sequence[float] = (),
    **geometry: Any,
) -> Tensor:
    k.require_float(x)
    check_channels(x.shape, w.shape, bias.shape if bias else None, group)
    epilogue = Epilogue.fused(_per_channel(bias, x), residual, slope, activation, activation_params)
    return convolve(k, x, w, same_type(x, w, bias, residual, slope), epilogue, group=group, **geometry)


def convolve(
    k: Builder, x: Tensor, w: Tensor, dtype: DType, epilogue: Epilogue, *, group: int = 1, **geometry: Any
) -> Tensor:
    window, channels = sliding_window(x.shape, w.shape[2:], **geometry), check_channels(x.shape, w.shape, None, group)
    width, depth, taps = channels // group, w.shape[1], math.prod(window.kernel)
    if width < _NARROWEST_TILED_GROUP and _direct_trips(window, depth) <= MOST_LOOP_TRIPS:
        return _direct(k, x, w, dtype, epilogue, window, group, transposed=False)
    pixels = math.prod(window.output)
    layout = {"groups": group, "depth": depth, "taps": taps, "y_n_stride": pixels, "columns_per_batch": width}
    pointwise = taps == 1 and set(window.strides) == {1} and window.input == window.output
    product = Product(
        template="conv",
        a=x,
        b=w.view(group, width, depth * taps),
        b_transposed=True,
        batches=group,
        m=x.shape[0] * pixels,
        k=depth * taps,
        n=width,
        shape=(x.shape[0], channels, *window.output),
        column_axis=1,
        dtype=dtype,
        parameters={**window_parameters(window), **layout},
        settings={"rank": window.rank, "pointwise": pointwise},
    )
    return multiply(k, product, epilogue)


@kernel("ConvTranspose", also=TRANSPOSED_ATTRIBUTES)
def conv_transpose(
    k: Builder, x: Tensor, w: Tensor, bias: Tensor | None = None, *, group: int = 1, **geometry: Any
) -> Tensor:
    k.require_float(x)
    window = transposed_window(x.shape, w.shape[2:], **geometry)
    check_channels(x.shape, w.shape, bias.shape if bias else None, group, transposed=True)
    epilogue = Epilogue.fused(_per_channel(bias, x), None, None, "", ())
    return _direct(k, x, w, same_type(x, w, bias), epilogue, window, group, transposed=True)


def _per_channel(bias: Tensor | None, x: Tensor) -> Tensor | None:
    return bias and bias.view(bias.size, *[1] * (x.ndim - 2))


def _direct_trips(window: Window, depth: int) -> int:
    return window_trips(window) + math.prod(window.kernel) * (depth + 1)


def _direct(
    k: Builder, x: Tensor, w: Tensor, dtype: DType, epilogue: Epilogue, window: Window, group: int, transposed: bool
) -> Tensor:
    depth, width = x.shape[1] // group, w.shape[1] if transposed else w.shape[0] // group
    shape = (x.shape[0], group * width, *(window.input if transposed else window.output))
    layout = {"groups": group, "depth": depth, "width": width, "taps": math.prod(window.kernel)}

    def dispatch(ending: Epilogue) -> Tensor:
        result = k.new(shape, dtype)
        k.dispatch(
            "conv_direct",
            {"x": x, "w": w, **ending.operands},
            {"y": result},
            {**window_parameters(window, transposed), **layout, **ending.parameters},
            threads=result.size,
            loop_trips=_direct_trips(window, depth),
            variant="conv, depthwise" if depth == 1 else "conv, direct",
            flops=2 * (x.size if transposed else result.size) * math.prod(w.shape[1:]),
            rank=window.rank,
            transposed=transposed,
            depthwise=depth == 1,
            **ending.settings(shape, 1),
        )
        return result

    return with_epilogue(k, epilogue, shape, 1, dtype, dispatch)
