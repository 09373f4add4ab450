"""Sampling and box operators, which detection and warping models use."""

import math
from itertools import product
from typing import Any

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.common import InvalidNodeError, scalar
from onnxscope.engine.ops.operators import NodeShapes, per_element
from onnxscope.engine.ops.registry import op
from onnxscope.engine.ops.resize import filter_taps, interpolation_flops
from onnxscope.engine.records.operators import Kind


def _reflected(x: Array, size: int, align_corners: int) -> Array:
    """The positions mirrored back into the image, at its corner pixels' centres or else at its edges."""
    low = 0.0 if align_corners else -0.5
    span = size - 1 if align_corners else size
    if not span:
        return np.zeros_like(x)
    within_period = np.abs(x - low) % (2 * span)
    return np.asarray(span - np.abs(within_period - span) + low)


def _grid_taps(x: Array, size: int, mode: str, padding: str, align_corners: int) -> list[tuple[Array, Array]]:
    """Each tap's positions and weights along one axis, for grid coordinates from -1 to 1."""
    x = (x + 1) / 2 * (size - 1) if align_corners else ((x + 1) * size - 1) / 2

    def padded(positions: Array) -> Array:
        if padding == "zeros":
            return positions
        if padding == "reflection":
            positions = _reflected(positions, size, align_corners)
        return positions.clip(0, size - 1)

    # Cubic sampling pads each tap; the others pad the position.
    if mode != "cubic":
        x = padded(x)
    if mode == "nearest":
        sources = np.rint(x)[:, None]
        weights = np.ones(sources.shape)
    else:
        sources, weights = filter_taps(x, mode, squeeze=1, a=-0.75)
    sources = np.rint(padded(sources))
    weights = np.where((sources >= 0) & (sources < size), weights, 0)
    indices = np.nan_to_num(sources).clip(0, size - 1).astype(np.intp)
    return list(zip(indices.T, weights.T, strict=True))


def _grid_sample_flops(node: NodeShapes) -> int:
    return node.output_size * interpolation_flops(node.attributes.get("mode", "linear"), len(node.inputs[0]) - 2)


@op("GridSample", kind=Kind.RESIZE, cost=_grid_sample_flops, widen=True)
def grid_sample(
    x: Array, grid: Array, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Array:
    if x.dtype.kind == "O":
        raise NotImplementedError("sampling strings is not supported")
    # Before opset 20 the modes were bilinear and bicubic.
    mode = mode.removeprefix("bi")
    point_count = math.prod(grid.shape[1:-1])
    flat_grid = grid.reshape(len(grid), point_count, x.ndim - 2)
    result = np.zeros((*x.shape[:2], point_count))
    for image, points, total in zip(x, flat_grid, result, strict=True):
        # The grid lists the last axis first.
        columns = zip(points.T[::-1], image.shape[1:], strict=True)
        axes = [_grid_taps(column, size, mode, padding_mode, align_corners) for column, size in columns]
        for taps in product(*axes):
            positions, weights = zip(*taps, strict=True)
            total += image[(slice(None), *positions)] * np.prod(weights, axis=0)
    return result.reshape(*x.shape[:2], *grid.shape[1:-1]).astype(x.dtype)


def _bin_taps(start: float, length: float, bins: int, ratio: int, size: int) -> tuple[Array, Array]:
    """The positions and weights of RoiAlign's samples along one axis, as [bin, sample, tap]."""
    samples = ratio if ratio > 0 else max(math.ceil(length / bins), 0)
    within_bin = (np.arange(samples) + 0.5) / max(samples, 1)
    x = start + (np.arange(bins)[:, None] + within_bin) * length / bins
    inside = (x >= -1) & (x <= size)
    x = x.clip(0, size - 1)
    low = np.floor(x).astype(np.intp)
    weights = np.where(inside[..., None], np.stack([1 - (x - low), x - low], -1), 0)
    return np.stack([low, np.minimum(low + 1, size - 1)], -1), weights


def _roi_align_flops(node: NodeShapes) -> int:
    """Without a sampling ratio, the samples depend on the boxes' sizes. The usual 2 × 2 for each bin are assumed."""
    ratio: int = node.attributes.get("sampling_ratio") or 2
    return node.output_size * ratio**2 * interpolation_flops("linear", 2)


@op("RoiAlign", kind=Kind.RESIZE, cost=_roi_align_flops, since=16, widen=True)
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
    half_pixel = coordinate_transformation_mode == "half_pixel"
    boxes = rois * spatial_scale - (0.5 if half_pixel else 0.0)
    result = np.zeros((len(rois), x.shape[1], output_height, output_width), x.dtype)
    for number, (box, image) in enumerate(zip(boxes, batch_indices, strict=True)):
        left, top, right, bottom = box
        height = bottom - top
        width = right - left
        if not half_pixel:
            height = np.maximum(height, 1)
            width = np.maximum(width, 1)
        rows, row_weights = _bin_taps(top, height, output_height, sampling_ratio, x.shape[2])
        columns, column_weights = _bin_taps(left, width, output_width, sampling_ratio, x.shape[3])
        # As [channel, bin, sample, tap] for the rows, and then [bin, sample, tap] for the columns.
        terms = x[image][:, rows][..., columns] * np.multiply.outer(row_weights, column_weights)
        if terms.size:
            result[number] = terms.max((2, 3, 5, 6)) if mode == "max" else terms.sum((3, 6)).mean((2, 4))
    return result


@op(
    "RoiAlign",
    kind=Kind.RESIZE,
    cost=_roi_align_flops,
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
    max_boxes_per_class: Array | None = None,
    iou_threshold: Array | None = None,
    score_threshold: Array | None = None,
    *,
    center_point_box: int = 0,
) -> Array:
    if scores.ndim != 3 or boxes.shape != (scores.shape[0], scores.shape[2], 4):
        raise InvalidNodeError("it needs boxes of [batch, boxes, 4] and scores of [batch, classes, boxes]")
    if any(each is not None and each.size != 1 for each in (max_boxes_per_class, iou_threshold, score_threshold)):
        raise InvalidNodeError("its limit and its thresholds must be scalars")
    max_count = 0 if max_boxes_per_class is None else int(max_boxes_per_class.item())
    max_overlap = np.float32(0 if iou_threshold is None else scalar(iou_threshold))
    lows, highs = _corners(boxes, center_point_box)

    chosen = []
    for image, label in np.ndindex(scores.shape[:2]):
        class_scores = scores[image, label]
        candidates = np.argsort(-class_scores, kind="stable")
        if score_threshold is not None:
            candidates = candidates[class_scores[candidates] > scalar(score_threshold)]
        for _ in range(max_count):
            if not len(candidates):
                break
            best = candidates[0]
            others = candidates[1:]
            chosen.append((image, label, best))
            # An overlap of NaN, between empty boxes, suppresses nothing.
            is_suppressed = _intersection_over_union(lows[image], highs[image], best, others) > max_overlap
            candidates = others[~is_suppressed]
    return np.array(chosen, np.int64).reshape(-1, 3)


def _corners(boxes: Array, center_point_box: int) -> tuple[Array, Array]:
    """The lowest and the highest corner of boxes that are given by two corners, or by a centre and a size."""
    first = boxes[..., :2]
    second = boxes[..., 2:]
    if center_point_box:
        return first - second / 2, first + second / 2
    return np.minimum(first, second), np.maximum(first, second)


def _intersection_over_union(lows: Array, highs: Array, one: int, others: Array) -> Array:
    sides = np.minimum(highs[others], highs[one]) - np.maximum(lows[others], lows[one])
    intersection = sides.clip(0).prod(-1)
    area = (highs[one] - lows[one]).prod(-1)
    other_areas = (highs[others] - lows[others]).prod(-1)
    return np.asarray(intersection / (other_areas + area - intersection))
