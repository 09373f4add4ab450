"""Operators that make tensors from shapes, constants or chance."""

import math
from typing import Any

import numpy as np

from onnxscope.engine.graph.values import Array, DType, constant_attribute, numpy_dtype
from onnxscope.engine.ops.activations import softmax
from onnxscope.engine.ops.common import axis_in, ints, is_float, scalar, widened
from onnxscope.engine.ops.context import Context
from onnxscope.engine.ops.registry import op

_CONSTANT_FORMS = frozenset({"value", *(f"value_{k}{s}" for k in ("int", "float", "string") for s in ("", "s"))})


@op("Constant", also=_CONSTANT_FORMS)
def constant(**forms: Any) -> Array:
    ((name, content),) = forms.items()
    return constant_attribute(name, content)


@op("Shape")
def shape_of(x: Array, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], np.int64)


@op("Size")
def size_of(x: Array) -> Array:
    return np.array(x.size, np.int64)


@op("ConstantOfShape")
def constant_of_shape(shape: Array, *, value: Array | None = None) -> Array:
    fill = np.zeros((), np.float32) if value is None else value.reshape(())
    return np.full(ints(shape), fill, fill.dtype)


@op("Range", widen=True)
def range_of(start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Array:
    first, last, step = start.item(), limit.item(), delta.item()
    # The quotient is taken in the operands' own precision, as the standard's formula has it.
    count = math.ceil(((limit - start) / delta).item()) if is_float(start.dtype) else -((first - last) // step)
    return np.asarray(first + np.arange(max(count, 0)) * step, start.dtype)


def _type_or(dtype: int | None, like: Array) -> DType:
    return like.dtype if dtype is None else numpy_dtype(dtype)


@op("EyeLike")
def eye_like(x: Array, *, dtype: int | None = None, k: int = 0) -> Array:
    rows, columns = x.shape
    return np.eye(rows, columns, k, _type_or(dtype, x))


@op("OneHot")
def one_hot(indices: Array, depth: Array, values: Array, *, axis: int = -1) -> Array:
    classes, wanted = int(depth.item()), indices.astype(np.int64)
    hot = np.where(wanted < 0, wanted + classes, wanted)[..., None] == np.arange(classes)
    return np.asarray(values[np.moveaxis(hot, -1, axis_in(axis, hot.ndim)).astype(np.intp)])


@op("RandomNormal", random=True)
def random_normal(
    *, shape: list[int], dtype: int = 1, mean: float = 0, scale: float = 1, seed: float | None = None, context: Context
) -> Array:
    return context.generator(seed).normal(mean, scale, shape).astype(numpy_dtype(dtype))


@op("RandomNormalLike", random=True)
def random_normal_like(
    x: Array,
    *,
    dtype: int | None = None,
    mean: float = 0,
    scale: float = 1,
    seed: float | None = None,
    context: Context,
) -> Array:
    return context.generator(seed).normal(mean, scale, x.shape).astype(_type_or(dtype, x))


@op("RandomUniform", random=True)
def random_uniform(
    *, shape: list[int], dtype: int = 1, low: float = 0, high: float = 1, seed: float | None = None, context: Context
) -> Array:
    return context.generator(seed).uniform(low, high, shape).astype(numpy_dtype(dtype))


@op("RandomUniformLike", random=True)
def random_uniform_like(
    x: Array, *, dtype: int | None = None, low: float = 0, high: float = 1, seed: float | None = None, context: Context
) -> Array:
    return context.generator(seed).uniform(low, high, x.shape).astype(_type_or(dtype, x))


@op("Bernoulli", random=True)
def bernoulli(x: Array, *, dtype: int | None = None, seed: float | None = None, context: Context) -> Array:
    return np.asarray(context.generator(seed).random(x.shape) < x).astype(_type_or(dtype, x))


@op("Multinomial", random=True)
def multinomial(
    logits: Array, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None, context: Context
) -> Array:
    generator = context.generator(seed)
    draws = [generator.choice(len(row), sample_size, p=row) for row in softmax(logits.astype(np.float64))]
    return np.array(draws, numpy_dtype(dtype)).reshape(len(logits), sample_size)


@op("Dropout", random=True)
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
