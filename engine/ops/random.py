"""Operators that draw random numbers."""

from functools import partial

import numpy as np
from onnx import TensorProto

from onnxscope.engine.graph.values import Array, numpy_dtype
from onnxscope.engine.ops.activations import softmax
from onnxscope.engine.ops.common import scalar, type_or, widened
from onnxscope.engine.ops.context import Context
from onnxscope.engine.ops.operators import Trait, no_flops, per_element
from onnxscope.engine.ops.registry import op
from onnxscope.engine.records.operators import Kind

_random = partial(op, kind=Kind.RANDOM, cost=per_element(1), traits=Trait.RANDOM)
_random_like = partial(_random, traits=Trait.RANDOM | Trait.IGNORES_LAST_INPUT_VALUES)


@_random("RandomNormal")
def random_normal(
    *,
    shape: list[int],
    dtype: int = TensorProto.FLOAT,
    mean: float = 0,
    scale: float = 1,
    seed: float | None = None,
    context: Context,
) -> Array:
    return context.generator(seed).normal(mean, scale, shape).astype(numpy_dtype(dtype))


@_random_like("RandomNormalLike")
def random_normal_like(
    x: Array,
    *,
    dtype: int | None = None,
    mean: float = 0,
    scale: float = 1,
    seed: float | None = None,
    context: Context,
) -> Array:
    return context.generator(seed).normal(mean, scale, x.shape).astype(type_or(dtype, x))


@_random("RandomUniform")
def random_uniform(
    *,
    shape: list[int],
    dtype: int = TensorProto.FLOAT,
    low: float = 0,
    high: float = 1,
    seed: float | None = None,
    context: Context,
) -> Array:
    return context.generator(seed).uniform(low, high, shape).astype(numpy_dtype(dtype))


@_random_like("RandomUniformLike")
def random_uniform_like(
    x: Array, *, dtype: int | None = None, low: float = 0, high: float = 1, seed: float | None = None, context: Context
) -> Array:
    return context.generator(seed).uniform(low, high, x.shape).astype(type_or(dtype, x))


@_random("Bernoulli")
def bernoulli(x: Array, *, dtype: int | None = None, seed: float | None = None, context: Context) -> Array:
    return np.asarray(context.generator(seed).random(x.shape) < x).astype(type_or(dtype, x))


@_random("Multinomial")
def multinomial(
    logits: Array, *, dtype: int = TensorProto.INT32, sample_size: int = 1, seed: float | None = None, context: Context
) -> Array:
    generator = context.generator(seed)
    draws = [generator.choice(len(row), sample_size, p=row) for row in softmax(logits.astype(np.float64))]
    return np.array(draws, numpy_dtype(dtype)).reshape(len(logits), sample_size)


# In inference, it is an Identity.
@op(
    "Dropout",
    kind=Kind.LAYOUT,
    cost=no_flops,
    traits=Trait.RANDOM | Trait.DATA_MOVEMENT | Trait.MAY_ALIAS | Trait.ELEMENTWISE_IN_FIRST_INPUT,
)
def dropout(
    x: Array,
    ratio: Array | float | None = None,
    training: Array | None = None,
    *,
    seed: int | None = None,
    context: Context,
) -> tuple[Array, Array]:
    mask_type = bool if context.call.version >= 10 else x.dtype
    if training is None or not training.item():
        return x, np.broadcast_to(np.ones((), mask_type), x.shape)
    dropped = 0.5 if ratio is None else scalar(ratio)
    mask = np.asarray(context.generator(seed).random(x.shape) >= dropped)
    return np.asarray(widened(x) * mask / (1 - dropped), x.dtype), mask
