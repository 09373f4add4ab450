"""Tensors as kernels see them while a run is planned, and how their elements are stored on the device.

A tensor has the same bytes on the device as on the host. WGSL has no bool, 8-bit or 16-bit integer in its buffers, so
several such elements share a 32-bit word, and `frame.wgsl` packs and unpacks them.
"""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np

from onnxscope.engine.graph.values import Array, DType
from onnxscope.engine.ops.common import InvalidNodeError, Sizes

FLOAT32 = np.dtype(np.float32)
INT32 = np.dtype(np.int32)
INT64 = np.dtype(np.int64)
BOOL = np.dtype(np.bool_)


@dataclass(frozen=True)
class Packing:
    """A rearrangement of a weight, made only if the device does not hold it yet."""

    key: Hashable
    apply: Callable[[Array], Array]


@dataclass(eq=False)
class Storage:
    """The elements of one tensor, shared by all its views."""

    dtype: DType
    size: int
    label: str = ""
    constant: Array | None = None
    packing: Packing | None = None
    capture: Hashable | None = None  # names a tensor that a subgraph takes from outside
    state: str | None = None  # names a tensor that stays on the device from one run to the next

    @property
    def is_plan_memory(self) -> bool:
        """Whether each plan finds room for it. Weights, captures and states have buffers that plans share."""
        return self.constant is None and self.capture is None and self.state is None

    @property
    def nbytes(self) -> int:
        """The size on the device: whole 16-byte vectors, and never empty."""
        return max(round_up(self.size * self.dtype.itemsize, 16), 16)

    @property
    def weight_key(self) -> Hashable:
        """A key that is equal for storages that show the same memory in the same way, while that memory lives."""
        assert self.constant is not None
        layout = self.constant.ctypes.data, self.constant.shape, self.constant.strides, self.constant.dtype
        return layout, self.packing.key if self.packing else None

    def weight_content(self) -> Array:
        """The constant as it is uploaded."""
        assert self.constant is not None
        return np.ascontiguousarray(self.packing.apply(self.constant) if self.packing else self.constant)


@dataclass(frozen=True, eq=False)
class Tensor:
    """A shape over a storage, which is always dense and in row-major order."""

    shape: Sizes
    storage: Storage

    @staticmethod
    def new(shape: Sizes, dtype: DType, label: str = "") -> "Tensor":
        """A tensor whose content only a run can supply."""
        return Tensor(tuple(shape), Storage(dtype, math.prod(shape), label))

    @staticmethod
    def of(array: Array, label: str = "") -> "Tensor":
        """A constant tensor."""
        return Tensor(array.shape, Storage(array.dtype, array.size, label, constant=array))

    @property
    def dtype(self) -> DType:
        return self.storage.dtype

    @property
    def size(self) -> int:
        return self.storage.size

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def constant(self) -> Array | None:
        """The content, if it is known while planning and has not been packed."""
        stored = self.storage.constant
        return None if stored is None or self.storage.packing else stored.reshape(self.shape)

    def view(self, *shape: int) -> "Tensor":
        if math.prod(shape) != self.size:
            raise InvalidNodeError(f"{self.size:,} elements cannot take the shape {list(shape)}")
        return Tensor(shape, self.storage)

    def packed(self, shape: Sizes, key: Hashable, pack: Callable[[Array], Array]) -> "Tensor":
        """This constant as `pack` rearranges it. `key` must tell all rearrangements of one weight apart."""
        packing = Packing((key, shape), pack)
        return Tensor(shape, Storage(self.dtype, math.prod(shape), self.storage.label, self.constant, packing))


def shares_words(dtype: DType) -> bool:
    """Whether several elements of this type are packed into each 32-bit word."""
    return dtype.itemsize < 4 and dtype.kind != "f"


def ceil_div(size: int, step: int) -> int:
    return -(-size // step)


def round_up(size: int, step: int) -> int:
    return ceil_div(size, step) * step


def strides_of(shape: Sizes) -> list[int]:
    """The strides of a dense row-major tensor, in elements."""
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def around(shape: Sizes, first: int, last: int) -> tuple[int, int, int]:
    """The sizes before, of and after the axes from `first` to `last` inclusive."""
    return math.prod(shape[:first]), math.prod(shape[first : last + 1]), math.prod(shape[last + 1 :])


def broadcast_strides(shape: Sizes, target: Sizes) -> list[int]:
    """The strides that read a dense tensor as if it had the shape `target`."""
    if np.broadcast_shapes(shape, target) != target:
        raise InvalidNodeError(f"{list(shape)} does not broadcast to {list(target)}")
    strides = [0 if size == 1 else stride for size, stride in zip(shape, strides_of(shape), strict=True)]
    return [0] * (len(target) - len(shape)) + strides


def merge_axes(shape: Sizes, strides: list[list[int]]) -> tuple[list[int], list[list[int]]]:
    """Joins neighbouring axes that every operand walks evenly: fewer divisions, and fewer distinct shaders."""
    sizes: list[int] = []
    merged: list[list[int]] = [[] for _ in strides]
    for axis, size in enumerate(shape):
        if size == 1:
            continue
        if sizes and all(done[-1] == each[axis] * size for done, each in zip(merged, strides, strict=True)):
            sizes[-1] *= size
            for done in merged:
                done.pop()
        else:
            sizes.append(size)
        for done, each in zip(merged, strides, strict=True):
            done.append(each[axis])
    return sizes, merged
