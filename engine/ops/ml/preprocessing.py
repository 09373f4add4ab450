"""Scales, fills in and picks numeric features."""

import math
from collections.abc import Sequence

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.common import InvalidNodeError, is_float
from onnxscope.engine.ops.ml.common import as_rows, ml_op
from onnxscope.engine.ops.operators import Trait, no_flops, per_element
from onnxscope.engine.records.operators import Kind


@ml_op("Scaler", kind=Kind.ELEMENTWISE, cost=per_element(2))
def scaler(x: Array, *, offset: Sequence[float] = (0.0,), scale: Sequence[float] = (1.0,)) -> Array:
    features = x.shape[-1] if x.ndim else 1
    if not {len(offset), len(scale)} <= {1, features}:
        raise InvalidNodeError(f"it takes {max(len(offset), len(scale))} features")
    scaled = (x - np.array(offset, np.float32)) * np.array(scale, np.float32)
    return np.asarray(scaled, np.float32).reshape(x.shape)


@ml_op("Normalizer", kind=Kind.NORMALIZATION, cost=per_element(3))
def normalizer(x: Array, *, norm: str = "MAX") -> Array:
    rows = as_rows(x).astype(np.float64)
    match norm:
        case "MAX":
            # The largest value, as the standard says. scikit-learn takes the largest magnitude.
            divisors = rows.max(axis=1, keepdims=True, initial=-np.inf)
        case "L1":
            divisors = np.abs(rows).sum(axis=1, keepdims=True)
        case "L2":
            divisors = np.linalg.norm(rows, axis=1, keepdims=True)
        case _:
            raise InvalidNodeError(f"the norm '{norm}' is unknown")
    return np.asarray(rows / np.where(divisors == 0, 1, divisors), np.float32).reshape(x.shape)


@ml_op("Binarizer", kind=Kind.ELEMENTWISE, cost=per_element(1))
def binarizer(x: Array, *, threshold: float = 0.0) -> Array:
    return np.asarray(x > threshold, x.dtype)


@ml_op("Imputer", kind=Kind.ELEMENTWISE, cost=per_element(1))
def imputer(
    x: Array,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Array:
    imputed = np.array(imputed_value_floats if is_float(x.dtype) else imputed_value_int64s, x.dtype)
    replaced = replaced_value_float if is_float(x.dtype) else replaced_value_int64
    if not imputed.size:
        raise InvalidNodeError(f"it has no imputed values for {x.dtype}")
    is_missing = np.isnan(x) if math.isnan(replaced) else x == replaced
    # ONNX Runtime takes the first value for all features unless there is one for each.
    return np.where(is_missing, imputed if imputed.shape == x.shape[-1:] else imputed[0], x)


@ml_op("ArrayFeatureExtractor", kind=Kind.INDEXING, cost=no_flops, traits=Trait.DATA_MOVEMENT | Trait.GATHERS)
def array_feature_extractor(x: Array, indices: Array) -> Array:
    outside = indices[(indices < 0) | (indices >= x.shape[-1])]
    if outside.size:
        raise InvalidNodeError(f"index {outside[0]} is out of range for {x.shape[-1]} features")
    return np.atleast_2d(x).take(indices.ravel(), axis=-1)


@ml_op("FeatureVectorizer", kind=Kind.LAYOUT, cost=no_flops, traits=Trait.DATA_MOVEMENT)
def feature_vectorizer(*inputs: Array, inputdimensions: Sequence[int]) -> Array:
    """The inputs' features side by side, each cut or padded with zeros to its stated number."""
    if len(inputs) != len(inputdimensions):
        raise InvalidNodeError("'inputdimensions' must have one entry for each input")
    blocks = []
    for x, width in zip(map(np.atleast_2d, inputs), inputdimensions, strict=True):
        rows = x.reshape(len(x), math.prod(x.shape[1:]))[:, :width]
        blocks.append(np.pad(rows.astype(np.float32), [(0, 0), (0, width - rows.shape[1])]))
    return np.hstack(blocks)
