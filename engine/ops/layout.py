"""Operators that rearrange elements. The shape rules stand alone, because the GPU kernels use them too."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from onnxscope.engine.graph.values import OPEN_ENDS, Array
from onnxscope.engine.ops.arithmetic import require_one_type
from onnxscope.engine.ops.common import Ints, InvalidNodeError, Sizes, axis_in, ceil_div, ints
from onnxscope.engine.ops.context import Context
from onnxscope.engine.ops.disputes import Authority, KnownNode, declare_dispute
from onnxscope.engine.ops.operators import Trait, no_flops
from onnxscope.engine.ops.program import Value
from onnxscope.engine.ops.registry import op
from onnxscope.engine.records.operators import Kind

_COPIES = Trait.DATA_MOVEMENT | Trait.COPIES_VALUES
_layout = partial(op, kind=Kind.LAYOUT, cost=no_flops, traits=_COPIES)
_view = partial(_layout, traits=_COPIES | Trait.MAY_ALIAS | Trait.VIEW)


@_layout("Identity", traits=_COPIES | Trait.MAY_ALIAS | Trait.ELEMENTWISE_IN_FIRST_INPUT)
def identity(x: Value) -> Value:
    return x


def reshaped(shape: Sizes, wanted: Ints, allowzero: int = 0) -> Sizes:
    """Reshape's result shape. In `wanted`, 0 copies the input's size and -1 takes what is left."""
    sizes = [shape[axis] if size == 0 and not allowzero else size for axis, size in enumerate(ints(wanted))]
    known_elements = math.prod(size for size in sizes if size != -1)
    if sizes.count(-1) == 1 and known_elements > 0:
        sizes[sizes.index(-1)] = math.prod(shape) // known_elements
    if math.prod(sizes) != math.prod(shape) or any(size < 0 for size in sizes):
        raise InvalidNodeError(f"{math.prod(shape):,} elements cannot take the shape {ints(wanted)}")
    return tuple(sizes)


@_view("Reshape", since=5)
def reshape(x: Array, shape: Array, *, allowzero: int = 0) -> Array:
    return x.reshape(reshaped(x.shape, shape, allowzero))


def flattened(shape: Sizes, axis: int) -> Sizes:
    """Flatten's result shape."""
    if not -len(shape) <= axis <= len(shape):
        raise InvalidNodeError(f"axis {axis} is out of range for rank {len(shape)}")
    return math.prod(shape[:axis]), math.prod(shape[axis:])


@_view("Flatten")
def flatten(x: Array, *, axis: int = 1) -> Array:
    return x.reshape(flattened(x.shape, axis))


def squeezed(shape: Sizes, axes: Ints | None) -> Sizes:
    """Squeeze's result shape."""
    if axes is None or not ints(axes):
        return tuple(size for size in shape if size != 1)
    dropped = {axis_in(axis, len(shape)) for axis in ints(axes)}
    if any(shape[axis] != 1 for axis in dropped):
        raise InvalidNodeError(f"the axes {ints(axes)} do not all have size 1")
    return tuple(size for axis, size in enumerate(shape) if axis not in dropped)


@_view("Squeeze")
def squeeze(x: Array, axes: Ints | None = None) -> Array:
    return x.reshape(squeezed(x.shape, axes))


def _lists_no_axes(node: KnownNode) -> bool:
    listed = [node.attributes.get("axes"), *node.constants[1:]]
    return any(axes is not None and not np.size(axes) for axes in listed)


declare_dispute(
    "Squeeze",
    case="an empty list of axes",
    standard="removes no axis",
    onnx_runtime="removes every axis of size 1",
    follows=Authority.ONNX_RUNTIME,
    applies=_lists_no_axes,
)


def unsqueezed(shape: Sizes, axes: Ints) -> Sizes:
    """Unsqueeze's result shape."""
    sizes = list(shape)
    rank = len(shape) + len(ints(axes))
    for axis in sorted(axis_in(axis, rank) for axis in ints(axes)):
        sizes.insert(axis, 1)
    return tuple(sizes)


@_view("Unsqueeze")
def unsqueeze(x: Array, axes: Ints) -> Array:
    return x.reshape(unsqueezed(x.shape, axes))


@_layout("Transpose", traits=_COPIES | Trait.MAY_ALIAS)
def transpose(x: Array, *, perm: list[int] | None = None) -> Array:
    # A copy, so that its cost is not charged to whichever node reads the result.
    return np.asarray(x.transpose(perm), order="C")


@_layout("Expand")
def expand(x: Array, shape: Array) -> Array:
    return np.asarray(np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(ints(shape)))), order="C")


@_layout("Tile", since=6)
def tile(x: Array, repeats: Array) -> Array:
    if repeats.size != x.ndim:
        raise InvalidNodeError("it needs one repeat count per axis")
    return np.tile(x, ints(repeats))


@_layout("Concat", traits=_COPIES | Trait.WORKS_ALONG_AXIS)
def concat(*parts: Array, axis: int) -> Array:
    require_one_type(*parts)
    # An empty part need not match the others' shape.
    non_empty = [part for part in parts if part.size]
    return np.concatenate(non_empty or parts, axis)


def split_sizes(total: int, split: Ints | None, parts: int) -> list[int]:
    """The sizes of Split's parts: those given, or else equal ones with a smaller last."""
    if split is not None and len(split):
        sizes = ints(split)
    else:
        each = ceil_div(total, parts)
        sizes = [min(each, max(total - each * index, 0)) for index in range(parts)]
    if sum(sizes) != total or any(size < 0 for size in sizes):
        raise InvalidNodeError(f"the parts {sizes} do not add up to {total}")
    return sizes


def split_at(x: Array, sizes: Sequence[int], axis: int) -> list[Array]:
    return np.split(x, np.cumsum(sizes[:-1], dtype=np.int64), axis) if sizes else []


@_layout("Split", traits=_COPIES | Trait.MAY_ALIAS | Trait.WORKS_ALONG_AXIS)
def split(
    x: Array, split: Ints | None = None, *, axis: int = 0, num_outputs: int | None = None, context: Context
) -> tuple[Array, ...]:
    sizes = split_sizes(x.shape[axis], split, num_outputs or context.output_count)
    return tuple(split_at(x, sizes, axis))


def slice_ranges(shape: Sizes, starts: Ints, ends: Ints, axes: Ints | None, steps: Ints | None) -> list[range]:
    """The positions that a Slice takes on each axis."""
    ranges = [range(size) for size in shape]
    firsts = ints(starts)
    chosen = range(len(firsts)) if axes is None else ints(axes)
    strides = [1] * len(firsts) if steps is None else ints(steps)
    for axis, start, end, step in zip(chosen, firsts, ints(ends), strides, strict=True):
        size = shape[axis_in(axis, len(shape))]
        stop = None if end in OPEN_ENDS else end
        # Python would take nothing from a backward start before the first element; ONNX clamps it.
        ranges[axis] = range(size)[max(start, -size) : stop : step]
    return ranges


@_layout("Slice", traits=_COPIES | Trait.MAY_ALIAS)
def slice_of(x: Array, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None) -> Array:
    ranges = slice_ranges(x.shape, starts, ends, axes, steps)
    # The ellipsis keeps a result of rank 0 an array.
    index: Any = (*map(_as_slice, ranges), ...)
    return np.asarray(x[index])


def _steps_back_to_open_end(node: KnownNode) -> bool:
    if len(node.constants) < 5:
        return False
    ends = node.constants[2]
    steps = node.constants[4]
    if ends is None or steps is None:
        return False
    return any(end in OPEN_ENDS and step < 0 for end, step in zip(ints(ends), ints(steps), strict=False))


declare_dispute(
    "Slice",
    case="a negative step with the largest int32 or int64 as the end",
    standard="takes nothing",
    onnx_runtime="runs back to the first element",
    follows=Authority.ONNX_RUNTIME,
    applies=_steps_back_to_open_end,
)


def _as_slice(positions: range) -> slice:
    if not positions:
        return slice(0)
    # A backward range that reaches the first element stops at -1, which to a slice means the last.
    stop = positions.stop if positions.stop >= 0 else None
    return slice(positions.start, stop, positions.step)


def pad_widths(rank: int, pads: Ints, axes: Ints | None) -> list[tuple[int, int]]:
    """For each axis, how much Pad adds before and after. A negative width crops."""
    chosen = list(range(rank)) if axes is None else ints(axes)
    amounts = ints(pads)
    if len(amounts) != 2 * len(chosen):
        raise InvalidNodeError(f"it needs {2 * len(chosen)} pads, not {len(amounts)}")
    widths = [(0, 0)] * rank
    for index, axis in enumerate(chosen):
        widths[axis_in(axis, rank)] = amounts[index], amounts[index + len(chosen)]
    return widths


@_layout("Pad", traits=Trait.DATA_MOVEMENT, since=2)
def pad(
    x: Array, pads: Ints, value: Array | float | None = None, axes: Ints | None = None, *, mode: str = "constant"
) -> Array:
    widths = pad_widths(x.ndim, pads, axes)
    if not widths:
        return x
    growth = [(max(before, 0), max(after, 0)) for before, after in widths]
    crop = tuple(slice(max(-before, 0), min(after, 0) or None) for before, after in widths)
    if mode in ("edge", "reflect", "wrap"):
        numpy_mode: Any = mode
        return np.asarray(np.pad(x[crop], growth, numpy_mode))
    if mode != "constant":
        raise InvalidNodeError(f"the mode '{mode}' is unknown")

    fill = "" if x.dtype.kind == "O" else 0
    if value is not None and np.size(value):
        fill = np.ravel(value)[0]
    grown_shape = [before + size + after for size, (before, after) in zip(x.shape, growth, strict=True)]
    inside = tuple(slice(before, before + size) for size, (before, _) in zip(x.shape, growth, strict=True))
    result = np.full(grown_shape, fill, x.dtype)
    result[inside] = x
    return result[crop]


def depth_to_space_plan(shape: Sizes, block: int, mode: str) -> tuple[Sizes, Sizes, Sizes]:
    """DepthToSpace as a reshape, a transpose and a reshape: the first shape, the permutation and the last shape."""
    n, c, h, w = shape
    depth = c // (block * block)
    result = (n, depth, h * block, w * block)
    if mode == "CRD":
        return (n, depth, block, block, h, w), (0, 1, 4, 2, 5, 3), result
    return (n, block, block, depth, h, w), (0, 3, 4, 1, 5, 2), result


def space_to_depth_plan(shape: Sizes, block: int, mode: str) -> tuple[Sizes, Sizes, Sizes]:
    """SpaceToDepth in the form of `depth_to_space_plan`."""
    n, c, h, w = shape
    order = (0, 1, 3, 5, 2, 4) if mode == "CRD" else (0, 3, 5, 1, 2, 4)
    return (n, c, h // block, block, w // block, block), order, (n, c * block * block, h // block, w // block)


@_layout("DepthToSpace")
def depth_to_space(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    view, order, result = depth_to_space_plan(x.shape, blocksize, mode)
    return x.reshape(view).transpose(order).reshape(result)


@_layout("SpaceToDepth")
def space_to_depth(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    view, order, result = space_to_depth_plan(x.shape, blocksize, mode)
    return x.reshape(view).transpose(order).reshape(result)


@_layout("Trilu")
def trilu(x: Array, k: Array | None = None, *, upper: int = 1) -> Array:
    rows, columns = np.ogrid[: x.shape[-2], : x.shape[-1]]
    diagonal = 0 if k is None else k.item()
    offsets = columns - rows
    kept = offsets >= diagonal if upper else offsets <= diagonal
    return np.where(kept, x, np.zeros((), x.dtype))
