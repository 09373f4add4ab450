"""Support vector machines, laid out as in libsvm: one classifier for each pair of classes."""

from collections.abc import Sequence

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.activations import sigmoid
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
from onnxscope.engine.ops.ml.linear import squared_distances
from onnxscope.engine.ops.operators import NodeShapes
from onnxscope.engine.records.operators import Kind

_MIN_PROBABILITY = 1e-7
_MAX_COUPLING_ITERATIONS = 100
_COUPLING_TOLERANCE = 0.005


def _svm_flops(node: NodeShapes) -> int:
    """For each row, a multiply-add for each element of a support vector and for each coefficient."""
    given = node.attributes
    return 2 * row_count(node) * (len(given.get("support_vectors", ())) + len(given.get("coefficients", ())))


def _kernels(rows: Array, vectors: Array, kernel_type: str, kernel_params: Sequence[float]) -> Array:
    """The kernel function of each row and each support vector."""
    if vectors.shape[1] != rows.shape[1]:
        raise InvalidNodeError(f"it takes {vectors.shape[1]} features")
    gamma, coef0, degree = kernel_params or (0.0, 0.0, 0.0)
    if kernel_type == "RBF":
        return np.asarray(np.exp(-gamma * squared_distances(rows, vectors)))
    products = rows.astype(np.float64) @ vectors.T
    match kernel_type:
        case "LINEAR":
            return np.asarray(products)
        case "POLY":
            return np.asarray((gamma * products + coef0) ** degree)
        case "SIGMOID":
            return np.asarray(np.tanh(gamma * products + coef0))
    raise InvalidNodeError(f"the kernel type '{kernel_type}' is unknown")


@ml_op("SVMRegressor", kind=Kind.OTHER, cost=_svm_flops)
def svm_regressor(
    x: Array,
    *,
    context: Context,
    coefficients: Sequence[float],
    rho: Sequence[float],
    support_vectors: Sequence[float] = (),
    n_supports: int = 0,
    kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (),
    one_class: int = 0,
    post_transform: str = "NONE",  # ONNX Runtime does not apply it
) -> Array:
    rows = as_rows(x).astype(np.float32)
    if n_supports:
        features = len(support_vectors) // n_supports
        vectors = prepared(context, lambda: matrix("support_vectors", support_vectors, n_supports, features))
        rows = _kernels(rows, vectors, kernel_type, kernel_params)
    scores = rows @ matrix("coefficients", coefficients, rows.shape[1], 1) + rho[0]
    if one_class:
        scores = np.where(scores > 0, 1, -1)
    return np.asarray(scores, np.float32)


@ml_op("SVMClassifier", kind=Kind.OTHER, cost=_svm_flops)
def svm_classifier(
    x: Array,
    *,
    context: Context,
    coefficients: Sequence[float],
    rho: Sequence[float],
    support_vectors: Sequence[float] = (),
    vectors_per_class: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    classlabels_ints: Sequence[int] = (),
    kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (),
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    post_transform: str = "NONE",
) -> tuple[Array, Array]:
    rows = as_rows(x).astype(np.float32)
    labels = labels_of(classlabels_strings, classlabels_ints)
    classes = len(labels)
    count = sum(vectors_per_class)
    if not count:
        scores = rows @ matrix("coefficients", coefficients, classes, rows.shape[1]).T + rho[0]
        winners = _linear_winners(scores, min(coefficients) >= 0, has_probabilities=bool(prob_a))
        return labels[winners], post_transformed(scores, post_transform)

    if len(vectors_per_class) != classes:
        raise InvalidNodeError("'vectors_per_class' must have one entry for each class")
    features = len(support_vectors) // count
    vectors = prepared(context, lambda: matrix("support_vectors", support_vectors, count, features))
    kernels = _kernels(rows, vectors, kernel_type, kernel_params)
    weights = matrix("coefficients", coefficients, classes - 1, count)
    margins = _pairwise_margins(kernels, weights, vectors_per_class) + np.array(rho)
    if prob_a:
        pairwise = sigmoid(-(margins * np.array(prob_a) + np.array(prob_b)))
        scores = post_transformed(_coupled(pairwise, classes), post_transform)
    elif classes > 2:
        scores = post_transformed(margins, post_transform)
    else:
        scores = both_classes(margins, post_transform, is_probability=post_transform != "NONE")
    return labels[_most_voted(margins, classes)], scores.astype(np.float32)


def _linear_winners(scores: Array, has_no_negative_weight: bool, has_probabilities: bool) -> Array:
    """The class of the highest score. Of two classes, ONNX Runtime picks the second once either score is high."""
    winners = scores.argmax(axis=1)
    if scores.shape[1] == 2 and not has_probabilities:
        highest = scores.max(axis=1)
        winners[highest >= 0.5 if has_no_negative_weight else highest > 0] = 1
    return np.asarray(winners)


def _pairwise_margins(kernels: Array, weights: Array, vectors_per_class: Sequence[int]) -> Array:
    """Each pair of classes' margin, without its offset. A vector has a weight against each class but its own."""
    ends = np.cumsum(vectors_per_class)
    spans = [slice(end - count, end) for end, count in zip(ends, vectors_per_class, strict=True)]
    against_others = np.stack([kernels[:, span] @ weights[:, span].T for span in spans], axis=1)
    first, second = np.triu_indices(len(spans), 1)
    return np.asarray(against_others[:, first, second - 1] + against_others[:, second, first])


def _most_voted(margins: Array, classes: int) -> Array:
    """The class that wins the most pairs. A positive margin is a win for the pair's first class."""
    first, second = np.triu_indices(classes, 1)
    votes = np.zeros((len(margins), classes), np.int64)
    np.add.at(votes, (np.arange(len(margins))[:, None], np.where(margins > 0, first, second)), 1)
    return np.asarray(votes.argmax(axis=1))


def _coupled(pairwise: Array, classes: int) -> Array:
    """Class probabilities from those of pairs, by the second method of Wu, Lin and Weng (2004).

    It minimizes pᵀQp where Σp = 1, one class at a time. It stops as early as libsvm does, which shows in the result.
    """
    first, second = np.triu_indices(classes, 1)
    wins = np.zeros((len(pairwise), classes, classes))
    wins[:, first, second] = np.clip(pairwise, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
    wins[:, second, first] = 1 - wins[:, first, second]
    q = -wins * wins.transpose(0, 2, 1)
    diagonal = np.arange(classes)
    q[:, diagonal, diagonal] = np.square(wins).sum(axis=1)
    p = np.full((len(pairwise), classes), 1 / classes)
    for _ in range(_MAX_COUPLING_ITERATIONS):
        qp = np.einsum("nij,nj->ni", q, p)
        residual = qp - (p * qp).sum(axis=1, keepdims=True)
        has_converged = np.abs(residual).max(axis=1) < _COUPLING_TOLERANCE / classes
        if has_converged.all():
            break
        for index in range(classes):
            step = ((p * qp).sum(axis=1) - qp[:, index]) / q[:, index, index]
            step[has_converged] = 0
            p[:, index] += step
            p /= 1 + step[:, None]
            qp = (qp + step[:, None] * q[:, index]) / (1 + step[:, None])
    return p
