"""Pooling over windows."""

from typing import Any

from onnxscope.engine.gpu.builder import Builder, NotOnGpu, kernel
from onnxscope.engine.gpu.kernels.reduce import fold_forms
from onnxscope.engine.gpu.kernels.window import channels_first_shape, result_shape, window_iterations, window_parameters
from onnxscope.engine.gpu.tensors import Tensor
from onnxscope.engine.graph.values import ENGINE_DOMAIN
from onnxscope.engine.ops.fused.channels_last_pool import CHANNELS_LAST_POOL_ATTRIBUTES
from onnxscope.engine.ops.pooling import average_pool_window
from onnxscope.engine.ops.windows import POOL_ATTRIBUTES, pool_window
from onnxscope.engine.records.profile import FallbackCause


def _pool(
    k: Builder,
    x: Tensor,
    geometry: dict[str, Any],
    fold: str,
    term: str = "x",
    finish: str = "a",
    counts_padding: bool = False,
    exponent: float = 1.0,
) -> Tensor:
    """Folds each window's `term` of x into `a`, and writes `finish` of that. Both are WGSL expressions."""
    channels_last = k.call.domain == ENGINE_DOMAIN
    shape = channels_first_shape(x, channels_last)
    batch, channels = shape[:2]
    window = (
        average_pool_window(shape, k.call.opsets[""], **geometry) if counts_padding else pool_window(shape, **geometry)
    )
    if window.misses_input():
        raise NotOnGpu(FallbackCause.UNSUPPORTED_ARGUMENT, "some of its windows meet only padding")
    forms = fold_forms(k, fold, x.dtype)
    result = k.new(result_shape(batch, channels, window.output, channels_last), x.dtype)
    k.dispatch(
        "pool",
        {"x": x},
        {"y": result},
        {
            **window_parameters(window, channels, channels, channels_last),
            "padded_size": window.padded_input,
            "exponent": exponent,
        },
        threads=result.size,
        loop_iterations=window_iterations(window),
        rank=window.rank,
        start=forms["start"],
        combine=forms["combine"],
        term=term,
        finish=finish,
        counts_padding=counts_padding,
    )
    return result


@kernel("MaxPool", also=POOL_ATTRIBUTES)
def max_pool(k: Builder, x: Tensor, *, storage_order: int = 0, **geometry: Any) -> Tensor:
    return _pool(k, x, geometry, "max")


@kernel("AveragePool", also=POOL_ATTRIBUTES)
def average_pool(k: Builder, x: Tensor, *, count_include_pad: int = 0, **geometry: Any) -> Tensor:
    k.require_float(x)
    return _pool(k, x, geometry, "sum", finish="divide(a, f32(count))", counts_padding=bool(count_include_pad))


@kernel("LpPool", also=POOL_ATTRIBUTES)
def lp_pool(k: Builder, x: Tensor, *, p: int = 2, **geometry: Any) -> Tensor:
    k.require_float(x)
    return _pool(k, x, geometry, "sum", "power(abs(x), p.exponent)", "power(a, 1.0 / p.exponent)", exponent=float(p))


@kernel("ChannelsLastPool", domain=ENGINE_DOMAIN, also=CHANNELS_LAST_POOL_ATTRIBUTES)
def channels_last_pool(k: Builder, x: Tensor, *, pool: str, **geometry: Any) -> Tensor:
    return max_pool(k, x, **geometry) if pool == "MaxPool" else average_pool(k, x, **geometry)
