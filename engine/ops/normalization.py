"""Normalization layers."""

import math

import numpy as np

from onnxscope.engine.graph.values import Array, numpy_dtype
from onnxscope.engine.ops.common import InvalidNodeError, axis_in, per_channel, widened
from onnxscope.engine.ops.context import Context
from onnxscope.engine.ops.operators import NodeShapes, Trait, per_element
from onnxscope.engine.ops.registry import op
from onnxscope.engine.records.operators import Kind


@op("BatchNormalization", kind=Kind.NORMALIZATION, cost=per_element(2), since=7, widen=True)
def batch_normalization(
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
    context: Context,
) -> tuple[Array, ...]:
    running: tuple[Array, ...] = ()
    # Before opset 14, asking for the statistics is what selects training.
    if training_mode or (context.call.version < 14 and context.output_count > 1):
        axes = (0, *range(2, x.ndim)) if spatial else (0,)
        batch_mean = x.mean(axes)
        batch_variance = x.var(axes)
        running_mean = mean * momentum + batch_mean * (1 - momentum)
        running_variance = variance * momentum + batch_variance * (1 - momentum)
        running = (running_mean, running_variance)
        mean = batch_mean
        variance = batch_variance
    factor = scale / np.sqrt(variance + epsilon)
    if spatial:
        factor, mean, bias = (per_channel(values, x.ndim) for values in (factor, mean, bias))
    return np.asarray((x - mean) * factor + bias, x.dtype), *running


def standardize(x: Array, axis: int, epsilon: float, center: bool = True) -> tuple[Array, Array, Array]:
    """x normalized over the axes from `axis` on, with its mean and its inverse standard deviation."""
    axes = tuple(range(axis_in(axis, x.ndim), x.ndim))
    count = math.prod(x.shape[axis:])
    mean = x.sum(axes, keepdims=True) / count
    centered = x - mean if center else x
    inverse = 1 / np.sqrt((centered * centered).sum(axes, keepdims=True) / count + epsilon)
    return centered * inverse, mean, inverse


@op("LayerNormalization", kind=Kind.NORMALIZATION, cost=per_element(7), traits=Trait.NORMALIZES_TRAILING_AXES)
def layer_normalization(
    x: Array, scale: Array, bias: Array | None = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Array, Array, Array]:
    normalized, mean, inverse = standardize(widened(x), axis, epsilon)
    result = normalized * widened(scale)
    if bias is not None:
        result = result + widened(bias)
    return result.astype(x.dtype), mean.astype(numpy_dtype(stash_type)), inverse.astype(numpy_dtype(stash_type))


# ONNX Runtime files SimplifiedLayerNormalization under the standard domain.
@op(
    "RMSNormalization",
    "SimplifiedLayerNormalization",
    kind=Kind.NORMALIZATION,
    cost=per_element(4),
    traits=Trait.NORMALIZES_TRAILING_AXES,
)
def rms_normalization(
    x: Array, scale: Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Array, Array]:
    normalized, _, inverse = standardize(widened(x), axis, epsilon, center=False)
    return (normalized * widened(scale)).astype(scale.dtype), inverse.astype(numpy_dtype(stash_type))


@op("InstanceNormalization", kind=Kind.NORMALIZATION, cost=per_element(7), widen=True)
def instance_normalization(x: Array, scale: Array, bias: Array, *, epsilon: float = 1e-5) -> Array:
    normalized, _, _ = standardize(x, 2, epsilon)
    return np.asarray(normalized * per_channel(scale, x.ndim) + per_channel(bias, x.ndim))


@op("GroupNormalization", kind=Kind.NORMALIZATION, cost=per_element(7), widen=True)
def group_normalization(
    x: Array, scale: Array, bias: Array, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Array:
    groups = x.reshape(len(x), num_groups, math.prod(x.shape[1:]) // num_groups)
    # Opset 18 has a scale and a bias per group, opset 21 per channel.
    scale, bias = (per_channel(values.repeat(x.shape[1] // values.size), x.ndim) for values in (scale, bias))
    normalized, _, _ = standardize(groups, 2, epsilon)
    return np.asarray(normalized.reshape(x.shape) * scale + bias)


@op("GroupNormalization", kind=Kind.NORMALIZATION, cost=per_element(7), since=21, widen=True)
def group_normalization_21(
    x: Array, scale: Array, bias: Array, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Array:
    if scale.shape != x.shape[1:2] or bias.shape != x.shape[1:2]:
        raise InvalidNodeError("from opset 21 on, it needs a scale and a bias for each channel")
    return group_normalization(x, scale, bias, num_groups=num_groups, epsilon=epsilon)


@op("LpNormalization", kind=Kind.NORMALIZATION, cost=per_element(1), traits=Trait.WORKS_ALONG_AXIS, widen=True)
def lp_normalization(x: Array, *, axis: int = -1, p: int = 2) -> Array:
    norm = (np.abs(x) ** p).sum(axis, keepdims=True) ** (1 / p)
    return np.where(norm == 0, 0, x / norm)


def _lrn_flops(node: NodeShapes) -> int:
    """A sum over `size` channels for each element, and five more operations around it."""
    return int(node.output_size * (node.attributes["size"] + 5))


@op("LRN", kind=Kind.NORMALIZATION, cost=_lrn_flops, widen=True)
def local_response_normalization(
    x: Array, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Array:
    if size < 1:
        raise InvalidNodeError("its size must be positive")
    squares = np.pad(x * x, [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)])
    total = sum(squares[:, start : start + x.shape[1]] for start in range(size))
    return np.asarray(x / (bias + alpha / size * total) ** beta)
