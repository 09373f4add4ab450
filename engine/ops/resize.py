"""Resize and Upsample. Each axis becomes a table of source positions and weights, which the GPU uses too."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.common import InvalidNodeError, Sizes, axis_in, ints, is_float
from onnxscope.engine.ops.operators import Trait, per_element
from onnxscope.engine.ops.reduction import value_range
from onnxscope.engine.ops.registry import op
from onnxscope.engine.records.operators import Kind

RESIZE_ATTRIBUTES = frozenset({
    "antialias", "axes", "coordinate_transformation_mode", "cubic_coeff_a", "exclude_outside",
    "keep_aspect_ratio_policy", "mode", "nearest_mode",
})  # fmt: skip


@dataclass(frozen=True)
class AxisSampling:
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
    """The axes that change, and how."""
    chosen = [axis_in(axis, len(shape)) for axis in axes or range(len(shape))]
    cropping = coordinate_transformation_mode == "tf_crop_and_resize"
    regions = roi.reshape(2, -1).T.tolist() if cropping and roi is not None else [(0.0, 1.0)] * len(chosen)
    inputs = [shape[axis] for axis in chosen]
    outputs, factors = _sizes_and_scales(inputs, scales, sizes, keep_aspect_ratio_policy)
    samplings = []
    for axis, size, output, scale, region in zip(chosen, inputs, outputs, factors, regions, strict=True):
        if scale == 1 and tuple(region) == (0, 1):
            continue
        positions = _source_positions(coordinate_transformation_mode, size, output, scale, region)
        if mode == "nearest":
            sources = _nearest(positions, nearest_mode, scale)[:, None]
            weights = np.ones(sources.shape)
        else:
            sources, weights = filter_taps(positions, mode, min(scale, 1) if antialias else 1, cubic_coeff_a)
            if exclude_outside:
                weights = weights * ((sources >= 0) & (sources < size))
            weights = weights / weights.sum(1, keepdims=True)
        outside = cropping & ((positions < 0) | (positions > size - 1))
        samplings.append(AxisSampling(axis, sources.clip(0, size - 1).astype(np.int64), weights, outside))
    return samplings


def _sizes_and_scales(
    inputs: list[int], scales: Array | None, sizes: Array | None, policy: str
) -> tuple[list[int], list[float]]:
    if sizes is None or not sizes.size:
        if scales is None or scales.shape != (len(inputs),) or not np.all(scales > 0):
            raise InvalidNodeError(f"it needs {len(inputs)} positive scales, or sizes")
        # In float32, 10 × 0.7 is 7; in float64 the same stored scale gives 6.99999988.
        products = np.array(inputs, np.float32) * scales.astype(np.float32)
        return ints(np.floor(products)), scales.tolist()
    ratios = [new / old if old else 1.0 for new, old in zip(ints(sizes), inputs, strict=True)]
    if policy == "stretch":
        return ints(sizes), ratios
    ratio = min(ratios) if policy == "not_larger" else max(ratios)
    return [int(ratio * size + 0.5) for size in inputs], [ratio] * len(inputs)


def _source_positions(mode: str, size: int, output: int, scale: float, region: Sequence[float]) -> Array:
    """Sampling follows the given scale, which differs from output / size where the output was rounded."""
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
    reach = math.ceil({"linear": 1, "bilinear": 1, "cubic": 2}[mode] / squeeze)
    sources = np.floor(positions)[:, None] + np.arange(1 - reach, reach + 1)
    d = np.abs(sources - positions[:, None]) * squeeze
    if mode != "cubic":
        return sources, np.maximum(1 - d, 0)
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, ((d - 5) * d + 8) * d * a - 4 * a
    return sources, np.where(d <= 1, near, np.where(d < 2, far, 0))


def legacy_options(mode: str) -> dict[str, Any]:
    """Upsample and Resize-10, in the terms of later opsets."""
    return {"mode": mode, "coordinate_transformation_mode": "asymmetric", "nearest_mode": "legacy"}


@op("Resize", kind=Kind.RESIZE, cost=per_element(1), since=11, widen=True, also=RESIZE_ATTRIBUTES)
def resize(
    x: Array,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    extrapolation_value: float = 0.0,
    **options: Any,
) -> Array:
    result, samplings = x, resize_samplings(x.shape, roi, scales, sizes, **options)
    for each in samplings:
        if each.sources.shape[1] == 1:
            result = result.take(each.sources[:, 0], each.axis)
            continue
        if x.dtype.kind == "O":
            raise InvalidNodeError("strings cannot be interpolated")
        weights = each.weights.astype(x.dtype if is_float(x.dtype) else np.float32)
        trailing = (1,) * (x.ndim - 1 - each.axis)
        taps = zip(each.sources.T, weights.T, strict=True)
        result = np.asarray(sum(result.take(at, each.axis) * weight.reshape(-1, *trailing) for at, weight in taps))
    for each in samplings:
        if each.outside.any():
            np.moveaxis(result, each.axis, 0)[each.outside] = extrapolation_value
    if result.dtype != x.dtype:
        result = np.rint(result).clip(*value_range(x.dtype)).astype(x.dtype)
    return result


@op("Resize", kind=Kind.RESIZE, cost=per_element(1), since=7, widen=True)
@op("Upsample", kind=Kind.RESIZE, cost=per_element(1), traits=Trait.UNSAFE_IN_FLOAT16, since=7, widen=True)
def upsample(x: Array, scales: Array | list[float], *, mode: str = "nearest") -> Array:
    return resize(x, None, np.asarray(scales, np.float32), **legacy_options(mode))
