"""Resize and Upsample in every mode, from the tables that the NumPy operator also uses."""

import math
from itertools import accumulate
from typing import Any

import numpy as np

from onnxscope.engine.gpu.builder import Builder, kernel
from onnxscope.engine.gpu.tensors import Tensor, strides_of
from onnxscope.engine.ops.resize import RESIZE_ATTRIBUTES, legacy_options, resize_samplings


@kernel("Resize", since=11, also=RESIZE_ATTRIBUTES)
def resize(
    k: Builder,
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    extrapolation_value: float = 0.0,
    **options: Any,
) -> Tensor:
    samplings = resize_samplings(x.shape, k.value(roi), k.value(scales), k.value(sizes), **options)
    if not samplings:
        return x
    lengths = {each.axis: len(each.sources) for each in samplings}
    result = k.new([lengths.get(axis, size) for axis, size in enumerate(x.shape)], x.dtype)
    sources = np.concatenate([np.where(each.outside[:, None], -1, each.sources).ravel() for each in samplings])
    taps = [each.sources.shape[1] for each in samplings]
    weights = None
    if max(taps) > 1:
        k.require_float(x)
        weights = Tensor.of(np.concatenate([each.weights.ravel() for each in samplings]).astype(np.float32))
    outside = Tensor.of(np.array(extrapolation_value).astype(x.dtype))
    k.dispatch(
        "resize",
        {"x": x, "sources": Tensor.of(sources.astype(np.int32)), "weights": weights, "outside": outside},
        {"y": result},
        {
            "size": result.shape,
            "stride": strides_of(x.shape),
            "kept_stride": [0 if axis in lengths else stride for axis, stride in enumerate(strides_of(x.shape))],
            "taps": taps,
            "table": [0, *accumulate(each.sources.size for each in samplings[:-1])],
        },
        threads=result.size,
        touches_all=result.size * math.prod(taps) >= x.size,
        loop_iterations=math.prod(count + 2 for count in taps),
        rank=x.ndim,
        axes=tuple(lengths),
    )
    return result


@kernel("Resize", "Upsample", since=7)
def upsample(k: Builder, x: Tensor, scales: Tensor | list[float], *, mode: str = "nearest") -> Tensor:
    given = scales if isinstance(scales, Tensor) else Tensor.of(np.array(scales, np.float32))
    return resize(k, x, None, given, **legacy_options(mode))
