"""TensorScatter, which writes new tokens into a KV cache of a fixed length."""

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.common import InvalidNodeError, axis_in
from onnxscope.engine.ops.operators import Trait, no_flops
from onnxscope.engine.ops.registry import op
from onnxscope.engine.records.operators import Kind


@op("TensorScatter", kind=Kind.INDEXING, cost=no_flops, traits=Trait.DATA_MOVEMENT, since=24)
def tensor_scatter(
    cache: Array, update: Array, write_indices: Array | None = None, *, axis: int = -2, mode: str = "linear"
) -> Array:
    axis = axis_in(axis, cache.ndim)
    if axis == 0 or mode not in ("linear", "circular"):
        raise InvalidNodeError("its axis cannot be the batch's, and its mode is linear or circular")
    result = cache.copy()
    slots = np.moveaxis(result, axis, 1)
    tokens = np.moveaxis(update, axis, 1)
    batch, capacity = slots.shape[:2]
    if tokens.shape[:1] + tokens.shape[2:] != slots.shape[:1] + slots.shape[2:] or tokens.shape[1] > capacity:
        raise InvalidNodeError("the update does not fit the cache")
    starts = np.zeros(batch, np.int64) if write_indices is None else write_indices.reshape(batch)
    places = starts[:, None] + np.arange(tokens.shape[1])
    if mode == "circular":
        places %= max(capacity, 1)
    if ((places < 0) | (places >= capacity)).any():
        raise InvalidNodeError(f"it would write outside a cache of length {capacity}")
    slots[np.arange(batch)[:, None], places] = tokens
    return result
