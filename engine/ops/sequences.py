"""Sequences (Python lists) and optionals (a value or None)."""

from functools import partial
from typing import Any, TypeVar

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.common import InvalidNodeError
from onnxscope.engine.ops.disputes import Authority, KnownNode, declare_dispute
from onnxscope.engine.ops.layout import split_at, split_sizes
from onnxscope.engine.ops.operators import Trait, no_flops
from onnxscope.engine.ops.program import Value
from onnxscope.engine.ops.registry import op
from onnxscope.engine.records.operators import Kind

_Item = TypeVar("_Item")
_sequence_op = partial(op, kind=Kind.SEQUENCE, cost=no_flops, traits=Trait.DATA_MOVEMENT)


def _position(position: Array, lowest: int, highest: int) -> int:
    index = int(position.item())
    if not lowest <= index <= highest:
        raise InvalidNodeError(f"position {index} is outside the sequence")
    return index


@_sequence_op("SequenceEmpty")
def sequence_empty(*, dtype: int = 1) -> list[Array]:
    return []


@_sequence_op("SequenceConstruct")
def sequence_construct(*items: _Item) -> list[_Item]:
    return list(items)


@_sequence_op("SequenceLength")
def sequence_length(items: list[_Item]) -> Array:
    return np.array(len(items), np.int64)


@_sequence_op("SequenceAt")
def sequence_at(items: list[_Item], position: Array) -> _Item:
    return items[_position(position, -len(items), len(items) - 1)]


@_sequence_op("SequenceInsert")
def sequence_insert(items: list[_Item], item: _Item, position: Array | None = None) -> list[_Item]:
    index = len(items) if position is None else _position(position, -len(items), len(items))
    return [*items[:index], item, *items[index:]]


@_sequence_op("SequenceErase")
def sequence_erase(items: list[_Item], position: Array | None = None) -> list[_Item]:
    rest = list(items)
    index = -1 if position is None else _position(position, -len(items), len(items) - 1)
    del rest[index]
    return rest


@_sequence_op("Optional")
def optional(value: Value = None, *, type: Any = None) -> Value:
    return value


@_sequence_op("OptionalHasElement")
def optional_has_element(value: Value = None) -> Array:
    return np.array(value is not None)


@_sequence_op("OptionalGetElement")
def optional_get_element(value: Value) -> Value:
    if value is None:
        raise InvalidNodeError("the optional is empty")
    return value


@_sequence_op("ConcatFromSequence")
def concat_from_sequence(items: list[Array], *, axis: int, new_axis: int = 0) -> Array:
    return np.stack(items, axis) if new_axis else np.concatenate(items, axis)


def sequence_sizes(total: int, split: Array | None) -> list[int]:
    """The sizes of SplitToSequence's parts. `split` lists them, or is the size of each."""
    if split is not None and split.ndim:
        return split_sizes(total, split, 1)
    each = 1 if split is None else int(split)
    return [min(each, total - start) for start in range(0, total, each)]


def drops_split_axis(sizes: list[int], split: Array | None, keepdims: int) -> bool:
    """Whether SplitToSequence's parts lose the axis that they were split along."""
    # torch.unbind is exported with a split of 1, beside which the standard would ignore keepdims.
    is_listed = split is not None and split.ndim > 0
    return not keepdims and not is_listed and all(size == 1 for size in sizes)


@_sequence_op("SplitToSequence", traits=Trait.DATA_MOVEMENT | Trait.WORKS_ALONG_AXIS)
def split_to_sequence(x: Array, split: Array | None = None, *, axis: int = 0, keepdims: int = 1) -> list[Array]:
    sizes = sequence_sizes(x.shape[axis], split)
    parts = split_at(x, sizes, axis)
    return [part.squeeze(axis) for part in parts] if drops_split_axis(sizes, split, keepdims) else parts


def _is_unbind(node: KnownNode) -> bool:
    # A split that is not a constant keeps a node from being rewritten anyway.
    has_scalar_split = any(split is not None and split.ndim == 0 for split in node.constants[1:])
    return has_scalar_split and not node.attributes.get("keepdims", 1)


declare_dispute(
    "SplitToSequence",
    case="a scalar split with keepdims=0, as torch.unbind is exported",
    standard="ignores keepdims",
    onnx_runtime="drops the axis from parts of size 1",
    follows=Authority.ONNX_RUNTIME,
    applies=_is_unbind,
)
