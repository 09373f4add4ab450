"""TensorScatter, which writes new tokens into a KV cache of a fixed length."""

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.common import InvalidNodeError, Sizes, axis_in
from onnxscope.engine.ops.operators import Trait, no_flops
from onnxscope.engine.ops.registry import op
from onnxscope.engine.records.operators import Kind


def checked_axis(cache: Sizes, update: Sizes, axis: int, mode: str) -> int:
    """The axis counted from the front. Refuses shapes and attributes that make no valid node."""
    axis = axis_in(axis, len(cache))
    if axis == 0 or mode not in ("linear", "circular"):
        raise InvalidNodeError("its axis cannot be the batch's, and its mode is linear or circular")
    has_same_rows = update[:axis] == cache[:axis] and update[axis + 1 :] == cache[axis + 1 :]
    if len(update) != len(cache) or not has_same_rows or update[axis] > cache[axis]:
        raise InvalidNodeError("the update does not fit the cache")
    return axis


@op("TensorScatter", kind=Kind.INDEXING, cost=no_flops, traits=Trait.DATA_MOVEMENT, since=24)
def tensor_scatter(
    cache: Array, update: Array, write_indices: Array | None = None, *, axis: int = -2, mode: str = "linear"
) -> Array:
    axis = checked_axis(cache.shape, update.shape, axis, mode)
    result = cache.copy()
    slots = np.moveaxis(result, axis, 1)
    tokens = np.moveaxis(update, axis, 1)
    batch, capacity = slots.shape[:2]
    starts = np.zeros(batch, np.int64) if write_indices is None else write_indices.reshape(batch)
    places = starts[:, None] + np.arange(tokens.shape[1])
    if mode == "circular":
        places %= max(capacity, 1)
    if ((places < 0) | (places >= capacity)).any():
        raise InvalidNodeError(f"it would write outside a cache of length {capacity}")
    slots[np.arange(batch)[:, None], places] = tokens
    return result
