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
# Depthwise convolution unfolds this much at a time, which stays in the cache.
_CACHED_BYTES = 2**18


def conv_flops(node: NodeShapes, weight_index: int = 1) -> int:
    """One multiply-add for each output element and each weight of its filter."""
    return 2 * node.output_size * math.prod(node.inputs[weight_index][1:])


def conv_transpose_flops(node: NodeShapes) -> int:
    """One multiply-add for each input element and each weight that it meets."""
    return 2 * math.prod(node.inputs[0]) * math.prod(node.inputs[1][1:])


def check_channels(x: Sizes, w: Sizes, bias: Sizes | None, group: int, transposed: bool = False) -> int:
    """Checks that the input, the weight and the bias agree, and returns the number of output channels."""
    input_channels = w[0] if transposed else w[1] * group
    output_channels = w[1] * group if transposed else w[0]
    if group < 1 or x[1] != input_channels or w[0] % group:
        raise InvalidNodeError(
            f"the weight takes {input_channels} channels in {group} group(s), and the input has {x[1]}"
        )
    if bias is not None and bias != (output_channels,):
        raise InvalidNodeError(f"the bias must have {output_channels} elements")
    return output_channels


@op("Conv", kind=Kind.CONVOLUTION, cost=conv_flops, widen=True, also=WINDOW_ATTRIBUTES)
def conv(x: Array, w: Array, bias: Array | None = None, *, group: int = 1, **geometry: Any) -> Array:
    require_one_type(x, w)
    window = sliding_window(x.shape, w.shape[2:], **geometry)
    channels = check_channels(x.shape, w.shape, None if bias is None else bias.shape, group)
    padded = window.padded(x)
    grouped = padded.reshape(len(x), group, w.shape[1], *padded.shape[2:])
    weights = w.reshape(group, channels // group, *w.shape[1:])
    convolve = _depthwise if w.shape[1] == 1 and group > 1 else _im2col
    result = convolve(grouped, weights, window).reshape(len(x), channels, *window.output)
    if bias is not None:
        result += per_channel(bias, x.ndim)
    return result


def _depthwise_by_rows(x: Array, w: Array, window: Window) -> Array:
    """A 2-D depthwise convolution as matmuls.

    Unfolded along its rows alone, the input holds each output row's windows as one matrix for BLAS.
    """
    batch, channels = x.shape[:2]
    kernel_height, kernel_width = window.kernel
    rows, columns = window.output
    input_rows = window.reach[0]
    taps = kernel_height * kernel_width

    # A view of [batch, channel, input row, kernel column, output column].
    batch_stride, channel_stride, _, row_stride, column_stride = x.strides
    strides = (
        batch_stride,
        channel_stride,
        row_stride,
        column_stride * window.dilations[1],
        column_stride * window.strides[1],
    )
    shifted = as_strided(x, (batch, channels, input_rows, kernel_width, columns), strides, writeable=False)

    filters = w.reshape(channels, 1, -1, taps)
    result = np.empty((batch, channels, w.shape[1], rows, columns), x.dtype)
    line_bytes = columns * x.itemsize
    channel_bytes = input_rows * kernel_width * line_bytes
    row_bytes = window.strides[0] * kernel_width * line_bytes
    channels_at_once = max(_CACHED_BYTES // (batch * channel_bytes), 1)
    for start in range(0, channels, channels_at_once):
        part = slice(start, start + channels_at_once)
        unfolded = np.ascontiguousarray(shifted[:, part])
        count = unfolded.shape[1]
        # A view of [batch, channel, output row, tap, output column].
        strides = (count * channel_bytes, channel_bytes, row_bytes, line_bytes, x.itemsize)
        windows = as_strided(unfolded, (batch, count, rows, taps, columns), strides, writeable=False)
        np.matmul(filters[part], windows, out=result[:, part].swapaxes(2, 3))
    return result


def _depthwise(x: Array, w: Array, window: Window) -> Array:
    """A convolution whose groups have one input channel each."""
    is_empty = not x.size or not min(window.output)
    if window.rank == 2 and window.dilations[0] == 1 and x.dtype.kind == "f" and not is_empty:
        return _depthwise_by_rows(x, w, window)
    result = np.zeros((len(x), *w.shape[:2], *window.output), x.dtype)
    for tap, part in window.taps():
        result += x[part] * w[tap].reshape(*w.shape[:2], *[1] * window.rank)
    return result


def _im2col(x: Array, w: Array, window: Window) -> Array:
    """A convolution as a GEMM of the weights with the unfolded input."""
    batch, group, depth = x.shape[:3]
    pixels = math.prod(window.output)
    taps = math.prod(window.kernel)
    unfolded_bytes = batch * group * depth * taps * pixels * x.itemsize
    if taps == 1 or unfolded_bytes > _MAX_UNFOLDED_BYTES:
        terms = (w[tap] @ x[part].reshape(batch, group, depth, pixels) for tap, part in window.taps())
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
    # As [tap, group, output channel, input channel].
    weights = np.ascontiguousarray(np.moveaxis(w.reshape(group, depth, w.shape[1], -1), (3, 1), (0, 3)))
    padded = window.padded(np.zeros((len(x), channels, *window.input), x.dtype))
    for weight, (_, part) in zip(weights, window.taps(), strict=True):
        padded[part] += (weight @ grouped).reshape(len(x), channels, *x.shape[2:])
    inside = tuple(slice(start, start + size) for start, size in zip(window.pads_begin, window.input, strict=True))
    result = padded[(slice(None), slice(None), *inside)]
    return np.ascontiguousarray(result if bias is None else result + per_channel(bias, x.ndim))
