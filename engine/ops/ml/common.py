"""What the classical operators share: rows of features, class labels, and the transforms of scores."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.activations import sigmoid, softmax
from onnxscope.engine.ops.common import InvalidNodeError
from onnxscope.engine.ops.context import Context
from onnxscope.engine.ops.operators import NodeShapes
from onnxscope.engine.ops.program import Call
from onnxscope.engine.ops.registry import op

ML_DOMAIN = "ai.onnx.ml"
ml_op = partial(op, domain=ML_DOMAIN)

_Prepared = TypeVar("_Prepared")
_prepared: WeakKeyDictionary[Call, Any] = WeakKeyDictionary()

# SOFTMAX_ZERO takes a smaller score for zero.
_ZERO_SCORE = 1e-7
_WINITZKI_CONSTANT = 0.147


def prepared(context: Context, prepare: Callable[[], _Prepared]) -> _Prepared:
    """What `prepare` makes of a node's attributes, made once. They are long lists, and slow to convert."""
    if context.call not in _prepared:
        _prepared[context.call] = prepare()
    result: _Prepared = _prepared[context.call]
    return result


def as_rows(x: Array) -> Array:
    """The features as a matrix with one row for each sample. A vector is one sample."""
    if x.ndim not in (1, 2):
        raise InvalidNodeError("the features must be a vector or a matrix")
    return np.atleast_2d(x)


def row_count(node: NodeShapes) -> int:
    """The number of samples in a node's first input."""
    return math.prod(node.inputs[0][:-1])


def matrix(name: str, values: Sequence[float], rows: int, columns: int) -> Array:
    """An attribute as a float32 matrix."""
    if len(values) != rows * columns:
        raise InvalidNodeError(f"'{name}' has {len(values)} values, and {rows} × {columns} are needed")
    return np.array(values, np.float32).reshape(rows, columns)


def labels_of(strings: Sequence[str], integers: Sequence[int]) -> Array:
    """Classes or categories, from whichever of a node's two attributes lists them."""
    if strings:
        return np.array(strings, object)
    if integers:
        return np.array(integers, np.int64)
    raise InvalidNodeError("it lists no labels")


def post_transformed(scores: Array, post_transform: str) -> Array:
    """Rows of scores after a node's `post_transform`. Only PROBIT applies to a lone score."""
    transforms = {"LOGISTIC": sigmoid, "SOFTMAX": softmax, "SOFTMAX_ZERO": _softmax_zero}
    if post_transform == "PROBIT":
        return _probit(scores)
    if post_transform != "NONE" and post_transform not in transforms:
        raise InvalidNodeError(f"the post_transform '{post_transform}' is unknown")
    if post_transform == "NONE" or scores.shape[1] == 1:
        return scores
    return transforms[post_transform](scores)


def both_classes(score: Array, post_transform: str, is_probability: bool) -> Array:
    """Two classes' scores from a column of the second one's, which are probabilities or else margins."""
    if post_transform == "LOGISTIC":
        return sigmoid(with_opposite(score))
    both = np.hstack([1 - score, score]) if is_probability else with_opposite(score)
    return _probit(both) if post_transform == "PROBIT" else both


def with_opposite(margin: Array) -> Array:
    """Two classes' scores from a column of the second one's margins."""
    return np.hstack([-margin, margin])


def _softmax_zero(scores: Array) -> Array:
    """A softmax in which a score of zero stays zero."""
    powers = np.exp(scores - scores.max(axis=1, keepdims=True))
    powers[np.abs(scores) <= _ZERO_SCORE] = 0
    return np.asarray(powers / powers.sum(axis=1, keepdims=True))


def _probit(probability: Array) -> Array:
    """√2·erf⁻¹(2p − 1), by Winitzki's approximation. ONNX Runtime uses it, and it is off by up to 0.2%."""
    x = 2 * probability - 1
    logarithm = np.log((1 - x) * (1 + x))
    middle = 2 / (3.14159 * _WINITZKI_CONSTANT) + logarithm / 2
    inverse_erf = np.sqrt(np.sqrt(middle**2 - logarithm / _WINITZKI_CONSTANT) - middle)
    return np.asarray(math.sqrt(2) * np.sign(x) * inverse_erf)
