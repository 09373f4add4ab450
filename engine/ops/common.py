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
_BLOCK_SIZE = 2**15


class InvalidNodeError(ValueError):
    """What an operator or a kernel raises for inputs or attributes that it must refuse.

    The message is a clause, such as "B must be a matrix". `node_error_context` adds the node and its inputs.
    """


def ints(values: Ints) -> list[int]:
    """An attribute's or a tensor's values as a flat list."""
    return [int(value) for value in np.ravel(values)]


def scalar(value: Array | float) -> float:
    """An attribute's value, or that of a tensor of one element."""
    return float(np.asarray(value).item())


def ceil_div(dividend: int, divisor: int) -> int:
    """The quotient rounded up, exactly, however large the integers are."""
    return -(-dividend // divisor)


def axis_in(axis: int, rank: int) -> int:
    """The axis counted from the front. Refuses one that is out of range."""
    if not -rank <= axis < rank:
        raise InvalidNodeError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def is_float(dtype: DType) -> bool:
    return "float" in dtype.name


def type_or(dtype: int | None, like: Array) -> DType:
    """The type that an optional `dtype` attribute names, or else that of `like`."""
    return like.dtype if dtype is None else numpy_dtype(dtype)


def widened(x: Array) -> Array:
    """x in float32 if it holds 16-bit floats, or else as it is."""
    return x.astype(np.float32) if x.dtype in HALF_TYPES else x


def per_channel(values: Array, rank: int) -> Array:
    """[C] shaped to broadcast against [N, C, ...]."""
    return values.reshape(-1, *[1] * (rank - 2))


def check_indices(indices: Array, size: int) -> None:
    """Refuses indices that lie outside an axis of this size. Negative ones count from its end."""
    if indices.size and not (-size <= indices.min() and indices.max() < size):
        worst = indices.max() if indices.max() >= size else indices.min()
        raise InvalidNodeError(f"index {worst} is out of range for an axis of size {size}")


def channels_last_order(rank: int) -> list[int]:
    """The permutation from NCHW to NHWC, at any rank."""
    return [0, *range(2, rank), 1]


def channels_first_order(rank: int) -> list[int]:
    """The permutation from NHWC to NCHW, at any rank."""
    return [0, rank - 1, *range(1, rank - 1)]


def in_blocks(function: Callable[[Array], Array], x: Array, out: Array | None = None) -> Array:
    """Applies an element-wise function that keeps the type, in blocks whose temporaries fit in the cache."""
    result = np.empty(x.shape, x.dtype) if out is None else out
    source = x.reshape(-1)
    target = result.reshape(-1)
    for start in range(0, x.size, _BLOCK_SIZE):
        target[start : start + _BLOCK_SIZE] = function(source[start : start + _BLOCK_SIZE])
    return result
