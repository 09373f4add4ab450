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


def _combined(combine: np.ufunc, x: Array, window: Window, fill: float = 0) -> Array:
    padded = window.padded(x, fill)
    first, *others = (padded[part] for _, part in window.taps())
    result: Array = first.copy()
    for other in others:
        combine(result, other, out=result)
    return result


@op("MaxPool", kind=Kind.POOLING, cost=pool_flops, widen=True, also=POOL_ATTRIBUTES)
def max_pool(x: Array, *, storage_order: int = 0, context: Context, **geometry: Any) -> tuple[Array, ...]:
    window, lowest = sliding_window(x.shape, **geometry), value_range(x.dtype)[0]
    largest = _combined(np.maximum, x, window, lowest)
    if context.output_count == 1:
        return (largest,)
    pixels = math.prod(window.input)
    positions = np.arange(pixels).reshape(window.input, order="F" if storage_order else "C")
    values, positions = window.padded(x, lowest), window.padded(positions, -1)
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
        before, after = window.pads_begin[axis], window.pads_end[axis]
        starts = np.arange(window.output[axis])[:, None] * window.strides[axis] - before
        read = starts + np.arange(window.kernel[axis]) * window.dilations[axis]
        # What ceil_mode adds beyond the padding never counts.
        counted = read < size + after if count_include_pad else (read >= 0) & (read < size)
        counts = np.multiply.outer(counts, counted.sum(1).astype(x.dtype))
    return np.asarray(_combined(np.add, x, window) / counts)


@op("LpPool", kind=Kind.POOLING, cost=pool_flops, widen=True, also=POOL_ATTRIBUTES)
def lp_pool(x: Array, *, p: int = 2, **geometry: Any) -> Array:
    return np.asarray(_combined(np.add, np.abs(x) ** p, sliding_window(x.shape, **geometry)) ** (1 / p))


@op("GlobalAveragePool", kind=Kind.POOLING, cost=per_element(1), widen=True)
def global_average_pool(x: Array) -> Array:
    return np.asarray(x.mean(tuple(range(2, x.ndim)), keepdims=True))


@op("GlobalMaxPool", kind=Kind.POOLING, cost=per_element(1), widen=True)
def global_max_pool(x: Array) -> Array:
    return np.asarray(x.max(tuple(range(2, x.ndim)), keepdims=True))


@op("GlobalLpPool", kind=Kind.POOLING, cost=per_element(1), widen=True)
def global_lp_pool(x: Array, *, p: int = 2) -> Array:
    return np.asarray((np.abs(x) ** p).sum(tuple(range(2, x.ndim)), keepdims=True) ** (1 / p))
