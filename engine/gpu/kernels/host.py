"""Operators that need no dispatch: views, shape arithmetic and the bookkeeping of sequences."""

from typing import Any

import numpy as np

from onnxscope.engine.gpu.builder import WHY_RANDOM_ON_CPU, Builder, NotOnGpu, Symbol, kernel
from onnxscope.engine.gpu.tensors import Tensor
from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops import layout, sequences
from onnxscope.engine.ops.interpreter import Interpreter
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


@kernel("ConstantOfShape", also=frozenset({"value"}))
def constant_of_shape(k: Builder, shape: Tensor, **attributes: Any) -> Any:
    """Reads the shape's value, which makes the result a constant of the plan."""
    return k.apply("ConstantOfShape", k.value(shape), **attributes)


@kernel("Range", also=frozenset({"stash_type"}))
def range_of(k: Builder, start: Tensor, limit: Tensor, delta: Tensor, **attributes: Any) -> Any:
    """A range with a fixed start is a constant of the plan. One whose start moves shares a plan for each length."""
    if start.constant is not None:
        return k.apply("Range", start, k.value(limit), k.value(delta), **attributes)
    call = k.call

    def compute(*operands: Array) -> Array:
        (result,) = Interpreter().evaluate(call, dict(zip(call.inputs, operands, strict=True)))
        return np.asarray(result)

    return k.on_host(compute, start, limit, delta)


@kernel("SequenceConstruct")
def sequence_construct(k: Builder, *items: Tensor) -> list[Tensor]:
    return list(items)


@kernel("SequenceLength")
def sequence_length(k: Builder, items: list[Tensor]) -> Tensor:
    return Tensor.of(sequences.sequence_length(items))


@kernel("SequenceAt")
def sequence_at(k: Builder, items: list[Tensor], position: Tensor) -> Tensor:
    """The host picks the item at a position that may change, so that items of one shape share a plan."""
    if position.constant is not None:
        return sequences.sequence_at(items, position.constant)
    return k.on_host(lambda at, *arrays: sequences.sequence_at(list(arrays), at), position, *items)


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
