"""Knows where the batch lies in each tensor, and adds the nodes that move it elsewhere."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.values import Array, name_of, stored_tensor
from onnxscope.engine.ops.common import Sizes
from onnxscope.engine.passes.editor import Editor, Patch
from onnxscope.engine.passes.edits.batch.position import EXTRA, Position, elements_before
from onnxscope.engine.passes.edits.batch.sample_run import SampleRun

# A size that is always the same, or a vector of one element that the model computes.
Size = int | ir.Value


def integers(values: Sequence[int]) -> Array:
    return np.array(values, np.int64)


class Tracker:
    """The state of the walk through the graph.

    A tensor with a position holds all samples. Any other keeps the value that it has at a batch of 1, so the sizes
    that the model computes stay those of one sample, and each node that uses them is given the batch afresh.
    """

    def __init__(self, editor: Editor, sample_run: SampleRun, source: ir.Value, source_axis: int) -> None:
        """The batch size is read from this axis of the input `source`."""
        self.editor = editor
        self.sample_run = sample_run
        self.positions: dict[str, Position] = {}
        self._source = source
        self._source_axis = source_axis
        self._made: dict[Hashable, ir.Value] = {}
        self._anchor: ir.Node | None = None
        self._patch: Patch | None = None

    def visit(self, node: ir.Node) -> None:
        """New nodes go in front of this one from now on."""
        self._anchor = node
        self._patch = None

    @property
    def patch(self) -> Patch:
        if self._patch is None:
            assert self._anchor is not None
            self._patch = self.editor.patch(self._anchor)
        return self._patch

    def add(self, op: str, *inputs: ir.Value | Array | None, **attributes: Any) -> ir.Value:
        return self.patch.add(op, *inputs, **attributes)

    def position(self, value: ir.Value | None) -> Position | None:
        return self.positions.get(name_of(value))

    def shape(self, value: ir.Value | None) -> Sizes:
        """The shape at a batch of 1, in the traced run."""
        if value is not None and (tensor := stored_tensor(value)) is not None:
            return tuple(tensor.shape.numpy())
        return self.sample_run.shapes.get(name_of(value), ())

    # Sizes

    def batch_size(self) -> ir.Value:
        return self._size_in_run(self._source, self._source_axis)

    def size(self, value: ir.Value, axis: int) -> Size:
        """One sample's size along an axis."""
        traced = self.shape(value)[axis]
        position = self.position(value)
        if stored_tensor(value) is not None or self.sample_run.is_fixed(name_of(value), axis):
            return traced
        if position == EXTRA:
            return self._size_in_run(value, axis + 1)
        if position is None or position.axis != axis:
            return self._size_in_run(value, axis)
        if traced == 1:
            return 1
        return self._once(("size", value), lambda: self.add("Div", self._size_in_run(value, axis), self.batch_size()))

    def sizes(self, value: ir.Value) -> list[Size]:
        return [self.size(value, axis) for axis in range(len(self.shape(value)))]

    def vector(self, sizes: Sequence[Size]) -> ir.Value | Array:
        """The sizes as one tensor, which is a constant if they all are."""
        numbers = [size for size in sizes if isinstance(size, int)]
        if len(numbers) == len(sizes):
            return integers(numbers)
        parts = [integers([size]) if isinstance(size, int) else size for size in sizes]
        if len(parts) == 1:
            return parts[0]
        return self._once(("vector", *sizes), lambda: self.add("Concat", *parts, axis=0))

    def multiplier(self, rank: int, axis: int) -> ir.Value | Array:
        """[1, …, B, …, 1], with the batch size at the axis."""
        return self.vector([self.batch_size() if each == axis else 1 for each in range(rank)])

    def reshaped(self, x: ir.Value, sizes: Sequence[Size], axis: int) -> ir.Value:
        """x in a shape of these sizes, of which the one at the axis is multiplied by the batch size."""
        target = list(sizes)
        own = target.pop(axis)
        if all(isinstance(size, int) and size > 0 for size in target):
            target.insert(axis, -1)
        elif own == 1:
            target.insert(axis, self.batch_size())
        else:
            target.insert(axis, self.add("Mul", self.batch_size(), self.vector([own])))
        return self.add("Reshape", x, self.vector(target))

    # Moving the batch

    def moved(self, value: ir.Value, target: Position) -> ir.Value:
        """The value with its batch at the target. One that has no batch is repeated for each sample."""
        if self.position(value) == target:
            return value
        return self._once((value, target), lambda: self._move(value, target))

    def _move(self, value: ir.Value, target: Position) -> ir.Value:
        source = self.position(value)
        shape = self.shape(value)
        if target == EXTRA:
            return self._to_extra_axis(value)
        if source is None and target.outer == 1:
            return self._repeated(value, shape, target.axis)
        if source is not None and source != EXTRA and shape[source.axis] == shape[target.axis] == 1:
            return self._swapped(value, len(shape), source.axis, target.axis)
        return self._from_extra_axis(self.moved(value, EXTRA), value, target)

    def _to_extra_axis(self, value: ir.Value) -> ir.Value:
        source = self.position(value)
        shape = self.shape(value)
        if source is None:
            return self._repeated(self.patch.with_axes("Unsqueeze", value, [0]), (1, *shape), 0)
        if shape[source.axis] == 1:
            if source.axis == 0:
                return self.patch.with_axes("Unsqueeze", value, [1])
            return self._swapped(self.patch.with_axes("Unsqueeze", value, [0]), len(shape) + 1, 0, source.axis + 1)
        sizes = self.sizes(value)
        x = value
        if elements_before(source, shape) > 1:
            parts = self._split(value, source)
            batch = source.axis + 1
            x = self.reshaped(x, [*parts[:batch], 1, *parts[batch:]], batch)
            x = self.add("Transpose", x, perm=[batch, *(each for each in range(len(parts) + 1) if each != batch)])
        return self.reshaped(x, [1, *sizes], 0)

    def _from_extra_axis(self, x: ir.Value, value: ir.Value, target: Position) -> ir.Value:
        """`x` is the value with its batch on an extra axis."""
        shape = self.shape(value)
        if shape[target.axis] == 1:
            if target.axis == 0:
                return self.patch.with_axes("Squeeze", x, [1])
            return self.patch.with_axes("Squeeze", self._swapped(x, len(shape) + 1, 0, target.axis + 1), [0])
        if elements_before(target, shape) > 1:
            parts = self._split(value, target)
            order = list(range(1, len(parts) + 1))
            order.insert(target.axis + 1, 0)
            x = self.add("Transpose", self.reshaped(x, [1, *parts], 0), perm=order)
        return self.reshaped(x, self.sizes(value), target.axis)

    def _split(self, value: ir.Value, position: Position) -> list[Size]:
        """One sample's sizes, with the position's axis as two: what lies outside the batch, and what inside."""
        sizes = self.sizes(value)
        whole = sizes[position.axis]
        inner = self.shape(value)[position.axis] // position.outer
        parts: list[Size]
        if isinstance(whole, int):
            parts = [position.outer, inner]
        elif position.outer == 1:
            parts = [1, whole]
        else:
            # Of the two, a dynamic size is mostly the outer one, as in sequence·batch·heads.
            parts = [self.add("Div", whole, integers([inner])), inner]
        return [*sizes[: position.axis], *parts, *sizes[position.axis + 1 :]]

    def _repeated(self, x: ir.Value, shape: Sizes, axis: int) -> ir.Value:
        op = "Expand" if shape[axis] == 1 and self.editor.opset >= 8 else "Tile"
        return self.add(op, x, self.multiplier(len(shape), axis))

    def _swapped(self, x: ir.Value, rank: int, first: int, second: int) -> ir.Value:
        order = list(range(rank))
        order[first] = second
        order[second] = first
        return self.add("Transpose", x, perm=order)

    def _size_in_run(self, value: ir.Value, axis: int) -> ir.Value:
        def pick() -> ir.Value:
            shape = self._once(("shape", value), lambda: self.add("Shape", value))
            return self.add("Gather", shape, integers([axis]))

        return self._once(("shape", value, axis), pick)

    def _once(self, key: Hashable, make: Callable[[], ir.Value]) -> ir.Value:
        """Reuses what an earlier rewrite made, unless that was removed as unused."""
        known = self._made.get(key)
        producer = None if known is None else known.producer()
        if known is None or producer is None or producer.graph is None:
            known = self._made[key] = make()
        return known
