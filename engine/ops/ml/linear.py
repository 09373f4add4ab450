"""Linear models, and the distances that nearest neighbours and Gaussian processes use."""

import math
from collections.abc import Sequence

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.common import InvalidNodeError
from onnxscope.engine.ops.context import Context
from onnxscope.engine.ops.ml.common import (
    as_rows,
    both_classes,
    labels_of,
    matrix,
    ml_op,
    post_transformed,
    prepared,
    row_count,
)
from onnxscope.engine.ops.operators import NodeShapes
from onnxscope.engine.ops.registry import MICROSOFT_DOMAIN, op
from onnxscope.engine.records.operators import Kind


def _linear_flops(node: NodeShapes) -> int:
    """One multiply-add for each row and each coefficient."""
    return 2 * row_count(node) * len(node.attributes.get("coefficients", ()))


def _affine(
    x: Array, context: Context, coefficients: Sequence[float], intercepts: Sequence[float], count: int
) -> Array:
    """Each row's `count` scores."""
    rows = as_rows(x).astype(np.float32)
    weights = prepared(context, lambda: matrix("coefficients", coefficients, count, len(coefficients) // max(count, 1)))
    if weights.shape[1] != rows.shape[1]:
        raise InvalidNodeError(f"it takes {weights.shape[1]} features")
    scores = rows @ weights.T
    if intercepts:
        scores += matrix("intercepts", intercepts, 1, count)
    return np.asarray(scores)


@ml_op("LinearRegressor", kind=Kind.MATMUL, cost=_linear_flops)
def linear_regressor(
    x: Array,
    *,
    context: Context,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    targets: int = 1,
    post_transform: str = "NONE",
) -> Array:
    return post_transformed(_affine(x, context, coefficients, intercepts, targets), post_transform)


@ml_op("LinearClassifier", kind=Kind.MATMUL, cost=_linear_flops)
def linear_classifier(
    x: Array,
    *,
    context: Context,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    classlabels_strings: Sequence[str] = (),
    classlabels_ints: Sequence[int] = (),
    multi_class: int = 0,  # tells how it was trained, and changes no result
    post_transform: str = "NONE",
) -> tuple[Array, Array]:
    labels = labels_of(classlabels_strings, classlabels_ints)
    count = len(intercepts) or len(coefficients) // max(as_rows(x).shape[1], 1)
    scores = _affine(x, context, coefficients, intercepts, count)
    if count > 1:
        return labels[scores.argmax(axis=1)], post_transformed(scores, post_transform)
    if len(labels) != 2:
        raise InvalidNodeError("a single score decides between two labels")
    winners = (scores[:, 0] > 0).astype(np.intp)
    return labels[winners], both_classes(scores, post_transform, is_probability=True)


def squared_distances(a: Array, b: Array) -> Array:
    """|a − b|² for each pair of rows, in float64, since its expansion subtracts numbers that are nearly equal."""
    a = a.astype(np.float64)
    b = b.astype(np.float64)
    squares = np.square(a).sum(axis=1)[:, None] + np.square(b).sum(axis=1) - 2 * (a @ b.T)
    return np.asarray(np.maximum(squares, 0))


def _distance_flops(node: NodeShapes) -> int:
    """One multiply-add for each pair of rows and each feature."""
    return 2 * row_count(node) * math.prod(node.inputs[1])


@op("CDist", domain=MICROSOFT_DOMAIN, kind=Kind.MATMUL, cost=_distance_flops)
def cdist(a: Array, b: Array, *, metric: str = "sqeuclidean") -> Array:
    if metric not in ("sqeuclidean", "euclidean"):
        raise InvalidNodeError(f"the metric '{metric}' is unknown")
    squares = squared_distances(a, b)
    distances = np.sqrt(squares) if metric == "euclidean" else squares
    return distances.astype(a.dtype)
