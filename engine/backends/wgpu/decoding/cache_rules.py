"""Follows a KV cache through the nodes that read it, and replaces them with kernels that take its length as data.

The cache and the scores have room for `capacity` keys, and what lies past the keys in use is arbitrary. It cannot
change a result, because these rules allow only three things to touch it:

- CacheScores and CacheValues, which read no key past the last one.
- Element-wise operators on scores, which never mix one key's score with another's.
- Reshapes, transposes and repeats that keep the axis of the keys whole. Each step checks their sizes.

Any other node raises StateMustLeave.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from onnxscope.engine.backends.wgpu.decoding.step_builder import Operand, StepBuilder, part_of
from onnxscope.engine.backends.wgpu.decoding.values import (
    Fixed,
    Growing,
    OnHost,
    Past,
    PerKey,
    Present,
    Stage,
    StateMustLeave,
    StepValue,
    constant_array,
    known_array,
    resized,
)
from onnxscope.engine.gpu.kernels.kv_cache import DECODER_DOMAIN
from onnxscope.engine.graph.values import Array, numpy_dtype
from onnxscope.engine.ops import layout
from onnxscope.engine.ops.common import InvalidNodeError, Sizes, axis_in, ints
from onnxscope.engine.ops.operators import Trait
from onnxscope.engine.ops.program import Call

Operands = Sequence[StepValue | None]


class CacheRules:
    """The rules for standard operators. Each returns None for a use that it does not know."""

    def __init__(self, builder: StepBuilder) -> None:
        self.builder = builder
        self._appended: set[Past] = set()

    def apply(self, call: Call, operands: Operands) -> StepValue:
        """The first result of a call that reads the cache, or something as long as it."""
        rules: dict[str, Callable[[Call, Operands], StepValue | None]] = {
            "Shape": self._shape,
            "Concat": self._concat,
            "Transpose": self._transpose,
            "MatMul": self._matmul,
            "Softmax": self._softmax,
            **dict.fromkeys(("Reshape", "Unsqueeze", "Squeeze", "Expand"), self._reshape),
        }
        result = None
        if call.op == "Identity" or (call.op == "Dropout" and len(call.inputs) <= 2):
            result = operands[0]
        elif call.operator.has(Trait.ELEMENTWISE):
            result = self._elementwise(call, operands)
        elif not call.domain and call.op in rules:
            result = rules[call.op](call, operands)
        if result is None:
            raise unknown_use(call)
        return result

    def last_position(self, parent: Call) -> OnHost:
        """The position of this step's key, as the kernels take it."""
        cast = part_of(parent, "Cast", 1, to=onnx.TensorProto.INT32)
        return self.builder.on_host(cast, [self.builder.past_length])[0]

    def present(self, call: Call, past: Past, cache: Fixed) -> Present:
        """What `past` is once this call has written the step's position into it."""
        if past in self._appended:
            raise unknown_use(call)
        self._appended.add(past)
        one_position = resized(past.shape, past.axis, 1)
        elements = np.arange(math.prod(one_position)).reshape(one_position)
        return Present(cache, resized(past.shape, past.axis, self.builder.keys), past.axis, elements)

    def append(self, call: Call, past: Past, new: Fixed | OnHost) -> Present:
        """Writes the step's keys or values, which are in the order of one position of the cache."""
        row = self.builder.to_device(new).symbol
        is_one_position = row.size == math.prod(resized(past.shape, past.axis, 1))
        if past.axis != len(past.shape) - 2 or not is_one_position or row.dtype != past.cache.symbol.dtype:
            raise unknown_use(call)
        return self.present(call, past, self._kernel(call, "AppendToCache", new, past.cache))

    def scores(self, call: Call, q: Fixed | OnHost, keys: Present, scale: float, softcap: float = 0.0) -> PerKey | None:
        """scale · q·keys, for keys of [..., size, keys]."""
        shape = self.builder.to_device(q).symbol.shape
        if keys.axis != len(keys.shape) - 1 or len(keys.shape) < 2 or shape[-1:] != keys.shape[-2:-1]:
            return None
        if not _pairs_heads_in_order(keys.elements.swapaxes(-1, -2), shape, keys.cache):
            return None
        scores = self._kernel(call, "CacheScores", q, keys.cache, scale=scale * keys.factor, softcap=softcap)
        return PerKey(scores, (*shape[:-1], self.builder.keys))

    def weighted_values(self, call: Call, scores: PerKey, values: Present, zeroed_rows: str) -> Fixed | None:
        """softmax(scores)·values, for values of [..., keys, size]."""
        if values.axis != len(values.shape) - 2 or values.factor != 1:
            return None
        if not _pairs_heads_in_order(values.elements, scores.shape, values.cache):
            return None
        return self._kernel(call, "CacheValues", scores.scores, values.cache, zeroed_rows=zeroed_rows)

    def _kernel(self, call: Call, op: str, x: Fixed | OnHost, cache: Fixed, **attributes: Any) -> Fixed:
        operands = [x, cache, self.last_position(call)]
        return self.builder.on_device(part_of(call, op, 3, DECODER_DOMAIN, **attributes), operands, must_stay=True)[0]

    def _shape(self, call: Call, operands: Operands) -> StepValue | None:
        """The sizes without the past's length, plus that length along the axis of the keys."""
        (x,) = operands
        assert isinstance(x, Growing)
        builder = self.builder
        wanted = slice(call.attributes.get("start", 0), call.attributes.get("end"))
        along_keys = (np.arange(len(x.shape)) == x.axis).astype(np.int64)[wanted]
        others = np.array(resized(x.shape, x.axis, 0 if isinstance(x, Past) else 1), np.int64)[wanted]
        if not along_keys.any():
            return builder.constant(others)
        (lengths,) = builder.on_host(part_of(call, "Mul", 2), [builder.constant(along_keys), builder.past_length])
        return builder.on_host(part_of(call, "Add", 2), [builder.constant(others), lengths])[0]

    def _concat(self, call: Call, operands: Operands) -> StepValue | None:
        match operands:
            case [Past() as past, Fixed() | OnHost() as new]:
                is_along_keys = axis_in(call.attributes["axis"], len(past.shape)) == past.axis
                if is_along_keys and self.builder.to_device(new).symbol.shape == resized(past.shape, past.axis, 1):
                    return self.append(call, past, new)
        return None

    def _transpose(self, call: Call, operands: Operands) -> StepValue | None:
        (x,) = operands
        if not isinstance(x, Present):
            return None
        rank = len(x.shape)
        order = [axis_in(axis, rank) for axis in call.attributes.get("perm", range(rank)[::-1])]
        shape = tuple(x.shape[axis] for axis in order)
        return replace(x, shape=shape, axis=order.index(x.axis), elements=x.elements.transpose(order))

    def _reshape(self, call: Call, operands: Operands) -> StepValue | None:
        x, *rest = operands
        sizes = rest[0] if rest else self.builder.constant(np.array(call.attributes.get("axes", ()), np.int64))
        given = known_array(sizes)
        if not isinstance(x, Present | PerKey) or not isinstance(sizes, Fixed | OnHost) or given is None:
            return None
        shape = _new_shape(call, x.shape, given)
        axis = None if shape is None else _axis_of_keys(call, x, shape)
        if shape is None or axis is None:
            return None
        old_shape = x.shape
        old_axis = x.axis

        def holds(array: Array, keys: int) -> bool:
            return _new_shape(call, resized(old_shape, old_axis, keys), array) == resized(shape, axis, keys)

        self.builder.assume(sizes, (call.op, repr(call.attributes), old_shape, old_axis), holds)
        if isinstance(x, Present):
            one_position = resized(shape, axis, 1)
            is_expand = call.op == "Expand"
            elements = np.broadcast_to(x.elements, one_position) if is_expand else x.elements.reshape(one_position)
            return replace(x, shape=shape, axis=axis, elements=elements)
        if axis != len(shape) - 1 or math.prod(shape) != math.prod(x.shape):
            return None
        padded = self.builder.constant(np.array(resized(shape, axis, self.builder.capacity), np.int64))
        (scores,) = self.builder.on_device(part_of(call, "Reshape", 2), [x.scores, padded])
        return replace(x, scores=scores, shape=shape)

    def _matmul(self, call: Call, operands: Operands) -> StepValue | None:
        match operands:
            case [Fixed() | OnHost() as q, Present() as keys]:
                return self.scores(call, q, keys, 1.0)
            case [PerKey(stage=Stage.WEIGHTS) as weights, Present() as values]:
                return self.weighted_values(call, weights, values, "none")
            case [PerKey(stage=Stage.WEIGHTS_WITHOUT_NAN) as weights, Present() as values]:
                return self.weighted_values(call, weights, values, "all")
        return None

    def _softmax(self, call: Call, operands: Operands) -> StepValue | None:
        (x,) = operands
        axis = call.attributes.get("axis", -1 if call.version >= 13 else 1)
        if isinstance(x, PerKey) and x.stage is Stage.SCORES and axis_in(axis, len(x.shape)) == x.axis:
            return replace(x, stage=Stage.WEIGHTS)
        return None

    def _elementwise(self, call: Call, operands: Operands) -> StepValue | None:
        if any(isinstance(each, Past | Present) for each in operands):
            return _scaled_cache(call, operands)
        if any(isinstance(each, PerKey) and each.stage is not Stage.SCORES for each in operands):
            return _finished_weights(call, operands)
        padded: list[Operand] = []
        for each in operands:
            if isinstance(each, PerKey):
                padded.append(each.scores)
            elif isinstance(each, OnHost) and each.array.shape[-1:] == (self.builder.keys,):
                padded.append(self.builder.to_device(each, is_per_key=True))
            elif isinstance(each, Fixed | OnHost):
                if self.builder.to_device(each).symbol.shape[-1:] not in ((), (1,)):
                    return None
                padded.append(each)
            else:
                padded.append(None)
        (scores,) = self.builder.on_device(call, padded, must_stay=True)
        return PerKey(scores, (*scores.symbol.shape[:-1], self.builder.keys))


def unknown_use(call: Call) -> StateMustLeave:
    return StateMustLeave(f"{call.describe()} uses the cache in a way that needs a plan for each length")


def _scaled_cache(call: Call, operands: Operands) -> Present | None:
    """A cast that changes nothing, or a constant factor, which later goes into the scores' scale."""
    x, *rest = reversed(operands) if call.op == "Mul" and isinstance(operands[1], Present) else operands
    if not isinstance(x, Present):
        return None
    if call.op == "Cast":
        return x if numpy_dtype(call.attributes["to"]) == x.cache.symbol.dtype else None
    number = constant_array(rest[0]) if call.op in ("Mul", "Div") else None
    if number is None or number.size != 1 or number.ndim > len(x.shape) or not number.item():
        return None
    return replace(x, factor=x.factor * number.item() if call.op == "Mul" else x.factor / number.item())


def _finished_weights(call: Call, operands: Operands) -> PerKey | None:
    """A cast between floats, or Where(IsNaN(weights), 0, weights)."""
    match call.op, operands:
        case "Cast", [PerKey() as x]:
            target = numpy_dtype(call.attributes["to"])
            return x if target.kind == ("b" if x.stage is Stage.NAN_FLAGS else "f") else None
        case "IsNaN", [PerKey(stage=Stage.WEIGHTS) as weights]:
            return replace(weights, stage=Stage.NAN_FLAGS)
        case "Where", [PerKey(stage=Stage.NAN_FLAGS) as flags, fill, PerKey(stage=Stage.WEIGHTS) as weights]:
            zero = constant_array(fill)
            is_zero = zero is not None and zero.size == 1 and zero.ndim <= len(weights.shape) and not zero.item()
            if is_zero and flags.scores is weights.scores:
                return replace(weights, stage=Stage.WEIGHTS_WITHOUT_NAN)
    return None


def _new_shape(call: Call, shape: Sizes, sizes: Array) -> Sizes | None:
    """The result's shape, or None if the sizes do not suit the input."""
    try:
        if call.op == "Reshape":
            return layout.reshaped(shape, sizes, call.attributes.get("allowzero", 0))
        if call.op == "Expand":
            return np.broadcast_shapes(shape, tuple(ints(sizes)))
        return layout.unsqueezed(shape, sizes) if call.op == "Unsqueeze" else layout.squeezed(shape, sizes)
    except (InvalidNodeError, ValueError):
        return None


def _axis_of_keys(call: Call, x: Growing, shape: Sizes) -> int | None:
    """Where the axis of the keys lies in the new shape, if it stays whole. There are at least two keys."""
    if call.op == "Expand":
        return x.axis + len(shape) - len(x.shape)
    before = math.prod(x.shape[: x.axis])
    axes = (axis for axis, size in enumerate(shape) if size == x.shape[x.axis] and math.prod(shape[:axis]) == before)
    return next(axes, None)


def _pairs_heads_in_order(elements: Array, rows: Sizes, cache: Fixed) -> bool:
    """Whether the rows meet the cache's heads in equal, consecutive groups, as the kernels assume.

    `elements` is [..., 1, size], and `rows` is the shape of the matmul's first operand.
    """
    size = cache.symbol.shape[-1]
    heads = math.prod(cache.symbol.shape[:-2])
    count = math.prod(rows[:-1])
    if elements.shape[-1] != size or not count or count % heads:
        return False
    try:
        met = np.broadcast_to(elements, (*rows[:-1], size))
    except ValueError:
        return False
    expected = np.arange(heads * size).reshape(heads, size).repeat(count // heads, axis=0)
    return np.array_equal(met.reshape(count, size), expected)
