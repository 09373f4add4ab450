"""Operators that need no dispatch: views, shape arithmetic and the bookkeeping of sequences."""

from typing import Any

import numpy as np

from onnxscope.engine.gpu.builder import WHY_RANDOM_ON_CPU, Builder, NotOnGpu, Symbol, kernel
from onnxscope.engine.gpu.tensors import Tensor
from onnxscope.engine.ops import layout, sequences
from onnxscope.engine.records.profile import FallbackCause


@kernel("Identity")
def identity(k: Builder, x: Symbol) -> Symbol:
    return x


@kernel("Dropout")
def dropout(
    k: Builder, x: Tensor, ratio: Tensor | float | None = None, training: Tensor | None = None, *, seed: int = 0
) -> tuple[Tensor, ...]:
    if training is not None and k.value(training).item():
        raise NotOnGpu(FallbackCause.RANDOM, WHY_RANDOM_ON_CPU)
    mask_type = np.dtype(bool) if k.call.version >= 10 else x.dtype
    return x, Tensor.of(np.broadcast_to(np.ones((), mask_type), x.shape))


@kernel("Reshape", since=5)
def reshape(k: Builder, x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    return x.view(*layout.reshaped(x.shape, k.ints(shape), allowzero))


@kernel("Flatten")
def flatten(k: Builder, x: Tensor, *, axis: int = 1) -> Tensor:
    return x.view(*layout.flattened(x.shape, axis))


@kernel("Squeeze")
def squeeze(k: Builder, x: Tensor, axes: Tensor | list[int] | None = None) -> Tensor:
    return x.view(*layout.squeezed(x.shape, k.ints(axes)))


@kernel("Unsqueeze")
def unsqueeze(k: Builder, x: Tensor, axes: Tensor | list[int]) -> Tensor:
    return x.view(*layout.unsqueezed(x.shape, k.ints(axes)))


@kernel("Shape")
def shape_of(k: Builder, x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return Tensor.of(np.array(x.shape[start:end], np.int64))


@kernel("Size")
def size_of(k: Builder, x: Tensor) -> Tensor:
    return Tensor.of(np.array(x.size, np.int64))


@kernel("EyeLike", also=frozenset({"dtype", "k"}))
def eye_like(builder: Builder, x: Tensor, **attributes: int) -> Any:
    return builder.apply("EyeLike", np.broadcast_to(np.zeros((), x.dtype), x.shape), **attributes)


@kernel("Range", "ConstantOfShape", also=frozenset({"value", "stash_type"}))
def from_shape_parameters(k: Builder, *operands: Tensor, **attributes: Any) -> Any:
    """Reads the operands' values, which makes the result a constant of the plan."""
    return k.apply(k.call.op, *map(k.value, operands), **attributes)


@kernel("SequenceConstruct")
def sequence_construct(k: Builder, *items: Tensor) -> list[Tensor]:
    return list(items)


@kernel("SequenceLength")
def sequence_length(k: Builder, items: list[Tensor]) -> Tensor:
    return Tensor.of(sequences.sequence_length(items))


@kernel("SequenceAt")
def sequence_at(k: Builder, items: list[Tensor], position: Tensor) -> Tensor:
    return sequences.sequence_at(items, k.value(position))


@kernel("SequenceInsert")
def sequence_insert(k: Builder, items: list[Tensor], item: Tensor, position: Tensor | None = None) -> list[Tensor]:
    return sequences.sequence_insert(items, item, k.value(position))


@kernel("SequenceErase")
def sequence_erase(k: Builder, items: list[Tensor], position: Tensor | None = None) -> list[Tensor]:
    return sequences.sequence_erase(items, k.value(position))


@kernel("Optional")
def optional(k: Builder, value: Symbol = None, *, type: Any = None) -> Symbol:
    return value


@kernel("OptionalHasElement")
def optional_has_element(k: Builder, value: Symbol = None) -> Tensor:
    return Tensor.of(sequences.optional_has_element(value))


@kernel("OptionalGetElement")
def optional_get_element(k: Builder, value: Symbol) -> Symbol:
    return sequences.optional_get_element(value)
