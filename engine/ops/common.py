"""Small helpers that operators of several families, and their GPU kernels, share."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import ml_dtypes
import numpy as np

from onnxscope.engine.graph.values import Array, DType, numpy_dtype

Sizes: TypeAlias = tuple[int, ...]
# Many parameters were attributes in older opsets and are inputs in newer ones.
Ints: TypeAlias = Array | Sequence[int]

HALF_TYPES = (np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16))
_BLOCK = 2**15


class InvalidNodeError(ValueError):
    """What an operator or a kernel raises for inputs or attributes that it must refuse.

    The message is a clause, such as "B must be a matrix". `node_error_context` adds the node and its inputs.
    """


def ints(values: Ints) -> list[int]:
    return [int(value) for value in np.ravel(values)]


def scalar(value: Array | float) -> float:
    return float(np.asarray(value).item())


def axis_in(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise InvalidNodeError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def is_float(dtype: DType) -> bool:
    return "float" in dtype.name


def type_or(dtype: int | None, like: Array) -> DType:
    return like.dtype if dtype is None else numpy_dtype(dtype)


def widened(x: Array) -> Array:
    return x.astype(np.float32) if x.dtype in HALF_TYPES else x


def per_channel(values: Array, rank: int) -> Array:
    """[C] shaped to broadcast against [N, C, ...]."""
    return values.reshape(-1, *[1] * (rank - 2))


def check_indices(indices: Array, size: int) -> None:
    if indices.size and not (-size <= indices.min() and indices.max() < size):
        worst = indices.max() if indices.max() >= size else indices.min()
        raise InvalidNodeError(f"index {worst} is out of range for an axis of size {size}")


def channels_last_order(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


def channels_first_order(rank: int) -> list[int]:
    return [0, rank - 1, *range(1, rank - 1)]


def in_blocks(function: Callable[[Array], Array], x: Array, out: Array | None = None) -> Array:
    """An element-wise function that keeps the type, a cache's worth at a time, so that its temporaries cost little."""
    result = np.empty(x.shape, x.dtype) if out is None else out
    source, target = x.reshape(-1), result.reshape(-1)
    for start in range(0, x.size, _BLOCK):
        target[start : start + _BLOCK] = function(source[start : start + _BLOCK])
    return result
