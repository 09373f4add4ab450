"""Resize and Upsample. Each axis becomes a table of source positions and weights, which the GPU uses too."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.common import InvalidNodeError, Sizes, axis_in, ints, is_float
from onnxscope.engine.ops.disputes import Authority, KnownNode, declare_dispute
from onnxscope.engine.ops.operators import NodeShapes, Trait
from onnxscope.engine.ops.reduction import value_range
from onnxscope.engine.ops.registry import op
from onnxscope.engine.records.operators import Kind

RESIZE_ATTRIBUTES = frozenset({
    "antialias", "axes", "coordinate_transformation_mode", "cubic_coeff_a", "exclude_outside",
    "keep_aspect_ratio_policy", "mode", "nearest_mode",
})  # fmt: skip
_FILTER_RADII = {"linear": 1, "bilinear": 1, "cubic": 2}


@dataclass(frozen=True)
class AxisSampling:
    """How one axis is resized: each output position is a weighted sum of source positions."""

    axis: int
    sources: Array  # [output size, taps]
    weights: Array
    outside: Array  # the output positions that take the extrapolation value


def resize_samplings(
    shape: Sizes,
    roi: Array | None,
    scales: Array | None,
    sizes: Array | None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> list[AxisSampling]:
    """The sampling of each axis that changes."""
    chosen = [axis_in(axis, len(shape)) for axis in axes or range(len(shape))]
    cropping = coordinate_transformation_mode == "tf_crop_and_resize"
    regions = [[0.0, 1.0]] * len(chosen)
    if cropping and roi is not None:
        regions = roi.reshape(2, -1).T.tolist()
    inputs = [shape[axis] for axis in chosen]
    outputs, factors = _sizes_and_scales(inputs, scales, sizes, keep_aspect_ratio_policy)
    if outputs == inputs and not cropping:
        return []
    samplings = []
    for axis, size, output, scale, region in zip(chosen, inputs, outputs, factors, regions, strict=True):
        if scale == 1 and tuple(region) == (0, 1):
            continue
        positions = _source_positions(coordinate_transformation_mode, size, output, scale, region)
        if mode == "nearest":
            sources = _nearest(positions, nearest_mode, scale)[:, None]
            weights = np.ones(sources.shape)
        else:
            squeeze = min(scale, 1) if antialias else 1
            sources, weights = filter_taps(positions, mode, squeeze, cubic_coeff_a)
            if exclude_outside:
                weights = np.where((sources >= 0) & (sources < size), weights, 0)
            weights = weights / weights.sum(1, keepdims=True)
        outside = cropping & ((positions < 0) | (positions > size - 1))
        samplings.append(AxisSampling(axis, sources.clip(0, size - 1).astype(np.int64), weights, outside))
    return samplings


def _sizes_and_scales(
    inputs: list[int], scales: Array | None, sizes: Array | None, policy: str
) -> tuple[list[int], list[float]]:
    """The output sizes and the scales, from whichever of the two the node has."""
    if sizes is None or not sizes.size:
        if scales is None or scales.shape != (len(inputs),) or not np.all(scales > 0):
            raise InvalidNodeError(f"it needs {len(inputs)} positive scales, or sizes")
        # In float32, 10 × 0.7 is 7; in float64 the same stored scale gives 6.99999988.
        scaled_sizes = np.array(inputs, np.float32) * scales.astype(np.float32)
        return ints(np.floor(scaled_sizes)), scales.tolist()
    ratios = [new / old if old else 1.0 for new, old in zip(ints(sizes), inputs, strict=True)]
    if policy == "stretch":
        return ints(sizes), ratios
    ratio = min(ratios) if policy == "not_larger" else max(ratios)
    return [int(ratio * size + 0.5) for size in inputs], [ratio] * len(inputs)


def _source_positions(mode: str, size: int, output: int, scale: float, region: Sequence[float]) -> Array:
    """Where each output position lies in the input. This follows the scale, not the rounded output size."""
    x = np.arange(output, dtype=np.float64)
    match mode:
        case "asymmetric":
            return x / scale
        case "half_pixel":
            return (x + 0.5) / scale - 0.5
        case "pytorch_half_pixel":
            return (x + 0.5) / scale - 0.5 if output > 1 else x
        case "half_pixel_symmetric":
            return size / 2 * (1 - output / (scale * size)) + (x + 0.5) / scale - 0.5
        case "tf_half_pixel_for_nn":
            return (x + 0.5) / scale
        case "align_corners":
            return x * (size - 1) / max(output - 1, 1)
        case "tf_crop_and_resize":
            start, end = region
            share = x / (output - 1) if output > 1 else x + 0.5
            return (start + share * (end - start)) * (size - 1)
    raise InvalidNodeError(f"the coordinate transformation '{mode}' is unknown")


def _nearest(positions: Array, mode: str, scale: float) -> Array:
    """The positions rounded as `nearest_mode` says."""
    # A position that misses a whole or half number only by the rounding of a float32 scale counts as on it.
    halves = np.rint(positions * 2) / 2
    positions = np.where(np.abs(positions - halves) <= 1e-7 * (np.abs(positions) + 1), halves, positions)
    if mode == "legacy":
        mode = "ceil" if scale < 1 else "floor"
    rounded = {
        "floor": np.floor(positions),
        "ceil": np.ceil(positions),
        "round_prefer_floor": np.ceil(positions - 0.5),
        "round_prefer_ceil": np.floor(positions + 0.5),
    }
    return np.asarray(rounded[mode])


def filter_taps(positions: Array, mode: str, squeeze: float, a: float) -> tuple[Array, Array]:
    """The source positions and the weights of a linear or cubic filter, as [position, tap].

    A `squeeze` below 1 widens the filter, for antialiasing. `a` is the cubic coefficient.
    """
    reach = math.ceil(_FILTER_RADII[mode] / squeeze)
    sources = np.floor(positions)[:, None] + np.arange(1 - reach, reach + 1)
    distance = np.abs(sources - positions[:, None]) * squeeze
    if mode != "cubic":
        return sources, np.maximum(1 - distance, 0)
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((distance - 5) * distance + 8) * distance * a - 4 * a
    return sources, np.select([distance <= 1, distance < 2], [near, far], default=0)


def legacy_options(mode: str) -> dict[str, Any]:
    """The attributes with which a later Resize means the same as Upsample and Resize-10."""
    return {"mode": mode, "coordinate_transformation_mode": "asymmetric", "nearest_mode": "legacy"}


def interpolation_flops(mode: str, axes: int) -> int:
    """The FLOPs of one result that is interpolated along this many axes: a multiply-add for each element it reads."""
    radius = _FILTER_RADII.get(mode.removeprefix("bi"))
    return 1 if radius is None else int(2 * (2 * radius) ** axes)


def _resize_flops(node: NodeShapes) -> int:
    """The work follows the result's size. Only antialiasing makes a shrinking Resize read all of its input."""
    sizes = [(old, new) for old, new in zip(node.inputs[0], node.outputs[0], strict=True) if old != new]
    flops: float = node.output_size * interpolation_flops(node.attributes.get("mode", "nearest"), len(sizes))
    if node.attributes.get("antialias") and node.attributes.get("mode") in _FILTER_RADII:
        flops *= math.prod(old / new for old, new in sizes if 0 < new < old)
    return round(flops)


@op("Resize", kind=Kind.RESIZE, cost=_resize_flops, since=11, widen=True, also=RESIZE_ATTRIBUTES)
def resize(
    x: Array,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    extrapolation_value: float = 0.0,
    **options: Any,
) -> Array:
    result = x
    samplings = resize_samplings(x.shape, roi, scales, sizes, **options)
    for each in samplings:
        if each.sources.shape[1] == 1:
            result = result.take(each.sources[:, 0], each.axis)
            continue
        if x.dtype.kind == "O":
            raise InvalidNodeError("strings cannot be interpolated")
        weights = each.weights.astype(x.dtype if is_float(x.dtype) else np.float32)
        trailing = (1,) * (x.ndim - 1 - each.axis)
        taps = zip(each.sources.T, weights.T, strict=True)
        terms = (result.take(sources, each.axis) * weight.reshape(-1, *trailing) for sources, weight in taps)
        result = np.asarray(sum(terms))
    for each in samplings:
        if each.outside.any():
            np.moveaxis(result, each.axis, 0)[each.outside] = extrapolation_value
    if result.dtype != x.dtype:
        result = np.rint(result).clip(*value_range(x.dtype)).astype(x.dtype)
    return result


@op("Resize", kind=Kind.RESIZE, cost=_resize_flops, since=7, widen=True)
@op("Upsample", kind=Kind.RESIZE, cost=_resize_flops, traits=Trait.UNSAFE_IN_FLOAT16, since=7, widen=True)
def upsample(x: Array, scales: Array | list[float], *, mode: str = "nearest") -> Array:
    return resize(x, None, np.asarray(scales, np.float32), **legacy_options(mode))


def _scales_without_resizing(node: KnownNode) -> bool:
    """Whether some scale is not 1, and yet no size changes."""
    shape = node.shapes[0]
    # The scales are an attribute at first, then the second input, and in a later Resize the third.
    scales = node.attributes.get("scales", node.constants[:3][-1])
    if shape is None or scales is None or np.shape(scales) != (len(shape),):
        return False
    scaled = [(size, scale) for size, scale in zip(shape, scales, strict=True) if scale != 1]
    return bool(scaled) and all(isinstance(size, int) and int(size * scale) == size for size, scale in scaled)


declare_dispute(
    "Resize",
    "Upsample",
    case="scales so close to 1 that no size changes",
    standard="samples with those scales",
    onnx_runtime="copies its input",
    follows=Authority.ONNX_RUNTIME,
    applies=_scales_without_resizing,
)
declare_dispute(
    "Resize",
    case="tf_crop_and_resize to the input's own size",
    standard="samples the region",
    onnx_runtime="may copy its input",
    follows=Authority.STANDARD,
)


def _interpolates_integers(node: KnownNode) -> bool:
    x = node.constants[0]
    return x is not None and not is_float(x.dtype) and node.attributes.get("mode", "nearest") != "nearest"


declare_dispute(
    "Resize",
    "Upsample",
    case="the interpolation of integers",
    standard="rounds to the nearest, in its reference code",
    onnx_runtime="may drop the fraction",
    follows=Authority.STANDARD,
    applies=_interpolates_integers,
)
