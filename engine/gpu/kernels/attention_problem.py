"""Describes an attention by its operands' strides and its masks, so that each variant of the kernel can run it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from onnxscope.engine.gpu.builder import Parameter
from onnxscope.engine.gpu.tensors import Tensor, broadcast_strides, merge_axes, strides_of
from onnxscope.engine.ops.common import InvalidNodeError, Sizes

# Further than any key, and still far from overflowing a 32-bit position.
_UNLIMITED = 2**29


@dataclass(frozen=True)
class Matrices:
    """A batch of matrices: a tensor seen through a transposition, without moving its elements."""

    tensor: Tensor
    shape: Sizes
    strides: list[int]

    @staticmethod
    def of(tensor: Tensor, order: Sequence[int] | None = None) -> "Matrices":
        if order is None:
            order = range(tensor.ndim)
        if sorted(order) != list(range(tensor.ndim)):
            raise InvalidNodeError(f"{order} is not a permutation of its axes")
        strides = broadcast_strides(tensor.shape, tensor.shape)
        return Matrices(tensor, tuple(tensor.shape[axis] for axis in order), [strides[axis] for axis in order])

    def batch_strides(self, rank: int) -> list[int]:
        """The strides of the batch axes, broadcast to a batch of this rank."""
        return [0] * (rank + 2 - len(self.shape)) + self.strides[:-2]

    def transposed(self) -> "Matrices":
        *batch, rows, columns = self.shape
        *batch_strides, row_stride, column_stride = self.strides
        return Matrices(self.tensor, (*batch, columns, rows), [*batch_strides, column_stride, row_stride])

    def broadcast(self, shape: Sizes) -> "Matrices":
        """The same matrices, with axes of size 1 repeated to this shape."""
        return Matrices(self.tensor, shape, [0] * (len(shape) - len(self.shape)) + self.strides)


def transposed_result(shape: Sizes, order: Sequence[int]) -> tuple[Sizes, list[int]]:
    """The shape that a result is stored in when `order` transposes it, and the stride of each of its own axes there."""
    if sorted(order) != list(range(len(shape))):
        raise InvalidNodeError(f"{order} is not a permutation of its axes")
    stored = tuple(shape[axis] for axis in order)
    return stored, [strides_of(stored)[order.index(axis)] for axis in range(len(order))]


@dataclass(frozen=True)
class Masking:
    """What happens to the scores before their softmax: first the soft cap, then the mask, and then the window."""

    softcap: float = 0.0
    mask: Matrices | None = None  # broadcasts against [*batch, queries, keys]
    mode: str = "add"  # or the mask holds booleans, which say which scores to "keep" or to "drop"
    fill: float = 0.0  # replaces a score that booleans hide
    key_limit: int = _UNLIMITED  # keys from here on are hidden
    lengths: Matrices | None = None  # how many keys of each sequence are valid, as [*batch, 1, 1]
    uncounted_keys: int = 0  # add to each of those counts
    lengths_move_queries: bool = True  # whether a sequence's count also adds to its queries' positions
    first_position: int = 0  # of the first query, among the keys
    # How many keys a query sees before and after its own position. Negative is unlimited; causal is 0 after.
    before: int = -1
    after: int = -1
    # The rows of weights that become zeros instead of NaN: "none", those that are "empty" of visible keys, or "all".
    zeroed_rows: str = "none"
    sinks: Matrices | None = None  # a further score in each softmax, which has no value, as [*batch, 1, 1]


@dataclass(frozen=True)
class Attention:
    """softmax(scale · Q·K, masked) · V, whose result is stored transposed by `order`."""

    q: Matrices  # [*batch, queries, depth]
    k: Matrices  # [*batch, depth, keys]
    v: Matrices  # [*batch, keys, width]
    order: Sequence[int]
    scale: float
    masking: Masking

    def __post_init__(self) -> None:
        if self.depth != self.k.shape[-2]:
            raise InvalidNodeError(f"the inner sizes {self.depth} and {self.k.shape[-2]} differ")
        if self.keys != self.v.shape[-2]:
            raise InvalidNodeError(f"the inner sizes {self.keys} and {self.v.shape[-2]} differ")

    @cached_property
    def score_shape(self) -> Sizes:
        """[*batch, queries, keys]."""
        shapes = [(*self.q.shape[:-1], 1), (*self.k.shape[:-2], 1, self.k.shape[-1]), (*self.v.shape[:-2], 1, 1)]
        if self.masking.lengths is not None:
            shapes.append(self.masking.lengths.shape)
        if (mask := self.masking.mask) is not None:
            ends_early = mask.shape[-1] == self.masking.key_limit < self.k.shape[-1]
            shapes.append((*mask.shape[:-1], 1) if ends_early else mask.shape)
        return np.broadcast_shapes(*shapes)

    @property
    def batch(self) -> Sizes:
        return self.score_shape[:-2]

    @property
    def queries(self) -> int:
        return self.score_shape[-2]

    @property
    def keys(self) -> int:
        return self.score_shape[-1]

    @property
    def depth(self) -> int:
        return self.q.shape[-1]

    @property
    def width(self) -> int:
        return self.v.shape[-1]

    @property
    def flops(self) -> int:
        """Those of both matmuls in full, though a kernel may skip hidden keys."""
        return 2 * math.prod(self.score_shape) * (self.depth + self.width)

    def mask_inputs(self) -> dict[str, Tensor]:
        """The tensors that `attention_mask.wgsl` reads."""
        return {name: each.tensor for name, each in self._mask_operands().items()}

    def shader_arguments(self, **batch_strides: list[int]) -> tuple[dict[str, Parameter], dict[str, Any]]:
        """The parameters and the settings of `attention_mask.wgsl`.

        They give the template `batch_offset_NAME(batch)` for each operand whose strides are passed.
        """
        masking = self.masking
        batch_strides |= {name: each.batch_strides(len(self.batch)) for name, each in self._mask_operands().items()}
        sizes, strides = merge_axes(self.batch, list(batch_strides.values()))
        parameters: dict[str, Parameter] = {
            "size": sizes,
            **{f"{name}_batch": each for name, each in zip(batch_strides, strides, strict=True)},
            "queries": self.queries,
            "key_limit": min(masking.key_limit, self.keys),
            "first_position": masking.first_position,
            "uncounted_keys": masking.uncounted_keys,
            "lengths_move_queries": int(masking.lengths_move_queries),
            "before": _UNLIMITED if masking.before < 0 else min(masking.before, _UNLIMITED),
            "after": _UNLIMITED if masking.after < 0 else min(masking.after, _UNLIMITED),
            "fill": float(masking.fill),
            "softcap": float(masking.softcap),
            "mask_stride": masking.mask.strides[-2:] if masking.mask else (),
        }
        settings = {
            "batched": tuple(batch_strides),
            "rank": len(sizes),
            "capped": bool(masking.softcap),
            "mode": masking.mode,
            "zeroed_rows": masking.zeroed_rows,
        }
        return parameters, settings

    def _mask_operands(self) -> dict[str, Matrices]:
        given = {"mask": self.masking.mask, "lengths": self.masking.lengths, "sinks": self.masking.sinks}
        return {name: each for name, each in given.items() if each is not None}
