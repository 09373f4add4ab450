"""The geometry of sliding windows, shared by convolution and pooling on both backends."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.common import InvalidNodeError, Sizes, ceil_div

WINDOW_ATTRIBUTES = frozenset({"auto_pad", "dilations", "kernel_shape", "pads", "strides"})
POOL_ATTRIBUTES = WINDOW_ATTRIBUTES | {"ceil_mode"}
TRANSPOSED_ATTRIBUTES = WINDOW_ATTRIBUTES | {"output_padding", "output_shape"}


@dataclass(frozen=True)
class Window:
    """A sliding window's geometry, per spatial axis.

    Tap t of output position o reads the input at o·stride + t·dilation − pad_begin.
    """

    input: Sizes
    output: Sizes
    kernel: Sizes
    strides: Sizes
    dilations: Sizes
    pads_begin: Sizes
    pads_end: Sizes

    @property
    def rank(self) -> int:
        return len(self.input)

    @property
    def reach(self) -> Sizes:
        """How far the last window extends from the start of the padding."""
        axes = zip(self.output, self.strides, self.kernel, self.dilations, strict=True)
        return tuple(max((size - 1) * stride + (k - 1) * dilation + 1, 0) for size, stride, k, dilation in axes)

    def padded(self, x: Array, fill: float = 0) -> Array:
        """x with as much padding as the windows reach."""
        axes = zip(self.input, self.pads_begin, self.reach, strict=True)
        widths = [(before, max(reach - before - size, 0)) for size, before, reach in axes]
        if all(width == (0, 0) for width in widths):
            return x
        sizes = [before + size + after for size, (before, after) in zip(self.input, widths, strict=True)]
        result = np.full((*x.shape[: x.ndim - self.rank], *sizes), fill, x.dtype)
        leading_axes = [slice(None)] * (x.ndim - self.rank)
        inside = [slice(before, before + size) for size, before in zip(self.input, self.pads_begin, strict=True)]
        result[(*leading_axes, *inside)] = x
        return result

    def taps(self) -> Iterator[tuple[Any, Any]]:
        """For each kernel position, its index into a weight, and the part of the padded input that it meets."""
        for tap in product(*map(range, self.kernel)):
            axes = zip(tap, self.dilations, self.strides, self.output, strict=True)
            part = []
            for position, dilation, stride, size in axes:
                start = position * dilation
                part.append(slice(start, start + size * stride, stride))
            yield (..., *tap), (..., *part)


def _per_axis(name: str, values: Sequence[int] | None, count: int, default: int) -> Sizes:
    """An attribute with a value for each axis, of which `default` is also the least that is allowed."""
    if not values:
        return (default,) * count
    if len(values) != count or min(values) < default:
        raise InvalidNodeError(f"{name} must be {count} numbers of at least {default}, not {list(values)}")
    return tuple(values)


def _split_padding(total: int, auto_pad: str) -> tuple[int, int]:
    """Splits padding between the start and the end. SAME_UPPER puts the odd one at the end."""
    before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    return before, total - before


def _kernel(shape: Sizes, kernel: Sequence[int], kernel_shape: Sequence[int] | None) -> Sizes:
    """The kernel's shape, checked against the input's rank and the `kernel_shape` attribute."""
    contradicts_attribute = kernel_shape and list(kernel_shape) != list(kernel)
    if not kernel or len(kernel) != len(shape) - 2 or contradicts_attribute:
        raise InvalidNodeError(f"a kernel of {list(kernel_shape or kernel)} does not suit these inputs")
    return tuple(kernel)


def sliding_window(
    shape: Sizes,
    kernel: Sequence[int] | None = None,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] | None = None,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Window:
    """The window of a convolution or a pool over an input of this shape."""
    kernel = _kernel(shape, kernel or kernel_shape or (), kernel_shape)
    rank = len(shape) - 2
    strides = _per_axis("strides", strides, rank, 1)
    dilations = _per_axis("dilations", dilations, rank, 1)
    pads = _per_axis("pads", None if auto_pad == "VALID" else pads, 2 * rank, 0)
    output = []
    begins = []
    ends = []
    for axis, size in enumerate(shape[2:]):
        span = (kernel[axis] - 1) * dilations[axis] + 1
        stride = strides[axis]
        before = pads[axis]
        after = pads[axis + rank]
        if auto_pad.startswith("SAME"):
            needed = (ceil_div(size, stride) - 1) * stride + span
            before, after = _split_padding(max(needed - size, 0), auto_pad)
        slack = size + before + after - span
        count = slack // stride + 1
        # Rounding up adds a window only if it starts before the trailing padding.
        if ceil_mode and slack % stride:
            count += 1
        if ceil_mode and (count - 1) * stride >= size + before:
            count -= 1
        if count < 1 and size:
            raise InvalidNodeError(f"a window of {span} does not fit into a padded size of {size + before + after}")
        output.append(max(count, 0))
        begins.append(before)
        ends.append(after)
    return Window(shape[2:], tuple(output), kernel, strides, dilations, tuple(begins), tuple(ends))


def transposed_window(
    shape: Sizes,
    kernel: Sequence[int],
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    kernel_shape: Sequence[int] | None = None,
    output_padding: Sequence[int] | None = None,
    output_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Window:
    """The window of the convolution that this one transposes: its `input` is ConvTranspose's output."""
    kernel = _kernel(shape, kernel, kernel_shape)
    rank = len(shape) - 2
    strides = _per_axis("strides", strides, rank, 1)
    dilations = _per_axis("dilations", dilations, rank, 1)
    pads = _per_axis("pads", None if auto_pad == "VALID" else pads, 2 * rank, 0)
    extra = _per_axis("output_padding", output_padding, rank, 0)
    result = []
    begins = []
    ends = []
    for axis, size in enumerate(shape[2:]):
        full = strides[axis] * (size - 1) + extra[axis] + (kernel[axis] - 1) * dilations[axis] + 1
        before = pads[axis]
        after = pads[axis + rank]
        if output_shape:
            wanted = output_shape[axis - rank]
            before = _split_padding(max(full - wanted, 0), auto_pad)[0]
            after = full - wanted - before
        elif auto_pad.startswith("SAME"):
            before, after = _split_padding(max(full - size * strides[axis], 0), auto_pad)
        if full - before - after < 1:
            raise InvalidNodeError("the padding leaves no output")
        result.append(full - before - after)
        begins.append(before)
        ends.append(after)
    return Window(tuple(result), shape[2:], kernel, strides, dilations, tuple(begins), tuple(ends))
