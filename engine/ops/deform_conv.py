"""Deformable convolution: each tap of the kernel reads the input at an offset of its own, between the pixels."""

import math
from itertools import product
from typing import Any

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.common import InvalidNodeError, Sizes, per_channel
from onnxscope.engine.ops.convolution import check_channels, conv_flops
from onnxscope.engine.ops.operators import NodeShapes
from onnxscope.engine.ops.registry import op
from onnxscope.engine.ops.windows import WINDOW_ATTRIBUTES, Window, sliding_window
from onnxscope.engine.records.operators import Kind


def _deform_conv_flops(node: NodeShapes) -> int:
    """A convolution, and a multiply-add for each corner of each sample: four corners in an image."""
    batch, channels, *spatial = node.inputs[0]
    samples = batch * channels * math.prod(node.inputs[1][2:]) * math.prod(node.outputs[0][2:])
    corners = math.prod([2] * len(spatial))
    return conv_flops(node) + 2 * corners * samples


@op("DeformConv", kind=Kind.CONVOLUTION, cost=_deform_conv_flops, widen=True, also=WINDOW_ATTRIBUTES - {"auto_pad"})
def deform_conv(
    x: Array,
    w: Array,
    offset: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    **geometry: Any,
) -> Array:
    window = sliding_window(x.shape, w.shape[2:], **geometry)
    output_channels = check_channels(x.shape, w.shape, None if bias is None else bias.shape, group)
    batch, channels = x.shape[:2]
    taps = math.prod(window.kernel)
    positions = math.prod(window.output)
    check_deformation(x.shape, window, offset_group, offset.shape, None if mask is None else mask.shape)
    offset = offset.reshape(batch, offset_group, taps, window.rank, positions)
    if mask is not None:
        mask = mask.reshape(batch, offset_group, taps, positions)

    # Channels go last, so that one index picks all of an offset group's.
    grouped = x.reshape(batch, offset_group, channels // offset_group, math.prod(window.input))
    pixels = np.ascontiguousarray(grouped.transpose(0, 1, 3, 2))
    weights = w.reshape(group, output_channels // group, w.shape[1], taps)
    corners = np.indices(window.output).reshape(window.rank, positions).T * window.strides - window.pads_begin
    y = np.zeros((batch, group, output_channels // group, positions), x.dtype)
    for number, tap in enumerate(np.ndindex(*window.kernel)):
        undeformed = (corners + np.multiply(tap, window.dilations)).T.astype(x.dtype)
        samples = _sample(pixels, window.input, undeformed + offset[:, :, number])
        if mask is not None:
            samples *= mask[:, :, number, :, None]
        columns = samples.transpose(0, 1, 3, 2).reshape(batch, group, w.shape[1], positions)
        y += np.ascontiguousarray(weights[..., number]) @ columns
    result = y.reshape(batch, output_channels, *window.output)
    return result if bias is None else np.asarray(result + per_channel(bias, x.ndim))


def check_deformation(x: Sizes, window: Window, offset_group: int, offset: Sizes, mask: Sizes | None) -> None:
    """Raises unless the shapes of the offset and of any mask suit the input and the window."""
    batch, channels = x[:2]
    if offset_group < 1 or channels % offset_group:
        raise InvalidNodeError(f"{channels} channels do not make {offset_group} offset groups")
    taps = offset_group * math.prod(window.kernel)
    _check_shape("offset", offset, (batch, taps * window.rank, *window.output))
    if mask is not None:
        _check_shape("mask", mask, (batch, taps, *window.output))


def _check_shape(name: str, given: Sizes, shape: Sizes) -> None:
    if given != shape:
        raise InvalidNodeError(f"the {name} must have the shape {list(shape)}")


def _sample(pixels: Array, sizes: Sizes, points: Array) -> Array:
    """Interpolates [batch, groups, pixels, channels] at [batch, groups, axes, positions]. Outside lie zeros."""
    batch, groups, pixel_count, channels = pixels.shape
    table = pixels.reshape(batch * groups * pixel_count, channels)
    below = np.floor(points)
    fractions = points - below
    samples = np.zeros((batch, groups, points.shape[-1], channels), pixels.dtype)
    for corner in product((0, 1), repeat=len(sizes)):
        rows = np.arange(batch * groups).reshape(batch, groups, 1)
        weight = np.ones(samples.shape[:-1], pixels.dtype)
        for axis, (step, size) in enumerate(zip(corner, sizes, strict=True)):
            index = below[:, :, axis] + step
            inside = (index >= 0) & (index < size)
            share = fractions[:, :, axis] if step else 1 - fractions[:, :, axis]
            weight *= np.where(inside, share, 0)
            rows = rows * size + np.where(inside, index, 0).astype(np.intp)
        values = table.take(rows, axis=0)
        values *= weight[..., None]
        samples += values
    return samples
