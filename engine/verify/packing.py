"""Finds the parts of a packed output that are too small for a figure over the whole output to see.

A detector concatenates boxes in pixels and scores below 1, so its scores can be ruined at a cosine of 1.00000. The
graph says where the parts lie, and the values say which are small. Values alone would also split an embedding that has
outlier channels.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from onnxscope.engine.graph.shapes import Facts, infer_shapes
from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.common import is_float
from onnxscope.engine.ops.operators import Trait
from onnxscope.engine.ops.program import Call, Program, Value
from onnxscope.engine.records.operators import Kind

_CACHE_NAME = re.compile(r"presents?([._\d].*)?|(new_|out_|output_)?(past.*(key|val)|(kv?|v|key|value)_cache).*")
# A part is small if its root mean square is at most this share of another part's.
_SMALL_SHARE = 0.1
# An axis with more parts than this is a stack of like things, such as the steps of an unrolled loop.
_MAX_PARTS = 16
# Scores that all lie below this detect nothing, and their digits are mostly rounding noise.
_NEAR_ZERO = 1e-3
# A part's error is relative to at least this, since a tiny score is much less precise than a large one.
_MIN_SCALE = 0.1


def is_cache(name: str, array: Array) -> bool:
    """Whether an output belongs to a decoder's KV cache."""
    # Scores such as present_probability have fewer axes than any cache.
    return array.ndim >= 3 and _CACHE_NAME.fullmatch(name.lower()) is not None


@dataclass(frozen=True)
class OutputPart:
    """A range along one axis of an output, on one sample."""

    name: str  # in words, as in "output0, rows 4 to 21 of axis 1"
    shape: tuple[int, ...]  # the output's, or the one that it had before it was flattened
    index: tuple[slice, ...]
    is_small: bool
    unit: float  # 1, or the output's largest magnitude if that is less

    def of(self, output: Array) -> Array:
        return output.reshape(self.shape)[self.index]

    @property
    def min_scale(self) -> float:
        """The least magnitude that its error is relative to."""
        return _MIN_SCALE * self.unit

    def is_near_zero(self, got: Array, want: Array) -> bool:
        """Whether it holds nothing but noise in both of these outputs."""
        return all(_peak(self.of(each)) < _NEAR_ZERO * self.unit for each in (got, want))


class Packing:
    """Where a model's outputs are concatenated. Shapes are inferred only if one of them is."""

    def __init__(self, program: Program, arguments: Sequence[Value]) -> None:
        self._program = program
        named = zip(program.inputs, arguments, strict=False)
        self._input_shapes = {name: value.shape for name, value in named if isinstance(value, np.ndarray)}
        self._producers = {name: call for call in program.calls for name in call.outputs}

    def parts(self, name: str, reference: Array) -> list[OutputPart]:
        """The parts of the reference's output, large and small. An output that is no concatenation has none."""
        if not is_float(reference.dtype) or not reference.size or is_cache(name, reference):
            return []
        if parts := list(self._split(name, reference, name)):
            return parts
        shape = self._shape_before_reshaping(name, reference.size)
        return list(self._split(name, reference.reshape(shape), f"{name} as {list(shape)}")) if shape else []

    def small_parts(self, name: str, reference: Array) -> list[OutputPart]:
        return [part for part in self.parts(name, reference) if part.is_small]

    def packing_nodes(self, outputs: Mapping[str, Array]) -> set[str]:
        """The names of the last Concats before those outputs that have small parts."""
        packed = [name for name, array in outputs.items() if self.small_parts(name, array)]
        return {call.name for name in packed for call in self._last_concats(name)}

    def _split(self, name: str, reference: Array, title: str) -> Iterator[OutputPart]:
        for axis, length in enumerate(reference.shape):
            ranges = list(pairwise(self._boundaries(name, length)))
            if not 1 < len(ranges) <= _MAX_PARTS:
                continue
            indices = [(*[slice(None)] * axis, slice(start, stop)) for start, stop in ranges]
            sizes = [_root_mean_square(reference[index]) for index in indices]
            unit = min(_peak(reference), 1.0)
            for (start, stop), index, size in zip(ranges, indices, sizes, strict=True):
                is_small = unit > 0 and size <= _SMALL_SHARE * max(sizes)
                place = _describe_range(start, stop, axis, reference.ndim)
                yield OutputPart(f"{title}, {place}", reference.shape, index, is_small, unit)

    def _boundaries(self, output: str, length: int) -> list[int]:
        """Where the parts of an axis begin and end. An axis is known by its length, which a Transpose keeps."""
        boundaries = {0, length}
        pending = [(output, 0, length)]
        seen = set(pending)
        while pending and len(boundaries) <= _MAX_PARTS + 1:
            name, offset, size = pending.pop()
            for concat in self._last_concats(name):
                sizes = self._operand_sizes(concat)
                if sum(sizes) == size:
                    starts = list(accumulate(sizes[:-1], initial=offset))
                    boundaries.update(starts)
                    operands = set(zip(concat.inputs, starts, sizes, strict=True))
                else:
                    # It joins along another axis, so each operand has all of this one.
                    operands = {(each, offset, size) for each in concat.inputs}
                pending += sorted(operands - seen)
                seen |= operands
        return sorted(boundaries)

    def _last_concats(self, name: str) -> Iterator[Call]:
        """The Concats from which a tensor comes through nodes that do not mix its elements."""
        pending = [name]
        seen = {name}
        while pending:
            call = self._producers.get(pending.pop())
            if call is not None and call.op == "Concat":
                yield call
            elif call is not None:
                sources = set(self._sources(call)) - seen
                pending += sorted(sources)
                seen |= sources

    def _sources(self, call: Call) -> Sequence[str]:
        """The inputs whose elements a node only moves, or changes one by one."""
        operator = call.operator
        if call.op.startswith("Scatter"):
            return call.inputs[::2]  # the data and the updates
        if operator.has(Trait.ELEMENTWISE):
            computed = [name for name in call.inputs if name and name not in self._program.constants]
            return computed if len(computed) == 1 else ()
        only_moves = operator.has(Trait.DATA_MOVEMENT) and operator.kind is not Kind.SHAPE and not call.bodies
        return call.inputs[:1] if only_moves or call.op in ("QuantizeLinear", "DequantizeLinear") else ()

    def _operand_sizes(self, concat: Call) -> list[int]:
        """The operands' lengths along the Concat's axis, or none if one of them is unknown."""
        axis = concat.attributes.get("axis", 1)
        sizes = []
        for shape in map(self._shape, concat.inputs):
            size = shape[axis] if -len(shape) <= axis < len(shape) else None
            if not isinstance(size, int):
                return []
            sizes.append(size)
        return sizes

    def _shape_before_reshaping(self, output: str, size: int) -> tuple[int, ...]:
        """The shape that a concatenated output had before its last reshapes, or () if there is none to be known."""
        name = output
        while (call := self._producers.get(name)) and call.operator.has(Trait.VIEW):
            name = call.inputs[0]
        if name == output or not any(self._last_concats(name)):
            return ()
        shape = tuple(dim for dim in self._shape(name) if isinstance(dim, int))
        return shape if math.prod(shape) == size else ()

    def _shape(self, name: str) -> Sequence[object]:
        if name in self._program.constants:
            return self._program.constants[name].shape
        fact = self._facts.get(name)
        return (fact.likely_shape or ()) if fact else ()

    @cached_property
    def _facts(self) -> Facts:
        model = self._program.model
        return {} if model is None else infer_shapes(model, None, self._input_shapes)


def _describe_range(start: int, stop: int, axis: int, rank: int) -> str:
    noun = "column" if axis == rank - 1 else "row"
    if stop - start == 1:
        return f"{noun} {start} of axis {axis}"
    return f"{noun}s {start} to {stop - 1} of axis {axis}"


def _finite(array: Array) -> Array:
    wide = array.astype(np.float64)
    return np.asarray(wide[np.isfinite(wide)])


def _peak(array: Array) -> float:
    return float(np.abs(_finite(array)).max(initial=0))


def _root_mean_square(array: Array) -> float:
    return float(np.linalg.norm(_finite(array))) / math.sqrt(array.size)
