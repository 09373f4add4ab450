"""Activation functions."""

import math
from functools import partial

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.arithmetic import erf
from onnxscope.engine.ops.common import axis_in, in_blocks
from onnxscope.engine.ops.operators import Trait, per_element
from onnxscope.engine.ops.registry import elementwise_op, op
from onnxscope.engine.records.operators import Kind

_activation = partial(elementwise_op, kind=Kind.ACTIVATION, widen=True)
_along_axis = partial(op, kind=Kind.NORMALIZATION, traits=Trait.WORKS_ALONG_AXIS)


@_activation("Relu")
def relu(x: Array) -> Array:
    return np.asarray(np.maximum(x, 0))


@_activation("LeakyRelu")
def leaky_relu(x: Array, *, alpha: float = 0.01) -> Array:
    # Selecting is several times slower than taking a maximum.
    return np.asarray(np.maximum(x, x * alpha) if 0 < alpha <= 1 else np.where(x < 0, x * alpha, x))


@_activation("PRelu", since=7)  # Before that, its slopes lie along the channels.
def prelu(x: Array, slope: Array) -> Array:
    return np.where(x < 0, x * slope, x)


@_activation("ThresholdedRelu")
def thresholded_relu(x: Array, *, alpha: float = 1.0) -> Array:
    return np.where(x > alpha, x, 0)


@_activation("Elu")
def elu(x: Array, *, alpha: float = 1.0) -> Array:
    return np.where(x < 0, alpha * np.expm1(x), x)


@_activation("Selu")
def selu(x: Array, *, alpha: float = 1.6732632, gamma: float = 1.050701) -> Array:
    return gamma * elu(x, alpha=alpha)


@_activation("Celu")
def celu(x: Array, *, alpha: float = 1.0) -> Array:
    return np.where(x < 0, alpha * np.expm1(x / alpha), x)


@_activation("Sigmoid")
def sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


@_activation("HardSigmoid")
def hard_sigmoid(x: Array, *, alpha: float = 0.2, beta: float = 0.5) -> Array:
    return np.asarray(np.clip(alpha * x + beta, 0, 1))


@_activation("HardSwish")
def hard_swish(x: Array) -> Array:
    return np.asarray(x * hard_sigmoid(x, alpha=1 / 6))


@_activation("Swish")
def swish(x: Array, *, alpha: float = 1.0) -> Array:
    return np.asarray(x * sigmoid(alpha * x))


@_activation("Tanh")
def tanh(x: Array) -> Array:
    return np.asarray(np.tanh(x))


@_activation("Softplus")
def softplus(x: Array) -> Array:
    return np.asarray(np.logaddexp(x, 0))


@_activation("Softsign")
def softsign(x: Array) -> Array:
    return np.asarray(x / (1 + np.abs(x)))


@_activation("Mish")
def mish(x: Array) -> Array:
    return np.asarray(x * np.tanh(softplus(x)))


@_activation("Shrink")
def shrink(x: Array, *, bias: float = 0.0, lambd: float = 0.5) -> Array:
    shrunk = np.select([x < -lambd, x > lambd], [x + bias, x - bias], default=0)
    return shrunk.astype(x.dtype)


@_activation("Gelu")
def gelu(x: Array, *, approximate: str = "none") -> Array:
    if approximate == "tanh":
        return np.asarray(0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))))
    return in_blocks(lambda part: 0.5 * part * (1 + erf(part * math.sqrt(0.5))), x)


@_along_axis("Softmax", cost=per_element(5), since=13, widen=True)
def softmax(x: Array, *, axis: int = -1) -> Array:
    powers = np.asarray(x - x.max(axis, keepdims=True, initial=-np.inf))
    np.exp(powers, out=powers)
    powers /= powers.sum(axis, keepdims=True)
    return powers


@_along_axis("LogSoftmax", cost=per_element(5), since=13, widen=True)
def log_softmax(x: Array, *, axis: int = -1) -> Array:
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    is_largest = shifted == 0
    # Leaving the largest term's 1 out of the sum keeps results near zero precise.
    smaller_terms = np.where(is_largest, 0, np.exp(shifted)).sum(axis, keepdims=True)
    ties = np.count_nonzero(is_largest, axis, keepdims=True) - 1
    return np.asarray(shifted - np.log1p(smaller_terms + ties.astype(x.dtype)))


@_along_axis("Hardmax", cost=per_element(1), since=13)
def hardmax(x: Array, *, axis: int = -1) -> Array:
    result = np.zeros_like(x)
    if x.size:
        np.put_along_axis(result, x.argmax(axis, keepdims=True), 1, axis)
    return result


def _as_rows(x: Array, axis: int) -> Array:
    """x as a matrix. Before opset 13, these operators treat all axes from `axis` on as one."""
    axis = axis_in(axis, x.ndim)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@_along_axis("Softmax", cost=per_element(5), widen=True)
def softmax_1(x: Array, *, axis: int = 1) -> Array:
    return softmax(_as_rows(x, axis)).reshape(x.shape)


@_along_axis("LogSoftmax", cost=per_element(5), widen=True)
def log_softmax_1(x: Array, *, axis: int = 1) -> Array:
    return log_softmax(_as_rows(x, axis)).reshape(x.shape)


@_along_axis("Hardmax", cost=per_element(1))
def hardmax_1(x: Array, *, axis: int = 1) -> Array:
    return hardmax(_as_rows(x, axis)).reshape(x.shape)
