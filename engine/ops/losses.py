"""The losses of classification."""

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.activations import log_softmax
from onnxscope.engine.ops.common import InvalidNodeError, check_indices
from onnxscope.engine.ops.operators import per_element
from onnxscope.engine.ops.registry import op
from onnxscope.engine.records.operators import Kind


@op("NegativeLogLikelihoodLoss", kind=Kind.REDUCTION, cost=per_element(1), since=12, widen=True)
def negative_log_likelihood_loss(
    x: Array, target: Array, weight: Array | None = None, *, reduction: str = "mean", ignore_index: int | None = None
) -> Array:
    if target.shape != x.shape[:1] + x.shape[2:]:
        raise InvalidNodeError("the target must have the input's shape without its classes")
    counts = np.full(target.shape, True) if ignore_index is None else target != ignore_index
    classes = np.where(counts, target, 0)
    check_indices(classes, x.shape[1])
    weights = np.where(counts, 1 if weight is None else weight[classes], 0).astype(x.dtype)
    picked = np.take_along_axis(x, classes[:, None], axis=1)[:, 0]
    losses = np.where(counts, -picked * weights, 0)
    match reduction:
        case "none":
            return losses
        case "sum":
            return np.asarray(losses.sum())
        case "mean":
            return np.asarray(losses.sum() / weights.sum())
    raise InvalidNodeError(f"the reduction '{reduction}' is unknown")


@op("SoftmaxCrossEntropyLoss", kind=Kind.REDUCTION, cost=per_element(5), since=12, widen=True)
def softmax_cross_entropy_loss(
    x: Array, target: Array, weight: Array | None = None, *, reduction: str = "mean", ignore_index: int | None = None
) -> tuple[Array, Array]:
    log_probabilities = log_softmax(x, axis=1)
    loss = negative_log_likelihood_loss(
        log_probabilities, target, weight, reduction=reduction, ignore_index=ignore_index
    )
    return loss, log_probabilities
