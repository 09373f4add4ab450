"""The geometry of sliding windows, shared by convolution and pooling on both backends."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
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
    def spans(self) -> Sizes:
        """How many positions one window covers, the gaps between its taps included."""
        return tuple((size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilations, strict=True))

    @property
    def padded_input(self) -> Sizes:
        return tuple(map(sum, zip(self.pads_begin, self.input, self.pads_end, strict=True)))

    @property
    def slack(self) -> Sizes:
        """How far the window can slide within the padded input. It is negative where the window does not fit."""
        return tuple(size - span for size, span in zip(self.padded_input, self.spans, strict=True))

    @property
    def reach(self) -> Sizes:
        """How far the last window extends from the start of the padding."""
        axes = zip(self.output, self.strides, self.spans, strict=True)
        return tuple(max((size - 1) * stride + span, 0) for size, stride, span in axes)

    def with_overhang_as_padding(self) -> "Window":
        """The same windows, with as much trailing padding as the last of them reaches."""
        axes = zip(self.reach, self.pads_begin, self.input, self.pads_end, strict=True)
        return replace(self, pads_end=tuple(max(reach - before - size, after) for reach, before, size, after in axes))

    def tap_counts(self, axis: int, with_padding: bool = False) -> Array:
        """For each output position along an axis, how many of its taps meet the input, or the padded input."""
        starts = np.arange(self.output[axis])[:, None] * self.strides[axis]
        positions = starts + np.arange(self.kernel[axis]) * self.dilations[axis]
        first = 0 if with_padding else self.pads_begin[axis]
        size = self.padded_input[axis] if with_padding else self.input[axis]
        return np.asarray(((positions >= first) & (positions < first + size)).sum(1))

    def misses_input(self) -> bool:
        """Whether some window meets nothing but padding, as a dilated one can."""
        return not all(self.tap_counts(axis).all() for axis in range(self.rank))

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


def _padded_window(
    shape: Sizes,
    kernel: Sequence[int] | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Window:
    """A window with its padding worked out. Its `output` is left to the caller, and is empty."""
    kernel = _kernel(shape, kernel or kernel_shape or (), kernel_shape)
    rank = len(shape) - 2
    strides = _per_axis("strides", strides, rank, 1)
    dilations = _per_axis("dilations", dilations, rank, 1)
    pads = _per_axis("pads", None if auto_pad == "VALID" else pads, 2 * rank, 0)
    begins = list(pads[:rank])
    ends = list(pads[rank:])
    if auto_pad.startswith("SAME"):
        for axis, size in enumerate(shape[2:]):
            span = (kernel[axis] - 1) * dilations[axis] + 1
            needed = (ceil_div(size, strides[axis]) - 1) * strides[axis] + span
            begins[axis], ends[axis] = _split_padding(max(needed - size, 0), auto_pad)
    return Window(shape[2:], (), kernel, strides, dilations, tuple(begins), tuple(ends))


def _does_not_fit(window: Window, axis: int) -> InvalidNodeError:
    span = window.spans[axis]
    return InvalidNodeError(f"a window of {span} does not fit into a padded size of {window.padded_input[axis]}")


def sliding_window(shape: Sizes, kernel: Sequence[int] | None = None, **geometry: Any) -> Window:
    """The window of a convolution over an input of this shape."""
    window = _padded_window(shape, kernel, **geometry)
    output = []
    for axis, slack in enumerate(window.slack):
        if slack < 0 and window.input[axis]:
            raise _does_not_fit(window, axis)
        output.append(max(slack // window.strides[axis] + 1, 0))
    return replace(window, output=tuple(output))


def pool_window(shape: Sizes, *, ceil_mode: int = 0, **geometry: Any) -> Window:
    """The window of a pool over an input of this shape. Unlike a convolution's, it may be larger than the input."""
    window = _padded_window(shape, **geometry)
    output = []
    for axis, slack in enumerate(window.slack):
        size = window.input[axis]
        stride = window.strides[axis]
        # ONNX Runtime's division rounds towards zero, which is upwards where the window does not fit.
        rounds_up = ceil_mode or (slack < 0 and size > 0)
        count = 1 + (ceil_div(slack, stride) if rounds_up else slack // stride)
        # The last window must start before the trailing padding.
        if ceil_mode and (count - 1) * stride >= window.pads_begin[axis] + size:
            count -= 1
        if count < 0 and size:
            raise _does_not_fit(window, axis)
        output.append(max(count, 0))
    return replace(window, output=tuple(output))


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
