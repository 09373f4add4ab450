"""Pooling over windows and over whole images."""

import math
from functools import reduce
from typing import Any

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.common import InvalidNodeError, Sizes, is_float
from onnxscope.engine.ops.context import Context
from onnxscope.engine.ops.disputes import Authority, KnownNode, declare_dispute
from onnxscope.engine.ops.operators import NodeShapes, per_element
from onnxscope.engine.ops.reduction import value_range
from onnxscope.engine.ops.registry import op
from onnxscope.engine.ops.windows import POOL_ATTRIBUTES, Window, pool_window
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


def _tap_counts(window: Window, with_padding: bool = False) -> Array:
    """For each window, how many of its taps meet the input, or the padded input."""
    counts = [window.tap_counts(axis, with_padding) for axis in range(window.rank)]
    return reduce(np.multiply.outer, counts)


@op("MaxPool", kind=Kind.POOLING, cost=pool_flops, widen=True, also=POOL_ATTRIBUTES)
def max_pool(x: Array, *, storage_order: int = 0, context: Context, **geometry: Any) -> tuple[Array, ...]:
    window = pool_window(x.shape, **geometry)
    lowest = value_range(x.dtype)[0]
    largest = _reduce_windows(np.maximum, x, window, lowest)
    if is_float(x.dtype) and window.misses_input():
        largest[..., _tap_counts(window) == 0] = np.finfo(x.dtype).min
    if context.output_count == 1:
        return (largest,)

    # The second output is the flat position of each window's first maximum, or first NaN.
    pixels = math.prod(window.input)
    positions = np.arange(pixels).reshape(window.input, order="F" if storage_order else "C")
    values = window.padded(x, lowest)
    positions = window.padded(positions, -1)
    found = np.full(largest.shape, -1, np.int64)
    for _, part in window.taps():
        is_largest = (values[part] == largest) | np.isnan(values[part])
        found = np.where((found < 0) & is_largest, positions[part], found)
    planes = np.arange(x.shape[0] * x.shape[1]).reshape(*x.shape[:2], *[1] * window.rank)
    return largest, found + planes * pixels


def average_pool_window(shape: Sizes, opset: int, **geometry: Any) -> Window:
    """AveragePool's window, whose padding is what count_include_pad counts."""
    window = pool_window(shape, **geometry)
    if opset < 19 and not geometry.get("ceil_mode"):
        return window.with_overhang_as_padding()
    return window


@op("AveragePool", kind=Kind.POOLING, cost=pool_flops, widen=True, also=POOL_ATTRIBUTES)
def average_pool(x: Array, *, count_include_pad: int = 0, context: Context, **geometry: Any) -> Array:
    window = average_pool_window(x.shape, context.call.opsets[""], **geometry)
    counts = _tap_counts(window, with_padding=bool(count_include_pad))
    return np.asarray(_reduce_windows(np.add, x, window) / np.maximum(counts, 1).astype(x.dtype))


@op("LpPool", kind=Kind.POOLING, cost=pool_flops, widen=True, also=POOL_ATTRIBUTES)
def lp_pool(x: Array, *, p: int = 2, **geometry: Any) -> Array:
    window = pool_window(x.shape, **geometry)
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


def _known_window(node: KnownNode) -> Window | None:
    """The node's window, if the sizes of its input's pixels are fixed and it can run on them."""
    pixels = (node.shapes[0] or ())[2:]
    sizes = [size for size in pixels if isinstance(size, int)]
    if len(sizes) != len(pixels):
        return None
    geometry = {name: value for name, value in node.attributes.items() if name in POOL_ATTRIBUTES}
    try:
        return pool_window((1, 1, *sizes), **geometry)
    except InvalidNodeError:
        return None


def _is_larger_than_input(node: KnownNode) -> bool:
    window = _known_window(node)
    return window is not None and min(window.slack) < 0


def _counts_overhang(node: KnownNode) -> bool:
    window = _known_window(node)
    if window is None or not node.attributes.get("count_include_pad"):
        return False
    return window != window.with_overhang_as_padding()


def _misses_input(node: KnownNode) -> bool:
    window = _known_window(node)
    return window is not None and window.misses_input()


def _has_same_padding(node: KnownNode) -> bool:
    return str(node.attributes.get("auto_pad")).startswith("SAME")


def _is_same_and_dilated(node: KnownNode) -> bool:
    return _has_same_padding(node) and any(dilation > 1 for dilation in node.attributes.get("dilations", ()))


def _is_same_and_skips(node: KnownNode) -> bool:
    axes = zip(node.attributes.get("strides", ()), node.attributes.get("kernel_shape", ()), strict=False)
    return _has_same_padding(node) and any(stride > size for stride, size in axes)


_POOLS = ("AveragePool", "LpPool", "MaxPool")
declare_dispute(
    *_POOLS,
    case="a window that is larger than the padded input",
    standard="gives no output",
    onnx_runtime="pools what is there, if less than a stride is missing; before opset 19, and without ceil_mode, "
    "count_include_pad counts the missing part too",
    follows=Authority.ONNX_RUNTIME,
    applies=_is_larger_than_input,
)
declare_dispute(
    *_POOLS,
    case="a last window of ceil_mode that starts in the trailing padding",
    standard="keeps it before opset 22",
    onnx_runtime="drops it in every opset",
    follows=Authority.ONNX_RUNTIME,
)
declare_dispute(
    "AveragePool",
    case="count_include_pad where ceil_mode's last window reaches beyond the padding",
    standard="counts that part in one of its test cases",
    onnx_runtime="does not count it",
    follows=Authority.ONNX_RUNTIME,
    applies=_counts_overhang,
)
declare_dispute(
    "AveragePool",
    "MaxPool",
    case="a dilated window that meets only padding",
    standard="leaves it open",
    onnx_runtime="gives an average of 0, and the lowest finite number as the maximum",
    follows=Authority.ONNX_RUNTIME,
    applies=_misses_input,
)
declare_dispute(
    *_POOLS,
    case="SAME padding with dilations",
    standard="pads for the dilated window, as its test cases demand",
    onnx_runtime="pads as if there were no dilations, so the output shrinks",
    follows=Authority.STANDARD,
    applies=_is_same_and_dilated,
)
declare_dispute(
    *_POOLS,
    case="SAME padding with a stride that is larger than the window",
    standard="has no negative padding, so the first window starts at the first element",
    onnx_runtime="fails, or skips elements at the start",
    follows=Authority.STANDARD,
    applies=_is_same_and_skips,
)
declare_dispute(
    "MaxPool",
    case="a window with NaN, or with only −∞",
    standard="takes the maximum, which is NaN or −∞",
    onnx_runtime="may skip NaN, and may give the lowest finite number",
    follows=Authority.STANDARD,
)
