"""Sampling and box operators, which detection and warping models use."""

import math
from itertools import product
from typing import Any

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.common import InvalidNodeError, scalar
from onnxscope.engine.ops.operators import per_element
from onnxscope.engine.ops.registry import op
from onnxscope.engine.ops.resize import filter_taps
from onnxscope.engine.records.operators import Kind


def _reflected(x: Array, size: int, align_corners: int) -> Array:
    low, span = (0.0, size - 1) if align_corners else (-0.5, size)
    return np.asarray(span - np.abs(np.abs(x - low) % (2 * span) - span) + low) if span else np.zeros_like(x)


def _grid_taps(x: Array, size: int, mode: str, padding: str, align_corners: int) -> list[tuple[Array, Array]]:
    """Along one axis, each tap's positions and weights."""
    x = (x + 1) / 2 * (size - 1) if align_corners else ((x + 1) * size - 1) / 2

    def inside(positions: Array) -> Array:
        mirrored = _reflected(positions, size, align_corners) if padding == "reflection" else positions
        return mirrored if padding == "zeros" else mirrored.clip(0, size - 1)

    # Cubic sampling pads each tap; the others pad the position.
    x = x if mode == "cubic" else inside(x)
    sources, weights = (
        (np.rint(x)[:, None], np.ones((len(x), 1))) if mode == "nearest" else filter_taps(x, mode, 1, -0.75)
    )
    sources = np.rint(inside(sources))
    weights = np.where((sources >= 0) & (sources < size), weights, 0)
    return list(zip(np.nan_to_num(sources).clip(0, size - 1).astype(np.intp).T, weights.T, strict=True))


@op("GridSample", kind=Kind.RESIZE, cost=per_element(1), widen=True)
def grid_sample(
    x: Array, grid: Array, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Array:
    if x.dtype.kind == "O":
        raise NotImplementedError("sampling strings is not supported")
    result = np.zeros((*x.shape[:2], math.prod(grid.shape[1:-1])))
    for image, points, total in zip(x, grid.reshape(len(grid), result.shape[2], x.ndim - 2), result, strict=True):
        # The grid lists the last axis first. Before opset 20 the modes were bilinear and bicubic.
        columns = zip(points.T[::-1], image.shape[1:], strict=True)
        axes = [_grid_taps(at, size, mode.removeprefix("bi"), padding_mode, align_corners) for at, size in columns]
        for taps in product(*axes):
            positions, weights = zip(*taps, strict=True)
            total += image[(slice(None), *positions)] * np.prod(weights, axis=0)
    return result.reshape(*x.shape[:2], *grid.shape[1:-1]).astype(x.dtype)


def _bin_taps(start: float, length: float, bins: int, ratio: int, size: int) -> tuple[Array, Array]:
    """Along one axis, positions and weights as [bin, sample, tap]."""
    samples = ratio if ratio > 0 else max(math.ceil(length / bins), 0)
    x = start + (np.arange(bins)[:, None] + (np.arange(samples) + 0.5) / max(samples, 1)) * length / bins
    inside, x = (x >= -1) & (x <= size), x.clip(0, size - 1)
    low = np.floor(x).astype(np.intp)
    weights = np.stack([1 - (x - low), x - low], -1) * inside[..., None]
    return np.stack([low, np.minimum(low + 1, size - 1)], -1), weights


@op("RoiAlign", kind=Kind.RESIZE, cost=per_element(1), since=16, widen=True)
def roi_align(
    x: Array,
    rois: Array,
    batch_indices: Array,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Array:
    half_pixel, bins = coordinate_transformation_mode == "half_pixel", (output_height, output_width)
    result = np.zeros((len(rois), x.shape[1], *bins), x.dtype)
    for number, (box, image) in enumerate(zip(rois * spatial_scale - 0.5 * half_pixel, batch_indices, strict=True)):
        starts, lengths = box[1::-1], box[:1:-1] - box[1::-1]
        axes = zip(starts, lengths if half_pixel else np.maximum(lengths, 1), bins, x.shape[2:], strict=True)
        (rows, row_weights), (columns, column_weights) = (
            _bin_taps(s, n, b, sampling_ratio, size) for s, n, b, size in axes
        )
        terms = x[image][:, rows][..., columns] * np.multiply.outer(row_weights, column_weights)
        if terms.size:
            result[number] = terms.max((2, 3, 5, 6)) if mode == "max" else terms.sum((3, 6)).mean((2, 4))
    return result


@op(
    "RoiAlign",
    kind=Kind.RESIZE,
    cost=per_element(1),
    since=10,
    widen=True,
    also=frozenset({"mode", "output_height", "output_width", "sampling_ratio", "spatial_scale"}),
)
def roi_align_10(*operands: Array, **options: Any) -> Array:
    return roi_align(*operands, coordinate_transformation_mode="output_half_pixel", **options)


@op("NonMaxSuppression", kind=Kind.OTHER, cost=per_element(1))
def non_max_suppression(
    boxes: Array,
    scores: Array,
    most: Array | None = None,
    most_overlap: Array | None = None,
    least_score: Array | None = None,
    *,
    center_point_box: int = 0,
) -> Array:
    if scores.ndim != 3 or boxes.shape != (scores.shape[0], scores.shape[2], 4):
        raise InvalidNodeError("it needs boxes of [batch, boxes, 4] and scores of [batch, classes, boxes]")
    if any(limit is not None and limit.size != 1 for limit in (most, most_overlap, least_score)):
        raise InvalidNodeError("its limit and its thresholds must be scalars")
    first, second = boxes[..., :2], boxes[..., 2:]
    lows, highs = (
        (first - second / 2, first + second / 2)
        if center_point_box
        else (np.minimum(first, second), np.maximum(first, second))
    )
    areas, limit = (highs - lows).prod(-1), np.float32(0 if most_overlap is None else scalar(most_overlap))
    chosen = []
    for image, kind in np.ndindex(scores.shape[:2]):
        left = np.argsort(-scores[image, kind], kind="stable")
        left = left if least_score is None else left[scores[image, kind, left] > scalar(least_score)]
        for _ in range(0 if most is None else min(int(most.item()), len(left))):
            if not len(left):
                break
            best, left = left[0], left[1:]
            chosen.append((image, kind, best))
            sides = np.minimum(highs[image, left], highs[image, best]) - np.maximum(
                lows[image, left], lows[image, best]
            )
            shared = sides.clip(0).prod(-1)
            left = left[~(shared / (areas[image, left] + areas[image, best] - shared) > limit)]
    return np.array(chosen, np.int64).reshape(-1, 3)
