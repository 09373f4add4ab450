"""Operators that pick or place elements by index."""

import math
from functools import partial

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.common import InvalidNodeError, axis_in, check_indices, is_float
from onnxscope.engine.ops.operators import Trait, no_flops, per_element
from onnxscope.engine.ops.registry import op
from onnxscope.engine.records.operators import Kind

_indexing = partial(op, kind=Kind.INDEXING, cost=no_flops, traits=Trait.DATA_MOVEMENT)
_GATHERS = Trait.DATA_MOVEMENT | Trait.COPIES_VALUES | Trait.GATHERS
_gather = partial(_indexing, traits=_GATHERS)


_REDUCTIONS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


@_gather("Gather")
def gather(x: Array, indices: Array, *, axis: int = 0) -> Array:
    check_indices(indices, x.shape[axis_in(axis, x.ndim)])
    return np.asarray(x.take(indices, axis), x.dtype)


def _element_positions(x: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    """The NumPy index for GatherElements and ScatterElements."""
    if indices.ndim != x.ndim:
        raise InvalidNodeError("the indices must have the data's rank")
    check_indices(indices, x.shape[axis_in(axis, x.ndim)])
    positions: list[Array] = list(np.indices(indices.shape, sparse=True))
    positions[axis] = indices
    return tuple(positions)


@_gather("GatherElements", traits=_GATHERS | Trait.WORKS_ALONG_AXIS)
def gather_elements(x: Array, indices: Array, *, axis: int = 0) -> Array:
    return x[_element_positions(x, indices, axis)]


def _tuple_positions(x: Array, indices: Array, batch_dims: int) -> tuple[Array, ...]:
    """The NumPy index for GatherND and ScatterND, whose indices' last axis holds coordinates."""
    coordinates = tuple(np.moveaxis(indices, -1, 0))
    for axis, coordinate in enumerate(coordinates, batch_dims):
        check_indices(coordinate, x.shape[axis])
    batch_positions = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return (*batch_positions, *coordinates)


@_gather("GatherND")
def gather_nd(x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    return np.asarray(x[_tuple_positions(x, indices, batch_dims)], x.dtype)


def _scatter(x: Array, positions: tuple[Array, ...], updates: Array, reduction: str) -> Array:
    """A copy of x with the updates written, or reduced, into these positions."""
    if reduction == "mean":
        counts = _scatter(np.ones(x.shape, np.int64), positions, np.ones((), np.int64), "add")
        # In types that cannot overflow.
        wide = np.float64 if is_float(x.dtype) else object
        totals = _scatter(x.astype(wide), positions, updates.astype(wide), "add")
        return np.asarray(totals / counts if is_float(x.dtype) else totals // counts).astype(x.dtype)
    result = x.copy()
    if reduction == "none":
        result[positions] = updates
    else:
        _REDUCTIONS[reduction].at(result, positions, updates)
    return result


@_indexing("Scatter", "ScatterElements", traits=Trait.DATA_MOVEMENT | Trait.WORKS_ALONG_AXIS)
def scatter_elements(x: Array, indices: Array, updates: Array, *, axis: int = 0, reduction: str = "none") -> Array:
    if updates.shape != indices.shape:
        raise InvalidNodeError("the updates must have the shape of the indices")
    return _scatter(x, _element_positions(x, indices, axis), updates, reduction)


@_indexing("ScatterND")
def scatter_nd(x: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Array:
    shape = (*indices.shape[:-1], *x.shape[indices.shape[-1] :])
    if updates.size != math.prod(shape):
        raise InvalidNodeError(f"the updates must have the shape {list(shape)}")
    return _scatter(x, _tuple_positions(x, indices, 0), updates.reshape(shape), reduction)


@_indexing("NonZero")
def non_zero(x: Array) -> Array:
    return np.array(np.nonzero(np.atleast_1d(x)), np.int64)


@_indexing("Compress")
def compress(x: Array, condition: Array, *, axis: int | None = None) -> Array:
    length = x.size if axis is None else x.shape[axis_in(axis, x.ndim)]
    return x.compress(condition[:length], axis)


@op("TopK", kind=Kind.REDUCTION, cost=per_element(1), traits=Trait.WORKS_ALONG_AXIS)
def top_k(x: Array, k: Array | int, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Array, Array]:
    count = int(np.asarray(k).item())
    size = x.shape[axis]
    if not 0 <= count <= size:
        raise InvalidNodeError(f"cannot take {count} of {size} elements")
    # Of equal elements the first wins, in both directions.
    if largest:
        order_of_flipped = np.argsort(np.flip(x, axis), axis, kind="stable")
        order = size - 1 - np.flip(order_of_flipped, axis)
    else:
        order = np.argsort(x, axis, kind="stable")
    indices = order.take(np.arange(count), axis).astype(np.int64)
    return np.take_along_axis(x, indices, axis), indices
