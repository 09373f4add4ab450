"""Pooling over windows and over whole images."""

import math
from typing import Any

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.context import Context
from onnxscope.engine.ops.operators import NodeShapes, per_element
from onnxscope.engine.ops.reduction import value_range
from onnxscope.engine.ops.registry import op
from onnxscope.engine.ops.windows import POOL_ATTRIBUTES, Window, sliding_window
from onnxscope.engine.records.operators import Kind


def pool_flops(node: NodeShapes) -> int:
    """One operation for each element of each window."""
    return node.output_size * math.prod(node.attributes["kernel_shape"])


def _spatial_axes(x: Array) -> tuple[int, ...]:
    return tuple(range(2, x.ndim))


def _reduce_windows(combine: np.ufunc, x: Array, window: Window, fill: float = 0) -> Array:
    """Combines the elements of each window, one kernel position at a time. `fill` is the padding's value."""
    padded = window.padded(x, fill)
    first, *others = (padded[part] for _, part in window.taps())
    result: Array = first.copy()
    for other in others:
        combine(result, other, out=result)
    return result


@op("MaxPool", kind=Kind.POOLING, cost=pool_flops, widen=True, also=POOL_ATTRIBUTES)
def max_pool(x: Array, *, storage_order: int = 0, context: Context, **geometry: Any) -> tuple[Array, ...]:
    window = sliding_window(x.shape, **geometry)
    lowest = value_range(x.dtype)[0]
    largest = _reduce_windows(np.maximum, x, window, lowest)
    if context.output_count == 1:
        return (largest,)

    # The second output is the flat position of each window's first maximum.
    pixels = math.prod(window.input)
    positions = np.arange(pixels).reshape(window.input, order="F" if storage_order else "C")
    values = window.padded(x, lowest)
    positions = window.padded(positions, -1)
    found = np.full(largest.shape, -1, np.int64)
    for _, part in window.taps():
        found = np.where((found < 0) & (values[part] == largest), positions[part], found)
    planes = np.arange(x.shape[0] * x.shape[1]).reshape(*x.shape[:2], *[1] * window.rank)
    return largest, found + planes * pixels


@op("AveragePool", kind=Kind.POOLING, cost=pool_flops, widen=True, also=POOL_ATTRIBUTES)
def average_pool(x: Array, *, count_include_pad: int = 0, **geometry: Any) -> Array:
    window = sliding_window(x.shape, **geometry)
    counts = np.ones((), x.dtype)
    for axis, size in enumerate(window.input):
        before = window.pads_begin[axis]
        after = window.pads_end[axis]
        starts = np.arange(window.output[axis])[:, None] * window.strides[axis] - before
        read = starts + np.arange(window.kernel[axis]) * window.dilations[axis]
        # What ceil_mode adds beyond the padding never counts.
        first_counted = -before if count_include_pad else 0
        end = size + after if count_include_pad else size
        counted = (read >= first_counted) & (read < end)
        counts = np.multiply.outer(counts, counted.sum(1).astype(x.dtype))
    return np.asarray(_reduce_windows(np.add, x, window) / counts)


@op("LpPool", kind=Kind.POOLING, cost=pool_flops, widen=True, also=POOL_ATTRIBUTES)
def lp_pool(x: Array, *, p: int = 2, **geometry: Any) -> Array:
    window = sliding_window(x.shape, **geometry)
    return np.asarray(_reduce_windows(np.add, np.abs(x) ** p, window) ** (1 / p))


@op("GlobalAveragePool", kind=Kind.POOLING, cost=per_element(1), widen=True)
def global_average_pool(x: Array) -> Array:
    return np.asarray(x.mean(_spatial_axes(x), keepdims=True))


@op("GlobalMaxPool", kind=Kind.POOLING, cost=per_element(1), widen=True)
def global_max_pool(x: Array) -> Array:
    return np.asarray(x.max(_spatial_axes(x), keepdims=True))


@op("GlobalLpPool", kind=Kind.POOLING, cost=per_element(1), widen=True)
def global_lp_pool(x: Array, *, p: int = 2) -> Array:
    return np.asarray((np.abs(x) ** p).sum(_spatial_axes(x), keepdims=True) ** (1 / p))
