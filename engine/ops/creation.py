"""Operators that make tensors from shapes and constants."""

import math
from functools import partial
from typing import Any

import numpy as np

from onnxscope.engine.graph.values import Array, constant_attribute
from onnxscope.engine.ops.common import axis_in, ceil_div, ints, is_float, type_or
from onnxscope.engine.ops.operators import Trait, no_flops
from onnxscope.engine.ops.registry import op
from onnxscope.engine.records.operators import Kind

_creation = partial(op, kind=Kind.CREATION, cost=no_flops, traits=Trait.DATA_MOVEMENT)


_CONSTANT_FORMS = frozenset(
    {"value", "value_int", "value_ints", "value_float", "value_floats", "value_string", "value_strings"}
)


@_creation("Constant", also=_CONSTANT_FORMS)
def constant(**forms: Any) -> Array:
    ((name, content),) = forms.items()
    return constant_attribute(name, content)


@_creation("Shape", kind=Kind.SHAPE)
def shape_of(x: Array, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], np.int64)


@_creation("Size", kind=Kind.SHAPE)
def size_of(x: Array) -> Array:
    return np.array(x.size, np.int64)


@_creation("ConstantOfShape")
def constant_of_shape(shape: Array, *, value: Array | None = None) -> Array:
    fill = np.zeros((), np.float32) if value is None else value.reshape(())
    return np.full(ints(shape), fill, fill.dtype)


@_creation("Range", traits=Trait.DATA_MOVEMENT | Trait.UNSAFE_IN_FLOAT16, widen=True)
def range_of(start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Array:
    first = start.item()
    last = limit.item()
    step = delta.item()
    if is_float(start.dtype):
        # The quotient is taken in the operands' own precision, as the standard's formula has it.
        quotient = (limit - start) / delta
        count = math.ceil(quotient.item())
    else:
        count = ceil_div(last - first, step)
    return np.asarray(first + np.arange(max(count, 0)) * step, start.dtype)


@_creation("EyeLike")
def eye_like(x: Array, *, dtype: int | None = None, k: int = 0) -> Array:
    rows, columns = x.shape
    return np.eye(rows, columns, k, type_or(dtype, x))


@_creation("OneHot")
def one_hot(indices: Array, depth: Array, values: Array, *, axis: int = -1) -> Array:
    classes = int(depth.item())
    wanted = indices.astype(np.int64)
    wanted = np.where(wanted < 0, wanted + classes, wanted)
    is_hot = wanted[..., None] == np.arange(classes)
    is_hot = np.moveaxis(is_hot, -1, axis_in(axis, is_hot.ndim))
    # `values` holds the value for off, and then that for on.
    return np.asarray(values[is_hot.astype(np.intp)])
