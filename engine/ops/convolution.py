"""Conv and ConvTranspose in any number of dimensions."""

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.arithmetic import require_one_type
from onnxscope.engine.ops.common import InvalidNodeError, Sizes, per_channel
from onnxscope.engine.ops.operators import NodeShapes
from onnxscope.engine.ops.registry import op
from onnxscope.engine.ops.windows import (
    TRANSPOSED_ATTRIBUTES,
    WINDOW_ATTRIBUTES,
    Window,
    sliding_window,
    transposed_window,
)
from onnxscope.engine.records.operators import Kind

# Above this, the unfolded input is multiplied one kernel position at a time.
_MAX_UNFOLDED_BYTES = 256 * 2**20
_CACHED_BYTES = 2**18


def conv_flops(node: NodeShapes, weight_index: int = 1) -> int:
    """One multiply-add for each output element and each weight of its filter."""
    return 2 * node.output_size * math.prod(node.inputs[weight_index][1:])


def conv_transpose_flops(node: NodeShapes) -> int:
    """One multiply-add for each input element and each weight that it meets."""
    return 2 * math.prod(node.inputs[0]) * math.prod(node.inputs[1][1:])


def check_channels(x: Sizes, w: Sizes, bias: Sizes | None, group: int, transposed: bool = False) -> int:
    """The number of output channels."""
    takes, gives = (w[0], w[1] * group) if transposed else (w[1] * group, w[0])
    if group < 1 or x[1] != takes or w[0] % group:
        raise InvalidNodeError(f"the weight takes {takes} channels in {group} group(s), and the input has {x[1]}")
    if bias is not None and bias != (gives,):
        raise InvalidNodeError(f"the bias must have {gives} elements")
    return gives


@op("Conv", kind=Kind.CONVOLUTION, cost=conv_flops, widen=True, also=WINDOW_ATTRIBUTES)
def conv(x: Array, w: Array, bias: Array | None = None, *, group: int = 1, **geometry: Any) -> Array:
    require_one_type(x, w)
    window = sliding_window(x.shape, w.shape[2:], **geometry)
    channels = check_channels(x.shape, w.shape, None if bias is None else bias.shape, group)
    padded = window.padded(x)
    grouped = padded.reshape(len(x), group, w.shape[1], *padded.shape[2:])
    weights = w.reshape(group, channels // group, *w.shape[1:])
    product = _depthwise if w.shape[1] == 1 and group > 1 else _unfolded
    result = product(grouped, weights, window).reshape(len(x), channels, *window.output)
    if bias is not None:
        result += per_channel(bias, x.ndim)
    return result


def _depthwise_by_rows(x: Array, w: Array, window: Window) -> Array:
    """Unfolded along its rows alone, the input holds each output row's windows as one matrix for BLAS."""
    (batch, channels), (down, across), (rows, columns) = x.shape[:2], window.kernel, window.output
    plane, channel, _, row, column = x.strides
    steps = plane, channel, row, column * window.dilations[1], column * window.strides[1]
    shifted = as_strided(x, (batch, channels, window.reach[0], across, columns), steps, writeable=False)
    filters, result = (
        w.reshape(channels, 1, -1, down * across),
        np.empty((batch, channels, w.shape[1], rows, columns), x.dtype),
    )
    most = max(_CACHED_BYTES // (shifted[:, :1].size * x.itemsize), 1)
    for part in (slice(start, start + most) for start in range(0, channels, most)):
        unfolded = np.ascontiguousarray(shifted[:, part])
        line, height = columns * x.itemsize, window.reach[0] * across
        steps = unfolded.shape[1] * height * line, height * line, window.strides[0] * across * line, line, x.itemsize
        windows = as_strided(unfolded, (batch, unfolded.shape[1], rows, down * across, columns), steps, writeable=False)
        np.matmul(filters[part], windows, out=result[:, part].swapaxes(2, 3))
    return result


def _depthwise(x: Array, w: Array, window: Window) -> Array:
    if window.rank == 2 and window.dilations[0] == 1 and x.dtype.kind == "f" and x.size and min(window.output):
        return _depthwise_by_rows(x, w, window)
    result = np.zeros((len(x), *w.shape[:2], *window.output), x.dtype)
    for tap, part in window.taps():
        result += x[part] * w[tap].reshape(*w.shape[:2], *[1] * window.rank)
    return result


def _unfolded(x: Array, w: Array, window: Window) -> Array:
    batch, group, depth = x.shape[:3]
    pixels, taps = math.prod(window.output), math.prod(window.kernel)
    if taps == 1 or batch * group * depth * taps * pixels * x.itemsize > _MAX_UNFOLDED_BYTES:
        terms = (w[t] @ x[part].reshape(batch, group, depth, pixels) for t, part in window.taps())
        result: Array = next(terms)
        for term in terms:
            result += term
        return result
    columns = np.empty((batch, group, depth, taps, *window.output), x.dtype)
    for index, (_, part) in enumerate(window.taps()):
        columns[:, :, :, index] = x[part]
    return np.asarray(w.reshape(*w.shape[:2], depth * taps) @ columns.reshape(batch, group, depth * taps, pixels))


@op("ConvTranspose", kind=Kind.CONVOLUTION, cost=conv_transpose_flops, widen=True, also=TRANSPOSED_ATTRIBUTES)
def conv_transpose(x: Array, w: Array, bias: Array | None = None, *, group: int = 1, **geometry: Any) -> Array:
    require_one_type(x, w)
    window = transposed_window(x.shape, w.shape[2:], **geometry)
    channels = check_channels(x.shape, w.shape, None if bias is None else bias.shape, group, transposed=True)
    depth = x.shape[1] // group
    grouped = x.reshape(len(x), group, depth, math.prod(x.shape[2:]))
    weights = np.ascontiguousarray(np.moveaxis(w.reshape(group, depth, w.shape[1], -1), (3, 1), (0, 3)))
    padded = window.padded(np.zeros((len(x), channels, *window.input), x.dtype))
    for weight, (_, part) in zip(weights, window.taps(), strict=True):
        padded[part] += (weight @ grouped).reshape(len(x), channels, *x.shape[2:])
    inside = tuple(slice(at, at + size) for at, size in zip(window.pads_begin, window.input, strict=True))
    result = padded[(slice(None), slice(None), *inside)]
    return np.ascontiguousarray(result if bias is None else result + per_channel(bias, x.ndim))
