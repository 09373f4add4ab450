"""Operators that make tensors from shapes and constants."""

import math
from functools import partial
from typing import Any

import numpy as np

from onnxscope.engine.graph.values import Array, constant_attribute
from onnxscope.engine.ops.common import InvalidNodeError, axis_in, ceil_div, ints, is_float, type_or, widened
from onnxscope.engine.ops.disputes import Authority, KnownNode, declare_dispute
from onnxscope.engine.ops.operators import Trait, no_flops
from onnxscope.engine.ops.registry import op
from onnxscope.engine.records.operators import Kind

_creation = partial(op, kind=Kind.CREATION, cost=no_flops, traits=Trait.DATA_MOVEMENT)
_from_shape = partial(_creation, traits=Trait.DATA_MOVEMENT | Trait.IGNORES_LAST_INPUT_VALUES)

# A longer Range is taken to be disputed without being computed.
_MAX_COMPARED_ELEMENTS = 2**22
_CONSTANT_FORMS = frozenset(
    {"value", "value_int", "value_ints", "value_float", "value_floats", "value_string", "value_strings"}
)


@_creation("Constant", also=_CONSTANT_FORMS)
def constant(**forms: Any) -> Array:
    ((name, content),) = forms.items()
    return constant_attribute(name, content)


@_from_shape("Shape", kind=Kind.SHAPE)
def shape_of(x: Array, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], np.int64)


@_from_shape("Size", kind=Kind.SHAPE)
def size_of(x: Array) -> Array:
    return np.array(x.size, np.int64)


@_creation("ConstantOfShape")
def constant_of_shape(shape: Array, *, value: Array | None = None) -> Array:
    fill = np.zeros((), np.float32) if value is None else value.reshape(())
    return np.full(ints(shape), fill, fill.dtype)


@_creation("Range", traits=Trait.DATA_MOVEMENT | Trait.UNSAFE_IN_FLOAT16, widen=True)
def range_of(start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Array:
    first = start.item()
    step = delta.item()
    if step == 0:
        raise InvalidNodeError("its delta is zero")
    if not is_float(start.dtype):
        count = ceil_div(limit.item() - first, step)
        return np.asarray(first + np.arange(max(count, 0)) * step, start.dtype)
    # ONNX Runtime counts in float64, and then adds delta again and again in the operands' type.
    count = math.ceil((limit.item() - first) / step)
    terms = np.full(max(count, 0), step, start.dtype)
    terms[:1] = first
    return np.cumsum(terms, out=terms)


def _is_rounded_range(node: KnownNode) -> bool:
    """Whether a constant Range of floats comes out otherwise by the standard's formula."""
    operands = [each for each in node.constants if each is not None and each.size == 1 and is_float(each.dtype)]
    if len(operands) != 3:
        return False
    start, limit, delta = operands
    with np.errstate(all="ignore"):
        count = np.ceil((limit - start) / delta).item()
    if not abs(count) <= _MAX_COMPARED_ELEMENTS:
        return True
    by_formula = start.item() + np.arange(count) * delta.item()
    by_addition = range_of(widened(start), widened(limit), widened(delta))
    return not np.array_equal(by_formula.astype(start.dtype), by_addition.astype(start.dtype))


declare_dispute(
    "Range",
    case="a Range of floats that rounding affects, such as from 0 to 1 by 0.01",
    standard="counts in the operands' type, and gives start + i × delta",
    onnx_runtime="counts in float64, and adds delta to each element to get the next",
    follows=Authority.ONNX_RUNTIME,
    applies=_is_rounded_range,
)


@_from_shape("EyeLike")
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
