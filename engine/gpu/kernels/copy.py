"""Operators that only move elements."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxscope.engine.gpu.builder import Builder, kernel, same_type
from onnxscope.engine.gpu.kernels.transpose import copy_in_tiles, wants_tiles
from onnxscope.engine.gpu.tensors import Tensor, broadcast_strides, merge_axes, strides_of
from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops import layout
from onnxscope.engine.ops.common import InvalidNodeError, Sizes, axis_in
from onnxscope.engine.ops.sequences import drops_split_axis, sequence_sizes

_Ints = Tensor | list[int]
_Start = Tensor | int  # a tensor, if it may differ from run to run


def copy_box(
    k: Builder,
    box: Sizes,
    x: Tensor,
    x_start: _Start,
    x_strides: list[int],
    y: Tensor,
    y_start: int,
    y_strides: list[int],
) -> None:
    """Copies a box of elements from x to y. Each side has its own start and strides, in elements."""
    sizes, (x_steps, y_steps) = merge_axes(box, [x_strides, y_strides])
    if isinstance(x_start, int) and wants_tiles(k, sizes, x_steps, y_steps):
        copy_in_tiles(k, sizes, x, x_start, x_steps, y, y_start, y_steps)
        return
    parameters = {"size": sizes, "x_stride": x_steps, "y_stride": y_steps}
    start = x_start if isinstance(x_start, Tensor) else None
    fixed_start = 0 if isinstance(x_start, Tensor) else x_start
    k.dispatch(
        "copy",
        {"x": x, "start": start},
        {"y": y},
        {**parameters, "x_start": fixed_start, "y_start": y_start},
        threads=math.prod(box),
        touches_all=False,
        rank=len(sizes),
    )


def restrided(k: Builder, x: Tensor, shape: Sequence[int], strides: list[int], start: _Start = 0) -> Tensor:
    """The dense tensor that walking x with these strides gives: a view, if the walk is x's own order."""
    shape = tuple(shape)
    _, (steps,) = merge_axes(shape, [strides])
    if math.prod(shape) == x.size and steps in ([], [1]):
        return x.view(*shape)
    result = k.new(shape, x.dtype)
    copy_box(k, shape, x, start, strides, result, 0, strides_of(shape))
    return result


@kernel("Transpose")
def transpose(k: Builder, x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    if perm is None:
        perm = range(x.ndim)[::-1]
    order = [axis_in(axis, x.ndim) for axis in perm]
    if sorted(order) != list(range(x.ndim)):
        raise InvalidNodeError(f"{order} is not a permutation of its axes")
    strides = strides_of(x.shape)
    return restrided(k, x, [x.shape[axis] for axis in order], [strides[axis] for axis in order])


@kernel("Expand")
def expand(k: Builder, x: Tensor, shape: _Ints) -> Tensor:
    target = np.broadcast_shapes(x.shape, tuple(k.ints(shape)))
    return restrided(k, x, target, broadcast_strides(x.shape, target))


@kernel("Tile", since=6)
def tile(k: Builder, x: Tensor, repeats: Tensor) -> Tensor:
    """Puts an axis of stride 0 before each of x's own, and then merges each such pair."""
    pairs = list(zip(k.ints(repeats), x.shape, strict=True))
    sizes = [size for pair in pairs for size in pair]
    strides = [step for stride in strides_of(x.shape) for step in (0, stride)]
    return restrided(k, x, sizes, strides).view(*map(math.prod, pairs))


@kernel("Slice")
def slice_of(
    k: Builder, x: Tensor, starts: _Ints, ends: _Ints, axes: _Ints | None = None, steps: _Ints | None = None
) -> Tensor:
    """The plan depends on how much the slice takes, and not on where it starts."""
    strides = strides_of(x.shape)

    def sizes_and_strides(*bounds: Any) -> Array:
        ranges = layout.slice_ranges(x.shape, *bounds)
        sizes = [len(each) for each in ranges]
        walk = [each.step * stride if len(each) > 1 else 0 for each, stride in zip(ranges, strides, strict=True)]
        return np.array([sizes, walk], np.int64)

    def first_element(*bounds: Any) -> Array:
        ranges = layout.slice_ranges(x.shape, *bounds)
        first = sum(each.start * stride for each, stride in zip(ranges, strides, strict=True))
        # A tensor too large for 32-bit positions is too large for a binding, and goes to the CPU.
        return np.array(first, np.int32 if x.size < 2**31 else np.int64)

    shape, walk = k.value(k.on_host(sizes_and_strides, starts, ends, axes, steps)).tolist()
    start = k.on_host(first_element, starts, ends, axes, steps)
    return restrided(k, x, shape, walk, start if start.constant is None else start.constant.item())


@kernel("Concat")
def concat(k: Builder, *parts: Tensor, axis: int) -> Tensor:
    dtype = same_type(*parts)
    parts = tuple(part for part in parts if part.size) or parts
    if len(parts) == 1:
        return parts[0]
    axis = axis_in(axis, parts[0].ndim)
    others = {(part.ndim, part.shape[:axis], part.shape[axis + 1 :]) for part in parts}
    if len(others) > 1:
        raise InvalidNodeError(f"the parts differ on axes other than {axis}")
    ((_, before, after),) = others
    result = k.new((*before, sum(part.shape[axis] for part in parts), *after), dtype)
    done = 0
    for part in parts:
        copy_box(k, part.shape, part, 0, strides_of(part.shape), result, done, strides_of(result.shape))
        done += part.shape[axis] * math.prod(after)
    return result


def _split(k: Builder, x: Tensor, sizes: Sequence[int], axis: int) -> list[Tensor]:
    axis = axis_in(axis, x.ndim)
    strides = strides_of(x.shape)
    parts = []
    done = 0
    for size in sizes:
        parts.append(restrided(k, x, (*x.shape[:axis], size, *x.shape[axis + 1 :]), strides, done * strides[axis]))
        done += size
    return parts


@kernel("Split")
def split(
    k: Builder, x: Tensor, split: _Ints | None = None, *, axis: int = 0, num_outputs: int | None = None
) -> tuple[Tensor, ...]:
    sizes = layout.split_sizes(x.shape[axis], k.ints(split), num_outputs or k.output_count)
    return tuple(_split(k, x, sizes, axis))


@kernel("SplitToSequence")
def split_to_sequence(
    k: Builder, x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: int = 1
) -> list[Tensor]:
    sizes = sequence_sizes(x.shape[axis], k.value(split))
    parts = _split(k, x, sizes, axis)
    if not drops_split_axis(sizes, k.value(split), keepdims):
        return parts
    return [part.view(*layout.squeezed(part.shape, [axis])) for part in parts]


@kernel("ConcatFromSequence")
def concat_from_sequence(k: Builder, items: list[Tensor], *, axis: int, new_axis: int = 0) -> Tensor:
    parts = [item.view(*layout.unsqueezed(item.shape, [axis])) for item in items] if new_axis else items
    return concat(k, *parts, axis=axis)


@kernel("DepthToSpace", "SpaceToDepth")
def regroup(k: Builder, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    plan = layout.depth_to_space_plan if k.call.op == "DepthToSpace" else layout.space_to_depth_plan
    view, order, result = plan(x.shape, blocksize, mode)
    return transpose(k, x.view(*view), perm=order).view(*result)
